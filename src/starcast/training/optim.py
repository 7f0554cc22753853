"""The optimisers, and the weights' initialisers, which draw on the CPU so that devices agree."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from starcast.data.arrays import Arrays, Floats, slices
from starcast.data.layouts import Layout, Layouts
from starcast.data.workers import SINGLE_PROCESS, ProcessGroup
from starcast.kernels.sparse.adam import AdamState, AdamStep
from starcast.kernels.sparse.autograd import ColumnWeights, backend_for
from starcast.training.device import fast_float, to_array

# Factors on the rate and l2 of a deep network's inner layers. The full penalty would zero them.
INNER_RATE, INNER_L2 = 0.1, 0.001
GRADIENT_CHUNK = 2**21  # floats in a message: more take memory, and fewer take time
MOSTLY_TOUCHED = 0.7  # of the columns: picking out more takes longer than sending them all
MUON_MOMENTUM, MUON_ITERATIONS, MUON_POLYNOMIAL = 0.9, 4, (3.4445, -4.775, 2.0315)


@dataclass(frozen=True)
class Trainable:
    """A tensor to train, and its learning rate. Its penalty in the loss is l2 / 2 × |weights|²."""

    weights: Tensor
    rate: float
    l2: float = 0.0
    layout: Layout | None = None  # of one that belongs to this worker's users, and is not shared


class Adam:
    """Adam, with the L2 penalty in the gradient. `kernels/sparse/adam.py` has the `lean` form."""

    def __init__(
        self, trained: Iterable[Trainable], group: ProcessGroup = SINGLE_PROCESS, lean: bool = True
    ) -> None:
        self._states = [(each, AdamState.of(each.weights, lean)) for each in trained]
        self._shared = [
            each.weights
            for each, _ in self._states
            if not each.layout and not isinstance(each.weights, ColumnWeights)
        ]
        self._lean = lean
        self._group = group
        self.count = 0

    def step(self, lr_factor: float) -> None:
        """Step along the workers' summed gradients, at lr_factor × each rate, and clear them."""
        self.count += 1
        self._group.all_reduce_together([each.grad for each in self._shared])
        for trainable, state in self._states:
            weights = trainable.weights
            backend = backend_for(weights)
            step = AdamStep.number(self.count, lr_factor * trainable.rate, trainable.l2, self._lean)
            if not isinstance(weights, ColumnWeights):
                backend.adam_step(weights.grad, state, step)
                weights.grad = None
            elif self._group.size == 1:
                backend.fused_adam_step(*weights.take_gradient(), state, step)
            else:
                self._step_columns(weights, state, step)

    def _step_columns(
        self, weights: ColumnWeights, state: AdamState[Tensor], step: AdamStep
    ) -> None:
        """The workers sum the gradients of the columns that any of their batches has."""
        nonzeros, values, hidden = weights.take_gradient()
        backend, n_channels = backend_for(weights), len(values)
        n_batches = np.zeros(len(weights), np.int32)
        n_batches[nonzeros.columns[np.diff(nonzeros.starts) > 0]] = 1
        is_touched = self._group.sum(n_batches) > 0
        for chunk in slices(len(weights), GRADIENT_CHUNK // weights[0].numel() + 1):
            own, entries = nonzeros.of_columns(chunk)
            gradient = backend.spmm_transposed(own, values[:, entries], hidden)
            if is_touched[chunk].mean() > MOSTLY_TOUCHED:
                gradient = self._group.all_reduce(gradient)
            elif is_touched[chunk].any():
                touched = torch.as_tensor(is_touched[chunk].nonzero()[0], device=hidden.device)
                gradient[touched] = self._group.all_reduce(gradient[touched])
            rows = slice(chunk.start * n_channels, chunk.stop * n_channels)
            backend.adam_step(gradient, AdamState(*(each[rows] for each in state)), step)

    def arrays(self) -> Arrays:
        arrays: Arrays = {"count": np.array(self.count)}
        for number, (_, state) in enumerate(self._states):
            arrays[f"mean.{number}"] = to_array(state.mean)
            arrays[f"square.{number}"] = to_array(state.square)
        return arrays

    def layouts(self) -> Layouts:
        return {
            f"{moment}.{number}": trainable.layout
            for number, (trainable, _) in enumerate(self._states)
            for moment in ("mean", "square")
            if trainable.layout
        }

    def restore(self, arrays: Arrays) -> None:
        self.count = arrays["count"].item()
        for number, (_, state) in enumerate(self._states):
            warm_start(state.mean, arrays[f"mean.{number}"])
            warm_start(state.square, arrays[f"square.{number}"])


class Muon:
    """Muon (Jordan et al., 2024): momentum, orthogonalised by a Newton-Schulz iteration.

    The matrices must have one shape, or its transpose, so that they can be taken together.
    """

    def __init__(self, matrices: list[Tensor], rate: float) -> None:
        self.matrices, self.rate = matrices, rate
        self.means = torch.zeros_like(torch.stack([_wide(each.detach()) for each in matrices]))

    @torch.no_grad()
    def step(self, lr_factor: float) -> None:
        gradients = torch.stack([_wide(each.grad) for each in self.matrices])
        self.means.lerp_(gradients, 1 - MUON_MOMENTUM)
        x = gradients.lerp_(self.means, MUON_MOMENTUM)  # Nesterov's
        x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(fast_float(x.device))
        a, b, c = MUON_POLYNOMIAL
        for _ in range(MUON_ITERATIONS):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        for matrix, direction in zip(self.matrices, x, strict=True):
            _wide(matrix).sub_(direction, alpha=self.rate * lr_factor)
            matrix.grad = None

    def arrays(self) -> Arrays:
        return {"means": to_array(self.means)}

    def restore(self, arrays: Arrays) -> None:
        warm_start(self.means, arrays["means"])


def _wide(matrix: Any) -> Tensor:
    return matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T


class RowAdagrad:
    """Adagrad for a table of which each step uses a few rows. A row has one sum of squares."""

    def __init__(self, table: Tensor, rate: float) -> None:
        self.table, self.rate = table, rate
        self.squares = table.new_zeros(len(table), 1)

    def rows(self, places: Tensor) -> Tensor:
        """A copy of some distinct rows, to compute with and then give to `step`."""
        return self.table.index_select(0, places).requires_grad_()

    @torch.no_grad()
    def step(self, places: Tensor, rows: Tensor, lr_factor: float) -> None:
        assert rows.grad is not None
        squares = self.squares.index_select(0, places) + rows.grad.square().mean(1, keepdim=True)
        self.squares.index_copy_(0, places, squares)
        rows.addcmul_(rows.grad, (squares + 1e-18).rsqrt(), value=-self.rate * lr_factor)
        self.table.index_copy_(0, places, rows)


def tree_map(function: Callable[..., Any], *trees: Any) -> Any:
    """Apply a function to the matching arrays of nested dataclasses and lists, as JAX's does."""
    if any(tree is None for tree in trees):
        return None
    if isinstance(trees[0], list):
        return [tree_map(function, *parts) for parts in zip(*trees, strict=True)]
    if is_dataclass(type(trees[0])):
        fields = {name: [getattr(tree, name) for tree in trees] for name in vars(trees[0])}
        mapped = {name: tree_map(function, *parts) for name, parts in fields.items()}
        return replace(trees[0], **mapped)
    return function(*trees)


def normal_init(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.empty(shape, dtype=torch.float32).normal_(std=0.01, generator=generator)


def orthogonal_init(shape: tuple[int, int], generator: torch.Generator) -> Tensor:
    return torch.nn.init.orthogonal_(torch.empty(shape, dtype=torch.float32), generator=generator)


@torch.no_grad()
def warm_start(weights: Tensor, old: Floats) -> None:
    """Copy older weights in. Rows that they lack keep their initial values."""
    torch.atleast_1d(weights)[: len(np.atleast_1d(old))] = torch.as_tensor(old)
