"""The Numba loops behind `cpu`: threaded over columns, vectorised over the width.

Thread `t` takes the listed columns from `bounds[t]` up to `bounds[t + 1]`. An output that has a
part for each thread is a sum that threads would otherwise race on.
"""

from typing import Any

import numpy as np
from numba import prange
from numpy.typing import NDArray

from starcast.data.ratings import Floats, Indices
from starcast.kernels.jit import compiled, threaded
from starcast.kernels.lanes import LANES, load, multiply_add, prefetch, splat, store
from starcast.kernels.moments import EPSILON, MEAN_DECAY, SQUARE_DECAY

AHEAD = 2  # columns; their weights arrive from memory while the cached rows are summed
COLUMN_COST = 4  # streaming a column's weights takes about as long as this many cells

# A row's last block of lanes may overlap the one before it. A window on this masks the overlap.
ZEROS_THEN_ONES = np.array([[0] * LANES + [1] * LANES], np.float32)


@compiled
def shares(starts: Indices, threads: int) -> Indices:
    """Bounds among the columns that give each thread equal work."""
    bounds = np.full(threads + 1, len(starts) - 1)
    total = starts[-1] + COLUMN_COST * (len(starts) - 1)
    thread = 0
    for j, start in enumerate(starts):
        while thread < threads and (start + COLUMN_COST * j) * threads >= total * thread:
            bounds[thread] = j
            thread += 1
    return bounds


@threaded
def scatter(
    bounds: Indices,
    columns: Indices,
    starts: Indices,
    rows: Indices,
    values: Floats,
    weights: Floats,
    out: Floats,
) -> None:
    for thread in prange(len(bounds) - 1):
        sums = out[thread]
        sums[:] = 0
        for j in range(bounds[thread], bounds[thread + 1]):
            _add_to_rows(_span(starts, j), rows, values, weights, columns[j], sums)


@threaded
def gather(
    bounds: Indices, starts: Indices, rows: Indices, values: Floats, hidden: Floats, out: Floats
) -> None:
    width = hidden.shape[1]
    for thread in prange(len(bounds) - 1):
        for column in range(bounds[thread], bounds[thread + 1]):
            for block in range(0, width, LANES):
                k = min(block, width - LANES)
                store(out, column, k, _sum_rows(_span(starts, column), rows, values, hidden, k))


