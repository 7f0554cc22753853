"""Row solves in Numba: a row's vector is fitted to its ratings, with the columns' vectors fixed.

Each row's ratings become a Gram matrix, of which only the upper triangle is kept. The targets ride
along as a last coordinate, so that one product also gives the right-hand side.
"""

from typing import NamedTuple

import numpy as np
import torch
from numba import prange

from starcast.data.arrays import Floats, Indices
from starcast.kernels.jit import split_work, subroutine, thread_count, threaded
from starcast.kernels.simd import (
    HAS_AVX_512,
    NARROW,
    multiply_add,
    prefetch_line,
    store,
    sum_lanes,
    with_vector,
)
from starcast.kernels.simd import load_narrow as load
from starcast.kernels.simd import splat_narrow as splat
from starcast.kernels.simd import zero_stack_narrow as zero_stack

BLOCK = 96  # ratings whose columns' vectors are gathered at once, and stay in the L1 cache
TILE = (0,) * (8 if HAS_AVX_512 else 4)  # rows of a Gram matrix whose sums fit in the registers
EDGE = 2  # a rank such as 16 spills so many columns into a last SIMD vector: the bias and target
SOLVE_COST = 64  # solving for a row takes about as long as summing this many ratings
RESIDUAL_COST = 4  # and starting on its residuals, this many

CACHED = 2**20  # floats: a table of up to so many is read no quicker with prefetching
NO_STATISTICS = np.zeros((0, 0), np.float32)

# As long as a row has SIMD vectors. A tuple's length is part of its type, so their loops unroll.
type _Spans = tuple[int, ...]


class Rows(NamedTuple):
    """Ratings as a CSR matrix: row `r` has those from `starts[r]` up to `starts[r + 1]`."""

    starts: Indices
    columns: Indices
    targets: Floats

    def balanced_bounds(self, n_parts: int) -> Indices:
        """Bounds among the rows that divide the work of solving them equally."""
        return split_work(self.starts, SOLVE_COST, n_parts)

    def subset(self, which: slice) -> Rows:
        starts = self.starts[which.start : which.stop + 1]
        own = slice(starts[0], starts[-1])
        return Rows(starts - starts[0], self.columns[own], self.targets[own])


