"""What some users have done and undone, in a model's numbers for the items."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from starcast.data.arrays import Indices
from starcast.data.deletions import Deletions
from starcast.data.events import numbered_events
from starcast.data.history import History
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.ratings import Ratings, Scale


@dataclass(frozen=True)
class Record:
    users: Ids
    ratings: Ratings
    events: Ratings | None = None
    deletions: Deletions | None = None

    @classmethod
    def of(cls, history: History, items: Ids, scale: Scale) -> Self:
        users, table = Ids(history.users.cast(pl.String)), history.ratings
        table = pl.DataFrame(schema=History.RATINGS) if table is None else table
        ratings = Ratings(
            users.numbers(table["user"]),
            items.numbers(table["item"]),
            table["rating"].to_numpy().astype(np.float32),
            len(users),
            len(items),
            scale,
            table["timestamp"].to_numpy().astype(float) if "timestamp" in table else None,
        )
        order = ratings.pair_codes().argsort(kind="stable")
        events = (
            None
            if history.events is None
            else numbered_events(history.events, users, items, apart=True)
        )
        usable = (ratings.items != UNKNOWN) & (
            ratings.values == ratings.values.clip(scale.low, scale.high)
        )
        known = ratings[order[usable[order]]]
        deleted = history.deletions
        deletions = None if deleted is None else Deletions.of(deleted, users, items)
        return cls(users, known, events, deletions)

    def sparing(self, older: Ratings, users: Indices, of_pairs: bool = True) -> Ratings:
        """Less what is deleted. `users` has this record's number for each of `older`'s."""
        if self.deletions is None:
            return older
        items = older.items if of_pairs else None
        return older[~self.deletions.cover(users[older.users], items, older.trusted_times())]
