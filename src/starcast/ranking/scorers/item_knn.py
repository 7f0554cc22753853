"""Item-kNN: each item keeps the few others that most often share its users.

    W[i, j] = (C[i, j] / (count[i]^beta × count[j]^alpha))^power      for i's nearest neighbours j

C is the items' co-occurrence. With alpha and beta at 0.5, W is about their cosine. A power above 1
lets one strong tie outweigh many weak ones, which in sparse data are mostly chance.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, PositiveInt
lazy from scipy.sparse import coo_array

from starcast.data.arrays import Floats, Indices
from starcast.data.histories import Histories
from starcast.data.query import Query
from starcast.data.vectors import Vectors, scaled_rows
from starcast.ranking.base import ItemScorer, LinearScorer
from starcast.ranking.scorers import SMOOTHING, cooccurrence, neighbours_for
from starcast.settings import Around, Between, SearchSpace


@dataclass(frozen=True)
class SparseWeights(LinearScorer):
    neighbours: Indices  # items × k
    weights: Vectors  # 0 where an item has fewer

    def score(self, query: Query) -> Floats:
        history = query.history
        (kept,) = history.values.nonzero()
        items = history.items[kept]
        neighbours = self.neighbours[items]
        amounts = scaled_rows(self.weights, items, history.values[kept])
        scores = np.zeros((history.n_users, history.n_items), np.float32)
        bounds = history.users[kept].searchsorted(np.arange(history.n_users + 1)).tolist()
        for own, (start, end) in zip(scores, pairwise(bounds), strict=True):
            np.add.at(own, neighbours[start:end].ravel(), amounts[start:end].ravel())
        return scores

    def weights_to(self, item: int, sources: Indices) -> Floats:
        return np.vecdot(self.weights[sources], self.neighbours[sources] == item)

    def factors(self) -> list[Any]:
        n, k = self.neighbours.shape
        cells = np.arange(n).repeat(k), self.neighbours.ravel()
        return [coo_array((np.ravel(self.weights), cells), (n, n))]


class ItemKNN(ItemScorer):
    """Item-based nearest neighbours, by co-occurrence."""

    name: ClassVar[str] = "item-knn"
    can_shard = True
    fitted: ClassVar = SparseWeights
    search_space: ClassVar[SearchSpace] = {
        "neighbours": Around(0.25, 5),
        "alpha": Between(0, 1),
        "beta": Between(0, 1),
        "power": Between(0.5, 3),
    }

    neighbours: PositiveInt | None = Field(None, description="For each item. By default 96.")
    alpha: float = Field(0.7, ge=0, le=2, description="Weights popular neighbours down.")
    beta: float = Field(0.75, ge=0, le=2, description="Weights a history's popular items down.")
    power: float = Field(1, gt=0, le=4, description="Above 1, favours the nearest neighbours.")

    def resolved(self, histories: Histories) -> Self:
        return self.with_defaults(neighbours=neighbours_for(96, histories))

    def fit(self, histories: Histories, rng: np.random.Generator) -> SparseWeights:
        neighbours, sums, _ = cooccurrence(histories, self.k(histories), self.alpha)
        return self.normalise(histories, neighbours, sums)

    def k(self, histories: Histories) -> int:
        return min(self.resolved(histories).neighbours or 0, histories.n_items)

    def own_weights(self, counts: Floats) -> Floats:
        """W[i, i], which the neighbours leave out."""
        return (counts * (counts + SMOOTHING) ** -(self.alpha + self.beta)) ** self.power

    def normalise(self, histories: Histories, neighbours: Indices, sums: Floats) -> SparseWeights:
        counts = (histories.total_item_counts() + SMOOTHING).astype(np.float32)
        return SparseWeights(neighbours, (sums * counts[:, None] ** -self.beta) ** self.power)
