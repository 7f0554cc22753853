"""The kernels for a CPU: tensors in and out of the Numba loops."""

import functools

import numpy as np
import torch
from torch import Tensor

from starcast.data.ratings import Floats, Indices, Mask
from starcast.kernels import loops
from starcast.kernels.cells import Cells
from starcast.kernels.jit import thread_count
from starcast.kernels.lanes import LANES
from starcast.kernels.moments import Moments, Step


def scatter(cells: Cells, values: Tensor, weights: Tensor) -> Tensor:
    wide = _widened(_array(weights, cells.shape[1]))
    sums = _empty(thread_count(), cells.shape[0], wide.shape[1])
    loops.scatter(*_layout(cells, len(sums)), _array(values, len(cells)), wide, sums.numpy())
    return _joined(sums, weights.shape[1])


def gather(cells: Cells, values: Tensor, hidden: Tensor) -> Tensor:
    wide, starts = _widened(_array(hidden, cells.shape[0])), cells.all_starts()
    out, shares = _empty(cells.shape[1], wide.shape[1]), loops.shares(starts, thread_count())
    loops.gather(shares, starts, cells.rows, _array(values, len(cells)), wide, out.numpy())
    return out[:, : hidden.shape[1]]


def descend(cells: Cells, values: Tensor, hidden: Tensor, moments: Moments, step: Step) -> None:
    assert moments.weights.shape == (cells.shape[1], hidden.shape[1])
    wide, starts = _widened(_array(hidden, cells.shape[0])), cells.all_starts()
    shares = loops.shares(starts, thread_count())
    loops.descend(
        shares, starts, cells.rows, _array(values, len(cells)), wide, *_state(moments), *step
    )


def follow(gradient: Tensor, moments: Moments, step: Step) -> None:
    matrix = _array(gradient.reshape(moments.weights.shape), len(moments.weights))
    loops.follow(matrix, *_state(moments), *step)


def dots(cells: Cells, hidden: Tensor, weights: Tensor) -> Tensor:
    assert hidden.shape[1] == weights.shape[1]
    out = _empty(len(cells))
    arrays = _array(hidden, cells.shape[0]), _array(weights, cells.shape[1]), out.numpy()
    loops.dots(*_layout(cells, thread_count()), *arrays)
    return out


def outer_sum(cells: Cells, of_rows: Tensor, of_columns: Tensor) -> Tensor:
    out = _empty(len(cells))
    arrays = _array(of_rows, cells.shape[0]), _array(of_columns, cells.shape[1]), out.numpy()
    loops.outer_sum(cells.columns, cells.starts, cells.rows, *arrays)
    return out


def margins(cells: Cells, values: Tensor) -> tuple[Tensor, Tensor]:
    of_rows, of_columns = (np.zeros(size, np.float32) for size in cells.shape)
    arrays = _array(values, len(cells)), of_rows, of_columns
    loops.margins(cells.columns, cells.starts, cells.rows, *arrays)
    return torch.from_numpy(of_rows), torch.from_numpy(of_columns)


def squared_error(
    cells: Cells,
    hidden: Tensor,
    weights: Tensor,
    of_rows: Tensor,
    of_columns: Tensor,
    targets: Tensor,
    importance: Tensor,
    kinds: Mask,
) -> tuple[Tensor, ...]:
    """All of `autograd.squared_error` in one pass: what it returns, and then the loss's slopes in
    each cell's prediction, in `hidden` and in `of_rows`."""
    (n_rows, n_columns), threads = cells.shape, thread_count()
    assert (hidden.shape[1], importance.shape[1], len(kinds)) == (weights.shape[1], 2, len(cells))
    layout = _layout(cells, threads)
    vectors = _widened(_array(hidden, n_rows)), _widened(_array(weights, n_columns))
    terms = _array(of_rows, n_rows), _array(of_columns, n_columns)
    aims = _array(targets, len(cells)), _array(importance, n_rows)
    to_cells, to_hidden = _empty(len(cells)), _empty(threads, *vectors[0].shape)
    by_row, by_column = np.zeros((threads, n_rows, 2), np.float32), np.zeros(n_columns, np.float32)
    outputs = to_cells.numpy(), to_hidden.numpy(), by_row, by_column
    loss = loops.squared_error(*layout, *vectors, *terms, *aims, kinds.view(np.uint8), *outputs)
    row_errors, to_rows = torch.from_numpy(by_row.sum(0)).T
    returned = torch.tensor(loss, dtype=torch.float32), row_errors, torch.from_numpy(by_column)
    return *returned, to_cells, _joined(to_hidden, hidden.shape[1]), to_rows


def _layout(cells: Cells, threads: int) -> tuple[Indices, Indices, Indices, Indices]:
    """The first arguments of a threaded loop over the listed columns."""
    return loops.shares(cells.starts, threads), cells.columns, cells.starts, cells.rows


def _state(moments: Moments) -> tuple[Floats, Floats, Floats]:
    return moments.weights.numpy(), moments.mean.numpy(), moments.square.numpy()


def _joined(parts: Tensor, width: int) -> Tensor:
    """The sum of the threads' parts, in place: `sum` takes several times as long."""
    return functools.reduce(Tensor.add_, parts)[:, :width]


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
