"""Predictions, lists, similar items and reasons as tables, by the callers' ids."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from starcast.data.arrays import Floats, Indices, Mask, slices
from starcast.data.distributions import Distributions
from starcast.data.history import History
from starcast.data.ids import UNKNOWN
from starcast.data.ratings import Ratings
from starcast.data.record import Record
from starcast.errors import StarcastError, quote
from starcast.ranking import top
from starcast.ranking.board import HOST, Board
from starcast.ranking.ranker import Ranker
from starcast.ranking.similar import likeness
from starcast.ranking.trails import timed
from starcast.recommender import listing
from starcast.recommender.audience import BASES, Audience, basis
from starcast.recommender.listing import Wishes
from starcast.recommender.model_file import Trained
from starcast.recommender.parts import Counter, in_parts
from starcast.recommender.records import Records

NEWCOMER = "you"
_BASES = pl.Series(BASES)
IDS_AT_ONCE = 512  # for each part of a table


@dataclass(frozen=True)
class Adviser:
    trained: Trained
    ranker: Ranker
    records: Records
    known: Audience
    newer: Audience | None = None

    @classmethod
    def of(cls, trained: Trained, ranker: Ranker) -> Self:
        return cls(trained, ranker, Records.of(trained), Audience.known(trained))

    def with_history(self, history: History) -> Self:
        dataset = self.trained.dataset
        record = Record.of(history, dataset.items, dataset.ratings.scale)
        return replace(
            self, records=replace(self.records, newer=record), newer=self.known.with_record(record)
        )

    @property
    def newcomer(self) -> pl.Series:
        """The user of a history that names none, whom the model must not know."""
        name = pl.Series([NEWCOMER])
        while self.records.trained.users.numbers(name)[0] != UNKNOWN:
            name += "*"
        return name

    def audiences(self, ids: pl.Series) -> Iterator[tuple[Audience, Mask, Indices]]:
        return self.known.split(self.newer, ids)

    def predictions(
        self, user_ids: pl.Series, item_ids: pl.Series, times: Floats | None, probabilities: bool
    ) -> pl.DataFrame:
        levels, dataset = self.trained.levels, self.trained.dataset
        items, scale = dataset.items.numbers(item_ids), dataset.ratings.scale
        if times is None or not self.trained.is_timed:
            times = np.full(len(items), np.nan)
        means, bases = np.empty(len(items)), np.empty(len(items), int)
        chances = np.empty((len(levels), len(items)))
        for audience, rows, users in self.audiences(user_ids):
            means[rows], chances[:, rows] = audience.answer(users, items[rows], times[rows])
            bases[rows] = basis(users, items[rows])
        predicted = Distributions(levels, chances)
        low, high = predicted.interval()
        result = {
            "user": user_ids,
            "item": item_ids,
            "prediction": scale.clip(means),
            "basis": _BASES[bases],
            "median": predicted.quantile(0.5),
            "sd": scale.round(predicted.sd()),
            "low": low,
            "high": high,
        }
        if probabilities:
            for name, column in zip(levels.names(), chances, strict=True):
                result[f"p_{name}"] = _six_digits(column)
        return pl.DataFrame(result)

    def lists(
        self, ids: pl.Series, wishes: Wishes, board: Board = HOST, progress: Counter | None = None
    ) -> Iterator[pl.DataFrame]:
        def table(part: slice) -> pl.DataFrame:
            with board.working():
                found, bases = self.numbered_lists(ids[part], wishes, board=board)
            named = self.trained.catalogue.columns(found.items)
            return pl.DataFrame(
                {
                    "user": ids[part][found.rows],
                    "rank": found.ranks,
                    "item": named.pop("item"),
                    "score": _six_digits(found.scores),
                    "prediction": self.trained.dataset.ratings.scale.clip(found.predictions),
                    "basis": _BASES[bases],
                }
                | named
            )

        return in_parts(table, len(ids), IDS_AT_ONCE, progress)

    def numbered_lists(
        self, ids: pl.Series, wishes: Wishes, moments: Floats | None = None, board: Board = HOST
    ) -> tuple[listing.Lists, Indices]:
        """The lists, and each entry's basis. A finite one of `moments` overrides the wish."""
        rated, met = self.records.of_users(ids, wishes.now)
        wished = wishes.moments(met)
        moments = wished if moments is None else np.where(np.isfinite(moments), moments, wished)
        filters = wishes.filters
        parts, step = [], board.users_at_once(met.n_items)
        for audience, theirs, users in self.audiences(ids):
            for part in slices(len(users), step):
                rows = theirs.nonzero()[0][part]
                trails = met.of_users(rows)
                barred = [rated.of_users(rows) if wishes.seen else trails]
                barred += [filters.exclude.of_users(ids[rows])] if filters.exclude else []
                only = filters.only.of_users(ids[rows]) if filters.only else None
                found = listing.lists(
                    self.ranker,
                    audience,
                    users[part],
                    trails,
                    barred,
                    only,
                    moments[rows],
                    wishes,
                    board,
                )
                parts.append(
                    (rows[found.rows], *found[1:], basis(users[part][found.rows], found.items))
                )
        *columns, bases = [np.concatenate(column) for column in zip(*parts, strict=True)] or [
            np.zeros(0, int)
        ] * 6
        order = columns[0].argsort(kind="stable")
        return listing.Lists(*(column[order] for column in columns)), bases[order]

    def similar(
        self, items: list[int] | None, n: int, allowed: Mask | None, progress: Counter | None
    ) -> Iterator[pl.DataFrame]:
        """By default, for every item that somebody has met."""
        catalogue, totals = self.trained.catalogue, self.ranker.demand.totals
        sources = totals.nonzero()[0] if items is None else np.array(items, int)
        if not totals[sources].all():
            name = catalogue.ids.text[int(sources[totals[sources].argmin()])]
            raise StarcastError(
                f"Item {quote(name)} has no ratings or events, so nothing is like it yet."
            )

        def table(part: slice) -> pl.DataFrame:
            scores = likeness(self.ranker, sources[part])
            if allowed is not None:
                scores[:, ~allowed] = -np.inf
            best = top.ordered(scores, n)
            rows, places = (top.along(scores, best) > -np.inf).nonzero()
            named = catalogue.columns(best[rows, places])
            return pl.DataFrame(
                {
                    "source": catalogue.ids.labels().gather(sources[part][rows]),
                    "rank": places + 1,
                    "item": named.pop("item"),
                    "score": scores[rows, best[rows, places]].astype(float).round(5),
                }
                | named
            )

        return in_parts(table, len(sources), max(HOST.users_at_once(len(totals)), 128), progress)

    def reasons(self, user: pl.Series, items: Sequence[int], wishes: Wishes) -> list[pl.DataFrame]:
        """A table for each of the items."""
        rated, met = self._known(user, wishes.now)
        stars = dict(
            zip(rated.items.tolist(), rated.scale.clip(rated.values).tolist(), strict=True)
        )
        whole, tables = timed(met), []
        of_whole = self.ranker.signals(whole, wishes.moments(whole))
        for item in items:
            others, signals = whole, of_whole
            if item in whole.items:  # it is no reason for itself
                others = timed(met[met.items != item])
                signals = self.ranker.signals(others, wishes.moments(others))
            effects = self.ranker.effects(others, signals, item)
            best = (-effects).argsort(kind="stable")[: wishes.n]
            best = best[effects[best] > 0]
            named = self.trained.catalogue.columns(others.items[best])
            ratings = [stars.get(each) for each in others.items[best]]
            columns = {
                "rank": np.arange(len(best)) + 1,
                "item": named.pop("item"),
                "rating": pl.Series(ratings, dtype=pl.Float64),
                "effect": effects[best].astype(float).round(5),
            }
            tables.append(pl.DataFrame(columns | named))
        return tables

    def vectors(self, ids: pl.Series) -> Floats:
        _, met = self._known(ids, time.time())
        return self.ranker.factors.of_users(met, met.values)

    def _known(self, ids: pl.Series, now: float) -> tuple[Ratings, Ratings]:
        rated, met = self.records.of_users(ids, now)
        strangers = (met.user_counts == 0) & (self.records.trained.users.numbers(ids) == UNKNOWN)
        if strangers.any():
            name = quote(ids[int(strangers.argmax())])
            raise StarcastError(
                f"User {name} has no ratings or events of the model's items. Check the id."
            )
        return rated, met


def _six_digits(values: Floats) -> Floats:
    units = 10 ** (5 - np.floor(np.log10(np.abs(values).clip(min=1e-15), dtype=float)))
    return np.round(values * units) / units
