"""The model that is serving, with the database's interactions and items on top."""

import copy
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from starcast.data.content import ItemContent
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.interactions import Interactions
from starcast.data.query import Query
from starcast.io.mapping import shared_copy
from starcast.io.store import Store, StoreError
from starcast.io.tensors import check_is_model, checksum_of
from starcast.recommender.api import load
from starcast.recommender.predict import RatingPredictor
from starcast.recommender.recommend import Order
from starcast.recommender.recommender import Recommender
from starcast.recommender.trained import Trained
from starcast.server.access import Access
from starcast.server.deletions import SeenDeletions
from starcast.server.pages import hashes_of

CACHED_USERS = 4096  # whose stored ratings have been folded in
AWAY = "The database is away, so this leaves out what has been posted since the model was trained."

Rows = list[dict[str, Any]]


class Service:
    """One model file and one state of the catalogue, ready to answer."""

    def __init__(
        self, path: Path, store: Store, deletions: SeenDeletions, shared: Path | None
    ) -> None:
        self.store, self.deletions, self.checksum = store, deletions, checksum_of(path) or 0
        self.items_revision = 0
        self._adopt(_sharing_future_times(_loaded(path, shared), store), has_new_content=True)

    def with_stored_items(self) -> Self:
        """With the items that have been put since."""
        rows, revision = self.store.items(self.items_revision)
        service = copy.copy(self)
        service.items_revision = revision
        if len(rows):
            service._adopt(*with_items(self.recommender, rows))
        return service

    def _adopt(self, recommender: Recommender, has_new_content: bool) -> None:
        self.recommender, self.trained = recommender, recommender.trained
        self.catalogue, self.scale = self.trained.catalogue, self.trained.ratings.scale
        self.full_access = Access(recommender.ranker, self.catalogue)
        for name in ("public_access", "facets", "_tags"):
            vars(self).pop(name, None)
        if has_new_content:  # a change of stock alone leaves the caches
            vars(self).pop("item_hashes", None)
            # It does not refer to `self`, so that nothing keeps a replaced model alive.
            query = partial(_stored_query, self.trained, self.store)
            self._cached_query = lru_cache(CACHED_USERS)(query)

    @cached_property
    def public_access(self) -> Access:
        return Access.public(self.trained, self.recommender.ranker)

    @cached_property
    def facets(self) -> dict[str, list[str]]:
        return self.catalogue.facets()

    @cached_property
    def item_hashes(self) -> NDArray[np.uint32]:
        return hashes_of(self.catalogue.ids.text)

    @property
    def orders(self) -> list[Order]:
        """Those that this model can make lists in."""
        orders: list[Order] = ["relevance"] if self.recommender.ranker.scorers else []
        return [*orders, "rating"] if self.trained.predicts_ratings else orders

    def stored(self, users: Sequence[str]) -> tuple[Interactions, list[str]]:
        """What the database holds of these users; or, while it is away, deletions and a note."""
        try:
            return self.store.interactions(users), []
        except StoreError:
            return self.deletions.as_log(users), [AWAY]

    def query(self, users: Sequence[str]) -> tuple[Query, RatingPredictor, list[str], list[str]]:
        """Of distinct users, with what the database holds of them.

        Returns the query, its predictor, the users in the order of its rows, and any note.
        """
        try:
            revisions = dict(zip(users, self.store.revisions(users), strict=True))
            stored = {
                x: self._cached_query(x, revision) for x, revision in revisions.items() if revision
            }
        except StoreError:
            live = self.deletions.as_log(users)
            return *prepared(self.trained, _as_ids(users), live), list(users), [AWAY]
        parts, others = list(stored.values()), [user for user in users if user not in stored]
        if others:
            parts.append(prepared(self.trained, _as_ids(others), None))
        in_order = [*stored, *others]
        if len(parts) == 1:
            return *parts[0], in_order, []
        query = Query.stacked(_as_ids(in_order), [query for query, _ in parts])
        fold_ins = [fold_in for _, predictor in parts for fold_in in predictor.fold_ins]
        return query, RatingPredictor(self.trained, fold_ins), in_order, []

    def predictor(self, users: Sequence[str]) -> tuple[RatingPredictor, list[str]]:
        if len(users) == 1:
            _, predictor, _, notes = self.query(users)
            return predictor, notes
        stored, notes = self.stored(users)
        return prepared(self.trained, _as_ids(users), stored)[1], notes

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
        return self._newest_first(table)

    def events(self, name: str, n: int) -> Rows:
        """A user's `n` newest."""
        events = self.interactions(self.trained.users.as_written(name)).events
        if not events:
            return []
        table = events.table.sort("position", descending=True, nulls_last=True).drop("position")
        return self._newest_first(table, n)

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

    def warm_up(self) -> None:
        """Build all that the first requests would wait for."""
        user, item = self.trained.users.text[0], self.trained.items.text[:1]
        history = pl.DataFrame({"item": item, "rating": [self.scale.high]})
        history = history if self.trained.ratings else history.drop("rating")
        by = self.orders[0]
        self.recommender.recommend(user, by=by)
        self.recommender.recommend(history=history, by=by)
        self.catalogue.search("a", self.full_access.popularity)
        self.tagged(item.to_frame("item"))

    @cached_property
    def _tags(self) -> list[list[str]]:
        tags_of_items: list[list[str]] = [[] for _ in range(len(self.catalogue.ids))]
        for column, tags in self.facets.items():
            for tag in tags:
                for item in self.catalogue.items_by_tag(column)[tag]:
                    tags_of_items[item].append(tag)
        return tags_of_items

    def _newest_first(self, table: pl.DataFrame, n: int | None = None) -> Rows:
        """With any titles."""
        table = table.sort("timestamp", descending=True, nulls_last=True, maintain_order=True)[:n]
        if (titles := self.catalogue.titles) is not None:
            numbers = pl.Series(self.catalogue.ids.numbers(table["item"])).replace(UNKNOWN, None)
            table = table.with_columns(titles.gather(numbers))
        return self.rows(table)


