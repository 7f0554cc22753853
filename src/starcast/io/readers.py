"""From sources to `Interactions`: ratings, events, and a whole data set."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from starcast.data.arrays import Indices
from starcast.data.dataset import Dataset
from starcast.data.events import Events
from starcast.data.features import ID
from starcast.data.ids import Ids
from starcast.data.interactions import Clock, Interactions, Reading
from starcast.data.merge import latest_of_each_pair
from starcast.data.ratings import Ratings, Scale
from starcast.data.workers import ProcessGroup, too_many_workers
from starcast.errors import EmptySource, StarcastError, count, option
from starcast.io.attributes import read_attributes
from starcast.io.sources import Input, Source, is_path, unwrap
from starcast.io.tabular import formats, sql
from starcast.io.tabular.archives import holds
from starcast.io.tabular.columns import EVENTS, RATINGS, normalise
from starcast.io.tabular.raw import RawTable
from starcast.io.tabular.roles import holds_times, is_event_log
from starcast.io.tabular.scales import check_scale
from starcast.io.tabular.sharding import ALL_USERS, Shard, Survey
from starcast.io.tabular.table import GUESTS, NO_VALUE, Table

ROUNDED_ID = r"^\d[.,]\d+[eE]\+\d+$"  # as a spreadsheet writes a long number
QUANTITIES = ("quantity", "qty")  # headings under which a negative weight is a cancellation


def read_dataset(
    ratings: Source = None,
    items: Source = None,
    users: Source = None,
    events: Source = None,
    scale: Scale | None = None,
    known: Interactions | None = None,
    shard: Shard = ALL_USERS,
) -> Dataset:
    """All the inputs of a training, or of an update of a model that has the `known` interactions.

    Without `items`, a folder or zip that the ratings came from gives titles and tags for lists.
    """
    log = Interactions.from_rows()
    try:
        if ratings is not None:
            log = read_interactions(ratings, scale, known, shard)
    except EmptySource:
        if not known:  # a day may bring no ratings
            raise
    path = log.reading.path if log.reading and not known else None
    if events is not None:
        clock = known.clock("events") if known else None
        if not known and log.clocks.get("ratings") in ("relative", "counter"):
            clock = "relative"
        given = read_events(events, clock, shard)
        if not log.ratings and not log.events:
            log = given
        else:
            joined = log.events.merged(given.events, "add") if log.events and given.events else None
            log = replace(
                log, events=joined or given.events or log.events, clocks=given.clocks | log.clocks
            )
    tables = {}
    if items is not None:
        tables["items"] = read_attributes(items, "item")
    elif path and holds(path, "items"):
        tables["labels"] = read_attributes(path, "item")
    if users is not None:
        table = read_attributes(users, "user")
        tables["users"] = table.filter(shard.holds(table[ID]))
    return Dataset(log, tables)


def find_shard(
    ratings: Source, events: Source, stored: Dataset | None, group: ProcessGroup
) -> Shard:
    """This worker's users, so that each has as much of the ratings, or else of the events."""
    if group.size == 1:
        return ALL_USERS
    surveys = []
    for source, read in ((ratings, _table_of_interactions), (events, _table_of_events)):
        if source is not None:
            _check_can_read_twice(source)
            surveys.append(Survey(group))
            read(source, None, surveys[-1])
            surveys[-1].check_same_everywhere()
    if stored and (stored.interactions.ratings or not surveys) and ratings is None:
        surveys.insert(0, Survey(group))
        surveys[0].kept(pl.DataFrame({"user": stored.interactions.all_users.text}))
    return surveys[0].shard(NO_VALUE + GUESTS)


def _check_can_read_twice(source: Source) -> None:
    name = str(unwrap(source)) if is_path(source) and not sql.is_url(unwrap(source)) else ""
    if name == "-" or Path(name).is_fifo():
        raise StarcastError("Workers read their input twice, so it cannot be a pipe. Give a file.")


def read_interactions(
    source: Source,
    scale: Scale | None = None,
    known: Interactions | None = None,
    shard: Shard = ALL_USERS,
) -> Interactions:
    """Ratings; or events, if no column could be a rating."""
    # Text takes far more memory than numbers, so nothing here may keep it.
    tables = [_table_of_interactions(source, known, shard)]
    return (
        events_of(tables.pop()) if tables[0].schema is EVENTS else ratings_of(tables.pop(), scale)
    )


