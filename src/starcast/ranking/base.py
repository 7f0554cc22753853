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
from starcast.settings import Settings

LEAVE_ONE_OUT_CHUNK = 64  # histories that are scored at a time


class FittedScorer(ABC):
    """Make it a dataclass of arrays and numbers, and it is saved with no more code.

    A field named `model` is not stored: it gets the scorer's settings when a file is loaded.
    """

    @abstractmethod
    def score(self, query: Query) -> Floats:
        """Users × items: higher for an item that the user is likelier to interact with next."""

    def contributions(self, query: Query, item: int) -> Floats:
        """For one user: how far the item's score falls without each of their interactions."""
        n, parts = len(query.history), []
        for chunk in slices(n, LEAVE_ONE_OUT_CHUNK):
            left_out = np.arange(n)[chunk]
            copies = query.history.of_users(np.zeros_like(left_out))
            kept = np.tile(np.arange(n), len(left_out)) != left_out[copies.users]
            without = Query.of_histories(copies[kept], query.times.repeat(len(left_out)))
            parts.append(scores_of(self, without)[:, item])
        return scores_of(self, query)[0, item] - np.concatenate(parts)

    def features(self) -> Sequence["FittedScorer"]:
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
    registry: ClassVar[dict[str, type["RankerSettings"]]] = {}

    @property
    def scorers(self) -> Sequence["ItemScorer"]:
        return []

    def resolved(self, histories: Histories) -> Self:
        """These settings, with each that follows the data filled in."""
        return self


class ItemScorer(RankerSettings):
    """An item scorer's settings. A subclass gives `name`, `fitted` and `fit`."""

    fitted: ClassVar[type[FittedScorer]]  # what `fit` returns

    @abstractmethod
    def fit(self, histories: Histories, rng: np.random.Generator) -> FittedScorer:
        """Learn from the users' histories, drawing any random numbers from `rng`."""

    @property
    def scorers(self) -> Sequence["ItemScorer"]:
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