def with_items(recommender: Recommender, rows: pl.DataFrame) -> tuple[Recommender, bool]:
    """With rows of the item table on top of its catalogue, and whether any content is new."""
    catalogue, changed = recommender.trained.catalogue.with_items(rows)
    ranker = recommender.ranker
    if len(changed) and ranker.content:
        content = ItemContent.of(catalogue.table[changed])
        ranker = ranker.with_items(content, changed, len(catalogue.ids))
    return Recommender(recommender.trained.with_catalogue(catalogue), ranker), len(changed) > 0


def prepared(
    trained: Trained, ids: pl.Series, live: Interactions | None, now: float | None = None
) -> tuple[Query, RatingPredictor]:
    query = trained.query(ids, live, time.time() if now is None else now)
    return query, RatingPredictor.of(trained, query.changes)


def _stored_query(
    trained: Trained, store: Store, user: str, revision: int
) -> tuple[Query, RatingPredictor]:
    """The revision serves only as a part of the cache's key."""
    return prepared(trained, _as_ids([user]), store.interactions([user]))


def _loaded(path: Path, shared_folder: Path | None) -> Recommender:
    """Workers share the pages of one copy. Where there is no room for it, each has its own."""
    if shared_folder:
        check_is_model(path)
        with suppress(OSError):
            return Recommender._read(path, shared_copy(path, shared_folder))
    return load(path)


def _as_ids(users: Sequence[str]) -> pl.Series:
    return pl.Series(users, dtype=pl.String)


def _sharing_future_times(recommender: Recommender, store: Store) -> Recommender:
    """The database keeps them from one model for the next, which may be trained from scratch."""
    trained, known = recommender.trained, store.future_times()
    log = trained.interactions.with_future_times(known)
    if len(log.future_times) > len(known):
        with suppress(StoreError):  # a full disk must not keep the model from going live
            store.add_future_times(log.future_times)
    return Recommender(trained.with_interactions(log), recommender.ranker)
