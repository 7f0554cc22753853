"""The CPU backend: it checks the tensors, and hands them to the Numba loops as arrays."""

import functools

import numpy as np
import torch
from torch import Tensor

from starcast.data.arrays import Floats, Indices, Mask
from starcast.kernels.jit import split_work, thread_count
from starcast.kernels.simd import LANES
from starcast.kernels.sparse import loops
from starcast.kernels.sparse.adam import AdamState, AdamStep
from starcast.kernels.sparse.nonzeros import NonZeros

COLUMN_COST = 4  # streaming a column's weights takes about as long as this many non-zeros


def spmm(nonzeros: NonZeros, values: Tensor, weights: Tensor) -> Tensor:
    n_rows, n_columns = nonzeros.shape
    padded = _padded(weights, n_columns, len(values), -1)
    parts = _empty(thread_count(), n_rows, padded.shape[1])
    loops.spmm(*_operands(nonzeros, values), nonzeros.columns, padded, parts.numpy())
    return _sum_parts(parts, weights.shape[-1])


def spmm_transposed(nonzeros: NonZeros, values: Tensor, hidden: Tensor) -> Tensor:
    n_rows, n_columns = nonzeros.shape
    padded = _padded(hidden, n_rows, -1)
    out = _empty(n_columns, len(values), padded.shape[1])
    operands = _operands(nonzeros, values, all_columns=True)
    loops.spmm_transposed(*operands, padded, out.flatten(0, 1).numpy())
    return out[:, :, : hidden.shape[1]]


def sddmm(nonzeros: NonZeros, hidden: Tensor, weights: Tensor) -> Tensor:
    n_rows, n_columns = nonzeros.shape
    out = _empty(weights.shape[1], len(nonzeros))
    factors = _padded(hidden, n_rows, -1), _padded(weights, n_columns, -1, hidden.shape[1])
    loops.sddmm(*_operands(nonzeros, out), nonzeros.columns, *factors)
    return out


def outer_sum(nonzeros: NonZeros, row_bias: Tensor, column_bias: Tensor) -> Tensor:
    n_rows, n_columns = nonzeros.shape
    out = _empty(len(row_bias), len(nonzeros))
    matrix = loops.Csc(nonzeros.starts, nonzeros.rows, out.numpy())
    biases = _array(row_bias, -1, n_rows), _array(column_bias, len(out), n_columns)
    loops.outer_sum(matrix, nonzeros.columns, *biases)
    return out


def row_and_column_sums(nonzeros: NonZeros, values: Tensor) -> tuple[Tensor, Tensor]:
    row_sums, column_sums = (np.zeros((len(values), size), np.float32) for size in nonzeros.shape)
    matrix = loops.Csc(nonzeros.starts, nonzeros.rows, _array(values, -1, len(nonzeros)))
    loops.row_and_column_sums(matrix, nonzeros.columns, row_sums, column_sums)
    return torch.from_numpy(row_sums), torch.from_numpy(column_sums)


def adam_step(gradient: Tensor, state: AdamState[Tensor], step: AdamStep) -> None:
    matrix = _array(gradient.reshape(state.weights.shape), -1, -1)
    loops.adam_step(matrix, AdamState(*map(Tensor.numpy, state)), step)


def fused_adam_step(
    nonzeros: NonZeros, values: Tensor, hidden: Tensor, state: AdamState[Tensor], step: AdamStep
) -> None:
    n_rows, n_columns = nonzeros.shape
    assert state.weights.shape == (n_columns * len(values), hidden.shape[1])
    operands = _operands(nonzeros, values, all_columns=True)
    padded = _padded(hidden, n_rows, -1)
    # Each thread has rows for its gradient, and a spare one that keeps it off others' cache lines.
    scratch = _empty(thread_count(), len(values) + 1, padded.shape[1]).numpy()
    loops.fused_adam_step(*operands, padded, AdamState(*map(Tensor.numpy, state)), step, scratch)


def squared_error(
    nonzeros: NonZeros,
    hidden: Tensor,
    weights: Tensor,
    row_bias: Tensor,
    column_bias: Tensor,
    targets: Tensor,
    importance: Tensor,
    kinds: Mask,
) -> tuple[Tensor, tuple[Tensor, ...], tuple[Tensor, ...]]:
    """`autograd.squared_error` in one pass. Returns the loss, the errors' row and column sums,
    and the gradients of the outputs, of `hidden` and of `row_bias`."""
    n_rows, n_columns = nonzeros.shape
    assert len(kinds) == len(nonzeros)
    factors = _padded(hidden, n_rows, -1), _padded(weights, n_columns, 1, hidden.shape[1])
    layer = *factors, _array(row_bias, 1, n_rows), _array(column_bias, 1, n_columns)
    labels = _array(targets, 1, len(nonzeros)), _array(importance, n_rows, 2), kinds.view(np.uint8)

    grad_outputs = _empty(1, len(nonzeros))
    grad_hidden = _empty(thread_count(), *factors[0].shape)
    row_sums = np.zeros((len(grad_hidden), n_rows, 2), np.float32)
    column_errors = np.zeros((1, n_columns), np.float32)
    bounds, outputs, _ = _operands(nonzeros, grad_outputs)
    losses = np.empty(len(grad_hidden))
    sums = grad_hidden.numpy(), row_sums, column_errors
    loops.squared_error(bounds, outputs, nonzeros.columns, layer, labels, sums, losses)

    row_errors, grad_row_bias = torch.from_numpy(row_sums.sum(0)).T[:, None]
    error_sums = row_errors, torch.from_numpy(column_errors)
    grads = grad_outputs, _sum_parts(grad_hidden, hidden.shape[1]), grad_row_bias
    return torch.tensor(losses.sum(), dtype=torch.float32), error_sums, grads


def _operands(
    nonzeros: NonZeros, values: Tensor, all_columns: bool = False
) -> tuple[Indices, loops.Csc, loops.Channels]:
    """The first arguments of a product's loop. `all_columns` lists the empty ones too."""
    starts = nonzeros.all_starts() if all_columns else nonzeros.starts
    matrix = loops.Csc(starts, nonzeros.rows, _array(values, -1, len(nonzeros)))
    return split_work(starts, COLUMN_COST, thread_count()), matrix, (0,) * len(values)


def _sum_parts(parts: Tensor, width: int) -> Tensor:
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


def _padded(tensor: Tensor, *shape: int) -> Floats:
    """Like `_array`, and at least one SIMD vector wide."""
    matrix = _array(tensor, *shape)
    missing = LANES - matrix.shape[1]
    return np.pad(matrix, [(0, 0), (0, missing)]) if missing > 0 else matrix
