"""Row solves: a row's vector is fitted to its ratings, while its partners' vectors stay fixed.

Each row's ratings become a Gram matrix, of which only the upper triangle is kept. The targets ride
along as a last coordinate, so that one product also gives the right-hand side.
"""

from typing import NamedTuple

import numpy as np
import torch
from numba import prange

from starcast.data.arrays import Floats, Indices
from starcast.kernels.jit import compiled, thread_count, threaded
from starcast.kernels.loops import shares
from starcast.kernels.simd import NARROW, across, multiply_add, prefetch_at, store, with_lanes
from starcast.kernels.simd import empty_narrow_stack as empty_stack
from starcast.kernels.simd import load_narrow as load
from starcast.kernels.simd import splat_narrow as splat

BLOCK = 96  # ratings whose partners are gathered at once, and stay in the nearest cache
TILE = (0,) * 8  # rows of a Gram matrix that are summed at once, in registers
EDGE = 2  # a rank such as 16 spills so many columns into a last vector: the offset and the target
ROW_COST = 60  # solving for a row takes about as long as summing this many ratings


class Rows(NamedTuple):
    """Row `r` has the ratings from `starts[r]` up to `starts[r + 1]`."""

    starts: Indices
    partners: Indices
    targets: Floats

    def shares(self, n: int) -> Indices:
        """Bounds among the rows that divide the work of solving them equally."""
        return shares(self.starts + ROW_COST * np.arange(len(self.starts)), n)

    def some(self, which: slice) -> "Rows":
        starts = self.starts[which.start : which.stop + 1]
        own = slice(starts[0], starts[-1])
        return Rows(starts - starts[0], self.partners[own], self.targets[own])


def solve(
    rows: Rows, fixed: Floats, vectors: Floats, l2: float, floor: float, sweeps: int
) -> Floats:
    """Each row's v ≥ floor that minimises |targets − fixed[partners] @ v|² + l2 |v − centre|².

    Coordinate descent starts from `vectors`, and their mean is the centre.
    """
    solved, wide, ones = vectors.copy(), _padded(fixed, spare=1), np.ones(len(fixed), np.float32)
    _solve(*_plan(rows, wide), rows, wide, ones, solved, vectors.mean(0), l2, floor, sweeps)
    return solved


def draw(
    rows: Rows,
    fixed: Floats,
    shifts: Floats,
    weights: tuple[Floats, Floats],
    precision: Floats,
    pulls: Floats,
    noise: Floats,
) -> tuple[Floats, Floats]:
    """Each row's posterior mean of v, and a draw that `noise` sets, in the regression

    target ~ N(shifts[partner] + fixed[partner] @ v, 1 / (row's weight × partner's weight))
    v      ~ N(precision⁻¹ @ pulls[row], precision⁻¹)
    """
    of_rows, scales = weights[0], np.sqrt(weights[1])
    wide = _padded(np.column_stack([fixed, -shifts]) * scales[:, None])
    means, draws = np.empty_like(noise), np.empty_like(noise)
    prior = _padded(precision, spare=1), pulls
    _draw(*_plan(rows, wide), rows, wide, scales, of_rows, *prior, noise, means, draws)
    return means, draws


def residuals(rows: Rows, own: Floats, fixed: Floats, shifts: Floats) -> Floats:
    """target − shifts[partner] − own[row] @ fixed[partner], for each rating."""
    wide, wide_fixed = _padded(own, spare=1), _padded(fixed, spare=1)
    out = np.empty_like(rows.targets)
    wide[:, own.shape[1]], wide_fixed[:, own.shape[1]] = 1, shifts
    _residuals(shares(rows.starts, thread_count()), rows, wide, wide_fixed, out)
    return out


def _padded(matrix: Floats, spare: int = 0) -> Floats:
    width = matrix.shape[1] + spare
    wide = _zeros(len(matrix), width + -width % NARROW)
    wide[:, : matrix.shape[1]] = matrix
    return wide


def _plan(rows: Rows, wide: Floats) -> tuple[Indices, Floats]:
    """Each thread's rows, and its room for a Gram matrix with a block beneath it."""
    threads, width = thread_count(), wide.shape[1]
    return rows.shares(threads), _zeros(threads, width + BLOCK, width)


def _zeros(*shape: int) -> Floats:
    """PyTorch's memory starts on a cache line."""
    return torch.zeros(shape, dtype=torch.float32).numpy()


@threaded
def _solve(
    bounds: Indices,
    rooms: Floats,
    rows: Rows,
    fixed: Floats,
    scales: Floats,
    vectors: Floats,
    centre: Floats,
    l2: float,
    floor: float,
    sweeps: int,
) -> None:
    rank, (starts, partners, targets) = vectors.shape[1], rows
    for thread in prange(len(rooms)):
        gram, slopes = rooms[thread], np.empty(rank)
        for row in range(bounds[thread], bounds[thread + 1]):
            gram[:rank] = 0
            _add_gram(starts[row], starts[row + 1], partners, targets, fixed, scales, rank, gram)
            for a in range(rank):
                gram[a, a] += l2
                slopes[a] = -l2 * centre[a] - gram[a, rank]
                for b in range(rank):
                    gram[a, b] = gram[min(a, b), max(a, b)]
                    slopes[a] += gram[a, b] * vectors[row, b]
            for _ in range(sweeps):
                for a in range(rank):
                    move = max(-slopes[a] / gram[a, a], floor - vectors[row, a])
                    vectors[row, a] += move
                    for b in range(rank):
                        slopes[b] += move * gram[a, b]


