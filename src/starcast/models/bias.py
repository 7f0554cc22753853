"""The baseline, and every model's fallback.

    prediction = mean + user_offset + item_offset

An offset is the sum of its residuals over (their number + shrinkage). The shrinkage is the ratio
of the noise's variance to the offsets' variance, and is estimated from the ratings by empirical
Bayes (MacKay's updates), so it needs no tuning.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from starcast.data.arrays import Arrays, Floats, Indices, Mask
from starcast.data.distributions import Prediction
from starcast.data.ratings import Ratings
from starcast.models.base import Model, Predictor
from starcast.models.pairs import Pairs
from starcast.training.run import Run

SWEEPS = 8
LONE_SHRINKAGE = 100
USUAL_SHRINKAGE = 5.0  # where the estimate starts, and what a handful of ratings stays near


class Bias(Model):
    """The mean rating, plus a shrunken offset for the user and one for the item."""

    name: ClassVar[str] = "bias"

    user_shrinkage: float | None = Field(
        None, gt=0, description="Pulls a user's offset to 0, as if by this many average ratings."
    )
    item_shrinkage: float | None = Field(None, gt=0, description="The same for an item's offset.")

    def train(self, ratings: Ratings, validation: Mask, run: Run) -> tuple["Biases", Prediction]:
        held_out, unaware = ratings[validation], self.offsets(ratings[~validation])
        return self.offsets(ratings), unaware.predict(held_out.users, held_out.items)

    def update(self, old: Predictor, ratings: Ratings, fresh: float, run: Run) -> "Biases":
        return self.offsets(ratings)

    def restore(self, arrays: Arrays) -> "Biases":
        return Biases.restore(arrays)

    def offsets(self, ratings: Ratings) -> "Biases":
        offsets = Biases(
            float(ratings.values.mean(dtype=np.float64)),
            np.zeros(ratings.n_users, np.float32),
            np.zeros(ratings.n_items, np.float32),
            self.user_shrinkage or USUAL_SHRINKAGE,
            self.item_shrinkage or USUAL_SHRINKAGE,
        )
        user_counts, item_counts = ratings.user_counts, ratings.item_counts
        # The residuals' sums all follow from sums of the offsets, so no residual is ever stored.
        start, pairs = offsets.mean, Pairs(ratings)
        of_users, of_items, squares = pairs.sums_above(start)
        for _ in range(SWEEPS):
            users = offsets.users + np.float64(offsets.mean - start)
            sums = of_users - user_counts * users - pairs.by_user(offsets.items)
            offsets = offsets.with_better_users(ratings, sums)
            users = offsets.users + np.float64(offsets.mean - start)
            left, before = of_items - pairs.by_item(users), offsets.mean
            offsets = offsets.with_better_items(ratings, left - item_counts * offsets.items)
            items = offsets.items + np.float64(offsets.mean - before)
            explained = users @ (2 * of_users - user_counts * users)
            explained += items @ (2 * left - item_counts * items)
            # How many of the offsets the ratings determine, as opposed to the shrinkage.
            user_freedom = np.sum(user_counts / (user_counts + offsets.user_shrinkage))
            item_freedom = np.sum(item_counts / (item_counts + offsets.item_shrinkage))
            spare = max(len(ratings) - user_freedom - item_freedom, 1)
            noise = max(squares - float(explained), 0) / spare
            offsets = replace(
                offsets,
                user_shrinkage=self.user_shrinkage
                or _shrinkage(offsets.users, user_freedom, noise),
                item_shrinkage=self.item_shrinkage
                or _shrinkage(offsets.items, item_freedom, noise),
            )
        user = _lone(offsets.users, user_counts, offsets.user_shrinkage)
        item = _lone(offsets.items, item_counts, offsets.item_shrinkage)
        return replace(offsets, strangers=(user, item))


def _lone(offsets: Floats, counts: Indices, shrinkage: float) -> float:
    """The mean residual of those with one rating: left out, that rating would be a stranger's."""
    residuals = offsets[counts == 1] * (1 + shrinkage)
    return float(residuals.sum() / (len(residuals) + LONE_SHRINKAGE))


def _shrinkage(offsets: Floats, freedom: float, noise: float) -> float:
    if noise == 0:
        return USUAL_SHRINKAGE
    variance = (np.square(offsets).sum() + noise / USUAL_SHRINKAGE) / (freedom + 1)
    return max(float(noise / variance), 0.1)


@dataclass(frozen=True)
class Biases(Predictor):
    mean: float
    users: Floats
    items: Floats
    user_shrinkage: float
    item_shrinkage: float
    strangers: tuple[float, float] = (0.0, 0.0)  # the offsets of an unknown user and item

    def score(self, users: Indices, items: Indices) -> Floats:
        return self.mean + self.users[users] + self.items[items]

    def predict(self, users: Indices, items: Indices, times: Floats | None = None) -> Prediction:
        return Prediction(self.score(users, items))

    def predict_all(self, users: Indices, n_items: int) -> Floats:
        return self.mean + self.users[users, None] + self.items

    def with_unknown(self) -> Self:
        """With a last user and a last item, numbered -1, who are strangers."""
        user, item = np.array(self.strangers, np.float32)
        return replace(self, users=np.append(self.users, user), items=np.append(self.items, item))

    def fold_in(self, histories: Ratings) -> Self:
        sums = histories.user_sums(histories.values - self.mean - self.items[histories.items])
        users = sums / (histories.user_counts + self.user_shrinkage)
        return replace(self, users=users.astype(np.float32))

    def with_better_users(self, ratings: Ratings, sums: Floats) -> Self:
        """The best user offsets, given each user's sum of residuals under the present ones."""
        shift, users = _solve(self.users, sums, ratings.user_counts, self.user_shrinkage)
        return replace(self, mean=self.mean + shift, users=users)

    def with_better_items(self, ratings: Ratings, sums: Floats) -> Self:
        shift, items = _solve(self.items, sums, ratings.item_counts, self.item_shrinkage)
        return replace(self, mean=self.mean + shift, items=items)

    def residuals(self, ratings: Ratings) -> Floats:
        of_users = (self.mean + self.users).repeat(ratings.user_counts)
        return ratings.values - of_users - self.items.take(ratings.items)

    def arrays(self) -> Arrays:
        return {
            "mean": np.array(self.mean),
            "users": self.users,
            "items": self.items,
            "shrinkages": np.array([self.user_shrinkage, self.item_shrinkage]),
            "strangers": np.array(self.strangers),
        }

    @classmethod
    def restore(cls, arrays: Arrays) -> Self:
        shrinkages, strangers = arrays["shrinkages"].tolist(), tuple(arrays["strangers"].tolist())
        offsets = cls(arrays["mean"].item(), arrays["users"], arrays["items"], *shrinkages)
        return replace(offsets, strangers=strangers)


def _solve(
    offsets: Floats, sums: Floats, counts: Indices, shrinkage: float
) -> tuple[float, Floats]:
    """A shift of the mean, which is not shrunk, and the offsets that go best with it."""
    sums = sums + counts * offsets
    shares = 1 / (counts + shrinkage)
    shift = float(np.sum(sums * shares) / np.sum(counts * shares))
    return shift, ((sums - shift * counts) * shares).astype(np.float32)
