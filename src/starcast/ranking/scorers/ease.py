"""EASE (Steck, 2019): the ridge regression of each item on all the others, in closed form.

    P = (C + l2 I)⁻¹        C is the items' co-occurrence, Xᵀ X with active users weighted down
    W = −P / diag(P)        and 0 on the diagonal

W is dense, so it covers only the most popular items, the head, in one byte for each pair.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field
lazy from scipy.sparse import eye_array

from starcast.data.arrays import Floats, Indices, padded
from starcast.data.histories import Histories
from starcast.data.query import Query
from starcast.data.vectors import Quantised, user_sums
from starcast.ranking.base import ItemScorer, LinearScorer
from starcast.ranking.scorers import cooccurrence
from starcast.settings import Around, SearchSpace
lazy from starcast.kernels.linalg import ridge_inverse

HEAD_SHARE = 0.985  # of the interactions: a head that has so many is large enough


@dataclass(frozen=True)
class DenseWeights(LinearScorer):
    head: Indices
    places: Indices  # of each item in the head, or -1
    weights: Quantised  # W, head × head

    def score(self, query: Query) -> Floats:
        history = query.history[self.places[query.history.items] >= 0]
        of_head = user_sums(history, self.places[history.items], history.values, self.weights)
        return padded(of_head, len(self.head) + 1).take(self.places, axis=1)  # the last is for -1

    def weights_to(self, item: int, sources: Indices) -> Floats:
        rows, column = self.places[sources], self.places[item]
        if column < 0:
            return np.zeros(len(sources), np.float32)
        return self.weights.codes[rows, column] * self.weights.scales[rows] * (rows >= 0)

    def factors(self) -> list[Any]:
        to_head = eye_array(len(self.places), format="csc")[:, self.head]
        return [to_head, np.asarray(self.weights), to_head.T]


class EASE(ItemScorer):
    """A linear autoencoder over the most popular items."""

    name: ClassVar[str] = "ease"
    fitted: ClassVar = DenseWeights
    search_space: ClassVar[SearchSpace] = {"l2": Around(0.05, 20)}

    l2: float | None = Field(None, gt=0, description="The ridge penalty. By default √interactions.")
    max_items: int = Field(
        4096, ge=0, le=32_768, description="The largest head. Training takes 4 bytes for each pair."
    )

    def resolved(self, histories: Histories) -> Self:
        return self.with_defaults(l2=len(histories) ** 0.5)

    def fit(self, histories: Histories, rng: np.random.Generator) -> DenseWeights:
        _, _, gram = cooccurrence(histories, head=self.head(histories))
        return self.solve(histories, gram)

    def head(self, histories: Histories) -> Indices:
        """The most popular items, or none if they have under half of the interactions."""
        counts = histories.item_counts
        order = (-counts).argsort(kind="stable")
        enough = counts[order].cumsum().searchsorted(HEAD_SHARE * counts.sum()) + 1
        head = order[: min(enough, self.max_items)]
        return np.sort(head) if 2 * counts[head].sum() > counts.sum() else head[:0]

    def solve(self, histories: Histories, gram: Floats) -> DenseWeights:
        """From the head's co-occurrence, which it overwrites."""
        weights = ridge_inverse(gram, self.resolved(histories).l2 or 0)
        weights *= -1 / weights.diagonal()
        np.fill_diagonal(weights, 0)
        head, places = self.head(histories), np.full(histories.n_items, -1)
        places[head] = np.arange(len(head))
        return DenseWeights(head, places, Quantised.of(weights))
