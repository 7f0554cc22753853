"""The log of all that people have done: ratings, events and deletions, under the callers' ids.

Training data, an update, a server's database and a query's history are each one `Interactions`,
and `Interactions.merged` is the one way in which they are joined.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import polars as pl

from starcast.data.arrays import Floats, Indices, Mask, slices
from starcast.data.deletions import Deletions
from starcast.data.events import Events, EventStatistics, EventWeights, ends_of_pairs, strengths
from starcast.data.histories import Histories
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.matrix import COUNT_CHUNK
from starcast.data.merge import latest_of_each_pair, merge_ratings
from starcast.data.packed import unpacked
from starcast.data.ratings import DAY, NO_TIMES, Ratings, Scale, trusted
from starcast.data.workers import ProcessGroup

# What a column's timestamps count: seconds since 1970 or since a start of their own, or only steps.
Clock = Literal["calendar", "relative", "counter"]

HORIZON = 365 * DAY  # a time further ahead needs no remembering: it stays in the future


@dataclass(frozen=True)
class Reading:
    """What the reader understood of a source, and what it left out."""

    path: Path | None
    has_header: bool
    columns: dict[str, str]
    repeats: int = 0
    empty: int = 0
    marked: int = 0  # ratings that hold the marker for "not rated"


@dataclass(frozen=True)
class Interactions:
    users: Ids
    items: Ids
    ratings: Ratings  # numbered by `users` and `items`
    events: Events | None = None
    deletions: Deletions = field(default_factory=Deletions)
    # Timestamps that were in the future when they were first read, as local times read as UTC are.
    # They stay untrusted once they have passed, or an old export would beat a later deletion.
    future_times: Floats = field(default_factory=NO_TIMES.copy)
    clocks: dict[str, Clock] = field(default_factory=dict)  # of the "ratings" and the "events"
    is_live: bool = False  # a server or a query was given it, so no earlier deletion covers it
    reading: Reading | None = None

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[Any]] = ()) -> Self:
        """From user, item, rating and time, which need no checking."""
        of_users, of_items, values, times = zip(*rows, strict=True) if rows else [()] * 4
        user_ids, user_numbers = Ids.in_order(of_users)
        item_ids, item_numbers = Ids.in_order(of_items)
        stars = np.array(values, np.float32)
        shape = len(user_ids), len(item_ids)
        columns = user_numbers, item_numbers, stars
        ratings = Ratings(*columns, *shape, Scale.of(stars), np.array(times, float))
        return cls(user_ids, item_ids, latest_of_each_pair(ratings))

    def merged(
        self, newer: Self, event_weights: EventWeights | None = None, now: float | None = None
    ) -> Self:
        """This log with a newer one's changes. Known ids keep their numbers.

        1. The newer deletions remove the rows here that they cover.
        2. The deletions here keep out the newer rows that they cover, unless those are live.
        3. Of a pair's ratings, the later counts: see `merge.py`, also for `now`.
        4. Events add up, but for repeats of rows that are here: see `Events.merged`.
        """
        deletions = newer.deletions.since(self.deletions)
        older = self.without(deletions)
        if not newer.is_live:
            newer = newer.without(self.deletions)
        older = older.extended(*newer.rated_ids())
        new_ratings = newer.renumbered(older.users, older.items).ratings
        events = older.events or newer.events
        if older.events and newer.events:
            events = older.events.merged(newer.events, event_weights)
        return replace(
            older,
            ratings=merge_ratings(older.ratings, new_ratings, newer.is_live, now),
            events=events,
            deletions=self.deletions.merged(deletions),
            clocks=newer.clocks | self.clocks,
        )

    def clock(self, kind: str) -> Clock | None:
        """The clock on which to read later "ratings" or "events"."""
        other = next(iter(self.clocks.values()), None)
        return self.clocks.get(kind, "relative" if other == "counter" else other)

    def without(self, deletions: Deletions) -> Self:
        """Without the ratings and events that these cover."""
        if not deletions:
            return self
        is_deleted = deletions.cover_ratings(self.ratings, self.users, self.items)
        ratings = self.ratings[~is_deleted] if is_deleted.any() else self.ratings
        events = self.events
        if events:
            times = trusted(events.times, self.future_times)
            is_deleted = deletions.cover_users(events.table["user"], times)
            events = events[~is_deleted] if is_deleted.any() else events
        return replace(self, ratings=ratings, events=events)

    def with_future_times(self, *known: Floats) -> Self:
        """With `future_times`: its own timestamps that are in the future, and `known` ones."""
        now, found = time.time(), [self.future_times, *known]
        for times in (self.ratings.times, self.events.times if self.events else None):
            if times is None:
                continue
            for chunk in slices(len(times), COUNT_CHUNK):
                some = times[chunk]
                found.append(some[(some > now) & (some < now + HORIZON)])
        future_times = np.unique(np.concatenate(found))
        ratings = self.ratings.with_future_times(future_times)
        return replace(self, ratings=ratings, future_times=future_times)

    def of_users(self, users: Ids) -> Self:
        """The part that is about these users, who are numbered as they are there."""
        ratings = self.ratings.of_users(self.users.numbers(users.text))
        events = self.events.of_users(users.text) if self.events else None
        return replace(self, users=users, ratings=ratings, events=events)

    def extended(self, users: pl.Series, items: pl.Series) -> Self:
        """With any of these ids that are new, so that no number changes."""
        user_ids, item_ids = self.users.extended(users), self.items.extended(items)
        if user_ids is self.users and item_ids is self.items:
            return self
        ratings = replace(self.ratings, n_users=len(user_ids), n_items=len(item_ids))
        return replace(self, users=user_ids, items=item_ids, ratings=ratings)

    def with_items(self, items: Ids) -> Self:
        """Under ids that start with its own."""
        if len(items) == len(self.items):
            return self
        return replace(self, items=items, ratings=replace(self.ratings, n_items=len(items)))

    def renumbered(self, users: Ids, items: Ids) -> Self:
        """Under other ids' numbers, less the ratings of a user or an item that is unknown there."""
        if users is self.users and items is self.items:
            return self
        of_users, of_items = self.pairs_in(users, items)
        shape: dict[str, Any] = {"n_users": len(users), "n_items": len(items)}
        ratings = replace(self.ratings, users=of_users, items=of_items, **shape)
        ratings = ratings[(of_users != UNKNOWN) & (of_items != UNKNOWN)]
        ratings = ratings[ratings.pair_codes().argsort(kind="stable")]
        return replace(self, users=users, items=items, ratings=ratings)

    def pairs_in(self, users: Ids, items: Ids) -> tuple[Indices, Indices]:
        """Each rating's user and item, as other ids number them."""
        of_users, of_items = users.numbers(self.users.text), items.numbers(self.items.text)
        return of_users[self.ratings.users], of_items[self.ratings.items]

    def rated_ids(self) -> tuple[pl.Series, pl.Series]:
        """The users and the items that have ratings."""
        users = self.users.text[self.ratings.user_counts.nonzero()[0]]
        return users, self.items.text[self.ratings.item_counts.nonzero()[0]]

    def tidied(self) -> Self:
        """Numbered as if it had just been read, and so without the ids that have no ratings."""
        users, items = self.rated_ids()
        log = replace(self, events=self.events and Events(self.events.table))
        return log.renumbered(
            replace(self.users, text=users.sort()), replace(self.items, text=items.sort())
        )

    def with_times(self) -> Self:
        """With −∞ for ratings that have no times, so that a merge keeps those of newer ones."""
        if self.ratings.times is not None:
            return self
        return replace(
            self, ratings=replace(self.ratings, times=np.full(len(self.ratings), -np.inf))
        )

    def with_scale(self, scale: Scale | None) -> Self:
        """By default, that of the lowest and highest rating."""
        ratings = replace(self.ratings, scale=scale or Scale.of(self.ratings.values))
        return replace(self, ratings=ratings)

    def __getitem__(self, keep: Mask) -> Self:
        """Some of the ratings, as if no others had been read: ids and scale are theirs alone."""
        ratings = self.ratings[keep]
        is_user, is_item = ratings.user_counts > 0, ratings.item_counts > 0
        ratings = replace(
            ratings,
            users=(is_user.cumsum(dtype=np.int32) - 1)[ratings.users],
            items=(is_item.cumsum(dtype=np.int32) - 1)[ratings.items],
            n_users=int(is_user.sum()),
            n_items=int(is_item.sum()),
        )
        users, items = self.users[is_user.nonzero()[0]], self.items[is_item.nonzero()[0]]
        return type(self)(users, items, ratings, clocks=self.clocks).with_scale(None)

    @cached_property
    def all_users(self) -> Ids:
        """`users`, and then those who have only events."""
        if self.events is None:
            return self.users
        names = self.events.user_ids
        return self.users.extended(self.events.table["user"] if names is None else names)

    @property
    def group(self) -> ProcessGroup:
        """The workers, if this is a shard."""
        return self.ratings.group

    @property
    def has_events(self) -> bool:
        """A shard has a table of events, though it may be empty, if any worker has some."""
        return bool(self.events) or (self.group.size > 1 and self.events is not None)

    @cached_property
    def event_statistics(self) -> EventStatistics:
        stored = None if self.events is None else self.events.statistics
        if stored and stored.n_items == len(self.items):
            return stored
        totals, median_total = self.event_totals(), None
        if totals is not None:
            median_total = self.group.quantile(totals.values[ends_of_pairs(totals)], 0.5)
        return EventStatistics(*self._types_and_median_weight, median_total, len(self.items))

    @cached_property
    def _types_and_median_weight(self) -> tuple[Ids, float | None]:
        if self.events is None:
            return Ids(pl.Series("type", dtype=pl.String)), None
        table, group = self.events.table, self.group
        types = group.concatenate_frames(table["type"].drop_nulls().unique()).unique().sort()
        return Ids(types), group.quantile(table["weight"].drop_nulls().to_numpy(), 0.5)

    def event_totals(self) -> Histories | None:
        """Of `all_users`: see `Events.histories`."""
        if self.events is None or not self.has_events:
            return None
        return self.events.histories(self.all_users, self.items, *self._types_and_median_weight)

    def event_strengths(self) -> Histories | None:
        median_total = self.event_statistics.median_total
        totals = self.event_totals()
        return None if totals is None else strengths(totals, median_total or 1.0)

    def table(self) -> pl.DataFrame:
        """The ratings: `user, item, rating` and any `timestamp`. Without any, the events."""
        ratings = unpacked(self.ratings)
        if self.events and not ratings:
            return self._event_table(self.events.table)
        columns = {
            "user": self.users.labels().gather(ratings.users),
            "item": self.items.labels().gather(ratings.items),
            "rating": _whole_as_integers(ratings.values),
        }
        if ratings.times is not None:
            columns["timestamp"] = _whole_as_integers(ratings.times)
        return pl.DataFrame(columns)

    def _event_table(self, table: pl.DataFrame) -> pl.DataFrame:
        columns = {column.name: column for column in table if column.count()}
        for name, column in columns.items():
            if name in ("user", "item"):
                is_integer = (self.users if name == "user" else self.items).integer
                columns[name] = column.cast(pl.Int64) if is_integer else column
            elif column.dtype.is_float() and not column.has_nulls():
                columns[name] = _whole_as_integers(column.to_numpy())
        return pl.DataFrame(columns)


def _whole_as_integers(values: Floats) -> pl.Series:
    """So that 4 is written as it was read."""
    are_whole = (values % 1 == 0).all() and abs(values).max(initial=0) < 1e15
    return pl.Series(values).cast(pl.Int64) if are_whole else pl.Series(values)
