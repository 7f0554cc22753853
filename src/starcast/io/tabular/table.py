"""The one reader: a file or a table in, checked and typed columns out."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from starcast.errors import EmptySource, StarcastError, quote, unknown_name
from starcast.io.sources import Input, Source
from starcast.io.tabular import frames
from starcast.io.tabular.columns import RATINGS, Layout
from starcast.io.tabular.delimited import TextFile
from starcast.io.tabular.grid import TABLE, Grid, counting
from starcast.io.tabular.times import TwoReadings, as_times
from starcast.io.tabular.wide import melted
from starcast.io.writers import unguard
from starcast.resources import prepare_threads

EARLIEST_GUESS = 1e7  # seconds: an unnamed column of such numbers holds times
ENOUGH_ROWS = 20  # to tell a count of the rows from ids
LARGEST = 3e38  # that a float32 holds
LONGEST_FIELD = 2**16  # bytes


@dataclass(frozen=True)
class Table:
    """The columns that a layout asks for, by role, beside `row`: each one's place in the source."""

    name: str
    cells: pl.DataFrame
    header: list[str] | None
    places: dict[str, int]  # none for a matrix
    given: Input
    locate: Callable[[int], str]
    file: TextFile | None
    layout: Layout

    @classmethod
    def read(cls, source: Source, layout: Layout) -> Self:
        prepare_threads()
        grid = Grid.read(given := Input.of(source), layout)
        # A marker and many unnamed columns can only be a matrix.
        is_wide = given.missing is not None and not grid.header and grid.width > len(RATINGS.roles)
        places: dict[str, int] = {}
        if given.wide or (is_wide and "item" not in given.columns):
            cells = melted(grid, given)
        else:
            places = _places(grid, given, layout)
            cells = pl.DataFrame({role: grid.column(at) for role, at in places.items()})
            cells = cells.with_row_index("row").slice(int(bool(grid.file and grid.header)))
        if not (grid.file and grid.file.is_bare()):
            cells = _tidy(cells)
            ids = [
                unguard(pl.col(role)) for role in ("user", "item") if grid.file and role in cells
            ]
            cells = cells.with_columns(ids)
        if grid.file and places and cells[:, 1].has_nulls():
            cells = cells.filter(pl.any_horizontal(pl.exclude("row").is_not_null()))
        table = cls(grid.name, cells, grid.header, places, given, grid.locate, grid.file, layout)
        for column in (each for each in cells if each.dtype == pl.String):
            complaint = f"is past the limit of {LONGEST_FIELD >> 10} KiB"
            table.refuse(column.str.len_bytes() > LONGEST_FIELD, column.name, complaint)
        return table

    @classmethod
    def read_list(cls, source: Source, layout: Layout) -> Self:
        """Like `read`, where an empty file is a table without rows."""
        try:
            return cls.read(source, layout)
        except EmptySource:
            return cls.read(pl.DataFrame({"item": []}), layout)

    @property
    def is_matrix(self) -> bool:
        return not self.places

    def columns(self) -> dict[str, str]:
        """Where each role was found."""
        if self.is_matrix:
            return {"user": "each row", "item": "each column"}
        if self.file and self.file.has_blocks:
            return dict(
                zip(self.places, ("column 1", "each block", "column 2", "column 3"), strict=False)
            )
        header = self.header
        return {r: header[at] if header else f"column {at + 1}" for r, at in self.places.items()}

    def is_marked(self, role: str) -> pl.Series:
        """Where a cell holds the marker of a missing value, as text or as a number."""
        column, marker = self.cells[role], str(self.given.missing).strip()
        with suppress(ValueError):
            number = float(marker.replace(",", "."))
            column = (
                column.str.replace(",", ".", literal=True) if column.dtype == pl.String else column
            )
            return _numbers(column).eq_missing(number)
        return column.cast(pl.String).eq_missing(marker)

    def ids(self, role: str) -> pl.Series:
        """A column of ids, as text or as 64-bit integers."""
        column = self.cells[role]
        if column.dtype.is_float():
            column = column.fill_nan(None)
        self.refuse(column.is_null(), role, "is empty. Fill it in, or remove the row")
        return frames.as_ids(column)

    def numbers(self, role: str) -> pl.Series:
        """A column of finite numbers, null where a cell is empty."""
        column = self.cells[role]
        if column.dtype.is_float():
            column = column.fill_nan(None)
        numbers = _numbers(column)
        if numbers.null_count() > column.null_count():
            ambiguous = column.cast(pl.String).str.contains(r"^-?[1-9]\d{0,2},\d{3}$")
            numbers = _numbers(column.cast(pl.String).str.replace(",", ".", literal=True))
            self.refuse(ambiguous, role, "could be a fraction or thousands. Write it with no comma")
        faulty = column.is_not_null() & ~numbers.is_between(-LARGEST, LARGEST).fill_null(False)
        remedy = (
            "give it as --missing if it means 'not rated'" if self.layout is RATINGS else "empty it"
        )
        self.refuse(faulty, role, f"is not a finite number. Correct it, or {remedy}")
        return numbers

    def times(self, role: str, gaps: bool = False) -> pl.Series:
        """A column of times, as seconds since 1970."""
        cells = self.cells[role]
        cells = cells.fill_nan(None) if cells.dtype.is_float() else cells
        try:
            times = as_times(cells, self.given.date_format)
        except TwoReadings as doubt:
            remedy = (
                "Write the year first"
                + ", or give --date-format '{}' or '{}'".format(*doubt.args)
                * self.layout.has_options
            )
            self.refuse(
                cells.is_not_null(), role, f"could have its day or its month first. {remedy}"
            )
        remedy = "Write seconds since 1970, or a date as 2024-01-31 18:30:00"
        remedy += "; or give --date-format, or --drop the column" * self.layout.has_options
        self.refuse(cells.is_null() & (not gaps), role, f"is empty. {remedy}")
        self.refuse(times.is_null() & cells.is_not_null(), role, f"is not a time. {remedy}")
        return times

    def optional_times(self) -> pl.Series:
        """Null where a row has no time."""
        if "timestamp" in self.cells and self.cells["timestamp"].count():
            return self.times("timestamp", gaps=True)
        return pl.repeat(None, len(self.cells), dtype=pl.Float64, eager=True)

    def with_roles(self, *roles: str) -> Self:
        """Other roles for the columns, in their order."""
        names = dict(zip(self.places, roles, strict=True))
        places = {names[role]: at for role, at in self.places.items()}
        return replace(self, cells=self.cells.rename(names), places=places)

    def with_time_last(self) -> Self:
        """Of three unnamed columns, the last is the timestamp if it holds times."""
        roles = list(self.places)
        if self.header or len(roles) != 3 or not self.holds_times(roles[2]):
            return self
        return self.with_roles(*roles[:2], "timestamp")

    def holds_times(self, role: str) -> bool:
        cells = self.cells[role].drop_nulls()
        try:
            return bool(len(cells) and (as_times(cells).fill_null(0) > EARLIEST_GUESS).all())
        except TwoReadings:
            return True

    def refuse(self, faulty: pl.Series, role: str, complaint: str) -> None:
        """Stop at the first faulty row, if there is one, with its place and value."""
        if faulty.any():
            row, value = self.cells.filter(faulty).select("row", role).row(0)
            shown = "" if value is None else f" {quote(value)}"
            raise StarcastError(f"{self.locate(row)}: the {role.lstrip('+')}{shown} {complaint}.")


