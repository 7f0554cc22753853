"""The items as people name them: by id, by title, or by what they are.

The trained items come first. Those after them have only a row of the item table.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import polars as pl

from starcast.data.arrays import Floats, Indices, Mask
from starcast.data.features import (
    AVAILABLE,
    ID,
    TITLE,
    aligned,
    as_numbers,
    as_tags,
    attribute_names,
    availability,
    upsert,
)
from starcast.data.ids import UNKNOWN, Ids, distinct_ids
from starcast.data.search import Hit, TitleSearch
from starcast.data.titles import Titles
from starcast.errors import StarcastError, option, quote

HIDDEN = "\0"  # starts the id of a hidden item; no request can hold it
SUGGESTIONS = 5
MAX_FACET_TAGS = 40


@dataclass(frozen=True)
class Catalogue:
    ids: Ids
    table: pl.DataFrame  # a row for each item, of any title and attributes
    is_described: Mask  # the items that the owner has given a row
    # What is costly to find from a column, by the column's name and the kind of thing.
    _cache: dict[tuple[str, str], Any] = field(default_factory=dict)

    @classmethod
    def of(cls, ids: Ids, items: pl.DataFrame | None) -> Self:
        if items is None:
            return cls(ids, pl.DataFrame(), np.zeros(len(ids), bool))
        is_described = np.isin(np.arange(len(ids)), ids.numbers(items[ID]))
        return cls(ids, aligned(items, ids).drop(ID), is_described)

    def with_items(self, rows: pl.DataFrame) -> tuple[Self, Indices]:
        """With these added or changed, and the items whose content is new. No number changes."""
        rows = rows.filter(self.ids.keep_type(rows[ID]))
        ids = self.ids.extended(rows[ID])
        numbers = ids.numbers(rows[ID])
        rows = rows.with_columns(pl.Series(ID, numbers))
        everyone = pl.DataFrame({ID: np.arange(len(ids), dtype=np.int32)})
        old = pl.concat([everyone, self.table], how="horizontal_extend")
        old = pl.concat([old, rows.clear()], how="diagonal")  # with the new columns too
        table = upsert(old, rows)

        before, after = old[numbers], table[numbers]
        differs = pl.DataFrame([each.ne_missing(before[each.name]) for each in after])
        is_new = numbers >= len(self.ids)
        has_new_content = is_new | differs.drop(AVAILABLE, strict=False).to_numpy().any(1)
        same = set() if is_new.any() else {each.name for each in differs if not each.any()}
        cache = {key: found for key, found in self._cache.copy().items() if key[0] in same}
        is_described = np.append(self.is_described, np.ones(len(ids) - len(self.ids), bool))
        is_described[numbers] = True
        return type(self)(ids, table.drop(ID), is_described, cache), numbers[has_new_content]

    @cached_property
    def available(self) -> Mask | None:
        """None if no item is withdrawn."""
        if AVAILABLE not in self.table:
            return None
        available = availability(self.table[AVAILABLE]).fill_null(True)
        return None if available.all() else available.to_numpy()

    def hiding(self, hidden: Mask) -> Self:
        """With the same numbers, where these items cannot be named and no message names them."""
        blanks = HIDDEN + pl.int_range(len(self.ids), eager=True).cast(pl.String)
        text = blanks.zip_with(pl.Series(hidden), self.ids.text)
        return replace(self, ids=replace(self.ids, text=text))

    @cached_property
    def example(self) -> str:
        """An id to show."""
        return str(self.ids.text.filter(~self.ids.text.str.starts_with(HIDDEN)).first() or "")

    @cached_property
    def titles(self) -> pl.Series | None:
        return self.table[TITLE].alias("title") if TITLE in self.table else None

    @property
    def index(self) -> Titles:
        titles = self.titles
        return self._cached(
            TITLE, "index", lambda: Titles([] if titles is None else titles.to_list())
        )

    def columns(self, items: Indices) -> dict[str, pl.Series]:
        """`item`, and `title` where there are titles."""
        named = {"item": self.ids.labels(), "title": self.titles}
        return {name: each[items] for name, each in named.items() if each is not None}

    def one(self, name: object) -> int:
        """The item with this id, or else with this title."""
        column = distinct_ids(name, "item")
        if len(column) != 1:
            raise StarcastError("Name one item, by its id or its title.")
        (item,) = self.ids.numbers(column)
        if item == UNKNOWN:
            (item,) = self._by_title(str(column[0]))
        return int(item)

    def describe(self, name: object) -> str:
        return self.label(self.one(name))

    def label(self, item: int) -> str:
        return (self.titles is not None and self.titles[item]) or f"item {self.ids.text[item]}"

    def find(self, names: pl.Series, are_titles: bool = False) -> Indices:
        """Ids; or titles, if some name is no id and reads like one. An id may be UNKNOWN."""
        found = self._by_name(names, are_titles, shared=False)
        if found is None:
            return self.ids.numbers(names)
        return np.array([found[text][0] for text in names.cast(pl.String)], np.int32)

    def find_all(self, names: pl.Series, are_titles: bool = False) -> tuple[Indices, Indices]:
        """Like `find`, with all the items that share a title, and the place of each one's name."""
        found = self._by_name(names, are_titles, shared=True)
        if found is None:
            return np.arange(len(names)), self.ids.numbers(names)
        items = [found[text] for text in names.cast(pl.String)]
        places = np.arange(len(names)).repeat(list(map(len, items)))
        return places, np.array([item for each in items for item in each], np.int32)

    def are_titles(self, names: pl.Series) -> bool:
        """Whether some name is no id, and reads like a title."""
        texts = names.cast(pl.String).drop_nulls().unique()
        unknown = texts.filter(self.ids.numbers(texts) == UNKNOWN)
        return self.titles is not None and any(map(self._reads_as_title, unknown))

    def matches(self, title: str, year: float | None = None) -> list[int]:
        """The items with this title and, where both are known, this year or the one beside it."""
        found = self.index.matches(title)
        if year is None:
            return found
        years = {item: self._years[item] for item in found}
        exact = [item for item, own in years.items() if own == year]
        return exact or [item for item, own in years.items() if own is None or abs(own - year) <= 1]

    def no_match(self, title: str, found: list[int]) -> StarcastError:
        return self._ambiguous(title, found) if found else self._unknown(title)

    def check_not_a_title(self, name: str) -> None:
        """Refuse a name, such as 1984, that is one item's id and another's title."""
        (item,) = self.ids.numbers(pl.Series([name])).tolist()
        if item != UNKNOWN and (others := [x for x in self.index.matches(name) if x != item]):
            raise StarcastError(
                f"{quote(name)} could be {self._named([item, *others])}. Give the whole title, or "
                "put the header item above an id."
            )

    def id_to_store(self, name: str) -> str:
        """The id of an item that is named by id or title, or a new id that is like the others."""
        name = self.id_to_put(name)
        may_be_id = self._is_like_the_ids(name) and self.ids.keep_type(pl.Series([name])).item()
        if name not in self.ids and not may_be_id:
            raise self._unknown(name)
        return name

    def id_to_put(self, name: str) -> str:
        """The id of an item that is named by id or title. Any other name is a new id."""
        name = self.ids.as_written(name)
        is_number = self._has_numeric_ids and re.fullmatch("[1-9][0-9]{0,17}", name)
        if name in self.ids or is_number:
            return name
        return self._id_by_title(name, exactly=self._is_like_the_ids(name)) or name

    def search(self, typed: str, popularity: Floats) -> list[Hit]:
        """For a search box: by title, or else by the start of an id. No text gives the popular."""
        typed = typed.strip()
        hits = []
        if typed and self.titles is not None:
            search = self._cached(TITLE, "search", lambda: TitleSearch(self.index.titles))
            hits = search.find(typed, popularity)
        if not typed or self.titles is None or 2 * self.titles.count() < len(self.ids):
            items = self.ids.text.str.starts_with(typed).arg_true().to_numpy()
            items = items[~np.isin(items, [hit.item for hit in hits])]
            hits += map(Hit, items[(-popularity[items]).argsort(kind="stable")].tolist())
        (by_id,) = self.ids.numbers(pl.Series([typed])).tolist()
        if by_id != UNKNOWN:  # behind a few titles, for one such as 2001
            hits = [hit for hit in hits if hit.item != by_id]
            n_titles = 0 if self.titles is None else sum(not hit.is_guess for hit in hits[:3])
            hits.insert(n_titles, Hit(by_id))
        # Without a title, an item shows only while it has users.
        keys = self.index.keys
        hits = [hit for hit in hits if self.available is None or self.available[hit.item]]
        return [hit for hit in hits if popularity[hit.item] or (keys and keys[hit.item])]

    def facets(self) -> dict[str, list[str]]:
        """The attributes that have few enough tags to choose from, with the commonest first."""
        facets = {}
        for column in attribute_names(self.table.drop(AVAILABLE, strict=False)):
            tagged = self.items_by_tag(column)
            if 1 < len(tagged) <= MAX_FACET_TAGS and not self.numbers(column).count():
                tags = [tag for tag, items in tagged.items() if self._available_of(items)]
                facets[column] = sorted(tags, key=lambda tag: (-len(tagged[tag]), tag))
        return facets

    def items_by_tag(self, column: str) -> dict[str, list[int]]:
        """The items that have each tag of an attribute."""

        def grouped() -> dict[str, list[int]]:
            return dict(as_tags(self.table[column]).group_by("tag").agg("index").rows())

        return self._cached(column, "tags", grouped)

    def numbers(self, column: str) -> pl.Series:
        """An attribute's cells as numbers, null where they are none."""
        return self._cached(column, "numbers", lambda: as_numbers(self.table[column]))

    def _available_of(self, items: list[int]) -> list[int]:
        return items if self.available is None else list(compress(items, self.available[items]))

    def _cached[T](self, column: str, kind: str, find: Callable[[], T]) -> T:
        if (column, kind) not in self._cache:
            self._cache[column, kind] = find()
        return self._cache[column, kind]

    def _is_like_the_ids(self, name: str) -> bool:
        """A word is not, among numbers; nor are several, among ids that have no spaces."""
        if " " in name:
            return self._has_spaced_ids
        return not (self._has_numeric_ids and name.isalpha())

    def _id_by_title(self, title: str, exactly: bool) -> str | None:
        """`exactly` is for a name that may be a new id, such as dune beside the title Dune."""
        found = self.index.matches(title)
        if exactly and not self._has_numeric_ids:
            found = [item for item in found if self.index.titles[item] == title]
        if len(found) > 1:
            raise StarcastError(f"{quote(title)} is the title of several items. Give the id.")
        return self.ids.text[found[0]] if found else None

    def _reads_as_title(self, text: str) -> bool:
        is_words = re.search(r"[^\W\d]", text) and (self._has_numeric_ids or " " in text)
        return bool(is_words or (not text.isdigit() and self.index.matches(text)))

    @cached_property
    def _years(self) -> list[float | None]:
        """From an attribute, or else from the title."""
        assert self.titles is not None
        years = self.titles.str.extract(r"\(([12]\d{3})\)").cast(pl.Float64)
        for column in {"year", "release_year"}.intersection(self.table.columns):
            years = years.fill_null(self.numbers(column))
        return years.to_list()

    @cached_property
    def _has_numeric_ids(self) -> bool:
        return bool(self.ids.text.str.contains(rf"^{HIDDEN}?\d+$").all())

    @cached_property
    def _has_spaced_ids(self) -> bool:
        return bool(self.ids.text.str.contains(" ", literal=True).any())

    def _by_name(
        self, names: pl.Series, are_titles: bool, shared: bool
    ) -> dict[str, list[int]] | None:
        """The items of each distinct name; None if they are all ids."""
        texts = names.cast(pl.String).unique(maintain_order=True)
        items = self.ids.numbers(texts)
        if not are_titles and ((items != UNKNOWN).all() or not self.are_titles(texts)):
            return None
        found = {}
        for text, item in zip(texts, items.tolist(), strict=True):
            matches = self.index.matches(text)
            if item != UNKNOWN and not are_titles and set(matches) - {item}:
                raise self._ambiguous(text, [item, *matches])
            is_id = not matches and (item != UNKNOWN or (text.isdigit() and not are_titles))
            found[text] = [item] if is_id else self._by_title(text, shared)
        return found

    def _by_title(self, title: str, shared: bool = False) -> list[int]:
        """One item or, with `shared`, all that have this very title."""
        found = self.index.matches(title)
        if len(found) > 1 and not (shared and len({self.index.titles[x] for x in found}) == 1):
            raise self._ambiguous(title, found)
        if not found:
            raise self._unknown(title)
        return found

    def _unknown(self, name: str) -> StarcastError:
        if self.titles is None:
            return StarcastError(
                f"There is no item {quote(name)}. The model has no titles, so name items by id, "
                f"such as {quote(self.example)}, or train with {option('items')}."
            )
        near = self._available_of(self.index.nearest(name, SUGGESTIONS))
        nearest = f" The nearest: {self._named(near)}." if near else ""
        return StarcastError(f"No item has the id or title {quote(name)}.{nearest}")

    def _ambiguous(self, name: str, items: list[int]) -> StarcastError:
        named = self._named(items[: 2 * SUGGESTIONS])
        return StarcastError(
            f"{quote(name)} could be {named}. Say which, by its whole title or its id."
        )

    def _named(self, items: list[int]) -> str:
        return "; ".join(f"{self.index.titles[item]} [id {self.ids.text[item]}]" for item in items)
