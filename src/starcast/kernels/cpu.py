"""The kernels for a CPU: tensors in and out of the Numba loops."""

import functools

import numpy as np
import torch
from torch import Tensor

from starcast.data.arrays import Floats, Indices, Mask
from starcast.kernels import loops
from starcast.kernels.cells import Cells
from starcast.kernels.jit import thread_count
from starcast.kernels.moments import Moments, Step
from starcast.kernels.simd import LANES


def scatter(cells: Cells, values: Tensor, weights: Tensor) -> Tensor:
    wide = _widened(_array(weights, cells.shape[1], len(values), -1))
    sums = _empty(thread_count(), cells.shape[0], wide.shape[1])
    loops.scatter(*_layout(cells, len(sums)), *_channels(cells, values), wide, sums.numpy())
    return _joined(sums, weights.shape[-1])


def gather(cells: Cells, values: Tensor, hidden: Tensor) -> Tensor:
    wide, starts = _widened(_array(hidden, cells.shape[0], -1)), cells.all_starts()
    out = _empty(cells.shape[1], len(values), wide.shape[1])
    arrays = *_channels(cells, values), wide, out.flatten(0, 1).numpy()
    loops.gather(loops.shares(starts, thread_count()), starts, cells.rows, *arrays)
    return out[:, :, : hidden.shape[1]]


def descend(cells: Cells, values: Tensor, hidden: Tensor, moments: Moments, step: Step) -> None:
    assert moments.weights.shape == (cells.shape[1] * len(values), hidden.shape[1])
    wide, starts = _widened(_array(hidden, cells.shape[0], -1)), cells.all_starts()
    arrays = *_channels(cells, values), wide, *_state(moments)
    loops.descend(loops.shares(starts, thread_count()), starts, cells.rows, *arrays, *step)


def follow(gradient: Tensor, moments: Moments, step: Step) -> None:
    loops.follow(_array(gradient.reshape(moments.weights.shape), -1, -1), *_state(moments), *step)


def dots(cells: Cells, hidden: Tensor, weights: Tensor) -> Tensor:
    out, (n_rows, n_columns) = _empty(weights.shape[1], len(cells)), cells.shape
    wide = _widened(_array(hidden, n_rows, -1))
    wide_weights = _widened(_array(weights, n_columns, -1, hidden.shape[1]))
    loops.dots(*_layout(cells, thread_count()), (0,) * len(out), wide, wide_weights, out.numpy())
    return out


def outer_sum(cells: Cells, of_rows: Tensor, of_columns: Tensor) -> Tensor:
    out = _empty(len(of_rows), len(cells))
    terms = _array(of_rows, -1, cells.shape[0]), _array(of_columns, len(out), cells.shape[1])
    loops.outer_sum(cells.columns, cells.starts, cells.rows, *terms, out.numpy())
    return out


def margins(cells: Cells, values: Tensor) -> tuple[Tensor, Tensor]:
    of_rows, of_columns = (np.zeros((len(values), size), np.float32) for size in cells.shape)
    arrays = _array(values, -1, len(cells)), of_rows, of_columns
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
    assert len(kinds) == len(cells)
    layout = _layout(cells, threads)
    vectors = _array(hidden, n_rows, -1), _array(weights, n_columns, 1, hidden.shape[1])
    wide, wide_weights = map(_widened, vectors)
    terms = _array(of_rows, 1, n_rows)[0], _array(of_columns, 1, n_columns)[0]
    aims = _array(targets, 1, len(cells))[0], _array(importance, n_rows, 2)
    to_cells, to_hidden = _empty(1, len(cells)), _empty(threads, *wide.shape)
    by_row, by_column = np.zeros((threads, n_rows, 2), np.float32), np.zeros(n_columns, np.float32)
    outputs = to_cells.numpy(), to_hidden.numpy(), by_row, by_column
    loss = loops.squared_error(
        *layout, wide, wide_weights, *terms, *aims, kinds.view(np.uint8), *outputs
    )
    row_errors, to_rows = torch.from_numpy(by_row.sum(0)).T[:, None]
    margins = row_errors, torch.from_numpy(by_column)[None]
    slopes = to_cells, _joined(to_hidden, hidden.shape[1]), to_rows
    return torch.tensor(loss, dtype=torch.float32), *margins, *slopes


def _layout(cells: Cells, threads: int) -> tuple[Indices, Indices, Indices, Indices]:
    """The first arguments of a threaded loop over the listed columns."""
    return loops.shares(cells.starts, threads), cells.columns, cells.starts, cells.rows


def _channels(cells: Cells, values: Tensor) -> tuple[loops.Channels, Floats]:
    return (0,) * len(values), _array(values, -1, len(cells))


def _state(moments: Moments) -> tuple[Floats, Floats, Floats]:
    return moments.weights.numpy(), moments.mean.numpy(), moments.square.numpy()


def _joined(parts: Tensor, width: int) -> Tensor:
    """The sum of the threads' parts, in place: `sum` takes several times as long."""
    return functools.reduce(Tensor.add_, parts)[:, :width]


def _empty(*shape: int) -> Tensor:
    """PyTorch's memory starts on a cache line, where NumPy's would split every vector in two."""
    return torch.empty(shape, dtype=torch.float32)


def _array(tensor: Tensor, *shape: int) -> Floats:
    """As a matrix. The loops check no bounds, so their inputs are checked here; -1 is any size."""
    fits = tensor.ndim == len(shape) and all(
        wanted in (-1, size) for wanted, size in zip(shape, tensor.shape, strict=True)
    )
    if not fits or tensor.dtype != torch.float32:
        raise ValueError(f"Expected {shape} of float32, not {tensor.shape} of {tensor.dtype}")
    return tensor.detach().contiguous().flatten(0, -2).numpy()


def _widened(matrix: Floats) -> Floats:
    """At least one block of lanes wide."""
    missing = LANES - matrix.shape[1]
    return np.pad(matrix, [(0, 0), (0, missing)]) if missing > 0 else matrix
