"""Where the users × items part of ranking is worked out. Only small arrays come back from it."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np

from starcast.data.arrays import Floats, Indices
from starcast.data.ratings import Ratings
from starcast.ranking import top
from starcast.ranking.links import Links

Wide: TypeAlias = Any  # an array on a board: NumPy's, or a tensor

CELLS_AT_ONCE = 2**20  # few enough to stay in cache, and enough to keep threads off the interpreter


class Board:
    """In NumPy, which starts at once. `DeviceBoard` is for a GPU."""

    def users_at_once(self, n_items: int) -> int:
        return max(CELLS_AT_ONCE // n_items, 8)

    def working(self) -> AbstractContextManager[None]:
        return nullcontext()

    def put(self, array: Floats | Indices) -> Wide:
        return array

    def get(self, array: Wide) -> Floats:
        return array

    def pull(self, links: Links, met: Ratings, weights: Floats) -> Wide:
        return links.pull(met, weights)

    def squares(self, rows: Wide) -> Floats:
        """Each row's sum of them."""
        return np.vecdot(rows, rows)

    def highest(self, scores: Wide, n: int) -> Indices:
        return top.highest(scores, n)

    def at(self, rows: Wide, users: Indices, items: Indices) -> Floats:
        return self.get(rows.take(self.put(users * rows.shape[1] + items)))


HOST = Board()
