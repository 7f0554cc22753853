"""EASE (Steck, 2019): the ridge regression of each item on all the others, in closed form.

    P = (C + l2 I)⁻¹        C is the items' co-occurrence, Xᵀ X with active users weighted down
    W = −P / diag(P)        and 0 on the diagonal

W is dense, so it covers only the most popular items, the head, in one byte for each pair.
With few users, the Woodbury identity gives the same W from a smaller V, of head × users:

    V = Xᵀ L⁻ᵀ              where L Lᵀ = X Xᵀ + l2 I
    W = V Vᵀ / (1 − diag(V Vᵀ))
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field
lazy from scipy.sparse import eye_array

from starcast.data.arrays import Floats, Indices, padded
from starcast.data.histories import Histories
from starcast.data.query import Query
from starcast.data.vectors import Quantised, dots, user_sums
from starcast.ranking.base import ItemScorer, LinearScorer
from starcast.ranking.scorers import cooccurrence, user_weights
from starcast.settings import Around, SearchSpace
lazy from starcast.kernels.linalg import ridge_inverse

FEW_USERS = 0.25  # for each item of the head
HEAD_SHARE = 0.985  # of the interactions: a head that has so many is large enough


@dataclass(frozen=True)
class DenseWeights(LinearScorer):
    head: Indices
    places: Indices  # of each item in the head, or -1
    weights: Quantised  # W, or with few users, V
    divisors: Floats | None = None  # with V: 1 − diag(V Vᵀ)

    def score(self, query: Query) -> Floats:
        history = query.history[self.places[query.history.items] >= 0]
        rows = self.places[history.items]
        of_head = user_sums(history, rows, history.values, self.weights)
        if self.divisors is not None:
            of_head = dots(of_head, self.weights)
            of_head[history.users, rows] -= history.values * (1 - self.divisors[rows])
            of_head /= self.divisors
        return padded(of_head, len(self.head) + 1).take(self.places, axis=1)  # the last is for -1

    def weights_to(self, item: int, sources: Indices) -> Floats:
        rows, column = self.places[sources], self.places[item]
        if column < 0:
            return np.zeros(len(sources), np.float32)
        if self.divisors is None:
            return self.weights.codes[rows, column] * self.weights.scales[rows] * (rows >= 0)
        products = self.weights[rows] @ self.weights[column]
        return products / self.divisors[column] * (rows >= 0) * (rows != column)

    def factors(self) -> list[Any]:
        to_head = eye_array(len(self.places), format="csc")[:, self.head]
        weights = np.asarray(self.weights)
        if self.divisors is not None:
            weights = weights @ weights.T / self.divisors
            np.fill_diagonal(weights, 0)
        return [to_head, weights, to_head.T]


class EASE(ItemScorer):
    """A linear autoencoder over the most popular items."""

    name: ClassVar[str] = "ease"
    can_shard = True
    fitted: ClassVar = DenseWeights
    search_space: ClassVar[SearchSpace] = {"l2": Around(0.05, 20)}

    l2: float | None = Field(None, gt=0, description="The ridge penalty. By default √interactions.")
    max_items: int = Field(
        4096, ge=0, le=32_768, description="The largest head. Training takes 4 bytes for each pair."
    )

    def resolved(self, histories: Histories) -> Self:
        return self.with_defaults(l2=histories.total_size() ** 0.5)

    def fit(self, histories: Histories, rng: np.random.Generator) -> DenseWeights:
        _, _, gram = cooccurrence(histories, head=self.counted_items(histories))
        return self.solve(histories, gram)

    def head(self, histories: Histories) -> Indices:
        """The most popular items, or none if they have under half of the interactions."""
        counts = histories.total_item_counts()
        order = (-counts).argsort(kind="stable")
        enough = counts[order].cumsum().searchsorted(HEAD_SHARE * counts.sum()) + 1
        head = order[: min(enough, self.max_items)]
        return np.sort(head) if 2 * counts[head].sum() > counts.sum() else head[:0]

    def counted_items(self, histories: Histories) -> Indices:
        """Those whose co-occurrence `solve` needs: the head, or with few users, none."""
        head = self.head(histories)
        has_few_users = histories.n_users <= FEW_USERS * len(head) and histories.group.size == 1
        return head[:0] if has_few_users else head

    def solve(self, histories: Histories, gram: Floats) -> DenseWeights:
        """From the co-occurrence of the `counted_items`, which it overwrites."""
        l2 = self.resolved(histories).l2 or 0
        head, places = self.head(histories), np.full(histories.n_items, -1)
        places[head] = np.arange(len(head))
        if len(gram) < len(head):
            x = histories.matrix(np.sqrt(user_weights(histories))[histories.users])[:, head]
            x = x.toarray()
            root = np.linalg.cholesky(x @ x.T + l2 * np.eye(len(x)))
            v = np.linalg.solve(root, x).T
            divisors = (1 - np.vecdot(v, v)).astype(np.float32)
            return DenseWeights(head, places, Quantised.of(v), divisors)
        weights = ridge_inverse(gram, l2)
        weights *= -1 / weights.diagonal()
        np.fill_diagonal(weights, 0)
        return DenseWeights(head, places, Quantised.of(weights))
