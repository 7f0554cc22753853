"""PureSVD (Cremonesi et al., 2010), of the interactions with active users and items weighted down.

    W[i, j] = input_scales[i] × vectors[i] · vectors[j]

The vectors are the item embeddings that similar items, diversity and `item_vectors` use.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, PositiveInt

from starcast.data.arrays import Floats, Indices
from starcast.data.histories import Histories
from starcast.data.query import Query
from starcast.data.vectors import Vectors, dots, user_sums
from starcast.ranking.base import ItemScorer, LinearScorer
from starcast.ranking.scorers import SMOOTHING, size_for
from starcast.settings import Around, Between, SearchSpace
lazy from starcast.kernels.linalg import randomised_svd


@dataclass(frozen=True)
class Embeddings(LinearScorer):
    vectors: Vectors  # items × rank
    input_scales: Floats

    def user_vectors(self, history: Histories) -> Floats:
        """The weighted sum of each user's items' vectors."""
        weights = history.values * self.input_scales[history.items]
        return user_sums(history, history.items, weights, self.vectors)

    def score(self, query: Query) -> Floats:
        return dots(self.user_vectors(query.history), self.vectors)

    def weights_to(self, item: int, sources: Indices) -> Floats:
        return self.input_scales[sources] * (self.vectors[sources] @ self.vectors[item])

    def factors(self) -> list[Any]:
        vectors = np.asarray(self.vectors)
        return [vectors * self.input_scales[:, None], vectors.T]

    @cached_property
    def unit_vectors(self) -> Floats:
        """At length 1, or 0 for an item with no interactions."""
        return self.vectors / np.linalg.norm(self.vectors, axis=1, keepdims=True).clip(min=1e-12)


class SVD(ItemScorer):
    """Item embeddings, from a truncated singular value decomposition."""

    name: ClassVar[str] = "svd"
    can_shard = True
    fitted: ClassVar = Embeddings
    search_space: ClassVar[SearchSpace] = {
        "rank": Around(0.1, 3),
        "alpha": Between(0, 0.5),
        "power": Between(0, 1),
    }

    rank: PositiveInt | None = Field(None, le=4096, description="The factors. By default 192.")
    alpha: float = Field(0.25, ge=0, le=1, description="Weights active users and items down.")
    power: float = Field(0.4, ge=0, le=2, description="Of the singular values, in the vectors.")

    def resolved(self, histories: Histories) -> Self:
        affordable = min(histories.total_users(), histories.n_items) // 4 + 1
        return self.with_defaults(rank=min(size_for(192, histories.n_items), affordable))

    def fit(self, histories: Histories, rng: np.random.Generator) -> Embeddings:
        user_scales = (histories.user_counts + SMOOTHING).astype(np.float32) ** -self.alpha
        item_scales = (histories.total_item_counts() + SMOOTHING).astype(np.float32) ** -self.alpha
        values = item_scales[histories.items]
        values *= user_scales.repeat(histories.user_counts)
        matrix = histories.matrix(values)
        rank = min(self.resolved(histories).rank or 0, histories.total_users(), histories.n_items)
        basis, projections = randomised_svd(matrix, rank, rng, rows=histories.group)
        singular_values = (
            histories.group.all_reduce(projections.norm(dim=0).double() ** 2).sqrt().float()
        )
        vectors = basis * (singular_values / singular_values[0]) ** self.power
        return Embeddings(vectors.numpy() / item_scales[:, None], item_scales**2)
