"""One model, with all that the database has been told on top of it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from starcast.data.history import History
from starcast.data.ids import UNKNOWN
from starcast.data.merging import TrainingData
from starcast.data.record import Record
from starcast.io.store import Store, StoreError
from starcast.recommender.advice import Adviser
from starcast.recommender.api import load
from starcast.recommender.listing import Wishes
from starcast.recommender.recommender import Recommender
from starcast.server.view import View

REMEMBERED = 4096  # users, whose stored ratings have been solved for
REASONS = 2


class Served:
    """One model, with what the database has been told on top."""

    def __init__(self, path: Path, store: Store) -> None:
        self.recommender, self.store = _sharing_premature_times(load(path), store), store
        self.trained, self.catalogue = self.recommender.trained, self.recommender.trained.catalogue
        self.scale = self.trained.dataset.ratings.scale
        self.whole = View.whole(self.recommender)
        # A plain function, so that nothing keeps a replaced model alive.
        adviser = self.recommender.adviser
        self._revised = lru_cache(REMEMBERED)(
            lambda user, _: adviser.with_history(store.history([user]))
        )

    def adviser(self, users: Sequence[str]) -> Adviser:
        if len(users) != 1:
            return self.recommender.adviser.with_history(self.store.history(users))
        revision = self.store.revision(users[0])
        return self._revised(users[0], revision) if revision else self.recommender.adviser

    @cached_property
    def public(self) -> View:
        return View.public(self.recommender)

    @cached_property
    def facets(self) -> dict[str, list[str]]:
        return self.catalogue.facets()

    def rows(self, table: pl.DataFrame) -> list[dict[str, Any]]:
        """Each id that came as an integer is one again, even in a column that text has joined."""
        dataset, rows = self.trained.dataset, table.to_dicts()
        for name, ids in (
            ("user", dataset.users),
            ("item", dataset.items),
            ("source", dataset.items),
        ):
            if ids.integer and name in table and table[name].dtype == pl.String:
                for row in rows:
                    row[name] = ids.label(row[name])
        return rows

    def tagged(self, table: pl.DataFrame) -> list[dict[str, Any]]:
        """The rows, each with its item's tags among the facets."""
        items = self.catalogue.ids.numbers(table["item"])
        return [
            row | {"tags": self._tags[item]}
            for row, item in zip(self.rows(table), items, strict=True)
        ]

    def detailed(
        self, adviser: Adviser, table: pl.DataFrame, wishes: Wishes
    ) -> list[dict[str, Any]]:
        """One user's list, with all that a page needs to show each item."""
        users, names = table["user"], self.trained.levels.names()
        chances = adviser.predictions(users, table["item"], None, True).select("^p_.*$").rows()
        rows, has_met = self.tagged(table), len(adviser.records.of_users(users[:1], wishes.now)[1])
        items = self.catalogue.ids.numbers(table["item"]).tolist()
        reasons = adviser.reasons(users[:1], items, replace(wishes, n=REASONS)) if has_met else []
        for place, row in enumerate(rows):
            row["probabilities"] = dict(zip(names, chances[place], strict=True))
            row["because"] = self.rows(reasons[place]) if reasons else []
        return rows

    def ratings(self, name: str) -> list[dict[str, Any]]:
        """A user's, the newest first."""
        user = self.trained.dataset.users.as_written(name)
        table = self.current_ratings(user, self.store.history([user]))
        if (titles := self.catalogue.titles) is not None:
            items = pl.Series(self.catalogue.ids.numbers(table["item"])).replace(UNKNOWN, None)
            table = table.with_columns(titles.gather(items))
        return self.rows(
            table.sort("timestamp", descending=True, nulls_last=True, maintain_order=True)
        )

    def current_ratings(self, user: str, history: History) -> pl.DataFrame:
        """The model's, under the user's stored `history`, with those of items that it lacks."""
        stored_record = Record.of(history, self.catalogue.ids, self.scale)
        records = replace(self.recommender.adviser.records, newer=stored_record)
        own, _ = records.of_users(pl.Series([user]), now=np.nan)
        times = np.full(len(own), np.nan) if own.times is None else own.times
        table = pl.DataFrame(
            {
                "user": [user] * len(own),
                "item": self.catalogue.ids.text.gather(own.items),
                "rating": own.values.astype(str).astype(float),
                "timestamp": np.where(np.isfinite(times), times, np.nan),
            },
            History.RATINGS,
            nan_to_null=True,
        )
        if (stored := history.ratings) is not None:
            table = pl.concat(
                [table, stored.filter(self.catalogue.ids.numbers(stored["item"]) == UNKNOWN)]
            )
        return table

    @cached_property
    def _tags(self) -> list[list[str]]:
        tags: list[list[str]] = [[] for _ in range(len(self.catalogue.ids))]
        for column, values in self.facets.items():
            for tag in values:
                for item in self.catalogue.holders(column)[tag]:
                    tags[item].append(tag)
        return tags

    def warmed(self) -> Self:
        """Loads and builds all that the first requests would wait for."""
        dataset = self.trained.dataset
        history = pl.DataFrame({"item": dataset.items.text[:1], "rating": [self.scale.high]})
        self.recommender.recommend(dataset.users.text[0])
        self.recommender.recommend(history=history)
        self.catalogue.search("a", 1, self.whole.popularity)
        _ = self._tags
        return self


def _sharing_premature_times(recommender: Recommender, store: Store) -> Recommender:
    """The database keeps them from one model for the next, which may be trained from nothing."""
    trained, known = recommender.trained, store.premature()
    data = TrainingData.of(trained.dataset, trained.extras, trained.premature, known)
    assert data.dataset
    if len(data.premature) > len(known):
        with suppress(StoreError):  # a full disk must not keep the model from going live
            store.add_premature(data.premature)
    trained = replace(trained, dataset=data.dataset, premature=data.premature)
    return Recommender(trained, recommender.ranker)
