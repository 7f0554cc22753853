"""Ratings as models see them: users and items numbered from 0."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from starcast.data.arrays import Floats, Indices
from starcast.data.matrix import UserItemMatrix
from starcast.data.workers import ProcessGroup
from starcast.errors import StarcastError, option

type Ends = Sequence[float] | str | None  # of a scale: (1, 5) or "1,5"

HOUR, DAY = 3600, 86_400  # seconds
NO_TIMES: Floats = np.zeros(0)


def trusted(times: Floats, future_times: Floats = NO_TIMES) -> Floats:
    """The times, with −∞ for each that is missing, is in the future, or was when it was read."""
    return np.where((times <= time.time()) & ~np.isin(times, future_times), times, -np.inf)


def summed_counts(values: Any, counts: Indices, group: ProcessGroup) -> tuple[Any, Indices]:
    """From each worker's distinct values and their counts, those of them all."""
    distinct, places = np.unique(group.concatenate(values), return_inverse=True)
    return distinct, np.bincount(places, group.concatenate(counts)).astype(np.int64)


@dataclass(frozen=True)
class Scale:
    """The lowest and highest possible rating."""

    low: float
    high: float

    @classmethod
    def of(cls, values: Floats) -> Self:
        if not len(values):
            return cls(0, 0)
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
            f"A scale is the lowest rating and then the highest: {option('scale', (1, 5))}."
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
    events: UserItemMatrix | None = None  # strengths, of the pairs that have no rating


@dataclass(frozen=True)
class Ratings(UserItemMatrix):
    """One entry for each rated (user, item) pair, sorted by user and then by item."""

    scale: Scale
    times: Floats | None = None  # seconds since 1970
    features: SideFeatures = SideFeatures()
    trusted: Floats | None = None  # `trusted_times`, where those differ from `times`

    @property
    def support(self) -> float:
        """The ratings of a typical user or item: how much evidence each weight has."""
        n_users = self.group.sum(np.count_nonzero(self.user_counts))
        n_items = np.count_nonzero(self.total_item_counts())
        return self.total_size() / math.sqrt(n_users * n_items)

    @cached_property
    def value_counts(self) -> tuple[Floats, Indices]:
        """The distinct ratings in order, and how often each was given."""
        return np.unique(self.values, return_counts=True)

    def total_value_counts(self) -> tuple[Floats, Indices]:
        return summed_counts(*self.value_counts, self.group)

    def trusted_times(self) -> Floats:
        """When each is known to have been given: −∞ if its time is missing, filled in or to come.

        These order a rating against a deletion, and against a rating that a server was given.
        """
        times = self.times if self.trusted is None else self.trusted
        return np.full(len(self), -np.inf) if times is None else trusted(times)

    def with_future_times(self, future_times: Floats) -> Self:
        """With no trusted time for the ratings that have one of these timestamps."""
        times = self.times if self.trusted is None else self.trusted
        if times is None or not len(future_times) or not np.isin(times, future_times).any():
            return self
        return replace(self, trusted=trusted(times[:], future_times))

    def same_as(self, other: Self) -> bool:
        """In all that a model learns from."""
        names = "users", "items", "values", "times"
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in names)

    def novelty(self, n_users: int, n_items: int) -> float:
        """The share of the ratings whose user or item is new to a model that has so many."""
        return float(np.mean((self.users >= n_users) | (self.items >= n_items)))

    def validation_pairs(self) -> tuple[Indices, Indices, Floats | None]:
        """Users, items and times to predict. Real pairs often lack times, so half are NaN."""
        if self.times is None:
            return self.users, self.items, None
        own, _ = self.group.place(len(self))
        keeps_time = np.arange(own.start, own.stop) % 2 == 0
        return self.users, self.items, np.where(keeps_time, self.times, np.nan)
