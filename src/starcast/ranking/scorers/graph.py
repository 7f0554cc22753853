"""A graph filter, as in GF-CF (Shen et al., 2021) and ChebyCF (Kim et al., 2025).

    W = D^−alpha p(Rᵀ R) D^alpha

R is the interactions, divided by the roots of both sides' counts, and D holds the items' counts.
The polynomial p approximates g / (g + l2), a ridge regression, by Chebyshev interpolation. Each
degree is two steps along the user-item graph.

W is never cut to a few neighbours, which is what sparse data needs. So it is never stored either:
the model is R itself.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field
lazy from numpy.polynomial import Chebyshev, Polynomial
lazy from scipy.sparse import block_array, block_diag, csr_array, eye_array, hstack, vstack

from starcast.data.arrays import Floats, Indices
from starcast.data.histories import Histories
from starcast.data.query import Query
from starcast.ranking.base import ItemScorer, LinearScorer
from starcast.settings import Between, SearchSpace

MIN_ITEMS, MAX_USERS_PER_ITEM = 5000, 60  # for the data to count as sparse
MAX_INTERACTIONS = 3_000_000  # a query takes time in step with them


@dataclass(frozen=True)
class Graph(LinearScorer):
    model: GraphFilter
    user_bounds: Indices  # R, as a CSR matrix
    items: Indices
    item_counts: Floats
    coefficients: Floats  # of p, from the highest power down to the first

    def score(self, query: Query) -> Floats:
        history, scales = query.history, self._scales
        inputs = history.matrix((history.values / scales[history.items]).astype(np.float32))
        return np.multiply(self._filtered(inputs).T, scales, order="C")

    def weights_to(self, item: int, sources: Indices) -> Floats:
        one_hot = csr_array(([np.float32(1)], ([0], [item])), (1, len(self.item_counts)))
        return self._filtered(one_hot)[sources, 0] * self._scales[item] / self._scales[sources]

    def factors(self) -> list[Any]:
        """Horner's rule, on two blocks of columns: the similarities and the total."""
        to_users, same = self._transposed, eye_array(self._transposed.shape[1])
        factors = [to_users / self._scales[:, None], hstack([same, self.coefficients[0] * same])]
        for coefficient in self.coefficients[1:]:
            factors.append(block_diag([same, to_users.T]))
            factors.append(block_array([[same, coefficient * same], [None, to_users]]))
        return [*factors, vstack([0 * same, same]), to_users.T * self._scales]

    def _filtered(self, inputs: Any) -> Floats:
        """p(Rᵀ R) inputsᵀ, by Horner's rule."""
        to_users = self._transposed
        similarities = (inputs @ to_users).T.toarray(order="C")  # all users × the inputs
        total = self.coefficients[0] * similarities
        for coefficient in self.coefficients[1:]:
            total = to_users.T @ (to_users @ total) + coefficient * similarities
        return to_users @ total

    @cached_property
    def _scales(self) -> Floats:
        return self.item_counts**self.model.alpha

    @cached_property
    def _transposed(self) -> Any:
        user_counts = np.diff(self.user_bounds)
        values = (user_counts.repeat(user_counts) * self.item_counts[self.items]) ** -0.5
        shape = len(user_counts), len(self.item_counts)
        return csr_array((values.astype(np.float32), self.items, self.user_bounds), shape).T.tocsr()


class GraphFilter(ItemScorer):
    """The items of the users whose histories are like this one, for sparse data."""

    name: ClassVar[str] = "graph"
    can_shard = True
    fitted: ClassVar = Graph
    search_space: ClassVar[SearchSpace] = {
        "alpha": Between(0, 0.6),
        "degree": [1, 3],
        "l2": Between(0.1, 1),
    }

    alpha: float = Field(0.3, ge=0, le=1, description="Favours rare inputs and popular outputs.")
    degree: int | None = Field(None, ge=1, le=8, description="By default 3 with no order, else 1.")
    l2: float = Field(0.3, gt=0, description="The ridge penalty, for a degree above 1.")

    def resolved(self, histories: Histories) -> Self:
        return self.with_defaults(degree=1 if histories.is_ordered else 3)

    def suits(self, histories: Histories) -> bool:
        n_items, size = histories.n_items, histories.total_size()
        is_sparse = n_items > MIN_ITEMS and size < MAX_USERS_PER_ITEM * n_items
        return is_sparse and size <= MAX_INTERACTIONS

    def fit(self, histories: Histories, rng: np.random.Generator) -> Graph:
        histories = histories.of_group()  # a query reads them all
        item_counts = histories.item_counts.clip(min=1).astype(np.float32)
        degree = self.resolved(histories).degree or 1
        ridge = Chebyshev.interpolate(lambda g: g / (g + self.l2), degree, domain=[0, 1])
        coefficients = ridge.convert(kind=Polynomial).coef[:0:-1].astype(np.float32)
        return Graph(self, histories.user_bounds(), histories.items, item_counts, coefficients)
