"""The optimisers, and the weights' initialisers, which draw on the CPU so that devices agree."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from starcast.data.arrays import Arrays, Floats
from starcast.data.layouts import Layout, Layouts
from starcast.data.workers import SINGLE_PROCESS, ProcessGroup
from starcast.kernels.sparse.adam import AdamState, AdamStep
from starcast.kernels.sparse.autograd import ColumnWeights, backend_for
from starcast.kernels.sparse.nonzeros import NonZeros
from starcast.training.device import fast_float, to_array, to_tensor

# Factors on the rate and l2 of a deep network's inner layers. The full penalty would zero them.
INNER_RATE, INNER_L2 = 0.1, 0.001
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
            if isinstance(weights, ColumnWeights):
                backend.fused_adam_step(*self._of_all_batches(weights), state, step)
            else:
                assert weights.grad is not None, "no backward pass has reached these weights"
                backend.adam_step(weights.grad, state, step)
                weights.grad = None

    def _of_all_batches(self, weights: ColumnWeights) -> tuple[NonZeros, Tensor, Tensor]:
        """The gradient's factors, with a row for each row of any worker's batch.

        They are smaller than their product, which each worker then takes for itself. This is
        sufficient factor broadcasting (Xie et al., 2016).
        """
        nonzeros, values, hidden = weights.take_gradient()
        if self._group.size == 1:
            return nonzeros, values, hidden
        gathered = self._group.gather((nonzeros, to_array(values), to_array(hidden)))
        patterns, all_values, all_hidden = zip(*gathered, strict=True)
        nonzeros, order = NonZeros.stacked(patterns)
        values = to_tensor(np.hstack(all_values).take(order, axis=1), weights.device)
        return nonzeros, values, to_tensor(np.vstack(all_hidden), weights.device)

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

    def step(self, places: Tensor, gradient: Tensor, lr_factor: float) -> None:
        """Along the gradient of some distinct rows."""
        squares = self.squares.index_select(0, places) + gradient.square().mean(1, keepdim=True)
        self.squares.index_copy_(0, places, squares)
        rows = self.table.index_select(0, places)
        rows.addcmul_(gradient, (squares + 1e-18).rsqrt(), value=-self.rate * lr_factor)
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
