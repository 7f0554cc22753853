"""Any source as a raw table: its columns as they stand, and the guess whether it has a header."""

import re
from collections.abc import Callable, Set
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import narwhals as nw
import polars as pl

from starcast.errors import StarcastError, count, quote
from starcast.io.sources import Column, Input
from starcast.io.tabular import frames
from starcast.io.tabular.columns import USERS, Schema
from starcast.io.tabular.content import Content
from starcast.io.tabular.delimited import SAMPLE_LINES, TextFile
from starcast.io.tabular.formats import IN_MEMORY

WHOLE_NUMBER = r"^\s*\d+\s*$"


@dataclass(frozen=True)
class RawTable:
    content: Content
    frame: nw.DataFrame[Any]  # a text file's header is its first row
    header: list[str] | None
    locate: Callable[[int], str]  # a row's file and line, for messages
    file: TextFile | None = None
    first_data_row: int = 0
    facts: tuple[str, ...] = ()  # the guesses that the user should hear of

    @classmethod
    def parse(cls, content: Content, given: Input, schema: Schema) -> Self:
        if not isinstance(content.data, bytes):
            return cls._from_frame(content)
        stated = {str(x).lower() for x in given.columns.values() if not str(x).isdigit()}
        file = TextFile.sniff(
            content, given, schema, lambda row: schema.count_headings(row, stated) > 1
        )
        if file.layout == "lines":
            return cls._from_lists(file)
        cells = file.cells()
        if file.layout == "blocks":
            return cls(content, nw.from_native(_unstack_blocks(cells)), None, file.locate, file)

        facts: tuple[str, ...] = ()
        if file.skipped_lines > 0:
            facts = (f"Skipped {count(file.skipped_lines, 'line')} above the table",)
        first = [(cell or "").strip() for cell in cells.row(0)]
        if _are_default_names(first) and not stated:
            cells = cells if first[0] else cells[:, 1:]
            return cls(content, nw.from_native(cells), None, file.locate, file, 1, facts)
        if _has_usual_names(first, schema, stated):
            is_header = True
        elif given.wide:
            is_header = _is_matrix_header(first, cells)
        else:
            is_header = _is_words_above_ids(first, cells, schema)
        header = first if is_header else None
        return cls(content, nw.from_native(cells), header, file.locate, file, int(is_header), facts)

    @classmethod
    def _from_frame(cls, content: Content) -> Self:
        """Columns with a library's default names, 0, 1, ... or column_0, ..., have no header."""
        frame, name, first = nw.from_native(content.data), content.name, 1
        if content.origins:
            _, name, first = content.origins[0]
        elif name == IN_MEMORY:
            first = 0
        names = list(map(str, frame.columns))
        is_unnamed = counts_from_zero([each.removeprefix("column_") for each in names])
        header = None if is_unnamed else names
        return cls(content, frame, header, lambda row: f"{name}, row {row + first}")

    @classmethod
    def _from_lists(cls, file: TextFile) -> Self:
        """A line for each user: their id, or the number of their items, and then the items."""
        lines = file.lists().to_frame("cells").with_row_index("line")
        cells = pl.col("cells")
        lines = lines.filter(cells.list.len() > 0)
        user, fact = cells.list.first(), "Each line is a user, and then their items"
        if lines.select((user == (cells.list.len() - 1).cast(pl.String)).all()).item():
            user, fact = pl.col("line"), "Each line is a count and then items, of users from 0"
        rows = lines.select("line", user=user.cast(pl.String), item=cells.list.slice(1))
        rows = rows.explode("item").drop_nulls()
        numbers = pl.col("item").cast(pl.Int64, strict=False)
        if not rows.select((numbers.diff().over("line") > 0).mean().fill_null(0) > 0.99).item():
            rows = rows.with_columns(position=pl.int_range(pl.len()).over("line").cast(pl.String))
            fact += ", in order"  # unless they are sorted by id
        frame, lines_of_rows = rows.drop("line"), rows["line"] + file.skipped_lines + 1

        def locate(row: int) -> str:
            return file.content.locate(lines_of_rows[row])

        return cls(file.content, nw.from_native(frame), frame.columns, locate, file, 0, (fact,))

    @property
    def name(self) -> str:
        return self.content.name

    @property
    def width(self) -> int:
        """The number of columns, less the empty ones that a spreadsheet leaves at the end."""
        if not self.file or self.header:
            return len(self.frame.columns)
        filled = (at + 1 for at, column in enumerate(self.frame.to_polars()) if column.count())
        return max(filled, default=0)

    def column(self, at: int) -> pl.Series:
        """The values at a position, without the header."""
        return frames.to_polars(self.frame[:, at])[self.first_data_row :]

    def position(self, column: Column) -> int:
        """Where the column is that an option names, by its heading or by its number from 1."""
        header = self.header or []
        text = str(column).strip()
        if isinstance(column, str):
            if header.count(text) == 1:
                return header.index(text)
            lowered = [heading.lower() for heading in header]
            if lowered.count(text.lower()) == 1:
                return lowered.index(text.lower())
        if text.isdecimal() and 1 <= int(text) <= self.width:
            return int(text) - 1
        known = f": {', '.join(map(quote, header[:12]))}" if header else " and no header"
        raise StarcastError(
            f"{self.name} has no one column {quote(text)}. It has {self.width}{known}."
        )


