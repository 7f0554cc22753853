"""What a source holds: a frame, or delimited text, which comes in pieces if it is long."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import polars as pl

from starcast.errors import StarcastError
from starcast.io.tabular import archives

QUOTES, BEFORE_A_VALUE = re.compile(rb'"+'), b"\n,;\t| "
NETFLIX_BLOCK = r"\s*\d+:\s*"  # a line such as "17:", above that item's ratings


class Origin(NamedTuple):
    """From its line `start` on, a text is a file's, from that file's `line`."""

    start: int
    file: str
    line: int


@dataclass(frozen=True)
class Content:
    name: str  # for messages
    data: Any  # delimited text, as UTF-8 with "\n" line ends; or a Narwhals or Polars frame
    facts: list[str] = field(default_factory=list)  # on how it was read, for the user
    path: Path | None = None
    origins: tuple[Origin, ...] = ()  # by default, it is all of the file `name`
    rest: Iterator[Content] | None = None  # the later pieces of a long text

    def locate(self, line: int) -> str:
        start, file, first = max(x for x in self._origins if x.start <= max(line, 1))
        return f"{file}, line {first + line - start}"

    def followed_by(self, others: Iterable[Content]) -> Self:
        """The texts or the frames as one."""
        parts: list[Content] = [self, *others]
        if isinstance(self.data, pl.DataFrame):
            table = pl.concat([part.data for part in parts], how="diagonal_relaxed")
            return replace(self, data=table, facts=_facts(parts), origins=(), rest=None)
        origins, n_lines = list(self._origins), 0
        for before, part in pairwise(parts):
            n_lines += before.data.count(b"\n")
            origins += [x._replace(start=x.start + n_lines) for x in part._origins]
        text = archives.whole(self.name, (part.data for part in parts))
        return replace(self, data=text, facts=_facts(parts), origins=tuple(origins), rest=None)

    def first_lines(self, n: int) -> Self:
        text = self.data.removesuffix(self.data.split(b"\n", n)[-1])
        origins = tuple(x for x in self._origins if x.start <= n)
        return replace(self, data=text, origins=origins, rest=None)

    @property
    def _origins(self) -> tuple[Origin, ...]:
        return self.origins or (Origin(1, self.name, 1),)


def at_row_ends(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Chunks of whole lines, cut again so that no quoted value and no block is divided."""
    text = next(chunks)
    for chunk in chunks:
        end = _end_of_quotes(text)
        if re.match(rb"(\xef\xbb\xbf)?%b\n" % NETFLIX_BLOCK.encode(), text):
            last_block = max(text.rfind(b":\n"), text.rfind(b":\r\n"), 0)
            end = text.rfind(b"\n", 0, last_block) + 1
        if end:
            yield text[:end]
        text = text[end:] + chunk
    yield text


def of_files(path: Path, parts: Iterator[Content], n_files: int, in_pieces: bool) -> Content:
    """Files of one layout as one table, from all their pieces."""
    first = next(parts)
    if not len(first.data):
        first = next((part for part in parts if len(part.data)), first)
    parts = chain([first], parts) if n_files == 1 else _alike(first, parts)
    if isinstance(first.data, pl.DataFrame) and in_pieces:
        content = replace(next(parts), rest=parts)
    elif isinstance(first.data, pl.DataFrame):
        content = next(parts).followed_by(parts)
    else:
        pieces = _gathered(parts)
        content, second = next(pieces), next(pieces, None)
        content = replace(content, rest=chain([second], pieces) if second else None)
    if n_files == 1:
        return replace(content, path=path)
    facts = [f"Joined {n_files:,} files", *content.facts]
    return replace(content, name=str(path), facts=facts, path=path)


def _alike(first: Content, others: Iterator[Content]) -> Iterator[Content]:
    """A header that each of the files has counts once."""
    header = _header(first)
    for part in chain([first], others):
        is_later_file = part is not first and part._origins[0].line == 1
        if is_later_file and not len(part.data):
            continue
        if is_later_file and _header(part) != header:
            raise StarcastError(
                f"{part.name} starts unlike {first.name}. Give files of one layout."
            )
        if header is not None and part.data:
            part = replace(part, data=part.data.rstrip(b"\n") + b"\n")
        if header and is_later_file:
            part = replace(part, data=part.data[len(header) :], origins=(Origin(1, part.name, 2),))
        if len(part.data) or not is_later_file:
            yield part


def _header(part: Content) -> bytes | None:
    """A first line with no digit; and None for a frame."""
    if not isinstance(part.data, bytes):
        return None
    line = part.data.partition(b"\n")[0]
    return b"" if re.search(rb"\d", line) else line + b"\n"


def _gathered(parts: Iterator[Content]) -> Iterator[Content]:
    """Small files go together into one piece."""
    for first in parts:
        others, size = [], len(first.data)
        while size < archives.CHUNK_BYTES / 2 and (part := next(parts, None)):
            others.append(part)
            size += len(part.data)
        yield first.followed_by(others)


def _facts(parts: list[Content]) -> list[str]:
    return list(dict.fromkeys(fact for part in parts for fact in part.facts))


def _end_of_quotes(text: bytes) -> int:
    """The last line's end that is outside quotes, since the mark before it opens no value."""
    end, start = len(text), max(len(text) - archives.MAX_LINE_BYTES, 0)
    for marks in reversed(list(QUOTES.finditer(text, start))):
        before = text[marks.start() - 1 : marks.start()]
        is_escaped = len(marks[0]) % 2 == 0 or before == b"\\"
        if marks.start() >= end or is_escaped:
            continue
        if before not in BEFORE_A_VALUE:
            break
        end = text.rfind(b"\n", 0, marks.start()) + 1
    return end
