"""Reading a table of items or of users: ids, titles and attributes, all as text."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import polars as pl

from starcast.data.features import (
    AVAILABLE,
    ID,
    TITLE,
    VECTOR,
    YEAR,
    as_numbers,
    attribute_names,
    availability,
)
from starcast.errors import StarcastError, count
from starcast.io.sources import Source
from starcast.io.tabular.columns import ITEMS, USERS
from starcast.io.tabular.table import Table

NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
VECTOR_TEXT = rf"^[\[({{]?\s*(?:{NUMBER}[\s,;|]+){{7,}}{NUMBER}\s*[\])}}]?$"  # 8 numbers or more
UNLIKE_SIZES = r"\.\d\d+[1-9]|-\d*\.\d"  # three decimals, or a negative one
MOVIELENS_100K_GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy "
    "Film-Noir Horror Musical Mystery Romance Sci-Fi Thriller War Western"
)


def read_attributes(source: Source, role: Literal["user", "item"]) -> pl.DataFrame:
    """A row of text for each id. Of one listed twice, tags add up and the rest is replaced."""
    table = Table.read(source, ITEMS if role == "item" else USERS)
    cells = table.cells.drop("row").with_columns(table.ids(role)).cast(pl.String)
    if table.file and not table.header:
        starts_with_words = not any(letter.isdigit() for letter in str(cells.row(0)))
        if starts_with_words and cells[role].str.contains(r"\d").any():
            remedy = table.schema.option("columns", {role: "NAME"})
            raise StarcastError(f"{table.name} has no {role} column in its header. Give {remedy}.")
    names = {role: ID, "title": TITLE}
    if role == "item" and f"+{AVAILABLE}" in cells:
        _check_availability(table, f"+{AVAILABLE}")
    for name, at in table.places.items():
        vectors = as_vectors(cells[name]) if role == "item" and name.startswith("+") else None
        if vectors is not None:
            _check_lengths(table, name, vectors)
            cells, names[name] = cells.with_columns(vectors), VECTOR + name[1:]
        elif name.startswith("+"):
            is_spaced = bool(table.header and table.header[at].endswith(":token_seq"))  # RecBole
            tags = cells[name].str.replace_all(" +", "|") if is_spaced else _unlisted(cells[name])
            cells = cells.with_columns(tags)
    cells = cells.rename(lambda name: names.get(name, name.removeprefix("+")))
    if not table.header and role == "item":
        cells = _with_movielens_genres(cells)
    if TITLE in cells:
        years = years_in(cells[TITLE])
        if years.count() > len(years) / 2:
            cells = cells.with_columns(years.alias(YEAR))
    table.report(f"Read {count(cells[ID].n_unique(), role)}.")
    if not cells[ID].is_duplicated().any():
        return cells
    tagged = [name for name in attribute_names(cells) if not as_numbers(cells[name]).count()]
    tagged = [name for name in tagged if name != AVAILABLE]
    merged = pl.col(tagged).drop_nulls().unique(maintain_order=True).str.join("|").replace("", None)
    rest = pl.exclude(ID, *tagged).drop_nulls().last()
    return cells.group_by(ID, maintain_order=True).agg(merged, rest).select(cells.columns)


def years_in(titles: pl.Series) -> pl.Series:
    """As MovieLens has them."""
    return titles.str.extract(r"\(([12]\d{3})\)$")


def as_vectors(column: pl.Series) -> pl.Series | None:
    """With `|` between the numbers, if each cell is a list of many that are unlike ids or sizes."""
    if not column.drop_nulls().head(1).str.contains(VECTOR_TEXT).any():
        return None
    if not (column.str.contains(VECTOR_TEXT).all() and column.str.contains(UNLIKE_SIZES).any()):
        return None
    return column.str.extract_all(NUMBER).list.join("|")


def _check_lengths(table: Table, name: str, vectors: pl.Series) -> None:
    lengths = vectors.str.count_matches("|", literal=True) + 1
    first = lengths.drop_nulls()[0]
    table.refuse(lengths != first, name, f"is not as long as the first vector, of {first} numbers")


def _check_availability(table: Table, name: str) -> None:
    """A column in which no cell says yes or no, such as one of dates, is a plain attribute."""
    column = table.cells[name].cast(pl.String)
    said = availability(column)
    if said.count():
        is_unclear = said.is_null() & column.is_not_null()
        table.refuse(is_unclear, name, "is neither true nor false. Write either, or the stock")


def _unlisted(column: pl.Series) -> pl.Series:
    """Lists that are written as JSON or Python, such as ["a", "b"], as tags: a|b."""
    tags = {}
    for text in column.filter(column.str.contains(r"(?s)^\[.*\]$")).unique():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            tags[text] = "|".join(_leaves(ast.literal_eval(text))) or None
    return column.replace(tags) if tags else column


def _leaves(value: Any) -> Iterator[str]:
    """An object stands for its name, as in TMDB's [{"id": 28, "name": "Action"}]."""
    if isinstance(value, dict):
        value = value.get("name", list(value.values()))
    if isinstance(value, list | tuple):
        for part in value:
            yield from _leaves(part)
    elif value is not None:
        yield str(value)


def _with_movielens_genres(cells: pl.DataFrame) -> pl.DataFrame:
    """Its item files have no header, and end in the genres: as tags, or as a flag for each."""
    flags, genres = cells.columns[5:], MOVIELENS_100K_GENRES.split()
    if len(flags) == len(genres) and all(cells[name].is_in(["0", "1"]).all() for name in flags):
        pairs = zip(flags, genres, strict=True)
        tags = [pl.when(pl.col(flag) == "1").then(pl.lit(genre)) for flag, genre in pairs]
        return cells.select(ID, TITLE, genres=pl.concat_str(tags, separator="|", ignore_nulls=True))
    return cells.rename({cells.columns[2]: "genres"}) if cells.width == 3 else cells
