"""Errors of predicted ratings."""

import numpy as np

from starcast.data.ratings import Floats


def rmse(predicted: Floats, actual: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(predicted - actual), dtype=np.float64)))


def mae(predicted: Floats, actual: Floats) -> float:
    return float(np.mean(np.abs(predicted - actual), dtype=np.float64))
