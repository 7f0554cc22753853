"""From sources to the types in `data`: ratings, events, attributes, and a whole data set."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Literal

import polars as pl

from starcast.data.arrays import Indices
from starcast.data.dataset import Dataset
from starcast.data.events import Events
from starcast.data.features import ID, TITLE, YEAR, as_numbers, attribute_names
from starcast.data.ids import Ids
from starcast.data.interactions import Interactions, Reading
from starcast.data.merge import latest_of_each_pair
from starcast.data.ratings import Clock, Ratings, Scale
from starcast.errors import EmptySource, StarcastError, option
from starcast.io.public_sets import resolve_path
from starcast.io.sources import Source, is_path, unwrap
from starcast.io.tabular.archives import holds
from starcast.io.tabular.columns import EVENTS, ITEMS, RATINGS, USERS
from starcast.io.tabular.table import Table, check_scale

ROUNDED_ID = r"^\d[.,]\d+[eE]\+\d+$"  # as a spreadsheet writes a long number
MOVIELENS_100K_GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy "
    "Film-Noir Horror Musical Mystery Romance Sci-Fi Thriller War Western"
)


def read_dataset(
    ratings: Interactions, items: Source, users: Source, events: Source, clock: Clock | None = None
) -> Dataset:
    """These ratings with their side information.

    Without `items`, a folder or zip that the ratings came from gives titles and tags for lists.
    """
    tables = {}
    if items is not None:
        tables["items"] = read_attributes(items, "item")
    elif ratings.reading and ratings.reading.path and holds(ratings.reading.path, "items"):
        tables["labels"] = read_attributes(ratings.reading.path, "item")
    if users is not None:
        tables["users"] = read_attributes(users, "user")
    if events is not None:
        ratings = replace(ratings, events=read_events(events, clock or ratings.ratings.clock))
    return Dataset(ratings, tables)


def read_ratings(
    source: Source, scale: Scale | None = None, clock: Clock | None = None
) -> Interactions:
    """Of a repeated pair the latest rating counts: by time, and then by row."""
    if isinstance(unwrap(source), Interactions):
        return unwrap(source)
    return ratings_of(Table.read(source, RATINGS, clock), scale)


def ratings_of(table: Table, scale: Scale | None) -> Interactions:
    table = replace(table, cells=table.cells.clone())
    n_marked = 0
    if table.given.missing is not None:
        is_marked = table.is_marked("rating")
        n_marked = int(is_marked.sum())
        table = replace(table, cells=table.cells.filter(~is_marked))
    values = table.numbers("rating").cast(pl.Float32)
    n_empty = values.null_count()
    table, values = _rated_rows(table, values.is_null()), values.drop_nulls()
    if scale:
        is_outside = values != values.clip(scale.low, scale.high)
        remedy = f"Correct it, or train with a wider {option('scale')}"
        table.refuse(is_outside, "rating", f"is outside the scale, {scale}. {remedy}")
    else:
        check_scale(table, values)

    # Text takes far more memory than numbers, so each column goes as soon as it has been read.
    table.cells.drop_in_place("rating")
    with ThreadPoolExecutor() as pool:
        numbered = pool.map(partial(_numbered, table), ("user", "item"))
    (users, user_numbers), (items, item_numbers) = numbered
    table.cells.drop_in_place("user")
    table.cells.drop_in_place("item")
    is_timed = "timestamp" in table.cells and table.cells["timestamp"].count() > 0
    times = table.times("timestamp").to_numpy() if is_timed else None
    given = table.given
    path = resolve_path(given.source) if is_path(given) and not given.query else None
    reading = Reading(
        path, bool(table.header), table.columns(), 0, n_empty, n_marked, given.missing
    )
    del table, given

    stars = values.to_numpy()
    rows = Ratings(user_numbers, item_numbers, stars, len(users), len(items), Scale(0, 0), times)
    ratings = latest_of_each_pair(rows)
    reading = replace(reading, repeats=len(rows) - len(ratings))
    return Interactions(users, items, ratings, reading=reading).with_scale(scale)


def _rated_rows(table: Table, is_unrated: pl.Series) -> Table:
    """An empty rating is skipped, but a row that stops before it is a fault."""
    if table.file and is_unrated.any() and not table.is_matrix:
        is_short = table.cells["row"].is_in(table.file.short_rows())
        complaint = "is missing: the row is too short. Complete it"
        table.refuse(is_unrated & is_short, "rating", complaint)
    if is_unrated.all():
        raise EmptySource(f"{table.name} holds no ratings.")
    return replace(table, cells=table.cells.filter(~is_unrated)) if is_unrated.any() else table


def _numbered(table: Table, role: str) -> tuple[Ids, Indices]:
    ids, numbers = Ids.numbering(table.ids(role))
    if not table.file:
        return ids, numbers
    if ids.text.str.contains(ROUNDED_ID).any():
        remedy = "A spreadsheet may have rounded it: export the ids again, as text"
        table.refuse(table.cells[role].str.contains(ROUNDED_ID), role, f"is no id. {remedy}")
    return replace(ids, integer=None), numbers


def read_events(source: Source, clock: Clock | None = None) -> Events:
    table = Table.read(source, EVENTS, clock).with_time_last()
    if not table.header and len(table.places) == len(EVENTS.roles) and table.holds_times("weight"):
        table = table.with_roles("user", "item", "timestamp", "weight")
    return events_of(table)


def events_of(table: Table) -> Events:
    events = pl.DataFrame([table.ids(role).cast(pl.String) for role in ("user", "item")])
    events = events.with_columns(weight=pl.lit(None, pl.Float64))
    if "weight" in table.cells:
        weights = table.numbers("weight")
        table.refuse(weights < 0, "weight", "is below 0. A weight is a count or a duration")
        events = events.with_columns(weight=weights)
    return Events(events.with_columns(timestamp=table.optional_times()))


def read_attributes(source: Source, role: Literal["user", "item"]) -> pl.DataFrame:
    """A row of text for each id. Of one listed twice, tags add up and the rest is replaced."""
    table = Table.read(source, ITEMS if role == "item" else USERS)
    cells = table.cells.drop("row").with_columns(table.ids(role)).cast(pl.String)
    if table.file and not table.header:
        starts_with_words = not any(letter.isdigit() for letter in str(cells.row(0)))
        if starts_with_words and cells[role].str.contains(r"\d").any():
            raise StarcastError(
                f"{table.name} has no {role} column in its header. Name it {role!r}."
            )
    names = {role: ID, "title": TITLE}
    cells = cells.rename(lambda name: names.get(name, name.removeprefix("+")))
    if not table.header and role == "item":
        cells = _with_movielens_genres(cells)
    if TITLE in cells:
        years = cells[TITLE].str.extract(r"\(([12]\d{3})\)$")  # as MovieLens has them
        if years.count() > len(years) / 2:
            cells = cells.with_columns(years.alias(YEAR))
    if not cells[ID].is_duplicated().any():
        return cells
    tagged = [name for name in attribute_names(cells) if not as_numbers(cells[name]).count()]
    tags = pl.col(tagged).drop_nulls().unique(maintain_order=True).str.join("|").replace("", None)
    rest = pl.exclude(ID, *tagged).drop_nulls().last()
    return cells.group_by(ID, maintain_order=True).agg(tags, rest).select(cells.columns)


def _with_movielens_genres(cells: pl.DataFrame) -> pl.DataFrame:
    """Its item files have no header, and end in the genres: as tags, or as a flag for each."""
    flags, genres = cells.columns[5:], MOVIELENS_100K_GENRES.split()
    if len(flags) == len(genres) and all(cells[name].is_in(["0", "1"]).all() for name in flags):
        pairs = zip(flags, genres, strict=True)
        tags = [pl.when(pl.col(flag) == "1").then(pl.lit(genre)) for flag, genre in pairs]
        return cells.select(ID, TITLE, genres=pl.concat_str(tags, separator="|", ignore_nulls=True))
    return cells.rename({cells.columns[2]: "genres"}) if cells.width == 3 else cells
