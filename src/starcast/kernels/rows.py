"""Row solves: a row's vector is fitted to its ratings, while its partners' vectors stay fixed."""

import numpy as np
from numba import prange

from starcast.data.ratings import Floats, Indices
from starcast.kernels.jit import compiled, thread_count, threaded
from starcast.kernels.loops import shares

BLOCK = 256  # ratings whose partners are gathered at once, and stay in cache


def solve(
    starts: Indices,
    partners: Indices,
    targets: Floats,
    fixed: Floats,
    vectors: Floats,
    l2: float,
    floor: float,
    sweeps: int,
) -> Floats:
    """Each row's v ≥ floor that minimises |targets − fixed[partners] @ v|² + l2 |v − centre|².

    Row `r` has the ratings from `starts[r]` up to `starts[r + 1]`. Coordinate descent starts from
    `vectors`, and their mean is the centre.
    """
    solved, centre = vectors.copy(), vectors.mean(0)
    bounds = shares(starts, thread_count())
    _solve(bounds, starts, partners, targets, fixed, solved, centre, l2, floor, sweeps)
    return solved


@threaded
def _solve(
    bounds: Indices,
    starts: Indices,
    partners: Indices,
    targets: Floats,
    fixed: Floats,
    vectors: Floats,
    centre: Floats,
    l2: float,
    floor: float,
    sweeps: int,
) -> None:
    rank = fixed.shape[1]
    for thread in prange(len(bounds) - 1):
        block, gram = np.empty((rank + 1, BLOCK), np.float32), np.empty((rank + 1, rank + 1))
        slopes = np.empty(rank)
        for row in range(bounds[thread], bounds[thread + 1]):
            _gram(starts[row], starts[row + 1], partners, targets, fixed, block, gram)
            for a in range(rank):
                slopes[a] = l2 * (vectors[row, a] - centre[a]) - gram[a, rank]
                for b in range(rank):
                    slopes[a] += gram[a, b] * vectors[row, b]
                gram[a, a] += l2
            for _ in range(sweeps):
                for a in range(rank):
                    move = max(-slopes[a] / gram[a, a], floor - vectors[row, a])
                    vectors[row, a] += move
                    for b in range(rank):
                        slopes[b] += move * gram[a, b]


@compiled
def _gram(
    start: int,
    end: int,
    partners: Indices,
    targets: Floats,
    fixed: Floats,
    block: Floats,
    out: Floats,
) -> None:
    """The Gram matrix of the partners' vectors, with the targets as a last coordinate."""
    rank = fixed.shape[1]
    out[:] = 0
    for first in range(start, end, BLOCK):
        size = min(BLOCK, end - first)
        for k in range(size):
            partner, block[rank, k] = partners[first + k], targets[first + k]
            for a in range(rank):
                block[a, k] = fixed[partner, a]
        for a in range(rank):
            for b in range(a, rank + 1):
                total = np.float32(0)
                for k in range(size):
                    total += block[a, k] * block[b, k]
                out[a, b] += total
                out[b, a] = out[a, b]
