"""Everything that users have met, in training and since. It gives the ranker its trails."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from starcast.data.events import numbered_events
from starcast.data.history import History
from starcast.data.ids import Ids
from starcast.data.levels import Levels
from starcast.data.ratings import Ratings
from starcast.model_file import Trained
from starcast.ranking.trails import timed, trails


@dataclass(frozen=True)
class Record:
    users: Ids
    ratings: Ratings | None
    events: Ratings | None

    def of_users(self, ids: pl.Series) -> list[Ratings | None]:
        users = self.users.numbers(ids)
        return [
            None if part is None else part.of_users(users) for part in (self.ratings, self.events)
        ]


@dataclass(frozen=True)
class Records:
    items: Ids
    levels: Levels
    trained: Record  # its users are the model's, and then those that have only events
    newer: Record | None = None

    @classmethod
    def of(cls, trained: Trained) -> Self:
        dataset, table = trained.dataset, trained.extras.events
        users = dataset.users if table is None else dataset.users.extended(table["user"])
        events = None if table is None else numbered_events(table, users, dataset.items)
        ratings = replace(dataset.ratings, n_users=len(users))
        return cls(dataset.items, trained.levels, Record(users, ratings, events))

    def with_history(self, history: History) -> Self:
        if history.ratings is None and history.events is None:
            return self
        users, ratings, events = Ids.of(history.users), history.ratings, history.events
        newer = Record(
            users,
            None if ratings is None else ratings.numbered(users, self.items),
            None if events is None else numbered_events(events, users, self.items),
        )
        return replace(self, newer=newer)

    def everyone(self) -> Ratings:
        """The trails of the training data."""
        assert self.trained.ratings is not None
        return trails(self.trained.ratings, self.trained.events, self.levels)

    def of_users(self, ids: pl.Series, now: float) -> tuple[Ratings, Ratings]:
        """These users' ratings and trails. What is newer and has no time has happened `now`."""
        ratings, events = self.trained.of_users(ids)
        if self.newer:
            rated, viewed = self.newer.of_users(ids)
            ratings, events = _joined(ratings, rated, now), _joined(events, viewed, now)
        assert ratings is not None
        return ratings, trails(ratings, events, self.levels)


def _joined(older: Ratings | None, newer: Ratings | None, now: float) -> Ratings | None:
    """An entry without a time that is there already keeps its time."""
    if newer is None:
        return older
    older = timed(newer[np.zeros(0, int)] if older is None else older)
    both = older.overlaid(timed(newer))
    otherwise = replace(newer, times=np.full(len(newer), now)).overlaid(older)
    assert both.times is not None and otherwise.times is not None
    return replace(both, times=np.where(np.isfinite(both.times), both.times, otherwise.times))
