"""Weights as they start. They are drawn on the CPU, so that every device starts alike."""

import numpy as np
import torch
from torch import Tensor

from starcast.data.arrays import Floats


def noise(shape: tuple[int, ...], source: torch.Generator) -> Tensor:
    return torch.empty(shape, dtype=torch.float32).normal_(std=0.01, generator=source)


def rotation(shape: tuple[int, int], source: torch.Generator) -> Tensor:
    return torch.nn.init.orthogonal_(torch.empty(shape, dtype=torch.float32), generator=source)


@torch.no_grad()
def take_over(weights: Tensor, old: Floats) -> None:
    """Go on from older weights. Rows that they lack keep their start."""
    torch.atleast_1d(weights)[: len(np.atleast_1d(old))] = torch.as_tensor(old)
