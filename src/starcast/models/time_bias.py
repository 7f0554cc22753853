"""Time-binned biases, as in timeSVD++ (Koren, 2009).

A user has a bias for each burst of ratings and for each day, and an item has one for each season.
The setting `time_bins` says how long those three are.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from starcast.data.arrays import Floats, Indices, slices
from starcast.data.layouts import ROWS, Layout, Layouts
from starcast.data.matrix import COUNT_CHUNK
from starcast.data.ratings import DAY, Ratings
from starcast.models.base import Model
from starcast.settings import listed

DEFAULT_TIME_BINS = (600, DAY, 91 * DAY)
TIME_BIAS_VARIANCE = 0.02  # the prior's, for z-scored ratings
ITEM_BLOCKS = 128  # of `Ratings.blocks`: enough to fill a table of items × seasons
BIN_BITS = 32  # a key is a user or an item, above so many bits for the bin


@dataclass(frozen=True)
class Span:
    """A way to cut time into bins: for each user or for each item, and how long they are."""

    of_users: bool
    seconds: int

    def side(self, users: Indices, items: Indices) -> Indices:
        return users if self.of_users else items

    def keys(self, users: Indices, items: Indices, times: Floats) -> Indices:
        """Each pair's id and bin, in one number that sorts by both."""
        return _keys(self.side(users, items), self._bins(times))

    def unique_keys(self, ratings: Ratings) -> tuple[Indices, Indices]:
        """The distinct keys of these ratings in order, and each rating's place among them."""
        assert ratings.times is not None
        ids = self.side(ratings.users, ratings.items)
        places = np.empty(len(ratings), np.int32)
        # Each block is sorted alone, within the cache.
        blocks = ratings.blocks(1 if self.of_users else ITEM_BLOCKS) if ratings else []
        parts = []
        for block in blocks:
            found, places[block] = _unique_keys(ids[block], self._bins(ratings.times[block]))
            parts.append(found)
        keys = np.concatenate([np.zeros(0, np.int64), *parts])
        if not self.of_users:  # no user is in two blocks, or in two shards
            keys = np.unique(ratings.group.concatenate(np.unique(keys)))
        for block, found in zip(blocks, parts, strict=True):
            if self.of_users:
                places[block] += keys.searchsorted(found[0])
            else:
                places[block] = keys.searchsorted(found)[places[block]]
        return keys, places

    def _bins(self, times: Floats) -> Indices:
        bins = times / self.seconds
        bins.clip(-(2**31), 2**31 - 1, out=bins)
        return np.floor(bins, out=bins).astype(np.int32)


def _keys(ids: Indices, bins: Indices) -> Indices:
    return (ids.astype(np.int64) << BIN_BITS) | (bins.astype(np.int64) + 2**31)


def _unique_keys(ids: Indices, bins: Indices) -> tuple[Indices, Indices]:
    """Through a table of ids × bins where that is small, which spares a sort."""
    first_id, first_bin = int(ids.min()), int(bins.min())
    n_ids, n_bins = int(ids.max()) - first_id + 1, int(bins.max()) - first_bin + 1
    if n_ids * n_bins > len(ids):
        return np.unique(_keys(ids, bins), return_inverse=True)
    cells = (ids - first_id) * n_bins + (bins - first_bin)
    taken = np.zeros((n_ids, n_bins), bool)
    taken.ravel()[cells] = True
    rows, columns = taken.nonzero()
    places = taken.cumsum(dtype=np.int32) - 1
    return _keys(rows + first_id, columns + first_bin), places[cells]


def _nested(seconds: tuple[int, ...]) -> tuple[int, ...]:
    if len(seconds) != 3 or seconds[1] % seconds[0]:
        raise ValueError("should be three numbers of seconds, the second a multiple of the first")
    return seconds


