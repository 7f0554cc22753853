"""A file, known by its first bytes, as text or as a table with named columns."""

import json
import re

import polars as pl

from starcast.errors import StarcastError
from starcast.io.datasets import public
from starcast.io.kinds import SQLITE
from starcast.io.sources import Input
from starcast.io.tabular import delimited, sql
from starcast.io.tabular.archives import ZIP, contents

PARQUET, OLD_EXCEL = b"PAR1", b"\xd0\xcf\x11\xe0"
MOST_ROWS = 10**9  # of a Parquet file, which may pack them into almost nothing


def opened(given: Input, kind: str) -> tuple[str, bytes | pl.DataFrame]:
    """The source's name, and either its UTF-8 text or its table."""
    if given.query or sql.is_url(given.source):
        return "The query's result", sql.select(given)
    found = contents(public.located(given.source), kind)
    name, data = found.name, found.data
    if data.startswith(SQLITE):
        raise sql.needs_query(name)
    if data.startswith(PARQUET):
        return name, _parquet(name, data)
    if data.startswith((ZIP, OLD_EXCEL)):
        return name, _sheet(name, data)
    data = delimited.decoded(name, data)
    is_json = re.match(rb'\s*((\[\s*)?\{\s*"|\[\s*\[)', data)
    return name, _json(name, data) if is_json else delimited.within_limit(name, data)


def _parquet(name: str, data: bytes) -> pl.DataFrame:
    try:
        if pl.scan_parquet(data).select(pl.len()).collect().item() > MOST_ROWS:
            raise StarcastError(f"{name} is past the limit of {MOST_ROWS:,} rows.")
        return pl.read_parquet(data)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise StarcastError(
            f"{name} is a cut-off or damaged Parquet file. Fetch it again."
        ) from None


def _sheet(name: str, data: bytes) -> bytes:
    """The first visible sheet that holds anything, as text with a line for each row."""
    import fastexcel

    try:
        book = fastexcel.read_excel(data)
        for sheet in book.sheet_names:
            cells = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string")
            if cells.height and cells.visible == "visible":
                return cells.to_polars().write_csv(separator="\t", include_header=False).encode()
    except fastexcel.FastExcelError:
        raise StarcastError(f"{name} is a damaged or locked workbook. Save it again.") from None
    return delimited.decoded(name, b"")


def _json(name: str, data: bytes) -> pl.DataFrame:
    """Objects, one to a line or in an array. Values become text, so that no id loses digits."""
    is_array = re.match(rb"\s*\[", data)
    try:
        if is_array:
            data = "\n".join(map(json.dumps, json.loads(data))).encode()
        found = pl.scan_ndjson(delimited.within_limit(name, data), infer_schema_length=None)
        kinds = {
            key: pl.List(pl.String) if kind == pl.List else pl.String
            for key, kind in found.collect_schema().items()
        }
        return pl.read_ndjson(data, schema=kinds)
    except StarcastError:
        raise
    except (ValueError, AttributeError, RecursionError, pl.exceptions.PolarsError) as error:
        line = getattr(error, "lineno", 1) if is_array else _first_fault(data)
        raise StarcastError(
            f"{name}, line {line}: it is not a whole JSON object. Give one for each row, in an "
            "array or one to a line."
        ) from None


def _first_fault(data: bytes) -> int:
    for number, line in enumerate(data.split(b"\n"), start=1):
        try:
            json.loads(line.strip() or b"{}").keys()
        except (ValueError, AttributeError, RecursionError):
            return number
    return 1
