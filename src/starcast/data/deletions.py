"""Deletions of a user or of one rating: which rows they cover, and how a model remembers them.

A deletion covers every row that is not known to have been made after it.
"""

import hashlib
from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from starcast.data.arrays import Arrays, Floats, Indices, Mask
from starcast.data.ids import UNKNOWN, Ids, canonical

SCHEMA = {"user": pl.String, "item": pl.String, "timestamp": pl.Float64}  # no item: the whole user
WHOLE_USER = 0  # in place of an item's hash

Hashes = NDArray[np.uint64]


@dataclass(frozen=True)
class Deletions:
    """Deletions with their ids translated into a data set's numbers."""

    erasures: Floats  # when each user was deleted whole, or −∞; a last one is for UNKNOWN
    pairs: pl.DataFrame  # user, item, and when deleted

    @classmethod
    def of(cls, rows: pl.DataFrame, users: Ids, items: Ids) -> Self:
        owners, times = users.numbers(rows["user"]), rows["timestamp"].to_numpy()
        is_whole, is_known = rows["item"].is_null().to_numpy(), owners != UNKNOWN
        erasures = np.full(len(users) + 1, -np.inf)
        np.maximum.at(erasures, owners[is_whole & is_known], times[is_whole & is_known])
        pairs = rows.with_columns(user=owners, item=items.numbers(rows["item"].fill_null("")))
        pairs = pairs.filter(pl.min_horizontal("user", "item") != UNKNOWN)
        return cls(erasures, pairs.sort("timestamp").unique(["user", "item"], keep="last"))

    def cover(self, users: Indices, items: Indices | None, trusted_times: Floats) -> Mask:
        """Without items, as for events, only a whole user's deletion counts."""
        deleted_at = self.erasures[users]
        if items is not None and len(self.pairs):
            at = np.isin(users, self.pairs["user"].to_numpy()).nonzero()[0]
            asked = pl.DataFrame({"user": users[at], "item": items[at]})
            found = asked.join(self.pairs, ["user", "item"], "left", maintain_order="left")
            deleted_at[at] = np.fmax(deleted_at[at], found["timestamp"].to_numpy())
        return np.isfinite(deleted_at) & (trusted_times <= deleted_at)


@dataclass(frozen=True)
class Tombstones:
    """The deletions that a model has applied, so that no later export brings their rows back.

    They hold hashes, since a deleted id must not stay in the model file.
    """

    users: Hashes = field(default_factory=lambda: np.zeros(0, np.uint64))
    items: Hashes = field(default_factory=lambda: np.zeros(0, np.uint64))
    times: Floats = field(default_factory=lambda: np.zeros(0))

    def __len__(self) -> int:
        return len(self.times)

    def unapplied(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Those of these deletions that are not among the tombstones."""
        both = _hashed(rows).join(self._table(), ["user", "item"], "left", maintain_order="left")
        return rows.filter(both["timestamp"] > both["timestamp_right"].fill_null(-np.inf))

    def extended(self, rows: pl.DataFrame) -> Self:
        """A user's deletion replaces their earlier ones, which would show what they had rated."""
        if rows.is_empty():
            return self
        time, is_whole = pl.col("timestamp"), pl.col("item") == WHOLE_USER
        erased_at = time.filter(is_whole).max().over("user").fill_null(-np.inf)
        table = pl.concat([self._table(), _hashed(rows)]).group_by("user", "item").agg(time.max())
        table = table.filter(time >= erased_at).sort("user", "item")
        return type(self)(*(column.to_numpy() for column in table))

    def among(self, users: Ids, items: Ids) -> Deletions:
        """Those that concern these ids."""
        if not self:
            return Deletions.of(pl.DataFrame(schema=SCHEMA), users, items)
        rows = self._table().with_columns(is_whole=pl.col("item") == WHOLE_USER)
        for role, ids in (("user", users), ("item", items)):
            names = pl.DataFrame({role: _hashes(ids.text), "name": ids.text})
            rows = rows.join(names, role, "left").drop(role).rename({"name": role})
        rows = rows.filter(pl.col("is_whole") | pl.col("item").is_not_null()).drop_nulls("user")
        return Deletions.of(rows.select(*SCHEMA), users, items)

    def arrays(self) -> Arrays:
        """`Tombstones(**arrays)` gives them back."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def _table(self) -> pl.DataFrame:
        return pl.DataFrame({"user": self.users, "item": self.items, "timestamp": self.times})


def _hashed(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(user=_hashes(rows["user"]), item=_hashes(rows["item"]))


def _hashes(ids: pl.Series) -> Hashes:
    def hashed(name: str) -> int:
        return int.from_bytes(hashlib.blake2b(canonical(name).encode(), digest_size=8).digest())

    return np.array([WHOLE_USER if name is None else hashed(name) for name in ids], np.uint64)
