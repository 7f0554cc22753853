"""Lists, similar items and reasons as tables, for a few users or items at a time."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
import polars as pl

from starcast import listing
from starcast.audience import BASES, Audience, basis
from starcast.data.history import History
from starcast.data.ratings import Floats, Indices, Mask, Ratings
from starcast.errors import StarcastError, quote
from starcast.listing import Wishes
from starcast.model_file import Trained
from starcast.ranking import top
from starcast.ranking.ranker import Ranker, users_at_once
from starcast.ranking.similar import likeness
from starcast.ranking.trails import timed
from starcast.records import Records

Counter: TypeAlias = Callable[[int, int], object]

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
        newer = self.known.with_history(history.ratings) if history.ratings else None
        return replace(self, records=self.records.with_history(history), newer=newer)

    def audiences(self, ids: pl.Series) -> Iterator[tuple[Audience, Mask, Indices]]:
        return self.known.split(self.newer, ids)

    def lists(
        self, ids: pl.Series, wishes: Wishes, progress: Counter | None = None
    ) -> Iterator[pl.DataFrame]:
        scale = self.trained.dataset.ratings.scale
        for part in _parts(len(ids), IDS_AT_ONCE, progress):
            found, bases = self.numbered_lists(ids[part], wishes)
            named = self.trained.catalogue.columns(found.items)
            yield pl.DataFrame(
                {
                    "user": ids[part].gather(found.rows),
                    "rank": found.ranks,
                    "item": named.pop("item"),
                    "score": pl.Series(found.scores, dtype=pl.Float64).round_sig_figs(6),
                    "prediction": scale.clip(found.predictions),
                    "basis": pl.Series(BASES).gather(bases),
                }
                | named
            )

    def numbered_lists(
        self, ids: pl.Series, wishes: Wishes, moments: Floats | None = None
    ) -> tuple[listing.Lists, Indices]:
        """The lists, and each entry's basis. Each user may have a moment of their own."""
        rated, met = self.records.of_users(ids, wishes.now)
        moments = wishes.moments(met) if moments is None else moments
        parts, step = [], users_at_once(met.n_items)
        for audience, theirs, users in self.audiences(ids):
            for part in _parts(len(users), step):
                rows = theirs.nonzero()[0][part]
                trails = met.of_users(rows)
                barred = rated.of_users(rows) if wishes.seen else trails
                found = listing.lists(
                    self.ranker, audience, users[part], trails, barred, moments[rows], wishes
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
        for part in _parts(len(sources), 4 * users_at_once(len(totals)), progress):
            scores = likeness(self.ranker, sources[part])
            if allowed is not None:
                scores[:, ~allowed] = -np.inf
            best = top.ordered(scores, n)
            rows, places = (top.along(scores, best) > -np.inf).nonzero()
            named = catalogue.columns(best[rows, places])
            yield pl.DataFrame(
                {
                    "source": catalogue.ids.labels().gather(sources[part][rows]),
                    "rank": places + 1,
                    "item": named.pop("item"),
                    "score": scores[rows, best[rows, places]].astype(float).round(5),
                }
                | named
            )

    def reasons(self, user: pl.Series, item: int, wishes: Wishes) -> pl.DataFrame:
        rated, met = self._known(user, wishes.now)
        met = timed(met[met.items != item])
        effects = self.ranker.effects(met, wishes.moments(met), item)
        best = (-effects).argsort(kind="stable")[: wishes.n]
        best = best[effects[best] > 0]
        stars = dict(zip(rated.items.tolist(), rated.scale.clip(rated.values), strict=True))
        named = self.trained.catalogue.columns(met.items[best])
        return pl.DataFrame(
            {
                "rank": np.arange(len(best)) + 1,
                "item": named.pop("item"),
                "rating": pl.Series(
                    [stars.get(each) for each in met.items[best]], dtype=pl.Float64
                ),
                "effect": effects[best].astype(float).round(5),
            }
            | named
        )

    def vectors(self, ids: pl.Series) -> Floats:
        _, met = self._known(ids, time.time())
        return self.ranker.factors.of_users(met, met.values)

    def _known(self, ids: pl.Series, now: float) -> tuple[Ratings, Ratings]:
        rated, met = self.records.of_users(ids, now)
        if len(ids) == 1 and not len(met):
            raise StarcastError(f"User {quote(ids[0])} has no ratings or events. Check the id.")
        return rated, met


def _parts(total: int, size: int, progress: Counter | None = None) -> Iterator[slice]:
    """At least one, so that no rows still give a table with its columns."""
    for start in range(0, max(total, 1), size):
        yield slice(start, start + size)
        if progress:
            progress(min(start + size, total), total)
