"""The kernels in Numba: threaded over columns, vectorised over the width."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from starcast.data.ratings import Floats, Indices
from starcast.kernels.cells import Cells
from starcast.kernels.jit import compiled, thread_count, threaded
from starcast.kernels.lanes import LANES, load, multiply_add, splat, store
from starcast.kernels.moments import EPSILON, MEAN_DECAY, SQUARE_DECAY, Moments, Step

COLUMN_COST = 4  # streaming a column's weights takes about as long as this many cells


def scatter(cells: Cells, values: Tensor, weights: Tensor) -> Tensor:
    wide, shares = _widened(_array(weights, cells.shape[1])), _shares(cells.starts, thread_count())
    sums = _empty(len(shares) - 1, cells.shape[0], wide.shape[1])
    arrays = _array(values, len(cells)), wide, sums.numpy()
    _scatter(shares, cells.columns, cells.starts, cells.rows, *arrays)
    return sums.sum(0)[:, : weights.shape[1]]


def gather(cells: Cells, values: Tensor, hidden: Tensor) -> Tensor:
    wide, starts = _widened(_array(hidden, cells.shape[0])), cells.all_starts()
    out, shares = _empty(cells.shape[1], wide.shape[1]), _shares(starts, thread_count())
    _gather(shares, starts, cells.rows, _array(values, len(cells)), wide, out.numpy())
    return out[:, : hidden.shape[1]]


def descend(cells: Cells, values: Tensor, hidden: Tensor, moments: Moments, step: Step) -> None:
    assert moments.weights.shape == (cells.shape[1], hidden.shape[1])
    wide, starts = _widened(_array(hidden, cells.shape[0])), cells.all_starts()
    shares = _shares(starts, thread_count())
    state = moments.weights.numpy(), moments.mean.numpy(), moments.square.numpy()
    _descend(shares, starts, cells.rows, _array(values, len(cells)), wide, *state, *step)


def dots(cells: Cells, hidden: Tensor, weights: Tensor) -> Tensor:
    assert hidden.shape[1] == weights.shape[1]
    out, shares = _empty(len(cells)), _shares(cells.starts, thread_count())
    arrays = _array(hidden, cells.shape[0]), _array(weights, cells.shape[1]), out.numpy()
    _dots(shares, cells.columns, cells.starts, cells.rows, *arrays)
    return out


def outer_sum(cells: Cells, of_rows: Tensor, of_columns: Tensor) -> Tensor:
    out = _empty(len(cells))
    arrays = _array(of_rows, cells.shape[0]), _array(of_columns, cells.shape[1]), out.numpy()
    _outer_sum(cells.columns, cells.starts, cells.rows, *arrays)
    return out


def margins(cells: Cells, values: Tensor) -> tuple[Tensor, Tensor]:
    of_rows, of_columns = (np.zeros(size, np.float32) for size in cells.shape)
    arrays = _array(values, len(cells)), of_rows, of_columns
    _margins(cells.columns, cells.starts, cells.rows, *arrays)
    return torch.from_numpy(of_rows), torch.from_numpy(of_columns)


def _empty(*shape: int) -> Tensor:
    """PyTorch's memory starts on a cache line, where NumPy's would split every vector in two."""
    return torch.empty(shape, dtype=torch.float32)


def _array(tensor: Tensor, length: int) -> Floats:
    """The loops check no bounds, so their inputs are checked here."""
    if len(tensor) != length or tensor.dtype != torch.float32:
        raise ValueError(f"Expected {length} rows of float32, not {tensor.shape} {tensor.dtype}")
    return tensor.detach().contiguous().numpy()


def _widened(matrix: Floats) -> Floats:
    """At least one block of lanes wide."""
    missing = LANES - matrix.shape[1]
    return np.pad(matrix, [(0, 0), (0, missing)]) if missing > 0 else matrix


@compiled
def _shares(starts: Indices, threads: int) -> Indices:
    """Bounds among the columns that give each thread equal work."""
    shares = np.full(threads + 1, len(starts) - 1)
    total = starts[-1] + COLUMN_COST * (len(starts) - 1)
    thread = 0
    for j, start in enumerate(starts):
        while thread < threads and (start + COLUMN_COST * j) * threads >= total * thread:
            shares[thread] = j
            thread += 1
    return shares


@compiled
def _span(starts: Indices, j: int) -> range:
    """The cells of the j-th listed column. Unsigned indices spare Numba's check for negatives."""
    return range(np.uint64(starts[j]), np.uint64(starts[j + 1]))


