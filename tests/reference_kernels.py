"""Reference implementations of the sparse kernels in dense maths, for the tests."""

import torch
from torch import Tensor

from starcast.kernels.sparse.adam import AdamState, AdamStep
from starcast.kernels.sparse.nonzeros import NonZeros
from starcast.kernels.sparse.pytorch import adam_step


def spmm(nonzeros: NonZeros, values: Tensor, weights: Tensor) -> Tensor:
    return torch.einsum("prc,cph->rh", _matrices(nonzeros, values), weights)


def spmm_transposed(nonzeros: NonZeros, values: Tensor, hidden: Tensor) -> Tensor:
    return torch.einsum("prc,rh->cph", _matrices(nonzeros, values), hidden)


def fused_adam_step(
    nonzeros: NonZeros, values: Tensor, hidden: Tensor, state: AdamState, step: AdamStep
) -> None:
    adam_step(spmm_transposed(nonzeros, values, hidden), state, step)


def sddmm(nonzeros: NonZeros, hidden: Tensor, weights: Tensor) -> Tensor:
    return torch.einsum("rh,cph->prc", hidden, weights)[:, *_positions(nonzeros)]


def outer_sum(nonzeros: NonZeros, row_bias: Tensor, column_bias: Tensor) -> Tensor:
    return (row_bias[:, :, None] + column_bias[:, None])[:, *_positions(nonzeros)]


def row_and_column_sums(nonzeros: NonZeros, values: Tensor) -> tuple[Tensor, Tensor]:
    return _matrices(nonzeros, values).sum(2), _matrices(nonzeros, values).sum(1)


def _matrices(nonzeros: NonZeros, values: Tensor) -> Tensor:
    matrices = values.new_zeros(len(values), *nonzeros.shape)
    matrices[:, *_positions(nonzeros)] = values
    return matrices


def _positions(nonzeros: NonZeros) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(nonzeros.rows), torch.from_numpy(nonzeros.column_indices())
