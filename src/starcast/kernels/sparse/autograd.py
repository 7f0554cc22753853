"""The sparse layers of a network, differentiable, on the backend that suits the tensors' device."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from starcast.data.arrays import Mask
from starcast.kernels.sparse import cpu, pytorch
from starcast.kernels.sparse.nonzeros import NonZeros


class ColumnWeights(torch.nn.Parameter):
    """Weights for each column, used once in a step, whose gradient is never stored.

    Writing it out and reading it back would take longer than computing it. The backward pass leaves
    the arguments of `spmm_transposed` here, and the optimiser hands them to `fused_adam_step`.
    """

    _gradient: tuple[NonZeros, Tensor, Tensor] | None = None

    def defer_gradient(self, nonzeros: NonZeros, values: Tensor, hidden: Tensor) -> None:
        assert self._gradient is None, "the optimiser has not taken the last gradient"
        self._gradient = nonzeros, values.detach(), hidden.detach()

    def take_gradient(self) -> tuple[NonZeros, Tensor, Tensor]:
        gradient, self._gradient = self._gradient, None
        assert gradient is not None, "no backward pass has reached these weights"
        return gradient


def backend_for(tensor: Tensor) -> ModuleType:
    return cpu if tensor.is_cpu else pytorch


def encode(nonzeros: NonZeros, values: Tensor, weights: Tensor) -> Tensor:
    """SpMM: for each row, the sum over its non-zeros and channels of value × column's weights."""
    return _Spmm.apply(nonzeros, values, weights)


def decode(nonzeros: NonZeros, hidden: Tensor, weights: Tensor) -> Tensor:
    """SDDMM: for each channel and non-zero, its row's hidden vector · its column's weights."""
    return _Sddmm.apply(nonzeros, hidden, weights)


def add_biases(nonzeros: NonZeros, row_bias: Tensor, column_bias: Tensor) -> Tensor:
    """For each channel and non-zero, its row's bias plus its column's."""
    return _OuterSum.apply(nonzeros, row_bias, column_bias)


def output_layer(
    nonzeros: NonZeros, hidden: Tensor, weights: Tensor, row_bias: Tensor, column_bias: Tensor
) -> Tensor:
    return decode(nonzeros, hidden, weights) + add_biases(nonzeros, row_bias, column_bias)


def squared_error(
    nonzeros: NonZeros,
    hidden: Tensor,
    weights: Tensor,
    row_bias: Tensor,
    column_bias: Tensor,
    targets: Tensor,
    importance: Tensor,
    kinds: Mask,
    activation: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The weighted squared error of `output_layer`, and the plain errors' row and column sums.

    There is one channel. A non-zero has the weight `importance[its row, its kind]`, and `kinds`
    tells kept inputs from dropped ones. `column_bias` gets no gradient.
    """
    backend = backend_for(weights)
    layer = nonzeros, hidden, weights, row_bias, column_bias.detach()
    if activation is None and hasattr(backend, "squared_error"):
        return _FusedSquaredError.apply(*layer, targets, importance, kinds)
    linear = output_layer(*layer)
    errors = targets - (activation(linear) if activation else linear)
    indices = torch.as_tensor(2 * nonzeros.rows + kinds, device=errors.device)
    loss = errors.square().ravel() @ importance.ravel().index_select(0, indices)
    row_errors, column_errors = backend.row_and_column_sums(nonzeros, errors.detach())
    return loss, row_errors, column_errors


def _grad_weights(weights: Tensor, nonzeros: NonZeros, values: Tensor, hidden: Tensor) -> Any:
    """The gradient of a product's weights, or None where it is deferred to the optimiser."""
    if isinstance(weights, ColumnWeights):
        weights.defer_gradient(nonzeros, values, hidden)
        return None
    return backend_for(weights).spmm_transposed(nonzeros, values, hidden)


class _Spmm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, nonzeros: NonZeros, values: Tensor, weights: Tensor) -> Any:
        ctx.nonzeros = nonzeros
        ctx.save_for_backward(values, weights)
        return backend_for(weights).spmm(nonzeros, values, weights)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        values, weights = ctx.saved_tensors
        sddmm = backend_for(weights).sddmm
        grad_values = sddmm(ctx.nonzeros, grad, weights) if ctx.needs_input_grad[1] else None
        return None, grad_values, _grad_weights(weights, ctx.nonzeros, values, grad)


class _Sddmm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, nonzeros: NonZeros, hidden: Tensor, weights: Tensor) -> Any:
        ctx.nonzeros = nonzeros
        ctx.save_for_backward(hidden, weights)
        return backend_for(weights).sddmm(nonzeros, hidden, weights)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weights = ctx.saved_tensors
        grad_hidden = backend_for(weights).spmm(ctx.nonzeros, grad, weights)
        return None, grad_hidden, _grad_weights(weights, ctx.nonzeros, grad, hidden)


class _OuterSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, nonzeros: NonZeros, row_bias: Tensor, column_bias: Tensor) -> Any:
        ctx.nonzeros = nonzeros
        return backend_for(row_bias).outer_sum(nonzeros, row_bias, column_bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, *backend_for(grad).row_and_column_sums(ctx.nonzeros, grad)


class _FusedSquaredError(torch.autograd.Function):
    """The forward pass finds the gradients too, while the weights are in cache."""

    @staticmethod
    def forward(ctx: Any, nonzeros: NonZeros, hidden: Tensor, weights: Tensor, *rest: Any) -> Any:
        loss, error_sums, grads = cpu.squared_error(nonzeros, hidden, weights, *rest)
        ctx.nonzeros = nonzeros
        ctx.save_for_backward(hidden, weights, *grads)
        ctx.mark_non_differentiable(*error_sums)
        return loss, *error_sums

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weights, *grads = ctx.saved_tensors
        if grad != 1:
            grads = [grad * each for each in grads]
        grad_outputs, grad_hidden, grad_row_bias = grads
        grad_weights = _grad_weights(weights, ctx.nonzeros, grad_outputs, hidden)
        return None, grad_hidden, grad_weights, grad_row_bias, None, None, None, None
