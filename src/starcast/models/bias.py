"""The baseline predictor, which is also every model's cold-start fallback.

    prediction = mean + users[user] + items[item]
    bias       = Σ its residuals / (their number + shrinkage)

The shrinkage is the ratio of the noise's variance to the biases' variance. It is estimated from the
ratings by empirical Bayes (MacKay's updates), so it needs no tuning.
"""

import copy
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from pydantic import Field
lazy from scipy.sparse import csr_array

from starcast.data.arrays import Floats, Indices
from starcast.data.distributions import Prediction
from starcast.data.layouts import ROWS, Layouts
from starcast.data.ratings import Ratings
from starcast.data.workers import SINGLE_PROCESS, ProcessGroup
from starcast.models.base import Model, Predictor
from starcast.settings import Between, SearchSpace

SWEEPS = 8
PRIOR_SHRINKAGE = 5.0  # where the estimate starts, and what a handful of ratings stays near
COLD_START_SHRINKAGE = 100
CHUNK_BLOCKS = 8  # of `Ratings.blocks`, in each chunk of the rating matrix


@dataclass(frozen=True)
class Biases(Predictor):
    mean: float
    users: Floats
    items: Floats
    user_shrinkage: float
    item_shrinkage: float
    cold_start: tuple[float, float] = (0.0, 0.0)  # the biases of an unknown user and item

    def predict(self, users: Indices, items: Indices, times: Floats | None = None) -> Prediction:
        return Prediction(self.mean + self.users[users] + self.items[items])

    def predict_all(self, users: Indices, n_items: int) -> Floats:
        return self.mean + self.users[users, None] + self.items

    def fold_in(self, ratings: Ratings) -> Self:
        sums = ratings.user_sums(ratings.values - self.mean - self.items[ratings.items])
        users = sums / (ratings.user_counts + self.user_shrinkage)
        return replace(self, users=users.astype(np.float32))

    def layouts(self) -> Layouts:
        return {"users": ROWS}

    def residuals(self, ratings: Ratings) -> Floats:
        user_means = (self.mean + self.users).repeat(ratings.user_counts)
        return ratings.values - user_means - self.items.take(ratings.items)

    def with_cold_start(self) -> Self:
        """With one more user and one more item, numbered -1, that stand for unknown ones."""
        user, item = np.array(self.cold_start, np.float32)
        return replace(self, users=np.append(self.users, user), items=np.append(self.items, item))

    def with_better_users(self, ratings: Ratings, sums: Floats) -> Self:
        """The best user biases, given each user's sum of residuals under the present ones."""
        shift, users = _solve(
            self.users, sums, ratings.user_counts, self.user_shrinkage, ratings.group
        )
        return replace(self, mean=self.mean + shift, users=users)

    def with_better_items(self, ratings: Ratings, sums: Floats) -> Self:
        shift, items = _solve(self.items, sums, ratings.total_item_counts(), self.item_shrinkage)
        return replace(self, mean=self.mean + shift, items=items)


class Bias(Model):
    """The mean rating, plus a regularised bias for the user and one for the item."""

    name: ClassVar[str] = "bias"
    can_shard = True
    fitted: ClassVar[type[Predictor]] = Biases
    search_space: ClassVar[SearchSpace] = {
        "user_shrinkage": Between(0.1, 30),
        "item_shrinkage": Between(0.1, 30),
    }

    user_shrinkage: float | None = Field(
        None, gt=0, description="Shrinks a user's bias to 0, as if by this many average ratings."
    )
    item_shrinkage: float | None = Field(None, gt=0, description="The same for an item's bias.")

    def fit(self, ratings: Ratings, rng: np.random.Generator | None = None) -> Biases:
        """Alternating least squares, from sums alone: no residual is ever stored."""
        group = ratings.group
        mean = group.mean(ratings.values)
        biases = Biases(
            mean,
            np.zeros(ratings.n_users, np.float32),
            np.zeros(ratings.n_items, np.float32),
            self.user_shrinkage or PRIOR_SHRINKAGE,
            self.item_shrinkage or PRIOR_SHRINKAGE,
        )
        user_counts, item_counts = ratings.user_counts, ratings.total_item_counts()
        rated = RatedMatrix(ratings)
        user_sums, item_sums, total_squares = rated.centred_sums(mean)
        for _ in range(SWEEPS):
            users = biases.users + np.float64(biases.mean - mean)
            residual_sums = user_sums - user_counts * users - rated.by_user(biases.items)
            biases = biases.with_better_users(ratings, residual_sums)

            users = biases.users + np.float64(biases.mean - mean)
            sums_less_users = item_sums - rated.by_item(users)
            mean_before = biases.mean
            biases = biases.with_better_items(ratings, sums_less_users - item_counts * biases.items)

            items = biases.items + np.float64(biases.mean - mean_before)
            explained = group.sum(users @ (2 * user_sums - user_counts * users))
            explained += items @ (2 * sums_less_users - item_counts * items)
            biases = self._reestimated(biases, ratings, max(total_squares - float(explained), 0))
        user = _cold_start_bias(biases.users, user_counts, biases.user_shrinkage, group)
        item = _cold_start_bias(biases.items, item_counts, biases.item_shrinkage)
        return replace(biases, cold_start=(user, item))

    def _reestimated(self, biases: Biases, ratings: Ratings, squared_error: float) -> Biases:
        """MacKay's update of each shrinkage that was not given."""
        # Degrees of freedom: how many of the biases the ratings determine, and not the shrinkage.
        group = ratings.group
        user_counts, item_counts = ratings.user_counts, ratings.total_item_counts()
        user_dof = group.sum(np.sum(user_counts / (user_counts + biases.user_shrinkage)))
        item_dof = np.sum(item_counts / (item_counts + biases.item_shrinkage))
        noise = squared_error / max(ratings.total_size() - user_dof - item_dof, 1)
        user_squares = group.sum(np.square(biases.users).sum())
        item_squares = np.square(biases.items).sum()
        return replace(
            biases,
            user_shrinkage=self.user_shrinkage or _shrinkage(user_squares, user_dof, noise),
            item_shrinkage=self.item_shrinkage or _shrinkage(item_squares, item_dof, noise),
        )


