"""Non-negative matrix factorisation, fitted to the observed ratings only.

    prediction = origin + std × users[user] · items[item]                 users, items ≥ 0
    loss = Σ observed ((rating − prediction) / std)² + l2 × Σ |vector − its side's mean|²

The origin lies one standard deviation below the scale. Shrinking to the mean vector, not to 0,
lets a user with few ratings be an average one.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from pydantic import Field, PositiveInt

from starcast.data.arrays import Floats, Indices
from starcast.data.distributions import Prediction
from starcast.data.ratings import Ratings
from starcast.models.base import Predictor, TrainedApart
from starcast.models.fold_in import history_weight
from starcast.settings import Around, SearchSpace

FOLD_IN_SWEEPS = 200


@dataclass(frozen=True)
class Factors(Predictor):
    model: NMF
    origin: float
    std: float
    users: Floats
    items: Floats

    def predict(self, users: Indices, items: Indices, times: Floats | None = None) -> Prediction:
        return Prediction(self.origin + self.std * np.vecdot(self.users[users], self.items[items]))

    def predict_all(self, users: Indices, n_items: int) -> Floats:
        return self.origin + self.std * (self.users[users] @ self.items.T)

    def fold_in(self, ratings: Ratings) -> Self:
        """Each user's vector descends the loss from the mean one, with the items' held fixed."""
        penalty = np.diag(np.full(self.model.rank, self.model.l2))
        average = self.users.mean(0)
        targets = (ratings.values - self.origin) / self.std
        users = np.empty((ratings.n_users, self.model.rank), np.float32)
        for user, entries in ratings.by_user():
            items = self.items[ratings.items[entries]]
            gram = items.T @ items + penalty
            moments = targets[entries] @ items + penalty @ average
            users[user] = coordinate_descent(gram, moments, average, self.model.floor)
        return replace(self, users=users)

    def fold_in_weight(self, counts: Indices) -> Floats:
        return history_weight(counts)


def coordinate_descent(gram: Floats, moments: Floats, x: Floats, floor: float) -> Floats:
    """Move x towards the minimum of x @ gram @ x / 2 − moments @ x, above a floor of 0 or −∞.

    Given which coordinates stay above the floor, a sweep over them all is one linear map
    (Gauss-Seidel). That set seldom changes, so the map is kept until its result contradicts it.
    """
    is_free = None
    swept = x
    for _ in range(FOLD_IN_SWEEPS):
        for _ in range(len(x) + 1):  # each try gets at least one more coordinate right
            if is_free is None:
                is_free = swept > floor
                inverse = np.linalg.inv(np.tril(gram, -1) * is_free + np.diag(gram.diagonal()))
                offset, step = inverse @ moments, inverse @ np.triu(gram, 1)
            swept = offset - step @ x
            if not np.count_nonzero((swept > floor) != is_free):
                break
            is_free = None
        x = np.maximum(swept, floor)
    return x


class NMF(TrainedApart):
    """Non-negative factors, by alternating least squares."""

    name: ClassVar[str] = "nmf"
    fitted: ClassVar[type[Predictor]] = Factors
    trainer: ClassVar[str] = "starcast.models.nmf.train"
    search_space: ClassVar[SearchSpace] = {
        "rank": Around(0.25, 4),
        "l2": Around(0.15, 6),
        "epochs": Around(0.5, 3),
    }

    rank: PositiveInt = Field(24, le=1000, description="The number of factors.")
    l2: float | None = Field(None, gt=0, description="Shrinks each vector to the mean one.")
    nonnegative: bool = Field(True, description="`false` gives ordinary matrix factorisation.")
    epochs: PositiveInt = Field(30, description="The most passes over the ratings.")

    @property
    def floor(self) -> float:
        return 0.0 if self.nonnegative else -np.inf

    def resolved(self, ratings: Ratings) -> Self:
        return self.with_defaults(l2=round(10 + math.sqrt(ratings.support) / 4, 1))

    def memory(self, ratings: Ratings) -> tuple[float, float]:
        vectors = 4 * (ratings.n_users + ratings.n_items) * self.rank
        return 44 * len(ratings) + 4 * vectors, vectors

    def memory_advice(self) -> str:
        return "lower rank"
