"""Adam with betas (0.8, 0.95), and one second moment for each row of weights, not each weight.

That trains as well here, and halves both the optimiser's memory and its memory traffic.
"""

from typing import Generic, NamedTuple, Self, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")

BETA1, BETA2 = 0.8, 0.95  # lower than is usual, since a run has only a few hundred steps
EPSILON = 1e-8


class AdamStep(NamedTuple):
    size: float  # the learning rate, with Adam's bias correction
    l2: float

    @classmethod
    def number(cls, count: int, rate: float, l2: float) -> Self:
        return cls(rate * (1 - BETA2**count) ** 0.5 / (1 - BETA1**count), float(l2))


class AdamState(NamedTuple, Generic[T]):
    """A matrix of weights and its gradient's moments, as tensors or as arrays."""

    weights: T
    mean: T  # the first moment, for each weight
    square: T  # the second, for each row

    @staticmethod
    def of(weights: Tensor) -> "AdamState[Tensor]":
        """A row runs along the last dimension. In a vector, each weight is a row."""
        matrix = weights.detach().view(-1, weights.shape[-1] if weights.ndim > 1 else 1)
        return AdamState(matrix, torch.zeros_like(matrix), matrix.new_zeros(len(matrix)))
