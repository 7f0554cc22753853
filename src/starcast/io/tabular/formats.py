"""File formats, known by their first bytes: text, JSON, Parquet, Excel and SQLite."""

import json
import re

import charset_normalizer
import polars as pl

from starcast.errors import EmptySource, StarcastError
from starcast.io.files import SQLITE_MAGIC
from starcast.io.public_sets import resolve_path
from starcast.io.sources import Input
from starcast.io.tabular import archives, sql

PARQUET_MAGIC = b"PAR1"
XLS_MAGIC = b"\xd0\xcf\x11\xe0"
JSON_START = re.compile(rb'\s*((\[\s*)?\{\s*"|\[\s*\[)')  # {" or [{" or [[
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
MAX_PARQUET_ROWS = 10**9  # a file may pack them into almost nothing
MAX_LINE_BYTES = 4 * 2**20


def load(given: Input, kind: str) -> tuple[str, bytes | pl.DataFrame]:
    """A source's name for messages, and either its delimited text, in UTF-8, or its table."""
    if given.query or sql.is_url(given.source):
        return "The query's result", sql.select(given)
    name, data = archives.read_bytes(resolve_path(given.source), kind)
    if data.startswith(SQLITE_MAGIC):
        raise sql.needs_query(name)
    if data.startswith(PARQUET_MAGIC):
        return name, _read_parquet(name, data)
    if data.startswith((archives.ZIP_MAGIC, XLS_MAGIC)):
        return name, _read_excel(name, data)
    data = _to_utf8(name, data)
    if JSON_START.match(data):
        return name, _read_json(name, data)
    _check_line_lengths(name, data)
    return name, data


def _to_utf8(name: str, data: bytes) -> bytes:
    """Text in any of the `ENCODINGS` as UTF-8, with Unix line ends."""
    if b"\0" in data or not data.isascii():
        text = charset_normalizer.from_bytes(data, cp_isolation=ENCODINGS).best()
        if text is None or "\0" in str(text):
            raise StarcastError(
                f"{name} is not text in UTF-8, UTF-16 or Latin-1. Save it as a UTF-8 CSV file."
            )
        data = str(text).encode()
    data = data.removesuffix(b"\x1a")  # how DOS ended a file
    if not data or data.isspace():
        raise EmptySource(f"{name} is empty.")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _check_line_lengths(name: str, data: bytes) -> None:
    start = 0
    while len(data) - start > MAX_LINE_BYTES:
        end = data.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            line = data.count(b"\n", 0, start) + 1
            raise StarcastError(
                f"{name}, line {line}: it is past the limit of {MAX_LINE_BYTES >> 20} MiB."
            )
        start = end + 1


def _read_parquet(name: str, data: bytes) -> pl.DataFrame:
    try:
        if pl.scan_parquet(data).select(pl.len()).collect().item() > MAX_PARQUET_ROWS:
            raise StarcastError(f"{name} is past the limit of {MAX_PARQUET_ROWS:,} rows.")
        return pl.read_parquet(data)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise StarcastError(
            f"{name} is a cut-off or damaged Parquet file. Fetch it again."
        ) from None


def _read_excel(name: str, data: bytes) -> bytes:
    """The first visible sheet that holds anything, as tab-separated text."""
    import fastexcel

    try:
        book = fastexcel.read_excel(data)
        for sheet_name in book.sheet_names:
            sheet = book.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes="string")
            if sheet.height and sheet.visible == "visible":
                return sheet.to_polars().write_csv(separator="\t", include_header=False).encode()
    except fastexcel.FastExcelError:
        raise StarcastError(f"{name} is a damaged or locked workbook. Save it again.") from None
    raise EmptySource(f"{name} is empty.")


def _read_json(name: str, data: bytes) -> pl.DataFrame:
    """Objects, one to a line or in an array. Values become text, so that no id loses digits."""
    is_array = re.match(rb"\s*\[", data)
    try:
        if is_array:
            data = "\n".join(map(json.dumps, json.loads(data))).encode()
        _check_line_lengths(name, data)
        inferred = pl.scan_ndjson(data, infer_schema_length=None).collect_schema()
        as_text = {
            key: pl.List(pl.String) if dtype == pl.List else pl.String
            for key, dtype in inferred.items()
        }
        return pl.read_ndjson(data, schema=as_text)
    except StarcastError:
        raise
    except (ValueError, AttributeError, RecursionError, pl.exceptions.PolarsError) as error:
        line = getattr(error, "lineno", 1) if is_array else _first_bad_json_line(data)
        raise StarcastError(
            f"{name}, line {line}: it is not a whole JSON object. Give one for each row, in an "
            "array or one to a line."
        ) from None


def _first_bad_json_line(data: bytes) -> int:
    for number, line in enumerate(data.split(b"\n"), start=1):
        try:
            if line.strip() and not isinstance(json.loads(line.strip()), dict):
                return number
        except (ValueError, RecursionError):
            return number
    return 1
