"""Linear scorers on a GPU, for lists in bulk. Their scores come back to the CPU."""

from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
import torch

from starcast.data.arrays import Floats
from starcast.data.query import Query
from starcast.ranking.base import FittedScorer, LinearScorer
from starcast.training.device import gpu_memory_guard


@dataclass(frozen=True)
class OnDevice(FittedScorer):
    transposed_factors: list[torch.Tensor]

    def score(self, query: Query) -> Floats:
        with gpu_memory_guard():
            scores = _transposed(query.history.matrix(), self.transposed_factors[0].device)
            scores = scores.to_dense()
            for factor in self.transposed_factors:
                scores = factor @ scores
            return scores.T.contiguous().cpu().numpy()


def on_device(scorer: Any, device: torch.device) -> Any:
    """The scorer, with its linear weights and those of its parts moved to the device."""
    if isinstance(scorer, LinearScorer):
        with gpu_memory_guard():
            return OnDevice([_transposed(factor, device) for factor in scorer.factors()])
    if isinstance(scorer, FittedScorer) and is_dataclass(scorer):
        parts = {
            each.name: on_device(getattr(scorer, each.name), device) for each in fields(scorer)
        }
        return replace(scorer, **parts)
    return scorer


def _transposed(matrix: Any, device: torch.device) -> torch.Tensor:
    if isinstance(matrix, np.ndarray):
        return torch.as_tensor(matrix.T, dtype=torch.float32, device=device)
    cells = matrix.T.tocoo()
    tensor = torch.sparse_coo_tensor(
        torch.as_tensor(np.stack(cells.coords)),
        cells.data,
        cells.shape,
        dtype=torch.float32,
        check_invariants=True,
    )
    return tensor.to(device).coalesce()
