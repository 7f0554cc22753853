"""Rating levels: the values that a distribution over ratings can take, such as 1 to 5 stars."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from starcast.data.arrays import Floats, Indices, Mask, slices
from starcast.data.matrix import COUNT_CHUNK
from starcast.data.ratings import Ratings, Scale

MAX_LEVELS = 21
BIN_MEMBERS = 50


@dataclass(frozen=True)
class Levels:
    """The ratings that occur, and the scale's ends. Past MAX_LEVELS, a level stands for a bin."""

    values: Floats  # ascending
    shares: Floats  # of the ratings, and never 0
    members: Floats  # levels × evenly spaced quantiles of the ratings that each stands for

    @classmethod
    def of(cls, ratings: Ratings, counted: Mask | None = None) -> Self:
        """The values suit all the ratings. The shares and members are of the `counted` ones."""
        distinct, frequencies = ratings.total_value_counts()
        are_bins = len(distinct) > MAX_LEVELS
        values = _bins(distinct, frequencies) if are_bins else _with_ends(distinct, ratings.scale)
        values = _as_written(values)

        if counted is not None:
            left_out = distinct.searchsorted(ratings.values[~counted])
            frequencies = frequencies - ratings.group.sum(
                np.bincount(left_out, minlength=len(distinct))
            )
        counts = np.bincount(_nearest(values, distinct), frequencies, len(values))
        members = values[:, None]
        if are_bins:
            from_the_top = counts[:, None] * np.linspace(0.99, 0.01, BIN_MEMBERS)
            places = (counts.cumsum()[:, None] - from_the_top).astype(int)
            places = places.clip(max=frequencies.sum() - 1)
            quantiles = _as_written(distinct[frequencies.cumsum().searchsorted(places, "right")])
            members = np.where(counts[:, None] > 0, quantiles, members)
        return cls(values, (counts + 0.5) / (counts + 0.5).sum(), members)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def are_bins(self) -> bool:
        return self.members.shape[1] > 1

    def can_express(self, ratings: Ratings) -> bool:
        return self.are_bins or bool(self._are_levels(ratings.value_counts[0]).all())

    def admit(self, ratings: Floats) -> Mask:
        """Which ratings are levels, or are steps of the scale that nobody has used yet.

        Where 1, 3, 4 and 5 have been given, 2 is such a step, and 3.7 is not.
        """
        if self.are_bins:
            return np.ones(len(ratings), bool)
        step = np.diff(self.values).min(initial=np.inf)

        def are_steps(values: Floats) -> Mask:
            steps = (values - self.values[0]) / step
            return np.isclose(steps, steps.round(), rtol=0, atol=1e-9)

        is_even = len(self) > 1 and are_steps(self.values).all()
        return self._are_levels(ratings) | (are_steps(ratings) & is_even)

    def nearest(self, ratings: Floats) -> Indices:
        """The number of each rating's level."""
        return _nearest(self.values, ratings)

    def histograms(self, ratings: Ratings) -> tuple[Indices, Indices]:
        """Levels × users and levels × items: how often each has each level."""
        users = np.zeros((len(self), ratings.n_users), np.int32)
        items = np.zeros((len(self), ratings.n_items), np.int32)
        for chunk in slices(len(ratings), COUNT_CHUNK):
            given = self.nearest(ratings.values[chunk]).astype(np.int64)
            for counts, ids in ((users, ratings.users[chunk]), (items, ratings.items[chunk])):
                cells = given * counts.shape[1] + ids
                counts += np.bincount(cells, minlength=counts.size).reshape(counts.shape)
        return users, ratings.group.sum(items)

    def names(self) -> list[str]:
        return [np.format_float_positional(value + 0.0, trim="-") for value in self.values]

    @cached_property
    def mean(self) -> float:
        return float(self.shares @ self.values)

    @cached_property
    def std(self) -> float:
        return float(np.sqrt(self.shares @ np.square(self.values - self.mean))) or 1.0

    @cached_property
    def z_scores(self) -> Floats:
        """The standardised levels, as a column."""
        return self.standardise(self.values)[:, None]

    def standardise(self, ratings: Floats) -> Floats:
        """In standard deviations from the mean, which makes every scale alike."""
        gaps = np.subtract(ratings, np.float64(self.mean), out=np.empty(ratings.shape, np.float32))
        gaps /= self.std
        return gaps

    def _are_levels(self, ratings: Floats) -> Mask:
        return np.isin(ratings.astype(np.float32), self.values.astype(np.float32))


def _bins(values: Floats, frequencies: Indices) -> Floats:
    """Spaced half by distance and half by share, so that neither a tail nor a pile is lost."""
    running = frequencies.cumsum() / frequencies.sum() + (values - values[0]) / np.ptp(values)
    return np.unique(values[running.searchsorted(np.linspace(0, running[-1], MAX_LEVELS))])


def _with_ends(values: Floats, scale: Scale) -> Floats:
    """An unused end counts, unless it is so far out that it would dominate the variance."""
    ends = np.array([scale.low, scale.high], np.float32)
    is_near = np.abs(ends - values[[0, -1]]) <= (2 * np.ptp(values) or np.inf)
    unused = np.setdiff1d(ends[is_near], values)
    return np.union1d(values, unused[: MAX_LEVELS - len(values)])


def _as_written(values: Floats) -> Floats:
    """So that a float32 0.1 gives 0.1."""
    return values.astype(str).astype(np.float64)


def _nearest(levels: Floats, ratings: Floats) -> Indices:
    numbers = np.zeros(ratings.shape, np.int8)
    for border in (levels[1:] + levels[:-1]) / 2:
        numbers += ratings > border
    return numbers


NO_LEVELS = Levels(np.zeros(1), np.ones(1), np.zeros((1, 1)))  # where there are no ratings
