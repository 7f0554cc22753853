"""Calibration: from any model's prediction to a distribution that holds on unseen ratings.

    mean     = the model's mean + a piecewise linear correction
    p(level) ∝ exp(Σ weight × term(level, pair) + tilt × level)

The correction mends means that spread too far or not far enough, and is 0 unless the validation
ratings clearly call for it. Exponential tilting keeps that mean, so the weights decide only the
shape around it. They are fitted by maximum likelihood, starting from the model's own logits or,
lacking those, from the levels' shares.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from starcast.data.arrays import Floats, Indices
from starcast.data.distributions import Prediction, softmax, tilted
from starcast.data.layouts import Layout, Layouts
from starcast.data.levels import Levels
from starcast.data.ratings import Ratings

MARGIN = 0.03  # of the way from each end of the scale to the mean rating: nothing is certain
PSEUDO_COUNT = 6  # ratings, spread as everyone's are, that are added to each histogram
L2 = 4.0  # on the weights, which keeps a calibrator with few ratings near its start
MAX_STEPS = 25
TOLERANCE = 1e-4  # the gain in mean log loss at which fitting stops
MIN_PROBABILITY = 1e-6
NOISE_MARGIN = 2.0  # a regression counts once it gains this many times what a fit to noise would


def clip_means(levels: Levels, means: Floats) -> Floats:
    """Clip to the means that a distribution can have while it leaves every level possible."""
    low, high = levels.values[[0, -1]] * (1 - MARGIN) + levels.mean * MARGIN
    return means.astype(np.float64).clip(low, high)


def shrunk_regression(features: Floats, targets: Floats, users: Indices) -> Floats:
    """Ridge coefficients for features × ratings, with James-Stein shrinkage towards 0.

    One user's errors go together, so the variance is clustered by user.
    """
    user_sums = np.array([np.bincount(users, feature * targets) for feature in features])
    user_shares = np.linalg.solve(features @ features.T + np.eye(len(features)), user_sums)
    coefficients = user_shares.sum(1)
    gain = coefficients @ user_sums.sum(1)
    noise = NOISE_MARGIN * np.vdot(user_shares, user_sums)
    return coefficients * (1 - noise / gain) if gain > noise else np.zeros(len(features))


@dataclass(frozen=True)
class RatingHistograms:
    """How often each user gave each level, and each item got it. Column -1 is for unknown ids."""

    users: Indices  # levels × users
    items: Indices

    @classmethod
    def of(cls, histograms: tuple[Indices, Indices]) -> Self:
        """From `Levels.histograms`."""
        return cls(*(np.pad(counts, [(0, 0), (0, 1)]) for counts in histograms))

    def layouts(self) -> Layouts:
        return {"users": Layout(axis=1, has_end=True)} if self.users.size else {}

    def at(self, users: Indices, items: Indices) -> Self:
        """With a column for each pair."""
        return type(self)(self.users.take(users, axis=1), self.items.take(items, axis=1))


@dataclass(frozen=True)
class Calibrator:
    levels: Levels
    correction: Floats  # of the mean's z-score: a constant, and a slope below and above 0
    weights: Floats
    keeps_means: bool | None = None  # a plain model's predictions have no MARGIN

    @classmethod
    def fit(
        cls,
        levels: Levels,
        prediction: Prediction,
        histograms: RatingHistograms,
        actual: Ratings,
        correct_means: bool = True,
    ) -> Self:
        """From a prediction of the `actual` ratings that was made without them."""
        group = actual.group
        prediction, actual = prediction.of_group(group), actual.of_group()
        histograms = RatingHistograms(
            group.concatenate(histograms.users, 1), group.concatenate(histograms.items, 1)
        )
        correction = np.zeros(3)
        if correct_means:
            z = levels.standardise(prediction.means)
            features = np.stack([np.ones(len(z)), z.clip(max=0), z.clip(min=0)])
            errors = levels.standardise(actual.values) - z
            correction = shrunk_regression(features, errors, actual.users).clip(min=-0.9)
        means_only = cls(levels, correction, np.zeros(0))
        terms = means_only._terms(prediction, histograms)
        return replace(means_only, weights=_fit_weights(levels, terms, actual.values))

    def means(self, raw: Floats) -> Floats:
        """The calibrated means, for a model's own."""
        if not self.correction.any():
            return raw
        shift, below, above = self.correction.tolist()
        centred = raw - self.levels.mean
        return raw + shift * self.levels.std + centred * np.where(centred < 0, below, above)

    def logits(self, prediction: Prediction, histograms: RatingHistograms) -> Floats:
        """The calibrated logits, before the tilt."""
        return self._terms(prediction, histograms).logits(self.weights)

    def _terms(self, prediction: Prediction, histograms: RatingHistograms) -> _Terms:
        levels = self.levels
        means = clip_means(levels, self.means(prediction.means))
        z = levels.standardise(means)
        distances = np.abs(levels.z_scores - z)
        shares = levels.shares[:, None].astype(np.float32)
        if prediction.logits is None:
            base = np.broadcast_to(np.log(shares), distances.shape)
        else:
            base = np.log(softmax(prediction.logits) + MIN_PROBABILITY, dtype=np.float32)
        shapes = [base, distances, distances**2]
        for counts in (histograms.users.astype(np.float32), histograms.items.astype(np.float32)):
            total = counts.sum(0) + PSEUDO_COUNT
            log_lift = np.log1p(counts / (PSEUDO_COUNT * shares))
            shapes += [log_lift, counts / total, distances**2 / np.sqrt(total)]
        return _Terms(means, base, np.stack([np.ones_like(z), z, z**2]), np.stack(shapes))


