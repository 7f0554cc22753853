"""NMF's settings, and the defaults that follow the data."""

import math
from typing import ClassVar, Self

from pydantic import Field, PositiveInt

from starcast.data.arrays import Arrays, Mask
from starcast.data.distributions import Prediction
from starcast.data.ratings import Ratings
from starcast.models.base import Model, Predictor
from starcast.models.nmf.predictor import Factors
from starcast.training.run import Run


class NMF(Model):
    """Non-negative factors, by alternating least squares."""

    name: ClassVar[str] = "nmf"

    def memory_advice(self) -> str:
        return "lower rank"

    rank: PositiveInt = Field(24, le=1000, description="The number of factors.")
    l2: float | None = Field(None, gt=0, description="Pulls each vector to the mean one.")
    nonnegative: bool = Field(True, description="`false` gives ordinary matrix factorisation.")
    epochs: PositiveInt = Field(30, description="The most passes over the ratings.")

    def resolved(self, ratings: Ratings) -> Self:
        return self.with_defaults(l2=round(10 + math.sqrt(ratings.support) / 4, 1))

    def memory(self, ratings: Ratings) -> tuple[float, float]:
        vectors = 4 * (ratings.n_users + ratings.n_items) * self.rank
        return 44 * len(ratings) + 4 * vectors, vectors

    def train(self, ratings: Ratings, validation: Mask, run: Run) -> tuple[Factors, Prediction]:
        from starcast.models.nmf.learner import fit

        return fit(self, ratings, validation, run)

    def update(self, old: Predictor, ratings: Ratings, fresh: float, run: Run) -> Factors:
        from starcast.models.nmf.learner import update

        assert isinstance(old, Factors)
        return update(self, old, ratings, fresh, run)

    def restore(self, arrays: Arrays) -> Factors:
        return Factors.restore(self, arrays)
