"""Sums over the ratings that share a group, such as a user or a day, and the way back."""

import numpy as np
from numba import prange

from starcast.data.ratings import Floats, Indices
from starcast.kernels.jit import thread_count, threaded


def totals(groups: Indices, n_groups: int, values: Floats, weights: Floats) -> Floats:
    """For each group, the sum of its weights, and of its values times them."""
    parts = np.zeros((thread_count(), n_groups, 2))
    _totals(groups, values, weights, parts)
    return parts.sum(0).T


@threaded
def subtract(groups: Indices, shifts: Floats, values: Floats) -> None:
    for k in prange(len(groups)):
        values[k] -= shifts[np.uint32(groups[k])]


@threaded
def spread(groups: Indices, values: Floats) -> Floats:
    """values[groups]"""
    out = np.empty(len(groups), values.dtype)
    for k in prange(len(groups)):
        out[k] = values[np.uint32(groups[k])]
    return out


@threaded
def _totals(groups: Indices, values: Floats, weights: Floats, parts: Floats) -> None:
    n, threads = len(groups), len(parts)
    for thread in prange(threads):
        sums = parts[thread]
        for k in range(np.uint64(n * thread // threads), np.uint64(n * (thread + 1) // threads)):
            sums[np.uint32(groups[k]), 0] += weights[k]
            sums[np.uint32(groups[k]), 1] += values[k] * weights[k]
