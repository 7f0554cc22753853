"""Ratings as batches of rows, and the dropout that thins them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from starcast.data.arrays import Floats, Indices, Mask
from starcast.errors import StarcastError
from starcast.kernels.cells import Cells, split_rows
from starcast.training.device import to_tensor
from starcast.training.team import Team


@dataclass(frozen=True)
class Batch:
    """Some whole rows. `entries`, `inputs` and `targets` run along the cells."""

    rows: Indices
    lengths: Indices  # of the rows
    cells: Cells
    entries: Indices  # where the cell stands in the ratings
    inputs: Tensor
    targets: Tensor


@dataclass(frozen=True)
class Partition:
    """Rows dealt into batches, once: dealing anew each epoch costs much and gains little.

    Each worker has batches of its own, and a step takes one from every worker.
    """

    members: list[Indices]
    shape: tuple[int, int]
    device: torch.device
    team: Team

    @classmethod
    def deal(
        cls,
        shape: tuple[int, int],
        steps: int,
        rng: np.random.Generator,
        device: torch.device,
        team: Team,
    ) -> Self:
        if shape[0] < team.size:
            raise StarcastError(f"{team.size} workers cannot share {shape[0]} rows. Start fewer.")
        shares = np.array_split(
            rng.permutation(shape[0]), min(steps, shape[0] // team.size) * team.size
        )
        return cls([np.sort(rows) for rows in shares[team.place :: team.size]], shape, device, team)

    def batches(
        self, rows: Indices, columns: Indices, inputs: Floats, targets: Floats | Indices
    ) -> list[Batch]:
        parts = split_rows(rows, columns, self.shape, self.members)
        return [
            Batch(
                members,
                np.bincount(cells.rows, minlength=len(members)),
                cells,
                entries,
                to_tensor(inputs.take(entries, axis=-1), self.device),
                torch.as_tensor(targets.take(entries, axis=-1), device=self.device),
            )
            for members, (cells, entries) in zip(self.members, parts, strict=True)
        ]

    def in_row_order(self, parts: list[Tensor]) -> Tensor:
        """Join all workers' tensors that each have a row for each row of a batch."""
        return self._joined(self.members, parts, self.shape[0], dim=0)

    def in_entry_order(self, batches: list[Batch], parts: list[Tensor], size: int) -> Tensor:
        """Join all workers' tensors of channels × the cells of a batch."""
        return self._joined([batch.entries for batch in batches], parts, size, dim=1)

    def _joined(self, places: list[Indices], parts: list[Tensor], size: int, dim: int) -> Tensor:
        whole = parts[0].new_zeros(*parts[0].shape[:dim], size, *parts[0].shape[dim + 1 :])
        for own, part in zip(places, parts, strict=True):
            whole.index_copy_(dim, torch.as_tensor(own, device=self.device).long(), part)
        return self.team.total(whole)


def survivors(rng: np.random.Generator, size: int, dropout: float) -> Mask:
    """A dropout mask, from 16 random bits each, which is far quicker than drawing floats."""
    draws = rng.bit_generator.random_raw(size // 4 + 1).view(np.uint16)
    return draws[:size] >= int(dropout * 2**16)
