"""The sparse layers of a network, differentiable, on the kernels that suit the tensors' device."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from starcast.kernels import cpu, portable
from starcast.kernels.cells import Cells


def encode(cells: Cells, values: Tensor, weights: Tensor) -> Tensor:
    """For each row, the sum over its cells of the value times the column's weights."""
    return _Encode.apply(cells, values, weights)  # type: ignore[no-untyped-call]


def decode(cells: Cells, hidden: Tensor, weights: Tensor) -> Tensor:
    """For each cell, its row's hidden vector dotted with its column's weights."""
    return _Decode.apply(cells, hidden, weights)  # type: ignore[no-untyped-call]


def kernels_for(tensor: Tensor) -> ModuleType:
    return cpu if tensor.is_cpu else portable


class _Encode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cells: Cells, values: Tensor, weights: Tensor) -> Any:
        ctx.cells = cells
        ctx.save_for_backward(values, weights)
        return kernels_for(weights).scatter(cells, values, weights)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        values, weights = ctx.saved_tensors
        kernels = kernels_for(weights)
        to_values = kernels.dots(ctx.cells, grad, weights) if ctx.needs_input_grad[1] else None
        return None, to_values, kernels.gather(ctx.cells, values, grad)


class _Decode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cells: Cells, hidden: Tensor, weights: Tensor) -> Any:
        ctx.cells = cells
        ctx.save_for_backward(hidden, weights)
        return kernels_for(weights).dots(cells, hidden, weights)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weights = ctx.saved_tensors
        kernels = kernels_for(weights)
        to_hidden = kernels.scatter(ctx.cells, grad, weights)
        return None, to_hidden, kernels.gather(ctx.cells, grad, hidden)
