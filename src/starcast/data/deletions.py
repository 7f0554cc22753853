"""Deletions of a user or of one rating, and the rows that they cover.

A deletion covers every row that is not known to have been made after it. A model keeps its
deletions as tombstones, so that no later export brings their rows back. They hold hashes, since a
deleted id must not stay in the model file.
"""

import functools
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import polars as pl

from starcast.data.arrays import Arrays, Floats, Mask
from starcast.data.ids import Ids, canonical
from starcast.data.ratings import Ratings

ALL_ITEMS = 0  # in place of an item's hash, where the whole user is deleted
NEVER = -np.inf

Tombstone = tuple[int, int, float]  # the user's hash, the item's, and the time


@dataclass(frozen=True)
class Deletions:
    times: dict[int, dict[int, float]] = field(default_factory=dict)  # by user and item hash

    @classmethod
    def of(cls, rows: Iterable[tuple[str, str | None, float]]) -> Self:
        """From user, item and time. Without an item, the whole user is deleted."""
        return cls._from((_hash(user), _hash(item), time) for user, item, time in rows)

    def __bool__(self) -> bool:
        return bool(self.times)

    def __iter__(self) -> Iterator[Tombstone]:
        for user, items in self.times.items():
            for item, time in items.items():
                yield user, item, time

    def since(self, applied: Self) -> Self:
        """Those that are not among the `applied` ones."""
        return self._from(
            (user, item, time)
            for user, item, time in self
            if time > applied.times.get(user, {}).get(item, NEVER)
        )

    def merged(self, newer: Self) -> Self:
        changed = self._from([*self._of_users(newer.times), *newer])
        return type(self)(self.times | changed.times) if newer else self

    def cover_ratings(self, ratings: Ratings, users: Ids, items: Ids) -> Mask:
        """Which of these ratings are deleted, singly or with their user."""
        covered = np.zeros(len(ratings), bool)
        hashed = functools.cache(_hash)
        for (_, entries), name in zip(ratings.by_user(), users.text, strict=True):
            if times := self.times.get(_hash(name)):
                own = ratings[np.arange(entries.start, entries.stop)]
                of_items = [times.get(hashed(item), NEVER) for item in items.text[own.items]]
                deleted_at = np.maximum(of_items, times.get(ALL_ITEMS, NEVER))
                covered[entries] = _covers(deleted_at, own.trusted_times())
        return covered

    def cover_users(self, users: pl.Series, trusted_times: Floats | float = NEVER) -> Mask:
        """Which rows, such as events or attributes, are deleted with their user."""
        distinct = Ids(users.cast(pl.String).unique())
        times = [self.times.get(_hash(name), {}).get(ALL_ITEMS, NEVER) for name in distinct.text]
        return _covers(np.array(times)[distinct.numbers(users)], trusted_times)

    def arrays(self) -> Arrays:
        columns = [("users", np.uint64), ("items", np.uint64), ("times", np.float64)]
        table = np.array(sorted(self), columns)
        return {name: table[name] for name, _ in columns}

    @classmethod
    def restore(cls, arrays: Arrays) -> Self:
        columns = [arrays[name].tolist() for name in ("users", "items", "times") if arrays]
        return cls._from(zip(*columns, strict=True))

    @classmethod
    def _from(cls, tombstones: Iterable[Tombstone]) -> Self:
        """A user's deletion replaces their earlier ones, which would show what they had rated."""
        times: dict[int, dict[int, float]] = {}
        for user, item, time in sorted(tombstones, key=lambda each: (each[2], -each[1])):
            if item == ALL_ITEMS or user not in times:
                times[user] = {}
            times[user][item] = time
        return cls(times)

    def of_users(self, users: Iterable[str]) -> Self:
        return self._of_users(map(_hash, users))

    def _of_users(self, users: Iterable[int]) -> Self:
        return type(self)({user: self.times[user] for user in users if user in self.times})


def _covers(deleted_at: Floats, trusted_times: Floats | float) -> Mask:
    return np.isfinite(deleted_at) & (trusted_times <= deleted_at)


def _hash(name: str | None) -> int:
    if name is None:
        return ALL_ITEMS
    return int.from_bytes(hashlib.blake2b(canonical(name).encode(), digest_size=8).digest())
