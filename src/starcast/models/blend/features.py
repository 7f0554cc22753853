"""Stacking features: what the training ratings say of a pair, apart from any model.

Ratings and residuals are z-scores here.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from starcast.data.arrays import Floats, Indices
from starcast.data.levels import Levels
from starcast.data.ratings import DAY, Ratings
from starcast.models.bias import Bias, Biases

PSEUDO_COUNT = 4  # ratings, spread as everyone's are, that are added to each histogram
NEIGHBOURS = 5  # ratings to each side, in the histogram of those near in time
TIME_BITS = 39  # a key is a user, above so many bits for the time in seconds
PHASES = ("unknown", "before the user's last rating", "within a day of it", "later")


@dataclass(frozen=True)
class StackingFeatures:
    levels: Levels
    biases: Biases
    windows: tuple[int, ...]  # seconds to each side of a pair's time
    user_histograms: Floats  # levels × users
    item_histograms: Floats
    # The timeline: all ratings, by user and then time. It is empty if they have no times.
    keys: Indices
    given_levels: Indices
    residuals: Floats  # from the biases

    @classmethod
    def of(
        cls,
        ratings: Ratings,
        levels: Levels,
        windows: tuple[int, ...],
        biases: Biases | None = None,
    ) -> Self:
        """The biases are fitted to the ratings, unless they are given."""
        biases = biases or Bias().fit(ratings)
        given = levels.nearest(ratings.values)
        users = levels.histograms(given, ratings.users, ratings.n_users).astype(np.float32)
        items = levels.histograms(given, ratings.items, ratings.n_items).astype(np.float32)
        keys = np.zeros(0, np.int64)
        if ratings.times is not None:
            keys = _keys(ratings.users, ratings.times)
        residuals = biases.residuals(ratings)[: len(keys)] / np.float32(levels.std)
        given = given[: len(keys)].copy()
        for block in ratings.blocks():
            order = keys[block].argsort(kind="stable")
            for array in (keys, given, residuals):
                array[block] = array[block][order]
        return cls(levels, biases, windows, users, items, keys, given, residuals)

    def fold_in(self, ratings: Ratings) -> Self:
        folded = self.of(ratings, self.levels, self.windows, self.biases.fold_in(ratings))
        return replace(folded, item_histograms=self.item_histograms)

    def at(self, users: Indices, items: Indices, times: Floats | None, means: Floats) -> Floats:
        """Features × pairs, given the pairs' predicted `means`."""
        of_users, of_items = self._summaries
        of_times = np.zeros((3 * len(self.windows) + 12, len(users)), np.float32)
        timed, keys = self._timed(users, times)
        if len(timed):
            of_times[:, timed] = self._time_features(keys, means[timed])
        return np.vstack([of_users.take(users, axis=1), of_items.take(items, axis=1), of_times])

    def logit_terms(
        self, users: Indices, items: Indices, times: Floats | None, means: Floats
    ) -> Floats:
        """5 × levels × pairs: two bell curves around the `means`, and the log of three histograms:
        the user's, the item's, and that of the user's ratings near in time."""
        nearby = np.zeros((len(self.levels), len(users)), np.float32)
        timed, keys = self._timed(users, times)
        if len(timed):
            nearby[:, timed] = self._nearby_histograms(keys)
        histograms = np.stack(
            [self.user_histograms.take(users, 1), self.item_histograms.take(items, 1), nearby]
        )
        log_lifts = np.log1p(histograms / np.float32(PSEUDO_COUNT * self.levels.shares[:, None]))
        gaps = self.levels.z_scores - means
        bells = np.stack([-0.35 * gaps**2, -0.35 * np.abs(gaps)])
        return np.vstack([bells, 0.2 * log_lifts], dtype=np.float32)

    def phases(self, users: Indices, times: Floats | None) -> Indices:
        """Each pair's place in PHASES."""
        phases = np.zeros(len(users), int)
        timed, keys = self._timed(users, times)
        if len(timed):
            last_keys = self.keys[self._start((keys >> TIME_BITS) + 1) - 1]
            phases[timed] = 1 + np.digitize(keys - last_keys, [0, DAY])
        return phases

    def _timed(self, users: Indices, times: Floats | None) -> tuple[Indices, Indices]:
        """The places and the keys of the pairs that have a time."""
        if times is None or not len(self.keys):
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        (timed,) = (~np.isnan(times)).nonzero()
        return timed, _keys(users[timed], times[timed])

    def _start(self, users: Indices) -> Indices:
        """Where each user's ratings start in the timeline."""
        return self.keys.searchsorted(users << TIME_BITS)

    def _nearby_histograms(self, keys: Indices) -> Floats:
        """Levels × keys: the user's nearest ratings, which count for less with each minute away."""
        histograms = np.zeros((len(self.levels), len(keys)), np.float32)
        columns = np.arange(len(keys))
        middle = (self.keys.searchsorted(keys) + self.keys.searchsorted(keys, "right")) // 2
        for step in range(-NEIGHBOURS, NEIGHBOURS):
            places = (middle + step).clip(0, len(self.keys) - 1)
            found = self.keys[places]
            is_own = (places == middle + step) & (found >> TIME_BITS == keys >> TIME_BITS)
            minutes = np.abs(found - keys) / 60
            histograms[self.given_levels[places], columns] += is_own * 4 / (1 + minutes) ** 0.5
        return histograms

    def _time_features(self, keys: Indices, means: Floats) -> Floats:
        features = [np.ones(len(keys))]
        # In each window: how many ratings the user gave, and how far above the prediction.
        for window in self.windows:
            start = self.keys.searchsorted(keys - window)
            end = self.keys.searchsorted(keys + window, "right")
            n = end - start
            total, residual = self._running_sums[:, end] - self._running_sums[:, start]
            features += [np.log1p(n) / 3, (total - n * means) / (n + 2), residual / (n + 2)]

        # The user's previous and next rating.
        before, after = self.keys.searchsorted(keys), self.keys.searchsorted(keys, "right")
        n_earlier = before - self._start(keys >> TIME_BITS)
        n_later = self._start((keys >> TIME_BITS) + 1) - after
        for place, exists in ((before - 1, n_earlier > 0), (after, n_later > 0)):
            place = place.clip(0, len(self.keys) - 1)
            gap = np.log1p(np.abs(self.keys[place] - keys)) / 8
            value = self.levels.z_scores[self.given_levels[place], 0]
            features += [exists * x for x in (1, gap, value - means, self.residuals[place])]

        # How far into the user's history the pair is.
        n_all = n_earlier + (after - before) + n_later
        share = (n_earlier + 0.5) / (n_all + 1)
        return np.array([*features, share, np.log1p(n_earlier) / 3, np.log1p(n_later) / 3])

    @cached_property
    def _running_sums(self) -> Floats:
        """The sums of the ratings before each place in the timeline, and of their residuals."""
        sums = np.zeros((2, len(self.keys) + 1))
        sums[0, 1:] = self.levels.z_scores[:, 0][self.given_levels]
        sums[1, 1:] = self.residuals
        return sums.cumsum(1, out=sums)

    @cached_property
    def _summaries(self) -> tuple[Floats, Floats]:
        users = self._summary(self.user_histograms, self.biases.users)
        return users, self._summary(self.item_histograms, self.biases.items)

    def _summary(self, histograms: Floats, biases: Floats) -> Floats:
        """Each id's count, mean, standard deviation, shares at the scale's two ends, and bias."""
        z, counts = self.levels.z_scores[:, 0], histograms.sum(0)
        shares = (histograms + PSEUDO_COUNT * self.levels.shares[:, None]) / (counts + PSEUDO_COUNT)
        mean = z @ shares
        std = np.sqrt((z**2 @ shares - mean**2).clip(min=0))
        lowest, highest = np.sqrt(shares[[0, -1]])
        rows = [np.log1p(counts) / 2 - 2, mean, std - 1, lowest, highest, biases / self.levels.std]
        return np.array(rows, np.float32)


def _keys(users: Indices, times: Floats) -> Indices:
    return (users.astype(np.int64) << TIME_BITS) | (times.astype(np.int64) + 2 ** (TIME_BITS - 1))
