"""The items as people name them: by id, by title, or by what they are."""

import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl

from starcast.data import frames
from starcast.data.attributes import ID, TITLE, aligned, as_numbers, as_tags, traits
from starcast.data.columns import LISTED
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.ratings import Indices, Mask
from starcast.data.sources import Source, is_path
from starcast.data.table import Table
from starcast.data.titles import Titles
from starcast.errors import StarcastError, quote, unknown_name

Where: TypeAlias = str | Iterable[str] | Mapping[str, Any] | None

COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
SUGGESTIONS = 5


@dataclass(frozen=True)
class Catalogue:
    ids: Ids
    table: pl.DataFrame  # a row for each item, of any title and attributes

    @classmethod
    def of(cls, ids: Ids, items: pl.DataFrame | None) -> Self:
        return cls(ids, pl.DataFrame() if items is None else aligned(items, ids).drop(ID))

    @cached_property
    def titles(self) -> pl.Series | None:
        return self.table[TITLE].alias("title") if TITLE in self.table else None

    @cached_property
    def index(self) -> Titles:
        return Titles([] if self.titles is None else self.titles.to_list())

    def columns(self, items: Indices) -> dict[str, pl.Series]:
        """`item`, and `title` where there are titles."""
        named = {"item": self.ids.labels(), "title": self.titles}
        return {name: each.gather(items) for name, each in named.items() if each is not None}

    def one(self, name: object) -> int:
        """The item with this id, or else with this title."""
        column = frames.as_listed(name, "item")
        if len(column) != 1:
            raise StarcastError("Name one item, by its id or its title.")
        (item,) = self.ids.numbers(column)
        return int(item) if item != UNKNOWN else self._titled(str(column[0]))

    def describe(self, name: object) -> str:
        item = self.one(name)
        return (self.titles is not None and self.titles[item]) or f"item {self.ids.text[item]}"

    def find(self, names: pl.Series, titled: bool = False) -> Indices:
        """Ids, which may be UNKNOWN; or titles, if some name is no id and reads like a title."""
        items, texts = self.ids.numbers(names), names.cast(pl.String)
        if not titled and (
            self.titles is None
            or not any(map(self._reads_as_title, texts.filter(items == UNKNOWN)))
        ):
            return items
        return np.array(
            [
                item if item != UNKNOWN and not self.index.matches(text) else self._titled(text)
                for item, text in zip(items, texts, strict=True)
            ],
            np.int32,
        )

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

    def _titled(self, title: str) -> int:
        if self.titles is None:
            raise StarcastError(
                f"There is no item {quote(title)}. The model has no titles, so name items by id, "
                f"such as {quote(self.ids.text[0])}, or train with --items."
            )
        found = self.index.matches(title)
        if len(found) == 1:
            return found[0]
        near = found[: 2 * SUGGESTIONS] or self.index.nearest(title, SUGGESTIONS)
        named = "; ".join(f"{self.titles[item]} [id {self.ids.text[item]}]" for item in near)
        if found:
            raise StarcastError(
                f"{quote(title)} could be {named}. Give its whole title, or its id."
            )
        raise StarcastError(
            f"No item has the id or title {quote(title)}." + f" The nearest: {named}." * bool(near)
        )

    def _listed(self, source: Source, option: str) -> Mask:
        """Unknown ids are passed over, as a shop's stock may be newer than the model."""
        if is_path(source) or frames.is_table(source):
            cells = Table.read_list(source, LISTED).cells
            role = "title" if "title" in cells and "item" not in cells else "item"
            if role not in cells:
                raise StarcastError(f"The table for {option} has no item column. Name it 'item'.")
            items = self.find(cells[role].drop_nulls(), titled=role == "title")
        else:
            items = self.find(frames.as_listed(source, option))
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
        holders, mask = self._holders(columns[key]), np.zeros(len(self.ids), bool)
        for tag in as_tags(pl.Series([value]))["tag"]:
            if tag not in holders:
                raise unknown_name(f"item whose {key} is", tag, holders)
            mask[holders[tag]] = True
        return mask if sign == "=" else ~mask

    def _holders(self, column: str) -> dict[str, list[int]]:
        if column not in self._tags:
            self._tags[column] = dict(
                as_tags(self.table[column]).group_by("tag").agg("index").rows()
            )
        return self._tags[column]

    @cached_property
    def _tags(self) -> dict[str, dict[str, list[int]]]:
        return {}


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
