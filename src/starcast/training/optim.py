"""The optimiser, and the weights' initialisers, which draw on the CPU so that all devices agree."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from starcast.data.arrays import Arrays, Floats
from starcast.kernels.sparse.adam import AdamState, AdamStep
from starcast.kernels.sparse.autograd import ColumnWeights, backend_for
from starcast.training.device import to_array
from starcast.training.distributed import SINGLE_PROCESS, ProcessGroup

# Factors on the rate and l2 of a deep network's inner layers. The full penalty would zero them.
INNER_RATE, INNER_L2 = 0.1, 0.001


@dataclass(frozen=True)
class Trainable:
    """A tensor to train, and its learning rate. Its penalty in the loss is l2 / 2 × |weights|²."""

    weights: Tensor
    rate: float
    l2: float = 0.0


class Adam:
    """Adam with betas (0.8, 0.95), and one second moment for each row of weights."""

    def __init__(self, trained: Iterable[Trainable], group: ProcessGroup = SINGLE_PROCESS) -> None:
        self._states = [(each, AdamState.of(each.weights)) for each in trained]
        self._group = group
        self.count = 0

    def step(self, lr_factor: float) -> None:
        """Step along the workers' summed gradients, at lr_factor × each rate, and clear them."""
        self.count += 1
        for trainable, state in self._states:
            weights = trainable.weights
            backend = backend_for(weights)
            step = AdamStep.number(self.count, lr_factor * trainable.rate, trainable.l2)
            if isinstance(weights, ColumnWeights):
                if self._group.size == 1:
                    backend.fused_adam_step(*weights.take_gradient(), state, step)
                    continue
                weights.grad = backend.spmm_transposed(*weights.take_gradient())
            assert weights.grad is not None
            backend.adam_step(self._group.all_reduce(weights.grad), state, step)
            weights.grad = None

    def arrays(self) -> Arrays:
        arrays: Arrays = {"count": np.array(self.count)}
        for number, (_, state) in enumerate(self._states):
            arrays[f"mean.{number}"] = to_array(state.mean)
            arrays[f"square.{number}"] = to_array(state.square)
        return arrays

    def restore(self, arrays: Arrays) -> None:
        self.count = arrays["count"].item()
        for number, (_, state) in enumerate(self._states):
            warm_start(state.mean, arrays[f"mean.{number}"])
            warm_start(state.square, arrays[f"square.{number}"])


def normal_init(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.empty(shape, dtype=torch.float32).normal_(std=0.01, generator=generator)


def orthogonal_init(shape: tuple[int, int], generator: torch.Generator) -> Tensor:
    return torch.nn.init.orthogonal_(torch.empty(shape, dtype=torch.float32), generator=generator)


@torch.no_grad()
def warm_start(weights: Tensor, old: Floats) -> None:
    """Copy older weights in. Rows that they lack keep their initial values."""
    torch.atleast_1d(weights)[: len(np.atleast_1d(old))] = torch.as_tensor(old)