@threaded
def _draw(
    bounds: Indices,
    rooms: Floats,
    rows: Rows,
    fixed: Floats,
    scales: Floats,
    weights: Floats,
    precision: Floats,
    pulls: Floats,
    noise: Floats,
    means: Floats,
    draws: Floats,
) -> None:
    size, width, (starts, partners, targets) = len(precision), fixed.shape[1], rows
    for thread in prange(len(rooms)):
        gram = rooms[thread]
        for row in range(bounds[thread], bounds[thread + 1]):
            lightness = np.float32(1) / weights[row]  # the prior is divided, and not the ratings
            for a in range(size):
                for at in range(a - a % NARROW, width, NARROW):
                    store(
                        gram,
                        a,
                        at,
                        multiply_add(splat(lightness), load(precision, a, at), splat(0)),
                    )
                gram[a, size] = lightness * pulls[row, a]
            _add_gram(starts[row], starts[row + 1], partners, targets, fixed, scales, size, gram)
            _factorise(gram, size)
            spread = np.sqrt(lightness)
            for a in range(size):
                means[row, a] = gram[a, size]
                draws[row, a] = gram[a, size] + spread * noise[row, a]
            for b in range(size - 1, -1, -1):
                means[row, b] = mean = means[row, b] * gram[b, b]
                draws[row, b] = drawn = draws[row, b] * gram[b, b]
                for a in range(b):
                    means[row, a] -= gram[a, b] * mean
                    draws[row, a] -= gram[a, b] * drawn


@threaded
def _residuals(bounds: Indices, rows: Rows, own: Floats, fixed: Floats, out: Floats) -> None:
    starts, partners, targets = rows
    for thread in prange(len(bounds) - 1):
        for row in range(bounds[thread], bounds[thread + 1]):
            for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                total = splat(0)
                for at in range(0, own.shape[1], NARROW):
                    total = multiply_add(load(own, row, at), load(fixed, partners[k], at), total)
                out[k] = targets[k] - across(total)


@compiled
def _add_gram(
    start: int,
    end: int,
    partners: Indices,
    targets: Floats,
    fixed: Floats,
    scales: Floats,
    size: int,
    gram: Floats,
) -> None:
    """gram[:size] += Σ x xᵀ, for x = fixed[partner] with target × scale added to x[size]."""
    width, last = fixed.shape[1], np.uint64(size)
    whole = width - NARROW if size % NARROW < EDGE else width
    for first in range(start, end, BLOCK):
        n = min(BLOCK, end - first)
        for k in range(n):
            partner, place = np.uint32(partners[np.uint64(first + k)]), np.uint64(width + k)
            for at in range(0, width, NARROW):
                store(gram, place, at, load(fixed, partner, at))
            gram[place, last] = (
                fixed[partner, last] + targets[np.uint64(first + k)] * scales[partner]
            )
        if whole < width:
            _add_edge(gram, size, n)
        # The next block's partners arrive from memory while this one is summed.
        coming, tiles = first + n, range(0, min(size, whole), len(TILE))
        for a in tiles:
            due = min(coming + -(-n // len(tiles)), len(partners))
            for k in range(np.uint64(coming), np.uint64(due)):
                prefetch_at(scales, partners[k])
                for at in range(0, width, NARROW):
                    prefetch_at(fixed, partners[k] * width + at)
            coming = due
            for at in range(a - a % NARROW, whole, NARROW):
                sums = empty_stack(TILE)
                for b in range(len(TILE)):
                    sums = with_lanes(sums, b, load(gram, a + b, at))
                for held in range(np.uint64(width), np.uint64(width + n)):
                    x = load(gram, held, at)
                    for b in range(len(TILE)):
                        total = multiply_add(
                            splat(gram[held, np.uint64(a) + np.uint64(b)]), x, sums[b]
                        )
                        sums = with_lanes(sums, b, total)
                for b in range(len(TILE)):
                    store(gram, a + b, at, sums[b])


@compiled
def _add_edge(gram: Floats, size: int, n: int) -> None:
    """The EDGE columns of the last vector, summed as rows in the spare ones below, and mirrored."""
    width, turns = gram.shape[1], len(TILE) // EDGE
    edge, spare = width - NARROW, width - EDGE
    gram[width + n : width + n + -n % turns] = 0
    for at in range(0, width, NARROW):
        sums = empty_stack(TILE)
        for first in range(width, width + n, turns):
            for b in range(len(TILE)):
                held = np.uint64(first + b // EDGE)
                share = splat(gram[held, np.uint64(edge + b % EDGE)])
                sums = with_lanes(sums, b, multiply_add(share, load(gram, held, at), sums[b]))
        for b in range(EDGE):
            total = sums[b]
            for turn in range(1, turns):
                total = multiply_add(splat(1), sums[turn * EDGE + b], total)
            store(gram, spare + b, at, total)
    for a in range(size):
        for b in range(EDGE):
            gram[a, edge + b] += gram[spare + b, a]


@compiled
def _factorise(gram: Floats, size: int) -> None:
    """Cholesky's upper factor, in place, with its diagonal inverted. Later columns are solved."""
    width = gram.shape[1]
    for a in range(size):
        inverse = np.float32(1) / np.sqrt(gram[a, a])
        for at in range(a - a % NARROW, width, NARROW):
            store(gram, a, at, multiply_add(splat(inverse), load(gram, a, at), splat(0)))
        for at in range(a - a % NARROW, width, NARROW):
            pivots = multiply_add(splat(-1), load(gram, a, at), splat(0))
            for b in range(a + 1, min(size, at + NARROW)):
                share = splat(gram[np.uint64(a), np.uint64(b)])
                store(gram, b, at, multiply_add(share, pivots, load(gram, b, at)))
        gram[a, a] = inverse
