"""A question put to a recommender: some users, what each has done, and the time of asking."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from starcast.data.arrays import Floats, Mask
from starcast.data.events import ends_of_pairs, strengths
from starcast.data.histories import Histories
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.interactions import Interactions
from starcast.data.levels import Levels
from starcast.data.matrix import UserItemMatrix
from starcast.data.merge import compare
from starcast.data.ratings import Ratings


class RatingChanges(NamedTuple):
    """The users whose ratings are not those that the model was trained on."""

    users: Ids
    before: Ratings  # a row for each of `users`; empty for a new one
    after: Ratings
    is_erased: Mask  # of `users`: they were deleted, and have rated since
    deleted: Ids  # other users, who have been deleted or have no rating left


@dataclass(frozen=True)
class Query:
    """It has a row for each user, known or not. Items are numbered as in the catalogue.

    It is built once for both stages: item scorers read `history` and `times`, and the rating model
    folds in the `changes`.
    """

    ids: pl.Series
    history: Histories  # an entry for each pair; it always has times, of which any may be −∞
    sequence: Histories  # the same, with an entry for each repeat too
    times: Floats  # of asking, for each user
    rated: UserItemMatrix  # the part of the history that has ratings
    changes: RatingChanges | None = None
    dismissed: UserItemMatrix | None = None

    @classmethod
    def of(
        cls,
        ids: pl.Series,
        trained: Interactions,
        live: Interactions | None,
        items: Ids,
        levels: Levels,
        now: float,
    ) -> Self:
        """From the training log and a newer one, whose rows without a time have happened `now`.

        `items` are the catalogue's, which start with those of the training log.
        """
        users = Ids(ids.cast(pl.String))
        known = trained.of_users(users).with_items(items)
        current, given, changes = known, None, None
        if live is not None:
            given = _usable(live.of_users(users), known, now)
            current = known.with_times().merged(given, "add", now)
            changes = _changes(known, given, current.ratings, len(trained.items))

        events, dismissed = None, None
        if current.events:
            types, default_weight, median_total, _ = trained.event_statistics
            totals = current.events.histories(users, known.items, types, default_weight)
            medians = np.full(len(users), median_total or 1.0)
            if given and given.events:  # their weights may be in another unit than in training
                pairs = totals[ends_of_pairs(totals)]
                _set_own_medians(medians, pairs, users.numbers(given.events.table["user"]))
            events = strengths(totals, medians[totals.users])
            dismissed = current.events.dismissed(users, known.items)
        sequence = Histories.of(current.ratings, events, levels).with_times()
        times = np.full(len(ids), now)
        return cls(ids, sequence.distinct(), sequence, times, current.ratings, changes, dismissed)

    @classmethod
    def of_histories(cls, histories: Histories, times: Floats) -> Self:
        """For item scorers alone."""
        sequence = histories.with_times()
        history = sequence.distinct()
        return cls(pl.Series(np.arange(history.n_users)), history, sequence, times, history)

    @classmethod
    def stacked(cls, ids: pl.Series, parts: Sequence[Self]) -> Self:
        """Several queries as one, of these ids. Their `changes` are left to the caller."""
        has_repeats = any(part.sequence.has_repeats for part in parts)
        sequence = Histories.stacked([part.sequence for part in parts])
        sequence = replace(sequence, has_repeats=has_repeats)
        times = np.concatenate([part.times for part in parts])
        rated = UserItemMatrix.stacked([part.rated for part in parts])
        dismissed = None
        if any(part.dismissed for part in parts):
            dismissed = UserItemMatrix.stacked([x.dismissed or x.rated[:0] for x in parts])
        return cls(ids, sequence.distinct(), sequence, times, rated, None, dismissed)

    def without(self, item: int) -> Self:
        history, sequence = self.history, self.sequence
        return replace(
            self, history=history[history.items != item], sequence=sequence[sequence.items != item]
        )

    def of_first_items(self, n_items: int) -> Self:
        """For a scorer that knows only the trained items, with which the catalogue starts."""
        if n_items == self.history.n_items:
            return self
        history, sequence = (each.of_first_items(n_items) for each in (self.history, self.sequence))
        return replace(self, history=history, sequence=sequence)

    def __len__(self) -> int:
        return len(self.ids)

    def at(self, times: Floats | float) -> Self:
        """Asked at these times. A user whose time is not finite keeps the one that they have."""
        return replace(self, times=np.where(np.isfinite(times), times, self.times))

    @cached_property
    def ages(self) -> tuple[Floats, Floats, Floats]:
        """`Histories.ages`, which several scorers use."""
        return self.history.ages(self.times)

    @cached_property
    def untimed_ages(self) -> tuple[Floats, Floats, Floats]:
        return self.history.ages(None)

    @cached_property
    def gaps(self) -> Floats:
        """The seconds since each user's last interaction."""
        return self.times - self.sequence.last_times(until=self.times)


def _usable(given: Interactions, known: Interactions, now: float) -> Interactions:
    """Without the ratings of items that the model lacks, or outside its scale."""
    given = given.renumbered(given.users, known.items)
    ratings, scale = given.ratings, known.ratings.scale
    is_within = ratings.values == ratings.values.clip(scale.low, scale.high)
    events = given.events.with_times(now) if given.events else None
    return replace(given, ratings=ratings[is_within], events=events)


def _changes(
    known: Interactions, given: Interactions, after: Ratings, n_items: int
) -> RatingChanges:
    """Compare each user's ratings of the trained items with those that they have now."""
    before, after = known.ratings.of_first_items(n_items), after.of_first_items(n_items)
    if before.times is None or given.ratings.times is None:  # a filled-in time is no evidence
        before, after = replace(before, times=None), replace(after, times=None)
    has_new = after[~compare(before, after).is_repeat].user_counts > 0
    has_fewer = after.user_counts < before.user_counts
    is_erased = np.zeros(len(known.users), bool)
    if deletions := given.deletions.since(known.deletions):
        is_erased = deletions.cover_users(known.users.text)
    is_changed = has_new | has_fewer | is_erased
    has_ratings = after.user_counts > 0
    rows = np.flatnonzero(is_changed & has_ratings)
    deleted = known.users[np.flatnonzero(is_changed & ~has_ratings)]
    return RatingChanges(
        known.users[rows], before.of_users(rows), after.of_users(rows), is_erased[rows], deleted
    )


def _set_own_medians(medians: Floats, totals: Histories, users: np.ndarray) -> None:
    bounds = totals.user_bounds()
    for user in np.unique(users[users != UNKNOWN]):
        if len(own := totals.values[bounds[user] : bounds[user + 1]]):
            medians[user] = np.median(own)
