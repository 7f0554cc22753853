"""The Numba loops behind `cpu`: threaded over columns, vectorised over the width.

Thread `t` takes the listed columns from `bounds[t]` up to `bounds[t + 1]`. An output that has a
part for each thread is a sum that threads would otherwise race on. Values are channels × cells, and
a column's channels are consecutive rows of the weights.
"""

from typing import Any, TypeAlias

import numpy as np
from numba import prange
from numpy.typing import NDArray

from starcast.data.arrays import Floats, Indices
from starcast.kernels.jit import compiled, threaded
from starcast.kernels.moments import EPSILON, MEAN_DECAY, SQUARE_DECAY
from starcast.kernels.simd import (
    LANES,
    across,
    empty_stack,
    load,
    multiply_add,
    prefetch,
    splat,
    store,
    with_lanes,
)

Channels: TypeAlias = tuple[int, ...]  # only its length counts, which is part of its type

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
    channels: Channels,
    values: Floats,
    weights: Floats,
    out: Floats,
) -> None:
    for thread in prange(len(bounds) - 1):
        sums = out[thread]
        sums[:] = 0
        for j in range(bounds[thread], bounds[thread + 1]):
            _add_to_rows(_span(starts, j), rows, channels, values, weights, columns[j], sums)


@threaded
def gather(
    bounds: Indices,
    starts: Indices,
    rows: Indices,
    channels: Channels,
    values: Floats,
    hidden: Floats,
    out: Floats,
) -> None:
    for thread in prange(len(bounds) - 1):
        for column in range(bounds[thread], bounds[thread + 1]):
            for block in range(0, hidden.shape[1], LANES):
                at = column * len(channels)
                _sum_rows(_span(starts, column), rows, channels, values, hidden, block, out, at)


@threaded
def descend(
    bounds: Indices,
    starts: Indices,
    rows: Indices,
    channels: Channels,
    values: Floats,
    hidden: Floats,
    weights: Floats,
    mean: Floats,
    square: Floats,
    size: float,
    l2: float,
) -> None:
    n, width = len(channels), hidden.shape[1]
    # Each thread has rows for its gradient, and a spare one that keeps it off others' cache lines.
    scratch = np.empty((len(bounds) - 1, n + 1, width), np.float32)
    for thread in prange(len(bounds) - 1):
        gradient = scratch[thread]
        for column in range(bounds[thread], bounds[thread + 1]):
            for block in range(0, width, LANES):
                _sum_rows(_span(starts, column), rows, channels, values, hidden, block, gradient, 0)
            for channel in range(n):
                for block in range(0, width, LANES):
                    prefetch(weights, (column + AHEAD) * n + channel, block)
                    prefetch(mean, (column + AHEAD) * n + channel, block)
                _step(gradient, channel, weights, mean, square, column * n + channel, size, l2)


@threaded
def follow(
    gradient: Floats, weights: Floats, mean: Floats, square: Floats, size: float, l2: float
) -> None:
    for row in prange(len(weights)):
        _step(gradient, row, weights, mean, square, row, size, l2)


@threaded
def dots(
    bounds: Indices,
    columns: Indices,
    starts: Indices,
    rows: Indices,
    channels: Channels,
    hidden: Floats,
    weights: Floats,
    out: Floats,
) -> None:
    for thread in prange(len(bounds) - 1):
        for j in range(bounds[thread], bounds[thread + 1]):
            _dot_rows(_span(starts, j), rows, channels, hidden, weights, columns[j], out)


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
            _dot_rows(cells, rows, (0,), hidden, weights, column, to_cells)
            errors = squares = np.float32(0)
            for cell in cells:
                row = np.uint32(rows[cell])
                error = targets[cell] - (to_cells[0, cell] + of_rows[row] + of_columns[column])
                weighted = importance[row, kinds[cell]] * error
                to_cells[0, cell] = slope = np.float32(-2) * weighted
                by_row[thread, row, 0] += error
                by_row[thread, row, 1] += slope
                errors += error
                squares += weighted * error
            by_column[column] = errors
            loss += float(squares)
            _add_to_rows(cells, rows, (0,), to_cells, weights, column, sums)
    return loss


