"""The values that a distribution over ratings can take."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from starcast.data.ratings import Arrays, Floats, Indices, Mask, Ratings

MOST_LEVELS = 21
MEMBERS = 50


@dataclass(frozen=True)
class Levels:
    """The ratings that occur and the ends of the scale or, past MOST_LEVELS, even bins."""

    values: Floats  # ascending
    shares: Floats  # of the ratings, and never 0
    members: Floats  # levels × evenly spaced quantiles of the ratings that each stands for

    @classmethod
    def of(cls, ratings: Ratings, counted: Mask | None = None) -> Self:
        """The values suit all the ratings, and the rest is from those that are `counted`."""
        scale = ratings.scale
        values = np.union1d(
            np.unique(ratings.values), np.array([scale.low, scale.high], np.float32)
        )
        if binned := len(values) > MOST_LEVELS:
            values = np.unique(scale.round(np.linspace(scale.low, scale.high, MOST_LEVELS)))
        else:
            values = _as_written(values)
        given = ratings.values if counted is None else ratings.values[counted]
        counts, members = (
            np.bincount(_nearest(values, given), minlength=len(values)),
            values[:, None],
        )
        if binned:
            places = counts.cumsum()[:, None] - counts[:, None] * np.linspace(0.99, 0.01, MEMBERS)
            sampled = _as_written(np.sort(given).take(places.astype(int), mode="clip"))
            members = np.where(counts[:, None] > 0, sampled, members)
        return cls(values, (counts + 0.5) / (counts + 0.5).sum(), members)

    def __len__(self) -> int:
        return len(self.values)

    def nearest(self, ratings: Floats) -> Indices:
        return _nearest(self.values, ratings)

    def names(self) -> list[str]:
        return [np.format_float_positional(value + 0.0, trim="-") for value in self.values]

    @property
    def mean(self) -> float:
        return float(self.shares @ self.values)

    @property
    def spread(self) -> float:
        return float(np.sqrt(self.shares @ np.square(self.values - self.mean))) or 1.0

    @property
    def positions(self) -> Floats:
        """The levels in standard units, as a column."""
        return self.standard(self.values)[:, None]

    def standard(self, ratings: Floats) -> Floats:
        """In standard deviations from the mean, which makes every scale alike."""
        return ((ratings - np.float64(self.mean)) / self.spread).astype(np.float32)

    def arrays(self) -> Arrays:
        return {"values": self.values, "shares": self.shares, "members": self.members}

    @classmethod
    def restore(cls, arrays: Arrays) -> Self:
        return cls(arrays["values"], arrays["shares"], arrays["members"])


def _as_written(values: Floats) -> Floats:
    """So that a float32 0.1 gives 0.1."""
    return values.astype(str).astype(np.float64)


def _nearest(levels: Floats, ratings: Floats) -> Indices:
    return np.searchsorted((levels[1:] + levels[:-1]) / 2, ratings)
