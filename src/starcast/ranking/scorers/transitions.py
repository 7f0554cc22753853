"""Item transitions (sequential rules): what people interact with soon after an item, or before it.

    W[i, j] = Σ exp(−2 × distance / window) / count[i]       over the histories with j near i

The history is weighted by recency, once for each depth, which gives a short-term and a long-term
score. Each also decays with the time since the user's last interaction. It needs an order.
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from starcast.data.arrays import Floats
from starcast.data.histories import Histories
from starcast.data.query import Query
from starcast.data.ratings import DAY, HOUR
from starcast.ranking.base import FittedScorer, ItemScorer, root_mean_square, with_weights
from starcast.ranking.scorers import NO_ITEMS, SMOOTHING, neighbours_for
from starcast.ranking.scorers.item_knn import SparseWeights
from starcast.settings import Around, SearchSpace, listed
lazy from starcast.kernels.cooccurrence import Sequences, cooccurrences

BACKWARD = 0.5  # the weight of an interaction before the item, over that of one after it
NEGLIGIBLE = 1e-3  # of a user's summed weights: an interaction below it is skipped, for speed

ShortAndLong = Annotated[tuple[PositiveFloat, PositiveFloat], BeforeValidator(listed)]


@dataclass(frozen=True)
class RecentTransitions(FittedScorer):
    """The transitions from about a user's last `depth` interactions."""

    transitions: FittedScorer
    depth: float
    decay: float
    session: float
    is_timed: bool

    @property
    def knows_new_items(self) -> bool:
        return self.transitions.knows_new_items

    def score(self, query: Query) -> Floats:
        return self.transitions.score(self._weighted(query))

    def contributions(self, query: Query, item: int) -> Floats:
        return self.transitions.contributions(self._weighted(query), item)

    def confidence(self, query: Query) -> Floats | float:
        return (1 + query.gaps / self.decay) ** -0.5 if self.is_timed else 1.0

    def _weighted(self, query: Query) -> Query:
        history = query.history
        weights = recency(query, self.is_timed, self.depth, self.session)
        weights *= weights > NEGLIGIBLE * history.user_sums(weights)[history.users]
        return with_weights(query, weights)


@dataclass(frozen=True)
class FittedTransitions(FittedScorer):
    model: Transitions
    transitions: SparseWeights | None  # None without an order
    is_timed: bool

    def features(self) -> list[RecentTransitions]:
        if self.transitions is None:
            return []
        terms = zip(self.model.depths, self.model.decays, strict=True)
        return [
            RecentTransitions(self.transitions, *term, self.model.session, self.is_timed)
            for term in terms
        ]

    def score(self, query: Query) -> Floats:
        """Alone, it is the sum of its two scores, each at the same scale."""
        scores = [feature.score(query) for feature in self.features()]
        return np.sum([each / root_mean_square(each)[:, None] for each in scores], axis=0)


class Transitions(ItemScorer):
    """What follows a user's latest items."""

    name: ClassVar[str] = "transitions"
    can_shard = True
    fitted: ClassVar = FittedTransitions
    search_space: ClassVar[SearchSpace] = {
        "neighbours": Around(0.25, 4),
        "window": Around(0.1, 4),
        "session": Around(0.01, 100),
    }

    neighbours: PositiveInt | None = Field(None, description="For each item. By default 128.")
    window: PositiveInt = Field(16, le=2000, description="Interactions to each side that count.")
    depths: ShortAndLong = Field(
        (3, 15), description="About how many of the latest interactions each of the scores uses."
    )
    decays: ShortAndLong = Field(
        (DAY, 30 * DAY), description="Seconds of absence over which each decays, in the hybrid."
    )
    session: PositiveFloat = Field(
        HOUR, description="Seconds of age, past which an interaction's weight slowly falls."
    )

    def suits(self, histories: Histories) -> bool:
        return histories.is_ordered

    def resolved(self, histories: Histories) -> Self:
        return self.with_defaults(neighbours=neighbours_for(128, histories))

    def fit(self, histories: Histories, rng: np.random.Generator) -> FittedTransitions:
        is_timed = histories.times is not None
        if not histories.is_ordered:
            return FittedTransitions(self, None, is_timed)
        distances = np.arange(-self.window, self.window + 1)
        by_distance = np.exp(-2 * np.abs(distances) / self.window)
        by_distance[distances < 0] *= BACKWARD
        k = min(self.resolved(histories).neighbours or 0, histories.n_items)
        by_user, by_item = np.ones(histories.n_users), np.ones(histories.n_items)
        sequences = Sequences.of(histories)
        neighbours, sums, _ = cooccurrences(
            sequences, by_user, by_distance, by_item, k, NO_ITEMS, histories.group
        )
        weights = sums / (histories.total_item_counts()[:, None] + 2 * SMOOTHING)
        return FittedTransitions(
            self, SparseWeights(neighbours, weights.astype(np.float32)), is_timed
        )


def recency(query: Query, is_timed: bool, depth: float, session: float) -> Floats:
    """Weights that fall by e with every `depth` later interactions, and slowly with age.

    The interactions of a basket share their weights. Those after the query's time have none.
    """
    ages, n_later, basket_sizes = query.ages if is_timed else query.untimed_ages
    by_position = np.exp(n_later / -depth) * np.expm1(basket_sizes / -depth) / -basket_sizes
    by_age = (ages >= 0) / np.sqrt(np.sqrt(1 + np.abs(ages) / session))
    return query.history.values * by_position * by_age
