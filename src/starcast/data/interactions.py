"""Ratings with their ids: read from a source, or cut from a larger set."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from starcast.data.arrays import Floats, Indices, Mask
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.ratings import Ratings, Scale, precedence
from starcast.errors import EmptySource
from starcast.io.sources import Input, Source, bare, is_path
from starcast.io.tabular.columns import RATINGS
from starcast.io.tabular.scales import check_scale
from starcast.io.tabular.table import Table

ROUNDED = r"^\d[.,]\d+[eE]\+\d+$"


@dataclass(frozen=True)
class Reading:
    """What the reader understood of a source, and what it left out."""

    given: Input  # without its source, if that is no path
    has_header: bool
    columns: dict[str, str]
    repeats: int
    empty: int
    marked: int  # as missing


@dataclass(frozen=True)
class Interactions:
    users: Ids
    items: Ids
    ratings: Ratings
    reading: Reading | None = None

    @classmethod
    def read(cls, source: Source, scale: Scale | None = None) -> Self:
        """Of a repeated pair the latest rating counts: by time, and then by row."""
        if isinstance(bare(source), cls):
            return bare(source)
        return cls.from_table(Table.read(source, RATINGS), scale)

    @classmethod
    def from_table(cls, table: Table, scale: Scale | None) -> Self:
        table, marked = replace(table, cells=table.cells.clone()), 0
        if table.given.missing is not None:
            is_marked = table.is_marked("rating")
            table, marked = (
                replace(table, cells=table.cells.filter(~is_marked)),
                int(is_marked.sum()),
            )
        values = table.numbers("rating").cast(pl.Float32)
        table, empty = _rated_rows(table, values.is_null()), values.null_count()
        values = values.drop_nulls()
        if scale:
            outside = values != values.clip(scale.low, scale.high)
            remedy = "Correct it, or train with a wider --scale"
            table.refuse(outside, "rating", f"is outside the scale, {scale}. {remedy}")
        else:
            check_scale(table, values)

        # Text takes far more memory than numbers, so each column goes as soon as it has been read.
        table.cells.drop_in_place("rating")
        with ThreadPoolExecutor() as pool:
            (users, user_numbers), (items, item_numbers) = pool.map(
                partial(_numbered, table), ("user", "item")
            )
        table.cells.drop_in_place("user")
        table.cells.drop_in_place("item")
        timed = "timestamp" in table.cells and table.cells["timestamp"].count() > 0
        times = table.times("timestamp").to_numpy() if timed else None
        given = table.given if is_path(table.given) else replace(table.given, source=None)
        layout = bool(table.header), table.columns()
        del table

        stars = values.to_numpy()
        ratings = Ratings(
            user_numbers, item_numbers, stars, len(users), len(items), Scale.of(stars), times
        )
        latest = _latest_of_each_pair(ratings)
        latest = replace(latest, scale=scale or Scale.of(latest.values))
        reading = Reading(given, *layout, len(ratings) - len(latest), empty, marked)
        return cls(users, items, latest, reading)

    @classmethod
    def of_rows(cls, rows: pl.DataFrame) -> Self:
        """A rating database's rows, which need no checking and whose times are in seconds."""
        (users, user_numbers), (items, item_numbers) = map(Ids.numbering, rows[:, :2])
        stars, times = rows["rating"].to_numpy().astype(np.float32), rows["timestamp"].to_numpy()
        ratings = Ratings(
            user_numbers, item_numbers, stars, len(users), len(items), Scale.of(stars), times
        )
        return cls(users, items, _latest_of_each_pair(ratings))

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

    def overlaid(self, newer: Self, is_stored: bool = False) -> Self:
        """With newer ratings; this very set if they hold nothing new. No number changes.

        Of a pair in both, the later rating counts, and one without a time is the later. A rating
        that `is_stored` in a database beats all but those whose trusted time is later.
        Where only these have times, the newer ratings take the latest of them.
        """
        users, items = self.users.extended(newer.users.text), self.items.extended(newer.items.text)
        old = replace(self.ratings, n_users=len(users), n_items=len(items))
        new = newer.numbered(users, items)
        new = new[old.lacks_stored(new) if is_stored else _dated(old).lacks(new)]
        if not len(new):
            return self
        if (old.times is None) != (new.times is None) and not is_stored:
            new = replace(new, trusted=new.trusted_times())
        if old.times is not None and new.times is None:
            latest = old.times.max() if len(old) else np.inf
            new = replace(new, times=np.full(len(new), min(latest, time.time())))
        return type(self)(users, items, old.overlaid(new))

    def count_superseded(self, newer: Self) -> int:
        """How many of `newer` lose to a later rating here, of another value."""
        shared = _dated(self.ratings).overlap(newer.numbered(self.users, self.items))
        return int((shared.superseded & ~shared.same_value).sum())

    def count_differing(self, other: Self) -> int:
        """How many of `other` are not here with the same value."""
        shared = self.ratings.overlap(other.numbered(self.users, self.items))
        return len(other.ratings) - int(shared.same_value.sum())

    def tidied(self, scale: Scale | None = None) -> Self:
        """Numbered as if it had just been read, and so without the ids that have no ratings."""
        users, items = (
            ids[counts.nonzero()[0]].sorted()
            for ids, counts in (
                (self.users, self.ratings.user_counts),
                (self.items, self.ratings.item_counts),
            )
        )
        ratings = replace(self.numbered(users, items), scale=scale or self.ratings.scale)
        return type(self)(users, items, ratings)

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


