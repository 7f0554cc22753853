"""The one reader: a file or a table in, checked and typed columns out."""

import os
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import polars as pl

from starcast.data import frames
from starcast.data.columns import Layout
from starcast.data.files import as_path
from starcast.data.output import unguard
from starcast.data.text import TextFile
from starcast.data.times import as_times
from starcast.errors import EmptySource, StarcastError, quote

Source: TypeAlias = Any  # a path, a pandas, Polars or Arrow table, or a list of rows

EARLIEST_GUESS = 1e7  # seconds: an unnamed column of such numbers holds times


@dataclass(frozen=True)
class Table:
    """The columns that a layout asks for, by role, beside `row`: each one's place in the source."""

    name: str
    cells: pl.DataFrame
    header: list[str] | None
    places: dict[str, int]
    file: TextFile | None = None

    @classmethod
    def read(cls, source: Source, layout: Layout) -> Self:
        if isinstance(source, str | os.PathLike):
            file = TextFile.open(
                as_path(source), lambda row: layout.names_roles(row) > 1, lone=not layout.required
            )
            return cls._from_file(file, layout)
        frame, name = frames.view(source, len(layout.required) or 1), "The table"
        header = list(map(str, frame.columns))
        named = [heading.removeprefix("column_") for heading in header] != _counting(len(header))
        if named:
            places = layout.by_name(header, name, "; if it is a pandas index, call reset_index()")
        else:
            places = layout.by_position(len(header), name, " in each row")
        cells = pl.DataFrame({role: frames.to_polars(frame[:, at]) for role, at in places.items()})
        return cls(name, _tidy(cells).with_row_index("row"), header if named else None, places)

    @classmethod
    def read_list(cls, source: Source, layout: Layout) -> Self:
        """Like `read`, where an empty file is a table without rows."""
        try:
            return cls.read(source, layout)
        except EmptySource:
            return cls.read(pl.DataFrame({"item": []}), layout)

    @classmethod
    def _from_file(cls, file: TextFile, layout: Layout) -> Self:
        grid, name = file.cells(), str(file.path)
        header = [(cell or "").strip() for cell in grid.row(0)]
        if named := layout.is_header(header):
            places = layout.by_name(header, name)
        else:
            width = max((at + 1 for at, cells in enumerate(grid) if cells.count()), default=0)
            places = layout.by_position(
                width, name, ", divided by commas, tabs, semicolons or '::'"
            )
            if "rating" in layout.required and header == _counting(width):
                raise StarcastError(
                    f"{file.locate(0)}: {','.join(header)} could be a rating or column numbers. "
                    f"Start the file with the header {','.join(places)}."
                )
        cells = grid.select(pl.nth(at).alias(role) for role, at in places.items())
        if not file.is_bare():
            ids = (unguard(pl.col(role)) for role in ("user", "item") if role in places)
            cells = _tidy(cells).with_columns(ids)
        filled = pl.any_horizontal(pl.exclude("row").is_not_null())
        cells = cells.with_row_index("row").slice(int(named)).filter(filled)
        return cls(name, cells, header if named else None, places, file)

    def columns(self) -> dict[str, str]:
        """Where each role was found."""
        header = self.header
        return {r: header[at] if header else f"column {at + 1}" for r, at in self.places.items()}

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
        faulty = column.is_not_null() & ~numbers.cast(pl.Float32).is_finite().fill_null(False)
        self.refuse(faulty, role, "is not a finite number. Correct it, or leave the cell empty")
        return numbers

    def times(self, role: str, gaps: bool = False) -> pl.Series:
        """A column of times, as seconds since 1970."""
        cells = self.cells[role]
        times, cells = as_times(cells), cells.fill_nan(None) if cells.dtype.is_float() else cells
        remedy = (
            "Write seconds since 1970, or a date as 2024-01-31 18:30:00; "
            f"or {'rename' if self.header else 'remove'} the column, to do without times"
        )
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
        if self.header or len(self.places) != 3:
            return self
        third = self.cells[list(self.places)[2]]
        is_time = (
            third.count() and (as_times(third).fill_null(0) > EARLIEST_GUESS).sum() == third.count()
        )
        return (
            replace(self, cells=self.cells.rename({third.name: "timestamp"})) if is_time else self
        )

    def refuse(self, faulty: pl.Series, role: str, complaint: str) -> None:
        """Stop at the first faulty row, if there is one, with its place and value."""
        if faulty.any():
            row, value = self.cells.filter(faulty).select("row", role).row(0)
            place = self.file.locate(row) if self.file else f"{self.name}, row {row}"
            shown = "" if value is None else f" {quote(value)}"
            raise StarcastError(f"{place}: the {role}{shown} {complaint}.")


def _numbers(column: pl.Series) -> pl.Series:
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        column = column.cast(pl.String)
    return column.cast(pl.Float64, strict=False)


def _tidy(cells: pl.DataFrame) -> pl.DataFrame:
    """Trim text, and make empty text null."""
    text = pl.col(pl.String).str.strip_chars()
    return cells.with_columns(pl.when(text != "").then(text).name.keep())


def _counting(width: int) -> list[str]:
    """The names that unnamed columns get."""
    return list(map(str, range(width)))
