"""Sums over the ratings that share a group, such as a user or a day, and the way back."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numba import prange
from numpy.typing import NDArray

from starcast.data.arrays import Floats, Indices
from starcast.kernels.jit import thread_count, threaded

STREAMS = 4  # stretches that a thread sums in turns, as neighbours in one group wait on each other


@dataclass(frozen=True)
class Groups:
    """A thread sums a stretch of the ratings, and has room for only the groups that it spans."""

    members: Indices  # each rating's group
    size: int
    ends: Indices  # of the threads' stretches
    firsts: Indices  # the lowest group in each
    rooms: Indices  # where each one's sums start

    @classmethod
    def of(cls, members: Indices, size: int) -> Self:
        ends = np.unique(np.linspace(0, len(members), thread_count() + 1).astype(np.int64))
        spans = [(members[a:b].min(), members[a:b].max() + 1) for a, b in pairwise(ends)]
        firsts, lasts = np.array(spans, np.int64).reshape(-1, 2).T.copy()
        return cls(members, size, ends, firsts, np.append(0, (lasts - firsts).cumsum()))

    def totals(self, values: Floats, weights: Floats) -> Floats:
        """For each group, the sum of its weights, and of its values times them."""
        parts, out = np.empty((self.rooms[-1], 2)), np.empty((2, self.size), np.float32)
        _totals(self.members, self.ends, self.firsts, self.rooms, values, weights, parts, out)
        return out

    def subtract(self, shifts: Floats, values: Floats) -> None:
        _subtract(self.members, shifts, values)

    def scale(self, factors: Floats, values: Floats) -> None:
        _scale(self.members, factors, values)


@threaded
def spread(members: Indices, values: NDArray[Any]) -> NDArray[Any]:
    """values[members]"""
    out = np.empty(len(members), values.dtype)
    for k in prange(len(members)):
        out[k] = values[np.uint32(members[k])]
    return out


@threaded
def _subtract(members: Indices, shifts: Floats, values: Floats) -> None:
    for k in prange(len(members)):
        values[k] -= shifts[np.uint32(members[k])]


@threaded
def _scale(members: Indices, factors: Floats, values: Floats) -> None:
    for k in prange(len(members)):
        values[k] *= factors[np.uint32(members[k])]


@threaded
def _totals(
    members: Indices,
    ends: Indices,
    firsts: Indices,
    rooms: Indices,
    values: Floats,
    weights: Floats,
    parts: Floats,
    out: Floats,
) -> None:
    for thread in prange(len(firsts)):
        sums, first = parts[rooms[thread] : rooms[thread + 1]], firsts[thread]
        sums[:] = 0
        start, end = ends[thread], ends[thread + 1]
        stride = -((start - end) // STREAMS)
        for step in range(start, start + stride):
            for stream in range(STREAMS):
                k = np.uint64(step + stream * stride)
                if k < end:
                    group, weight = np.uint32(members[k] - first), weights[k]
                    total = values[k] * weight
                    sums[group, 0], sums[group, 1] = sums[group, 0] + weight, sums[group, 1] + total
    for each in prange(out.shape[1]):
        of_weights = of_values = 0.0
        for other in range(len(firsts)):
            at = rooms[other] + each - firsts[other]
            if rooms[other] <= at < rooms[other + 1]:
                of_weights, of_values = of_weights + parts[at, 0], of_values + parts[at, 1]
        out[0, each], out[1, each] = of_weights, of_values
