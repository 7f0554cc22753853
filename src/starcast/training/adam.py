"""The optimiser."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from starcast.data.arrays import Arrays
from starcast.kernels.autograd import ColumnWeights, kernels_for
from starcast.kernels.moments import Moments, Step
from starcast.training.device import to_array
from starcast.training.starts import take_over
from starcast.training.team import ALONE, Team

# A deep network's inner layers, beside its outer ones. The full penalty would empty the code.
INNER_RATE, INNER_L2 = 0.1, 0.001


@dataclass(frozen=True)
class Trainable:
    """A tensor to train. Its penalty adds `l2 / 2 × |weights|²` to the loss."""

    weights: Tensor
    rate: float
    l2: float = 0.0


class Adam:
    def __init__(self, trained: Iterable[Trainable], team: Team = ALONE) -> None:
        self._slots = [(each, Moments.of(each.weights)) for each in trained]
        self.count, self._team = 0, team

    def step(self, pace: float) -> None:
        """Follow the workers' gradients, at `pace` times each tensor's rate, and clear them."""
        self.count += 1
        for trained, moments in self._slots:
            weights, kernels = trained.weights, kernels_for(trained.weights)
            step = Step.number(self.count, pace * trained.rate, trained.l2)
            if isinstance(weights, ColumnWeights):
                if self._team.size == 1:
                    kernels.descend(*weights.take_gradient(), moments, step)
                    continue
                weights.grad = kernels.gather(*weights.take_gradient())
            assert weights.grad is not None
            kernels.follow(self._team.total(weights.grad), moments, step)
            weights.grad = None

    def arrays(self) -> Arrays:
        averages = {name: to_array(tensor) for name, tensor in self._averages().items()}
        return averages | {"count": np.array(self.count)}

    def restore(self, arrays: Arrays) -> None:
        self.count = arrays["count"].item()
        for name, tensor in self._averages().items():
            take_over(tensor, arrays[name])

    def _averages(self) -> dict[str, Tensor]:
        return {
            f"{name}.{number}": getattr(moments, name)
            for number, (_, moments) in enumerate(self._slots)
            for name in ("mean", "square")
        }
