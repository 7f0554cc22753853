"""Errors of predicted ratings, the quality of lists, and confidence intervals."""

import numpy as np

from starcast.data.arrays import Floats, Indices
from starcast.data.distributions import Distributions

CALIBRATION_BINS = 10


def rmse(predicted: Floats, actual: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(predicted - actual), dtype=np.float64)))


def mae(predicted: Floats, actual: Floats) -> float:
    return float(np.mean(np.abs(predicted - actual), dtype=np.float64))


def ndcg_and_recall(
    users: Indices, ranks: Indices, n_relevant: Indices, n: int
) -> tuple[Floats, Floats]:
    """Each user's, at `n`, from the hits' users and ranks. Recall is over min(n, n_relevant)."""
    discounts = 1 / np.log2(np.arange(n) + 2)
    max_hits = n_relevant.clip(max=n)
    dcg = np.bincount(users, discounts[ranks - 1], len(n_relevant))
    hits = np.bincount(users, minlength=len(n_relevant))
    return dcg / discounts.cumsum()[max_hits - 1], hits / max_hits


def calibration_bins(predicted: Distributions, actual: Floats) -> Floats:
    """For each level and bin of its probability: the summed probabilities, outcomes and cases."""
    probabilities, levels = predicted.probabilities, np.arange(len(predicted.levels))[:, None]
    happened = predicted.levels.nearest(actual) == levels
    bins = (probabilities * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    cells, size = (bins + CALIBRATION_BINS * levels).ravel(), CALIBRATION_BINS * len(levels)
    sums = [np.bincount(cells, x, size) for x in (probabilities.ravel(), happened.ravel(), None)]
    return np.reshape(sums, (3, len(levels), CALIBRATION_BINS))


def distribution_errors(predicted: Distributions, actual: Floats) -> dict[str, float]:
    """`coverage` is that of the 80% interval, and `calibration` the expected calibration error."""
    of_actual = predicted.probabilities[predicted.levels.nearest(actual), np.arange(len(actual))]
    expected, happened, cases = calibration_bins(predicted, actual)
    low, high = (end.astype(actual.dtype) for end in predicted.interval())
    return {
        "median_mae": mae(predicted.quantile(0.5), actual),
        "log_loss": float(-np.log(of_actual.clip(min=1e-9)).mean()),
        "coverage": float(np.mean((low <= actual) & (actual <= high))),
        "calibration": float(np.abs(expected - happened).sum() / cases.sum()),
    }


def mean_interval(sums: Floats, counts: Floats) -> tuple[float, float]:
    """The mean of values that come in independent groups, and half of its 95% t interval."""
    from scipy.special import stdtrit

    mean, n = sums.sum() / counts.sum(), len(sums)
    if n < 2:
        return mean, np.inf
    variance = np.square(sums - mean * counts).sum() / counts.sum() ** 2 * n / (n - 1)
    return mean, stdtrit(n - 1, 0.975) * variance**0.5
