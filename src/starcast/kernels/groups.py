"""Sums over the ratings that share a group, such as a user or a day, and the way back."""

import numpy as np
from numba import prange

from starcast.data.ratings import Floats, Indices
from starcast.kernels.jit import thread_count, threaded

STREAMS = (
    4  # stretches that a thread sums in turns, since neighbours in one group wait on each other
)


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
    stride = -(-n // (threads * STREAMS))
    for thread in prange(threads):
        sums = parts[thread]
        for step in range(stride):
            for stream in range(STREAMS):
                k = np.uint64((thread * STREAMS + stream) * stride + step)
                if k < n:
                    group, weight = np.uint32(groups[k]), weights[k]
                    total = values[k] * weight
                    sums[group, 0], sums[group, 1] = sums[group, 0] + weight, sums[group, 1] + total
