"""CF-NADE's costs of each rating, from logits that are levels × ratings."""

from functools import reduce

import torch
from torch import Tensor

DEEPEST = -60.0  # below the highest logit, so that no sum of exponentials underflows


def regular(logits: Tensor, levels: Tensor) -> Tensor:
    """−log p(level)"""
    return -logits.log_softmax(0).gather(0, levels[None])[0]


def ordinal(logits: Tensor, levels: Tensor) -> Tensor:
    """−log of the chance that the levels rank downwards from the given one, on both sides of it.

    −Σ_{j ≤ level} log(e^s_j / Σ_{t ≤ j} e^s_t) − Σ_{j ≥ level} log(e^s_j / Σ_{t ≥ j} e^s_t)
    """
    logits = (logits - logits.detach().amax(0)).clamp(min=DEEPEST)
    weights, at_most = logits.exp(), logits.new_ones(len(logits), len(logits)).triu()
    downwards = ((at_most.T @ weights).log() - logits) * at_most.index_select(1, levels)
    upwards = ((at_most @ weights).log() - logits) * at_most.T.index_select(1, levels)
    return (downwards + upwards).sum(0)


def hybrid(logits: Tensor, levels: Tensor, ordinal_weight: float) -> Tensor:
    shares = {regular: 1 - ordinal_weight, ordinal: ordinal_weight}
    return reduce(
        torch.add, (share * cost(logits, levels) for cost, share in shares.items() if share)
    )
