"""Popularity: each item's share of the interactions, over all time and lately.

Time is cut into buckets with equal numbers of interactions, so it has no time scale to set. As of
a query's time, each bucket that has ended weighs `decay` times as much as the next. Past the
data's end, trends fade: the shares go back to those of all time.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from starcast.data.arrays import Floats, Indices, slices
from starcast.data.histories import Histories
from starcast.data.matrix import COUNT_CHUNK
from starcast.data.query import Query
from starcast.data.ratings import DAY
from starcast.ranking.base import FittedScorer, ItemScorer
from starcast.settings import Between, SearchSpace

BUCKETS = 64
TREND_LIFE, MIN_SPAN = 1.5, 30 * DAY  # times the data's span, which counts as a month at least
NEVER = 1e30  # seconds
MAX_COUNT = 60_000  # that a float16 holds


@dataclass(frozen=True)
class Popularity(FittedScorer):
    model: Popular
    totals: Floats  # each item's users
    ends: Floats  # of the buckets; none without times
    counts: Floats  # buckets × items
    trend_life: float = NEVER  # seconds past the last end, over which trends fade by e

    def score(self, query: Query) -> Floats:
        shares = self.shares(self.model.decay)[self.buckets(query.times)]
        return self.faded(shares, self.overall, query.times[:, None])

    def faded(self, recent: Floats, overall: Floats, times: Floats) -> Floats:
        if not len(self.ends) or times.max(initial=0) <= self.ends[-1]:
            return recent
        kept = np.exp(-(times - self.ends[-1]).clip(min=0) / self.trend_life).astype(np.float32)
        return overall + kept * (recent - overall)

    def contributions(self, query: Query, item: int) -> Floats:
        return np.zeros(len(query.history))

    def buckets(self, times: Floats) -> Indices:
        """How many have ended by each time."""
        return self.ends.searchsorted(times, "right")

    @cached_property
    def overall(self) -> Floats:
        """Each item's share of all the interactions."""
        return (self.totals + 1) / (self.totals + 1).sum()

    def shares(self, decay: float) -> Floats:
        """(Buckets ended) × items. They are smoothed by one interaction an item, as `overall`."""
        if decay not in self._shares:
            sums = np.zeros((len(self.ends) + 1, len(self.totals)), np.float32)
            for bucket, counts in enumerate(self.counts):
                sums[bucket + 1] = np.float32(decay) * sums[bucket] + counts
            sums += self.overall * len(self.totals)
            self._shares[decay] = sums / sums.sum(1, keepdims=True)
        return self._shares[decay]

    def anonymised(self, min_users: int) -> Self:
        """Without the small counts, which would show what a few people did at one time.

        Those interactions are spread over all the items, by `overall`.
        """
        counts = self.counts.astype(np.float32)
        small = counts * (counts < min_users)
        return replace(self, counts=counts - small + small.sum(1, keepdims=True) * self.overall)

    @cached_property
    def _shares(self) -> dict[float, Floats]:
        return {}


class Popular(ItemScorer):
    """The same items for everyone: the most popular, with more weight on recent interactions."""

    name: ClassVar[str] = "popular"
    can_shard = True
    fitted: ClassVar = Popularity
    search_space: ClassVar[SearchSpace] = {"decay": Between(0, 1)}

    decay: float = Field(
        0.9, ge=0, le=1, description="From one 64th of the data to the one before. 1 is all time."
    )

    def fit(self, histories: Histories, rng: np.random.Generator) -> Popularity:
        """A user who comes back to an item counts once in each bucket."""
        group, n_items = histories.group, histories.n_items
        totals = histories.distinct().total_item_counts().astype(np.float32)
        if histories.times is None:
            return Popularity(self, totals, np.zeros(0), np.zeros((0, n_items), np.float16))
        users, items, times = histories.users, histories.items, histories.times
        if not (is_timed := np.isfinite(times)).all():
            users, items, times = users[is_timed], items[is_timed], times[is_timed]
        sample = np.sort(group.concatenate(times[:: group.sum(len(times)) // COUNT_CHUNK + 1]))
        quantiles = sample[np.arange(1, BUCKETS) * (len(sample) - 1) // BUCKETS]
        ends = np.unique(np.append(quantiles, max(group.gather(times.max(initial=-np.inf)))))
        if histories.has_repeats:
            pairs = users.astype(np.int64) * n_items + items
            _, firsts = np.unique(pairs * len(ends) + ends.searchsorted(times), return_index=True)
            items, times = items[firsts], times[firsts]
        counts = np.zeros(len(ends) * n_items, np.int64)
        for chunk in slices(len(times), COUNT_CHUNK):
            cells = ends.searchsorted(times[chunk]) * n_items + items[chunk]
            counts += np.bincount(cells, minlength=len(counts))
        by_bucket = group.sum(counts).reshape(-1, n_items).clip(max=MAX_COUNT)
        trend_life = TREND_LIFE * max(float(ends[-1] - sample[0]), MIN_SPAN)
        narrow = np.uint8 if by_bucket.max() < 256 else np.float16
        return Popularity(self, totals, ends, by_bucket.astype(narrow), trend_life)