@threaded
def _scatter(
    shares: Indices,
    columns: Indices,
    starts: Indices,
    rows: Indices,
    values: Floats,
    weights: Floats,
    out: Floats,
) -> None:
    width = weights.shape[1]
    # The last block of lanes may overlap the one before it; this zeroes what was added already.
    fresh = np.empty((1, 2 * LANES), np.float32)
    for lane in range(2 * LANES):
        fresh[0, lane] = lane >= LANES
    for thread in prange(len(shares) - 1):
        sums = out[thread]  # one for each thread, so that no two write to a row
        sums[:] = 0
        for j in range(shares[thread], shares[thread + 1]):
            for block in range(0, width, LANES):
                k = min(block, width - LANES)
                mask = load(fresh, 0, LANES - (block - k))
                weight = multiply_add(load(weights, columns[j], k), mask, splat(0))
                for cell in _span(starts, j):
                    row, value = rows[cell], splat(values[cell])
                    store(sums, row, k, multiply_add(value, weight, load(sums, row, k)))


@compiled
def _sum_rows(
    cells: range, rows: Indices, values: Floats, hidden: Floats, out: Floats, at: int
) -> None:
    """out[at] = the sum over the cells of the value times the row of `hidden`."""
    width = hidden.shape[1]
    for block in range(0, width, LANES):
        k = min(block, width - LANES)
        total = splat(0)
        for cell in cells:
            total = multiply_add(splat(values[cell]), load(hidden, rows[cell], k), total)
        store(out, at, k, total)


@threaded
def _gather(
    shares: Indices, starts: Indices, rows: Indices, values: Floats, hidden: Floats, out: Floats
) -> None:
    for thread in prange(len(shares) - 1):
        for column in range(shares[thread], shares[thread + 1]):
            _sum_rows(_span(starts, column), rows, values, hidden, out, column)


@threaded
def _descend(
    shares: Indices,
    starts: Indices,
    rows: Indices,
    values: Floats,
    hidden: Floats,
    weights: Floats,
    mean: Floats,
    square: Floats,
    size: float,
    l2: float,
) -> None:
    width = weights.shape[1]
    penalty, fading = np.float32(l2), np.float32(1 - MEAN_DECAY)
    # Each thread has a row for its gradient, and a spare one that keeps it off others' cache lines.
    scratch = np.empty((len(shares) - 1, 2, hidden.shape[1]), np.float32)
    for thread in prange(len(shares) - 1):
        gradient = scratch[thread]
        for column in range(shares[thread], shares[thread + 1]):
            _sum_rows(_span(starts, column), rows, values, hidden, gradient, 0)
            power = np.float32(0)
            for k in range(width):
                slope = gradient[0, k] + penalty * weights[column, k]
                mean[column, k] += fading * (slope - mean[column, k])
                power += slope * slope
            square[column] += (1 - SQUARE_DECAY) * (power / width - square[column])
            stride = np.float32(size / (np.sqrt(square[column]) + EPSILON))
            for k in range(width):
                weights[column, k] -= stride * mean[column, k]


@threaded
def _dots(
    shares: Indices,
    columns: Indices,
    starts: Indices,
    rows: Indices,
    hidden: Floats,
    weights: Floats,
    out: Floats,
) -> None:
    for thread in prange(len(shares) - 1):
        for j in range(shares[thread], shares[thread + 1]):
            weight = weights[columns[j]]
            last = starts[j + 1] - 1
            for c0 in range(starts[j], last + 1, 4):  # four cells for each load of the weights
                c1, c2, c3 = min(c0 + 1, last), min(c0 + 2, last), min(c0 + 3, last)
                h0, h1 = hidden[rows[c0]], hidden[rows[c1]]
                h2, h3 = hidden[rows[c2]], hidden[rows[c3]]
                s0 = s1 = s2 = s3 = np.float32(0)
                for k in range(len(weight)):
                    s0 += weight[k] * h0[k]
                    s1 += weight[k] * h1[k]
                    s2 += weight[k] * h2[k]
                    s3 += weight[k] * h3[k]
                out[c0], out[c1], out[c2], out[c3] = s0, s1, s2, s3


@compiled
def _outer_sum(
    columns: Indices,
    starts: Indices,
    rows: Indices,
    of_rows: Floats,
    of_columns: Floats,
    out: Floats,
) -> None:
    for j, column in enumerate(columns):
        of_column = of_columns[column]
        for cell in _span(starts, j):
            out[cell] = of_rows[np.uint32(rows[cell])] + of_column


@compiled
def _margins(
    columns: Indices,
    starts: Indices,
    rows: Indices,
    values: Floats,
    of_rows: Floats,
    of_columns: Floats,
) -> None:
    for j, column in enumerate(columns):
        total = np.float32(0)
        for cell in _span(starts, j):
            of_rows[np.uint32(rows[cell])] += values[cell]
            total += values[cell]
        of_columns[column] = total