@threaded
def descend(
    bounds: Indices,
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
    width = hidden.shape[1]
    # Each thread has a row for its gradient, and a spare one that keeps it off others' cache lines.
    scratch = np.empty((len(bounds) - 1, 2, width), np.float32)
    for thread in prange(len(bounds) - 1):
        gradient = scratch[thread]
        for column in range(bounds[thread], bounds[thread + 1]):
            for block in range(0, width, LANES):
                k = min(block, width - LANES)
                prefetch(weights, column + AHEAD, k)
                prefetch(mean, column + AHEAD, k)
                store(gradient, 0, k, _sum_rows(_span(starts, column), rows, values, hidden, k))
            _step(gradient, 0, weights, mean, square, column, size, l2)


@compiled
def follow(
    gradient: Floats, weights: Floats, mean: Floats, square: Floats, size: float, l2: float
) -> None:
    for row in range(len(weights)):
        _step(gradient, row, weights, mean, square, row, size, l2)


@threaded
def dots(
    bounds: Indices,
    columns: Indices,
    starts: Indices,
    rows: Indices,
    hidden: Floats,
    weights: Floats,
    out: Floats,
) -> None:
    for thread in prange(len(bounds) - 1):
        for j in range(bounds[thread], bounds[thread + 1]):
            _dot_rows(starts[j], starts[j + 1], rows, hidden, weights, columns[j], out)


@threaded
def squared_error(
    bounds: Indices,
    columns: Indices,
    starts: Indices,
    rows: Indices,
    hidden: Floats,
    weights: Floats,
    of_rows: Floats,
    of_columns: Floats,
    targets: Floats,
    importance: Floats,
    kinds: NDArray[np.uint8],
    to_cells: Floats,
    to_hidden: Floats,
    by_row: Floats,
    by_column: Floats,
) -> float:
    """`by_row` gets each row's sum of errors and of slopes, and `by_column` of errors."""
    loss = 0.0
    for thread in prange(len(bounds) - 1):
        sums = to_hidden[thread]
        sums[:] = 0
        for j in range(bounds[thread], bounds[thread + 1]):
            column, cells = columns[j], _span(starts, j)
            _dot_rows(starts[j], starts[j + 1], rows, hidden, weights, column, to_cells)
            errors = squares = np.float32(0)
            for cell in cells:
                row = np.uint32(rows[cell])
                error = targets[cell] - (to_cells[cell] + of_rows[row] + of_columns[column])
                weighted = importance[row, kinds[cell]] * error
                to_cells[cell] = slope = np.float32(-2) * weighted
                by_row[thread, row, 0] += error
                by_row[thread, row, 1] += slope
                errors += error
                squares += weighted * error
            by_column[column] = errors
            loss += float(squares)
            _add_to_rows(cells, rows, to_cells, weights, column, sums)
    return loss


@compiled
def outer_sum(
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
def margins(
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


@compiled
def _span(starts: Indices, j: int) -> range:
    """The cells of the j-th listed column. Unsigned indices spare Numba's check for negatives."""
    return range(np.uint64(starts[j]), np.uint64(starts[j + 1]))


@compiled
def _sum_rows(cells: range, rows: Indices, values: Floats, hidden: Floats, k: int) -> Any:
    """The sum over the cells of the value times the row of `hidden`, in the lanes from `k`."""
    total = splat(0)
    for cell in cells:
        total = multiply_add(splat(values[cell]), load(hidden, rows[cell], k), total)
    return total


@compiled
def _add_to_rows(
    cells: range, rows: Indices, values: Floats, weights: Floats, column: int, out: Floats
) -> None:
    """For each cell, out[its row] += its value times the column's weights."""
    width = weights.shape[1]
    for block in range(0, width, LANES):
        k = min(block, width - LANES)
        prefetch(weights, column + AHEAD, k)
        mask = load(ZEROS_THEN_ONES, 0, LANES - (block - k))
        weight = multiply_add(load(weights, column, k), mask, splat(0))
        for cell in cells:
            row, value = rows[cell], splat(values[cell])
            store(out, row, k, multiply_add(value, weight, load(out, row, k)))


@compiled
def _dot_rows(
    start: int, end: int, rows: Indices, hidden: Floats, weights: Floats, column: int, out: Floats
) -> None:
    """For each cell, out[cell] = its row of `hidden` dotted with the column's weights."""
    for c0 in range(start, end, 4):  # four cells for each load of the weights
        c1, c2, c3 = min(c0 + 1, end - 1), min(c0 + 2, end - 1), min(c0 + 3, end - 1)
        r0, r1, r2, r3 = rows[c0], rows[c1], rows[c2], rows[c3]
        s0 = s1 = s2 = s3 = np.float32(0)
        for k in range(weights.shape[1]):
            weight = weights[column, k]
            s0 += weight * hidden[r0, k]
            s1 += weight * hidden[r1, k]
            s2 += weight * hidden[r2, k]
            s3 += weight * hidden[r3, k]
        out[c0], out[c1], out[c2], out[c3] = s0, s1, s2, s3


@compiled
def _step(
    gradient: Floats,
    at: int,
    weights: Floats,
    mean: Floats,
    square: Floats,
    row: int,
    size: float,
    l2: float,
) -> None:
    """Adam's step for one row of weights, along gradient[at]."""
    width = weights.shape[1]
    power, penalty, fading = np.float32(0), np.float32(l2), np.float32(1 - MEAN_DECAY)
    for k in range(width):
        slope = gradient[at, k] + penalty * weights[row, k]
        mean[row, k] += fading * (slope - mean[row, k])
        power += slope * slope
    square[row] += (1 - SQUARE_DECAY) * (power / width - square[row])
    stride = np.float32(size / (np.sqrt(square[row]) + EPSILON))
    for k in range(width):
        weights[row, k] -= stride * mean[row, k]
