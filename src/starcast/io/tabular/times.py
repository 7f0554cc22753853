"""Times, however they are written, as seconds since 1970."""

import re
from collections.abc import Sequence
from datetime import date
from itertools import product
from numbers import Real

import numpy as np
import polars as pl

from starcast.data.ratings import DAY, MIN_CALENDAR_TIME, Clock
from starcast.errors import StarcastError, quote
from starcast.io.tabular.frames import cast_to_float

Moment = str | float | date

TIMES_OF_DAY = (
    " %H:%M:%S%.f%#z",
    " %H:%M:%S%.f",
    " %H:%M%#z",
    " %H:%M",
    " %I:%M:%S %p",
    " %I:%M %p",
    "",
)
UNAMBIGUOUS_DATES = ("%Y-%m-%d", "%d-%B-%Y", "%d %B %Y", "%B %d, %Y", "%B %d %Y", "%d-%b-%y")
NUMERIC_DATE = r"^\d\d?([-/.])\d\d?[-/.](\d{4}|\d\d)\b"  # captures the separator and the year
NUMBERED_DATES = {
    "%Y%m%d": (1900_01_01, 2100_12_31),
    "%Y%m%d%H%M%S": (1900e10, 2101e10),
    "days": (25_569, 73_050),  # as a spreadsheet counts them, from 1970 to 2100
}
MAX_SECONDS = 1e11  # the year 5138: a larger time is in milliseconds, or finer still


class AmbiguousDates(Exception):
    """Dates that fit both of the formats in `args`."""


def as_times(
    column: pl.Series, date_format: str | None = None, clock: Clock | None = None
) -> pl.Series:
    """Seconds since 1970; null where a value is no time. A date with no zone is in UTC.

    With a model's `clock`, a number means the same whatever others stand beside it.
    """
    if column.dtype in (pl.Date, pl.Datetime):
        return column.cast(pl.Datetime("ms")).dt.epoch("ms") / 1000
    if date_format:
        return _parse_any(column.cast(pl.String), [date_format])
    if not column.dtype.is_numeric():
        column = column.cast(pl.String)
    times = _to_seconds(cast_to_float(column), clock)
    if times.null_count() > column.null_count():
        dates = column.cast(pl.String).set(times.is_not_null(), None)
        times = times.fill_null(_parse_in_guessed_format(dates))
    return times


def as_moment(moment: object, clock: Clock | None = None) -> float | None:
    """One time, in seconds. None if it is no time, or a number that is far likelier a year."""
    if isinstance(moment, np.datetime64):
        moment = str(moment)
    if isinstance(moment, int | float) and not isinstance(moment, bool):
        if MIN_CALENDAR_TIME < moment < MAX_SECONDS:
            return float(moment)
        moment = moment if abs(moment) < 1e18 else str(moment)  # it may not fit 64 bits
    is_year = clock != "relative" and re.fullmatch(r"(19|20)\d\d", str(moment))
    if is_year or not isinstance(moment, str | Real | date):
        return None
    try:
        return as_times(pl.Series([moment]), clock=clock).item()
    except AmbiguousDates:
        return None


def _to_seconds(numbers: pl.Series, clock: Clock | None) -> pl.Series:
    """Some ranges of numbers are dates: on no known clock, only if all the numbers are in one."""
    seconds = _in_seconds(numbers)
    if clock == "relative":
        return seconds
    for form, limits in NUMBERED_DATES.items():
        is_date = numbers.is_between(*limits)
        if is_date.any() and (clock or is_date.all()):
            if form == "days":
                dates = ((numbers - limits[0]) * DAY).round()
            else:
                dates = _parse(numbers.cast(pl.Int64, strict=False).cast(pl.String), form)
            seconds = dates.zip_with(is_date, seconds)
    return seconds


def _in_seconds(numbers: pl.Series) -> pl.Series:
    """Each number's size tells its unit, from seconds down to nanoseconds."""
    if numbers.is_between(-MAX_SECONDS, MAX_SECONDS, closed="none").all():
        return numbers
    for _ in ("milliseconds", "microseconds", "nanoseconds"):
        numbers = numbers.zip_with(numbers.abs() < MAX_SECONDS, numbers / 1000)
    return numbers.set((numbers.abs() >= MAX_SECONDS).fill_null(False), None)


def _parse_in_guessed_format(text: pl.Series) -> pl.Series:
    """Dates such as 01/02/2024 take the order of day and month that fits more of the column."""
    text = text.str.strip_suffix(" UTC").str.replace(r"(\d)T(\d)", "$1 $2")
    numeric = text.str.extract_groups(NUMERIC_DATE).struct.unnest().drop_nulls()
    if 2 * len(numeric) <= text.count():
        dashed = text.str.replace(r"^(\d{4})[/.](\d+)[/.]", "$1-$2-")
        return _parse_any(dashed, UNAMBIGUOUS_DATES)
    separator, first_year = numeric.row(0)
    year = "%Y" if len(first_year) == 4 else "%y"
    day_first = separator.join(["%d", "%m", year])
    month_first = separator.join(["%m", "%d", year])
    by_day = _parse_any(text, [day_first])
    by_month = _parse_any(text, [month_first])
    if separator == "." or by_day.count() > by_month.count() or by_day.equals(by_month):
        return by_day
    if by_day.count() == by_month.count() == text.count():
        raise AmbiguousDates(day_first, month_first)
    return by_month


def _parse_any(text: pl.Series, formats: Sequence[str]) -> pl.Series:
    """Parse each date in the first format that fits it, with or without a time of day after it."""
    distinct = text.drop_nulls().unique()
    times = pl.repeat(None, len(distinct), dtype=pl.Float64, eager=True)
    for date_format, time_of_day in product(formats, TIMES_OF_DAY):
        has_two_times = time_of_day and re.search("%[HIT]", date_format)
        if times.has_nulls() and not has_two_times:
            times = times.fill_null(_parse(distinct, date_format + time_of_day))
    return text.replace_strict(distinct, times, default=None, return_dtype=pl.Float64)


def _parse(text: pl.Series, pattern: str) -> pl.Series:
    try:
        dates = text.str.to_datetime(pattern, time_unit="ms", strict=False)
    except pl.exceptions.PolarsError:
        raise StarcastError(
            f"{quote(pattern)} is no date format. Write one such as %d/%m/%Y."
        ) from None
    has_short_year = (dates.dt.year() < 1000).fill_null(False)  # %Y accepts two digits too
    return dates.set(has_short_year, None).dt.epoch("ms") / 1000
