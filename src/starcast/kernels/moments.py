"""Adam's arithmetic, with one second moment for each row of weights in place of each weight.

That trains as well here, and halves both the optimiser's memory and its traffic.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

# A run has only a few hundred steps, so the averages have short memories.
MEAN_DECAY, SQUARE_DECAY = 0.8, 0.95
EPSILON = 1e-8


class Step(NamedTuple):
    size: float  # the learning rate, corrected for the averages' start at zero
    l2: float

    @classmethod
    def number(cls, count: int, rate: float, l2: float) -> Self:
        return cls(rate * (1 - SQUARE_DECAY**count) ** 0.5 / (1 - MEAN_DECAY**count), float(l2))


@dataclass(frozen=True)
class Moments:
    """A matrix of weights, and the running averages of its gradient."""

    weights: Tensor
    mean: Tensor
    square: Tensor  # one value for each row

    @classmethod
    def of(cls, weights: Tensor) -> Self:
        matrix = weights.detach().view(-1, weights.shape[-1] if weights.ndim > 1 else 1)
        return cls(matrix, torch.zeros_like(matrix), matrix.new_zeros(len(matrix)))


def follow(gradient: Tensor, moments: Moments, step: Step) -> None:
    weights, mean, square = moments.weights, moments.mean, moments.square
    gradient = gradient.reshape(weights.shape).add(weights, alpha=step.l2)
    mean.lerp_(gradient, 1 - MEAN_DECAY)
    square.lerp_(gradient.square().mean(1), 1 - SQUARE_DECAY)
    weights.addcdiv_(mean, square.sqrt()[:, None] + EPSILON, value=-step.size)
