"""From any model's forecast to a distribution that holds on ratings it has not seen.

    mean     = the model's mean, through a line with one bend
    p(level) ∝ exp(Σ weight × term(level, pair) + tilt × level)

The line undoes means that spread too far or not far enough, and is the identity unless validation
ratings clearly say otherwise. The tilt keeps that mean, so the weights decide only the shape around
it. They are fitted by maximum likelihood, and start from the model's own logits or, lacking those,
from the levels' shares.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from starcast.data.arrays import Arrays, Floats, Indices
from starcast.data.distributions import Prediction, softmax, tilted
from starcast.data.levels import Levels
from starcast.data.ratings import Ratings
from starcast.models.shrinkage import correction

MARGIN = 0.03  # of the way from each end of the scale to the mean rating: nothing is certain
HABIT_PRIOR = 6  # ratings, spread as everyone's are, that are added to each user's and item's
PENALTY = 4.0  # on the weights, which keeps a calibrator with few ratings near its start
MOST_STEPS = 25
ENOUGH = 1e-4  # the gain in log loss at which fitting stops
LEAST_CHANCE = 1e-6


def bounded(levels: Levels, means: Floats) -> Floats:
    """Means that a distribution can have while it leaves every level possible."""
    return means.astype(np.float64).clip(
        *np.add(levels.values[[0, -1]] * (1 - MARGIN), levels.mean * MARGIN)
    )


@dataclass(frozen=True)
class Habits:
    """How often each user gave each level, and each item got it. A last one is for unknown ids."""

    users: Indices
    items: Indices

    @classmethod
    def of(cls, ratings: Ratings, levels: Levels) -> Self:
        given = levels.nearest(ratings.values)
        users = levels.histograms(given, ratings.users, ratings.n_users + 1)
        return cls(users, levels.histograms(given, ratings.items, ratings.n_items + 1))

    def at(self, users: Indices, items: Indices) -> Self:
        """With a user and an item for each pair."""
        return type(self)(self.users.take(users, axis=1), self.items.take(items, axis=1))


@dataclass(frozen=True)
class Calibrator:
    levels: Levels
    line: Floats  # added to the standard mean z: a constant, and multiples of z below and above 0
    weights: Floats

    @classmethod
    def fit(
        cls,
        levels: Levels,
        prediction: Prediction,
        habits: Habits,
        actual: Ratings,
        bend: bool = True,
    ) -> Self:
        line = (
            _line(
                levels.standardise(prediction.means),
                levels.standardise(actual.values),
                actual.users,
            )
            * bend
        )
        unshaped = cls(levels, line, np.zeros(0))
        return cls(
            levels, line, _weights(levels, unshaped._terms(prediction, habits), actual.values)
        )

    def means(self, scores: Floats) -> Floats:
        if not self.line.any():
            return scores
        (shift, below, above), gaps = self.line.tolist(), scores - self.levels.mean
        return scores + shift * self.levels.std + gaps * np.where(gaps < 0, below, above)

    def shape(self, prediction: Prediction, habits: Habits) -> Floats:
        """The calibrated logits, before the tilt."""
        return self._terms(prediction, habits).logits(self.weights)

    def _terms(self, prediction: Prediction, habits: Habits) -> "_Terms":
        return _Terms.of(
            self.levels, replace(prediction, means=self.means(prediction.means)), habits
        )

    def arrays(self) -> Arrays:
        return {"line": self.line, "weights": self.weights}

    @classmethod
    def restore(cls, levels: Levels, arrays: Arrays) -> Self:
        return cls(levels, arrays["line"], arrays["weights"])


def _line(means: Floats, actual: Floats, users: Indices) -> Floats:
    features = np.stack([np.ones(len(means)), means.clip(max=0), means.clip(min=0)])
    return correction(features, actual - means, users).clip(min=-0.9)


def _weights(levels: Levels, terms: "_Terms", actual: Floats) -> Floats:
    """Fisher scoring, with the information estimated from the ratings' own gradients."""
    given = levels.nearest(actual), np.arange(len(actual))
    offsets = levels.z_scores - levels.standardise(terms.means)
    weights, step = np.zeros((2, terms.size))
    least, tilts = np.inf, None
    for _ in range(MOST_STEPS):
        trial = weights + step
        chances, tilts = tilted(levels, terms.logits(trial), terms.means, tilts)
        loss = PENALTY / 2 * trial @ trial - np.log(chances[given] + LEAST_CHANCE).sum()
        if loss > least:
            step = step / 2
            continue
        weights, gain, least = trial, least - loss, loss
        if gain <= ENOUGH * len(actual):
            break
        # The log likelihood's slope in the logits, less the part that the tilt undoes.
        variances = (chances * offsets**2).sum(0) + LEAST_CHANCE
        slopes = -chances * (1 + offsets * (offsets[given] / variances))
        slopes[given] += 1
        gradients = terms.gradients(slopes.astype(np.float32))
        information = gradients @ gradients.T + PENALTY * np.eye(terms.size)
        step = np.linalg.solve(information, gradients.sum(1) - PENALTY * weights)
    return weights


@dataclass(frozen=True)
class _Terms:
    means: Floats
    start: Floats  # levels × pairs
    trends: Floats  # trends × pairs, each with a weight for every level
    shapes: Floats  # shapes × levels × pairs, each with one weight

    @classmethod
    def of(cls, levels: Levels, prediction: Prediction, habits: Habits) -> Self:
        means = bounded(levels, prediction.means)
        centres = levels.standardise(means)
        distances = np.abs(levels.z_scores - centres)
        shares = levels.shares[:, None].astype(np.float32)
        start = np.broadcast_to(np.log(shares), distances.shape)
        if prediction.logits is not None:
            start = np.log(softmax(prediction.logits) + LEAST_CHANCE, dtype=np.float32)
        shapes = [start, distances, distances**2]
        for counts in (habits.users.astype(np.float32), habits.items.astype(np.float32)):
            evidence = counts.sum(0) + HABIT_PRIOR
            habit = np.log1p(counts / (HABIT_PRIOR * shares))
            shapes += [habit, (counts / evidence), distances**2 / np.sqrt(evidence)]
        trends = np.stack([np.ones_like(centres), centres, centres**2])
        return cls(means, start, trends, np.stack(shapes))

    @property
    def size(self) -> int:
        return len(self.shapes) + len(self.start) * len(self.trends)

    def logits(self, weights: Floats) -> Floats:
        of_shapes, of_trends = np.split(weights.astype(np.float32), [len(self.shapes)])
        by_level = of_trends.reshape(len(self.start), -1) @ self.trends
        return self.start + np.tensordot(of_shapes, self.shapes, 1) + by_level

    def gradients(self, slopes: Floats) -> Floats:
        """Each pair's gradient in the weights, from its gradient in the logits."""
        by_level = np.vstack([slope * self.trends for slope in slopes])
        return np.vstack([np.einsum("slp,lp->sp", self.shapes, slopes), by_level])
