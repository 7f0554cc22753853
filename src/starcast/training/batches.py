"""Ratings as batches of rows, and the dropout that thins them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from starcast.data.ratings import Floats, Indices, Mask
from starcast.kernels.cells import Cells, split_rows
from starcast.training.hardware import pick, to_tensor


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
    """Rows dealt into batches, once: dealing anew each epoch costs much and gains little."""

    members: list[Indices]
    n_columns: int
    device: torch.device

    @classmethod
    def deal(
        cls, shape: tuple[int, int], n_batches: int, rng: np.random.Generator, device: torch.device
    ) -> Self:
        shares = np.array_split(rng.permutation(shape[0]), n_batches)
        return cls([np.sort(rows) for rows in shares], shape[1], device)

    def batches(
        self, rows: Indices, columns: Indices, inputs: Floats, targets: Floats | Indices
    ) -> list[Batch]:
        parts = split_rows(rows, columns, self.n_columns, self.members)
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
        """Join tensors that each have a row for each row of a batch."""
        return pick(torch.cat(parts), np.concatenate(self.members).argsort(), dim=0)


def in_entry_order(batches: list[Batch], parts: list[Tensor]) -> Tensor:
    """Join tensors that each run along the cells of a batch."""
    entries = np.concatenate([batch.entries for batch in batches])
    order = np.empty_like(entries)
    order[entries] = np.arange(len(entries))
    return pick(torch.cat(parts, dim=-1), order)


def survivors(rng: np.random.Generator, size: int, dropout: float) -> Mask:
    """A dropout mask, from 16 random bits each, which is far quicker than drawing floats."""
    draws = rng.bit_generator.random_raw(size // 4 + 1).view(np.uint16)
    return draws[:size] >= int(dropout * 2**16)