class TimeBinned(Model):
    """The setting of a model that has time-binned biases."""

    time_bins: Annotated[
        tuple[PositiveInt, ...], BeforeValidator(listed), AfterValidator(_nested)
    ] = Field(
        DEFAULT_TIME_BINS, description="Seconds in a user's short and long bins, and an item's."
    )

    def spans(self) -> dict[str, Span]:
        """The finest first. The names sort that way too, so a model file keeps the order."""
        burst, day, season = self.time_bins
        return {"burst": Span(True, burst), "day": Span(True, day), "season": Span(False, season)}


@dataclass(frozen=True)
class TimeBias:
    """The biases of one span's bins. Only bins that hold ratings have one."""

    span: Span
    keys: Indices  # ascending
    biases: Floats
    averages: Floats  # each id's mean bias over its ratings, for an unknown time or an empty bin
    variance: float  # of a bias, before any rating is seen

    @classmethod
    def over(cls, span: Span, ratings: Ratings, old: Self | None = None) -> tuple[Self, Indices]:
        """The bins of these ratings, at their `old` biases or 0, and each rating's bin."""
        keys, bins = span.unique_keys(ratings)
        biases = np.zeros(len(keys), np.float32)
        if old:
            for chunk in slices(len(keys), COUNT_CHUNK):
                biases[chunk] = np.nan_to_num(old.find(keys[chunk]))
        variance = old.variance if old else TIME_BIAS_VARIANCE
        return cls(span, keys, biases, np.zeros(0, np.float32), variance), bins

    @property
    def ids(self) -> Indices:
        """The user or the item of each bin."""
        return self.keys >> BIN_BITS

    def layout(self, n_users: int) -> Layout | None:
        """Of an array with a number for each bin."""
        if not self.span.of_users:
            return None
        return Layout(0, np.diff(self.keys.searchsorted(np.arange(n_users + 1) << BIN_BITS)))

    def layouts(self) -> Layouts:
        if not (bins := self.layout(len(self.averages))):
            return {}
        return {"keys": replace(bins, user_unit=1 << BIN_BITS), "biases": bins, "averages": ROWS}

    def with_biases(self, biases: Floats, bins: Indices, ratings: Ratings) -> Self:
        """Ready to predict, given the bin of each of the training `ratings`."""
        sizes, id_counts = np.zeros(len(biases), np.int32), ratings.user_counts
        np.add.at(sizes, bins, np.int32(1))
        if not self.span.of_users:
            sizes, id_counts = ratings.group.sum(sizes), ratings.total_item_counts()
        sums = np.zeros(len(id_counts))
        for chunk in slices(len(biases), COUNT_CHUNK):
            sums += np.bincount(
                self.keys[chunk] >> BIN_BITS, sizes[chunk] * biases[chunk], len(sums)
            )
        averages = (sums / id_counts.clip(min=1)).astype(np.float32)
        if sizes.all():
            return replace(self, biases=biases, averages=averages)
        return replace(self, keys=self.keys[sizes > 0], biases=biases[sizes > 0], averages=averages)

    def find(self, keys: Indices) -> Floats:
        """The biases of these keys; NaN for a bin without ratings."""
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.biases[places], np.nan)

    def at(self, users: Indices, items: Indices, times: Floats | None) -> tuple[Floats, Floats]:
        """Each pair's bias, and its variance, which is 0 where the bin has ratings."""
        biases = self.averages[self.span.side(users, items)]
        variances = np.full(len(users), self.variance, np.float32)
        if times is not None and len(self.keys) and not np.isnan(times).all():
            timed = ~np.isnan(times)
            found = self.find(self.span.keys(users[timed], items[timed], times[timed]))
            biases[timed] = np.where(np.isnan(found), biases[timed], found)
            variances[timed] *= np.isnan(found)
        return biases, variances


def total_time_bias(
    time_biases: dict[str, TimeBias], users: Indices, items: Indices, times: Floats | None
) -> Floats:
    """2 × pairs: the biases and the variances of `TimeBias.at`, summed over the spans."""
    total = np.zeros((2, len(users)), np.float32)
    for time_bias in time_biases.values():
        total += time_bias.at(users, items, times)
    return total