def _table_of_interactions(source: Source, known: Interactions | None, shard: Shard) -> Table:
    given = Input.of(source)
    content = formats.load(given, RATINGS, shard.group.size > 1)
    raw = RawTable.parse(content, given, RATINGS)
    if not is_event_log(raw, given):
        return Table.of(raw, given, RATINGS, known.clock("ratings") if known else None, shard)
    clock = known.clock("events") if known else None
    table = Table.of(RawTable.parse(content, given, EVENTS), given, EVENTS, clock, shard)
    table.facts.append("No column could be a rating, so these are events")
    return table


def _table_of_events(source: Source, clock: Clock | None, shard: Shard) -> Table:
    return Table.read(source, EVENTS, clock, shard)


def read_ratings(source: Source, scale: Scale | None = None) -> Interactions:
    return ratings_of(Table.read(source, RATINGS), scale)


def read_events(
    source: Source, clock: Clock | None = None, shard: Shard = ALL_USERS
) -> Interactions:
    return events_of(_table_of_events(source, clock, shard))


def ratings_of(table: Table, scale: Scale | None, is_whole: bool = True) -> Interactions:
    """Of a repeated pair the latest rating counts: by time, and then by row.

    With `is_whole`, the table is a whole input, and what was read of it is reported.
    """
    table = replace(table, cells=table.cells.clone())
    n_rows = len(table.cells)
    if table.given.missing is not None:
        reason = f"with the rating {table.given.missing}, as missing"
        table = table.without(table.is_marked("rating"), reason, is_expected=True)
    n_marked = n_rows - len(table.cells)
    values = table.numbers("rating").cast(pl.Float32)
    n_empty = values.null_count()
    table, values = _rated_rows(table, values.is_null()), values.drop_nulls()
    if scale:
        is_outside = values != values.clip(scale.low, scale.high)
        remedy = f"or give {table.schema.option('missing')} if it means 'not rated'"
        if table.schema is RATINGS:
            remedy += f", or train with a wider {option('scale')}"
        table.refuse(is_outside, "rating", f"is outside the scale, {scale}. Correct it, {remedy}")
    else:
        check_scale(table, values)

    # Text takes far more memory than numbers, so each column goes as soon as it has been read.
    table.cells.drop_in_place("rating")
    with ThreadPoolExecutor(2 if table.group.size == 1 else 1) as pool:  # workers keep in step
        numbered = pool.map(partial(_numbered, table), ("user", "item"))
    (users, user_numbers), (items, item_numbers) = numbered
    table.cells.drop_in_place("user")
    table.cells.drop_in_place("item")
    times, clocks = None, {}
    if table.has_values("timestamp"):
        seconds, clocks["ratings"] = table.times("timestamp")
        times = seconds.to_numpy()
    table = table.emptied()

    stars = values.to_numpy()
    rows = Ratings(user_numbers, item_numbers, stars, len(users), len(items), Scale(0, 0), times)
    ratings = latest_of_each_pair(rows)
    n_repeats = table.group.sum(len(rows) - len(ratings))
    reading = Reading(table.path, bool(table.header), table.columns(), n_repeats, n_empty, n_marked)
    log = Interactions(users, items, ratings, clocks=clocks, reading=reading).with_scale(scale)
    if n_repeats:
        table.facts.append(f"Dropped {count(n_repeats, 'repeated rating')}: a pair's latest counts")
    if is_whole:
        found = Scale.of(table.group.concatenate(np.array([stars.min(), stars.max()])))
        if found.low == found.high:
            table.facts.append("Every rating is the same, so there are no tastes to learn")
        n_ratings, ids = table.group.sum(len(ratings)), _counted(table, users.text, items.text)
        ends = Scale.of(table.group.concatenate(np.array(astuple(log.ratings.scale))))
        table.report(f"Read {count(n_ratings, 'rating')} from {ends}, {ids}.")
    return log


def _counted(table: Table, users: pl.Series, items: pl.Series) -> str:
    """From each worker's distinct ids."""
    n_users, n_items = table.group.sum(len(users)), table.group.concatenate_frames(items).n_unique()
    return f"by {count(n_users, 'user')} of {count(n_items, 'item')}"