def _solve(
    biases: Floats,
    sums: Floats,
    counts: Indices,
    shrinkage: float,
    group: ProcessGroup = SINGLE_PROCESS,
) -> tuple[float, Floats]:
    """A shift of the mean, which is not shrunk, and the biases that go best with it."""
    sums = sums + counts * biases
    shares = 1 / (counts + shrinkage)
    shift = float(group.sum(np.sum(sums * shares)) / group.sum(np.sum(counts * shares)))
    return shift, ((sums - shift * counts) * shares).astype(np.float32)


def _shrinkage(squares: float, dof: float, noise: float) -> float:
    if noise == 0:
        return PRIOR_SHRINKAGE
    variance = (squares + noise / PRIOR_SHRINKAGE) / (dof + 1)
    return max(float(noise / variance), 0.1)


def _cold_start_bias(
    biases: Floats, counts: Indices, shrinkage: float, group: ProcessGroup = SINGLE_PROCESS
) -> float:
    """The mean residual of those with one rating, who were unknown until that rating came."""
    residuals = biases[counts == 1] * (1 + shrinkage)
    return float(group.sum(residuals.sum()) / (group.sum(len(residuals)) + COLD_START_SHRINKAGE))


class RatedMatrix:
    """The 0/1 matrix of who rated what. Its chunks of users share one array of ones, so that a
    product reads only the items' numbers from memory."""

    def __init__(self, ratings: Ratings) -> None:
        self.ratings = ratings
        blocks = ratings.blocks(CHUNK_BLOCKS)
        ones = np.ones(max(block.stop - block.start for block in blocks), np.float32)
        starts = ratings.user_bounds()
        edges = [0, *(ratings.users[block.start] for block in blocks[1:]), ratings.n_users]
        self.chunks = []
        for block, first, end in zip(blocks, edges, edges[1:], strict=False):
            # Filled afterwards, since SciPy would copy a view of a far larger array.
            rows = csr_array((end - first, ratings.n_items))
            columns = rows.T
            for matrix in (rows, columns):
                matrix.indices = ratings.items[block]
                matrix.indptr = starts[first : end + 1] - block.start
                matrix.data = ones[: len(matrix.indices)]
            self.chunks.append((block, slice(first, end), rows, columns))

    def by_user(self, item_values: Floats) -> Floats:
        """For each user, the sum of these over the items that they rated."""
        narrow = item_values.astype(np.float32)
        return np.concatenate([rows @ narrow for _, _, rows, _ in self.chunks])

    def by_item(self, user_values: Floats) -> Floats:
        total = np.zeros(self.ratings.n_items)
        for _, users, _, columns in self.chunks:
            total += columns @ user_values[users].astype(np.float32)
        return self.ratings.group.sum(total)

    def centred_sums(self, mean: float) -> tuple[Floats, Floats, float]:
        """Sums of the ratings less the mean: by user, by item, and of all their squares."""
        user_sums, item_sums = np.zeros(self.ratings.n_users), np.zeros(self.ratings.n_items)
        squares = 0.0
        for block, users, rows, _ in self.chunks:
            centred = copy.copy(rows)
            centred.data = np.subtract(self.ratings.values[block], mean, dtype=np.float64)
            user_sums[users] = centred.sum(1)
            item_sums += centred.sum(0)
            squares += np.einsum("k,k", centred.data, centred.data)
        return user_sums, self.ratings.group.sum(item_sums), self.ratings.group.sum(squares)
