"""What their users' ratings near in time say of some pairs. Ratings and residuals are z-scores."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from starcast.data.arrays import Floats, Indices
from starcast.data.levels import Levels
from starcast.data.ratings import DAY, Ratings
from starcast.models.bias import Biases

NEIGHBOURS = 5  # ratings to each side, in the histogram of those near in time
TIME_BITS = 39  # a key is a user, above so many bits for the time in seconds
PHASES = ("unknown", "before the user's last rating", "within a day of it", "later")


@dataclass(frozen=True)
class Timeline:
    levels: Levels
    timed: Indices  # the places of the pairs that have a time
    pair_keys: Indices  # of those
    # Their users' ratings, by user and then time.
    keys: Indices
    given_levels: Indices
    residuals: Floats  # from the biases

    @classmethod
    def of(
        cls, ratings: Ratings, levels: Levels, biases: Biases, users: Indices, times: Floats
    ) -> Self:
        (timed,) = (~np.isnan(times)).nonzero()
        distinct, rows = np.unique(users[timed], return_inverse=True)
        own = ratings.of_users(distinct)
        assert own.times is not None
        residuals = replace(biases, users=biases.users[distinct]).residuals(own)
        # A last key, of no user, stands after all the others.
        keys = np.append(_keys(own.users, own.times), len(distinct) + 1 << TIME_BITS)
        order = keys.argsort(kind="stable")
        given = np.pad(levels.nearest(own.values), (0, 1))
        residuals = np.pad(residuals / np.float32(levels.std), (0, 1))
        pair_keys = _keys(rows, times[timed])
        return cls(levels, timed, pair_keys, keys[order], given[order], residuals[order])

    def phases(self) -> Indices:
        """Each timed pair's place in PHASES."""
        keys = self.pair_keys
        ends = self._start((keys >> TIME_BITS) + 1)
        phases = 1 + np.digitize(keys - self.keys[ends - 1], [0, DAY])
        return np.where(ends > self._start(keys >> TIME_BITS), phases, len(PHASES) - 1)

    def histograms(self) -> Floats:
        """Levels × timed pairs: the nearest ratings, which count for less with each minute away."""
        keys = self.pair_keys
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

    def features(self, windows: tuple[int, ...], means: Floats) -> Floats:
        """Features × timed pairs, given all the pairs' predicted `means`."""
        keys, means = self.pair_keys, means[self.timed]
        values = self.levels.z_scores[:, 0][self.given_levels]
        running_sums = np.pad([values, self.residuals], [(0, 0), (1, 0)]).cumsum(1, dtype=float)
        features = [np.ones(len(keys))]
        # In each window: how many ratings the user gave, and how far above the prediction.
        for window in windows:
            start = self.keys.searchsorted(keys - window)
            end = self.keys.searchsorted(keys + window, "right")
            n = end - start
            total, residual = running_sums[:, end] - running_sums[:, start]
            features += [np.log1p(n) / 3, (total - n * means) / (n + 2), residual / (n + 2)]

        # The user's previous and next rating.
        before, after = self.keys.searchsorted(keys), self.keys.searchsorted(keys, "right")
        n_earlier = before - self._start(keys >> TIME_BITS)
        n_later = self._start((keys >> TIME_BITS) + 1) - after
        for place, exists in ((before - 1, n_earlier > 0), (after, n_later > 0)):
            gap = np.log1p(np.abs(self.keys[place] - keys)) / 8
            of_rating: list[Any] = [1, gap, values[place] - means, self.residuals[place]]
            features += [exists * x for x in of_rating]

        # How far into the user's history the pair is.
        n_all = n_earlier + (after - before) + n_later
        share = (n_earlier + 0.5) / (n_all + 1)
        return np.array([*features, share, np.log1p(n_earlier) / 3, np.log1p(n_later) / 3])

    def _start(self, users: Indices) -> Indices:
        """Where each user's ratings start."""
        return self.keys.searchsorted(users << TIME_BITS)


def _keys(users: Indices, times: Floats) -> Indices:
    return (users.astype(np.int64) << TIME_BITS) | (times.astype(np.int64) + 2 ** (TIME_BITS - 1))