def _rated_rows(table: Table, is_unrated: pl.Series) -> Table:
    """An empty rating is skipped, but a row that stops before it is a fault."""
    if is_unrated.any() and not table.is_matrix:
        is_short = table.cells["row"].is_in(table.short_rows())
        complaint = "is missing: the row is too short. Complete it"
        table.refuse(is_unrated & is_short, "rating", complaint)
    if not table.group.any(not is_unrated.all()):
        raise EmptySource(f"{table.name} holds no ratings.")
    if is_unrated.all():
        raise too_many_workers(table.group)
    return table.without(is_unrated, "with an empty rating", is_expected=True)


def _numbered(table: Table, role: str) -> tuple[Ids, Indices]:
    """The checks of `Table.ids` take a pass each, so they run only if a distinct id needs them."""
    column = table.cells[role]
    is_text = isinstance(column.dtype, pl.String | pl.Categorical) and not column.has_nulls()
    is_text = table.group.all(is_text)
    ids, numbers = Ids.numbering(column if is_text else table.ids(role, in_one_form=True))
    if is_text and table.group.any((ids.text.is_in(NO_VALUE) | ids.text.str.ends_with(".0")).any()):
        ids, numbers = Ids.numbering(table.ids(role, in_one_form=True))
    _check_not_rounded(table, role, ids.text)
    return replace(ids, integer=None) if table.file else ids, numbers


def _check_not_rounded(table: Table, role: str, ids: pl.Series) -> None:
    if table.file and ids.str.contains(ROUNDED_ID).any():
        remedy = "A spreadsheet may have rounded it: export the ids again, as text"
        is_rounded = table.cells[role].cast(pl.String).str.contains(ROUNDED_ID)
        table.refuse(is_rounded, role, f"is no id. {remedy}")


def events_of(table: Table, is_whole: bool = True) -> Interactions:
    """Rows with no user are guests', and rows with a negative quantity are cancellations."""
    is_by_position = table.schema is EVENTS and not table.header and not table.given.columns
    table = table.with_time_last() if is_by_position else table
    if (
        is_by_position
        and len(table.places) == 4
        and holds_times(table.cells["weight"], table.group)
    ):
        table = table.with_roles("user", "item", "timestamp", "weight")
    table = table.without(table.is_guest(), "with no user")
    table = table.without(table.is_empty("item"), "with no item")
    if "weight" in table.cells:
        if table.given.missing is not None:
            table = table.without(table.is_marked("weight"), "marked as missing", is_expected=True)
        is_negative = (table.numbers("weight") < 0).fill_null(False)
        if normalise(table.columns().get("weight", "")) not in QUANTITIES:
            table.refuse(is_negative, "weight", "is below 0. A weight is a count or a duration")
        table = table.without(is_negative, "with a negative quantity, as cancellations")

    columns = {role: table.ids(role, in_one_form=True) for role in ("user", "item")}
    for role in ("weight", "position"):
        if role in table.cells:
            columns[role] = table.numbers(role)
    if "type" in table.cells:
        columns["type"] = table.cells["type"].cast(pl.String).str.to_lowercase()
    clocks = {}
    if table.has_values("timestamp"):
        columns["timestamp"], clocks["events"] = table.times("timestamp", gaps=True)
        if clocks["events"] == "counter":
            columns.setdefault("position", columns.pop("timestamp"))
            table.facts.append("The timestamps count up from 0 or 1, so they are positions")
    events = Events.of(pl.DataFrame(columns))
    empty = Interactions.from_rows()
    if not is_whole:
        return replace(empty, events=events)

    distinct = {role: events.table[role].unique() for role in ("user", "item")}
    for role, ids in distinct.items():
        _check_not_rounded(table, role, ids)
    n_events = table.group.sum(len(events))
    table.report(f"Read {count(n_events, 'event')}, {_counted(table, *distinct.values())}.")
    users, items = (
        replace(empty.users, integer=None if table.file else columns[role].dtype == pl.Int64)
        for role in ("user", "item")
    )
    reading = Reading(table.path, bool(table.header), table.columns())
    return replace(empty, users=users, items=items, events=events, clocks=clocks, reading=reading)
