"""Where a table comes from, and how to read it where that is not plain to see."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any, Self, TypeAlias, TypedDict

from starcast.errors import unknown_name

# A path, a database's URL, a table, an array, a sparse matrix, a list of rows, or an `Input`.
Source: TypeAlias = Any
Column: TypeAlias = str | int  # a heading, or a place counted from 1


class ReadOptions(TypedDict, total=False):
    """`Input`'s options, as the keywords of a function that reads ratings."""

    columns: Mapping[str, Column]
    drop: Column | Sequence[Column]
    missing: str | float | None
    wide: bool
    date_format: str | None
    query: str | None


@dataclass(frozen=True)
class Input:
    """A source with options for reading it. It serves wherever a file or a table does.

    Args:
        columns: Which column has which role, such as `{"user": "cust_no", "rating": 4}`.
        drop: Columns to do without.
        missing: What stands for "not rated", such as 0, 99 or "NA".
        wide: It has a row for each user and a column for each item.
        date_format: Of its times, such as "%d/%m/%Y".
        query: The SQL that selects its rows, from a PostgreSQL URL or a SQLite file.
    """

    source: Source = field(repr=False)  # a URL may hold a password
    _: KW_ONLY
    columns: Mapping[str, Column] = field(default_factory=dict)
    drop: Column | Sequence[Column] = ()
    missing: str | float | None = None
    wide: bool = False
    date_format: str | None = None
    query: str | None = None

    @classmethod
    def of(cls, source: Source, options: Mapping[str, Any] | None = None) -> Self:
        known = [each.name for each in fields(cls)[1:]]
        for name in set(options or ()).difference(known):
            raise unknown_name("option", name, known)
        given = source if isinstance(source, cls) else cls(source)
        return replace(given, **options) if options else given

    @property
    def dropped(self) -> list[Column]:
        return [self.drop] if isinstance(self.drop, str | int) else list(self.drop)


def bare(source: Source) -> Source:
    return source.source if isinstance(source, Input) else source


def is_path(source: Source) -> bool:
    return isinstance(bare(source), str | os.PathLike)
