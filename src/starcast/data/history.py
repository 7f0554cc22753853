"""What people have done since training, in any of the forms that they give it."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import polars as pl

from starcast.data.arrays import Floats
from starcast.data.catalogue import Catalogue
from starcast.data.events import events_of, read_events
from starcast.data.ids import UNKNOWN
from starcast.data.interactions import Interactions
from starcast.data.ratings import NO_TIMES, Scale
from starcast.errors import StarcastError, quote
from starcast.io.sources import Source, is_path
from starcast.io.tabular import frames
from starcast.io.tabular.columns import HISTORY, ITEMS
from starcast.io.tabular.table import Table


@dataclass(frozen=True)
class History:
    RATINGS: ClassVar = {
        "user": pl.String,
        "item": pl.String,
        "rating": pl.Float64,
        "timestamp": pl.Float64,
    }

    users: pl.Series  # in the order that they first appear
    ratings: pl.DataFrame | None = None  # each pair once; `timestamp` is optional
    events: pl.DataFrame | None = None  # with the rows that have no stars
    deletions: pl.DataFrame | None = None  # user, item or else all, timestamp
    notes: tuple[str, ...] = ()  # on what could not be used
    premature: Floats = field(default_factory=NO_TIMES.copy)  # a database's; see `TrainingData`

    @classmethod
    def read(
        cls,
        source: Source,
        events: Source,
        catalogue: Catalogue,
        scale: Scale,
        asked: pl.Series,
    ) -> Self:
        """A history without a user column is that of the one user who is `asked` about."""
        users, ratings, viewed, notes = [], None, [], []
        if source is not None and len((table := _table(source, scale)).cells):
            table = _with_ids(_with_user(table, asked), catalogue)
            users.append(table.ids("user"))
            noun = "rating" if "rating" in table.cells else "item"
            notes += _passed_over(catalogue, table.cells["item"], "history's", noun)
            starless = (
                table.cells["rating"].is_null()
                if "rating" in table.cells
                else pl.repeat(True, len(table.cells), eager=True)
            )
            if not starless.all():
                ratings = Interactions.from_table(_with_times(table), scale).table()
            if starless.any():
                viewed.append(events_of(replace(table, cells=table.cells.filter(starless))))
        elif source is not None and not (table.header and "user" in table.cells):
            users.append(asked)
        if events is not None:
            viewed.append(read_events(events))
            users.append(viewed[-1]["user"])
            notes += _passed_over(catalogue, viewed[-1]["item"], "events'", "row")
        return cls(
            frames.united(users), ratings, pl.concat(viewed) if viewed else None, None, tuple(notes)
        )


def _table(source: Source, scale: Scale) -> Table:
    """Without a header, one column is items, and two are items and stars, or users and items."""
    if _is_keyed(source):
        source = source.to_dict()
    if isinstance(source, Mapping):
        columns = {"item": list(source), "rating": list(source.values())}
        source = pl.DataFrame(
            {role: frames.from_values(values) for role, values in columns.items()}
        )
        return replace(Table.read(source, HISTORY), name="The history", header=None)
    if not (is_path(source) or frames.is_table(source) or getattr(source, "ndim", 1) > 1):
        source = [
            row if isinstance(row, list | tuple) else (row,) for row in frames.as_list(source)
        ]
    table = Table.read_list(source, HISTORY)
    for heading in table.header or () if "rating" not in table.cells else ():
        if re.search("(?i)star|rating|score", heading):
            raise StarcastError(
                f"{table.name}: if {quote(heading)} holds ratings, name it 'rating'."
            )
    if table.header or len(table.places) > 2 or not len(table.cells):
        return table
    if len(table.places) == 1:
        return table.with_roles("item")
    stars = (
        table.cells["item"]
        .drop_nulls()
        .cast(pl.String)
        .str.replace(",", ".")
        .cast(pl.Float64, strict=False)
    )
    are_stars = stars.is_between(scale.low, scale.high).fill_null(False)
    is_worded = table.cells["user"].cast(pl.String).str.contains(r"[^\W\d]").any()
    repeats = table.cells["user"].is_duplicated().any()
    if not repeats and (are_stars.all() or (is_worded and 2 * are_stars.sum() >= len(stars))):
        return table.with_roles("item", "rating")
    if are_stars.any() and not (repeats and 2 * are_stars.sum() < len(stars)):
        raise StarcastError(
            f"{table.name} could hold items and ratings from {scale}, or users and items. "
            "Start it with the header item,rating or user,item."
        )
    return table


def _is_keyed(source: Source) -> bool:
    """Whether it is a pandas Series of stars by item, and not one of items."""
    if not hasattr(source, "to_dict") or getattr(source, "ndim", 0) != 1:
        return False
    return not ITEMS.names_roles([str(source.name)]) and list(source.index) != list(
        range(len(source))
    )


def _with_times(table: Table) -> Table:
    """Beside rows with times, one without has just happened."""
    if "timestamp" not in table.cells or not (times := table.optional_times()).count():
        return table
    cells = table.cells.with_columns(timestamp=times.fill_null(time.time()))
    return replace(table, cells=cells, given=replace(table.given, date_format=None))


def _with_user(table: Table, asked: pl.Series) -> Table:
    if "user" in table.cells:
        return table
    if "item" in table.cells and "name" in map(str.lower, table.header or ()):
        raise StarcastError(
            f"{table.name}: 'name' could be a user's or a title. Rename it 'user' or 'title'."
        )
    if asked.n_unique() != 1:
        raise StarcastError("Without a user column it is one user's history. For more, add one.")
    owner = asked[:1].alias("user")
    return replace(table, cells=table.cells.with_columns(owner.new_from_index(0, len(table.cells))))


def _with_ids(table: Table, catalogue: Catalogue) -> Table:
    if "item" not in table.cells and "title" not in table.cells:
        raise StarcastError(f"{table.name} has no item column. Name it 'item' or 'title'.")
    titled = "item" not in table.cells
    names = table.ids("title" if titled else "item")
    items = catalogue.find(names, titled)
    ids = catalogue.ids.text.gather(items).zip_with(
        pl.Series(items != UNKNOWN), names.cast(pl.String)
    )
    return replace(table, cells=table.cells.with_columns(item=ids))


def _passed_over(catalogue: Catalogue, ids: pl.Series, whose: str, noun: str) -> list[str]:
    unknown = catalogue.ids.numbers(ids) == UNKNOWN
    if len(ids) and unknown.all():
        raise StarcastError(
            f"The model knows none of the {whose} items. Write their ids as in the training "
            f"ratings, such as {quote(catalogue.example)}."
        )
    if not unknown.any():
        return []
    return [
        f"Passed over {unknown.sum():,} of the {whose} {len(ids):,} {noun}s, of items that "
        f"the model does not know, such as {quote(ids[int(unknown.argmax())])}."
    ]
