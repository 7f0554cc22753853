"""The values that a distribution over ratings can take."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from starcast.data.arrays import Arrays, Floats, Indices, Mask
from starcast.data.ratings import Ratings

MOST_LEVELS = 21
MEMBERS = 50


@dataclass(frozen=True)
class Levels:
    """The ratings that occur and the scale's ends or, past MOST_LEVELS, some as bins' centres."""

    values: Floats  # ascending
    shares: Floats  # of the ratings, and never 0
    members: Floats  # levels × evenly spaced quantiles of the ratings that each stands for

    @classmethod
    def of(cls, ratings: Ratings, counted: Mask | None = None) -> Self:
        """The values suit all the ratings, and the rest is from those that are `counted`."""
        values, frequencies = np.unique(ratings.values, return_counts=True)
        if binned := len(values) > MOST_LEVELS:
            # Half by distance and half by share, so that neither a tail nor a pile is lost.
            running = frequencies.cumsum() / len(ratings) + (values - values[0]) / np.ptp(values)
            values = np.unique(
                values[running.searchsorted(np.linspace(0, running[-1], MOST_LEVELS))]
            )
        else:
            ends = np.array([ratings.scale.low, ratings.scale.high], np.float32)
            # Unused ends count, but for one so far out that its least chance would rule the spread.
            near = np.abs(ends - values[[0, -1]]) <= (2 * np.ptp(values) or np.inf)
            values = np.union1d(
                values, np.setdiff1d(ends[near], values)[: MOST_LEVELS - len(values)]
            )
        values = _as_written(values)
        given = ratings.values if counted is None else ratings.values[counted]
        distinct, times = np.unique(given, return_counts=True)
        counts, members = (
            np.bincount(_nearest(values, distinct), times, len(values)),
            values[:, None],
        )
        if binned:
            places = counts.cumsum()[:, None] - counts[:, None] * np.linspace(0.99, 0.01, MEMBERS)
            sampled = _as_written(np.sort(given).take(places.astype(int), mode="clip"))
            members = np.where(counts[:, None] > 0, sampled, members)
        return cls(values, (counts + 0.5) / (counts + 0.5).sum(), members)

    def __len__(self) -> int:
        return len(self.values)

    def can_express(self, ratings: Ratings) -> bool:
        return self.are_bins or bool(self._are_levels(np.unique(ratings.values)).all())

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

    @property
    def are_bins(self) -> bool:
        return self.members.shape[1] > 1

    def _are_levels(self, ratings: Floats) -> Mask:
        return np.isin(ratings.astype(np.float32), self.values.astype(np.float32))

    def nearest(self, ratings: Floats) -> Indices:
        return _nearest(self.values, ratings)

    def histograms(self, given: Indices, owners: Indices, n_owners: int) -> Indices:
        """Levels × owners: how often each has each."""
        cells = np.multiply(given, n_owners, dtype=np.int64)
        cells += owners
        return np.bincount(cells, minlength=len(self) * n_owners).reshape(len(self), n_owners)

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
        """The levels in standard units, as a column."""
        return self.standardise(self.values)[:, None]

    def standardise(self, ratings: Floats) -> Floats:
        """In standard deviations from the mean, which makes every scale alike."""
        gaps = np.subtract(ratings, np.float64(self.mean), out=np.empty(ratings.shape, np.float32))
        gaps /= self.std
        return gaps

    def arrays(self) -> Arrays:
        return {"values": self.values, "shares": self.shares, "members": self.members}

    @classmethod
    def restore(cls, arrays: Arrays) -> Self:
        return cls(arrays["values"], arrays["shares"], arrays["members"])


def _as_written(values: Floats) -> Floats:
    """So that a float32 0.1 gives 0.1."""
    return values.astype(str).astype(np.float64)


def _nearest(levels: Floats, ratings: Floats) -> Indices:
    places = np.zeros(ratings.shape, np.int8)
    for border in (levels[1:] + levels[:-1]) / 2:
        places += ratings > border
    return places
