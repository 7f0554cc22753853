"""A long file's table, put together from its pieces so that the file is never held whole.

Each later piece of a text is parsed below a copy of its head, so every guess comes out the same.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Self

import polars as pl

from starcast.io.sources import Input
from starcast.io.tabular import archives
from starcast.io.tabular.columns import RATINGS, Schema
from starcast.io.tabular.content import Content
from starcast.io.tabular.raw import RawTable
from starcast.io.tabular.roles import is_wide

HEAD_BYTES = 2**16  # of a table's start: more than any guess at its layout reads


@dataclass
class Pieces:
    """What only the text shows, for rows that are numbered on from one piece to the next."""

    short_rows: list[int] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)
    _first_rows: list[int] = field(default_factory=lambda: [0])
    _locators: list[Callable[[int], str]] = field(default_factory=list)

    @classmethod
    def read(
        cls,
        first: RawTable,
        given: Input,
        schema: Schema,
        cells_of: Callable[[RawTable], pl.DataFrame],
    ) -> tuple[Self, pl.DataFrame]:
        """With the cells of them all."""
        pieces, tables, size = cls(), [], 0
        kinds = {role: pl.Categorical(pl.Categories.random()) for role in ("user", "item")}
        for raw, n_repeated in _parsed(first, given, schema):
            cells = pieces._numbered_on(raw, cells_of(raw), n_repeated)
            is_text = schema is RATINGS and raw.file
            tables.append(_compact(cells, kinds, given) if is_text else cells)
            size += int(tables[-1].estimated_size())
            archives.check_memory(first.name, size)
        return pieces, pl.concat(tables, how="diagonal_relaxed")

    def locate(self, row: int) -> str:
        number = bisect_right(self._first_rows, row) - 1
        return self._locators[number](row - self._first_rows[number])

    def _numbered_on(self, raw: RawTable, cells: pl.DataFrame, n_repeated: int) -> pl.DataFrame:
        """Without the rows of the `n_repeated` first lines."""
        first_row = self._first_rows[-1]
        self._first_rows.append(first_row + len(raw.frame))
        self.facts += [fact for fact in raw.content.facts if fact not in self.facts]
        if not raw.file:
            self._locators.append(raw.locate)
            return cells.with_columns(pl.col("row") + first_row)
        lines, content = raw.file.lines(len(raw.frame)), raw.file.without_text().content
        self._locators.append(lambda row: content.locate(lines[row]))
        if "rating" in cells and cells["rating"].has_nulls():
            self.short_rows += [first_row + row for row in raw.file.short_rows()]
        own = cells[cells["row"].search_sorted(bisect_right(lines, n_repeated), "left") :]
        return own.with_columns(pl.col("row") + first_row)


def are_independent(first: RawTable, given: Input) -> bool:
    """Whether the pieces can be parsed apart. A matrix or a list may number its users by row."""
    if not first.file:
        return not is_wide(first, given)
    if first.file.layout == "blocks":
        return not given.skip_rows
    return first.file.layout == "table" and not is_wide(first, given)


def _parsed(first: RawTable, given: Input, schema: Schema) -> Iterator[tuple[RawTable, int]]:
    """Each piece, and how many of its lines are the copy of the head."""
    assert first.content.rest
    yield first, 0
    if not first.file:
        yield from ((RawTable.parse(piece, given, schema), 0) for piece in first.content.rest)
        return
    head = _head(first)
    for piece in first.content.rest:
        yield RawTable.parse(head.followed_by([piece]), given, schema), head.data.count(b"\n")


def _head(first: RawTable) -> Content:
    """The lines above the table, and the whole rows on which the guesses are made."""
    assert first.file
    lines = first.file.lines(len(first.frame))
    last_read = first.file.skipped_lines + first.file.data.count(b"\n", 0, HEAD_BYTES) + 1
    next_row = min(bisect_right(lines, last_read), len(lines) - 1)
    return first.content.first_lines(lines[next_row] - 1)


def _compact(cells: pl.DataFrame, kinds: dict[str, pl.Categorical], given: Input) -> pl.DataFrame:
    """Ids as categories, and numbers as numbers. A column with anything else stays text."""
    roles = {"rating"} if given.date_format else {"rating", "timestamp"}
    as_numbers = dict.fromkeys(roles.intersection(cells.columns), pl.Float64())
    compact = cells.cast({**kinds, **as_numbers}, strict=False)  # type: ignore[dict-item]
    has_text = [x for x in as_numbers if compact[x].is_finite().sum() < cells[x].count()]
    return compact.with_columns(cells[role] for role in has_text)
