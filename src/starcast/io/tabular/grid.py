"""Any source as columns with a header or none, and a way back to each row's place."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Self

import narwhals as nw
import polars as pl

from starcast.errors import StarcastError, quote
from starcast.io.sources import Column, Input, is_path
from starcast.io.tabular import formats, frames
from starcast.io.tabular.columns import Layout
from starcast.io.tabular.delimited import TextFile

TABLE = "The table"  # a source in Python
FEW_ROWS = 50


@dataclass(frozen=True)
class Grid:
    name: str
    frame: nw.DataFrame[Any]  # with any header as its first row, if it is a text file
    header: list[str] | None
    locate: Callable[[int], str]
    file: TextFile | None = None

    @classmethod
    def read(cls, given: Input, layout: Layout) -> Self:
        if not is_path(given):
            frame = frames.view(given.source, len(layout.required) or 1, given.wide)
            return cls._named(TABLE, frame, lambda row: f"{TABLE}, row {row}")
        name, found = formats.opened(given, layout.kind)
        if isinstance(found, pl.DataFrame):
            return cls._named(name, nw.from_native(found), lambda row: f"{name}, row {row + 1}")
        headings = {str(x).lower() for x in given.columns.values() if not str(x).isdigit()}
        named = partial(layout.names_roles, also=headings)
        file = TextFile.of(name, found, lambda row: named(row) > 1, len(layout.required))
        if file.has_blocks:
            return cls._from_blocks(file)
        cells = file.cells()
        first = [(cell or "").strip() for cell in cells.row(0)]
        is_header = layout.is_header(first, headings) or (
            _heads_a_matrix(first, cells)
            if given.wide
            else len(layout.required) > 1 and _heads_numbers(first, cells)
        )
        return cls(name, nw.from_native(cells), first if is_header else None, file.locate, file)

    @classmethod
    def _named(cls, name: str, frame: nw.DataFrame[Any], locate: Callable[[int], str]) -> Self:
        header = list(map(str, frame.columns))
        is_named = [heading.removeprefix("column_") for heading in header] != counting(len(header))
        return cls(name, frame, header if is_named else None, locate)

    @classmethod
    def _from_blocks(cls, file: TextFile) -> Self:
        """The Netflix Prize's: a line such as `17:` names the item of the rows below it."""
        cells, first = file.cells(), pl.first().str.strip_chars()
        opens = first.str.ends_with(":").fill_null(False)
        user = pl.when(~opens).then(first).alias("user")
        item = pl.when(opens).then(first.str.strip_suffix(":")).forward_fill()
        is_filled = ~opens & pl.any_horizontal(pl.all().is_not_null())
        cells = cells.select(user, pl.when(is_filled).then(item).alias("item"), *cells[:, 1:])
        return cls(file.name, nw.from_native(cells), None, file.locate, file)

    @property
    def width(self) -> int:
        """Without the empty columns that a spreadsheet leaves at the end."""
        if not self.file or self.header:
            return len(self.frame.columns)
        filled = (at + 1 for at, cells in enumerate(self.frame.to_polars()) if cells.count())
        return max(filled, default=0)

    def column(self, at: int) -> pl.Series:
        return frames.to_polars(self.frame[:, at])

    def place(self, column: Column) -> int:
        """Of a column that an option names."""
        header, text = self.header or [], str(column).strip()
        for names, wanted in ((header, text), ([h.lower() for h in header], text.lower())):
            if names.count(wanted) == 1 and isinstance(column, str):
                return names.index(wanted)
        if text.isdecimal() and 1 <= int(text) <= self.width:
            return int(text) - 1
        known = f": {', '.join(map(quote, header[:12]))}" if header else " and no header"
        raise StarcastError(
            f"{self.name} has no one column {quote(text)}. It has {self.width}{known}."
        )


def counting(width: int) -> list[str]:
    """The names that unnamed columns get."""
    return list(map(str, range(width)))


def _heads_numbers(first: list[str], cells: pl.DataFrame) -> bool:
    """Words, above rows of numbers alone."""
    below = cells[1:FEW_ROWS, :2].select(pl.all().str.contains(r"^\s*\d+\s*$").all())
    return len(cells) > 2 and all(below.row(0)) and not re.search(r"\d", "".join(first))


def _heads_a_matrix(first: list[str], cells: pl.DataFrame) -> bool:
    """Headings differ from each other, and the corner is empty or they are words."""
    distinct = all(first[1:]) and len(set(first)) == len(first)
    is_word = [not re.fullmatch(r"[-+\d.,eE]+", cell) for cell in first]
    if (
        len(first) > 8
        and all(map(str.isdecimal, first))
        and all(int(a) < int(b) for a, b in pairwise(first))
    ):
        return True  # no user's ratings rise all the way
    is_like_the_rest = (cells[1:, 0].str.contains(r"^\s*[-+\d.,]+\s*$").not_()).all()
    return distinct and (
        not first[0] or sum(is_word[1:]) > 1 or (is_word[0] and not is_like_the_rest)
    )
