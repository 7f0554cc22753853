"""Errors of predicted ratings, and the worth of lists."""

import numpy as np

from starcast.data.arrays import Floats, Indices
from starcast.data.distributions import Distributions


def rmse(predicted: Floats, actual: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(predicted - actual), dtype=np.float64)))


def mae(predicted: Floats, actual: Floats) -> float:
    return float(np.mean(np.abs(predicted - actual), dtype=np.float64))


def list_gains(
    users: Indices, hit_ranks: Indices, wanted: Indices, n: int
) -> tuple[Floats, Floats]:
    """Each user's NDCG and recall at `n`, as shares of the most that their `wanted` items allow."""
    gains, possible = 1 / np.log2(np.arange(n) + 2), wanted.clip(max=n)
    ndcg = np.bincount(users, gains[hit_ranks - 1], len(wanted)) / gains.cumsum()[possible - 1]
    return ndcg, np.bincount(users, minlength=len(wanted)) / possible


def distribution_errors(predicted: Distributions, actual: Floats) -> dict[str, float]:
    """`calibration` is the expected calibration error: over ten bins, and then over the levels."""
    chances = predicted.probabilities
    happened = predicted.levels.nearest(actual) == np.arange(len(chances))[:, None]
    bins = np.minimum(chances * 10, 9).astype(int) + 10 * np.arange(len(chances))[:, None]
    gaps = np.bincount(bins.ravel(), (chances - happened).ravel())
    low, high = (end.astype(actual.dtype) for end in predicted.interval())
    return {
        "median_mae": mae(predicted.quantile(0.5), actual),
        "log_loss": float(-np.log(chances[happened].clip(min=1e-9)).mean()),
        "coverage": float(np.mean((low <= actual) & (actual <= high))),
        "calibration": float(np.abs(gaps).sum() / chances.size),
    }
