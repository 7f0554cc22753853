"""The one reader: a file or a table in, validated and typed columns out."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from starcast.data.ids import as_ids
from starcast.data.interactions import Clock
from starcast.data.workers import ProcessGroup
from starcast.errors import EmptySource, StarcastError, count, quote, warn
from starcast.io.sources import Input, Source
from starcast.io.tabular import formats, frames
from starcast.io.tabular.columns import Schema
from starcast.io.tabular.delimited import TextFile
from starcast.io.tabular.pieces import Pieces, are_independent
from starcast.io.tabular.raw import RawTable
from starcast.io.tabular.roles import find_columns, holds_times, is_wide, melt
from starcast.io.tabular.sharding import ALL_USERS, Shard
from starcast.io.tabular.times import AmbiguousDates, as_times
from starcast.io.writers import unescape_formulas

MAX_FIELD_BYTES = 2**16
MAX_FLOAT32 = 3e38
MAX_LISTED_COLUMNS = 12
NO_VALUE = ["NA", "N/A", "#N/A", "NaN", "NULL", "None", "\\N", "na", "n/a", "nan", "null"]
GUESTS = ["guest", "Guest", "GUEST", "anonymous", "Anonymous", "unknown", "undefined", "0", "-1"]
TOO_ACTIVE = 5  # times the rows of any other id

log = logging.getLogger("starcast.reading")


@dataclass(frozen=True)
class Table:
    """The columns that a schema asks for. The methods convert them, and refuse invalid values."""

    name: str  # for messages
    cells: pl.DataFrame  # a column for each role found, and `row`: the row's number in the source
    header: list[str] | None
    places: dict[str, int]  # each role's position in the source; empty for a matrix
    width: int  # of the source
    given: Input
    locate: Callable[[int], str]  # a row's file and line, for messages
    short_rows: Callable[[], list[int]]  # that end early, as opposed to ending in empty cells
    file: TextFile | None
    path: Path | None
    schema: Schema
    clock: Clock | None  # of the model that the table is for
    facts: list[str]  # sentences for `report`
    group: ProcessGroup  # the workers, of which each has some users' rows
    surprises: list[str] = field(default_factory=list)  # those that Python gets as a warning

    @classmethod
    def read(
        cls, source: Source, schema: Schema, clock: Clock | None = None, shard: Shard = ALL_USERS
    ) -> Self:
        given = Input.of(source)
        raw = RawTable.parse(formats.load(given, schema, shard.group.size > 1), given, schema)
        return cls.of(raw, given, schema, clock, shard)

    @classmethod
    def of(
        cls,
        raw: RawTable,
        given: Input,
        schema: Schema,
        clock: Clock | None = None,
        shard: Shard = ALL_USERS,
    ) -> Self:
        if raw.content.rest and not are_independent(raw, given):
            raw = RawTable.parse(raw.content.followed_by(raw.content.rest), given, schema)
        first = cls._of_piece(raw, given, schema, clock, shard)
        if not raw.content.rest:
            return first

        def cells_of(piece: RawTable) -> pl.DataFrame:
            table = first if piece is raw else cls._of_piece(piece, given, schema, clock, shard)
            return table.cells

        pieces, cells = Pieces.read(raw, given, schema, cells_of)
        return replace(
            first.emptied(),
            cells=cells,
            locate=pieces.locate,
            short_rows=pieces.short_rows.copy,
            facts=[*pieces.facts, *raw.facts],
        )

    @classmethod
    def _of_piece(
        cls, raw: RawTable, given: Input, schema: Schema, clock: Clock | None, shard: Shard
    ) -> Self:
        if is_wide(raw, given) and (given.wide or "rating" in schema.required):
            places = {}
            cells = melt(raw, given)
            if "weight" in schema.roles:
                cells = cells.rename({"rating": "weight"})
        else:
            places = find_columns(raw, given, schema)
            cells = pl.DataFrame({role: raw.column(at) for role, at in places.items()})
            cells = cells.with_row_index("row", offset=raw.first_data_row)
        cells = _clean(cells, raw.file)
        if raw.file and places and cells[:, 1].has_nulls():  # there may be blank lines
            cells = cells.filter(pl.any_horizontal(pl.exclude("row").is_not_null()))

        table = cls(
            raw.name,
            shard.kept(cells),
            raw.header,
            places,
            raw.width,
            given,
            raw.locate,
            raw.file.short_rows if raw.file else list,
            raw.file,
            raw.content.path,
            schema,
            clock,
            [*raw.content.facts, *raw.facts],
            shard.group,
        )
        for text in table.cells.select(pl.col(pl.String)):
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
        if self.file and self.file.layout == "blocks":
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

    def without(self, is_skipped: pl.Series, reason: str, is_expected: bool = False) -> Self:
        """Without some rows, which `report` counts."""
        if not (n_skipped := self.group.sum(int(is_skipped.sum()))):
            return self
        said = self.facts if is_expected else self.surprises
        said.append(f"Skipped {count(n_skipped, 'row')} {reason}")
        return replace(self, cells=self.cells.filter(~is_skipped))

    def emptied(self) -> Self:
        """With only what `report` needs, so that the text can be freed."""
        file = self.file and self.file.without_text()
        return replace(self, cells=pl.DataFrame(), file=file, locate=str, short_rows=list)

    def report(self, summary: str) -> None:
        """Log which column has which role, and all that was left out. A command prints it."""
        if log.isEnabledFor(logging.INFO) and self.name not in (formats.IN_MEMORY, "The history"):
            columns = self.columns()
            roles = [f"{role} is {place}" for role, place in columns.items() if role[0] != "+"]
            attributes = [place for role, place in columns.items() if role[0] == "+"]
            headings = self.header or [f"column {at + 1}" for at in range(self.width)]
            ignored = [
                x or "an unnamed one"
                for at, x in enumerate(headings)
                if at not in self.places.values()
            ]
            has_header = self.header and not (self.file and self.file.layout == "lines")
            said = [f"{'By the header' if has_header else 'With no header'}, {', '.join(roles)}"]
            if attributes and self.schema.required:
                said.append(f"Attributes: {_some(attributes)}")
            else:
                ignored += attributes
            if ignored and not self.is_matrix:
                said.append(f"Ignored {_some(ignored)}")
            log.info("%s: %s %s.", self.name, summary, ". ".join([*said, *self.facts]))
        if self.surprises:
            warn(f"{self.name}: {'. '.join(self.surprises)}.")

    def is_empty(self, role: str, markers: list[str] = NO_VALUE) -> pl.Series:
        """Where an id is missing. A word such as NA counts too, if it is unlike the other ids."""
        column = self._column(role)
        is_empty = column.is_null()
        if column.dtype != pl.String and markers is NO_VALUE:
            return is_empty
        text = column.cast(pl.String)
        is_marker = text.is_in(markers).fill_null(False)
        group = self.group
        if not group.any(is_marker.any()):
            return is_empty
        others = text.filter(~is_marker).drop_nulls()
        has_others = group.any(len(others))
        are_numbers = group.all(others.cast(pl.Float64, strict=False).count() == len(others))
        most_rows = np.max(others.unique_counts().to_numpy(), initial=TOO_ACTIVE)
        most_rows = max(group.gather(most_rows)) if role == "user" else group.sum(int(most_rows))
        counts = group.concatenate_frames(text.filter(is_marker).alias("id").value_counts())
        for marker, n_rows in counts.group_by("id").sum().rows():
            is_word_among_numbers = are_numbers and not marker.lstrip("-").isdigit()
            if has_others and (is_word_among_numbers or n_rows > TOO_ACTIVE * most_rows):
                is_empty |= text.eq_missing(marker)
        return is_empty

    def is_guest(self) -> pl.Series:
        return self.is_empty("user", NO_VALUE + GUESTS)

    def ids(self, role: str, in_one_form: bool = False) -> pl.Series:
        """A column of ids, as text or as 64-bit integers. With `in_one_form`, 2 and 2.0 are one."""
        self.refuse(self.is_empty(role), role, "is empty. Fill it in, or remove the row")
        ids = as_ids(self._column(role))
        text = ids if ids.dtype == pl.String else pl.Series(dtype=pl.String)
        if not (in_one_form and self.group.any(text.str.ends_with(".0").any())):
            return ids
        distinct = ids.cast(pl.String).unique()
        if role != "user":  # all the forms of a user's id are on one worker
            distinct = self.group.concatenate_frames(distinct).unique()
        has_both = self.group.any(_without_point(distinct).n_unique() < len(distinct))
        return _without_point(ids.cast(pl.String)) if has_both else ids

    def has_values(self, role: str) -> bool:
        return role in self.cells and self.group.any(self.cells[role].count())

    def numbers(self, role: str) -> pl.Series:
        """A column of finite numbers, null where a cell is empty."""
        column = self._column(role)
        numbers = frames.cast_to_float(column, decimal_comma=False)
        if numbers.null_count() > column.null_count() or numbers.is_nan().any():
            column = self.values(role)
            ambiguous = column.cast(pl.String).str.contains(r"^-?[1-9]\d{0,2},\d{3}$")
            self.refuse(ambiguous, role, "could be a fraction or thousands. Write it with no comma")
            numbers = frames.cast_to_float(column)
        is_finite = numbers.is_between(-MAX_FLOAT32, MAX_FLOAT32).fill_null(False)
        remedy = "empty it"
        if role == "rating":
            remedy = f"give it as {self.schema.option('missing')} if it means 'not rated'"
        complaint = f"is not a finite number. Correct it, or {remedy}"
        self.refuse(column.is_not_null() & ~is_finite, role, complaint)
        return numbers

    def values(self, role: str) -> pl.Series:
        """A column, with null for NA and the like."""
        column = self._column(role)
        if column.dtype != pl.String:
            return column
        return column.set(column.is_in(NO_VALUE).fill_null(False), None)

    def times(self, role: str, gaps: bool = False) -> tuple[pl.Series, Clock]:
        """A column of times in seconds, and their clock. With `gaps`, a cell may be empty."""
        column, option = self.values(role) if gaps else self._column(role), self.schema.option
        try:
            times, clock = as_times(column, self.given.date_format, self.clock, self.group)
        except AmbiguousDates as error:
            formats = " or ".join(option("date_format", each) for each in error.args)
            complaint = f"could have its day or its month first. Give {formats}"
            self.refuse(column.is_not_null(), role, complaint)
            raise StarcastError(
                f"{self.name}: each {role} {complaint}."
            ) from None  # of another worker
        remedy = (
            "Write seconds since 1970, or a date as 2024-01-31 18:30:00; or give "
            f"{option('date_format')}, or {option('drop')} for the column"
        )
        if not gaps:
            self.refuse(column.is_null(), role, f"is empty. {remedy}")
        self.refuse(times.is_null() & column.is_not_null(), role, f"is not a time. {remedy}")
        return times, clock

    def optional_times(self) -> pl.Series:
        """The timestamps, null where a row has none."""
        if self.has_values("timestamp"):
            return self.times("timestamp", gaps=True)[0]
        return pl.repeat(None, len(self.cells), dtype=pl.Float64, eager=True)

    def with_roles(self, *roles: str) -> Self:
        """The same table with other roles for its columns, in their order."""
        renamed = dict(zip(self.places, roles, strict=True))
        places = {renamed[role]: at for role, at in self.places.items()}
        return replace(self, cells=self.cells.rename(renamed), places=places)

    def with_time_last(self) -> Self:
        """Guess that the last of three unnamed columns is the timestamp, if it holds times."""
        roles = list(self.places)
        if (
            self.header
            or self.given.columns
            or len(roles) != 3
            or not holds_times(self.cells[roles[2]], self.group)
        ):
            return self
        return self.with_roles(*roles[:2], "timestamp")

    def refuse(self, invalid: pl.Series, role: str, complaint: str) -> None:
        """Raise for the first invalid row, if there is one, naming its line and its value."""
        if invalid.any():
            row, value = self.cells.filter(invalid).select("row", role).row(0)
            if self.file and isinstance(value, float):  # from a long text
                value = str(value).removesuffix(".0")
            shown = "" if value is None else f" {quote(value)}"
            raise StarcastError(f"{self.locate(row)}: the {role.lstrip('+')}{shown} {complaint}.")

    def _column(self, role: str) -> pl.Series:
        column = self.cells[role]
        if isinstance(column.dtype, pl.Categorical):  # from a long text
            return column.cast(pl.String)
        return column.fill_nan(None) if column.dtype.is_float() else column


def _without_point(ids: pl.Series) -> pl.Series:
    return ids.str.replace(r"^(\d+)\.0$", "$1")


def _clean(cells: pl.DataFrame, file: TextFile | None) -> pl.DataFrame:
    """Trim text, make empty text null, and unescape the ids of a file that Starcast wrote."""
    if file and file.is_clean():
        return cells
    text = pl.col(pl.String).str.strip_chars()
    cells = cells.with_columns(pl.when(text != "").then(text).name.keep())
    return cells.with_columns(unescape_formulas(pl.col("^(user|item)$"))) if file else cells


def _some(names: list[str]) -> str:
    more = len(names) - MAX_LISTED_COLUMNS
    return ", ".join(names[:MAX_LISTED_COLUMNS]) + (f" and {more:,} more" if more > 0 else "")
