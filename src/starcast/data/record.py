"""What some users have done and undone, in a model's numbers for the items."""

import time
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from starcast.data.events import numbered_events
from starcast.data.history import History
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.ratings import Floats, Indices, Mask, Ratings, Scale


@dataclass(frozen=True)
class Deletions:
    """A deletion covers an entry, unless the entry's time shows that it was made since."""

    erasures: Floats  # when each user was deleted whole, or −∞; a last one is for UNKNOWN
    pairs: pl.DataFrame  # user, item, and when deleted

    @classmethod
    def of(cls, history: History, users: Ids, items: Ids) -> Self | None:
        if history.deletions is None:
            return None
        rows = history.deletions
        whole, owners = rows["item"].is_null().to_numpy(), users.numbers(rows["user"])
        erasures = np.full(len(users) + 1, -np.inf)
        erasures[owners[whole]], erasures[UNKNOWN] = rows["timestamp"].to_numpy()[whole], -np.inf
        pairs = rows.with_columns(user=owners, item=items.numbers(rows["item"].fill_null("")))
        return cls(erasures, pairs.filter(pl.min_horizontal("user", "item") != UNKNOWN))

    def cover(self, users: Indices, items: Indices | None, times: Floats | None) -> Mask:
        """Without items, as for events, only a whole user's deletion counts."""
        limits = self.erasures[users]
        if items is not None and len(self.pairs):
            at = np.isin(users, self.pairs["user"].to_numpy()).nonzero()[0]
            asked = pl.DataFrame({"user": users[at], "item": items[at]})
            found = asked.join(self.pairs, ["user", "item"], "left", maintain_order="left")
            limits[at] = found["timestamp"].fill_null(pl.Series(limits[at])).to_numpy()
        since = False if times is None else (times > limits) & (times <= time.time())
        return np.isfinite(limits) & np.logical_not(since)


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
        return cls(users, known, events, Deletions.of(history, users, items))

    def sparing(self, older: Ratings, users: Indices, of_pairs: bool = True) -> Ratings:
        """Less what is deleted. `users` has this record's number for each of `older`'s."""
        if self.deletions is None:
            return older
        items = older.items if of_pairs else None
        return older[~self.deletions.cover(users[older.users], items, older.times)]
