"""The Numba loops behind `cpu`: threaded over columns, and SIMD over the width.

Thread `t` takes the listed columns from `bounds[t]` up to `bounds[t + 1]`, of which the j-th is
`columns[j]`. Loops without `columns` have every column listed. A sum that threads would race on has
a part for each thread. A column's channels are consecutive rows of the weights.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import prange
from numpy.typing import NDArray

from starcast.data.arrays import Floats, Indices
from starcast.kernels import simd
from starcast.kernels.jit import subroutine, threaded
from starcast.kernels.simd import LANES, load, multiply_add, splat, store, with_vector, zero_stack
from starcast.kernels.sparse.adam import AdamState, AdamStep

# A tuple's length is part of its type, so loops over the channels are unrolled. Only that counts.
type Channels = tuple[int, ...]
type Bundle = tuple[NDArray[Any], ...]
type State = AdamState[Floats]

PREFETCH_AHEAD = 2  # columns; their weights arrive from memory while the cached rows are summed

# A row's last SIMD block may overlap the one before it. A window on this masks the overlap.
ZEROS_THEN_ONES = np.array([[0] * LANES + [1] * LANES], np.float32)


class Csc(NamedTuple):
    """A matrix in compressed sparse columns."""

    starts: Indices
    rows: Indices
    values: Floats  # channels × non-zeros


@threaded
def spmm(
    bounds: Indices, matrix: Csc, channels: Channels, columns: Indices, weights: Floats, out: Floats
) -> None:
    for thread in prange(len(bounds) - 1):
        sums = out[thread]
        sums[:] = 0
        for j in range(bounds[thread], bounds[thread + 1]):
            _spmm_column(matrix, j, channels, weights, columns[j], sums)


@threaded
def spmm_transposed(
    bounds: Indices, matrix: Csc, channels: Channels, hidden: Floats, out: Floats
) -> None:
    for thread in prange(len(bounds) - 1):
        for column in range(bounds[thread], bounds[thread + 1]):
            _transposed_column(matrix, column, channels, hidden, out, column * len(channels))


@threaded
def sddmm(
    bounds: Indices, out: Csc, channels: Channels, columns: Indices, hidden: Floats, weights: Floats
) -> None:
    for thread in prange(len(bounds) - 1):
        for j in range(bounds[thread], bounds[thread + 1]):
            _sddmm_column(out, j, channels, hidden, weights, columns[j])


@threaded
def outer_sum(out: Csc, columns: Indices, row_bias: Floats, column_bias: Floats) -> None:
    for channel in prange(len(row_bias)):
        starts, rows, values = out
        for j, column in enumerate(columns):
            bias = column_bias[channel, column]
            for k in _span(starts, j):
                values[channel, k] = row_bias[channel, np.uint32(rows[k])] + bias


@threaded
def row_and_column_sums(matrix: Csc, columns: Indices, by_row: Floats, by_column: Floats) -> None:
    starts, rows, values = matrix
    for channel in prange(len(values)):
        for j, column in enumerate(columns):
            total = np.float32(0)
            for k in _span(starts, j):
                by_row[channel, np.uint32(rows[k])] += values[channel, k]
                total += values[channel, k]
            by_column[channel, column] = total


@threaded
def adam_step(gradient: Floats, state: State, step: AdamStep) -> None:
    for row in prange(len(gradient)):
        _adam_row(state, row, gradient, row, step)


@threaded
def fused_adam_step(
    bounds: Indices,
    matrix: Csc,
    channels: Channels,
    hidden: Floats,
    state: State,
    step: AdamStep,
    scratch: Floats,
) -> None:
    weights, mean, _ = state
    n_channels, width = len(channels), hidden.shape[1]
    for thread in prange(len(bounds) - 1):
        gradient = scratch[thread]
        for column in range(bounds[thread], bounds[thread + 1]):
            _transposed_column(matrix, column, channels, hidden, gradient, 0)
            for channel in range(n_channels):
                coming = (column + PREFETCH_AHEAD) * n_channels + channel
                for block in range(0, width, LANES):
                    simd.prefetch(weights, coming, block)
                    simd.prefetch(mean, coming, block)
                _adam_row(state, column * n_channels + channel, gradient, channel, step)


@threaded
def squared_error(
    bounds: Indices,
    outputs: Csc,
    columns: Indices,
    layer: Bundle,
    labels: Bundle,
    sums: Bundle,
    losses: Floats,
) -> None:
    """`outputs` holds a column's products at first, and then their gradients."""
    starts, rows, values = outputs
    hidden, weights, row_bias, column_bias = layer
    targets, importance, kinds = labels
    grad_hidden, row_sums, column_errors = sums
    for thread in prange(len(bounds) - 1):
        own_grad_hidden = grad_hidden[thread]
        own_grad_hidden[:] = 0
        loss = 0.0
        for j in range(bounds[thread], bounds[thread + 1]):
            column = columns[j]
            _sddmm_column(outputs, j, (0,), hidden, weights, column)
            errors = squares = np.float32(0)
            for k in _span(starts, j):
                row = np.uint32(rows[k])
                error = targets[0, k] - (values[0, k] + row_bias[0, row] + column_bias[0, column])
                weighted = importance[row, kinds[k]] * error
                values[0, k] = grad = np.float32(-2) * weighted
                row_sums[thread, row, 0] += error
                row_sums[thread, row, 1] += grad
                errors += error
                squares += weighted * error
            column_errors[0, column] = errors
            loss += float(squares)
            _spmm_column(outputs, j, (0,), weights, column, own_grad_hidden)
        losses[thread] = loss


