"""Ratings with their ids: read from a source, or cut from a larger set."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from starcast.data.columns import RATINGS
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.ratings import Floats, Indices, Mask, Ratings, Scale
from starcast.data.table import Source, Table
from starcast.errors import EmptySource

LIKELY_HIGHEST = 1000


@dataclass(frozen=True)
class Reading:
    """What the reader understood of a source, and what it left out."""

    has_header: bool
    columns: dict[str, str]
    repeats: int
    empty: int


@dataclass(frozen=True)
class Dataset:
    users: Ids
    items: Ids
    ratings: Ratings
    reading: Reading | None = None

    @classmethod
    def read(cls, source: Source, scale: Scale | None = None) -> Self:
        """Of a repeated pair the latest rating counts: by time, and then by row."""
        if isinstance(source, cls):
            return source
        return cls.from_table(Table.read(source, RATINGS), scale)

    @classmethod
    def from_table(cls, table: Table, scale: Scale | None) -> Self:
        values = table.numbers("rating").cast(pl.Float32)
        table, empty = _rated_rows(table, values.is_null()), values.null_count()
        values = values.drop_nulls()
        if scale:
            outside = values != values.clip(scale.low, scale.high)
            remedy = "Correct it, or train with a wider --scale"
            table.refuse(outside, "rating", f"is outside the scale, {scale}. {remedy}")
        elif table.file and not table.header:
            remedy = "If it is one, add the header user,item,rating"
            complaint = f"looks like an id or a time, in the third column. {remedy}"
            table.refuse(values.abs() > LIKELY_HIGHEST, "rating", complaint)

        user_column, item_column = table.ids("user"), table.ids("item")
        users, items = Ids.of(user_column), Ids.of(item_column)
        timed = "timestamp" in table.cells and table.cells["timestamp"].count() > 0
        ratings = Ratings(
            users.numbers(user_column),
            items.numbers(item_column),
            values.to_numpy(),
            len(users),
            len(items),
            scale or Scale.of(values.to_numpy()),
            table.times("timestamp").to_numpy() if timed else None,
        )
        latest = ratings[_latest_of_each_pair(ratings)]
        latest = replace(latest, scale=scale or Scale.of(latest.values))
        reading = Reading(bool(table.header), table.columns(), len(ratings) - len(latest), empty)
        return cls(users, items, latest, reading)

    @classmethod
    def read_any(cls, source: Source, scale: Scale) -> Self | None:
        """Like `read`, where a source may well hold no ratings."""
        with suppress(EmptySource):
            return cls.read(source, scale)
        return None

    def __getitem__(self, keep: Mask) -> Self:
        """Some of the ratings, as if no others had been read: ids and scale are theirs alone."""
        ratings = self.ratings[keep]
        users, items = ratings.user_counts > 0, ratings.item_counts > 0
        ratings = replace(
            ratings,
            users=(users.cumsum(dtype=np.int32) - 1)[ratings.users],
            items=(items.cumsum(dtype=np.int32) - 1)[ratings.items],
            n_users=int(users.sum()),
            n_items=int(items.sum()),
            scale=Scale.of(ratings.values),
        )
        return type(self)(self.users[users.nonzero()[0]], self.items[items.nonzero()[0]], ratings)

    def numbered(self, users: Ids, items: Ids) -> Ratings:
        """The ratings under other ids' numbers, less those of a user or item unknown there."""
        ratings = replace(
            self.ratings,
            users=users.numbers(self.users.text)[self.ratings.users],
            items=items.numbers(self.items.text)[self.ratings.items],
            n_users=len(users),
            n_items=len(items),
        )
        ratings = ratings[(ratings.users != UNKNOWN) & (ratings.items != UNKNOWN)]
        return ratings[ratings.pair_codes().argsort(kind="stable")]

    def overlaid(self, newer: Self) -> Self:
        """With newer ratings; this very set if they hold nothing new. No number changes.

        Of a pair in both, the later rating counts. Where only these have times, the newer ratings
        take the latest of them.
        """
        users, items = self.users.extended(newer.users.text), self.items.extended(newer.items.text)
        old, new = (
            replace(self.ratings, n_users=len(users), n_items=len(items)),
            newer.numbered(users, items),
        )
        places = old.pair_codes().searchsorted(new.pair_codes()).clip(max=len(old) - 1)
        same_pair = old.pair_codes()[places] == new.pair_codes()
        stale = same_pair & (old.values[places] == new.values)
        if old.times is not None and new.times is not None:
            lag = old.times[places] - new.times
            stale = (stale & (lag == 0)) | (same_pair & (lag > 0))
        elif old.times is not None:
            new = replace(new, times=np.full(len(new), min(old.times.max(), time.time())))
        return self if stale.all() else type(self)(users, items, old.overlaid(new[~stale]))

    def tidied(self) -> Self:
        """Numbered as if it had just been read."""
        return self.read(self.table(), self.ratings.scale)

    def pairs_of(self, other: Self) -> tuple[Indices, Indices]:
        """The users and items of another set's ratings, as they are numbered here."""
        users, items = self.users.numbers(other.users.text), self.items.numbers(other.items.text)
        return users[other.ratings.users], items[other.ratings.items]

    def table(self) -> pl.DataFrame:
        ratings = self.ratings
        columns = {
            "user": self.users.labels().gather(ratings.users),
            "item": self.items.labels().gather(ratings.items),
            "rating": _plain(ratings.values),
        }
        if ratings.times is not None:
            columns["timestamp"] = _plain(ratings.times)
        return pl.DataFrame(columns)


def _rated_rows(table: Table, unrated: pl.Series) -> Table:
    """An empty rating is skipped, but a row that stops before it is a fault."""
    if table.file and unrated.any():
        short = table.cells["row"].is_in(table.file.short_rows())
        table.refuse(unrated & short, "rating", "is missing: the row is too short. Complete it")
    if unrated.all():
        raise EmptySource(f"{table.name} holds no ratings.")
    return replace(table, cells=table.cells.filter(~unrated))


def _latest_of_each_pair(ratings: Ratings) -> Indices:
    """The entries that count, sorted by user and item."""
    keys = pl.DataFrame({"pair": ratings.pair_codes()})
    if ratings.times is not None:
        keys = keys.with_columns(time=ratings.times)
    entries = keys.with_row_index("entry").sort(keys.columns, maintain_order=True)
    last = pl.col("pair").ne_missing(pl.col("pair").shift(-1))
    return entries.filter(last)["entry"].cast(pl.Int64).to_numpy()


def _plain(values: Floats) -> pl.Series:
    """Whole numbers as integers, so that 4 is written as it was read."""
    column = pl.Series(values)
    return column.cast(pl.Int64) if (values % 1 == 0).all() and abs(values).max() < 1e15 else column