@threaded
def outer_sum(
    columns: Indices,
    starts: Indices,
    rows: Indices,
    of_rows: Floats,
    of_columns: Floats,
    out: Floats,
) -> None:
    for channel in prange(len(out)):
        for j, column in enumerate(columns):
            of_column = of_columns[channel, column]
            for cell in _span(starts, j):
                out[channel, cell] = of_rows[channel, np.uint32(rows[cell])] + of_column


@threaded
def margins(
    columns: Indices,
    starts: Indices,
    rows: Indices,
    values: Floats,
    of_rows: Floats,
    of_columns: Floats,
) -> None:
    for channel in prange(len(values)):
        for j, column in enumerate(columns):
            total = np.float32(0)
            for cell in _span(starts, j):
                of_rows[channel, np.uint32(rows[cell])] += values[channel, cell]
                total += values[channel, cell]
            of_columns[channel, column] = total


@compiled
def _span(starts: Indices, j: int) -> range:
    """The cells of the j-th listed column. Unsigned indices spare Numba's check for negatives."""
    return range(np.uint64(starts[j]), np.uint64(starts[j + 1]))


@compiled
def _weights(channels: Channels, weights: Floats, column: int, block: int) -> Any:
    """A stack of one block of a column's weights, with 0 where it overlaps the block before."""
    n, k = len(channels), min(block, weights.shape[1] - LANES)
    stack, mask = empty_stack(channels), load(ZEROS_THEN_ONES, 0, LANES - (block - k))
    for channel in range(n):
        prefetch(weights, (column + AHEAD) * n + channel, k)
        masked = multiply_add(load(weights, column * n + channel, k), mask, splat(0))
        stack = with_lanes(stack, channel, masked)
    return stack


@compiled
def _sum_rows(
    cells: range,
    rows: Indices,
    channels: Channels,
    values: Floats,
    hidden: Floats,
    block: int,
    out: Floats,
    at: int,
) -> None:
    """out[at + channel] = the sum over the cells of the value times its row, in one block."""
    k, sums = min(block, hidden.shape[1] - LANES), empty_stack(channels)
    for cell in cells:
        vector = load(hidden, rows[cell], k)
        for channel in range(len(channels)):
            total = multiply_add(splat(values[channel, cell]), vector, sums[channel])
            sums = with_lanes(sums, channel, total)
    for channel in range(len(channels)):
        store(out, at + channel, k, sums[channel])


@compiled
def _add_to_rows(
    cells: range,
    rows: Indices,
    channels: Channels,
    values: Floats,
    weights: Floats,
    column: int,
    out: Floats,
) -> None:
    """For each cell, out[its row] += its values times the column's weights."""
    for block in range(0, weights.shape[1], LANES):
        k, stack = min(block, weights.shape[1] - LANES), _weights(channels, weights, column, block)
        for cell in cells:
            total = load(out, rows[cell], k)
            for channel in range(len(channels)):
                total = multiply_add(splat(values[channel, cell]), stack[channel], total)
            store(out, rows[cell], k, total)


@compiled
def _dot_rows(
    cells: range,
    rows: Indices,
    channels: Channels,
    hidden: Floats,
    weights: Floats,
    column: int,
    out: Floats,
) -> None:
    """For each cell, out[:, cell] = its row of `hidden` dotted with the column's weights."""
    n, width = len(channels), weights.shape[1]
    whole, mask = width - width % LANES, load(ZEROS_THEN_ONES, 0, width % LANES)
    for block in range(0, width, LANES):
        for channel in range(n):
            prefetch(weights, (column + AHEAD) * n + channel, block)
    for cell in cells:
        row, sums = rows[cell], empty_stack(channels)
        for block in range(0, width, LANES):
            k = min(block, width - LANES)
            vector = load(hidden, row, k)
            if block == whole:
                vector = multiply_add(vector, mask, splat(0))
            for channel in range(n):
                total = multiply_add(vector, load(weights, column * n + channel, k), sums[channel])
                sums = with_lanes(sums, channel, total)
        for channel in range(n):
            out[channel, cell] = across(sums[channel])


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
    square[row] += np.float32(1 - SQUARE_DECAY) * (power / np.float32(width) - square[row])
    stride = np.float32(size) / (np.sqrt(square[row]) + np.float32(EPSILON))
    for k in range(width):
        weights[row, k] -= stride * mean[row, k]
