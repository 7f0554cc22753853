"""Everything that users have met, in training and since. It gives the ranker its trails."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from starcast.data.arrays import Indices
from starcast.data.events import numbered_events
from starcast.data.levels import Levels
from starcast.data.ratings import Ratings
from starcast.data.record import Record
from starcast.ranking.trails import timed, trails
from starcast.recommender.model_file import Trained


@dataclass(frozen=True)
class Records:
    levels: Levels
    trained: Record  # its users are the model's, and then those that have only events
    newer: Record | None = None

    @classmethod
    def of(cls, trained: Trained) -> Self:
        dataset, table = trained.dataset, trained.extras.events
        users = dataset.users if table is None else dataset.users.extended(table["user"])
        events = (
            None
            if table is None
            else numbered_events(table, users, dataset.items, premature=trained.premature)
        )
        ratings = replace(dataset.ratings, n_users=len(users))
        return cls(trained.levels, Record(users, ratings, events))

    def everyone(self) -> Ratings:
        """The trails of the training data."""
        return trails(self.trained.ratings, self.trained.events, self.levels)

    def of_users(self, ids: pl.Series, now: float) -> tuple[Ratings, Ratings]:
        """These users' ratings and trails. What is newer and has no time has happened `now`."""
        ratings, events = _of_users(self.trained, self.trained.users.numbers(ids))
        if newer := self.newer:
            rated, viewed = _of_users(newer, users := newer.users.numbers(ids))
            ratings = _joined(newer.sparing(ratings, users), rated, now)
            events = events and newer.sparing(events, users, of_pairs=False)
            events = _joined(events or viewed[np.zeros(0, int)], viewed, now) if viewed else events
        return ratings, trails(ratings, events, self.levels)


def _of_users(record: Record, users: Indices) -> tuple[Ratings, Ratings | None]:
    return record.ratings.of_users(users), record.events.of_users(users) if record.events else None


def _joined(older: Ratings, newer: Ratings, now: float) -> Ratings:
    newer = newer[older.lacks_stored(newer)]
    if not len(newer):
        return older
    times = (
        np.full(len(newer), now) if newer.times is None else np.nan_to_num(newer.times, neginf=now)
    )
    return timed(older).overlaid(replace(newer, times=times))
