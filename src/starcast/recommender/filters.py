"""Which items a list may hold: those that are available, by `only`, `exclude` and `where`.

Filters apply before the top items are picked, so a list is short only when the items run out.
"""

import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
lazy from rapidfuzz import fuzz, process

from starcast.data.arrays import Floats, Indices, Mask
from starcast.data.catalogue import Catalogue
from starcast.data.features import as_numbers, as_tags, attribute_name, attribute_names
from starcast.data.ids import UNKNOWN, Ids, as_ids, distinct_ids
from starcast.data.matrix import UserItemMatrix
from starcast.data.query import Query
from starcast.errors import StarcastError, count, option, quote, unknown_name
from starcast.io.exports import with_titles_matched
from starcast.io.sources import Source, is_path
from starcast.io.tabular import frames
from starcast.io.tabular.columns import LISTED
from starcast.io.tabular.table import Table

type Where = str | Iterable[str] | Mapping[str, Any] | None

COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
MAX_UNKNOWN = 5  # ids, none of which is known; more are likely to be written in another form


@dataclass(frozen=True)
class UserItems:
    """Each user's own items."""

    users: Ids
    pairs: UserItemMatrix

    @classmethod
    def of(cls, user_ids: pl.Series, items: Indices, n_items: int) -> Self:
        users, numbers = Ids.numbering(user_ids)
        ones = np.ones(len(items), np.float32)
        pairs = UserItemMatrix(numbers, items, ones, len(users), n_items)
        pairs = pairs[items != UNKNOWN]
        return cls(users, pairs[pairs.pair_codes().argsort()])

    def of_users(self, ids: pl.Series) -> UserItemMatrix:
        return self.pairs.of_users(self.users.numbers(ids))


@dataclass(frozen=True)
class Filters:
    allowed: Mask | None = None  # for everyone
    only: UserItems | None = None
    exclude: UserItems | None = None
    notes: tuple[str, ...] = ()  # on what may be a mistake

    @classmethod
    def read(cls, catalogue: Catalogue, only: Source, exclude: Source, where: Where) -> Self:
        masks = [] if catalogue.available is None else [catalogue.available]
        notes, own = list[str](), {}
        for condition in _conditions(where):
            masks.append(_matching(catalogue, *condition, notes))
        for argument, source in (("only", only), ("exclude", exclude)):
            if source is None:
                continue
            users, items = _listed(catalogue, source, argument)
            if users is not None:
                own[argument] = UserItems.of(users, items, len(catalogue.ids))
            else:
                is_listed = np.isin(np.arange(len(catalogue.ids)), items)
                masks.append(is_listed if argument == "only" else ~is_listed)
        allowed = np.logical_and.reduce(masks) if masks else None
        return cls(allowed, own.get("only"), own.get("exclude"), tuple(notes))

    def apply(self, query: Query, seen: UserItemMatrix, scores: Floats) -> None:
        """Set a query's scores, users × items, to −∞ for the `seen` items and the filtered ones."""
        if self.only:
            own = self.only.of_users(query.ids)
            kept = scores[own.users, own.items]
            scores[:] = -np.inf
            scores[own.users, own.items] = kept
        if query.dismissed:
            scores[query.dismissed.users, query.dismissed.items] = -np.inf
        if self.exclude:
            own = self.exclude.of_users(query.ids)
            scores[own.users, own.items] = -np.inf
        if self.allowed is not None:
            scores[:, np.flatnonzero(~self.allowed)] = -np.inf
        scores[seen.users, seen.items] = -np.inf

    def within(self, mask: Mask) -> Self:
        return replace(self, allowed=mask if self.allowed is None else self.allowed & mask)

    def for_anonymous(self) -> Self:
        """For a list that is no known user's. One user's table is then taken to be theirs."""
        filters = replace(self, only=None, exclude=None)
        for argument, own in (("only", self.only), ("exclude", self.exclude)):
            if own is not None:
                if len(own.users) > 1:
                    raise StarcastError(
                        f"The table for {argument} has the rows of {len(own.users):,} users, and "
                        "this list is for none of them. Leave out its user column."
                    )
                is_listed = own.pairs.item_counts > 0
                filters = filters.within(is_listed if argument == "only" else ~is_listed)
        return filters

    def notes_for(self, ids: pl.Series) -> list[str]:
        """The notes, and one more if a per-user table has no rows for these users."""
        notes = list(self.notes)
        absent = (self.only.users.numbers(ids) == UNKNOWN).sum() if self.only else 0
        if absent:
            notes.append(f"The table for only has no rows for {count(absent, 'user')}: no list.")
        if self.exclude and (self.exclude.users.numbers(ids) == UNKNOWN).all():
            notes.append(
                "The table for exclude has no rows for these users, so it excludes nothing."
            )
        return notes


