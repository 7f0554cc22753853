"""Repeats: who comes back to which item, and when.

    score = √(the item's repeat rate) × Σ the user's baskets with it, exp(−age / interval / memory)

`interval` is the log's median gap between a user's repeats of an item: in seconds or, without
timestamps, in baskets. The hybrid's re-ranker also gets the counts and ages themselves.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import Field, PositiveFloat

from starcast.data.arrays import Floats, Indices
from starcast.data.histories import Histories
from starcast.data.query import Query
from starcast.ranking.base import FittedScorer, ItemScorer
from starcast.settings import Around, SearchSpace

MIN_REPEAT_SHARE = 0.05  # of the interactions, for people to count as coming back
SMOOTHING = 10  # interactions at the log's mean, added to each item's
TIME_DECAYS, BASKET_DECAYS = (0.25, 1.5, 6), (2, 10)  # in intervals, and in baskets


def has_many_repeats(histories: Histories) -> bool:
    n_repeats = histories.group.sum(histories.are_repeats().sum())
    return bool(n_repeats > MIN_REPEAT_SHARE * histories.total_size())


@dataclass(frozen=True)
class RepeatRates(FittedScorer):
    model: Repeats
    is_timed: bool
    interval: float
    rates: Floats  # each item's share of interactions that are repeats
    log_intervals: Floats  # each item's mean log gap, in intervals

    def score(self, query: Query) -> Floats:
        past, ages, _ = self._ages(query)
        weights = past.values * np.exp(-ages / self.model.memory) * self.rates[past.items] ** 0.5
        scores = np.zeros((len(query), past.n_items), np.float32)
        np.add.at(scores.ravel(), past.pair_codes(), weights.astype(np.float32))
        return scores

    def contributions(self, query: Query, item: int) -> Floats:
        return self.score(query)[0, item] * (query.history.items == item)

    def pair_features(self, query: Query, users: Indices, items: Indices) -> Floats:
        past, ages, baskets_ago = self._ages(query)
        codes, pairs = np.unique(past.pair_codes(), return_inverse=True)
        wanted = users.astype(np.int64) * past.n_items + items
        codes = np.append(codes, np.iinfo(np.int64).max)  # a last place, for the new pairs
        places = codes.searchsorted(wanted)
        places[codes[places] != wanted] = len(codes) - 1

        def sums(values: Floats) -> Floats:
            return np.bincount(pairs, values, len(codes))[places].astype(float)

        counts = sums(np.ones(len(past)))
        last_ages = np.full(len(codes), 1e3)
        np.minimum.at(last_ages, pairs, ages)
        is_own = counts > 0
        log_ages = np.log(last_ages[places] + 0.02)
        n_baskets = past.user_sums(past.starts_basket.astype(float))[users] + 1
        n_own, n_distinct = past.user_counts[users] + 1, query.history.user_counts[users] + 1
        return np.array(
            [
                is_own,
                np.log1p(counts),
                3 * counts / n_baskets,
                *(np.sqrt(sums(np.exp(-ages / decay))) for decay in TIME_DECAYS),
                *(np.sqrt(sums(np.exp(-baskets_ago / decay))) for decay in BASKET_DECAYS),
                is_own * log_ages / 2,
                is_own * self.log_intervals[items],
                is_own * np.log(self.rates[items] / self.rates.mean()),
                3 * (1 - n_distinct / n_own),
                np.log(n_baskets) / 2,
            ],
            np.float32,
        )

    def _ages(self, query: Query) -> tuple[Histories, Floats, Floats]:
        """The interactions up to the query's time, with their ages in intervals and in baskets."""
        past = query.sequence.until(query.times) if self.is_timed else query.sequence
        baskets = past.starts_basket.cumsum()
        last = np.append(0, baskets)[past.user_counts.cumsum()]
        baskets_ago = (last[past.users] - baskets).astype(float)
        if not self.is_timed or past.times is None:
            return past, (baskets_ago + 1) / self.interval, baskets_ago
        # After a long absence, the user's own last visit is what an age counts from.
        now = np.minimum(query.times, past.last_times() + self.model.memory * self.interval)
        with np.errstate(invalid="ignore"):
            ages = (now[past.users] - past.times) / self.interval
        return past, np.nan_to_num(ages, nan=self.model.memory).clip(max=1e3), baskets_ago


class Repeats(ItemScorer):
    """A user's own items, by how often and how lately they have had them."""

    name: ClassVar[str] = "repeats"
    can_shard = True
    fitted: ClassVar = RepeatRates
    uses_repeats: ClassVar[bool] = True
    search_space: ClassVar[SearchSpace] = {"memory": Around(0.1, 10)}

    memory: PositiveFloat = Field(4.0, description="The usual gaps over which a purchase fades.")

    def suits(self, histories: Histories) -> bool:
        return has_many_repeats(histories)

    def fit(self, histories: Histories, rng: np.random.Generator) -> RepeatRates:
        order, starts = histories.by_pair()
        clock = histories.starts_basket.cumsum() if histories.times is None else histories.times
        with np.errstate(invalid="ignore"):
            gaps = np.diff(clock[order].astype(float), prepend=0)
        gaps[starts] = 0
        is_repeat = np.isfinite(gaps) & (gaps > 0)
        gaps, items = gaps[is_repeat], histories.items[order[is_repeat]]
        group = histories.group
        repeats = group.sum(np.bincount(items, minlength=histories.n_items))
        interval = group.quantile(gaps, 0.5) or 1.0

        mean_rate = (repeats.sum() + 1) / (histories.total_size() + 1)
        rates = (repeats + SMOOTHING * mean_rate) / (histories.total_item_counts() + SMOOTHING)
        log_gaps = np.bincount(items, np.log(gaps / interval), histories.n_items)
        log_gaps = group.sum(log_gaps.astype(float))
        log_intervals = (log_gaps / (repeats + SMOOTHING)).astype(np.float32)
        is_timed = histories.times is not None
        return RepeatRates(self, is_timed, interval, rates.astype(np.float32), log_intervals)
