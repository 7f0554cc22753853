"""A text file as a grid of text cells, with a way back to each row's line."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import charset_normalizer
import clevercsv
import polars as pl

from starcast.errors import EmptySource, StarcastError, quote

MAX_BYTES = 8 * 2**30  # unpacked; the Netflix Prize's 100 million ratings take under 3 GiB
SAMPLE_BYTES = 2**14
SAMPLE_LINES = 50
OTHER_FORMATS = {".zip", ".bz2", ".xz", ".parquet", ".json", ".jsonl", ".xls", ".xlsx", ".starcast"}
DOUBLE_COLON = "\x1f"  # stands in for MovieLens's "::", as parsers take one character


@dataclass(frozen=True)
class TextFile:
    """A delimited file, from the first line of its table."""

    path: Path
    data: bytes  # UTF-8, with "\n" line ends
    separator: str
    lines_above: int

    @classmethod
    def open(cls, path: Path, is_header: Callable[[list[str]], bool], lone: bool) -> "TextFile":
        """A `lone` column is possible, so that no line of text is taken for a title above it."""
        if path.suffix.lower() in OTHER_FORMATS:
            raise StarcastError(
                f"Starcast does not read {path.suffix} files. Unpack {path} or save it as CSV."
            )
        data = _decode(path, _unpack(path))
        head = data[:SAMPLE_BYTES].decode(errors="ignore").split("\n")[:SAMPLE_LINES]
        separator = _separator(head)
        if separator == DOUBLE_COLON:
            data = data.replace(b"::", DOUBLE_COLON.encode())
            head = [line.replace("::", DOUBLE_COLON) for line in head]
        above = _lines_above(head, separator, is_header, lone)
        return cls(path, data.split(b"\n", above)[-1], separator, above)

    def cells(self) -> pl.DataFrame:
        """Every row, blank ones and the header included. A missing cell is null."""
        try:
            return pl.read_csv(
                self.data,
                has_header=False,
                infer_schema=False,
                separator=self.separator,
                quote_char='"' if self._has_quotes else None,
            )
        except pl.exceptions.PolarsError:
            raise self._find_fault() from None

    def is_bare(self) -> bool:
        """Whether no cell can need cleaning, which is far quicker to see than to do."""
        marks = {b" ", b"\t", b'"', b"'"} - {self.separator.encode()}
        return self.data.isascii() and not any(mark in self.data for mark in marks)

    def locate(self, row: int) -> str:
        line, _ = next(islice(self._records(), row, None))
        return f"{self.path}, line {line}"

    def short_rows(self) -> list[int]:
        """The rows that end early, as opposed to ending in empty cells."""
        widths = [len(record) for _, record in self._records()]
        return [row for row, width in enumerate(widths) if width < widths[0]]

    @property
    def _has_quotes(self) -> bool:
        return self.separator != DOUBLE_COLON

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with its first line. Polars gives no line numbers, so faults take this pass."""
        reader = csv.reader(
            io.TextIOWrapper(io.BytesIO(self.data), "utf-8", newline="\n"),
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self._has_quotes else csv.QUOTE_NONE,
        )
        line = self.lines_above + 1
        try:
            for record in reader:
                yield line, record
                line = self.lines_above + reader.line_num + 1
        except csv.Error:
            raise self._stray_quote(line) from None

    def _find_fault(self) -> StarcastError:
        width, lines = len(next(self._records())[1]), self.data.split(b"\n")
        for line, record in self._records():
            if len(record) > width:
                return StarcastError(
                    f"{self.path}, line {line}: {len(record)} fields where the first row has "
                    f"{width}. Put quotes around a value that holds {quote(self.separator)}."
                )
        separator = re.escape(self.separator)
        field = f'(?:"(?:[^"]|"")*"|[^"{separator}]*)'
        well_quoted = re.compile(f"{field}(?:{separator}{field})*".encode())
        faulty = (n for n, text in enumerate(lines, 1) if not well_quoted.fullmatch(text))
        return self._stray_quote(self.lines_above + next(faulty, 1))

    def _stray_quote(self, line: int) -> StarcastError:
        return StarcastError(
            f"{self.path}, line {line}: a quotation mark is out of place or never closed. "
            'Quote whole values, and double the marks inside them: "a ""b"" c".'
        )


def _unpack(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            data = io.BytesIO()
            while block := stream.read(2**24):
                data.write(block)
                if data.tell() > MAX_BYTES:
                    raise StarcastError(f"{path} is past the limit of {MAX_BYTES >> 30} GiB.")
            return data.getvalue()
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise StarcastError(f"{path} is a cut-off or damaged gzip file. Fetch it again.") from None
    except OSError as error:
        raise StarcastError(f"Cannot read {path}: {error.strerror}.") from None


def _decode(path: Path, raw: bytes) -> bytes:
    decoded = charset_normalizer.from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise StarcastError(
            f"{path} is not text in UTF-8, UTF-16 or Latin-1. Save it as a UTF-8 CSV file."
        )
    if not text or text.isspace():
        raise EmptySource(f"{path} is empty.")
    return io.StringIO(text, newline=None).read().encode() if "\r" in text else text.encode()


def _separator(head: list[str]) -> str:
    sample = "\n".join(head).replace("::", DOUBLE_COLON)
    # Beside "::", a bar only ever divides genres.
    candidates = [",", "\t", ";", DOUBLE_COLON if DOUBLE_COLON in sample else "|"]
    dialect = clevercsv.Sniffer().sniff(sample, candidates)
    return (dialect and dialect.delimiter) or ","


def _lines_above(
    head: list[str], separator: str, is_header: Callable[[list[str]], bool], lone: bool
) -> int:
    """How many lines stand above the table: blanks, comments, and titles that cannot be data."""
    rows = [[cell for cell in line.split(separator) if cell.strip()] for line in head]
    for number, row in enumerate(rows):
        if (
            not head[number].startswith("# ")
            and is_header(row)
            and all(len(above) < len(row) for above in rows[:number])
        ):
            return number
    for number, row in enumerate(rows):
        text = "".join(row)
        if not text.startswith("# ") and (len(row) > 1 - lone or re.search(r"\d", text)):
            return number
    return 0
