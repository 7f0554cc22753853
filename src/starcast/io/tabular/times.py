"""Times, however they are written, as seconds since 1970."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from itertools import product
from numbers import Real

import numpy as np
import polars as pl

from starcast.errors import StarcastError, quote

CLOCKS = (" %H:%M:%S%.f%#z", " %H:%M:%S%.f", " %H:%M%#z", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "")
PLAIN_DATES = ("%Y-%m-%d", "%d-%B-%Y", "%d %B %Y", "%B %d, %Y", "%B %d %Y", "%d-%b-%y")
EARLIEST_PLAIN = 1e8  # a smaller number may be a date or a day
LATEST_SECOND = 1e11  # the year 5138: a larger time is in thousandths, or finer still
SPREADSHEET_DAYS = (25_569, 73_050)  # from 1970 to 2100


class TwoReadings(Exception):
    """Dates that fit both of the formats in `args`."""


def as_times(column: pl.Series, date_format: str | None = None) -> pl.Series:
    """Null where a value is neither a number nor a date. A date with no zone is in UTC."""
    if column.dtype in (pl.Date, pl.Datetime):
        return column.cast(pl.Datetime("ms")).dt.epoch("ms") / 1000
    if date_format:
        return _dates(column.cast(pl.String), [date_format])
    if not column.dtype.is_numeric():
        column = column.cast(pl.String)
    times = column.cast(pl.Float64, strict=False)
    if times.null_count() > column.null_count():
        times = column.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    first, last = times.to_frame().select(pl.all().min().alias("a"), pl.all().max()).row(0)
    if first is not None and 1900_01_01 <= first <= last <= 2100_12_31:
        return _parse(times.cast(pl.Int64, strict=False).cast(pl.String), "%Y%m%d")
    if first is not None and 1900e10 <= first <= last <= 2101e10:
        return _parse(times.cast(pl.Int64, strict=False).cast(pl.String), "%Y%m%d%H%M%S")
    if first is not None and SPREADSHEET_DAYS[0] <= first <= last <= SPREADSHEET_DAYS[1]:
        times = ((times - SPREADSHEET_DAYS[0]) * 86_400).round()
    if not times.is_between(-LATEST_SECOND, LATEST_SECOND, "none").all():
        for _ in range(3):
            times = times.zip_with(times.abs() < LATEST_SECOND, times / 1000)
        times = times.set((times.abs() >= LATEST_SECOND).fill_null(False), None)
    if times.null_count() > column.null_count():
        times = times.fill_null(_written(column.cast(pl.String).set(times.is_not_null(), None)))
    return times


def _written(text: pl.Series) -> pl.Series:
    """Day and month go in the one order that fits the whole column."""
    text = text.str.strip_suffix(" UTC").str.replace(r"(\d)T(\d)", "$1 $2")
    numeric = (
        text.str.extract_groups(r"^\d\d?([-/.])\d\d?[-/.](\d{4}|\d\d)\b")
        .struct.unnest()
        .drop_nulls()
    )
    if 2 * len(numeric) <= text.count():
        return _dates(text.str.replace(r"^(\d{4})[/.](\d+)[/.]", "$1-$2-"), PLAIN_DATES)
    mark, year = numeric.row(0)
    formats = [
        mark.join([*order, "%Y" if len(year) == 4 else "%y"])
        for order in (("%d", "%m"), ("%m", "%d"))
    ]
    by_day, by_month = (_dates(text, [each]) for each in formats)
    if mark == "." or by_day.count() > by_month.count() or by_day.equals(by_month):
        return by_day
    if by_day.count() == by_month.count() == text.count():
        raise TwoReadings(*formats)
    return by_month


def _dates(text: pl.Series, formats: Sequence[str]) -> pl.Series:
    """Each format may have a time of day after it."""
    distinct = text.drop_nulls().unique()
    times = pl.repeat(None, len(distinct), dtype=pl.Float64, eager=True)
    for date_format, clock in product(formats, CLOCKS):
        if times.has_nulls() and not (clock and re.search("%[HIT]", date_format)):
            times = times.fill_null(_parse(distinct, date_format + clock))
    return text.replace_strict(distinct, times, default=None, return_dtype=pl.Float64)


def as_moment(moment: object) -> float | None:
    """One time. None if it is none, or a bare number that is far likelier a year."""
    moment = str(moment) if isinstance(moment, np.datetime64) else moment
    if isinstance(moment, int | float) and not isinstance(moment, bool):
        if EARLIEST_PLAIN < moment < LATEST_SECOND:
            return float(moment)
        moment = moment if abs(moment) < 1e18 else str(moment)
    if not isinstance(moment, str | Real | date) or re.fullmatch(r"(19|20)\d\d", str(moment)):
        return None
    with suppress(TwoReadings):
        return as_times(pl.Series([moment])).item()
    return None


def _parse(text: pl.Series, pattern: str) -> pl.Series:
    try:
        dates = text.str.to_datetime(pattern, time_unit="ms", strict=False)
    except pl.exceptions.PolarsError:
        raise StarcastError(
            f"{quote(pattern)} is no date format. Write one such as %d/%m/%Y."
        ) from None
    # A year of two digits would pass for one of four.
    return dates.set((dates.dt.year() < 1000).fill_null(False), None).dt.epoch("ms") / 1000
