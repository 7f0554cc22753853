"""An item scorer is settings (`ItemScorer`) that fit histories into weights (`FittedScorer`).

It learns from who interacted with what and when, and scores every item for a query's users.
Filters, cold-start fallbacks and top-N are done outside it.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from starcast.data.arrays import Floats, Indices, slices
from starcast.data.histories import Histories
from starcast.data.query import Query
from starcast.errors import StarcastError
from starcast.settings import Effort, Settings
from starcast.training.run import Run

LEAVE_ONE_OUT_CHUNK = 64  # histories that are scored at a time


class FittedScorer(ABC):
    """Make it a dataclass of arrays and numbers, and it is saved with no more code.

    A field named `model` is not stored: it gets the scorer's settings when a file is loaded.
    """

    @property
    def knows_new_items(self) -> bool:
        """Whether it is asked about the whole catalogue, or only about the trained items."""
        return False

    @abstractmethod
    def score(self, query: Query) -> Floats:
        """Users × items: higher for an item that the user is likelier to interact with next."""

    def contributions(self, query: Query, item: int) -> Floats:
        """For one user: how far the item's score falls without each of their interactions."""
        items, sequence = query.history.items, query.sequence
        parts = [np.zeros(0, np.float32)]
        for chunk in slices(len(items), LEAVE_ONE_OUT_CHUNK) if len(items) else ():
            copies = sequence.of_users(np.zeros_like(items[chunk]))
            others = copies[copies.items != items[chunk][copies.users]]
            without = Query.of_histories(others, query.times.repeat(others.n_users))
            parts.append(scores_of(self, without)[:, item])
        return scores_of(self, query)[0, item] - np.concatenate(parts)

    def pair_features(self, query: Query, users: Indices, items: Indices) -> Floats:
        """Features × pairs: any further inputs for the hybrid's re-ranker, which go in unscaled."""
        return np.zeros((0, len(users)), np.float32)

    def features(self) -> Sequence[FittedScorer]:
        """The scores that it gives the hybrid's re-ranker. Most scorers give just their own."""
        return [self]

    def confidence(self, query: Query) -> Floats | float:
        """For each user, a factor from 0 to 1 by which the hybrid weights these scores."""
        return 1.0


class LinearScorer(FittedScorer):
    """scores = X W, where X holds the histories' weights and W is an items × items matrix."""

    @abstractmethod
    def weights_to(self, item: int, sources: Indices) -> Floats:
        """W[sources, item]"""

    @abstractmethod
    def factors(self) -> list[Any]:
        """NumPy or SciPy matrices whose product is W, for a GPU."""

    def contributions(self, query: Query, item: int) -> Floats:
        return query.history.values * self.weights_to(item, query.history.items)


class RankerSettings(Settings):
    """What `ranker` may name: one item scorer, the hybrid of several, or none."""

    kind: ClassVar[str] = "ranker"
    registry: ClassVar[dict[str, type[RankerSettings]]] = {}

    @property
    def scorers(self) -> Sequence[ItemScorer]:
        return []

    def resolved(self, histories: Histories) -> Self:
        """These settings, with each that follows the data filled in."""
        return self

    def check_can_shard(self) -> None:
        for scorer in self.scorers:
            Settings.check_can_shard(scorer)

    def needs_order(self) -> StarcastError:
        return StarcastError(
            f"{self} needs timestamps or positions, and in an evaluation a split by time. Choose "
            "another."
        )

    def with_effort(self, effort: Effort | None) -> Self:
        """With this effort, if it has that setting and none was given."""
        if effort is None or "effort" not in type(self).model_fields:
            return self
        return type(self)(**{"effort": effort} | self.explicit())


class ItemScorer(RankerSettings):
    """An item scorer's settings. A subclass gives `name`, `fitted` and `fit`."""

    fitted: ClassVar[type[FittedScorer]]  # what `fit` returns
    uses_repeats: ClassVar[bool] = False  # whether `fit` gets every interaction, or one a pair

    @abstractmethod
    def fit(self, histories: Histories, rng: np.random.Generator) -> FittedScorer:
        """Learn from the users' histories, drawing any random numbers from `rng`."""

    def train(
        self, histories: Histories, rng: np.random.Generator, run: Run, old: Any = None
    ) -> FittedScorer:
        """`fit`, for a scorer that reports progress, or that goes on from its `old` weights."""
        return self.fit(histories, rng)

    def suits(self, histories: Histories) -> bool:
        """Whether the default hybrid takes it for this data."""
        return True

    @property
    def scorers(self) -> Sequence[ItemScorer]:
        return [self]


class NoRanker(RankerSettings):
    """No lists by relevance: a quicker training and a smaller file, for predicted ratings alone."""

    name: ClassVar[str] = "none"


def scores_of(scorer: FittedScorer, query: Query) -> Floats:
    """Its scores, checked, in an array that the caller may overwrite."""
    scores = np.require(scorer.score(query), np.float32, ["C", "WRITEABLE", "OWNDATA"])
    if scores.shape != (len(query), query.history.n_items):
        raise StarcastError(
            f"{type(scorer).__name__}.score must give a row for each user and a column for each "
            f"item, {len(query):,} × {query.history.n_items:,}, not the shape {scores.shape}."
        )
    return scores


def with_weights(query: Query, weights: Floats) -> Query:
    """The query, with other weights for its history's interactions."""
    return replace(query, history=replace(query.history, values=weights))


def root_mean_square(scores: Floats) -> Floats:
    """Of each row."""
    return np.sqrt(np.vecdot(scores, scores) / scores.shape[1]).clip(min=1e-20)
