"""The blend's settings, and the members that each effort brings."""

from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field

from starcast.data.ratings import Arrays, Mask, Ratings
from starcast.distributions import Forecast
from starcast.models.base import Effort, Model, Predictor
from starcast.models.blend.predictor import Blended
from starcast.models.networks import RowNetwork, listed
from starcast.training.run import Run

MOST_COLUMNS = 120_000  # past which a network is no default member, for its memory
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
    from starcast.models import as_model

    return [as_model(member) for member in members]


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
    validation_most: ClassVar[int] = 80_000

    effort: Effort = Field("normal", description="`quick`, `normal` or `best`: picks the members.")
    members: Members | None = Field(
        None, description="Such as `bayes,cf-nade`. In Python, models with their settings too."
    )

    @property
    def uses(self) -> frozenset[str]:
        return self.models()[0].uses | {"times"}

    def models(self) -> list[Model]:
        return _parsed(self.members or MEMBERS[self.effort])

    def settled(self, ratings: Ratings) -> Self:
        models = [model for model in self.models() if self.members or _suits(model, ratings)]
        members = tuple(str(model.settled(ratings)) for model in models)
        return self.model_copy(update={"members": members})

    def fit(self, ratings: Ratings, validation: Mask, run: Run) -> tuple[Predictor, Forecast]:
        from starcast.models.blend.learner import fit

        return fit(self.models(), ratings, validation, run)

    def update(self, old: Predictor, ratings: Ratings, fresh: float, run: Run) -> Predictor:
        from starcast.models.blend.learner import update

        assert isinstance(old, Blended)
        return update(self.models(), old, ratings, fresh, run)

    def restore(self, arrays: Arrays) -> Blended:
        return Blended.restore(self.models(), arrays)
