"""How much each item is met: in all, and lately."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from starcast.data.arrays import Floats, Indices
from starcast.data.ratings import LARGE, Ratings

STRETCHES = 64  # of time, each with as many entries
MEMORIES = (0.2, 0.6, 0.9, 1)  # a stretch's weight over the next one's
SHORT, LONG = 1, 2  # two of those


@dataclass(frozen=True)
class Demand:
    totals: Floats
    ends: Floats  # of the stretches; none without times
    counts: Floats  # stretches × items

    @classmethod
    def of(cls, met: Ratings) -> Self:
        totals, n = met.item_counts.astype(np.float32), met.n_items
        if met.times is None:
            return cls(totals, np.zeros(0), np.zeros((0, n), np.float16))
        timed = met if np.isfinite(met.times).all() else met[np.isfinite(met.times)]
        times = timed.times
        assert times is not None
        pieces = len(times) // LARGE + 1
        some = np.sort(times[::pieces])
        ends = some[np.arange(1, STRETCHES + 1) * (len(some) - 1) // STRETCHES]
        ends = np.unique(np.append(ends[:-1], times.max()))
        counts = np.zeros(len(ends) * n, np.int64)
        for own, items in zip(
            *(np.array_split(x, pieces) for x in (times, timed.items)), strict=True
        ):
            counts += np.bincount(ends.searchsorted(own) * n + items, minlength=len(counts))
        return cls(totals, ends, counts.reshape(-1, n).clip(max=60_000).astype(np.float16))

    def of_several(self, least: int) -> Self:
        """Without the counts below `least`, which would show what a few people did at one time.

        Those entries are spread over all the items, as all entries are.
        """
        counts = self.counts.astype(np.float32)
        few = counts * (counts < least)
        return replace(self, counts=counts - few + few.sum(1, keepdims=True) * self.overall)

    def stretches(self, moments: Floats) -> Indices:
        """How many have ended by each moment."""
        return self.ends.searchsorted(moments, "right")

    @cached_property
    def overall(self) -> Floats:
        return (self.totals + 1) / (self.totals + 1).sum()

    @cached_property
    def shares(self) -> Floats:
        """Memories × `stretches` × items: shares of the entries in the stretches that have ended.

        As many entries as there are items are added, spread as all of them are.
        """
        sums = np.zeros((len(MEMORIES), len(self.ends) + 1, len(self.totals)), np.float32)
        for stretch, counts in enumerate(self.counts):
            sums[:, stretch + 1] = (
                np.array(MEMORIES, np.float32)[:, None] * sums[:, stretch] + counts
            )
        sums += self.overall * len(self.totals)
        sums /= sums.sum(2, keepdims=True)
        return sums
