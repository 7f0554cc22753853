"""What comes beside the ratings: attributes of items and users, and events. It keeps their ids."""

from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
import polars as pl

from starcast.data.attributes import ID, TITLE, Vocabulary, aligned, read_attributes, traits
from starcast.data.columns import EVENTS
from starcast.data.dataset import Dataset
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.ratings import Context, Ratings, Scale
from starcast.data.table import Source, Table
from starcast.errors import StarcastError

STRONGEST = 3.0  # an event of the median weight has the strength 1

Vocabularies: TypeAlias = dict[str, Vocabulary]  # of "users" and of "items"


@dataclass(frozen=True)
class Extras:
    items: pl.DataFrame | None = None
    users: pl.DataFrame | None = None
    events: pl.DataFrame | None = None  # user, item, weight, timestamp

    @classmethod
    def read(cls, items: Source, users: Source, events: Source) -> Self:
        return cls(
            None if items is None else read_attributes(items, "item"),
            None if users is None else read_attributes(users, "user"),
            None if events is None else _read_events(events),
        )

    def check_ids(self, dataset: Dataset, only_large: bool = False) -> None:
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
        return [name for name, table in self.tables().items() if len(table) and traits(table)]

    def kinds(self) -> set[tuple[str, str]]:
        return {
            (name, column) for name in self.evidence() for column in traits(self.tables()[name])
        }

    def same_as(self, other: Self) -> bool:
        mine, theirs = self.tables(), other.tables()
        return mine.keys() == theirs.keys() and all(
            mine[name].equals(theirs[name]) for name in mine
        )

    def without_titles(self) -> Self:
        tables = self.tables()
        return type(self)(
            **{name: tables[name].drop(TITLE, strict=False) for name in self.evidence()}
        )

    def titles_alone(self) -> Self:
        has_titles = self.items is not None and TITLE in self.items
        return type(self)(
            self.items.select(ID, TITLE) if self.items is not None and has_titles else None
        )

    def titles(self, items: Ids) -> pl.Series | None:
        if self.items is None or TITLE not in self.items:
            return None
        return aligned(self.items.select(ID, TITLE), items)[TITLE].alias("title")

    def overlaid(self, newer: Self) -> Self:
        """With newer rows, which may repeat these: a full export counts nothing twice."""
        tables = self.tables()
        for name, table in newer.tables().items():
            older = tables.get(name, table.clear())
            if name == "events":
                tables[name] = _merged_events(older, table)
            else:
                both = pl.concat([older, table], how="diagonal")
                tables[name] = both.group_by(ID, maintain_order=True).agg(
                    pl.all().drop_nulls().last()
                )
        return replace(self, **tables)

    def widen(self, dataset: Dataset) -> Dataset:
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

    def vocabularies(self, dataset: Dataset) -> Vocabularies:
        rated = {"users": dataset.ratings.user_counts > 0, "items": dataset.ratings.item_counts > 0}
        tables = self._aligned(dataset)
        return {name: Vocabulary.of(table, rated[name]) for name, table in tables.items()}

    def in_context(self, dataset: Dataset, vocabularies: Vocabularies) -> Ratings:
        """The ratings of a widened set, with all of this in numbers."""
        tables = self._aligned(dataset)
        attributes = {name: words.encode(tables[name]) for name, words in vocabularies.items()}
        events = (
            _numbered(self.tables()["events"], dataset) if "events" in self.evidence() else None
        )
        context = Context(attributes.get("users"), attributes.get("items"), events)
        return replace(dataset.ratings, context=context)

    def _aligned(self, dataset: Dataset) -> dict[str, pl.DataFrame]:
        ids, tables = {"users": dataset.users, "items": dataset.items}, self.tables()
        return {name: aligned(tables[name], ids[name]) for name in self.evidence() if name in ids}


def _read_events(source: Source) -> pl.DataFrame:
    table = Table.read(source, EVENTS).with_time_last()
    events = pl.DataFrame([table.ids(role).cast(pl.String) for role in ("user", "item")])
    weights = (
        table.numbers("weight")
        if "weight" in table.cells
        else pl.Series([None] * len(events), dtype=pl.Float64)
    )
    if "weight" in table.cells:
        table.refuse(weights < 0, "weight", "is below 0. A weight is a count or a duration")
    return events.with_columns(weight=weights, timestamp=table.optional_times())


def _merged_events(older: pl.DataFrame, newer: pl.DataFrame) -> pl.DataFrame:
    """A row that both have counts once. A pair's rows without times may be running totals, so only
    those of one table count: the one where they weigh more."""
    nth = pl.int_range(pl.len()).over(older.columns)
    both = pl.concat([t.with_columns(nth=nth, is_new=t is newer) for t in (older, newer)])
    untimed = pl.col("timestamp").is_null()
    weight = pl.col("weight").fill_null(1) * untimed
    lead = pl.when("is_new").then(weight).otherwise(-weight).sum().over("user", "item")
    both = both.filter(~untimed | (pl.col("is_new") == (lead > 0)))
    return both.unique([*older.columns, "nth"], keep="first", maintain_order=True).select(
        older.columns
    )


def _numbered(events: pl.DataFrame, dataset: Dataset) -> Ratings:
    """A strength for each pair, from its summed weights. A rating outranks a pair's events."""
    users, items = dataset.users.numbers(events["user"]), dataset.items.numbers(events["item"])
    weights = events["weight"].fill_null(events["weight"].median() or 1.0).to_numpy()
    pairs, places = np.unique(
        users.astype(np.int64) * len(dataset.items) + items, return_inverse=True
    )
    sums = np.bincount(places, weights)
    kept = (sums > 0) & ~np.isin(pairs, dataset.ratings.pair_codes())
    strengths = np.log2(1 + sums[kept] / np.median(sums[kept])) if kept.any() else sums[kept]
    users, items = np.array(np.divmod(pairs[kept], len(dataset.items)), np.int32)
    values = strengths.clip(max=STRONGEST).astype(np.float32)
    return Ratings(
        users, items, values, len(dataset.users), len(dataset.items), Scale(0, STRONGEST)
    )
