"""EASE (Steck, 2019): the ridge regression of each item on all the others, in closed form.

    P = (C + l2 I)⁻¹        C is the items' co-occurrence, Xᵀ X with active users weighted down
    W = −P / diag(P)        and 0 on the diagonal

W is dense, so it covers only the most popular items, the head, in one byte for each pair.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from starcast.data.arrays import Floats, Indices, slices
from starcast.data.histories import Histories
from starcast.data.query import Query
from starcast.ranking.base import ItemScorer, LinearScorer
from starcast.ranking.scorers import cooccurrence
from starcast.settings import Around, SearchSpace

HEAD_SHARE = 0.985  # of the interactions: a head that has so many is large enough
ROW_CHUNK = 32  # rows of W that stay in cache as floats


@dataclass(frozen=True)
class DenseWeights(LinearScorer):
    head: Indices
    places: Indices  # of each item in the head, or -1
    quantised: Indices  # W, head × head, in units of each row's scale
    scales: Floats

    def score(self, query: Query) -> Floats:
        history = query.history
        scores = np.zeros((len(query), len(self.head) + 1), np.float32)  # the last is for place -1
        for user, entries in history.by_user() if len(self.head) else ():
            rows = self.places[history.items[entries]]
            weights = history.values[entries] * self.scales[rows] * (rows >= 0)
            for chunk in slices(len(rows), ROW_CHUNK):
                scores[user, :-1] += weights[chunk] @ self.quantised[rows[chunk]].astype(np.float32)
        return scores.take(self.places, axis=1)

    def weights_to(self, item: int, sources: Indices) -> Floats:
        rows, column = self.places[sources], self.places[item]
        if column < 0:
            return np.zeros(len(sources), np.float32)
        return self.quantised[rows, column] * self.scales[rows] * (rows >= 0)

    def factors(self) -> list[Any]:
        from scipy.sparse import eye_array

        to_head = eye_array(len(self.places), format="csc")[:, self.head]
        return [to_head, self.quantised * self.scales[:, None], to_head.T]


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
        from starcast.kernels.linalg import ridge_inverse

        weights = ridge_inverse(gram, self.resolved(histories).l2 or 0)
        weights *= -1 / weights.diagonal()
        np.fill_diagonal(weights, 0)

        scales = np.maximum(weights.max(1, initial=1e-12), -weights.min(1, initial=0)) / 127
        weights /= scales[:, None]
        quantised = np.rint(weights, out=weights).astype(np.int8, order="C")
        head, places = self.head(histories), np.full(histories.n_items, -1)
        places[head] = np.arange(len(head))
        return DenseWeights(head, places, quantised, scales)
