"""What comes beside the ratings: attributes of items and users, and events. It keeps their ids."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
import polars as pl

from starcast.data.attributes import ID, TITLE, Vocabulary, aligned, read_attributes, traits
from starcast.data.events import EventWeights, merged_events, numbered_events, read_events
from starcast.data.ids import UNKNOWN
from starcast.data.interactions import Interactions
from starcast.data.ratings import Ratings, SideFeatures
from starcast.errors import StarcastError
from starcast.io.datasets.public import located
from starcast.io.sources import Source, is_path
from starcast.io.tabular.archives import holds

Vocabularies: TypeAlias = dict[str, Vocabulary]  # of "users" and of "items"


@dataclass(frozen=True)
class Extras:
    items: pl.DataFrame | None = None
    users: pl.DataFrame | None = None
    events: pl.DataFrame | None = None  # user, item, weight, timestamp
    labels: pl.DataFrame | None = None  # items, as found beside the ratings: for lists alone

    @classmethod
    def read(cls, items: Source, users: Source, events: Source) -> Self:
        return cls(
            None if items is None else read_attributes(items, "item"),
            None if users is None else read_attributes(users, "user"),
            None if events is None else read_events(events),
        )

    def with_labels(self, dataset: Interactions) -> Self:
        """With the items of the folder or zip that the ratings came from, unless some are given."""
        source = dataset.reading.given if dataset.reading else None
        if self.items is not None or not source or not is_path(source) or source.query:
            return self
        path = located(source.source)
        return replace(self, labels=read_attributes(path, "item")) if holds(path, "items") else self

    def described(self) -> pl.DataFrame | None:
        """All that is known of the items."""
        return Extras(self.labels).overlaid(Extras(self.items)).items

    def check_ids(self, dataset: Interactions, only_large: bool = False) -> None:
        """A table that shares no id with the ratings has its ids in another form.

        In an update, a small one may well hold only newcomers.
        """
        listed = [
            ("items", "item", self.items, ID, dataset.items),
            ("users", "user", self.users, ID, dataset.users),
            ("events", "item", self.events, "item", dataset.items),
        ]
        for name, role, table, column, ids in listed:
            if table is None or table[column].n_unique() <= only_large * max(len(ids) // 2, 10):
                continue
            if (ids.numbers(table[column]) == UNKNOWN).all():
                raise StarcastError(
                    f"The table of {name} has none of the rated {role}s. "
                    f"Its {role} ids must be written as they are in the ratings."
                )

    def tables(self) -> dict[str, pl.DataFrame]:
        return {name: table for name, table in vars(self).items() if table is not None}

    def evidence(self) -> list[str]:
        """The names of the tables that hold more than titles."""
        tables = replace(self, labels=None).tables()
        return [name for name, table in tables.items() if len(table) and traits(table)]

    def kinds(self) -> set[tuple[str, str]]:
        return {
            (name, column) for name in self.evidence() for column in traits(self.tables()[name])
        }

    def same_as(self, other: Self) -> bool:
        mine, theirs = self.tables(), other.tables()
        return mine.keys() == theirs.keys() and all(
            mine[name].equals(theirs[name]) for name in mine
        )

    def within(self, names: Iterable[str]) -> Self:
        """The evidence in these tables, without titles."""
        tables, names = self.tables(), set(names).intersection(self.evidence())
        return type(self)(**{name: tables[name].drop(TITLE, strict=False) for name in names})

    def overlaid(self, newer: Self, event_weights: EventWeights | None = None) -> Self:
        """With newer rows, which may repeat these: a full export counts nothing twice."""
        tables = self.tables()
        for name, table in newer.tables().items():
            older = tables.get(name, table.clear())
            if name == "events":
                tables[name] = merged_events(older, table, event_weights)
            else:
                both = pl.concat([older, table], how="diagonal")
                tables[name] = both.group_by(ID, maintain_order=True).agg(
                    pl.all().drop_nulls().last()
                )
        return replace(self, **tables)

    def widen(self, dataset: Interactions) -> Interactions:
        """With the users and items that have attributes or events, but no ratings."""
        users, items, tables = dataset.users, dataset.items, self.tables()
        for name in self.evidence():
            table = tables[name]
            users = (
                users
                if name == "items"
                else users.extended(table[ID if name == "users" else "user"])
            )
            items = (
                items
                if name == "users"
                else items.extended(table[ID if name == "items" else "item"])
            )
        ratings = replace(dataset.ratings, n_users=len(users), n_items=len(items))
        return replace(dataset, users=users, items=items, ratings=ratings)

    def vocabularies(self, dataset: Interactions) -> Vocabularies:
        rated = {"users": dataset.ratings.user_counts > 0, "items": dataset.ratings.item_counts > 0}
        tables = self._aligned(dataset)
        return {name: Vocabulary.of(table, rated[name]) for name, table in tables.items()}

    def in_context(self, dataset: Interactions, vocabularies: Vocabularies) -> Ratings:
        """The ratings of a widened set, with all of this in numbers."""
        tables = self._aligned(dataset)
        attributes = {name: words.encode(tables[name]) for name, words in vocabularies.items()}
        events = None
        if "events" in self.evidence():
            events = numbered_events(self.tables()["events"], dataset.users, dataset.items)
            events = events[~np.isin(events.pair_codes(), dataset.ratings.pair_codes())]
        context = SideFeatures(attributes.get("users"), attributes.get("items"), events)
        return replace(dataset.ratings, features=context)

    def _aligned(self, dataset: Interactions) -> dict[str, pl.DataFrame]:
        ids, tables = {"users": dataset.users, "items": dataset.items}, self.tables()
        return {name: aligned(tables[name], ids[name]) for name in self.evidence() if name in ids}
