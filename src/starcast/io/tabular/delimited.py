"""A text file as a grid of text cells, with a way back to each row's line."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import charset_normalizer
import clevercsv
import polars as pl

from starcast.errors import EmptySource, StarcastError, quote

LONGEST_LINE = 4 * 2**20
SAMPLE_BYTES = 2**14
SAMPLE_LINES = 50
DOUBLE_COLON = "\x1f"  # stands in for MovieLens's "::", as parsers take one character
NOTHING = "\x1e"  # divides a lone column
COMMENT = re.compile(r"#(?!\d)|%|// ")
BLOCK_OPENER = re.compile(r"\s*\d+:\s*")


@dataclass(frozen=True)
class TextFile:
    """A delimited file, from the first line of its table."""

    name: str
    data: bytes  # UTF-8, with "\n" line ends
    separator: str
    lines_above: int
    has_blocks: bool = False

    @classmethod
    def of(
        cls, name: str, data: bytes, is_header: Callable[[list[str]], bool], least_width: int
    ) -> Self:
        head = _head(data)
        if len(head) > 1 and BLOCK_OPENER.fullmatch(head[0]):
            padded = data.replace(b":", b":" + b"," * head[1].count(","), 1)
            return cls(name, padded, ",", 0, has_blocks=True)
        separator = _separator(head, least_width)
        if separator == DOUBLE_COLON:
            data = data.replace(b"::", DOUBLE_COLON.encode())
        elif separator == " ":
            data = _single_spaced(data)
        if b"\\" in data:  # as Book-Crossing escapes its quotes
            data = re.sub(
                rb'\\"(?![%b\n]|"[^%b\n]|\Z)' % ((re.escape(separator).encode(),) * 2), b'""', data
            )
        above = _lines_above(_head(data), separator, is_header, least_width)
        data = data.split(b"\n", above)[-1]
        first, *rest = _head(data)
        rest = list(filter(None, rest[:-1]))
        if rest and all(
            x.endswith(separator) and x.count(separator) == first.count(separator) + 1 for x in rest
        ):
            data = data.replace(b"\n", separator.encode() + b"\n", 1)  # only the header lacks one
        return cls(name, data, separator, above)

    def cells(self) -> pl.DataFrame:
        """Every row, blank ones and the header included. A missing cell is null."""
        with suppress(pl.exceptions.PolarsError):
            cells = self._parsed('"' if self._has_quotes else None)
            if not (b'"' in self.data and self._has_swallowed_rows(cells)):
                return cells
        # Where no value needs quotes, they are just text, as in a 12" pizza.
        if b'"' in self.data and (
            self.separator in "\t|" or not re.search(rb'(?m)(^|[,; ])"', self.data)
        ):
            with suppress(pl.exceptions.PolarsError):
                return self._parsed(None).select(pl.all().str.replace('^"([^"]*)"$', "$1"))
        raise self._find_fault()

    def _parsed(self, quote_mark: str | None) -> pl.DataFrame:
        options: dict[str, Any] = {"separator": self.separator, "quote_char": quote_mark}
        return pl.read_csv(self.data, has_header=False, infer_schema=False, **options)

    def _has_swallowed_rows(self, cells: pl.DataFrame) -> bool:
        """Whether two stray quotes have made one value of the rows between them."""
        mark = f"\\x{ord(self.separator):02x}"
        row = rf"\n([^\s{mark}]+{mark}){{2}}"
        return any(cells.select(pl.all().str.contains(row).any()).row(0)) and self.separator != " "

    def is_bare(self) -> bool:
        """Whether no cell can need cleaning, which is far quicker to see than to do."""
        marks = {b" ", b"\t", b'"', b"'"} - {self.separator.encode()}
        return self.data.isascii() and not any(mark in self.data for mark in marks)

    def locate(self, row: int) -> str:
        line, _ = next(islice(self._records(), row, None))
        return f"{self.name}, line {line}"

    def short_rows(self) -> list[int]:
        """The rows that end early, as opposed to ending in empty cells."""
        widths = [len(record) for _, record in self._records()]
        return [row for row, width in enumerate(widths) if 0 < width < widths[0]]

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
                    f"{self.name}, line {line}: {len(record)} fields where the first row has "
                    f"{width}. Put quotes around a value that holds {quote(self.separator)}."
                )
        separator = re.escape(self.separator)
        field = f'(?:"(?:[^"]|"")*"|[^"{separator}]*)'
        well_quoted = re.compile(f"{field}(?:{separator}{field})*".encode())
        faulty = (n for n, text in enumerate(lines, 1) if not well_quoted.fullmatch(text))
        return self._stray_quote(self.lines_above + next(faulty, 1))

    def _stray_quote(self, line: int) -> StarcastError:
        return StarcastError(
            f"{self.name}, line {line}: a quotation mark is out of place or never closed. "
            'Quote whole values, and double the marks inside them: "a ""b"" c".'
        )


def decoded(name: str, raw: bytes) -> bytes:
    """As UTF-8, with "\\n" line ends."""
    if b"\0" in raw or not raw.isascii():
        found = charset_normalizer.from_bytes(
            raw, cp_isolation=["utf_8", "utf_16", "cp1252"]
        ).best()
        if found is None or b"\0" in (raw := str(found).encode()):
            raise StarcastError(
                f"{name} is not text in UTF-8, UTF-16 or Latin-1. Save it as a UTF-8 CSV file."
            )
    raw = raw.removesuffix(b"\x1a")  # how DOS ended a file
    if not raw or raw.isspace():
        raise EmptySource(f"{name} is empty.")
    return raw.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in raw else raw


def within_limit(name: str, data: bytes) -> bytes:
    start = 0
    while len(data) - start > LONGEST_LINE:
        if (end := data.rfind(b"\n", start, start + LONGEST_LINE + 1)) < 0:
            line = data.count(b"\n", 0, start) + 1
            raise StarcastError(
                f"{name}, line {line}: it is past the limit of {LONGEST_LINE >> 20} MiB."
            )
        start = end + 1
    return data


def _head(data: bytes) -> list[str]:
    return data[:SAMPLE_BYTES].decode(errors="ignore").split("\n")[:SAMPLE_LINES]


def _separator(head: list[str], least_width: int) -> str:
    """A space divides only where nothing else gives enough columns."""
    lines = [line for line in head if line.strip() and not COMMENT.match(line)] or head
    sample = "\n".join(lines).replace("::", DOUBLE_COLON)
    # Beside "::", a bar only ever divides genres.
    candidates = [",", "\t", ";", DOUBLE_COLON if DOUBLE_COLON in sample else "|"]
    dialect = clevercsv.Sniffer().sniff(sample, candidates)
    found, rows = (dialect and dialect.delimiter) or ",", sample.split("\n")
    if not least_width and found == "," and not re.search(r",(?! [^\d\s])|^user", sample):
        return NOTHING  # the commas are those of titles
    too_few = sum(row.count(found) + 1 < least_width <= len(row.split()) for row in rows)
    return " " if 2 * too_few > len(rows) else found


def _single_spaced(data: bytes) -> bytes:
    """Columns that were lined up with runs of spaces and tabs. Quoted text stays as it is."""
    parts = data.split(b'"')
    for at in range(0, len(parts), 2):
        spaced = re.sub(rb"  +", b" ", parts[at].replace(b"\t", b" "))
        parts[at] = spaced.replace(b" \n", b"\n").replace(b"\n ", b"\n")
    return re.sub(rb"^# ", b"#", b'"'.join(parts).strip(b" "))


def _lines_above(
    head: list[str], separator: str, is_header: Callable[[list[str]], bool], least_width: int
) -> int:
    """How many lines stand above the table: blanks, comments, and titles that cannot be data."""
    rows = [[cell for cell in line.split(separator) if cell.strip()] for line in head]
    for number, row in enumerate(rows):
        width, below = len(row), next(filter(None, rows[number + 1 :]), [])
        is_comment = COMMENT.match(head[number]) and (width != len(below) or ":" in head[number])
        is_top = all(
            len(above) < width
            or COMMENT.match(line)
            or (separator == " " and not above[-1][-1].isdigit())
            for line, above in zip(head[:number], rows, strict=False)
        )
        if is_header(row) and is_top and not is_comment:
            return number
    for number, row in enumerate(rows):
        is_data = len(row) >= min(least_width + 1, 2) or re.search(r"\d", head[number])
        is_id = separator != " " and re.match(
            r"[#%]\w+" + re.escape(separator) + r"\S", head[number]
        )
        if is_data and (is_id or not COMMENT.match(head[number])):
            return number
    return 0