def _numbers(column: pl.Series) -> pl.Series:
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        column = column.cast(pl.String)
    return column.cast(pl.Float64, strict=False)


def _tidy(cells: pl.DataFrame) -> pl.DataFrame:
    """Trim text, and make empty text null."""
    text = pl.col(pl.String).str.strip_chars()
    return cells.with_columns(pl.when(text != "").then(text).name.keep())


def _places(grid: Grid, given: Input, layout: Layout) -> dict[str, int]:
    for role in set(given.columns).difference(layout.roles):
        raise unknown_name("role", role, layout.roles)
    named = {role: grid.place(column) for role, column in given.columns.items()}
    taken = [*named.values(), *map(grid.place, given.dropped)]
    if len(set(taken)) < len(taken):
        raise StarcastError("A column is named twice among --column and --drop.")
    free = [at for at in range(grid.width) if at not in taken]
    if grid.header:
        remedy = "; if it is a pandas index, call reset_index()" * (grid.name == TABLE)
        places = layout.by_name({at: grid.header[at] for at in free}, named, grid.name, remedy)
        return {role: places[role] for role in (*layout.roles, *places) if role in places}
    remedy = (
        ", divided by commas, tabs, semicolons, bars, spaces or '::'"
        if grid.file
        else " in each row"
    )
    places = layout.by_position(free, named, grid.name, remedy)
    if not taken and len(grid.frame) > ENOUGH_ROWS and grid.width > len(layout.required) > 1:
        top = grid.column(0)[:ENOUGH_ROWS].cast(pl.String).to_list()
        if (
            top == counting(ENOUGH_ROWS)
            and str(grid.frame.item(-1, 0)) == str(len(grid.frame) - 1)
            and grid.file
        ):
            raise StarcastError(
                f"{grid.name}: column 1 counts the rows from 0. If it is an index, give --drop 1; "
                "if not, give --column user=1."
            )
    first = [cell or "" for cell in grid.frame.row(0)] if grid.file else []
    if "rating" in layout.required and first == counting(grid.width):
        raise StarcastError(
            f"{grid.locate(0)}: {','.join(first)} could be a rating or column numbers. "
            f"Start the file with the header {','.join(places)}."
        )
    return places
