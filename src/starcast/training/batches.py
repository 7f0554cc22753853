"""Ratings as batches of rows, and dropout masks."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from starcast.data.arrays import Floats, Indices, Mask
from starcast.data.workers import ProcessGroup
from starcast.kernels.sparse.nonzeros import NonZeros, split_rows
from starcast.training.device import to_tensor


@dataclass(frozen=True)
class Batch:
    """Some whole rows. `entries`, `inputs` and `targets` run along the non-zeros."""

    rows: Indices
    lengths: Indices  # of the rows
    nonzeros: NonZeros
    entries: Indices  # each non-zero's index in the ratings
    inputs: Tensor
    targets: Tensor


@dataclass(frozen=True)
class Partition:
    """Rows split into batches, once: reshuffling them each epoch costs much and gains little.

    Each worker has batches of its own users, and a step takes one from every worker.
    """

    members: list[Indices]  # the rows of each of this worker's batches
    shape: tuple[int, int]
    device: torch.device

    @classmethod
    def at_random(
        cls,
        shape: tuple[int, int],
        batch_size: int,
        rng: np.random.Generator,
        device: torch.device,
        group: ProcessGroup,
    ) -> Self:
        n_rows = group.gather(shape[0])
        steps = min(math.ceil(sum(n_rows) / batch_size), *n_rows)
        batches = np.array_split(group.worker_rng(rng).permutation(shape[0]), steps)
        return cls([np.sort(rows) for rows in batches], shape, device)

    def batches(
        self, rows: Indices, columns: Indices, inputs: Floats, targets: Floats | Indices
    ) -> list[Batch]:
        parts = split_rows(rows, columns, self.shape, self.members)
        return [
            Batch(
                members,
                np.bincount(nonzeros.rows, minlength=len(members)),
                nonzeros,
                entries,
                to_tensor(inputs.take(entries, axis=-1), self.device),
                torch.as_tensor(targets.take(entries, axis=-1), device=self.device),
            )
            for members, (nonzeros, entries) in zip(self.members, parts, strict=True)
        ]

    def in_row_order(self, parts: list[Tensor]) -> Tensor:
        """Join tensors that each have a row for each row of a batch."""
        return self._joined(self.members, parts, self.shape[0], dim=0)

    def in_entry_order(self, batches: list[Batch], parts: list[Tensor], size: int) -> Tensor:
        """Join tensors of channels × the non-zeros of a batch."""
        return self._joined([batch.entries for batch in batches], parts, size, dim=1)

    def _joined(self, indices: list[Indices], parts: list[Tensor], size: int, dim: int) -> Tensor:
        whole = parts[0].new_zeros(*parts[0].shape[:dim], size, *parts[0].shape[dim + 1 :])
        for own, part in zip(indices, parts, strict=True):
            whole.index_copy_(dim, torch.as_tensor(own, device=self.device).long(), part)
        return whole


def dropout_mask(rng: np.random.Generator, size: int, dropout: float) -> Mask:
    """True where a value is kept. 16 random bits for each is far quicker than drawing floats."""
    draws = rng.bit_generator.random_raw(size // 4 + 1).view(np.uint16)
    return draws[:size] >= int(dropout * 2**16)
