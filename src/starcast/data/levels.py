"""The values that a distribution over ratings can take."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from starcast.data.ratings import Arrays, Floats, Indices, Ratings

MOST_LEVELS = 21


@dataclass(frozen=True)
class Levels:
    """The ratings that occur and the ends of the scale or, past MOST_LEVELS, even bins."""

    values: Floats  # ascending
    shares: Floats  # of the ratings, and never 0
    binned: bool

    @classmethod
    def of(cls, ratings: Ratings) -> Self:
        scale = ratings.scale
        ends = np.array([scale.low, scale.high], np.float32)
        distinct = np.union1d(np.unique(ratings.values), ends)
        binned = len(distinct) > MOST_LEVELS
        if binned:
            values = np.unique(scale.round(np.linspace(scale.low, scale.high, MOST_LEVELS)))
        else:
            values = distinct.astype(str).astype(np.float64)  # so that a float32 0.1 gives 0.1
        counts = np.bincount(_nearest(values, ratings.values), minlength=len(values)) + 0.5
        return cls(values, counts / counts.sum(), binned)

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
        return {"values": self.values, "shares": self.shares, "binned": np.array(self.binned)}

    @classmethod
    def restore(cls, arrays: Arrays) -> Self:
        return cls(arrays["values"], arrays["shares"], arrays["binned"].item())


def _nearest(levels: Floats, ratings: Floats) -> Indices:
    return np.searchsorted((levels[1:] + levels[:-1]) / 2, ratings)
