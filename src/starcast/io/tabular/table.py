"""The one reader: a file or a table in, validated and typed columns out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from starcast.data.ids import as_ids
from starcast.data.ratings import Clock
from starcast.errors import EmptySource, StarcastError, option, quote
from starcast.io.sources import Input, Source
from starcast.io.tabular import frames
from starcast.io.tabular.columns import RATINGS, Schema
from starcast.io.tabular.delimited import TextFile
from starcast.io.tabular.raw import RawTable
from starcast.io.tabular.roles import find_columns, is_wide, melt
from starcast.io.tabular.times import AmbiguousDates, as_times
from starcast.io.writers import unescape_formulas
from starcast.resources import prepare_threads

MAX_FIELD_BYTES = 2**16
MAX_FLOAT32 = 3e38
MIN_LIKELY_TIME = 1e7  # seconds
MAX_LIKELY_RATING = 1000
MIN_RATINGS_TO_CHECK = 30  # with fewer, no value is unusual
RARE = 0.02  # a share of the ratings


@dataclass(frozen=True)
class Table:
    """The columns that a schema asks for. The methods convert them, and refuse invalid values."""

    name: str  # for messages
    cells: pl.DataFrame  # a column for each role found, and `row`: the row's number in the source
    header: list[str] | None
    places: dict[str, int]  # each role's position in the source; empty for a matrix
    given: Input
    locate: Callable[[int], str]  # a row's file and line, for messages
    file: TextFile | None
    schema: Schema
    clock: Clock | None = None  # of the model that the table is for

    @classmethod
    def read(cls, source: Source, schema: Schema, clock: Clock | None = None) -> Self:
        prepare_threads()
        given = Input.of(source)
        raw = RawTable.read(given, schema)
        if is_wide(raw, given):
            places = {}
            cells = melt(raw, given)
        else:
            places = find_columns(raw, given, schema)
            cells = pl.DataFrame({role: raw.column(at) for role, at in places.items()})
            cells = cells.with_row_index("row", offset=raw.first_data_row)
        cells = _clean(cells, raw.file)
        if raw.file and places and cells[:, 1].has_nulls():  # there may be blank lines
            cells = cells.filter(pl.any_horizontal(pl.exclude("row").is_not_null()))

        table = cls(raw.name, cells, raw.header, places, given, raw.locate, raw.file, schema, clock)
        for text in cells.select(pl.col(pl.String)):
            too_long = text.str.len_bytes() > MAX_FIELD_BYTES
            table.refuse(too_long, text.name, f"is past the limit of {MAX_FIELD_BYTES >> 10} KiB")
        return table

    @classmethod
    def read_list(cls, source: Source, schema: Schema) -> Self:
        """Like `read`, where an empty file is a table without rows."""
        try:
            return cls.read(source, schema)
        except EmptySource:
            return cls.read(pl.DataFrame({"item": []}), schema)

    @property
    def is_matrix(self) -> bool:
        return not self.places

    def columns(self) -> dict[str, str]:
        """Where each role was found, in words."""
        if self.is_matrix:
            return {"user": "each row", "item": "each column"}
        if self.file and self.file.has_blocks:
            found_in = ("column 1", "each block", "column 2", "column 3")
            return dict(zip(self.places, found_in, strict=False))
        if self.header:
            return {role: self.header[at] for role, at in self.places.items()}
        return {role: f"column {at + 1}" for role, at in self.places.items()}

    def is_marked(self, role: str) -> pl.Series:
        """Where a cell holds the `missing` marker, as a number or else as text."""
        marker = str(self.given.missing).strip()
        try:
            number = float(marker.replace(",", "."))
        except ValueError:
            return self.cells[role].cast(pl.String).eq_missing(marker)
        return frames.cast_to_float(self.cells[role]).eq_missing(number)

    def ids(self, role: str) -> pl.Series:
        """A column of ids, as text or as 64-bit integers."""
        column = self._column(role)
        self.refuse(column.is_null(), role, "is empty. Fill it in, or remove the row")
        return as_ids(column)

    def numbers(self, role: str) -> pl.Series:
        """A column of finite numbers, null where a cell is empty."""
        column = self._column(role)
        numbers = frames.cast_to_float(column, decimal_comma=False)
        if numbers.null_count() > column.null_count():
            ambiguous = column.cast(pl.String).str.contains(r"^-?[1-9]\d{0,2},\d{3}$")
            self.refuse(ambiguous, role, "could be a fraction or thousands. Write it with no comma")
            numbers = frames.cast_to_float(column)
        is_finite = numbers.is_between(-MAX_FLOAT32, MAX_FLOAT32).fill_null(False)
        remedy = _missing_remedy() if self.schema is RATINGS else "empty it"
        complaint = f"is not a finite number. Correct it, or {remedy}"
        self.refuse(column.is_not_null() & ~is_finite, role, complaint)
        return numbers

    def times(self, role: str, gaps: bool = False) -> pl.Series:
        """A column of times, as seconds since 1970. With `gaps`, a cell may be empty."""
        column = self._column(role)
        try:
            times = as_times(column, self.given.date_format, self.clock)
        except AmbiguousDates as error:
            complaint = "could have its day or its month first. Write the year first"
            if self.schema.has_options:
                complaint += ", or give " + " or ".join(
                    option("date_format", x) for x in error.args
                )
            self.refuse(column.is_not_null(), role, complaint)
        remedy = "Write seconds since 1970, or a date as 2024-01-31 18:30:00"
        if self.schema.has_options:
            remedy += f"; or give {option('date_format')}, or {option('drop')} for the column"
        if not gaps:
            self.refuse(column.is_null(), role, f"is empty. {remedy}")
        self.refuse(times.is_null() & column.is_not_null(), role, f"is not a time. {remedy}")
        return times

    def optional_times(self) -> pl.Series:
        """The timestamps, null where a row has none."""
        if "timestamp" in self.cells and self.cells["timestamp"].count():
            return self.times("timestamp", gaps=True)
        return pl.repeat(None, len(self.cells), dtype=pl.Float64, eager=True)

    def with_roles(self, *roles: str) -> Self:
        """The same table with other roles for its columns, in their order."""
        renamed = dict(zip(self.places, roles, strict=True))
        places = {renamed[role]: at for role, at in self.places.items()}
        return replace(self, cells=self.cells.rename(renamed), places=places)

    def with_time_last(self) -> Self:
        """Guess that the last of three unnamed columns is the timestamp, if it holds times."""
        roles = list(self.places)
        if self.header or len(roles) != 3 or not self.holds_times(roles[2]):
            return self
        return self.with_roles(*roles[:2], "timestamp")

    def holds_times(self, role: str) -> bool:
        """Guess that a column holds times, if every value is a date or a very large number."""
        values = self.cells[role].drop_nulls()
        try:
            return len(values) > 0 and (as_times(values).fill_null(0) > MIN_LIKELY_TIME).all()
        except AmbiguousDates:
            return True

    def refuse(self, invalid: pl.Series, role: str, complaint: str) -> None:
        """Raise for the first invalid row, if there is one, naming its line and its value."""
        if invalid.any():
            row, value = self.cells.filter(invalid).select("row", role).row(0)
            shown = "" if value is None else f" {quote(value)}"
            raise StarcastError(f"{self.locate(row)}: the {role.lstrip('+')}{shown} {complaint}.")

    def _column(self, role: str) -> pl.Series:
        column = self.cells[role]
        return column.fill_nan(None) if column.dtype.is_float() else column


def _clean(cells: pl.DataFrame, file: TextFile | None) -> pl.DataFrame:
    """Trim text, make empty text null, and unescape the ids of a file that Starcast wrote."""
    if file and file.is_clean():
        return cells
    text = pl.col(pl.String).str.strip_chars()
    cells = cells.with_columns(pl.when(text != "").then(text).name.keep())
    return cells.with_columns(unescape_formulas(pl.col("^(user|item)$"))) if file else cells


def _missing_remedy() -> str:
    return f"give it as {option('missing')} if it means 'not rated'"


def check_scale(table: Table, ratings: pl.Series) -> None:
    """Where no scale is stated, refuse values that are probably not ratings."""
    levels, counts = np.unique(ratings.to_numpy(), return_counts=True)
    by_position = not (table.header or table.is_matrix or "rating" in table.given.columns)
    if table.file and by_position and np.abs(levels).max() > MAX_LIKELY_RATING:
        complaint = f"looks like an id or a time. If it is a rating, give {option('scale')}"
        table.refuse(ratings.abs() > MAX_LIKELY_RATING, "rating", complaint)
    if len(ratings) < MIN_RATINGS_TO_CHECK or len(levels) < 3:
        return

    low, high = _range_without_outliers(levels, counts)
    if low > levels[0] or high < levels[-1]:
        or_drop = f"give {option('drop')} for its column, " if table.is_matrix else ""
        complaint = (
            f"is far from the others, which run from {low:g} to {high:g}. Correct it, "
            f"{_missing_remedy()}, {or_drop}or give {option('scale')}"
        )
        table.refuse(~ratings.is_between(low, high), "rating", complaint)
    if _zero_means_unrated(levels, counts):
        top = int(high) if high == int(high) else float(f"{high:g}")
        raise StarcastError(
            f"{table.name}: {counts[0] / counts.sum():.0%} of the ratings are 0, and few are "
            f"{levels[1]:g}. If 0 means 'not rated', give {option('missing', 0)}; if it is a "
            f"rating, give {option('scale', (0, top))}."
        )


def _zero_means_unrated(levels: np.ndarray, counts: np.ndarray) -> bool:
    """Guess so if 0 is the lowest and commonest value, and the next is rarer than a later one."""
    if levels[0] != 0 or counts.argmax() != 0:
        return False
    return counts[1] < min(counts[0] / 10, counts[2:].max() / 2)


def _range_without_outliers(levels: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Guess the scale: it ends at a gap between levels that is wider than the span inside it.

    If many ratings lie beyond the gap, they may well be true ones, so it must be twice as wide.
    """
    cumulative = counts.cumsum() / counts.sum()
    bottom, top = levels[cumulative.searchsorted([RARE / 4, 1 - RARE / 4])]

    # Each of these arrays has an entry for each gap between neighbouring levels.
    gaps = np.diff(levels)
    index = np.arange(len(gaps))
    share_below = cumulative[:-1]
    few_beyond = np.minimum(share_below, 1 - share_below) < RARE
    # A marker such as 99 may be commoner than all the ratings, so then the levels are counted.
    outliers_above = np.where(few_beyond, share_below > 0.5, index >= len(gaps) / 2)
    span_inside = np.where(outliers_above, levels[:-1] - bottom, top - levels[1:])
    steps_inside = np.where(outliers_above, index, index[::-1])
    is_wide = (steps_inside >= 1) & (gaps > span_inside)
    is_very_wide = (steps_inside >= 3) & (gaps / 2 > span_inside)
    ends_scale = (span_inside > 0) & np.where(few_beyond, is_wide, is_very_wide)

    low = levels[1:][ends_scale & ~outliers_above].max(initial=levels[0])
    high = levels[:-1][ends_scale & outliers_above].min(initial=levels[-1])
    return low, high