@dataclass(frozen=True)
class _Terms:
    """What the logits of some pairs are a linear function of."""

    means: Floats
    base: Floats  # levels × pairs: the logits when every weight is 0
    trends: Floats  # trends × pairs, each with a weight for every level
    shapes: Floats  # shapes × levels × pairs, each with one weight

    def logits(self, weights: Floats) -> Floats:
        shape_weights, trend_weights = np.split(weights.astype(np.float32), [len(self.shapes)])
        by_level = trend_weights.reshape(len(self.base), -1) @ self.trends
        return self.base + np.tensordot(shape_weights, self.shapes, 1) + by_level

    def gradients(self, slopes: Floats) -> Floats:
        """Each pair's gradient in the weights, from its gradient in the logits."""
        by_level = np.vstack([slope * self.trends for slope in slopes])
        return np.vstack([np.einsum("slp,lp->sp", self.shapes, slopes), by_level])


def _fit_weights(levels: Levels, terms: _Terms, actual: Floats) -> Floats:
    """Fisher scoring, with the information estimated from the ratings' own gradients."""
    given = levels.nearest(actual), np.arange(len(actual))
    deviations = levels.z_scores - levels.standardise(terms.means)
    size = len(terms.shapes) + len(levels) * len(terms.trends)
    weights, step = np.zeros((2, size))
    best_loss = np.inf
    tilts = None
    for _ in range(MAX_STEPS):
        trial = weights + step
        probabilities, tilts = tilted(levels, terms.logits(trial), terms.means, tilts)
        loss = L2 / 2 * trial @ trial - np.log(probabilities[given] + MIN_PROBABILITY).sum()
        if loss > best_loss:
            step = step / 2
            continue
        if best_loss - loss <= TOLERANCE * len(actual):
            return trial
        weights, best_loss = trial, loss
        # The log likelihood's slope in the logits, less the part that the tilt undoes.
        variances = (probabilities * deviations**2).sum(0) + MIN_PROBABILITY
        slopes = -probabilities * (1 + deviations * (deviations[given] / variances))
        slopes[given] += 1
        gradients = terms.gradients(slopes.astype(np.float32))
        information = gradients @ gradients.T + L2 * np.eye(size)
        step = np.linalg.solve(information, gradients.sum(1) - L2 * weights)
    return weights
