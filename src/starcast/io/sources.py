"""Where a table comes from, and the options for reading it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any, Protocol, Self, TypedDict, TypeVar

import numpy as np
import polars as pl

from starcast.errors import check_whole, unknown_name

# A path, a database's URL, a table, an array, a sparse matrix, a list of rows, or an `Input`.
type Source = Any
type Column = str | int  # a heading, or a position counted from 1


class ReadOptions(TypedDict, total=False):
    """`Input`'s options, as the keywords of a function that reads ratings."""

    columns: Mapping[str, Column]
    drop: Column | Sequence[Column]
    missing: str | float | None
    wide: bool
    date_format: str | None
    query: str | None
    encoding: str | None
    sep: str | None
    skip_rows: int | None
    sheet: str | int | None


@dataclass(frozen=True)
class Input:
    """A source with options for reading it. It is accepted wherever a file or a table is.

    Args:
        columns: Which column has which role, such as `{"user": "cust_no", "rating": 4}`.
        drop: Columns to ignore.
        missing: What stands for "not rated", such as 0, 99 or "NA".
        wide: Whether it has a row for each user and a column for each item; or for events,
            a line for each user, with their items.
        date_format: The format of its times, such as "%d/%m/%Y", or "%s" for seconds.
        query: The SQL that selects its rows, from a PostgreSQL URL or a SQLite file.
        encoding: Of a text file, such as "cp1250".
        sep: What separates a text file's columns: one character, "tab" or "::".
        skip_rows: The lines above the table, or above its header.
        sheet: A workbook's sheet, by name or by number from 1.
    """

    source: Source = field(repr=False)  # a URL may hold a password
    _: KW_ONLY
    columns: Mapping[str, Column] = field(default_factory=dict)
    drop: Column | Sequence[Column] = ()
    missing: str | float | None = None
    wide: bool = False
    date_format: str | None = None
    query: str | None = None
    encoding: str | None = None
    sep: str | None = None
    skip_rows: int | None = None
    sheet: str | int | None = None

    def __post_init__(self) -> None:
        if self.skip_rows is not None:
            check_whole("skip_rows", self.skip_rows, least=0)

    @classmethod
    def of(cls, source: Source, options: Mapping[str, Any] | None = None) -> Self:
        """A source as an `Input`, with `options` overriding any that it has."""
        known = [each.name for each in fields(cls)[1:]]
        for name in set(options or ()).difference(known):
            raise unknown_name("option", name, known)
        given = source if isinstance(source, cls) else cls(source)
        return replace(given, **options) if options else given

    @property
    def dropped(self) -> list[Column]:
        return [self.drop] if isinstance(self.drop, str | int) else list(self.drop)


class AnyTable(Protocol):
    """A pandas, Polars or Arrow table."""

    @property
    def columns(self) -> Any: ...
    @property
    def shape(self) -> Any: ...


# For functions that return the kind of table that they are given, and Polars for any other source.
TableT = TypeVar("TableT", bound=AnyTable, default=pl.DataFrame)
type NoTable = (
    str | os.PathLike[str] | Input | Sequence[Any] | Mapping[Any, Any] | np.ndarray | pl.LazyFrame
)


def with_options(options: Mapping[str, Any], *sources: Source) -> list[Source]:
    """The sources, with a call's reading options given to the first that is not None."""
    first = next((at for at, source in enumerate(sources) if source is not None), None)
    return [Input.of(x, options) if at == first and options else x for at, x in enumerate(sources)]


def unwrap(source: Source) -> Source:
    """A source without the `Input` that may be around it."""
    return source.source if isinstance(source, Input) else source


def is_path(source: Source) -> bool:
    return isinstance(unwrap(source), str | os.PathLike)