@subroutine
def _span(starts: Indices, j: int) -> range:
    """The j-th listed column's non-zeros. Unsigned indices spare Numba's check for negatives."""
    return range(np.uint64(starts[j]), np.uint64(starts[j + 1]))


@subroutine
def _spmm_column(
    matrix: Csc, j: int, channels: Channels, weights: Floats, column: int, out: Floats
) -> None:
    """For each non-zero of a column, out[its row] += its values × the column's weights."""
    starts, rows, values = matrix
    span = _span(starts, j)
    n_channels, width = len(channels), weights.shape[1]
    for block in range(0, width, LANES):
        at = min(block, width - LANES)
        mask = load(ZEROS_THEN_ONES, 0, LANES - (block - at))
        stack = zero_stack(channels)
        for channel in range(n_channels):
            simd.prefetch(weights, (column + PREFETCH_AHEAD) * n_channels + channel, at)
            vector = load(weights, column * n_channels + channel, at)
            stack = with_vector(stack, channel, multiply_add(vector, mask, splat(0)))
        for k in span:
            total = load(out, rows[k], at)
            for channel in range(n_channels):
                total = multiply_add(splat(values[channel, k]), stack[channel], total)
            store(out, rows[k], at, total)


@subroutine
def _transposed_column(
    matrix: Csc, j: int, channels: Channels, hidden: Floats, out: Floats, first: int
) -> None:
    """out[first + channel] = the sum over a column's non-zeros of value × its row of `hidden`."""
    starts, rows, values = matrix
    span = _span(starts, j)
    for block in range(0, hidden.shape[1], LANES):
        at = min(block, hidden.shape[1] - LANES)
        sums = zero_stack(channels)
        for k in span:
            vector = load(hidden, rows[k], at)
            for channel in range(len(channels)):
                total = multiply_add(splat(values[channel, k]), vector, sums[channel])
                sums = with_vector(sums, channel, total)
        for channel in range(len(channels)):
            store(out, first + channel, at, sums[channel])


@subroutine
def _sddmm_column(
    out: Csc, j: int, channels: Channels, hidden: Floats, weights: Floats, column: int
) -> None:
    """For each non-zero of a column, its values = its row of `hidden` · the column's weights."""
    starts, rows, values = out
    n_channels, width = len(channels), weights.shape[1]
    overlapping_block = width - width % LANES
    mask = load(ZEROS_THEN_ONES, 0, width % LANES)
    for block in range(0, width, LANES):
        for channel in range(n_channels):
            simd.prefetch(weights, (column + PREFETCH_AHEAD) * n_channels + channel, block)
    for k in _span(starts, j):
        sums = zero_stack(channels)
        for block in range(0, width, LANES):
            at = min(block, width - LANES)
            vector = load(hidden, rows[k], at)
            if block == overlapping_block:
                vector = multiply_add(vector, mask, splat(0))
            for channel in range(n_channels):
                weight = load(weights, column * n_channels + channel, at)
                sums = with_vector(sums, channel, multiply_add(vector, weight, sums[channel]))
        for channel in range(n_channels):
            values[channel, k] = simd.sum_lanes(sums[channel])


@subroutine
def _adam_row(state: State, row: int, gradient: Floats, at: int, step: AdamStep) -> None:
    """Adam's step for one row of weights, along gradient[at]."""
    weights, mean, square = state
    width = weights.shape[1]
    size, epsilon, l2 = np.float32(step.size), np.float32(step.epsilon), np.float32(step.l2)
    mean_share, square_share = np.float32(1 - step.beta1), np.float32(1 - step.beta2)
    if square.shape[1] > 1:
        for k in range(width):
            weight = weights[row, k]
            grad = gradient[at, k] + l2 * weight
            first = mean[row, k] + mean_share * (grad - mean[row, k])
            second = square[row, k] + square_share * (grad * grad - square[row, k])
            mean[row, k], square[row, k] = first, second
            weights[row, k] = weight - size * np.divide(first, np.sqrt(second) + epsilon)
        return
    squared_norm = np.float32(0)
    for k in range(width):
        grad = gradient[at, k] + l2 * weights[row, k]
        mean[row, k] += mean_share * (grad - mean[row, k])
        squared_norm += grad * grad
    square[row, 0] += square_share * (squared_norm / np.float32(width) - square[row, 0])
    rate = size / (np.sqrt(square[row, 0]) + epsilon)
    for k in range(width):
        weights[row, k] -= rate * mean[row, k]
