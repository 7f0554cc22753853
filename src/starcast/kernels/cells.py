"""The observed cells of a sparse matrix, laid out for the kernels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from starcast.data.ratings import Indices, Mask
from starcast.kernels.jit import compiled


@dataclass(frozen=True)
class Cells:
    """Cells in column order, so a product streams the weights once while the batch stays cached.

    Cell `k` lies at `rows[k]`, `columns[k]`, and came from entry `entries[k]` of the ratings.
    """

    shape: tuple[int, int]
    rows: Indices
    columns: Indices
    entries: Indices

    @classmethod
    def at(cls, rows: Indices, columns: Indices, shape: tuple[int, int]) -> Self:
        entries = np.arange(len(rows), dtype=np.int32)
        return cls(shape, *_sort(columns, _starts(columns, shape[1]), rows, columns, entries))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def starts(self) -> Indices:
        """Column `c` holds the cells from `starts[c]` up to `starts[c + 1]`."""
        return _starts(self.columns, self.shape[1])

    def where(self, keep: Mask) -> "Cells":
        return Cells(self.shape, *_select(keep, self.rows, self.columns, self.entries))

    def batches(self, batches: list[Indices]) -> Iterator["Cells"]:
        """The cells of each batch of rows. Every row must be in exactly one batch."""
        batch_of, place_of = np.empty((2, self.shape[0]), np.int32)
        for number, rows in enumerate(batches):
            batch_of[rows], place_of[rows] = number, np.arange(len(rows))
        keys = _look_up(batch_of, self.rows)
        starts = _starts(keys, len(batches))
        parts = _sort(keys, starts, _look_up(place_of, self.rows), self.columns, self.entries)
        for rows, start, end in zip(batches, starts, starts[1:], strict=False):
            yield Cells((len(rows), self.shape[1]), *(part[start:end] for part in parts))


# Indices are cast to unsigned, which spares Numba's check for negative ones.


@compiled
def _look_up(table: Indices, keys: Indices) -> Indices:
    found = np.empty_like(keys)
    for k, key in enumerate(keys):
        found[k] = table[np.uint32(key)]
    return found


@compiled
def _starts(keys: Indices, n_keys: int) -> Indices:
    """Where each key would start, were they sorted."""
    counts = np.zeros(n_keys + 1, np.int64)
    for key in keys:
        counts[np.uint32(key + 1)] += 1
    return counts.cumsum()


@compiled
def _sort(
    keys: Indices, starts: Indices, rows: Indices, columns: Indices, entries: Indices
) -> tuple[Indices, Indices, Indices]:
    """A stable counting sort of cells by key."""
    free = starts.astype(np.uint64)
    out = np.empty((3, len(keys)), np.int32)
    for k, key in enumerate(keys):
        place = free[np.uint32(key)]
        free[np.uint32(key)] += np.uint64(1)
        out[0, place], out[1, place], out[2, place] = rows[k], columns[k], entries[k]
    return out[0], out[1], out[2]


@compiled
def _select(
    keep: Mask, rows: Indices, columns: Indices, entries: Indices
) -> tuple[Indices, Indices, Indices]:
    out = np.empty((3, len(keep)), np.int32)
    kept = 0
    for k in range(len(keep)):
        out[0, kept], out[1, kept], out[2, kept] = rows[k], columns[k], entries[k]
        kept += keep[k]  # no branch: a random mask would mispredict half the time
    return out[0, :kept], out[1, :kept], out[2, :kept]