def _dated(ratings: Ratings) -> Ratings:
    """With the times that a file's newer rows must beat."""
    return ratings.at_trusted_times() if ratings.times is None else ratings


def _rated_rows(table: Table, unrated: pl.Series) -> Table:
    """An empty rating is skipped, but a row that stops before it is a fault."""
    if table.file and unrated.any() and not table.is_matrix:
        short = table.cells["row"].is_in(table.file.short_rows())
        table.refuse(unrated & short, "rating", "is missing: the row is too short. Complete it")
    if unrated.all():
        raise EmptySource(f"{table.name} holds no ratings.")
    return replace(table, cells=table.cells.filter(~unrated)) if unrated.any() else table


def _numbered(table: Table, role: str) -> tuple[Ids, Indices]:
    ids, numbers = Ids.numbering(table.ids(role))
    if table.file and ids.text.str.contains(ROUNDED).any():
        remedy = "A spreadsheet may have rounded it: export the ids again, as text"
        table.refuse(table.cells[role].str.contains(ROUNDED), role, f"is no id. {remedy}")
    return ids, numbers


def _latest_of_each_pair(ratings: Ratings) -> Ratings:
    """Sorted by user and item."""
    pairs, order = _sorted(ratings.pair_codes())
    if (again := pairs[1:] == pairs[:-1]).any():
        if ratings.times is not None:
            at = (np.append(again, False) | np.append(False, again)).nonzero()[0]
            order[at] = order[at[np.lexsort((precedence(ratings.times[order[at]]), pairs[at]))]]
        pairs, order = pairs[last := np.append(~again, True)], order[last]
    users, items = np.empty((2, len(pairs)), np.int32)
    with ThreadPoolExecutor() as pool:
        times = pool.submit(lambda: None if ratings.times is None else ratings.times.take(order))
        values = pool.submit(ratings.values.take, order)
        np.divmod(pairs, ratings.n_items, out=(users, items), casting="unsafe")
    return replace(ratings, users=users, items=items, values=values.result(), times=times.result())


def _sorted(codes: Indices) -> tuple[Indices, Indices]:
    """The codes in a stable order, and that order."""
    bits = len(codes).bit_length()
    if int(codes.max()).bit_length() + bits > 63:
        return codes[order := codes.argsort(kind="stable")], order
    # Sorting numbers is many times quicker than finding their order, so each carries its place.
    codes <<= bits
    codes |= (order := np.arange(len(codes)))
    codes.sort()
    np.bitwise_and(codes, 2**bits - 1, out=order)
    codes >>= bits
    return codes, order


def _plain(values: Floats) -> pl.Series:
    """Whole numbers as integers, so that 4 is written as it was read."""
    column = pl.Series(values)
    return (
        column.cast(pl.Int64)
        if (values % 1 == 0).all() and abs(values).max(initial=0) < 1e15
        else column
    )
