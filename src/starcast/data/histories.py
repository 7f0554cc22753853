"""Implicit feedback: the items that each user has interacted with, rated or not, in order."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from starcast.data.arrays import Floats, Indices, Mask
from starcast.data.content import ItemContent
from starcast.data.levels import Levels
from starcast.data.matrix import ABSENT, UserItemMatrix, concatenated
from starcast.data.ratings import Ratings
from starcast.data.workers import ProcessGroup

DISLIKE_DECAY = 0.6  # a rating z standard deviations below the mean weighs exp(−DISLIKE_DECAY z²)
MIN_WEIGHT = 0.02


@dataclass(frozen=True)
class Histories(UserItemMatrix):
    """An entry for each interaction, sorted by user, then by time, and then by position.

    Its value is a confidence weight, from near 0 for a dislike to 1. An entry with no time comes
    first, at −∞. A user's entries with the same time and position are one basket.
    """

    times: Floats | None = None
    positions: Floats | None = None
    types: Indices | None = None  # places in `EventStatistics.types`
    has_repeats: bool = False  # whether a (user, item) pair may have several entries
    has_ratings: bool = False  # whether any of the entries come from ratings
    content: ItemContent | None = None  # in training: of these items, and then of any new ones

    @classmethod
    def of(cls, ratings: Ratings, events: Self | None, levels: Levels) -> Self:
        """From ratings and the events' strengths. A pair's rating outranks its events."""
        below_mean = levels.standardise(ratings.values).clip(max=0)
        weights = np.exp(-DISLIKE_DECAY * below_mean**2)
        shape = ratings.n_users, ratings.n_items
        entries = cls(ratings.users, ratings.items, weights, *shape, ratings.times)
        if events and not entries:
            entries = events
        elif events:
            entries = entries._joined(events[~np.isin(events.pair_codes(), entries.pair_codes())])
        entries = replace(
            entries, values=entries.values.clip(MIN_WEIGHT, 1), has_ratings=bool(ratings)
        )
        return entries._in_order()

    def in_group(self, group: ProcessGroup) -> Self:
        """As a shard, with each column and flag that any worker's has."""
        own = self.columns()
        columns: dict[str, Any] = {
            name: np.full(len(self), absent, np.int32 if name == "types" else float)
            for name, absent in ABSENT.items()
            if group.any(name in own) and name not in own
        }
        return replace(self, **columns, has_repeats=group.any(self.has_repeats), group=group)

    @property
    def is_ordered(self) -> bool:
        return self.times is not None or self.positions is not None

    @cached_property
    def starts_basket(self) -> Mask:
        starts = np.ones(len(self), bool)
        starts[1:] = self.users[1:] != self.users[:-1]
        for key in (self.times, self.positions):
            if key is not None:
                starts[1:] |= key[1:] != key[:-1]
        return starts

    def distinct(self) -> Self:
        """An entry for each (user, item) pair: its latest, with the highest of its weights."""
        if not self.has_repeats or not len(self):
            return replace(self, has_repeats=False) if self.has_repeats else self
        order, starts = self.by_pair()
        latest = order[np.append(starts[1:], len(self)) - 1]
        values = np.zeros_like(self.values)
        values[latest] = np.maximum.reduceat(self.values[order], starts)
        return replace(self, values=values, has_repeats=False)[np.sort(latest)]

    def by_pair(self) -> tuple[Indices, Indices]:
        """The order that groups the entries by pair, each in time order, and where groups start."""
        codes = self.pair_codes()
        order = codes.argsort(kind="stable")
        return order, np.flatnonzero(np.diff(codes[order], prepend=-1))

    def are_repeats(self) -> Mask:
        """Which entries have an item of one of their user's earlier baskets."""
        is_repeat = np.zeros(len(self), bool)
        if self.has_repeats:
            order, starts = self.by_pair()
            baskets = self.starts_basket.cumsum()[order]
            is_repeat[order] = baskets > baskets[starts].repeat(np.diff(starts, append=len(self)))
        return is_repeat

    def with_times(self) -> Self:
        return self if self.times is not None else replace(self, times=np.full(len(self), -np.inf))

    def until(self, times: Floats) -> Self:
        """Without the interactions that come after their user's time."""
        if self.times is None or (is_past := self.times <= times[self.users]).all():
            return self
        return self[is_past]

    def ages(self, times: Floats | None) -> tuple[Floats, Floats, Floats]:
        """For each entry: the seconds until its user's time, how many of their entries come between
        its basket and then, and the size of that basket."""
        assert self.times is not None
        users = self.users
        seconds = np.zeros(len(self)) if times is None else times[users] - self.times
        baskets = self.starts_basket.cumsum() - 1
        sizes = np.bincount(baskets)
        n_future = np.bincount(users[seconds < 0], minlength=self.n_users)
        ends = self.user_counts.cumsum() - n_future
        n_later = np.maximum(ends[users] - sizes.cumsum()[baskets], 0)
        return tuple(np.array([seconds, n_later, sizes[baskets]], np.float32))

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

    def _joined(self, other: Self) -> Self:
        """The entries of both, sorted by pair."""
        columns = concatenated([self, other], self.columns().keys() | other.columns().keys())
        both = replace(self._with(columns), has_repeats=other.has_repeats)
        return both[both.pair_codes().argsort(kind="stable")]

    def _in_order(self) -> Self:
        """Ties are scrambled, or the order of the ids would pass for the order of a session."""
        if not self.is_ordered:
            return self
        columns = {name: column for name, column in self.columns().items() if name != "users"}
        ordered = {name: np.empty_like(column) for name, column in columns.items()}
        for block in self.blocks():
            users = self.users[block]
            keys = (users - users[:1]).astype(np.int64)
            for key in (self.times, self.positions):
                if key is not None:
                    distinct, ranks = np.unique(key[block], return_inverse=True)
                    keys = keys * len(distinct) + ranks
            _, baskets = np.unique(keys, return_inverse=True)
            items = self.items[block]
            salts = np.bincount(baskets, items).astype(np.int64)  # the same in any query
            tie_breaks = (items + salts[baskets]).astype(np.uint16) * np.uint16(40503)
            order = (baskets << 16 | tie_breaks).argsort(kind="stable")
            for name, column in columns.items():
                ordered[name][block] = column[block][order]
        return self._with(ordered)
