"""Predicted ratings, and distributions over the levels. Logits are levels × pairs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from starcast.data.arrays import Arrays, Floats, Indices
from starcast.data.layouts import Layout, Layouts
from starcast.data.levels import Levels
from starcast.data.ratings import Ratings
from starcast.data.workers import ProcessGroup

MAX_NEWTON_STEPS = 60
TILT_TOLERANCE = 1e-6  # standard deviations of the ratings


@dataclass(frozen=True)
class Prediction:
    """A model's output for some pairs: the expected ratings, and the levels' logits if any."""

    means: Floats
    logits: Floats | None = None
    timing: Floats | None = None  # how far the pairs' times have moved the means
    residuals: Floats | None = None  # of the ratings that it had learnt from, if the run asks

    @classmethod
    def from_logits(cls, levels: Levels, logits: Floats) -> Self:
        return cls(levels.mean + levels.std * (levels.z_scores[:, 0] @ softmax(logits)), logits)

    def of_group(self, group: ProcessGroup) -> Self:
        """For the pairs of all the workers, without the residuals."""
        arrays = {name: x for name, x in self.arrays().items() if name != "residuals"}
        return type(self)(**{name: group.concatenate(x, -1) for name, x in arrays.items()})

    @staticmethod
    def layouts_for(held_out: Ratings, ratings: Ratings | None = None) -> Layouts:
        """Of a prediction of the `held_out` ones among the `ratings`."""
        counts = held_out.user_counts
        layouts = {"means": Layout(0, counts), "logits": Layout(1, counts)}
        layouts["timing"] = layouts["means"]
        if ratings is not None:
            layouts["residuals"] = Layout(0, ratings.user_counts - counts)
        return layouts

    def arrays(self) -> Arrays:
        """`Prediction(**arrays)` gives it back."""
        return {name: array for name, array in vars(self).items() if array is not None}


@dataclass(frozen=True)
class Distributions:
    levels: Levels
    probabilities: Floats

    def mean(self) -> Floats:
        return self.levels.values @ self.probabilities

    def sd(self) -> Floats:
        squares = np.square(self.levels.values[:, None] - self.mean())
        return np.sqrt((squares * self.probabilities).sum(0))

    def quantile(self, share: float) -> Floats:
        """The lowest rating with this share at or below it. A bin's share goes to its members."""
        cumulative = self.probabilities.cumsum(0)
        levels = (cumulative[:-1] < share).sum(0)
        cells = levels, np.arange(len(levels))
        within_bin = 1 - (cumulative[cells] - share) / self.probabilities[cells]
        n_members = self.levels.members.shape[1]
        places = (within_bin * n_members).astype(int).clip(0, n_members - 1)
        return self.levels.members[levels, places]

    def at_least(self, rating: float) -> Floats:
        """The probability of this rating or a higher one."""
        return (self.levels.members >= rating - 1e-9).mean(1) @ self.probabilities

    def interval(self) -> tuple[Floats, Floats]:
        """The middle 80%."""
        return self.quantile(0.1), self.quantile(0.9)


def softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(0))
    weights /= weights.sum(0)
    return weights


def tilted(
    levels: Levels, logits: Floats, means: Floats, start: Floats | None = None
) -> tuple[Floats, Floats]:
    """Exponential tilting: softmax(logits + tilt × z), with the tilts that give these means.

    Returns the probabilities and the tilts, which Newton's method finds from `start`.
    """
    z, targets = levels.z_scores.astype(np.float64), levels.standardise(means)
    tilts = np.zeros(len(means)) if start is None else start.copy()
    lows, highs = np.full(len(means), -np.inf), np.full(len(means), np.inf)
    probabilities = np.empty(logits.shape)
    pending: Indices = np.arange(len(means))
    for step in range(MAX_NEWTON_STEPS):
        tilt = tilts[pending]
        current = softmax(logits.take(pending, axis=1) + z * tilt)
        probabilities[:, pending] = current
        mean = z[:, 0] @ current
        gaps, variances = targets[pending] - mean, z[:, 0] ** 2 @ current - mean**2
        is_off = np.abs(gaps) > TILT_TOLERANCE
        if not is_off.any():
            break
        pending, tilt = pending[is_off], tilt[is_off]
        gaps, variances = gaps[is_off], variances[is_off]
        # Where the mean is flat in the tilt, a step is capped, and halves the bracket if it exits.
        lows[pending] = low = np.where(gaps > 0, tilt, lows[pending])
        highs[pending] = high = np.where(gaps > 0, highs[pending], tilt)
        cap = 2 + step**2
        stepped = tilt + (gaps / variances.clip(min=1e-12)).clip(-cap, cap)
        tilts[pending] = np.where((low <= stepped) & (stepped <= high), stepped, (low + high) / 2)
    return probabilities, tilts
