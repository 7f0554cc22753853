"""File formats, known by their first bytes: text, JSON, Parquet, Excel and SQLite."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import chardet
import polars as pl

from starcast.errors import EmptySource, StarcastError, quote
from starcast.io.files import SQLITE_MAGIC
from starcast.io.public_sets import resolve_path
from starcast.io.sources import Input, is_path
from starcast.io.tabular import archives, excel, frames, sql
from starcast.io.tabular.columns import Schema
from starcast.resources import prepare_threads

IN_MEMORY = "The table"  # what messages call a source in Python
PARQUET_MAGIC = b"PAR1"
XLS_MAGIC = b"\xd0\xcf\x11\xe0"
LFS_MAGIC = b"version https://git-lfs."
JSON_START = re.compile(rb'\s*((\[\s*)?\{\s*"|\[\s*\[)')  # {" or [{" or [[
UTF_8 = ["utf-8", "utf-8-sig"]
ENCODINGS = [*UTF_8, "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251", "gb18030", "cp932"]
MAX_LINE_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Content:
    """What a source holds, before any guess at its layout."""

    name: str  # for messages
    data: Any  # delimited text, as UTF-8 with "\n" line ends; or a Narwhals or Polars frame
    facts: list[str] = field(default_factory=list)  # on how it was read, for the user
    path: Path | None = None
    parts: dict[int, str] = field(default_factory=dict)  # joined files, by the lines before each

    def locate(self, line: int) -> str:
        before = max((start for start in self.parts if start < line - 1), default=0)
        return f"{self.parts.get(before, self.name)}, line {line - before}"


def load(given: Input, schema: Schema) -> Content:
    prepare_threads()
    if not is_path(given):
        return Content(IN_MEMORY, frames.view(given.source, len(schema.required) or 1, given.wide))
    if given.query or sql.is_url(given.source):
        return Content("The query's result", sql.select(given, schema))
    path = resolve_path(given.source)
    files = archives.read_parts(path, schema.kind)
    parts = [_decode(name, files.pop(name), given, schema) for name in list(files)]
    if len(parts) > 1:
        return _join(path, parts)
    if not len(parts[0].data):
        raise EmptySource(f"{parts[0].name} is empty.")
    return Content(parts[0].name, parts[0].data, parts[0].facts, path)


def _decode(name: str, data: bytes, given: Input, schema: Schema) -> Content:
    if data.startswith(SQLITE_MAGIC):
        raise sql.needs_query(name, schema)
    if data.startswith(LFS_MAGIC):
        raise StarcastError(f"{name} is a Git LFS pointer, and not the data. Run: git lfs pull")
    if data.startswith(PARQUET_MAGIC):
        return Content(name, _read_parquet(name, data))
    if data.startswith((archives.ZIP_MAGIC, XLS_MAGIC)):
        text, sheets = excel.read_sheets(name, data, given.sheet, schema)
        return Content(name, text, [sheets])

    facts = []
    if given.encoding or b"\0" in data or not data.isascii():
        encoding = given.encoding or _detect_encoding(data)
        try:
            data = data.decode(encoding).removeprefix("\ufeff").encode()
        except LookupError:
            raise StarcastError(
                f"There is no encoding {quote(encoding)}, such as cp1250."
            ) from None
        except UnicodeError:
            data = b"\0"
        if b"\0" in data:
            raise StarcastError(
                f"{name} is not text in {given.encoding or 'a usual encoding'}. Save it as a UTF-8 "
                f"CSV file, or give {schema.option('encoding', 'NAME')}."
            )
        if not given.encoding and encoding not in UTF_8:
            remedy = schema.option("encoding", "NAME")
            facts.append(f"It is not UTF-8, and was read as {encoding}: {remedy} chooses")
    data = data.removesuffix(b"\x1a")  # how DOS ended a file
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n") if b"\n" in data else data.replace(b"\r", b"\n")
    if JSON_START.match(data):
        return Content(name, _read_json(name, data), facts)
    _check_line_lengths(name, data)
    return Content(name, b"" if data.isspace() else data, facts)


def _detect_encoding(data: bytes) -> str:
    found = chardet.detect(
        data, max_bytes=len(data), include_encodings=ENCODINGS, compat_names=False
    )
    return found["encoding"] or "utf-8"


def _join(path: Path, parts: list[Content]) -> Content:
    """Files of one layout, as one table. A header that each of them has counts once."""
    facts = [f"Joined {len(parts):,} files", *{fact: 0 for part in parts for fact in part.facts}]
    parts = [part for part in parts if len(part.data)] or parts[:1]
    first = parts[0]
    if all(isinstance(part.data, pl.DataFrame) for part in parts):
        table = pl.concat([part.data for part in parts], how="diagonal_relaxed")
        return Content(str(path), table, facts, path)

    def header(part: Content) -> bytes | None:
        """A first line with no digit."""
        if not isinstance(part.data, bytes):
            return None
        line = part.data.partition(b"\n")[0]
        return b"" if re.search(rb"\d", line) else line + b"\n"

    texts, starts, n_lines = [header(first) or b""], {}, 0
    for part in parts:
        if header(part) != header(first):
            raise StarcastError(
                f"{part.name} starts unlike {first.name}. Give files of one layout."
            )
        starts[n_lines] = part.name
        texts.append((part.data.rstrip(b"\n") + b"\n").removeprefix(texts[0]))
        n_lines += texts[-1].count(b"\n")
    return Content(str(path), b"".join(texts), facts, path, starts)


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
        scan = pl.scan_parquet(data)
        n_cells = scan.select(pl.len()).collect().item() * len(scan.collect_schema())
        archives.check_cells(name, n_cells, len(data), "Leave out the repeated rows")
        return pl.read_parquet(data)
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
