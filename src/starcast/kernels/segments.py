"""Segment sums and gathers. A segment is the ratings that share a key, such as a user or a day."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numba import prange
from numpy.typing import NDArray

from starcast.data.arrays import Floats, Indices
from starcast.kernels.jit import compiled, thread_count, threaded

STREAMS = 4  # ranges that a thread sums in turns, since additions to one sum wait on each other


class _Chunks(NamedTuple):
    """Each thread sums a chunk of the ratings, into partial sums for the segments that it spans."""

    bounds: Indices  # among the ratings
    lowest: Indices  # segment in each chunk
    offsets: Indices  # where each chunk's partial sums start


@dataclass(frozen=True)
class Segments:
    members: Indices  # each rating's segment
    size: int  # the number of segments
    chunks: _Chunks

    @classmethod
    def of(cls, members: Indices, size: int) -> Self:
        bounds = np.unique(np.linspace(0, len(members), thread_count() + 1).astype(np.int64))
        lowest = np.array([members[a:b].min() for a, b in pairwise(bounds)], np.int64)
        highest = np.array([members[a:b].max() for a, b in pairwise(bounds)], np.int64)
        offsets = np.append(0, (highest - lowest + 1).cumsum())
        return cls(members, size, _Chunks(bounds, lowest, offsets))

    def weighted_sums(self, values: Floats, weights: Floats) -> Floats:
        """For each segment, the sum of its weights, and the sum of its values × weights."""
        partial = np.empty((self.chunks.offsets[-1], 2))
        out = np.empty((2, self.size), np.float32)
        _weighted_sums(self.members, self.chunks, values, weights, partial, out)
        return out

    def subtract(self, shifts: Floats, values: Floats) -> None:
        """values -= shifts[members]"""
        _subtract(self.members, shifts, values)

    def scale(self, factors: Floats, values: Floats) -> None:
        """values *= factors[members]"""
        _scale(self.members, factors, values)


def counting_sort(keys: Indices, n_keys: int) -> tuple[Indices, Indices]:
    """How often each key occurs, and the stable order that sorts the keys."""
    ends, order = np.zeros(n_keys, np.int64), np.empty(len(keys), np.int32)
    _counting_sort(keys, ends, order)
    return np.diff(ends, prepend=0), order


def take(indices: Indices, values: NDArray[Any]) -> NDArray[Any]:
    """values[indices], on all threads."""
    out, bits = np.empty(len(indices), values.dtype), f"u{values.itemsize}"
    _take(indices, values.view(bits), out.view(bits))  # one compiled form for floats and integers
    return out


@compiled
def _counting_sort(keys: Indices, next_free: Indices, order: Indices) -> None:
    for k in range(len(keys)):
        next_free[keys[k]] += 1
    total = 0
    for key in range(len(next_free)):
        next_free[key], total = total, total + next_free[key]
    for k in range(len(keys)):
        order[next_free[keys[k]]] = k
        next_free[keys[k]] += 1


@threaded
def _take(indices: Indices, values: NDArray[Any], out: NDArray[Any]) -> None:
    for k in prange(len(indices)):
        out[k] = values[np.uint32(indices[k])]


@threaded
def _subtract(members: Indices, shifts: Floats, values: Floats) -> None:
    for k in prange(len(members)):
        values[k] -= shifts[np.uint32(members[k])]


@threaded
def _scale(members: Indices, factors: Floats, values: Floats) -> None:
    for k in prange(len(members)):
        values[k] *= factors[np.uint32(members[k])]


@threaded
def _weighted_sums(
    members: Indices, chunks: _Chunks, values: Floats, weights: Floats, partial: Floats, out: Floats
) -> None:
    bounds, lowest, offsets = chunks
    for thread in prange(len(lowest)):
        sums = partial[offsets[thread] : offsets[thread + 1]]
        sums[:] = 0
        start, end = bounds[thread], bounds[thread + 1]
        first = lowest[thread]
        stride = (end - start + STREAMS - 1) // STREAMS
        for step in range(start, start + stride):
            for stream in range(STREAMS):
                k = np.uint64(step + stream * stride)
                if k < end:
                    row = np.uint32(members[k] - first)
                    weight, product = weights[k], values[k] * weights[k]
                    sums[row, 0], sums[row, 1] = sums[row, 0] + weight, sums[row, 1] + product
    for segment in prange(out.shape[1]):
        weight_sum = value_sum = 0.0
        for chunk in range(len(lowest)):
            at = offsets[chunk] + segment - lowest[chunk]
            if offsets[chunk] <= at < offsets[chunk + 1]:
                weight_sum += partial[at, 0]
                value_sum += partial[at, 1]
        out[0, segment], out[1, segment] = weight_sum, value_sum
