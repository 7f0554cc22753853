"""Delimited text: guessing its dialect, parsing it into text cells, and finding a row's line."""

import csv
import io
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, Self

import polars as pl
lazy import clevercsv

from starcast.errors import StarcastError, quote
from starcast.io.sources import Input
from starcast.io.tabular.archives import MAX_CELLS_PER_BYTE, check_cells
from starcast.io.tabular.columns import Schema
from starcast.io.tabular.content import NETFLIX_BLOCK, Content

SAMPLE_BYTES = 2**14
SAMPLE_LINES = 50
DOUBLE_COLON = "\x1f"  # stands in for MovieLens's "::", as parsers take one character
NO_SEPARATOR = "\x1e"  # for a file of one column
COMMENT = re.compile(r"#(?!\d)|%|// ")
NETFLIX_TITLE = r"\d+,(?:\d{4}|NULL),[^\"]"  # id, year, and a title whose commas are not quoted


@dataclass(frozen=True)
class TextFile:
    """A delimited file, from the first line of its table."""

    content: Content
    data: bytes
    separator: str
    skipped_lines: int  # above the table
    schema: Schema
    # Beside a plain table: the Netflix Prize's blocks, or a line of any length for each user.
    layout: Literal["table", "blocks", "lines"] = "table"

    @classmethod
    def sniff(
        cls, content: Content, given: Input, schema: Schema, is_header: Callable[[list[str]], bool]
    ) -> Self:
        """Guess the separator and the table's first line, unless the options give them."""
        skipped, min_width = given.skip_rows or 0, len(schema.required)
        *above, data = content.data.split(b"\n", skipped)
        if len(above) < skipped or not data or data.isspace():
            raise StarcastError(f"{content.name} has nothing below line {skipped}.")
        head = _head(data)
        if len(head) > 1 and re.fullmatch(NETFLIX_BLOCK, head[0]):
            # The parser takes the number of columns from the first line.
            padded = data.replace(b":", b":" + b"," * head[1].count(","), 1)
            return cls(content, padded, ",", skipped, schema, "blocks")
        if schema.kind == "items" and all(re.match(NETFLIX_TITLE, x) for x in head[:-1] or head):
            tabbed = re.sub(rb"(?m)^(\d+),(?:(\d{4})|NULL),", rb"\1\t\2\t", data)
            return cls(content, b"item\tyear\ttitle\n" + tabbed, "\t", skipped - 1, schema)

        separator = _stated_separator(given.sep) if given.sep else _guess_separator(head, min_width)
        if separator == DOUBLE_COLON:
            data = data.replace(b"::", DOUBLE_COLON.encode())
        elif separator == " ":
            data = _collapse_spaces(data)
        if given.skip_rows is None:
            start = _find_header_line(_head(data), separator, is_header)
            skipped = (
                _find_first_data_line(_head(data), separator, min_width) if start is None else start
            )
            data = data.split(b"\n", skipped)[-1]
        head = _head(data)
        is_stated = given.wide and schema.kind == "events"
        if is_stated or (min_width > 1 and not given.wide and _are_lists(head, separator)):
            return cls(content, data, separator, skipped, schema, "lines")
        data = _with_whole_header(data, head, separator)
        file = cls(content, data, separator, skipped, schema)
        has_escapes = b"\\" in data and b'\\"' in data  # one byte is far quicker to look for
        if has_escapes and not file._is_valid_csv():
            return replace(file, data=_double_escaped_quotes(data, separator))
        return file

    def cells(self) -> pl.DataFrame:
        """Every row, blank ones and the header included. A missing cell is null."""
        width = self.data.count(self.separator.encode(), 0, self.data.find(b"\n")) + 1
        if width > MAX_CELLS_PER_BYTE:
            remedy = "Its first line is far longer than the others: remove the empty columns"
            check_cells(self.content.name, width * self.data.count(b"\n"), len(self.data), remedy)
        with suppress(pl.exceptions.PolarsError):
            cells = self._parse(quote_char=None if self.separator == DOUBLE_COLON else '"')
            if not self._has_swallowed_rows(cells):
                return cells
        if self._quotes_are_text():
            with suppress(pl.exceptions.PolarsError):
                cells = self._parse(quote_char=None)
                return cells.select(pl.all().str.replace('^"([^"]*)"$', "$1"))
        raise self._parse_error()

    def lists(self) -> pl.Series:
        """Each line's cells, however many."""
        lines = pl.Series(self.data.decode().split("\n"))
        return lines.str.split(self.separator).list.filter(pl.element() != "")

    def is_clean(self) -> bool:
        """Whether no cell can need trimming or unescaping, which is quicker to see than to do."""
        marks = {b" ", b"\t", b'"', b"'"} - {self.separator.encode()}
        return self.data.isascii() and not any(mark in self.data for mark in marks)

    def locate(self, row: int) -> str:
        line, _ = next(islice(self._records(), row, None))
        return self.content.locate(line)

    def lines(self, n_rows: int) -> Sequence[int]:
        """The number of each row's first line."""
        if b'"' in self.data and self.data.count(b"\n", 0, -1) >= n_rows:
            return array("I", (line for line, _ in self._records()))
        return range(self.skipped_lines + 1, self.skipped_lines + 1 + n_rows)

    def without_text(self) -> Self:
        return replace(self, data=b"", content=replace(self.content, data=b"", rest=None))

    def short_rows(self) -> list[int]:
        """The rows that end early, as opposed to ending in empty cells."""
        widths = [len(record) for _, record in self._records()]
        return [row for row, width in enumerate(widths) if 0 < width < widths[0]]

    def _parse(self, quote_char: str | None) -> pl.DataFrame:
        return pl.read_csv(
            self.data,
            separator=self.separator,
            quote_char=quote_char,
            has_header=False,
            infer_schema=False,
        )

    def _has_swallowed_rows(self, cells: pl.DataFrame) -> bool:
        """Guess that two stray quotes have joined rows, if a line within a value looks like one."""
        if self.separator == " " or b'"' not in self.data:
            return False
        separator = f"\\x{ord(self.separator):02x}"
        start_of_row = rf"\n([^\s{separator}]+{separator}){{2}}"
        return any(cells.select(pl.all().str.contains(start_of_row).any()).row(0))

    def _quotes_are_text(self) -> bool:
        """Guess that quotes are text (12" pizza) beside tabs or bars, or if none opens a word."""
        if b'"' not in self.data:
            return False
        return self.separator in "\t|" or not re.search(rb'(?m)(^|[,; ])"', self.data)

    def _is_valid_csv(self) -> bool:
        with suppress(StarcastError):
            return len({len(record) for _, record in self._records(strict=True) if record}) == 1
        return False

    def _records(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and fields. Polars gives no line numbers, so errors use this."""
        reader = csv.reader(
            io.TextIOWrapper(io.BytesIO(self.data), "utf-8", newline="\n"),
            delimiter=self.separator,
            strict=strict,
            quoting=csv.QUOTE_NONE if self.separator == DOUBLE_COLON else csv.QUOTE_MINIMAL,
        )
        line = self.skipped_lines + 1
        try:
            for record in reader:
                yield line, record
                line = self.skipped_lines + reader.line_num + 1
        except csv.Error:
            raise self._stray_quote_error(line) from None

    def _parse_error(self) -> StarcastError:
        """Why parsing failed: a row with too many fields, or else a stray quote."""
        _, first_row = next(self._records())
        for line, record in self._records():
            if len(record) > len(first_row):
                return StarcastError(
                    f"{self.content.locate(line)}: {len(record)} fields where the first row has "
                    f"{len(first_row)}. Put quotes around a value that holds "
                    f"{quote(self.separator)}; or give {self.schema.option('sep')} or "
                    f"{self.schema.option('skip_rows')}."
                )
        separator = re.escape(self.separator)
        field = f'(?:"(?:[^"]|"")*"|[^"{separator}]*)'
        well_quoted = re.compile(f"{field}(?:{separator}{field})*".encode())
        lines = enumerate(self.data.split(b"\n"), start=1)
        faulty = (number for number, text in lines if not well_quoted.fullmatch(text))
        return self._stray_quote_error(self.skipped_lines + next(faulty, 1))

    def _stray_quote_error(self, line: int) -> StarcastError:
        return StarcastError(
            f"{self.content.locate(line)}: a quotation mark is out of place or never closed. "
            'Quote whole values, and double the marks inside them: "a ""b"" c".'
        )


def _head(data: bytes) -> list[str]:
    """The first lines, on which the guesses are made. The last may be cut off."""
    return data[:SAMPLE_BYTES].decode(errors="ignore").split("\n")[:SAMPLE_LINES]


def _stated_separator(sep: str) -> str:
    separator = {"::": DOUBLE_COLON, "tab": "\t", "\\t": "\t", "space": " "}.get(sep, sep)
    if len(separator.encode()) != 1 or separator in '"\n':
        raise StarcastError(f"A separator is one ASCII character, tab or ::, not {quote(sep)}.")
    return separator


def _guess_separator(head: list[str], min_width: int) -> str:
    """CleverCSV's choice; or a space, where only that gives most lines enough columns."""
    lines = [line for line in head if line.strip() and not COMMENT.match(line)] or head
    lines = [line.replace("::", DOUBLE_COLON) for line in lines]
    sample = "\n".join(lines)
    # Beside "::", a bar only ever divides genres.
    candidates = [",", "\t", ";", DOUBLE_COLON if DOUBLE_COLON in sample else "|"]
    dialect = clevercsv.Sniffer().sniff(sample, candidates)
    separator = dialect.delimiter if dialect and dialect.delimiter else ","
    if separator == "," and min_width == 0 and _commas_are_in_titles(sample):
        return NO_SEPARATOR
    need_spaces = sum(line.count(separator) + 1 < min_width <= len(line.split()) for line in lines)
    return " " if 2 * need_spaces > len(lines) else separator


def _commas_are_in_titles(sample: str) -> bool:
    """Guess a list of titles, as "Matrix, The", if a space and a word follow every comma."""
    return not sample.startswith("user") and not re.search(r",(?! [^\d\s])", sample)


def _collapse_spaces(data: bytes) -> bytes:
    """Reduce the spaces and tabs that line up columns to one space. Quoted text stays as it is."""
    parts = data.split(b'"')
    for unquoted in range(0, len(parts), 2):
        text = re.sub(rb"  +", b" ", parts[unquoted].replace(b"\t", b" "))
        parts[unquoted] = text.replace(b" \n", b"\n").replace(b"\n ", b"\n")
    data = b'"'.join(parts).strip(b" ")
    return re.sub(rb"^# ", b"#", data)  # in "# user item rating", the # is no column


def _double_escaped_quotes(data: bytes, separator: str) -> bytes:
    """Double a quote that a backslash escapes, as in Book-Crossing, unless it ends the value."""
    ends = re.escape(separator) + r"\n"
    escaped_quote = rf'\\"(?![{ends}]|"[^{ends}]|\Z)'
    return re.sub(escaped_quote.encode(), b'""', data)


def _filled_cells(line: str, separator: str) -> list[str]:
    return [cell for cell in line.split(separator) if cell.strip()]


def _find_header_line(
    head: list[str], separator: str, is_header: Callable[[list[str]], bool]
) -> int | None:
    """The first line of column names that has only titles and comments above it."""
    rows = [_filled_cells(line, separator) for line in head]
    for number, (line, row) in enumerate(zip(head, rows, strict=True)):
        next_row = next(filter(None, rows[number + 1 :]), [])
        # A header may itself start like a comment, if it is as wide as the data.
        if COMMENT.match(line) and (len(row) != len(next_row) or ":" in line):
            continue
        if is_header(row) and all(_is_title(x, separator, len(row)) for x in head[:number]):
            return number
    return None


def _is_title(line: str, separator: str, header_width: int) -> bool:
    """Guess that a line is no data: it is narrower than the header, a comment, or a sentence."""
    cells = _filled_cells(line, separator)
    if len(cells) < header_width or COMMENT.match(line):
        return True
    return separator == " " and not cells[-1][-1].isdigit()


def _find_first_data_line(head: list[str], separator: str, min_width: int) -> int:
    """The first line that is no comment, and has a digit or more cells than a title has."""
    min_cells = 2 if min_width else 1
    for number, line in enumerate(head):
        starts_with_id = separator != " " and re.match(rf"[#%]\w+{re.escape(separator)}\S", line)
        if COMMENT.match(line) and not starts_with_id:  # an id such as #ann
            continue
        if len(_filled_cells(line, separator)) >= min_cells or re.search(r"\d", line):
            return number
    return 0


def _are_lists(head: list[str], separator: str) -> bool:
    """Guess a line for each user from plain ids alone, in lines of many different lengths."""
    rows = [_filled_cells(line, separator) for line in head if line.strip()]
    widths = [len(row) for row in rows]
    if max(widths, default=0) < 5 or max(map(widths.count, widths)) > 0.7 * len(rows):
        return False
    has_gaps = any(2 * separator in line.strip(separator) for line in head)
    return not has_gaps and all(
        re.fullmatch(r"[\w-]*\d[\w-]*", x) for row in rows for x in row[:-1]
    )


def _with_whole_header(data: bytes, head: list[str], separator: str) -> bytes:
    """Complete a header that is one field short: of a trailing separator, or of R's row names."""
    lines = [line for line in head[1:-1] if line]
    n_separators = {re.sub('"[^"]*"', "", line).count(separator) for line in lines}
    if n_separators != {head[0].count(separator) + 1}:
        return data
    if all(line.endswith(separator) for line in lines):
        return data.replace(b"\n", separator.encode() + b"\n", 1)
    has_row_names = all(line.startswith('"') for line in (head[0], *lines))
    return b'""' + separator.encode() + data if has_row_names else data
