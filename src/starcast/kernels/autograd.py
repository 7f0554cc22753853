"""The sparse layers of a network, differentiable, on the kernels that suit the tensors' device."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from starcast.kernels import cpu, portable
from starcast.kernels.cells import Cells


class ColumnWeights(torch.nn.Parameter):
    """A row of weights for each column, used once in a step, whose gradient is never stored.

    Writing it out and reading it back would take longer than computing it. The backward pass
    leaves `gather`'s arguments here, and the optimiser hands them to `descend`.
    """

    _gradient: tuple[Cells, Tensor, Tensor] | None = None

    def leave_gradient(self, cells: Cells, values: Tensor, hidden: Tensor) -> None:
        assert self._gradient is None, "the optimiser has not taken the last gradient"
        self._gradient = cells, values.detach(), hidden.detach()

    def take_gradient(self) -> tuple[Cells, Tensor, Tensor]:
        gradient, self._gradient = self._gradient, None
        assert gradient is not None, "no backward pass has reached these weights"
        return gradient


def encode(cells: Cells, values: Tensor, weights: Tensor) -> Tensor:
    """For each row, the sum over its cells of the value times the column's weights."""
    return _Encode.apply(cells, values, weights)  # type: ignore[no-untyped-call]


def decode(cells: Cells, hidden: Tensor, weights: Tensor) -> Tensor:
    """For each cell, its row's hidden vector dotted with its column's weights."""
    return _Decode.apply(cells, hidden, weights)  # type: ignore[no-untyped-call]


def add_terms(cells: Cells, of_rows: Tensor, of_columns: Tensor) -> Tensor:
    """For each cell, its row's term plus its column's."""
    return _AddTerms.apply(cells, of_rows, of_columns)  # type: ignore[no-untyped-call]


def kernels_for(tensor: Tensor) -> ModuleType:
    return cpu if tensor.is_cpu else portable


def _to_weights(weights: Tensor, cells: Cells, values: Tensor, hidden: Tensor) -> Tensor | None:
    if isinstance(weights, ColumnWeights):
        weights.leave_gradient(cells, values, hidden)
        return None
    return kernels_for(weights).gather(cells, values, hidden)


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
        return None, to_values, _to_weights(weights, ctx.cells, values, grad)


class _Decode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cells: Cells, hidden: Tensor, weights: Tensor) -> Any:
        ctx.cells = cells
        ctx.save_for_backward(hidden, weights)
        return kernels_for(weights).dots(cells, hidden, weights)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weights = ctx.saved_tensors
        to_hidden = kernels_for(weights).scatter(ctx.cells, grad, weights)
        return None, to_hidden, _to_weights(weights, ctx.cells, grad, hidden)


class _AddTerms(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cells: Cells, of_rows: Tensor, of_columns: Tensor) -> Any:
        ctx.cells = cells
        return kernels_for(of_rows).outer_sum(cells, of_rows, of_columns)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, *kernels_for(grad).margins(ctx.cells, grad)
