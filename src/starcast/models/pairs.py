"""Sums over the rated pairs, as sparse products that read only the items' numbers from memory."""

import copy

import numpy as np

from starcast.data.arrays import Floats
from starcast.data.ratings import Ratings

BLOCKS = 8  # in each part


class Pairs:
    """The matrix of who rated what, in parts that share one array of ones."""

    def __init__(self, ratings: Ratings) -> None:
        from scipy.sparse import csr_array

        self.ratings, self.blocks = ratings, ratings.blocks(BLOCKS)
        ones = np.ones(max(block.stop - block.start for block in self.blocks), np.float32)
        starts = ratings.user_bounds()
        firsts = [0, *(ratings.users[block.start] for block in self.blocks[1:]), ratings.n_users]
        self.parts = []
        for block, first, end in zip(self.blocks, firsts, firsts[1:], strict=False):
            # Filled afterwards, since SciPy would copy a view of a far larger array.
            rows = csr_array((end - first, ratings.n_items))
            columns = rows.T
            for part in (rows, columns):
                part.indices, part.indptr = (
                    ratings.items[block],
                    starts[first : end + 1] - block.start,
                )
                part.data = ones[: len(part.indices)]
            self.parts.append((slice(first, end), rows, columns))

    def by_user(self, of_items: Floats) -> Floats:
        """For each user, the sum of these over the items that they rated."""
        narrow = of_items.astype(np.float32)
        return np.concatenate([rows @ narrow for _, rows, _ in self.parts])

    def by_item(self, of_users: Floats) -> Floats:
        total = np.zeros(self.ratings.n_items)
        for users, _, columns in self.parts:
            total += columns @ of_users[users].astype(np.float32)
        return total

    def sums_above(self, mean: float) -> tuple[Floats, Floats, float]:
        """Of the ratings less the mean: for each user, for each item, and of all their squares."""
        ratings, squares = self.ratings, 0.0
        of_users, of_items = np.zeros(ratings.n_users), np.zeros(ratings.n_items)
        for block, (users, rows, _) in zip(self.blocks, self.parts, strict=True):
            gaps = copy.copy(rows)
            gaps.data = np.subtract(ratings.values[block], mean, dtype=np.float64)
            of_users[users] = gaps.sum(1)
            of_items += gaps.sum(0)
            squares += np.einsum("k,k", gaps.data, gaps.data)
        return of_users, of_items, squares
