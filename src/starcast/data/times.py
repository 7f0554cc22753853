"""Times, however they are written, as seconds since 1970."""

import re
from datetime import date
from numbers import Real

import polars as pl

# Year first only: 01/02/2024 is two different days.
DATE_FORMATS = (
    "%Y-%m-%d %H:%M:%S%.f%#z",
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y-%m-%d %H:%M%#z",
    "%Y-%m-%d %H:%M",
    "%Y-%m-%d",
)
LATEST_SECOND = 1e11  # the year 5138: a larger time is in thousandths, or finer still


def as_times(column: pl.Series) -> pl.Series:
    """Null where a value is neither a number nor a date. A date with no zone is in UTC."""
    if column.dtype in (pl.Date, pl.Datetime):
        return column.cast(pl.Datetime("ms")).dt.epoch("ms") / 1000
    if not column.dtype.is_numeric():
        column = column.cast(pl.String)
    times = column.cast(pl.Float64, strict=False)
    times = times.set(~times.is_finite(), None)
    if times.count() and times.is_between(1900_01_01, 2100_12_31).all():
        return _parse(times.cast(pl.Int64).cast(pl.String), "%Y%m%d")
    for _ in range(3):
        times = times.zip_with(times.abs() < LATEST_SECOND, times / 1000)
    times = times.set(times.abs().fill_null(0) >= LATEST_SECOND, None)
    if times.has_nulls():
        text = (
            column.cast(pl.String).str.strip_suffix(" UTC").str.replace_many({"/": "-", "T": " "})
        )
        text = text.set(~text.str.contains(r"^\d{4}-").fill_null(False), None)
        for pattern in DATE_FORMATS:
            times = times.fill_null(_parse(text, pattern))
    return times


def as_moment(moment: object) -> float | None:
    """One time. None if it is none, or a bare number that is far likelier a year."""
    if not isinstance(moment, str | Real | date) or re.fullmatch(r"(19|20)\d\d", str(moment)):
        return None
    return as_times(pl.Series([moment])).item()


def _parse(text: pl.Series, pattern: str) -> pl.Series:
    return text.str.to_datetime(pattern, strict=False).dt.epoch("ms") / 1000
