"""Times, however they are written, as seconds since 1970.

What a small number means depends on the column's clock. That is guessed once, in training, and the
model gives it to every later read. On a calendar each number is read by its own size: as a year, a
spreadsheet's day, a date such as 20240131, or seconds down to nanoseconds.
"""

import re
from collections.abc import Sequence
from datetime import date
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from starcast.data.interactions import Clock
from starcast.data.ratings import DAY
from starcast.data.workers import SINGLE_PROCESS, ProcessGroup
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
    "%Y": (1900, 2100),
    "days": (25_569, 73_050),  # as a spreadsheet counts them, from 1970 to 2100
    "%Y%m%d": (1900_01_01, 2100_12_31),
    "%Y%m%d%H%M%S": (1900e10, 2101e10),
}
MIN_SECONDS = 1e8  # 1973: a smaller number is unlikely to be seconds since 1970
MAX_SECONDS = 1e11  # the year 5138: a larger time is in milliseconds, or finer still
ODD_SHARE = 0.01  # of a column's distinct values, which say nothing of how to read the others
MAX_GATHERED = 2**22  # distinct values


class AmbiguousDates(Exception):
    """Dates that fit both of the formats in `args`."""


def as_times(
    column: pl.Series,
    date_format: str | None = None,
    clock: Clock | None = None,
    group: ProcessGroup = SINGLE_PROCESS,
) -> tuple[pl.Series, Clock]:
    """Seconds, null where a value is no time; and the clock. A date with no zone is in UTC.

    Workers that each have a part of the column make their guesses together.
    """
    if column.dtype in (pl.Date, pl.Datetime):
        return column.cast(pl.Datetime("ms")).dt.epoch("ms") / 1000, clock or "calendar"
    if date_format == "%s":
        return cast_to_float(column), clock or "relative"
    if date_format:
        return _parse_any(column.cast(pl.String), [date_format]), clock or "calendar"
    if not column.dtype.is_numeric():
        column = column.cast(pl.String)
    numbers = cast_to_float(column)
    are_all_numbers = group.all(numbers.null_count() == column.null_count())
    are_seconds = numbers.is_between(MIN_SECONDS, MAX_SECONDS, closed="left")
    if are_all_numbers and group.all(are_seconds.all()):
        return numbers, clock or "calendar"
    clock = clock or _guess_clock(numbers, group)
    times = _on_the_calendar(numbers) if clock == "calendar" else _in_seconds(numbers)
    if not are_all_numbers:
        dates = column.cast(pl.String).set(numbers.is_not_null(), None)
        times = times.fill_null(_parse_in_guessed_format(dates, group))
    return times, clock


def as_moment(moment: object, clock: Clock | None = None) -> float | None:
    """One time, in seconds. None if it is no time, or only a year."""
    if isinstance(moment, np.datetime64):
        moment = str(moment)
    if isinstance(moment, int | float) and not isinstance(moment, bool):
        if MIN_SECONDS < moment < MAX_SECONDS:
            return float(moment)
        moment = moment if abs(moment) < 1e18 else str(moment)  # it may not fit 64 bits
    is_year = clock in (None, "calendar") and re.fullmatch(r"(19|20)\d\d", str(moment))
    if is_year or not isinstance(moment, str | Real | date):
        return None
    try:
        times, _ = as_times(pl.Series([moment]), clock=clock or "calendar")
    except AmbiguousDates:
        return None
    return times.item()


def _guess_clock(numbers: pl.Series, group: ProcessGroup) -> Clock:
    """A calendar, unless there are more than a few odd numbers that are too small for one."""
    small = numbers.filter(numbers < MIN_SECONDS)
    is_date = [small.is_between(*limits) for limits in NUMBERED_DATES.values()]
    odd = small.filter(
        ~pl.DataFrame(dict(zip(NUMBERED_DATES, is_date, strict=True))).max_horizontal()
    )
    if group.all(odd.is_empty()):
        return "calendar"
    n_distinct = _n_distinct(numbers, group)
    is_minority = group.sum(2 * len(odd) - len(numbers)) < 0
    if is_minority and _n_distinct(odd, group) <= max(ODD_SHARE * n_distinct, 1):
        return "calendar"
    ends: Any = pl.Series(
        group.gather((numbers.min(), numbers.max())), dtype=pl.List(pl.Float64)
    ).explode()
    are_whole = group.all((numbers % 1 == 0).all())
    counts_up = ends.min() in (0, 1) and ends.max() < 2 * n_distinct and are_whole
    return "counter" if counts_up else "relative"


def _n_distinct(numbers: pl.Series, group: ProcessGroup) -> int:
    """Of very many, a number counts once for each worker that has it."""
    distinct = numbers.drop_nulls().unique()
    total = group.sum(len(distinct))
    return total if total > MAX_GATHERED else group.concatenate_frames(distinct).n_unique()


def _on_the_calendar(numbers: pl.Series) -> pl.Series:
    """Among numbers that are mostly dates, a small one that is none is no time."""
    seconds = _in_seconds(numbers)
    for form, (low, high) in NUMBERED_DATES.items():
        is_date = numbers.is_between(low, high).fill_null(False)
        if not is_date.any():
            continue
        if form == "days":
            dates = ((numbers - low) * DAY).round()
        else:
            dates = _parse_any(numbers.cast(pl.Int64, strict=False).cast(pl.String), [form])
        if 2 * is_date.sum() > numbers.count():
            seconds = seconds.set(
                (seconds == numbers).fill_null(False) & (numbers < MIN_SECONDS).fill_null(False),
                None,
            )
        seconds = dates.zip_with(is_date, seconds)
    return seconds


def _in_seconds(numbers: pl.Series) -> pl.Series:
    """Each number's size tells its unit, from seconds down to nanoseconds."""
    if numbers.is_between(-MAX_SECONDS, MAX_SECONDS, closed="none").all():
        return numbers
    for _ in ("milliseconds", "microseconds", "nanoseconds"):
        numbers = numbers.zip_with(numbers.abs() < MAX_SECONDS, numbers / 1000)
    return numbers.set((numbers.abs() >= MAX_SECONDS).fill_null(False), None)


def _parse_in_guessed_format(text: pl.Series, group: ProcessGroup) -> pl.Series:
    """Dates such as 01/02/2024 take the order of day and month that fits more of the column."""
    text = text.str.strip_suffix(" UTC").str.replace(r"(\d)T(\d)", "$1 $2")
    numeric = text.str.extract_groups(NUMERIC_DATE).struct.unnest().drop_nulls()
    n_dates = group.sum(text.count())
    if 2 * group.sum(len(numeric)) <= n_dates:
        dashed = text.str.replace(r"^(\d{4})[/.](\d+)[/.]", "$1-$2-")
        return _parse_any(dashed, UNAMBIGUOUS_DATES)
    separator, first_year = group.concatenate_frames(numeric.head(1)).row(0)
    year = "%Y" if len(first_year) == 4 else "%y"
    day_first = separator.join(["%d", "%m", year])
    month_first = separator.join(["%m", "%d", year])
    by_day = _parse_any(text, [day_first])
    by_month = _parse_any(text, [month_first])
    n_by_day, n_by_month = group.sum(by_day.count()), group.sum(by_month.count())
    if separator == "." or n_by_day > n_by_month or group.all(by_day.equals(by_month)):
        return by_day
    if n_by_day == n_by_month == n_dates:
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
