"""File formats, known by their first bytes: text, JSON, Parquet, Excel and SQLite."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import polars as pl
lazy import chardet

from starcast.data.arrays import slices
from starcast.errors import EmptySource, StarcastError, quote
from starcast.io.files import SQLITE_MAGIC, first_bytes
from starcast.io.public_sets import resolve_path
from starcast.io.sources import Input, is_path
from starcast.io.tabular import archives, excel, frames, sql
from starcast.io.tabular.archives import MAX_LINE_BYTES
from starcast.io.tabular.columns import Schema
from starcast.io.tabular.content import Content, Origin, at_row_ends, of_files
from starcast.resources import prepare_threads

IN_MEMORY = "The table"  # what messages call a source in Python
PARQUET_MAGIC = b"PAR1"
PARQUET_ROWS = 2**21  # in a piece
XLS_MAGIC = b"\xd0\xcf\x11\xe0"
LFS_MAGIC = b"version https://git-lfs."
JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*((\[\s*)?\{\s*"|\[\s*\[)')  # {" or [{" or [[
UTF_8 = ["utf-8", "utf-8-sig"]
ENCODINGS = [*UTF_8, "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251", "gb18030", "cp932"]


def load(given: Input, schema: Schema, in_pieces: bool = False) -> Content:
    """Long delimited text always comes in pieces. With `in_pieces`, Parquet does too."""
    prepare_threads()
    if not is_path(given):
        return Content(IN_MEMORY, frames.view(given.source, len(schema.required) or 1, given.wide))
    if given.query or sql.is_url(given.source):
        return Content("The query's result", sql.select(given, schema))
    path = resolve_path(given.source)
    files = archives.read_parts(path, schema.kind)
    parts = (*_decode(name, chunks, given, schema, in_pieces) for name, chunks in files.items())
    content = of_files(path, parts, len(files), in_pieces)
    if not len(content.data):
        raise EmptySource(f"{content.name} is empty.")
    return content


def _decode(
    name: str, chunks: Iterator[bytes], given: Input, schema: Schema, in_pieces: bool
) -> Iterator[Content]:
    """A file's content, in pieces if it is long delimited text."""
    first = next(chunks)
    chunks = chain([first], chunks)
    if first.startswith(SQLITE_MAGIC):
        raise sql.needs_query(name, schema)
    if first.startswith(LFS_MAGIC):
        raise StarcastError(f"{name} is a Git LFS pointer, and not the data. Run: git lfs pull")
    if first.startswith(PARQUET_MAGIC):
        yield from _read_parquet(name, chunks, in_pieces)
    elif first.startswith((archives.ZIP_MAGIC, XLS_MAGIC)):
        text, sheets = excel.read_sheets(name, archives.whole(name, chunks), given.sheet, schema)
        yield Content(name, text, [sheets])
    elif first.endswith(b"\n") and b"\0" not in first and not JSON_START.match(first):
        yield from _texts(name, at_row_ends(chunks), given, schema)
    else:  # such as JSON or UTF-16, where a row does not end at that byte
        yield from _texts(name, iter([archives.whole(name, chunks)]), given, schema)


def _texts(name: str, pieces: Iterator[bytes], given: Input, schema: Schema) -> Iterator[Content]:
    """A guess at any encoding but UTF-8 takes all the rest of the text as its evidence."""
    encoding, line, before = given.encoding, 1, b""
    for data in pieces:
        line += before.count(b"\n")
        facts = []
        if encoding or b"\0" in data or not data.isascii():
            if not encoding:
                encoding = _detect_encoding(data)
                if encoding not in UTF_8 and (rest := archives.whole(name, pieces)):
                    data += rest
                    encoding = _detect_encoding(data)
            data = _as_utf_8(name, data, encoding, given, schema)
            if not given.encoding and encoding not in UTF_8:
                remedy = schema.option("encoding", "NAME")
                facts.append(f"It is not UTF-8, and was read as {encoding}: {remedy} chooses")
        data = data.removesuffix(b"\x1a")  # how DOS ended a file
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n") if b"\n" in data else data.replace(b"\r", b"\n")
        if line == 1 and JSON_START.match(data):
            yield Content(name, _read_json(name, data), facts)
        else:
            _check_line_lengths(name, data, line)
            text = b"" if data.isspace() else data
            yield Content(name, text, facts, origins=(Origin(1, name, line),))
        before = data


def _as_utf_8(name: str, data: bytes, encoding: str, given: Input, schema: Schema) -> bytes:
    try:
        data = data.decode(encoding).removeprefix("\ufeff").encode()
    except LookupError:
        raise StarcastError(f"There is no encoding {quote(encoding)}, such as cp1250.") from None
    except UnicodeError:
        data = b"\0"
    if b"\0" in data:
        raise StarcastError(
            f"{name} is not text in {given.encoding or 'a usual encoding'}. Save it as a UTF-8 "
            f"CSV file, or give {schema.option('encoding', 'NAME')}."
        )
    return data


def _detect_encoding(data: bytes) -> str:
    found = chardet.detect(
        data, max_bytes=len(data), include_encodings=ENCODINGS, compat_names=False
    )
    return found["encoding"] or "utf-8"


def _check_line_lengths(name: str, data: bytes, first_line: int = 1) -> None:
    start = 0
    while len(data) - start > MAX_LINE_BYTES:
        end = data.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            line = data.count(b"\n", 0, start) + first_line
            raise StarcastError(
                f"{name}, line {line}: it is past the limit of {MAX_LINE_BYTES >> 20} MiB."
            )
        start = end + 1


def _read_parquet(name: str, chunks: Iterator[bytes], in_pieces: bool) -> Iterator[Content]:
    """A file that is not packed in another is read straight from disk."""
    is_plain = first_bytes(Path(name)).startswith(PARQUET_MAGIC)
    source = Path(name) if is_plain else archives.whole(name, chunks)
    size = len(source) if isinstance(source, bytes) else source.stat().st_size
    try:
        scan = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        n_rows = scan.select(pl.len()).collect().item()
        n_cells = n_rows * len(scan.collect_schema())
        archives.check_cells(name, n_cells, size, "Leave out the repeated rows")
        for rows in slices(n_rows, PARQUET_ROWS if in_pieces else n_rows + 1):
            yield Content(name, scan[rows].collect(), origins=(Origin(1, name, rows.start + 1),))
    except pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError:
        raise StarcastError(
            f"{name} is a cut-off or damaged Parquet file. Fetch it again."
        ) from None


def _read_json(name: str, data: bytes) -> pl.DataFrame:
    """Objects, one to a line or in an array. Values become text, so that no id loses digits."""
    is_array = re.match(rb"\s*\[", data)
    try:
        if is_array:
            data = "\n".join(map(json.dumps, json.loads(data))).encode()
        _check_line_lengths(name, data)
        inferred = pl.scan_ndjson(data, infer_schema_length=None).collect_schema()
        n_cells = len(inferred) * (data.count(b"\n") + 1)
        archives.check_cells(name, n_cells, len(data), "Give every object the same keys")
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
        except ValueError, RecursionError:
            return number
    return 1
