"""The sparse layers of a network, differentiable, on the kernels that suit the tensors' device."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from starcast.data.arrays import Mask
from starcast.kernels import cpu, portable
from starcast.kernels.cells import Cells


class ColumnWeights(torch.nn.Parameter):
    """Weights for each column, used once in a step, whose gradient is never stored.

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
    """For each row, the sum over its cells and channels of the value times the column's weights."""
    return _Encode.apply(cells, values, weights)  # type: ignore[no-untyped-call]


def decode(cells: Cells, hidden: Tensor, weights: Tensor) -> Tensor:
    """For each channel and cell, its row's hidden vector dotted with its column's weights."""
    return _Decode.apply(cells, hidden, weights)  # type: ignore[no-untyped-call]


def add_terms(cells: Cells, of_rows: Tensor, of_columns: Tensor) -> Tensor:
    """For each channel and cell, its row's term plus its column's."""
    return _AddTerms.apply(cells, of_rows, of_columns)  # type: ignore[no-untyped-call]


def output_layer(
    cells: Cells, hidden: Tensor, weights: Tensor, of_rows: Tensor, of_columns: Tensor
) -> Tensor:
    return decode(cells, hidden, weights) + add_terms(cells, of_rows, of_columns)


def squared_error(
    cells: Cells,
    hidden: Tensor,
    weights: Tensor,
    of_rows: Tensor,
    of_columns: Tensor,
    targets: Tensor,
    importance: Tensor,
    kinds: Mask,
    activation: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The weighted squared error of `output_layer`, and the plain errors' `margins`.

    There is one channel. A cell has the weight `importance[its row, its kind]`. `of_columns` gets
    no gradient.
    """
    layer = hidden, weights, of_rows, of_columns.detach()
    if activation is None and hasattr(kernels_for(weights), "squared_error"):
        return _SquaredError.apply(cells, *layer, targets, importance, kinds)  # type: ignore[no-untyped-call]
    linear = output_layer(cells, *layer)
    errors = targets - (activation(linear) if activation else linear)
    places = torch.as_tensor(2 * cells.rows + kinds, device=errors.device)
    loss = errors.square().ravel() @ importance.ravel().index_select(0, places)
    by_row, by_column = kernels_for(errors).margins(cells, errors.detach())
    return loss, by_row, by_column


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


class _SquaredError(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cells: Cells, hidden: Tensor, weights: Tensor, *rest: Any) -> Any:
        loss, of_rows, of_columns, *slopes = kernels_for(weights).squared_error(
            cells, hidden, weights, *rest
        )
        ctx.cells = cells
        ctx.save_for_backward(hidden, weights, *slopes)
        ctx.mark_non_differentiable(of_rows, of_columns)
        return loss, of_rows, of_columns

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weights, to_cells, to_hidden, to_rows = ctx.saved_tensors
        if grad != 1:
            to_cells, to_hidden, to_rows = grad * to_cells, grad * to_hidden, grad * to_rows
        to_weights = _to_weights(weights, ctx.cells, to_cells, hidden)
        return None, to_hidden, to_weights, to_rows, None, None, None, None
