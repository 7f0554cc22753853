"""Weights as they start. They are drawn on the CPU, so that every device starts alike."""

import torch
from torch import Tensor


def noise(shape: tuple[int, ...], source: torch.Generator) -> Tensor:
    return torch.empty(shape, dtype=torch.float32).normal_(std=0.01, generator=source)


def rotation(shape: tuple[int, int], source: torch.Generator) -> Tensor:
    return torch.nn.init.orthogonal_(torch.empty(shape, dtype=torch.float32), generator=source)
