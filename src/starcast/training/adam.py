"""PyTorch's fused Adam, without the optimiser class, whose first use imports a compiler."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim.adam import adam

# A run has only a few hundred steps, so the averages have short memories.
BETAS = (0.8, 0.95)


@dataclass(frozen=True)
class Trained:
    """A tensor to train. Its penalty adds `l2 / 2 × |weights|²` to the loss."""

    weights: Tensor
    rate: float
    l2: float = 0.0


class Adam:
    def __init__(self, trained: Iterable[Trained]) -> None:
        self._slots = [
            (t, torch.zeros_like(t.weights), torch.zeros_like(t.weights), t.weights.new_zeros(()))
            for t in trained
        ]

    @torch.no_grad()
    def step(self, pace: float) -> None:
        """Follow the gradients, at `pace` times each tensor's rate, and clear them."""
        for trained, mean, square, count in self._slots:
            weights = trained.weights
            assert weights.grad is not None
            adam(
                [weights], [weights.grad], [mean], [square], [], [count],
                lr=pace * trained.rate, weight_decay=trained.l2,
                beta1=BETAS[0], beta2=BETAS[1], eps=1e-8,
                fused=True, amsgrad=False, maximize=False,
            )  # fmt: skip
            weights.grad = None
