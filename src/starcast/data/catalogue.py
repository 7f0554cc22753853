"""The items as people name them: by id, by title, or by what they are."""

import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl

from starcast.data import frames
from starcast.data.attributes import ID, TITLE, aligned, as_numbers, as_tags, traits
from starcast.data.columns import LISTED
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.ratings import Floats, Indices, Mask
from starcast.data.sources import Source, is_path
from starcast.data.table import Table
from starcast.data.titles import Titles
from starcast.errors import StarcastError, quote, unknown_name

Where: TypeAlias = str | Iterable[str] | Mapping[str, Any] | None

COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
SUGGESTIONS = 5
MOST_FACETS = 40


@dataclass(frozen=True)
class Catalogue:
    ids: Ids
    table: pl.DataFrame  # a row for each item, of any title and attributes
    listed: pl.Series | None  # every title that was given, also of items that the model lacks

    @classmethod
    def of(cls, ids: Ids, items: pl.DataFrame | None) -> Self:
        if items is None:
            return cls(ids, pl.DataFrame(), None)
        return cls(ids, aligned(items, ids).drop(ID), items.get_column(TITLE, default=None))

    @cached_property
    def titles(self) -> pl.Series | None:
        return self.table[TITLE].alias("title") if TITLE in self.table else None

    @cached_property
    def index(self) -> Titles:
        return Titles([] if self.titles is None else self.titles.to_list())

    def columns(self, items: Indices) -> dict[str, pl.Series]:
        """`item`, and `title` where there are titles."""
        named = {"item": self.ids.labels(), "title": self.titles}
        return {name: each[items] for name, each in named.items() if each is not None}

    def one(self, name: object) -> int:
        """The item with this id, or else with this title."""
        column = frames.as_listed(name, "item")
        if len(column) != 1:
            raise StarcastError("Name one item, by its id or its title.")
        (item,) = self.ids.numbers(column)
        if item == UNKNOWN and (item := self._titled(str(column[0]))[0]) == UNKNOWN:
            raise StarcastError(
                f"{quote(column[0])} has no ratings, so the model does not know it."
            )
        return int(item)

    def describe(self, name: object) -> str:
        item = self.one(name)
        return (self.titles is not None and self.titles[item]) or f"item {self.ids.text[item]}"

    def find(self, names: pl.Series, titled: bool = False) -> Indices:
        """Ids; or titles, if some name is no id and reads like one. Either may be UNKNOWN."""
        found, texts = self._found(names, titled, twins=False), names.cast(pl.String)
        if found is None:
            return self.ids.numbers(names)
        return np.array([found[text][0] for text in texts], np.int32)

    def search(self, typed: str, n: int, popularity: Floats) -> list[int]:
        """For a search box: the very title, then those with these words, or else like them."""
        (by_id,) = self.ids.numbers(pl.Series([typed.strip()]))
        holding = (
            self.index.holding(typed)
            if self.titles is not None
            else self.ids.text.str.starts_with(typed.strip()).arg_true().to_list()
        )
        found = self.index.matches(typed) + sorted(holding, key=lambda item: -popularity[item])
        found[3:3] = [by_id] * int(by_id != UNKNOWN)
        # An id whose ratings are all deleted must not show.
        keys = self.index.keys
        found = [item for item in found if popularity[item] or (keys and keys[item])]
        return list(dict.fromkeys(map(int, found)))[:n] or self.index.nearest(typed, n)

    def facets(self) -> dict[str, list[str]]:
        """The attributes that have few enough tags to choose from, with the commonest first."""
        facets = {}
        for column in traits(self.table):
            counts = {tag: len(items) for tag, items in self.holders(column).items()}
            if 1 < len(counts) <= MOST_FACETS and not as_numbers(self.table[column]).count():
                facets[column] = sorted(counts, key=lambda tag: (-counts[tag], tag))
        return facets

    def allowed(self, only: Source, exclude: Source, where: Where) -> Mask | None:
        """The items that pass the filters; None where there are none."""
        masks = [self._meeting(*condition) for condition in _conditions(where)]
        masks += [self._listed(only, "only")] if only is not None else []
        masks += [~self._listed(exclude, "exclude")] if exclude is not None else []
        return np.logical_and.reduce(masks) if masks else None

    def _reads_as_title(self, text: str) -> bool:
        is_words = re.search(r"[^\W\d]", text) and (self._has_plain_ids or " " in text)
        return bool(is_words or (not text.isdigit() and self.index.matches(text)))

    @cached_property
    def _has_plain_ids(self) -> bool:
        return bool(self.ids.text.str.contains(r"^\d+$").all())

    def _found(self, names: pl.Series, titled: bool, twins: bool) -> dict[str, list[int]] | None:
        """The items of each distinct name; None if they are all ids."""
        texts = names.cast(pl.String).unique(maintain_order=True)
        items = self.ids.numbers(texts)
        unknown = texts.filter(items == UNKNOWN)
        if not titled and (self.titles is None or not any(map(self._reads_as_title, unknown))):
            return None
        found = {}
        for text, item in zip(texts, items.tolist(), strict=True):
            matches = self.index.matches(text)
            if item != UNKNOWN and not titled and set(matches) - {item}:
                raise self._ambiguous(text, [item, *matches])
            is_id = not matches and (item != UNKNOWN or (text.isdigit() and not titled))
            found[text] = [item] if is_id else self._titled(text, twins)
        return found

    def _titled(self, title: str, twins: bool = False) -> list[int]:
        """One item or, with `twins`, all that have the very same title."""
        if self.titles is None or self.listed is None:
            raise StarcastError(
                f"There is no item {quote(title)}. The model has no titles, so name items by id, "
                f"such as {quote(self.ids.text[0])}, or train with --items."
            )
        found = self.index.matches(title)
        if len(found) > 1 and not (twins and self.titles.gather(found).n_unique() == 1):
            raise self._ambiguous(title, found)
        if found or self._all_titles.matches(title):
            return found or [UNKNOWN]
        near = self.index.nearest(title, SUGGESTIONS)
        nearest = f" The nearest: {self._named(near)}." * bool(near)
        raise StarcastError(f"No item has the id or title {quote(title)}.{nearest}")

    def _ambiguous(self, name: str, items: list[int]) -> StarcastError:
        named = self._named(items[: 2 * SUGGESTIONS])
        return StarcastError(
            f"{quote(name)} could be {named}. Say which, by its whole title or its id."
        )

    def _named(self, items: list[int]) -> str:
        return "; ".join(f"{self.index.titles[item]} [id {self.ids.text[item]}]" for item in items)

    @cached_property
    def _all_titles(self) -> Titles:
        return Titles([] if self.listed is None else self.listed.to_list())

    def _listed(self, source: Source, option: str) -> Mask:
        """Unknown ids are passed over, as a shop's stock may be newer than the model."""
        is_table = is_path(source) or frames.is_table(source)
        names = _names(source, option) if is_table else frames.as_listed(source, option)
        found = self._found(names, names.name == "title", twins=True)
        items = (
            self.ids.numbers(names) if found is None else np.array([*chain(*found.values())], int)
        )
        if len(items) > SUGGESTIONS and (items == UNKNOWN).all():
            raise StarcastError(
                f"The model knows none of the items in {option}. Write their ids as in the "
                f"training ratings, such as {quote(self.ids.text[0])}."
            )
        mask = np.zeros(len(self.ids), bool)
        mask[items[items != UNKNOWN]] = True
        return mask

    def _meeting(self, name: str, sign: str, value: str) -> Mask:
        columns = {column.lstrip(":"): column for column in traits(self.table)[::-1]}
        if not columns:
            raise StarcastError(
                "The model has no item attributes to filter by. Train with --items."
            )
        if (key := "_".join(re.findall(r"[^\W_]+", name.lower()))) not in columns:
            raise unknown_name("item attribute", name, columns)
        if sign in COMPARISONS:
            numbers, bound = as_numbers(self.table[columns[key]]), as_numbers(pl.Series([value]))[0]
            if bound is None or not numbers.count():
                raise StarcastError(f"{quote(name + sign + value)} compares what are not numbers.")
            return COMPARISONS[sign](numbers, bound).fill_null(False).to_numpy()
        holders, mask = self.holders(columns[key]), np.zeros(len(self.ids), bool)
        for tag in as_tags(pl.Series([value]))["tag"]:
            if tag not in holders:
                raise unknown_name(f"item whose {key} is", tag, holders)
            mask[holders[tag]] = True
        return mask if sign == "=" else ~mask

    def holders(self, column: str) -> dict[str, list[int]]:
        if column not in self._tags:
            self._tags[column] = dict(
                as_tags(self.table[column]).group_by("tag").agg("index").rows()
            )
        return self._tags[column]

    @cached_property
    def _tags(self) -> dict[str, dict[str, list[int]]]:
        return {}


def _names(source: Source, option: str) -> pl.Series:
    """A table's ids, or else its titles. Numbers may also stand side by side on one line."""
    table = Table.read_list(source, LISTED)
    cells = table.cells.drop("row")
    if table.file and not table.header and len(cells) == 1:
        words = " ".join(filter(None, cells.row(0))).split()
        if all(map(str.isdigit, words)):
            return pl.Series(words, dtype=pl.String)
    if "item" not in cells and "title" not in cells:
        raise StarcastError(f"The table for {option} has no item column. Name it 'item'.")
    return cells["item" if "item" in cells else "title"].drop_nulls()


def _conditions(where: Where) -> Iterable[tuple[str, str, str]]:
    if isinstance(where, Mapping):
        where = [
            f"{name}={'|'.join(frames.as_listed(value, name).cast(pl.String))}"
            for name, value in where.items()
        ]
    for text in [where] if isinstance(where, str) else where or ():
        parts = re.fullmatch(r"\s*(.+?)\s*(!=|>=|<=|==?|>|<)\s*([^\s=].*)", str(text))
        if not parts:
            raise StarcastError(
                f"{quote(text)} is no condition. Write genres=Comedy or year>=1990."
            )
        yield parts[1], parts[2].replace("==", "="), parts[3]
