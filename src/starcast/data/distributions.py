"""What is known of unseen ratings. Logits and probabilities are levels × pairs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from starcast.data.arrays import Arrays, Floats
from starcast.data.levels import Levels

MOST_TILTS = 60
TILT_TOLERANCE = 1e-6  # standard deviations of the ratings


@dataclass(frozen=True)
class Prediction:
    """A model's own word on some pairs: the expected ratings, and the levels' logits if any."""

    means: Floats
    logits: Floats | None = None
    timing: Floats | None = None  # how far the pairs' times have moved the means

    @classmethod
    def from_logits(cls, levels: Levels, logits: Floats) -> Self:
        return cls(levels.mean + levels.std * (levels.z_scores[:, 0] @ softmax(logits)), logits)

    def arrays(self) -> Arrays:
        """`Forecast(**arrays)` gives it back."""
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
        members, running = self.levels.members, self.probabilities.cumsum(0)
        places = (running[:-1] < share).sum(0)
        at = places, np.arange(len(places))
        within = 1 - (running[at] - share) / self.probabilities[at]
        return members[
            places, (within * members.shape[1]).astype(int).clip(0, members.shape[1] - 1)
        ]

    def at_least(self, rating: float) -> Floats:
        """The chance of this rating or a higher one."""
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
    """softmax(logits + tilt × position), and the tilts, which Newton's method fits to the means."""
    positions, goals = levels.z_scores.astype(np.float64), levels.standardise(means)
    tilts = np.zeros(len(means)) if start is None else start.copy()
    probabilities, open_ = np.empty(logits.shape), np.arange(len(means))
    floor, ceiling = np.full(len(means), -np.inf), np.full(len(means), np.inf)
    for turn in range(MOST_TILTS):
        at = tilts[open_]
        probabilities[:, open_] = chances = softmax(logits.take(open_, axis=1) + positions * at)
        mean = positions[:, 0] @ chances
        gaps, variances = goals[open_] - mean, positions[:, 0] ** 2 @ chances - mean**2
        left = np.abs(gaps) > TILT_TOLERANCE
        open_, at, gaps, variances = open_[left], at[left], gaps[left], variances[left]
        if not len(open_):
            break
        # Where the mean is flat in the tilt, a step is capped, and halves the bracket if it exits.
        floor[open_] = low = np.where(gaps > 0, at, floor[open_])
        ceiling[open_] = high = np.where(gaps > 0, ceiling[open_], at)
        stepped = at + (gaps / variances.clip(min=1e-12)).clip(-2 - turn**2, 2 + turn**2)
        tilts[open_] = np.where((low <= stepped) & (stepped <= high), stepped, (low + high) / 2)
    return probabilities, tilts
