"""CF-NADE and CF-NSVADE in the papers' symbols, as dense modules. Training never runs them.

A test holds `plain=true` equal to them, in their outputs, their gradients and Adam's steps.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import huber_loss


class CFNade(nn.Module):
    """Each row r has M entries: levels from 1 to K, or 0 where there is no rating."""

    def __init__(self, M: int, K: int, H: int = 500) -> None:
        super().__init__()
        self.W = nn.Parameter(0.01 * torch.randn(M, K, H))
        self.c = nn.Parameter(torch.zeros(H))
        self.V = nn.Parameter(torch.zeros(M, K, H))
        self.b = nn.Parameter(torch.zeros(M, K))
        self.k = torch.arange(1, K + 1)

    def forward(self, r: Tensor) -> Tensor:
        """The logits of every entry's levels, as rows × M × K."""
        shares_weight = (self.k <= r[..., None]).float()
        h = torch.tanh(self.c + torch.einsum("nmk,mkh->nh", shares_weight, self.W))
        s = (self.b + torch.einsum("mkh,nh->nmk", self.V, h)).cumsum(-1)
        return self.top(s)

    def top(self, s: Tensor) -> Tensor:
        return s

    def predict(self, r: Tensor) -> Tensor:
        return (self(r).softmax(-1) * self.k).sum(-1)

    def loss(self, r: Tensor, before: Tensor, lambda_: float, l2: float) -> Tensor:
        """`before` marks the i − 1 ratings of each row that come before its split point i."""
        after = (r > 0) & ~before
        s, level = self(r * before), r[..., None]
        regular = -(s.log_softmax(-1) * (self.k == level)).sum(-1)
        down = (s - s.logcumsumexp(-1)) * (self.k <= level)
        up = (s - s.flip(-1).logcumsumexp(-1).flip(-1)) * (self.k >= level)
        ordinal = -(down + up).sum(-1)
        hybrid = (1 - lambda_) * regular + lambda_ * ordinal
        D, n_after = (r > 0).sum(1), after.sum(1).clamp(min=1)  # D − i + 1
        penalty = self.W.square().sum() + self.V.square().sum()
        return (D / n_after * (hybrid * after).sum(1)).sum() + l2 / 2 * penalty


class CFNsvade(CFNade):
    """With the top layer that `top=threshold` reconstructs."""

    def __init__(self, M: int, K: int, H: int, C: float, epsilon: float, smoothing: float) -> None:
        super().__init__(M, K, H)
        self.C, self.epsilon, self.smoothing = C, epsilon, smoothing

    def top(self, s: Tensor) -> Tensor:
        """Each step b_j + V_j h is a regression on whether the rating reaches level j."""
        targets = torch.where(self.k[1:] <= self.k[:, None], 1, -1)  # K × steps
        errors = s.diff(dim=-1)[..., None, :] - targets
        excess = (errors.abs() - self.epsilon).relu()
        smoothed = huber_loss(excess, 0 * excess, reduction="none", delta=self.smoothing)
        return -self.C / self.smoothing * smoothed.sum(-1)
