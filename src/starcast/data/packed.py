"""Ratings as a model file holds them: in 7 bytes each or so, where they take 20 in training.

A packed column gives ordinary arrays when it is indexed, so a query unpacks only its own users.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from starcast.data.arrays import Arrays, Indices, slices, to_arrays, unnest
from starcast.data.layouts import BOUNDS, Layout, Layouts
from starcast.data.matrix import COUNT_CHUNK, PackedColumn
from starcast.data.ratings import Ratings, Scale
from starcast.data.workers import ProcessGroup

NARROW_TYPES = (np.uint8, np.uint16, np.float16, np.uint32)


@dataclass(frozen=True)
class Narrow(PackedColumn):
    """lowest + codes, in the type of `lowest`."""

    codes: NDArray[Any]
    lowest: NDArray[Any]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, which: Any) -> NDArray[Any]:
        values = self.codes[which].astype(self.lowest.dtype)
        values += self.lowest
        return values


@dataclass(frozen=True)
class Runs(PackedColumn):
    """The sorted column of users, as a CSR matrix's `indptr`."""

    starts: Indices
    dtype = np.dtype(np.int32)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, which: Any) -> Indices:
        if isinstance(which, np.ndarray) and which.dtype != bool:
            return (self.starts.searchsorted(which, "right") - 1).astype(np.int32)
        return np.arange(len(self.starts) - 1, dtype=np.int32).repeat(np.diff(self.starts))[which]

    def searchsorted(self, users: Indices, side: Literal["left", "right"] = "left") -> Indices:
        return self.starts[(users + (side == "right")).clip(0, len(self.starts) - 1)]


def pack(ratings: Ratings) -> Arrays:
    columns = {
        name: _narrowed(x, ratings.group)
        for name, x in ratings.columns().items()
        if name != "users"
    }
    return to_arrays(columns | {"users": Runs(np.append(0, ratings.user_counts.cumsum()))})


def layouts(ratings: Ratings) -> Layouts:
    """Of the arrays of `pack`."""
    columns = dict.fromkeys(ratings.columns(), Layout(0, ratings.user_counts))
    return columns | {"users": BOUNDS}


def restore(arrays: Arrays, n_users: int, n_items: int, scale: Scale) -> Ratings:
    """The ratings that `pack` gave these arrays for, with their columns still packed."""
    columns: dict[str, Any] = {name: x for name, x in arrays.items() if "." not in name}
    for name in {name.partition(".")[0] for name in arrays} - columns.keys():
        columns[name] = (Runs if name == "users" else Narrow)(**unnest(arrays, name))
    return Ratings(**columns, n_users=n_users, n_items=n_items, scale=scale)


def unpacked(ratings: Ratings) -> Ratings:
    """For work on all of them."""
    packed = {name: x for name, x in ratings.columns().items() if isinstance(x, PackedColumn)}
    columns: dict[str, Any] = {name: column[:] for name, column in packed.items()}
    return replace(ratings, **columns) if columns else ratings


def _narrowed(column: Any, group: ProcessGroup) -> Any:
    """In the first of the narrow types that loses nothing, if any does."""
    if isinstance(column, PackedColumn) or not len(column):
        return column
    lowest = np.asarray(min(group.gather(column.min())))
    for dtype in NARROW_TYPES:
        if np.dtype(dtype).itemsize >= column.itemsize:
            break
        narrow = Narrow(np.empty(len(column), dtype), lowest)
        fits = all(_fits(narrow, column, chunk) for chunk in slices(len(column), COUNT_CHUNK))
        if group.all(fits):
            return narrow
    return column


def _fits(narrow: Narrow, column: NDArray[Any], chunk: slice) -> bool:
    """Fill in a chunk's codes, and say whether they give it back."""
    with np.errstate(invalid="ignore", over="ignore"):
        narrow.codes[chunk] = column[chunk] - narrow.lowest
        return np.array_equal(narrow[chunk], column[chunk])
