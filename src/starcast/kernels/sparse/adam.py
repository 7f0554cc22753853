"""Adam (Kingma and Ba, 2015), as published and in a leaner form.

The lean form has lower betas, since a run has only a few hundred steps, and one second moment for
each row of weights. That trains as well here, and halves the optimiser's memory and its traffic.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

USUAL_BETAS, LEAN_BETAS = (0.9, 0.999), (0.8, 0.95)
EPSILON = 1e-8


class AdamStep(NamedTuple):
    """`size` is the learning rate. It and `epsilon` carry Adam's bias correction."""

    size: float
    epsilon: float
    l2: float
    beta1: float
    beta2: float

    @classmethod
    def number(cls, count: int, rate: float, l2: float, lean: bool = True) -> Self:
        beta1, beta2 = LEAN_BETAS if lean else USUAL_BETAS
        root = (1 - beta2**count) ** 0.5
        return cls(rate * root / (1 - beta1**count), EPSILON * root, float(l2), beta1, beta2)


class AdamState[T](NamedTuple):
    """A matrix of weights and its gradient's moments, as tensors or as arrays."""

    weights: T
    mean: T  # the first moment
    square: T  # the second: a single column in the lean form

    @staticmethod
    def of(weights: Tensor, lean: bool = True) -> AdamState[Tensor]:
        """A row runs along the last dimension. In a vector, each weight is a row."""
        matrix = weights.detach().view(-1, weights.shape[-1] if weights.ndim > 1 else 1)
        square = matrix.new_zeros(len(matrix), 1 if lean else matrix.shape[1])
        return AdamState(matrix, torch.zeros_like(matrix), square)
