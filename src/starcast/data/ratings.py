"""Ratings as models see them: users and items numbered from 0."""

import math
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, starmap
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from starcast.data.arrays import Floats, Indices, Mask
from starcast.errors import StarcastError

Ends: TypeAlias = Sequence[float] | str | None  # of a scale: (1, 5) or "1,5"

BLOCK = 2**15
LARGE = 2**21  # entries, past which they are counted in parts: NumPy makes a wider copy of each
DAY = 86_400  # seconds
NO_TIMES: Floats = np.zeros(0)


def trusted(times: Floats, premature: Floats = NO_TIMES) -> Floats:
    """The times, with −∞ for each that is missing, is in the future, or was when it was read."""
    return np.where((times <= time.time()) & ~np.isin(times, premature), times, -np.inf)


def precedence(times: Floats) -> Floats:
    """Sort keys for a pair's ratings. A time further ahead than any time zone comes first."""
    return np.where(times > time.time() + DAY, times - 1e12, times)


@dataclass(frozen=True)
class Scale:
    """The lowest and highest possible rating."""

    low: float
    high: float

    @classmethod
    def of(cls, values: Floats) -> Self:
        # Through text, so that a float32 0.1 gives 0.1 and not 0.10000000149.
        return cls(float(str(values.min())), float(str(values.max())))

    @classmethod
    def parse(cls, ends: Ends) -> Self | None:
        if ends is None:
            return None
        with suppress(TypeError, ValueError):
            low, high = map(float, ends.split(",") if isinstance(ends, str) else ends)
            if -math.inf < low < high < math.inf:
                return cls(low, high)
        raise StarcastError(
            "A scale is the lowest rating and then the highest: --scale 1,5 or (1, 5)."
        )

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"

    @property
    def span(self) -> float:
        return self.high - self.low or 1.0

    def round(self, values: Floats) -> Floats:
        """Drop the digits that mean nothing on this scale: 1 to 5 keeps five decimals."""
        return values.astype(np.float64).round(5 - math.floor(math.log10(self.span)))

    def clip(self, values: Floats) -> Floats:
        return self.round(values).clip(self.low, self.high)


@dataclass(frozen=True)
class Attributes:
    values: Floats  # users or items × features, centred
    groups: Indices  # the column that each feature came from


@dataclass(frozen=True)
class SideFeatures:
    """What a model may know beside the ratings."""

    users: Attributes | None = None
    items: Attributes | None = None
    events: "Ratings | None" = None  # strengths, of pairs that have no rating


class Overlap(NamedTuple):
    """The pairs that some ratings share with newer ones, with an entry for each."""

    places: Indices  # among the newer ratings
    same_value: Mask
    same_time: Mask  # true unless both have times, and those differ
    superseded: Mask  # the older ratings have the later time


