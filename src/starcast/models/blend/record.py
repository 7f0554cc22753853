"""What the ratings themselves say of a pair, for the combiner. All is in standard units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from starcast.data.arrays import Arrays, Floats, Indices, nest, unnest
from starcast.data.levels import Levels
from starcast.data.ratings import DAY, Ratings
from starcast.models.bias import Biases

PRIOR = 4  # ratings, spread as everyone's are, that are added to each histogram
WINDOWS = (0, 20, 120, 1800, DAY, 30 * DAY)  # seconds, to each side
NEIGHBOURS = 5  # ratings to each side, in the histogram of those near in time
LONGEST = 2**38  # seconds; a key has 39 bits for the time, from −LONGEST on
MOMENTS = ("unknown", "before the user's last rating", "within a day of it", "later")
N_TIMED = 3 * len(WINDOWS) + 12


@dataclass(frozen=True)
class Record:
    levels: Levels
    offsets: Biases
    users: Floats  # levels × users: how often each was given
    items: Floats
    # The ratings by user and then time; empty if they have no times.
    keys: Indices
    given: Indices  # levels
    surprises: Floats  # residuals from the offsets

    @classmethod
    def of(cls, ratings: Ratings, levels: Levels, offsets: Biases) -> Self:
        given = levels.nearest(ratings.values)
        users, items = (
            levels.histograms(given, owners, n).astype(np.float32)
            for owners, n in ((ratings.users, ratings.n_users), (ratings.items, ratings.n_items))
        )
        keys = (
            np.zeros(0, np.int64) if ratings.times is None else _keys(ratings.users, ratings.times)
        )
        surprises = offsets.residuals(ratings)[: len(keys)] / np.float32(levels.std)
        given = given[: len(keys)].copy()
        for block in ratings.blocks():
            order = keys[block].argsort(kind="stable")
            for array in (keys, given, surprises):
                array[block] = array[block][order]
        return cls(levels, offsets, users, items, keys, given, surprises)

    def fold_in(self, histories: Ratings) -> Self:
        theirs = self.of(histories, self.levels, self.offsets.fold_in(histories))
        return replace(theirs, items=self.items)

    def facts(self, users: Indices, items: Indices, times: Floats | None, means: Floats) -> Floats:
        """Features × pairs, beside the members' joint `means`."""
        of_users, of_items = self._summaries
        timed = np.zeros((N_TIMED, len(users)), np.float32)
        if (known := self._timed(users, times)).any():
            assert times is not None
            timed[:, known] = self._around(users[known], times[known], means[known])
        return np.vstack([of_users.take(users, axis=1), of_items.take(items, axis=1), timed])

    def habits(self, users: Indices, items: Indices, times: Floats | None) -> Floats:
        """3 × levels × pairs: how much the user, the item and the moment favour each level."""
        near = np.zeros((len(self.levels), len(users)), np.float32)
        if (known := self._timed(users, times)).any():
            assert times is not None
            keys, columns = _keys(users[known], times[known]), known.nonzero()[0]
            middle = (self.keys.searchsorted(keys) + self.keys.searchsorted(keys, "right")) // 2
            for step in range(-NEIGHBOURS, NEIGHBOURS):
                places = (middle + step).clip(0, len(self.keys) - 1)
                theirs = (places == middle + step) & (self.keys[places] >> 39 == keys >> 39)
                near[self.given[places], columns] += (
                    theirs * 4 / (1 + np.abs(self.keys[places] - keys) / 60) ** 0.5
                )
        counts = np.stack([self.users.take(users, axis=1), self.items.take(items, axis=1), near])
        return np.log1p(counts / np.float32(PRIOR * self.levels.shares[:, None]))

    def moments(self, users: Indices, times: Floats | None) -> Indices:
        """Each pair's place in MOMENTS."""
        moments = np.zeros(len(users), int)
        if (known := self._timed(users, times)).any():
            assert times is not None
            last = self.keys[self.keys.searchsorted(users[known].astype(np.int64) + 1 << 39) - 1]
            moments[known] = 1 + np.digitize(_keys(users[known], times[known]) - last, [0, DAY])
        return moments

    def _timed(self, users: Indices, times: Floats | None) -> Indices:
        return (
            ~np.isnan(times) if times is not None and len(self.keys) else np.zeros(len(users), bool)
        )

    def _around(self, users: Indices, times: Floats, means: Floats) -> Floats:
        """The user's ratings within each window, and the one just before and just after."""
        keys, running = _keys(users, times), self._running
        first, last = (
            self.keys.searchsorted(user.astype(np.int64) << 39) for user in (users, users + 1)
        )
        features = [np.ones(len(keys))]
        for window in WINDOWS:
            start, end = (
                self.keys.searchsorted(keys - window),
                self.keys.searchsorted(keys + window, "right"),
            )
            n, (total, surprise) = end - start, running[:, end] - running[:, start]
            features += [np.log1p(n) / 3, (total - n * means) / (n + 2), surprise / (n + 2)]
        before, after = self.keys.searchsorted(keys), self.keys.searchsorted(keys, "right")
        for place, exists in ((before - 1, before > first), (after, after < last)):
            place = place.clip(0, len(self.keys) - 1)
            gap = np.log1p(np.abs(self.keys[place] - keys)) / 8
            value = self.levels.z_scores[self.given[place], 0]
            features += [exists * x for x in (1, gap, value - means, self.surprises[place])]
        share = (before - first + 0.5) / (last - first + 1)
        return np.array(
            [*features, share, np.log1p(before - first) / 3, np.log1p(last - after) / 3]
        )

    @cached_property
    def _running(self) -> Floats:
        """The sums of the ratings before each place, and of their surprises."""
        sums = np.zeros((2, len(self.given) + 1))
        sums[0, 1:], sums[1, 1:] = self.levels.z_scores[:, 0][self.given], self.surprises
        return sums.cumsum(1, out=sums)

    @cached_property
    def _summaries(self) -> list[Floats]:
        """Of each user and item: the count, mean, spread, ends of the scale, and offset."""
        positions, summaries = self.levels.z_scores[:, 0], []
        for counts, offsets in ((self.users, self.offsets.users), (self.items, self.offsets.items)):
            shares = (counts + PRIOR * self.levels.shares[:, None]) / (counts.sum(0) + PRIOR)
            mean = positions @ shares
            spread = np.sqrt((positions**2 @ shares - mean**2).clip(min=0))
            rows = np.log1p(counts.sum(0)) / 2 - 2, mean, spread - 1, *np.sqrt(shares[[0, -1]])
            summaries.append(np.array([*rows, offsets / self.levels.std], np.float32))
        return summaries

    def arrays(self) -> Arrays:
        own = {
            name: getattr(self, name) for name in ("users", "items", "keys", "given", "surprises")
        }
        return nest(own=own, levels=self.levels.arrays(), offsets=self.offsets.arrays())

    @classmethod
    def restore(cls, arrays: Arrays) -> Self:
        levels, offsets = (
            Levels.restore(unnest(arrays, "levels")),
            Biases.restore(unnest(arrays, "offsets")),
        )
        return cls(levels, offsets, **unnest(arrays, "own"))


def _keys(users: Indices, times: Floats) -> Indices:
    return users.astype(np.int64) << 39 | times.astype(np.int64) + LONGEST
