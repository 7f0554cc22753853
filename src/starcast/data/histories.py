"""Implicit feedback: the items that each user has interacted with, rated or not, in time order."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from starcast.data.arrays import Floats
from starcast.data.levels import Levels
from starcast.data.matrix import UserItemMatrix
from starcast.data.ratings import Ratings

DISLIKE_DECAY = 0.6  # a rating z standard deviations below the mean weighs exp(−DISLIKE_DECAY z²)
MIN_WEIGHT = 0.02


@dataclass(frozen=True)
class Histories(UserItemMatrix):
    """An entry for each (user, item) pair, sorted by user and then by time.

    Its value is a confidence weight, from near 0 for a dislike to 1. An entry with no time comes
    first, at −∞.
    """

    times: Floats | None = None

    @classmethod
    def of(cls, ratings: Ratings, events: Self | None, levels: Levels) -> Self:
        """From ratings and the events' strengths. A pair's rating outranks its events."""
        below_mean = levels.standardise(ratings.values).clip(max=0)
        weights = np.exp(-DISLIKE_DECAY * below_mean**2)
        shape = ratings.n_users, ratings.n_items
        entries = cls(ratings.users, ratings.items, weights, *shape, ratings.times)
        if events:
            if entries.times is not None or events.times is not None:
                entries, events = entries.with_times(), events.with_times()
            entries = events.upsert(entries)
        entries = replace(entries, values=entries.values.clip(MIN_WEIGHT, 1))
        return entries._in_time_order()

    def with_times(self) -> Self:
        return self if self.times is not None else replace(self, times=np.full(len(self), -np.inf))

    def last_times(self, until: Floats | None = None) -> Floats:
        """The time of each user's last interaction, or of the last up to their time in `until`."""
        last = np.full(self.n_users, -np.inf)
        if self.times is not None:
            counted = slice(None) if until is None else self.times <= until[self.users]
            np.maximum.at(last, self.users[counted], self.times[counted])
        return last

    def latest(self, n: int) -> Self:
        """Each user's last `n` interactions."""
        dropped = (self.user_counts - n).clip(min=0)
        if not dropped.any():
            return self
        runs = np.column_stack([dropped, self.user_counts - dropped]).ravel()
        return self[np.tile([False, True], self.n_users).repeat(runs)]

    def _in_time_order(self) -> Self:
        """Ties are scrambled, or the order of the ids would pass for the order of a session."""
        if self.times is None:
            return self
        columns = {name: column for name, column in self.columns().items() if name != "users"}
        ordered = {name: np.empty_like(column) for name, column in columns.items()}
        for block in self.blocks():
            users = self.users[block]
            distinct, time_ranks = np.unique(self.times[block], return_inverse=True)
            keys = (users - users[:1]) * np.int64(len(distinct)) + time_ranks
            tie_breaks = (self.items[block] + users).astype(np.uint16) * np.uint16(40503)
            order = (keys << 16 | tie_breaks).argsort()
            for name, column in columns.items():
                ordered[name][block] = column[block][order]
        return self._with(ordered)
