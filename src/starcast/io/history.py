"""Reading a query's history: what people have done since training, in any of its forms."""

import os
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from starcast.data.arrays import Floats
from starcast.data.catalogue import Catalogue
from starcast.data.events import Events
from starcast.data.ids import UNKNOWN, Ids, as_list, from_values, united
from starcast.data.interactions import Interactions
from starcast.data.ratings import Scale
from starcast.errors import StarcastError, count, quote
from starcast.io.exports import with_ratings_on, with_titles_matched
from starcast.io.files import as_path
from starcast.io.readers import events_of, ratings_of, read_events
from starcast.io.sources import Input, Source, is_path, unwrap
from starcast.io.tabular import frames
from starcast.io.tabular.columns import HISTORY, ITEMS, TIMES
from starcast.io.tabular.table import Table
from starcast.io.tabular.times import as_moment

ANY_STARS = Scale(0, 10)  # for telling stars from items, where the model has no scale


class History(NamedTuple):
    interactions: Interactions  # its events include the rows that have no stars
    users: pl.Series  # in the order that they first appear
    notes: list[str]  # on what could not be used


def read_history(
    source: Source, events: Source, catalogue: Catalogue, known: Interactions, asked: pl.Series
) -> History:
    """Items may be named by title. Without a user column, it is the one `asked` user's history.

    Its rows are then in order, where they have no times.
    """
    log, users, event_tables, notes = None, [], [], []
    scale = known.ratings.scale if known.ratings else None
    table = None if source is None else _read_table(source, scale or ANY_STARS)
    if table and len(table.cells):
        table = replace(table, clock=known.clock("ratings"))
        has_order = any(
            x in table.cells and table.cells[x].count() for x in ("timestamp", "position")
        )
        if "user" not in table.cells and not has_order:
            table = replace(table, cells=table.cells.with_columns(position="row"))
        table = _with_item_ids(_with_user(table, asked), catalogue)
        users.append(table.ids("user"))
        is_unrated, noun = pl.repeat(True, len(table.cells), eager=True), "item"
        if "rating" in table.cells and scale:
            table = with_ratings_on(table, scale)
            is_unrated, noun = table.cells["rating"].is_null(), "rating"
        elif "rating" in table.cells and table.cells["rating"].count():
            notes.append("The model knows no ratings, so the history's count as plain events.")
        notes += _notes_on_unknown(catalogue, table.cells["item"], "history's", noun)
        if not is_unrated.all():
            rated = replace(table, cells=table.cells.filter(~is_unrated))
            log = ratings_of(_with_times(rated), scale, is_whole=False)
        if is_unrated.any():
            unrated = replace(
                table, cells=table.cells.filter(is_unrated), clock=known.clock("events")
            )
            event_tables.append(events_of(unrated, is_whole=False).events)
        table.report(f"Read {count(len(table.cells), 'row')} of history.")
    elif table and not (table.header and "user" in table.cells):
        users.append(asked)
    if events is not None and (viewed := read_events(events, known.clock("events")).events):
        event_tables.append(viewed)
        users.append(viewed.table["user"])
        notes += _notes_on_unknown(catalogue, viewed.table["item"], "events'", "row")
    tables = [each.table for each in event_tables if each]
    all_events = Events(pl.concat(tables)) if tables else None
    log = replace(log or Interactions.from_rows(), events=all_events, is_live=True)
    return History(log, united(users), notes)


def read_query_times(at: Source, known: Interactions) -> tuple[Ids | None, Floats | None]:
    """If `at` is a file or a table, and not one time: its users, and each one's time."""
    is_file = isinstance(at, os.PathLike)
    if isinstance(at, str) and at not in ("now", "last"):
        path = as_path(at)
        is_file = path.suffix[1:].isalpha() or (as_moment(at) is None and path.exists())
    if not (is_file or frames.is_table(at)):
        return None, None
    table = Table.read(at, TIMES, known.clock("events"))
    users = table.ids("user")
    table.refuse(~users.is_first_distinct(), "user", "has an earlier row. Give each user one time")
    times, _ = table.times("timestamp")
    table.report(f"Read the times of {count(len(users), 'user')}.")
    return Ids(users.cast(pl.String), users.dtype == pl.Int64), times.to_numpy()


def _read_table(source: Source, scale: Scale) -> Table:
    """Without a header, one column is items, and two are items and stars, or users and items."""
    given, source = Input.of(source), unwrap(source)
    if _is_series_by_item(source):
        source = source.to_dict()
    if isinstance(source, Mapping):
        columns = {"item": from_values(source), "rating": from_values(source.values())}
        return replace(
            Table.read(replace(given, source=pl.DataFrame(columns)), HISTORY),
            name="The history",
            header=None,
        )
    if not (is_path(source) or frames.is_table(source) or getattr(source, "ndim", 1) > 1):
        source = [row if isinstance(row, list | tuple) else (row,) for row in as_list(source)]
    table = Table.read_list(replace(given, source=source), HISTORY)
    if table.header and "rating" not in table.cells:
        headings = [x for x in table.header if x not in given.dropped]
        for heading in filter(re.compile("(?i)star(?!t)|rating|score").search, headings):
            raise StarcastError(
                f"{table.name}: if {quote(heading)} holds ratings, name it 'rating'; if not, give "
                f"{HISTORY.option('drop', heading)}."
            )
    if table.header or given.columns or len(table.places) > 2 or not len(table.cells):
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
    if (
        "item" in table.cells
        and not table.given.columns
        and "name" in map(str.lower, table.header or ())
    ):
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
    if matched := with_titles_matched(table, catalogue):
        return matched
    are_titles = "item" not in table.cells
    names = table.ids("title" if are_titles else "item")
    if not table.header and len(names) == 1 and names.dtype == pl.String:
        catalogue.check_not_a_title(names[0])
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
