"""Reading a query's history: what people have done since training, in any of its forms."""

import re
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from starcast.data.catalogue import Catalogue
from starcast.data.events import Events
from starcast.data.ids import UNKNOWN, as_list, from_values, united
from starcast.data.interactions import Interactions
from starcast.data.ratings import Ratings, Scale
from starcast.errors import StarcastError, quote
from starcast.io.readers import events_of, ratings_of, read_events
from starcast.io.sources import Source, is_path
from starcast.io.tabular import frames
from starcast.io.tabular.columns import HISTORY, ITEMS
from starcast.io.tabular.table import Table


class History(NamedTuple):
    interactions: Interactions  # its events include the rows that have no stars
    users: pl.Series  # in the order that they first appear
    notes: list[str]  # on what could not be used


def read_history(
    source: Source, events: Source, catalogue: Catalogue, known: Ratings, asked: pl.Series
) -> History:
    """Items may be named by title. Without a user column, it is the one `asked` user's history."""
    log, users, event_tables, notes = None, [], [], []
    table = None if source is None else replace(_read_table(source, known.scale), clock=known.clock)
    if table and len(table.cells):
        table = _with_item_ids(_with_user(table, asked), catalogue)
        users.append(table.ids("user"))
        is_unrated, noun = pl.repeat(True, len(table.cells), eager=True), "item"
        if "rating" in table.cells:
            is_unrated, noun = table.cells["rating"].is_null(), "rating"
        notes += _notes_on_unknown(catalogue, table.cells["item"], "history's", noun)
        if not is_unrated.all():
            log = ratings_of(_with_times(table), known.scale)
        if is_unrated.any():
            unrated = replace(table, cells=table.cells.filter(is_unrated))
            event_tables.append(events_of(unrated).table)
    elif table and not (table.header and "user" in table.cells):
        users.append(asked)
    if events is not None:
        viewed = read_events(events, known.clock).table
        event_tables.append(viewed)
        users.append(viewed["user"])
        notes += _notes_on_unknown(catalogue, viewed["item"], "events'", "row")
    all_events = Events(pl.concat(event_tables)) if event_tables else None
    log = replace(log or Interactions.from_rows(), events=all_events, is_live=True)
    return History(log, united(users), notes)


def _read_table(source: Source, scale: Scale) -> Table:
    """Without a header, one column is items, and two are items and stars, or users and items."""
    if _is_series_by_item(source):
        source = source.to_dict()
    if isinstance(source, Mapping):
        columns = {"item": from_values(source), "rating": from_values(source.values())}
        return replace(Table.read(pl.DataFrame(columns), HISTORY), name="The history", header=None)
    if not (is_path(source) or frames.is_table(source) or getattr(source, "ndim", 1) > 1):
        source = [row if isinstance(row, list | tuple) else (row,) for row in as_list(source)]
    table = Table.read_list(source, HISTORY)
    if table.header and "rating" not in table.cells:
        for heading in filter(re.compile("(?i)star|rating|score").search, table.header):
            raise StarcastError(
                f"{table.name}: if {quote(heading)} holds ratings, name it 'rating'."
            )
    if table.header or len(table.places) > 2 or not len(table.cells):
        return table
    if len(table.places) == 1:
        return table.with_roles("item")
    return table.with_roles("item", "rating") if _holds_items_and_stars(table, scale) else table


def _holds_items_and_stars(table: Table, scale: Scale) -> bool:
    """Of two unnamed columns: the first has no repeats, and the second is within the scale."""
    first, second = table.cells["user"], table.cells["item"].drop_nulls().cast(pl.String)
    numbers = second.str.replace(",", ".").cast(pl.Float64, strict=False)
    are_stars = numbers.is_between(scale.low, scale.high).fill_null(False)
    are_mostly_stars = 2 * are_stars.sum() >= len(are_stars)
    has_words = first.cast(pl.String).str.contains(r"[^\W\d]").any()
    has_repeats = first.is_duplicated().any()
    if not has_repeats and (are_stars.all() or (has_words and are_mostly_stars)):
        return True
    if are_stars.any() and (are_mostly_stars or not has_repeats):
        raise StarcastError(
            f"{table.name} could hold items and ratings from {scale}, or users and items. "
            "Start it with the header item,rating or user,item."
        )
    return False


def _is_series_by_item(source: Source) -> bool:
    """Whether it is a pandas Series of stars by item, and not one of items."""
    if not hasattr(source, "to_dict") or getattr(source, "ndim", 0) != 1:
        return False
    has_own_index = list(source.index) != list(range(len(source)))
    return has_own_index and not ITEMS.count_headings([str(source.name)])


def _with_times(table: Table) -> Table:
    """Beside rows with times, one without has just happened."""
    times = table.optional_times()
    if not times.count():
        return table
    cells = table.cells.with_columns(timestamp=times.fill_null(time.time()))
    # They are in seconds now, and must be read as they stand.
    return replace(
        table, cells=cells, given=replace(table.given, date_format=None), clock="relative"
    )


def _with_user(table: Table, asked: pl.Series) -> Table:
    if "user" in table.cells:
        return table
    if "item" in table.cells and "name" in map(str.lower, table.header or ()):
        raise StarcastError(
            f"{table.name}: 'name' could be a user's or a title. Rename it 'user' or 'title'."
        )
    if asked.n_unique() != 1:
        raise StarcastError("Without a user column it is one user's history. For more, add one.")
    user = asked.new_from_index(0, len(table.cells))
    return replace(table, cells=table.cells.with_columns(user=user))


def _with_item_ids(table: Table, catalogue: Catalogue) -> Table:
    if "item" not in table.cells and "title" not in table.cells:
        raise StarcastError(f"{table.name} has no item column. Name it 'item' or 'title'.")
    are_titles = "item" not in table.cells
    names = table.ids("title" if are_titles else "item")
    items = catalogue.find(names, are_titles)
    is_known = pl.Series(items != UNKNOWN)
    ids = catalogue.ids.text.gather(items).zip_with(is_known, names.cast(pl.String))
    return replace(table, cells=table.cells.with_columns(item=ids))


def _notes_on_unknown(catalogue: Catalogue, ids: pl.Series, whose: str, noun: str) -> list[str]:
    is_unknown = catalogue.ids.numbers(ids) == UNKNOWN
    if not is_unknown.any():
        return []
    if is_unknown.all():
        raise StarcastError(
            f"The model knows none of the {whose} items. Write their ids as in the training "
            f"ratings, such as {quote(catalogue.example)}."
        )
    return [
        f"Skipped {is_unknown.sum():,} of the {whose} {len(ids):,} {noun}s, of items that "
        f"the model does not know, such as {quote(ids[int(is_unknown.argmax())])}."
    ]
