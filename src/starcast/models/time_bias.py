"""Time, cut into periods: a user's sittings and days, and an item's seasons. Each has an offset."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from starcast.data.arrays import Arrays, Floats, Indices, nest, unnest
from starcast.data.ratings import DAY, Ratings

USUAL_VARIANCE = 0.02  # of the offsets, in standard units


class Span(NamedTuple):
    of_users: bool  # or of items
    seconds: int

    def owners(self, users: Indices, items: Indices) -> Indices:
        return users if self.of_users else items

    def keys(self, users: Indices, items: Indices, times: Floats) -> Indices:
        """The owner and the period, in one number that sorts by both."""
        return _keys(self.owners(users, items), self._periods(times))

    def numbered(self, ratings: Ratings) -> tuple[Indices, Indices]:
        """The keys of these ratings in order, each once, and every rating's place among them."""
        assert ratings.times is not None
        places, keys, count = np.empty(len(ratings), np.int32), [np.zeros(0, np.int64)], 0
        for block in ratings.blocks() if self.of_users else [slice(None)]:
            if len(owners := self.owners(ratings.users, ratings.items)[block]):
                own, places[block] = _numbered(owners, self._periods(ratings.times[block]))
                places[block] += count
                keys.append(own)
                count += len(own)
        return np.concatenate(keys), places

    def _periods(self, times: Floats) -> Indices:
        periods = times / self.seconds
        return np.floor(periods, out=periods).astype(np.int32)


def _keys(owners: Indices, periods: Indices) -> Indices:
    return owners.astype(np.int64) << 32 | periods.astype(np.int64) + 2**31


def _numbered(owners: Indices, periods: Indices) -> tuple[Indices, Indices]:
    """Through a table of owners × periods where that is small, which spares a sort."""
    least, first = owners.min(), periods.min()
    shape = int(owners.max() - least) + 1, int(periods.max() - first) + 1
    if shape[0] * shape[1] > len(owners):
        return np.unique(_keys(owners, periods), return_inverse=True)
    cells, taken = (owners - least) * shape[1] + (periods - first), np.zeros(shape, bool)
    taken.ravel()[cells] = True
    rows, columns = taken.nonzero()
    return _keys(rows + least, columns + first), (taken.cumsum(dtype=np.int32) - 1)[cells]


SPANS = {"sitting": Span(True, 600), "day": Span(True, DAY), "season": Span(False, 91 * DAY)}


@dataclass(frozen=True)
class Periods:
    span: Span
    keys: Indices  # ascending
    offsets: Floats
    usual: Floats  # each owner's mean offset over their ratings, for an unknown time or period
    variance: float  # of the offsets, before any rating is seen

    @classmethod
    def over(cls, span: Span, ratings: Ratings, old: Self | None = None) -> tuple[Self, Indices]:
        """The periods that have ratings, at their old offsets or 0, and each rating's period."""
        keys, groups = span.numbered(ratings)
        offsets = np.nan_to_num(old.find(keys)) if old else np.zeros(len(keys), np.float32)
        periods = cls(span, keys, offsets, offsets[:0], old.variance if old else USUAL_VARIANCE)
        return periods, groups

    def with_offsets(
        self, offsets: Floats, groups: Indices, counts: tuple[Indices, Indices]
    ) -> Self:
        """Ready to answer, with only the periods in `groups`. `counts` are of both sides."""
        own, sizes = self.span.owners(*counts), np.bincount(groups, minlength=len(offsets))
        usual = np.bincount(self.keys >> 32, sizes * offsets, len(own)) / own.clip(min=1)
        kept = sizes > 0
        return replace(
            self, keys=self.keys[kept], offsets=offsets[kept], usual=usual.astype(np.float32)
        )

    def find(self, keys: Indices) -> Floats:
        """The offsets of these keys; NaN for a period without ratings."""
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.offsets[places], np.nan)

    def at(self, users: Indices, items: Indices, times: Floats | None) -> tuple[Floats, Floats]:
        """Each pair's offset, and the variance that it has for being unknown."""
        offsets = self.usual[self.span.owners(users, items)]
        doubts = np.full(len(users), self.variance, np.float32)
        if times is not None and len(self.keys) and (timed := ~np.isnan(times)).any():
            found = self.find(self.span.keys(users[timed], items[timed], times[timed]))
            offsets[timed] = np.where(np.isnan(found), offsets[timed], found)
            doubts[timed] *= np.isnan(found)
        return offsets, doubts

    def arrays(self) -> Arrays:
        own = {"keys": self.keys, "offsets": self.offsets, "usual": self.usual}
        return own | {"variance": np.array(self.variance)}


def at_periods(
    periods: dict[str, Periods], users: Indices, items: Indices, times: Floats | None
) -> Floats:
    """`Periods.at`, summed."""
    total = np.zeros((2, len(users)), np.float32)
    for each in periods.values():
        total += each.at(users, items, times)
    return total


def periods_to_arrays(periods: dict[str, Periods]) -> Arrays:
    return nest(**{name: each.arrays() for name, each in periods.items()})


def periods_from_arrays(arrays: Arrays) -> dict[str, Periods]:
    stored = {name: unnest(arrays, name) for name in SPANS}
    return {
        name: Periods(SPANS[name], a["keys"], a["offsets"], a["usual"], a["variance"].item())
        for name, a in stored.items()
        if a
    }
