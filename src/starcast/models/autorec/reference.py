"""AutoRec in the paper's symbols, as a dense module. It is for reading, and training never runs it.

A test holds `plain=true` equal to it, in its outputs, its gradients and Adam's steps.
"""

import torch
from torch import Tensor, nn


class AutoRec(nn.Module):
    """Each row r is an item's ratings, or a user's, with 0 where there is none."""

    def __init__(self, d: int, k: int = 500) -> None:
        """A row has d entries, and there are k hidden units."""
        super().__init__()
        self.V = nn.Parameter(0.01 * torch.randn(k, d))
        self.mu = nn.Parameter(torch.zeros(k))
        self.W = nn.Parameter(torch.zeros(d, k))
        self.b = nn.Parameter(torch.zeros(d))

    def forward(self, r: Tensor) -> Tensor:
        """h(r; θ) = f(W · g(V r + μ) + b), with the sigmoid as g and the identity as f."""
        return torch.sigmoid(r @ self.V.T + self.mu) @ self.W.T + self.b

    def loss(self, r: Tensor, lambda_: float) -> Tensor:
        """Σ ‖r − h(r; θ)‖² over the observed entries + λ / 2 × (‖W‖² + ‖V‖²)"""
        is_observed = r > 0
        errors = (r - self(r)) * is_observed
        penalty = self.W.square().sum() + self.V.square().sum()
        return errors.square().sum() + lambda_ / 2 * penalty