def counts_from_zero(cells: list[str]) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells))


def _are_default_names(first: list[str]) -> bool:
    """As R writes unnamed columns: V1, V2, ..., perhaps after an empty heading for row names."""
    names = first if first[0] else first[1:]
    return len(names) > 1 and all(
        name[:1] in "VX" and name[1:] == str(n) for n, name in enumerate(names, 1)
    )


def _unstack_blocks(cells: pl.DataFrame) -> pl.DataFrame:
    """Add an item column to Netflix Prize rows, whose item is in a line such as `17:` above."""
    first = pl.first().str.strip_chars()
    opens_block = first.str.ends_with(":").fill_null(False)
    is_rating = ~opens_block & pl.any_horizontal(pl.all().is_not_null())
    user = pl.when(~opens_block).then(first)
    item = pl.when(opens_block).then(first.str.strip_suffix(":")).forward_fill()
    return cells.select(
        user.alias("user"), pl.when(is_rating).then(item).alias("item"), *cells[:, 1:]
    )


def _has_usual_names(first: list[str], schema: Schema, stated: Set[str]) -> bool:
    """Guess a header from two known names, or from one where no cell starts with a digit.

    Ratings also have one if it starts with a name for users, as a matrix does, or has no digit.
    """
    n_headings = schema.count_headings(first, stated)
    if n_headings > 1 or (n_headings == 1 and not any(cell[:1].isdigit() for cell in first)):
        return True
    if "rating" not in schema.required:
        return False
    return USERS.count_headings(first[:1]) > 0 or (len(first) > 2 and not _has_digit(first))


def _is_words_above_ids(first: list[str], cells: pl.DataFrame, schema: Schema) -> bool:
    """Guess a header from a row without digits, above two columns of whole numbers."""
    if len(schema.required) < 2 or len(cells) < 3 or _has_digit(first):
        return False
    ids = cells[1:SAMPLE_LINES, :2]
    return all(ids.select(pl.all().str.contains(WHOLE_NUMBER).all()).row(0))


def _is_matrix_header(first: list[str], cells: pl.DataFrame) -> bool:
    """Guess a matrix's header from rising ids, or distinct cells with an empty corner or words."""
    are_ids = len(first) > 8 and all(map(str.isdecimal, first))
    if are_ids and all(int(a) < int(b) for a, b in pairwise(first)):
        return True  # no user's ratings rise all the way
    if not all(first[1:]) or len(set(first)) < len(first):
        return False
    is_word = [not re.fullmatch(r"[-+\d.,eE]+", cell) for cell in first]
    number_below_corner = cells[1:, 0].str.contains(r"^\s*[-+\d.,]+\s*$").any()
    return not first[0] or sum(is_word[1:]) > 1 or (is_word[0] and number_below_corner)


def _has_digit(row: list[str]) -> bool:
    return bool(re.search(r"\d", "".join(row)))