class _Problem(NamedTuple):
    """The ratings, the columns' padded vectors and their targets' scales, and work for threads."""

    starts: Indices
    columns: Indices
    targets: Floats
    fixed: Floats
    scales: Floats
    bounds: Indices  # of each thread's rows
    scratch: Floats  # for each thread, a Gram matrix with a block of gathered vectors beneath it

    def spans(self) -> _Spans:
        return (0,) * (self.fixed.shape[1] // NARROW)


def solve(
    rows: Rows, fixed: Floats, vectors: Floats, l2: float, floor: float, sweeps: int
) -> Floats:
    """Each row's v ≥ floor that minimises |targets − fixed[columns] @ v|² + l2 |v − centre|².

    Coordinate descent starts from `vectors`, and their mean is the centre.
    """
    problem = _problem(rows, _padded(fixed, spare=1), np.ones(len(fixed), np.float32))
    solved = vectors.copy()
    gradients = np.empty((len(problem.scratch), vectors.shape[1] + NARROW))  # apart in the cache
    _solve(problem, problem.spans(), solved, vectors.mean(0), l2, floor, sweeps, gradients)
    return solved


def draw(
    rows: Rows,
    fixed: Floats,
    shifts: Floats,
    weights: tuple[Floats, Floats],
    precision: Floats,
    information: Floats,
    noise: Floats,
    summed: Floats = NO_STATISTICS,
) -> tuple[Floats, Floats]:
    """Each row's posterior mean of v, and a draw made from standard normal `noise`, given

    target ~ N(shifts[column] + fixed[column] @ v, 1 / (row's weight × column's weight))
    v      ~ N(precision⁻¹ @ information[row], precision⁻¹)

    The `summed` `statistics` of other ratings count too.
    """
    row_weights, column_weights = weights
    problem = _weighted_problem(rows, fixed, shifts, column_weights)
    means, draws = np.empty_like(noise), np.empty_like(noise)
    _draw(
        problem,
        problem.spans(),
        row_weights,
        _padded(precision, spare=1),
        information,
        noise,
        summed,
        means,
        draws,
    )
    return means, draws


def statistics(rows: Rows, fixed: Floats, shifts: Floats, column_weights: Floats) -> Floats:
    """Each row's sufficient statistics for `draw`, which add up over any division of its ratings.

    They are the upper triangle of its Gram matrix, with the right-hand side as a last column.
    """
    size = fixed.shape[1]
    problem = _weighted_problem(rows, fixed, shifts, column_weights)
    packed = np.empty((len(rows.starts) - 1, size * (size + 3) // 2), np.float32)
    _statistics(problem, problem.spans(), size, packed)
    return packed


def residuals(
    rows: Rows, vectors: Floats, fixed: Floats, shifts: Floats, out: Floats | None = None
) -> Floats:
    """target − shifts[column] − vectors[row] @ fixed[column]. `out` may be the targets."""
    rank = vectors.shape[1]
    vectors, fixed = _padded(vectors, spare=1), _padded(fixed, spare=1)
    vectors[:, rank] = 1
    fixed[:, rank] = shifts
    out = np.empty_like(rows.targets) if out is None else out
    _residuals(split_work(rows.starts, RESIDUAL_COST, thread_count()), rows, vectors, fixed, out)
    return out


def _weighted_problem(rows: Rows, fixed: Floats, shifts: Floats, weights: Floats) -> _Problem:
    scales = np.sqrt(weights)
    return _problem(rows, _padded(np.column_stack([fixed, -shifts]) * scales[:, None]), scales)


def _problem(rows: Rows, fixed: Floats, scales: Floats) -> _Problem:
    threads, width = thread_count(), fixed.shape[1]
    scratch = _zeros(threads, width + BLOCK, width)
    return _Problem(*rows, fixed, scales, rows.balanced_bounds(threads), scratch)


def _padded(matrix: Floats, spare: int = 0) -> Floats:
    """A copy with `spare` more columns, rounded up to whole SIMD vectors."""
    width = matrix.shape[1] + spare
    padded = _zeros(len(matrix), width + -width % NARROW)
    padded[:, : matrix.shape[1]] = matrix
    return padded


def _zeros(*shape: int) -> Floats:
    """PyTorch's memory starts on a cache line."""
    return torch.zeros(shape, dtype=torch.float32).numpy()


@threaded
def _solve(
    problem: _Problem,
    spans: _Spans,
    vectors: Floats,
    centre: Floats,
    l2: float,
    floor: float,
    sweeps: int,
    gradients: Floats,
) -> None:
    rank = vectors.shape[1]
    for thread in prange(len(problem.scratch)):
        gram = problem.scratch[thread]
        gradient = gradients[thread]
        for row in range(problem.bounds[thread], problem.bounds[thread + 1]):
            gram[:rank] = 0
            _add_gram(problem, row, rank, gram, spans)
            for a in range(rank):
                gram[a, a] += l2
                gradient[a] = -l2 * centre[a] - gram[a, rank]
                for b in range(rank):
                    gram[a, b] = gram[min(a, b), max(a, b)]
                    gradient[a] += gram[a, b] * vectors[row, b]
            for _ in range(sweeps):
                for a in range(rank):
                    move = max(-gradient[a] / gram[a, a], floor - vectors[row, a])
                    vectors[row, a] += move
                    for b in range(rank):
                        gradient[b] += move * gram[a, b]


@threaded
def _draw(
    problem: _Problem,
    spans: _Spans,
    row_weights: Floats,
    precision: Floats,
    information: Floats,
    noise: Floats,
    summed: Floats,
    means: Floats,
    draws: Floats,
) -> None:
    size, width = precision.shape
    for thread in prange(len(problem.scratch)):
        gram = problem.scratch[thread]
        for row in range(problem.bounds[thread], problem.bounds[thread + 1]):
            # Dividing the prior by the row's weight is less work than multiplying its ratings.
            variance = np.float32(1) / row_weights[row]
            for a in range(size):
                for at in range(a - a % NARROW, width, NARROW):
                    prior = multiply_add(splat(variance), load(precision, a, at), splat(0))
                    store(gram, a, at, prior)
                gram[a, size] = variance * information[row, a]
            if len(summed):
                start = 0
                for a in range(size):
                    for b in range(np.uint64(size + 1 - a)):
                        gram[a, np.uint64(a) + b] += summed[row, np.uint64(start) + b]
                    start += size + 1 - a
            _add_gram(problem, row, size, gram, spans)
            _cholesky(gram, size, spans)
            std = np.sqrt(variance)
            for a in range(size):
                means[row, a] = gram[a, size]
                draws[row, a] = gram[a, size] + std * noise[row, a]
            for b in range(size - 1, -1, -1):  # back substitution
                means[row, b] = mean = means[row, b] * gram[b, b]
                draws[row, b] = drawn = draws[row, b] * gram[b, b]
                for a in range(b):
                    means[row, a] -= gram[a, b] * mean
                    draws[row, a] -= gram[a, b] * drawn


@threaded
def _statistics(problem: _Problem, spans: _Spans, size: int, packed: Floats) -> None:
    for thread in prange(len(problem.scratch)):
        gram = problem.scratch[thread]
        for row in range(problem.bounds[thread], problem.bounds[thread + 1]):
            gram[:size] = 0
            _add_gram(problem, row, size, gram, spans)
            start = 0
            for a in range(size):
                for b in range(np.uint64(size + 1 - a)):
                    packed[row, np.uint64(start) + b] = gram[a, np.uint64(a) + b]
                start += size + 1 - a


@threaded
def _residuals(bounds: Indices, rows: Rows, vectors: Floats, fixed: Floats, out: Floats) -> None:
    starts, columns, targets = rows
    for thread in prange(len(bounds) - 1):
        for row in range(bounds[thread], bounds[thread + 1]):
            for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                total = splat(0)
                for at in range(0, vectors.shape[1], NARROW):
                    total = multiply_add(load(vectors, row, at), load(fixed, columns[k], at), total)
                out[k] = targets[k] - sum_lanes(total)


@subroutine
def _add_gram(problem: _Problem, row: int, size: int, gram: Floats, spans: _Spans) -> None:
    """gram[:size] += Σ x xᵀ over a row, for x = fixed[column] with target × scale in x[size]."""
    starts, columns, targets, fixed, scales, _, _ = problem
    width, last = NARROW * len(spans), np.uint64(size)
    tiled_width = width - NARROW if size % NARROW < EDGE else width
    for first in range(starts[row], starts[row + 1], BLOCK):
        n = min(BLOCK, starts[row + 1] - first)
        for number in range(n):  # gather the block beneath the Gram matrix
            k, slot = np.uint64(first + number), np.uint64(width + number)
            column = np.uint32(columns[k])
            for at in range(0, width, NARROW):
                store(gram, slot, at, load(fixed, column, at))
            gram[slot, last] = fixed[column, last] + targets[k] * scales[column]
        if tiled_width < width:
            _add_edge(gram, size, n, spans)
        tiles = range(0, min(size, tiled_width), len(TILE))
        coming = first + n if fixed.size > CACHED else len(columns)
        for a in tiles:
            # Each tile prefetches its share of the next block.
            due = min(coming + (n + len(tiles) - 1) // len(tiles), len(columns))
            for ahead in range(np.uint64(coming), np.uint64(due)):
                prefetch_line(scales, columns[ahead])
                for at in range(0, width, NARROW):
                    prefetch_line(fixed, columns[ahead] * width + at)
            coming = due
            for at in range(a - a % NARROW, tiled_width, NARROW):
                sums = zero_stack(TILE)
                for b in range(len(TILE)):
                    sums = with_vector(sums, b, load(gram, a + b, at))
                for gathered in range(np.uint64(width), np.uint64(width + n)):
                    x = load(gram, gathered, at)
                    for b in range(len(TILE)):
                        factor = splat(gram[gathered, np.uint64(a) + np.uint64(b)])
                        sums = with_vector(sums, b, multiply_add(factor, x, sums[b]))
                for b in range(len(TILE)):
                    store(gram, a + b, at, sums[b])


@subroutine
def _add_edge(gram: Floats, size: int, n: int, spans: _Spans) -> None:
    """Add a block's EDGE last columns. A tile would be mostly padding, so they are summed as rows,
    in spare ones at the bottom of the Gram matrix, and then transposed."""
    width = NARROW * len(spans)
    edge, spare = width - NARROW, width - EDGE
    unroll = len(TILE) // EDGE  # ratings that are summed side by side
    gram[width + n : width + n + -n % unroll] = 0
    for at in range(0, width, NARROW):
        sums = zero_stack(TILE)
        for first in range(width, width + n, unroll):
            for b in range(len(TILE)):
                slot = np.uint64(first + b // EDGE)
                factor = splat(gram[slot, np.uint64(edge + b % EDGE)])
                sums = with_vector(sums, b, multiply_add(factor, load(gram, slot, at), sums[b]))
        for b in range(EDGE):
            total = sums[b]
            for part in range(1, unroll):
                total = multiply_add(splat(1), sums[part * EDGE + b], total)
            store(gram, spare + b, at, total)
    for a in range(size):
        for b in range(EDGE):
            gram[a, edge + b] += gram[spare + b, a]


@subroutine
def _cholesky(gram: Floats, size: int, spans: _Spans) -> None:
    """The upper factor in place, with its diagonal inverted. Later columns are forward-solved."""
    width = NARROW * len(spans)
    for a in range(size):
        inverse = np.float32(1) / np.sqrt(gram[a, a])
        for at in range(a - a % NARROW, width, NARROW):
            store(gram, a, at, multiply_add(splat(inverse), load(gram, a, at), splat(0)))
        for at in range(a - a % NARROW, width, NARROW):
            negated = multiply_add(splat(-1), load(gram, a, at), splat(0))
            for b in range(a + 1, min(size, at + NARROW)):
                factor = splat(gram[np.uint64(a), np.uint64(b)])
                store(gram, b, at, multiply_add(factor, negated, load(gram, b, at)))
        gram[a, a] = inverse
