"""What people have done since training, in any of the forms that they give it."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from starcast.data import frames
from starcast.data.catalogue import Catalogue
from starcast.data.columns import HISTORY
from starcast.data.dataset import Dataset
from starcast.data.events import events_of, read_events
from starcast.data.ids import UNKNOWN
from starcast.data.ratings import Scale
from starcast.data.sources import Source, is_path
from starcast.data.table import Table
from starcast.errors import StarcastError, StarcastWarning, quote

NEWCOMER = "you"  # the user of a history that names none


@dataclass(frozen=True)
class History:
    users: pl.Series  # in the order that they first appear
    ratings: Dataset | None = None
    events: pl.DataFrame | None = None  # with the rows that have no stars

    @classmethod
    def read(
        cls,
        source: Source,
        events: Source,
        catalogue: Catalogue,
        scale: Scale,
        asked: pl.Series | None,
    ) -> Self:
        """A history without a user column is that of the one user who is `asked` about."""
        users, ratings, viewed = [], None, []
        if source is not None and len((table := _table(source, scale)).cells):
            table = _with_ids(_with_user(table, asked), catalogue)
            users.append(table.ids("user"))
            starless = (
                table.cells["rating"].is_null()
                if "rating" in table.cells
                else pl.repeat(True, len(table.cells), eager=True)
            )
            if not starless.all():
                ratings = Dataset.from_table(table, scale)
            if starless.any():
                viewed.append(events_of(replace(table, cells=table.cells.filter(starless))))
        elif source is not None and not table.header:
            users.append(pl.Series([NEWCOMER]))
        if events is not None:
            viewed.append(read_events(events))
            users.append(viewed[-1]["user"])
            _check_known(catalogue, viewed[-1]["item"], "events", "event")
        return cls(frames.united(users), ratings, pl.concat(viewed) if viewed else None)


def _table(source: Source, scale: Scale) -> Table:
    """Without a header, one column is items, and two are items and stars, or users and items."""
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


def _with_user(table: Table, asked: pl.Series | None) -> Table:
    if "user" in table.cells:
        return table
    if asked is not None and asked.n_unique() != 1:
        raise StarcastError("Without a user column it is one user's history. For more, add one.")
    owner = pl.Series("user", [NEWCOMER]) if asked is None else asked[:1].alias("user")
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
    _check_known(catalogue, ids, "history", "rating" if "rating" in table.cells else "item")
    return replace(table, cells=table.cells.with_columns(item=ids))


def _check_known(catalogue: Catalogue, ids: pl.Series, name: str, noun: str) -> None:
    unknown, whose = catalogue.ids.numbers(ids) == UNKNOWN, f"{name}'" + "s" * (name[-1] != "s")
    if len(ids) and unknown.all():
        raise StarcastError(
            f"The model knows none of the {whose} items. Write their ids as in the training "
            f"ratings, such as {quote(catalogue.ids.text[0])}."
        )
    if unknown.any():
        message = (
            f"Passed over {unknown.sum():,} of the {whose} {len(ids):,} {noun}s, of items that "
            f"the model does not know, such as {quote(ids[int(unknown.argmax())])}."
        )
        warnings.warn(message, StarcastWarning, stacklevel=5)
