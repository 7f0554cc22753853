"""The model that is serving, with the database's interactions on top, and its hot reload."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from starcast.data.ids import UNKNOWN, Ids
from starcast.data.interactions import Interactions
from starcast.data.query import Query
from starcast.io.store import Store, StoreError
from starcast.recommender.api import load
from starcast.recommender.predict import RatingPredictor
from starcast.recommender.recommend import Order
from starcast.recommender.recommender import Recommender
from starcast.recommender.trained import Trained
from starcast.server.access import Access
from starcast.server.middleware import Metrics

CACHED_USERS = 4096  # whose stored ratings have been folded in
POLL_INTERVAL, FLUSH_TIMEOUT = 0.25, 0.05  # seconds

Rows = list[dict[str, Any]]

log = logging.getLogger("uvicorn.error")


class Service:
    """One model file, ready to answer."""

    def __init__(self, path: Path, store: Store) -> None:
        self.recommender, self.store = _sharing_future_times(load(path), store), store
        self.trained = self.recommender.trained
        self.catalogue, self.scale = self.trained.catalogue, self.trained.ratings.scale
        self.full_access = Access(self.recommender.ranker, self.catalogue)
        self.facets = self.catalogue.facets()
        self._tags: list[list[str]] = [[] for _ in range(len(self.catalogue.ids))]
        for column, tags in self.facets.items():
            for tag in tags:
                for item in self.catalogue.items_by_tag(column)[tag]:
                    self._tags[item].append(tag)
        # It does not refer to `self`, so that nothing keeps a replaced model alive.
        self._cached_query = lru_cache(CACHED_USERS)(partial(_stored_query, self.trained, store))
        self._warm_up()

    @cached_property
    def public_access(self) -> Access:
        return Access.public(self.trained, self.recommender.ranker)

    @property
    def orders(self) -> list[Order]:
        """Those that this model can make lists in."""
        orders: list[Order] = ["relevance"] if self.recommender.ranker.scorers else []
        return [*orders, "rating"] if self.trained.predicts_ratings else orders

    def query(self, user: str) -> tuple[Query, RatingPredictor]:
        """Of one user, with what the database holds of them."""
        if revision := self.store.revision(user):
            return self._cached_query(user, revision)
        return prepared(self.trained, pl.Series([self.trained.users.label(user)]), None)

    def predictor(self, users: Sequence[str]) -> RatingPredictor:
        if len(users) == 1:
            return self.query(users[0])[1]
        stored = self.store.interactions(users)
        return prepared(self.trained, pl.Series(users, dtype=pl.String), stored)[1]

    def interactions(self, user: str) -> Interactions:
        """A user's, in the model and in the database, with items that the model lacks."""
        known = self.trained.interactions.of_users(Ids(pl.Series([user]))).tidied().with_times()
        return known.merged(self.store.interactions([user]), "add")

    def ratings(self, name: str) -> Rows:
        """A user's, the newest first."""
        user = self.trained.users.as_written(name)
        log = self.interactions(user)
        times = log.ratings.times
        assert times is not None
        items = log.items.text.gather(log.ratings.items)
        table = pl.DataFrame(
            {
                "user": pl.repeat(user, len(items), eager=True),
                "item": items,
                "rating": log.ratings.values.astype(str).astype(float),
                "timestamp": pl.Series(np.where(np.isfinite(times), times, np.nan)).fill_nan(None),
            }
        )
        if (titles := self.catalogue.titles) is not None:
            numbers = pl.Series(self.catalogue.ids.numbers(items)).replace(UNKNOWN, None)
            table = table.with_columns(titles.gather(numbers))
        return self.rows(
            table.sort("timestamp", descending=True, nulls_last=True, maintain_order=True)
        )

    def rows(self, table: pl.DataFrame) -> Rows:
        """Each id that came as an integer is one again, even in a column that text has joined."""
        users, items, rows = self.trained.users, self.trained.items, table.to_dicts()
        for name, ids in (("user", users), ("item", items), ("source", items)):
            if ids.integer and table.schema.get(name) == pl.String:
                for row in rows:
                    row[name] = ids.label(row[name])
        return rows

    def tagged(self, table: pl.DataFrame) -> Rows:
        """The rows, each with its item's tags among the facets."""
        rows = zip(self.rows(table), self.catalogue.ids.numbers(table["item"]), strict=True)
        return [row | {"tags": self._tags[item]} for row, item in rows]

    def _warm_up(self) -> None:
        """Build all that the first requests would wait for."""
        user, item = self.trained.users.text[0], self.trained.items.text[:1]
        history = pl.DataFrame({"item": item, "rating": [self.scale.high]})
        history = history if self.trained.ratings else history.drop("rating")
        by = self.orders[0]
        self.recommender.recommend(user, by=by)
        self.recommender.recommend(history=history, by=by)
        self.catalogue.search("a", self.full_access.popularity)


def prepared(
    trained: Trained, ids: pl.Series, live: Interactions | None, now: float | None = None
) -> tuple[Query, RatingPredictor]:
    query = trained.query(ids, live, time.time() if now is None else now)
    return query, RatingPredictor(trained, query.changes)


def _stored_query(
    trained: Trained, store: Store, user: str, revision: int
) -> tuple[Query, RatingPredictor]:
    """The revision serves only as a part of the cache's key."""
    return prepared(trained, pl.Series([trained.users.label(user)]), store.interactions([user]))


def _sharing_future_times(recommender: Recommender, store: Store) -> Recommender:
    """The database keeps them from one model for the next, which may be trained from scratch."""
    trained, known = recommender.trained, store.future_times()
    log = trained.interactions.with_future_times(known)
    if len(log.future_times) > len(known):
        with suppress(StoreError):  # a full disk must not keep the model from going live
            store.add_future_times(log.future_times)
    return Recommender(trained.with_interactions(log), recommender.ranker)


class Reloader:
    """Holds the `service`, and replaces it when its file is replaced."""

    def __init__(self, path: Path, store: Store, metrics: Metrics) -> None:
        self.path, self.store, self.metrics = path, store, metrics
        self._stopping = threading.Event()
        self._tried = self._stamp()
        self._load()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def close(self) -> None:
        self._stopping.set()
        self._watcher.join()

    def _load(self) -> None:
        self.service = Service(self.path, self.store)
        self.metrics.loads.labels("live").inc()
        self.metrics.written.set(self._tried[0] / 1e9)

    def _watch(self) -> None:
        last = self._tried
        while not self._stopping.wait(POLL_INTERVAL):
            self.store.flush(FLUSH_TIMEOUT)  # what a reader has held back, or a kill has left
            before, last = last, self._stamp()
            if last != before or last == self._tried:  # it is still being written, or not new
                continue
            self._tried = last
            try:
                self._load()
                log.warning("The new %s is live.", self.path.name)
            except Exception as error:
                self.metrics.loads.labels("refused").inc()
                log.error("The old model goes on serving. %s", error)

    def _stamp(self) -> tuple[int, ...]:
        with suppress(OSError):
            stat = self.path.stat()
            return stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size, stat.st_ino
        return (0,)