def _listed(
    catalogue: Catalogue, source: Source, argument: str
) -> tuple[pl.Series | None, Indices]:
    """The items, each with its user if the table has users.

    Unknown ids are UNKNOWN and no error, as a shop's stock may be newer than the model.
    """
    rows = _rows(catalogue, source, argument)
    places, items = catalogue.find_all(rows[:, 0], are_titles=rows.columns[0] == "title")
    if (items == UNKNOWN).all() and rows[:, 0].n_unique() > MAX_UNKNOWN:
        raise StarcastError(
            f"The model knows none of the items in {argument}. Write their ids as in the "
            f"training ratings, such as {quote(catalogue.example)}."
        )
    return rows["user"][places] if "user" in rows else None, items


def _rows(catalogue: Catalogue, source: Source, argument: str) -> pl.DataFrame:
    """A column of ids or else of titles, and then any `user`."""
    if isinstance(source, list) and source and isinstance(source[0], tuple):
        source = frames.view(source, 2).to_polars().rename({"0": "user", "1": "item"}, strict=False)
    if not (is_path(source) or frames.is_table(source)):
        return distinct_ids(source, argument).to_frame("item")
    table = Table.read_list(source, replace(LISTED, kind=argument))
    matched = with_titles_matched(table, catalogue, shared=True)
    table.report(f"Read {count(len((matched or table).cells), 'item')} for {argument}.")
    if matched:
        return matched.cells.select(
            "item", *(["user"] if table.header and "user" in table.cells else [])
        )
    cells = table.cells.drop("row")
    if table.file and not table.header and len(cells) == 1:  # numbers side by side on one line
        words = " ".join(filter(None, cells.row(0))).split()
        if all(map(str.isdigit, words)):
            if len(words) == 1:
                catalogue.check_not_a_title(words[0])
            return pl.DataFrame({"item": words}, {"item": pl.String})
    if "item" not in cells and "title" not in cells:
        raise StarcastError(f"The table for {argument} has no item column. Name it 'item'.")
    if not table.header and "title" in cells and _are_mostly_ids(catalogue, cells["title"]):
        raise StarcastError(
            f"{table.name} could hold users and their items, or items and something else. "
            "Start it with a header, such as user,item."
        )
    name = "item" if "item" in cells else "title"
    table = replace(table, cells=table.cells.drop_nulls(name))
    if table.header and "user" in cells and len(table.cells):
        return pl.DataFrame([table.cells[name], table.ids("user")])
    return table.cells.select(name)


def _are_mostly_ids(catalogue: Catalogue, column: pl.Series) -> bool:
    is_id = catalogue.ids.numbers(as_ids(column.drop_nulls())) != UNKNOWN
    return bool(2 * is_id.sum() > len(column))


def _conditions(where: Where) -> Iterable[tuple[str, str, str]]:
    if isinstance(where, Mapping):
        where = [
            f"{name}={'|'.join(distinct_ids(value, name).cast(pl.String))}"
            for name, value in where.items()
        ]
    for text in [where] if isinstance(where, str) else where or ():
        parts = re.fullmatch(r"(.+?)(!=|>=|<=|==?|>|<)\s*([^\s=].*)", str(text).strip())
        if not parts:
            raise StarcastError(f"{quote(text)} is no condition. Write genre=Comedy or year>=1990.")
        yield parts[1].strip(), parts[2].replace("==", "="), parts[3]


def _matching(catalogue: Catalogue, name: str, sign: str, value: str, notes: list[str]) -> Mask:
    """The items that meet a condition. A likely mistake in it is added to `notes`."""
    columns = {column.lstrip(":"): column for column in attribute_names(catalogue.table)[::-1]}
    if not columns:
        raise StarcastError(
            f"The model has no item attributes to filter by. Train with {option('items')}."
        )
    key = attribute_name(name)
    if key not in columns:
        raise unknown_name("item attribute", name, columns)
    if sign in COMPARISONS:
        cells, bound = catalogue.numbers(columns[key]), as_numbers(pl.Series([value]))[0]
        if (bound is None) == bool(cells.count()) and catalogue.table[columns[key]].count():
            notes.append(f"{quote(name + sign + value)} compares numbers with text.")
        if bound is None:  # as text, which also puts dates such as 2024-01-31 in order
            cells, bound = catalogue.table[columns[key]], value
        return COMPARISONS[sign](cells, bound).fill_null(False).to_numpy()
    numbers, wanted = catalogue.numbers(columns[key]), as_numbers(pl.Series(value.split("|")))
    if not wanted.has_nulls() and numbers.count() == catalogue.table[columns[key]].count():
        is_equal = numbers.is_in(wanted.implode()).fill_null(False).to_numpy()
        if is_equal.any() or "," not in value:  # 1,200 is one number, but 1,2 may be either code
            return is_equal if sign == "=" else ~is_equal
    tagged, mask = catalogue.items_by_tag(columns[key]), np.zeros(len(catalogue.ids), bool)
    tags = set(as_tags(pl.Series([value]))["tag"])
    for tag in tags & tagged.keys():
        mask[tagged[tag]] = True
    for unknown in sorted(tags - tagged.keys())[:MAX_UNKNOWN]:
        if nearest := process.extractOne(unknown, [*tagged], scorer=fuzz.ratio, score_cutoff=80):
            notes.append(f"No item's {key} is {quote(unknown)}. Did you mean {quote(nearest[0])}?")
    return mask if sign == "=" else ~mask
