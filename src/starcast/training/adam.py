"""The optimiser."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor

from starcast.kernels.autograd import ColumnWeights, kernels_for
from starcast.kernels.moments import Moments, Step

# A deep network's inner layers, beside its outer ones. The full penalty would empty the code.
INNER_RATE, INNER_L2 = 0.1, 0.001


@dataclass(frozen=True)
class Trainable:
    """A tensor to train. Its penalty adds `l2 / 2 × |weights|²` to the loss."""

    weights: Tensor
    rate: float
    l2: float = 0.0


class Adam:
    def __init__(self, trained: Iterable[Trainable]) -> None:
        self._slots = [(each, Moments.of(each.weights)) for each in trained]
        self._count = 0

    def step(self, pace: float) -> None:
        """Follow the gradients, at `pace` times each tensor's rate, and clear them."""
        self._count += 1
        for trained, moments in self._slots:
            weights, step = (
                trained.weights,
                Step.number(self._count, pace * trained.rate, trained.l2),
            )
            if isinstance(weights, ColumnWeights):
                kernels_for(weights).descend(*weights.take_gradient(), moments, step)
            else:
                assert weights.grad is not None
                kernels_for(weights).follow(weights.grad, moments, step)
                weights.grad = None
