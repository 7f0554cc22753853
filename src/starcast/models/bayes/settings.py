"""The sampler's settings, and the defaults that follow the data and the effort."""

from typing import ClassVar, Self

from pydantic import Field, NonNegativeInt, PositiveInt

from starcast.data.arrays import Arrays, Mask
from starcast.data.distributions import Prediction
from starcast.data.ratings import Ratings
from starcast.models.base import ALL_INPUTS, Effort, Model, Predictor
from starcast.models.bayes.predictor import Posterior
from starcast.training.run import Run

# With the offset and the rating, these ranks fill whole vectors of the kernels.
RANKS = {"quick": (14, 30), "normal": (30, 46), "best": (46, 62)}  # for less support, and for more
COMPONENTS = {"quick": 128, "normal": 384, "best": 512}
MOST_FEATURES = 2**26  # of all users and items; past it, the components fall towards the fewest
SWEEPS = {"quick": 24, "normal": 90, "best": 300}


class Bayes(Model):
    """Bayesian factors, with who rated what, time, attributes and events."""

    name: ClassVar[str] = "bayes"

    def memory_advice(self) -> str:
        return "lower rank or components, or --drop the timestamps"

    effort: Effort = Field("normal", description="Sets the defaults below.")
    rank: PositiveInt | None = Field(None, le=1000, description="The number of factors.")
    components: NonNegativeInt | None = Field(
        None, description="Singular vectors of who rated what, as features."
    )
    sweeps: PositiveInt | None = Field(None, description="Samples that the answers average.")

    @property
    def uses(self) -> frozenset[str]:
        return ALL_INPUTS

    def resolved(self, ratings: Ratings) -> Self:
        affordable = MOST_FEATURES // (ratings.n_users + ratings.n_items)
        return self.with_defaults(
            rank=RANKS[self.effort][int(ratings.support >= 100)],
            components=min(COMPONENTS[self.effort], max(affordable, COMPONENTS["quick"])),
            sweeps=SWEEPS[self.effort],
        )

    def memory(self, ratings: Ratings) -> tuple[float, float]:
        assert self.rank and self.components is not None
        rows, n = ratings.n_users + ratings.n_items, len(ratings)
        vectors, features = 4 * rows * (self.rank + 1), 4 * rows * self.components
        timed = n * (ratings.times is not None)
        return 28 * n + 36 * timed + 14 * vectors + 3 * features, 5 * timed + 5 * vectors

    def train(self, ratings: Ratings, validation: Mask, run: Run) -> tuple[Predictor, Prediction]:
        from starcast.models.bayes.learner import fit

        return fit(self, ratings, validation, run)

    def update(self, old: Predictor, ratings: Ratings, fresh: float, run: Run) -> Predictor:
        from starcast.models.bayes.learner import update

        assert isinstance(old, Posterior)
        return update(self, old, ratings, run)

    def restore(self, arrays: Arrays) -> Posterior:
        return Posterior.restore(arrays)
