"""The blend's settings, and the members that each effort brings."""

from dataclasses import replace
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field

from starcast.data.arrays import Arrays, Mask
from starcast.data.distributions import Prediction
from starcast.data.ratings import Ratings
from starcast.models.base import Effort, Model, Predictor
from starcast.models.blend.predictor import Blended
from starcast.models.networks import MOST_COLUMNS, RowNetwork
from starcast.settings import listed
from starcast.training.run import Run

MEMBERS = {
    "quick": ("bayes effort=quick", "autorec epochs=10"),
    "normal": ("bayes", "autorec", "cf-nade", "cf-nade side=user"),
    "best": (
        "bayes effort=best",
        "autorec",
        "autorec side=user",
        "cf-nade epochs=80",
        "cf-nade side=user epochs=80",
    ),
}


def _parsed(members: tuple[str, ...]) -> list[Model]:
    return [Model.parse(member) for member in members]


def _suits(model: Model, ratings: Ratings) -> bool:
    """A network has weights for each column: each user on the item side, and each item else."""
    return (
        not isinstance(model, RowNetwork)
        or model.orient(ratings.n_users, ratings.n_items)[1] <= MOST_COLUMNS
    )


def _checked(members: tuple[str, ...]) -> tuple[str, ...]:
    if not members or any(isinstance(member, Blend) for member in _parsed(members)):
        raise ValueError("should be one or more other models")
    return members


Members = Annotated[
    tuple[Annotated[str, BeforeValidator(str)], ...],
    BeforeValidator(listed),
    AfterValidator(_checked),
]


class Blend(Model):
    """Bayesian factors and networks, joined by a combiner. The default model."""

    name: ClassVar[str] = "blend"
    max_validation: ClassVar[int] = 80_000

    def memory_advice(self) -> str:
        return "use --effort quick or --model bayes"

    effort: Effort = Field("normal", description="`quick`, `normal` or `best`: picks the members.")
    members: Members | None = Field(
        None, description="Such as `bayes,cf-nade`. In Python, models with their settings too."
    )

    @property
    def uses(self) -> frozenset[str]:
        return self.models()[0].uses | {"times"}

    def models(self) -> list[Model]:
        return _parsed(self.members or MEMBERS[self.effort])

    def resolved(self, ratings: Ratings) -> Self:
        models = [model.resolved(ratings) for model in self.models()]
        members = [str(model) for model in models if self.members or _suits(model, ratings)]
        # On large data, a network that picks its side may have become another's twin.
        distinct = members if self.members else dict.fromkeys(members)
        return self.model_copy(update={"members": tuple(distinct)})

    def memory(self, ratings: Ratings) -> tuple[float, float]:
        """Members train one after another, and time is the first one's job."""
        peak = kept = 0.0
        record = 13 * len(ratings) * (ratings.times is not None)
        for model in self.models():
            training, result = model.memory(model.supported(ratings))
            peak, kept, ratings = (
                max(peak, kept + training),
                kept + result,
                replace(ratings, times=None),
            )
        return max(peak, kept + 3 * record + 20 * len(ratings)), kept + record

    def train(self, ratings: Ratings, validation: Mask, run: Run) -> tuple[Predictor, Prediction]:
        from starcast.models.blend.learner import fit

        return fit(self.models(), ratings, validation, run)

    def update(self, old: Predictor, ratings: Ratings, fresh: float, run: Run) -> Predictor:
        from starcast.models.blend.learner import update

        assert isinstance(old, Blended)
        return update(self.models(), old, ratings, fresh, run)

    def restore(self, arrays: Arrays) -> Blended:
        return Blended.restore(self.models(), arrays)
