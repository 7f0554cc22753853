"""The RBM's settings, and the defaults that follow the data."""

import math
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, PositiveInt

from starcast.data.ratings import Ratings
from starcast.models.levelwise.settings import LevelNetwork
from starcast.models.networks import Widths

if TYPE_CHECKING:
    from starcast.models.rbm.learner import RBMLearner


class RBM(LevelNetwork):
    """A restricted Boltzmann machine with softmax units for the ratings."""

    name: ClassVar[str] = "rbm"

    hidden: Annotated[Widths, Field(max_length=1)] | None = Field(
        None, description="Units in the one hidden layer."
    )
    gibbs_steps: PositiveInt = Field(1, description="Of contrastive divergence.")

    def resolved(self, ratings: Ratings) -> Self:
        model = self.sided(ratings)
        hidden = self.hidden or (64 * min(max(round(ratings.support / 24), 1), 4),)
        return model.with_defaults(
            hidden=hidden,
            l2=round(math.sqrt(max(ratings.support, 20)), 1),
            **model.schedule(ratings, epochs=40, steps=4, rate=0.1 / math.sqrt(hidden[0])),
        )

    @property
    def column_width(self) -> int:
        """With their gradient, which no other network stores."""
        assert self.hidden
        return self.knots * self.hidden[0] * 3 // 2

    def learner(self) -> "type[RBMLearner]":
        from starcast.models.rbm.learner import RBMLearner

        return RBMLearner
