"""The PyTorch backend: the kernels as sparse tensor operations, for any device. CUDA runs these."""

import warnings

import torch
from torch import Tensor

from starcast.data.arrays import Indices
from starcast.kernels.sparse.adam import AdamState, AdamStep
from starcast.kernels.sparse.nonzeros import NonZeros


def spmm(nonzeros: NonZeros, values: Tensor, weights: Tensor) -> Tensor:
    channels = zip(_transposes(nonzeros, values), weights.unbind(1), strict=True)
    return torch.stack([matrix.t().to_sparse_csr() @ part for matrix, part in channels]).sum(0)


def spmm_transposed(nonzeros: NonZeros, values: Tensor, hidden: Tensor) -> Tensor:
    return torch.stack([matrix @ hidden for matrix in _transposes(nonzeros, values)], dim=1)


def sddmm(nonzeros: NonZeros, hidden: Tensor, weights: Tensor) -> Tensor:
    (pattern,) = _transposes(nonzeros, hidden.new_zeros(1, len(nonzeros)))
    products = (torch.sparse.sampled_addmm(pattern, part, hidden.T) for part in weights.unbind(1))
    return torch.stack([product.values() for product in products])


def outer_sum(nonzeros: NonZeros, row_bias: Tensor, column_bias: Tensor) -> Tensor:
    rows, columns = _to_device(row_bias.device, nonzeros.rows, nonzeros.column_indices())
    return row_bias[:, rows] + column_bias[:, columns]


def row_and_column_sums(nonzeros: NonZeros, values: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns = _to_device(values.device, nonzeros.rows, nonzeros.column_indices())
    row_sums, column_sums = (values.new_zeros(len(values), size) for size in nonzeros.shape)
    return row_sums.index_add(1, rows, values), column_sums.index_add(1, columns, values)


def adam_step(gradient: Tensor, state: AdamState[Tensor], step: AdamStep) -> None:
    weights, mean, square = state
    gradient = gradient.reshape(weights.shape).add(weights, alpha=step.l2)
    squares = gradient.square()
    if square.shape[1] == 1:
        squares = squares.mean(1, keepdim=True)
    mean.lerp_(gradient, 1 - step.beta1)
    square.lerp_(squares, 1 - step.beta2)
    weights.addcdiv_(mean, square.sqrt() + step.epsilon, value=-step.size)


def fused_adam_step(
    nonzeros: NonZeros, values: Tensor, hidden: Tensor, state: AdamState[Tensor], step: AdamStep
) -> None:
    adam_step(spmm_transposed(nonzeros, values, hidden), state, step)


def _transposes(nonzeros: NonZeros, values: Tensor) -> list[Tensor]:
    """Each channel's transposed matrix, for which column order is the CSR layout."""
    starts, rows = _to_device(values.device, nonzeros.all_starts(), nonzeros.rows)
    shape = nonzeros.shape[::-1]
    checked = torch.sparse.check_sparse_tensor_invariants.is_enabled()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return [
            torch.sparse_csr_tensor(starts, rows, channel, shape, check_invariants=checked)
            for channel in values.contiguous()
        ]


def _to_device(device: torch.device, *indices: Indices) -> list[Tensor]:
    return [torch.as_tensor(each, dtype=torch.int32, device=device) for each in indices]
