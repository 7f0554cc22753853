"""Errors of predicted ratings, the quality of lists, and confidence intervals."""

import numpy as np
lazy from scipy.special import stdtrit

from starcast.data.arrays import Floats, Indices
from starcast.data.distributions import Distributions

CALIBRATION_BINS = 10


def rmse(predicted: Floats, actual: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(predicted - actual), dtype=np.float64)))


def mae(predicted: Floats, actual: Floats) -> float:
    return float(np.mean(np.abs(predicted - actual), dtype=np.float64))


def list_metrics(users: Indices, ranks: Indices, n_relevant: Indices, k: int) -> dict[str, Floats]:
    """Each user's, at `k`, from the hits' users and ranks. Average precision is over min(k, n)."""
    hits = np.zeros((len(n_relevant), k))
    hits[users, ranks - 1] = 1
    places = np.arange(1, k + 1)
    discounts, max_hits = 1 / np.log2(places + 1), n_relevant.clip(max=k)
    return {
        "ndcg": hits @ discounts / discounts.cumsum()[max_hits - 1],
        "recall": hits.sum(1) / n_relevant,
        "precision": hits.sum(1) / k,
        "map": (hits * hits.cumsum(1) / places).sum(1) / max_hits,
        "mrr": (hits / places).max(1),
        "hit_rate": hits.max(1),
    }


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
    mean, n = float(sums.sum() / counts.sum()), len(sums)
    if n < 2:
        return mean, np.inf
    variance = np.square(sums - mean * counts).sum() / counts.sum() ** 2 * n / (n - 1)
    return mean, stdtrit(n - 1, 0.975) * variance**0.5
