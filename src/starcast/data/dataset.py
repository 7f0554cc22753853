"""All that a model trains on: the interactions, and tables of the users' and items' attributes."""

from collections.abc import Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from starcast.data.deletions import Deletions
from starcast.data.events import EventWeights, ends_of_pairs
from starcast.data.features import (
    AVAILABLE,
    ID,
    TITLE,
    FeatureEncoder,
    aligned,
    attribute_names,
    upsert,
    vector_names,
)
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.interactions import Interactions
from starcast.data.ratings import Ratings, SideFeatures
from starcast.data.workers import ProcessGroup
from starcast.errors import StarcastError

type Encoders = dict[str, FeatureEncoder]  # of "users" and of "items"

NO_IDS = pl.Series(dtype=pl.String)
MAX_GATHERED_USERS = 2**20  # from whose attributes the workers fit an encoder


class StorePosition(NamedTuple):
    """How far a server's database has been read."""

    store: int
    revision: int


@dataclass(frozen=True)
class Dataset:
    interactions: Interactions
    # "users" and "items", and "labels": the items as found beside the ratings, for lists alone.
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    position: StorePosition | None = None

    def merged(self, newer: Self, event_weights: EventWeights | None = None) -> Self:
        """With newer rows, which may repeat these: a full export counts nothing twice."""
        interactions = self.interactions.merged(newer.interactions, event_weights)
        new_deletions = newer.interactions.deletions.since(self.interactions.deletions)
        tables = self._tables_without(new_deletions)
        for name, table in newer._tables_without(self.interactions.deletions).items():
            tables[name] = upsert(tables.get(name, table.clear()), table)
        return type(self)(interactions, tables, newer.position or self.position)

    def without(self, deletions: Deletions) -> Self:
        log, tables = self.interactions.without(deletions), self._tables_without(deletions)
        return replace(self, interactions=log, tables=tables)

    def item_table(self) -> pl.DataFrame | None:
        """All that is known of the items."""
        labels, items = self.tables.get("labels"), self.tables.get("items")
        if labels is None or items is None:
            return labels if items is None else items
        return upsert(labels, items)

    def catalogue_ids(self) -> Ids:
        """The numbered items, and then the others of the item table."""
        items, table = self.interactions.items, self.item_table()
        if table is None:
            return items
        return items.extended(table[ID].filter(items.keep_type(table[ID])))

    def side_information(self, uses: Set[str] | None = None) -> dict[str, pl.DataFrame]:
        """The attributes and events that can predict ratings, or those that a model `uses`."""
        tables = {name: self.tables.get(name) for name in ("items", "users")}
        log = self.interactions
        tables["events"] = None if log.events is None else log.events.table
        if tables["items"] is not None:
            for_lists = AVAILABLE, *vector_names(tables["items"])
            tables["items"] = tables["items"].drop(*for_lists, strict=False)
        return {
            name: table.drop(TITLE, strict=False)
            for name, table in tables.items()
            if table is not None and attribute_names(table)
            if len(table) or log.group.size > 1  # another worker's then has rows
            if uses is None or name in uses
        }

    def with_cold_start_ids(self, uses: Set[str]) -> Self:
        """With the users and items that have no ratings, but attributes or events to go by."""
        interactions, group = self.interactions, self.interactions.group
        for name, table in self.side_information(uses).items():
            if name == "events":
                interactions = interactions.extended(table["user"], _of_group(table["item"], group))
            elif name == "users":
                interactions = interactions.extended(table[ID], NO_IDS)
            else:
                interactions = interactions.extended(NO_IDS, table[ID])
        return replace(self, interactions=interactions)

    def with_sorted_users(self) -> Self:
        """Numbered in the order of their ids, which is the same for any number of workers."""
        log = self.interactions
        if log.users.text.is_sorted():
            return self
        users = replace(log.users, text=log.users.text.sort())
        return replace(self, interactions=log.renumbered(users, log.items))

    def encoders(self, uses: Set[str]) -> Encoders:
        ratings = self.interactions.ratings
        is_rated = {"users": ratings.user_counts > 0, "items": ratings.total_item_counts() > 0}
        tables = self._aligned(uses)
        if "users" in tables and ratings.group.size > 1:
            own, n_users = ratings.group.place(ratings.n_users)
            step = n_users // MAX_GATHERED_USERS + 1
            sample = slice(-own.start % step, None, step)
            tables["users"] = ratings.group.concatenate_frames(tables["users"][sample])
            is_rated["users"] = ratings.group.concatenate(is_rated["users"][sample])
        return {name: FeatureEncoder.fit(table, is_rated[name]) for name, table in tables.items()}

    def ratings_with_features(self, uses: Set[str], encoders: Encoders) -> Ratings:
        tables, ratings = self._aligned(uses), self.interactions.ratings
        attributes = {name: encoder.encode(tables[name]) for name, encoder in encoders.items()}
        events = self.interactions.event_strengths() if "events" in uses else None
        if events is not None:
            is_unrated = ~np.isin(events.pair_codes(), ratings.pair_codes())
            events = events[is_unrated & ends_of_pairs(events)].in_group(ratings.group)
        return replace(ratings, features=SideFeatures(**attributes, events=events))

    def check_ids(self, rated: Interactions, is_update: bool = False) -> None:
        """A table that shares no id with the ratings has its ids in another form.

        In an update, a small one may well hold only new ids.
        """

        group = self.interactions.group

        def check(name: str, role: str, column: pl.Series, ids: Ids) -> None:
            plausibly_new = max(len(ids) // 2, 10) if is_update else 0
            has_many = group.any(column.n_unique() > plausibly_new)
            if has_many and not group.any((ids.numbers(column) != UNKNOWN).any()):
                raise StarcastError(
                    f"The table of {name} has none of the rated {role}s. "
                    f"Its {role} ids must be written as they are in the ratings."
                )

        if not rated.ratings and rated.events:
            rated = rated.extended(rated.events.table["user"], rated.events.table["item"])
        for role, ids in (("item", rated.items), ("user", rated.users)):
            if f"{role}s" in self.tables:
                check(f"{role}s", role, self.tables[f"{role}s"][ID], ids)
        if (events := self.interactions.events) is not None:
            check("events", "item", events.table["item"], rated.items)

    def _aligned(self, uses: Set[str]) -> dict[str, pl.DataFrame]:
        ids = {"users": self.interactions.users, "items": self.interactions.items}
        tables = self.side_information(uses & ids.keys())
        return {name: aligned(table, ids[name]) for name, table in tables.items()}

    def _tables_without(self, deletions: Deletions) -> dict[str, pl.DataFrame]:
        tables = dict(self.tables)
        if deletions and "users" in tables:
            tables["users"] = tables["users"].filter(~deletions.cover_users(tables["users"][ID]))
        return tables


def _of_group(ids: pl.Series, group: ProcessGroup) -> pl.Series:
    return group.concatenate_frames(ids.unique())


def same_tables(one: dict[str, pl.DataFrame], other: dict[str, pl.DataFrame]) -> bool:
    return one.keys() == other.keys() and all(one[name].equals(other[name]) for name in one)