@dataclass(frozen=True)
class Ratings:
    """One entry per rated (user, item) pair, in parallel arrays, sorted by user and then item."""

    users: Indices
    items: Indices
    values: Floats
    n_users: int
    n_items: int
    scale: Scale
    times: Floats | None = None  # seconds since 1970
    features: SideFeatures = SideFeatures()
    trusted: Floats | None = None  # `trusted_times`, where those differ from `times`

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, which: Mask | Indices) -> Self:
        """Some of the entries, with users and items numbered as before."""
        return replace(
            self,
            users=self.users[which],
            items=self.items[which],
            values=self.values[which],
            times=None if self.times is None else self.times[which],
            trusted=None if self.trusted is None else self.trusted[which],
        )

    @property
    def support(self) -> float:
        """The ratings of a typical user or item: how much evidence each weight has."""
        users, items = np.count_nonzero(self.user_counts), np.count_nonzero(self.item_counts)
        return len(self) / math.sqrt(users * items)

    @cached_property
    def user_counts(self) -> Indices:
        return np.diff(self.users.searchsorted(np.arange(self.n_users + 1, dtype=self.users.dtype)))

    @cached_property
    def item_counts(self) -> Indices:
        counts = np.zeros(self.n_items, np.int64)
        for part in np.array_split(self.items, len(self) // LARGE + 1):
            counts += np.bincount(part, minlength=self.n_items)
        return counts

    def user_bounds(self) -> Indices:
        """Where each user's entries start, and the last end; typed as SciPy needs them."""
        return np.append(0, self.user_counts.cumsum()).astype(self.items.dtype)

    def blocks(self, times: int = 1) -> list[slice]:
        """Stretches of whole users, of so many times what can be sorted within the cache."""
        starts = np.unique(self.users.searchsorted(self.users[:: times * BLOCK])).tolist()
        return list(starmap(slice, pairwise([0, *filter(None, starts), len(self)])))

    def by_user(self) -> Iterator[tuple[int, slice]]:
        """Each user's number and entries."""
        return enumerate(starmap(slice, pairwise([0, *self.user_counts.cumsum()])))

    def user_sums(self, values: Floats) -> Floats:
        """For each user, the sum of `values` over their entries."""
        sums = np.zeros(self.n_users)
        rated = self.user_counts > 0
        starts = self.user_counts.cumsum() - self.user_counts
        sums[rated] = np.add.reduceat(values, starts[rated])
        return sums

    def matrix(self, values: Floats) -> Any:
        """These values as a SciPy matrix of users × items. It shares memory: do not change it."""
        from scipy.sparse import csr_array

        return csr_array((values, self.items, self.user_bounds()), (self.n_users, self.n_items))

    def of_users(self, users: Indices) -> Self:
        """The ratings of `users`, who are renumbered by their place there. -1 has rated nothing."""
        users = users.astype(self.users.dtype)  # or the search would convert every rating
        starts = np.searchsorted(self.users, users)
        counts = np.searchsorted(self.users, users, side="right") - starts
        owners = np.repeat(np.arange(len(users), dtype=np.int32), counts)
        entries = np.arange(len(owners)) + (starts - (counts.cumsum() - counts))[owners]
        return replace(self[entries], users=owners, n_users=len(users))

    def trusted_times(self) -> Floats:
        """When each is known to have been given: −∞ if its time is missing, filled in or to come.

        These order a rating against a deletion, and against a rating that a server was given.
        """
        times = self.times if self.trusted is None else self.trusted
        return np.full(len(self), -np.inf) if times is None else trusted(times)

    def at_trusted_times(self) -> Self:
        return replace(self, times=self.trusted_times())

    def distrusting(self, premature: Floats) -> Self:
        """With no trusted time for the ratings that have one of these timestamps."""
        times = self.times if self.trusted is None else self.trusted
        if times is None or not (len(premature) and np.isin(times, premature).any()):
            return self
        return replace(self, trusted=trusted(times, premature))

    def overlaid(self, newer: Self) -> Self:
        """These ratings and `newer`, which win where both hold a pair; timed if both are."""
        pairs = np.concatenate([newer.pair_codes(), self.pair_codes()])
        pairs, first = np.unique(pairs, return_index=True)
        times = [part.times for part in (newer, self) if part.times is not None]
        users, items = np.divmod(pairs, self.n_items)
        known = None
        if newer.trusted is not None or self.trusted is not None:
            known = np.concatenate([newer.trusted_times(), self.trusted_times()])[first]
        return replace(
            self,
            users=users.astype(np.int32),
            items=items.astype(np.int32),
            values=np.concatenate([newer.values, self.values])[first],
            times=np.concatenate(times)[first] if len(times) == 2 else None,
            trusted=known,
        )

    def same_as(self, other: Self) -> bool:
        """In all that a model learns from."""
        parts = ("users", "items", "values", "times")
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in parts)

    def checksum(self) -> int:
        """Of all that a model can learn from these."""
        context = self.features
        parts = [self.users, self.items, self.values, self.times]
        parts += [side.values for side in (context.users, context.items) if side]
        total = zlib.crc32(
            repr((self.scale, context.events and context.events.checksum())).encode()
        )
        for part in parts:
            total = total if part is None else zlib.crc32(np.ascontiguousarray(part).data, total)
        return total

    def lacks(self, newer: Self) -> Mask:
        """Which of `newer` change these: not those that are here already, nor superseded ones."""
        shared = self.overlap(newer)
        is_known = (shared.same_value & shared.same_time) | shared.superseded
        return _all_but(shared.places[is_known], len(newer))

    def lacks_stored(self, newer: Self) -> Mask:
        """The same for a database's or a history's ratings, which only a trusted time beats."""
        shared = self.at_trusted_times().overlap(newer)
        same_time = shared.same_time | (self.times is None)
        is_known = (shared.same_value & same_time) | shared.superseded
        return _all_but(shared.places[is_known], len(newer))

    def overlap(self, newer: Self) -> Overlap:
        pairs, asked = self.pair_codes(), newer.pair_codes()
        positions = pairs.searchsorted(asked)
        within = (positions < len(self)).nonzero()[0]
        places = within[pairs[positions[within]] == asked[within]]
        own = positions[places]
        same_value = self.values[own] == newer.values[places]
        if self.times is None or newer.times is None:
            return Overlap(places, same_value, np.ones_like(same_value), np.zeros_like(same_value))
        ours, theirs = self.times[own], newer.times[places]
        return Overlap(places, same_value, ours == theirs, precedence(ours) > precedence(theirs))

    def novelty(self, n_users: int, n_items: int) -> float:
        """The share whose user or item is beyond so many."""
        return float(np.mean((self.users >= n_users) | (self.items >= n_items)))

    def validation_pairs(self) -> tuple[Indices, Indices, Floats | None]:
        """Held-out ratings as questions. Many real ones have no time, so every other is NaN."""
        timed = np.arange(len(self)) % 2 == 0
        return (
            self.users,
            self.items,
            None if self.times is None else np.where(timed, self.times, np.nan),
        )

    def pair_codes(self) -> Indices:
        codes = np.multiply(self.users, self.n_items, dtype=np.int64)
        codes += self.items
        return codes


def _all_but(places: Indices, size: int) -> Mask:
    mask = np.ones(size, bool)
    mask[places] = False
    return mask
