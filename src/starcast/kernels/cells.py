"""The observed cells of a sparse matrix, laid out for the kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from starcast.data.arrays import Indices, Mask
from starcast.kernels.jit import compiled


@dataclass(frozen=True)
class Cells:
    """Cells in column order, so a product streams the weights once while the batch stays cached.

    Column `columns[j]` holds the cells from `starts[j]` up to `starts[j + 1]`, and cell `k` lies
    in row `rows[k]`. Rows ascend within a column, as PyTorch's sparse layouts require. Empty
    columns need not be listed, so memory follows the number of cells.
    """

    shape: tuple[int, int]
    columns: Indices
    starts: Indices
    rows: Indices

    @classmethod
    def at(cls, rows: Indices, columns: Indices, shape: tuple[int, int]) -> tuple[Self, Indices]:
        """The cells at these positions, and the position that each came from."""
        counts, order = grouped(columns, shape[1])
        filled = counts.nonzero()[0]
        starts = np.concatenate([[0], counts[filled].cumsum()])
        return cls(shape, filled, starts, rows[order].astype(np.int32, copy=False)), order

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, keep: Mask) -> tuple[Self, Indices]:
        """Some of the cells, and the cell that each came from."""
        starts, rows, kept = _select(self.starts, self.rows, keep)
        return replace(self, starts=starts, rows=rows), kept

    def all_starts(self) -> Indices:
        """`starts`, as it would be were every column listed."""
        return _all_starts(self.columns, self.starts, self.shape[1])

    def cell_columns(self) -> Indices:
        return self.columns.repeat(np.diff(self.starts))


def split_rows(
    rows: Indices, columns: Indices, shape: tuple[int, int], batches: list[Indices]
) -> Iterator[tuple[Cells, Indices]]:
    """`Cells.at` for each batch of rows. No row may be in two."""
    batch_of, place_of = np.full((2, shape[0]), len(batches), np.int32)
    for number, batch in enumerate(batches):
        batch_of[batch], place_of[batch] = number, np.arange(len(batch))
    counts, order = grouped(batch_of[rows], len(batches) + 1)
    for batch, mine in zip(batches, np.split(order, counts.cumsum()), strict=False):
        cells, sources = Cells.at(place_of[rows[mine]], columns[mine], (len(batch), shape[1]))
        yield cells, mine[sources]


@compiled
def grouped(keys: Indices, n_keys: int) -> tuple[Indices, Indices]:
    """A stable counting sort: how often each key occurs, and the order that sorts the keys."""
    counts = np.zeros(n_keys, np.int64)
    for key in keys:
        counts[key] += 1
    free = counts.cumsum() - counts
    order = np.empty(len(keys), np.int32)
    for place, key in enumerate(keys):
        order[free[key]] = place
        free[key] += 1
    return counts, order


@compiled
def _select(starts: Indices, rows: Indices, keep: Mask) -> tuple[Indices, Indices, Indices]:
    new_starts, new_rows, places = np.zeros_like(starts), np.empty_like(rows), np.empty_like(rows)
    kept = np.uint64(0)
    for j in range(len(starts) - 1):
        for cell in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
            new_rows[kept], places[kept] = rows[cell], cell
            kept += np.uint64(keep[cell])  # no branch: a random mask would often mispredict
        new_starts[j + 1] = kept
    return new_starts, new_rows[:kept], places[:kept]


@compiled
def _all_starts(columns: Indices, starts: Indices, n_columns: int) -> Indices:
    counts = np.zeros(n_columns + 1, np.int64)
    for j, column in enumerate(columns):
        counts[column + 1] = starts[j + 1] - starts[j]
    return counts.cumsum()
