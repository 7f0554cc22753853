"""The sparsity pattern of a batch of rows, laid out for the kernels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

import numpy as np

from starcast.data.arrays import Indices, Mask
from starcast.kernels.jit import compiled
from starcast.kernels.segments import counting_sort


@dataclass(frozen=True)
class NonZeros:
    """Positions in column order (CSC), so a product streams the weights while the batch is cached.

    Column `columns[j]` holds the non-zeros from `starts[j]` up to `starts[j + 1]`, and non-zero `k`
    lies in row `rows[k]`. Rows ascend within a column, as PyTorch's sparse layouts require. Empty
    columns need not be listed, so memory follows the number of non-zeros.
    """

    shape: tuple[int, int]
    columns: Indices
    starts: Indices
    rows: Indices

    @classmethod
    def at(cls, rows: Indices, columns: Indices, shape: tuple[int, int]) -> tuple[Self, Indices]:
        """The non-zeros at these coordinates, and each one's index in the arguments."""
        counts, order = counting_sort(columns, shape[1])
        filled = np.flatnonzero(counts)
        starts = np.append(0, counts[filled].cumsum())
        return cls(shape, filled, starts, rows[order].astype(np.int32, copy=False)), order

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> tuple[Self, Indices]:
        """One below another, and each non-zero's index among those of the parts, end to end."""
        *firsts, n_rows = accumulate((part.shape[0] for part in parts), initial=0)
        rows = np.concatenate(
            [part.rows + first for part, first in zip(parts, firsts, strict=True)]
        )
        columns = np.concatenate([part.column_indices() for part in parts])
        return cls.at(rows, columns, (n_rows, parts[0].shape[1]))

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, keep: Mask) -> tuple[Self, Indices]:
        """Some of the non-zeros, and each one's index among them all."""
        starts, (rows, kept) = np.zeros_like(self.starts), np.empty((2, len(self)), np.int32)
        _select(self.starts, self.rows, keep, starts, rows, kept)
        return replace(self, starts=starts, rows=rows[: starts[-1]]), kept[: starts[-1]]

    def all_starts(self) -> Indices:
        """`starts`, as it would be were every column listed."""
        if len(self.columns) == self.shape[1]:
            return self.starts
        starts = np.empty(self.shape[1] + 1, np.int64)
        _all_starts(self.columns, self.starts, starts)
        return starts

    def column_indices(self) -> Indices:
        """Each non-zero's column."""
        return self.columns.repeat(np.diff(self.starts))


def split_rows(
    rows: Indices, columns: Indices, shape: tuple[int, int], batches: list[Indices]
) -> Iterator[tuple[NonZeros, Indices]]:
    """`NonZeros.at` for each batch of rows. No row may be in two."""
    batch_of, row_in_batch = np.full((2, shape[0]), len(batches), np.int32)
    for number, batch in enumerate(batches):
        batch_of[batch] = number
        row_in_batch[batch] = np.arange(len(batch))
    counts, order = counting_sort(batch_of[rows], len(batches) + 1)  # the last: rows in no batch
    for batch, own in zip(batches, np.split(order, counts.cumsum()), strict=False):
        batch_shape = len(batch), shape[1]
        nonzeros, sources = NonZeros.at(row_in_batch[rows[own]], columns[own], batch_shape)
        yield nonzeros, own[sources]


@compiled
def _select(
    starts: Indices,
    rows: Indices,
    keep: Mask,
    new_starts: Indices,
    new_rows: Indices,
    kept: Indices,
) -> None:
    n_kept = np.uint64(0)
    for j in range(len(starts) - 1):
        for k in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
            new_rows[n_kept], kept[n_kept] = rows[k], k
            n_kept += np.uint64(keep[k])  # no branch: a random mask would often mispredict
        new_starts[j + 1] = n_kept


@compiled
def _all_starts(columns: Indices, starts: Indices, out: Indices) -> None:
    j = 0
    for column in range(len(out)):
        out[column] = starts[j]
        if j < len(columns) and columns[j] == column:
            j += 1
