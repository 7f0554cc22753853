"""A sparse users × items matrix, which ratings and histories both are."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import pairwise, starmap
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import csr_array

from starcast.data.arrays import Floats, Indices, Mask, slices
from starcast.data.workers import SINGLE_PROCESS, ProcessGroup

BLOCK = 2**15  # entries that can be sorted within the cache
COUNT_CHUNK = 2**21  # entries that are counted at a time, since NumPy makes a wider copy of them
NO_TYPE = -1
ABSENT = {"times": -np.inf, "positions": np.inf, "types": NO_TYPE}  # for an entry that has none


class PackedColumn(ABC):
    """It stands for a column in a model that has been loaded: see `packed.py`."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, which: Any) -> NDArray[Any]: ...

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)


@dataclass(frozen=True)
class UserItemMatrix:
    """Its entries, in parallel arrays and sorted by user. Users and items are numbered from 0.

    Under `torchrun` it is a shard, with one worker's users. The methods that start with `total` or
    name the `group` are then collective operations: see `workers.py`.
    """

    users: Indices
    items: Indices
    values: Floats
    n_users: int
    n_items: int
    group: ProcessGroup = field(default=SINGLE_PROCESS, kw_only=True)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, which: Mask | Indices | slice) -> Self:
        """Some of the entries, with users and items numbered as before."""
        return self._with({name: column[which] for name, column in self.columns().items()})

    @cached_property
    def user_counts(self) -> Indices:
        return np.diff(self.users.searchsorted(np.arange(self.n_users + 1, dtype=self.users.dtype)))

    @cached_property
    def item_counts(self) -> Indices:
        counts = np.zeros(self.n_items, np.int64)
        for chunk in slices(len(self), COUNT_CHUNK):
            counts += np.bincount(self.items[chunk], minlength=self.n_items)
        return counts

    def total_size(self) -> int:
        return self.group.sum(len(self))

    def total_users(self) -> int:
        return self.group.sum(self.n_users)

    def total_item_counts(self) -> Indices:
        return self.group.sum(self.item_counts)

    def mean_over_entries(self, of_users: Floats) -> float:
        """Of a number for each user, over the entries of the `group`."""
        return self.group.sum((of_users * self.user_counts).sum()) / self.total_size()

    def group_checksum(self) -> int:
        columns = {name: x for name, x in self.columns().items() if name != "users"}
        return self.group.checksum(self.user_counts, *columns.values())

    def of_group(self) -> Self:
        """The entries of all the workers, for when they are few."""
        if self.group.size == 1:
            return self
        own, n_users = self.group.place(self.n_users)
        columns = self.columns() | {"users": self.users + own.start}
        columns = {name: self.group.concatenate(column) for name, column in columns.items()}
        return self._with(columns | {"n_users": n_users, "group": SINGLE_PROCESS})

    def user_bounds(self) -> Indices:
        """Where each user's entries start, and where the last end: a CSR matrix's `indptr`."""
        return np.append(0, self.user_counts.cumsum()).astype(self.items.dtype)

    def by_user(self) -> Iterator[tuple[int, slice]]:
        """Each user's number and entries."""
        return enumerate(starmap(slice, pairwise([0, *self.user_counts.cumsum()])))

    def blocks(self, multiple: int = 1) -> list[slice]:
        """Runs of whole users, each of about `multiple` × BLOCK entries."""
        if len(self) <= multiple * BLOCK:
            return [slice(0, len(self))]
        starts = np.unique(self.users.searchsorted(self.users[:: multiple * BLOCK])).tolist()
        return list(starmap(slice, pairwise([0, *starts[1:], len(self)])))

    def user_sums(self, values: Floats) -> Floats:
        """For each user, the sum of `values` over their entries."""
        sums = np.zeros(self.n_users)
        has_entries = self.user_counts > 0
        starts = self.user_counts.cumsum() - self.user_counts
        sums[has_entries] = np.add.reduceat(values, starts[has_entries])
        return sums

    def matrix(self, values: Floats | None = None) -> Any:
        """As a SciPy CSR array, perhaps with other values. It shares memory: do not change it."""
        data = self.values if values is None else values
        return csr_array((data, self.items, self.user_bounds()), (self.n_users, self.n_items))

    def of_users(self, users: Indices) -> Self:
        """The rows of `users`, who are renumbered by their place there. User -1 has no entries."""
        rows, entries = find_runs(self.users, users)
        columns = {name: x[entries] for name, x in self.columns().items() if name != "users"}
        return self._with(columns | {"users": rows, "n_users": len(users)})

    @classmethod
    def stacked(cls, parts: Sequence[UserItemMatrix]) -> Self:
        """The rows of each part, below those of the one before, with this class's columns."""
        columns = concatenated(parts, {each.name for each in fields(cls)})
        firsts = np.cumsum([0, *(part.n_users for part in parts)], dtype=np.int32)
        columns["users"] += firsts[:-1].repeat([len(part) for part in parts])
        return cls(**columns, n_users=int(firsts[-1]), n_items=parts[0].n_items)

    def of_first_items(self, n_items: int) -> Self:
        """The first columns."""
        is_kept = self.items < n_items
        return replace(self if is_kept.all() else self[is_kept], n_items=n_items)

    def with_inserted(self, others: Self, is_other: Mask) -> Self:
        """The whole, of which this is `whole[~is_other]` and `others` is `whole[is_other]`."""
        places = np.flatnonzero(is_other) - np.arange(len(others))
        theirs = others.columns()
        columns = {name: np.insert(x, places, theirs[name]) for name, x in self.columns().items()}
        return self._with(columns)

    def upsert(self, newer: Self) -> Self:
        """With the newer entries in place of any of their pairs, sorted by user and item.

        A column that either side lacks, such as times, is dropped.
        """
        codes = np.concatenate([newer.pair_codes(), self.pair_codes()])
        _, kept = np.unique(codes, return_index=True)
        theirs = newer.columns()
        columns = {
            name: np.concatenate([theirs[name], own])[kept] if name in theirs else None
            for name, own in self.columns().items()
        }
        return self._with(columns)

    def pair_codes(self) -> Indices:
        """One number for each (user, item) pair, which sorts by user and then by item."""
        codes = np.multiply(self.users, self.n_items, dtype=np.int64)
        codes += self.items
        return codes

    def columns(self) -> dict[str, Any]:
        """The parallel arrays, by name."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: x for name, x in values.items() if isinstance(x, np.ndarray | PackedColumn)}

    def _with(self, columns: dict[str, Any]) -> Self:
        return replace(self, **columns)


def concatenated(parts: Sequence[UserItemMatrix], names: Set[str]) -> dict[str, Any]:
    """Each of these columns that any of the parts has."""
    tables = [part.columns() for part in parts]
    return {
        name: np.concatenate(
            [x[name] if name in x else np.full(len(x["users"]), ABSENT[name]) for x in tables]
        )
        for name in names & set().union(*tables)
    }


def find_runs(keys: Indices, wanted: Indices) -> tuple[Indices, Indices]:
    """Every entry of the sorted `keys` that is wanted: its key's place in `wanted`, and its own."""
    wanted = wanted.astype(keys.dtype)  # or the search would convert every key
    return ranges(keys.searchsorted(wanted), keys.searchsorted(wanted, side="right"))


def ranges(starts: Indices, ends: Indices) -> tuple[Indices, Indices]:
    """Every index in some ranges: the number of its range, and the index itself."""
    counts = ends - starts
    rows = np.arange(len(starts), dtype=np.int32).repeat(counts)
    new_starts = counts.cumsum() - counts
    return rows, np.arange(len(rows)) + (starts - new_starts)[rows]
