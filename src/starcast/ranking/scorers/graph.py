"""A graph filter, as in GF-CF (Shen et al., 2021): two steps along the user-item graph.

    W = D^−alpha Rᵀ R D^alpha

R is the interactions, divided by the roots of both sides' counts, and D holds the items' counts.
W is never cut to a few neighbours, which is what sparse data needs. So it is never stored either:
the model is R itself.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from pydantic import Field
lazy from scipy.sparse import csr_array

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

    def score(self, query: Query) -> Floats:
        history, scales = query.history, self._scales
        inputs = history.matrix((history.values / scales[history.items]).astype(np.float32))
        similarities = (inputs @ self._transposed).T.toarray(order="C")  # all users × the query's
        return np.multiply((self._transposed @ similarities).T, scales, order="C")

    def weights_to(self, item: int, sources: Indices) -> Floats:
        products = self._transposed[sources] @ self._transposed[[item]].toarray()[0]
        return products * self._scales[item] / self._scales[sources]

    def factors(self) -> list[Any]:
        return [self._transposed / self._scales[:, None], self._transposed.T * self._scales]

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
    fitted: ClassVar = Graph
    search_space: ClassVar[SearchSpace] = {"alpha": Between(0, 0.6)}

    alpha: float = Field(0.3, ge=0, le=1, description="Favours rare inputs and popular outputs.")

    def suits(self, histories: Histories) -> bool:
        is_sparse = len(histories) < MAX_USERS_PER_ITEM * histories.n_items
        return is_sparse and histories.n_items > MIN_ITEMS and len(histories) <= MAX_INTERACTIONS

    def fit(self, histories: Histories, rng: np.random.Generator) -> Graph:
        item_counts = histories.item_counts.clip(min=1).astype(np.float32)
        return Graph(self, histories.user_bounds(), histories.items, item_counts)
