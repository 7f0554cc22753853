"""The settings of CF-NADE and CF-NSVADE, and the defaults that follow the data."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from starcast.data.ratings import Ratings
from starcast.models.base import ALL_INPUTS
from starcast.models.levelwise.settings import LevelNetwork
from starcast.models.networks import MOST_WIDTH
from starcast.settings import listed

if TYPE_CHECKING:
    from starcast.models.nade.learner import NadeLearner, NsvadeLearner

MOST_WEIGHTS = 2**26  # of the inputs, before the columns' weights are factored
RANK = 64


def _ascending_shares(shares: tuple[float, ...]) -> tuple[float, ...]:
    if len(shares) != 2 or not 0 <= shares[0] < shares[1] <= 1:
        raise ValueError("should be a lower and a higher share, such as 0,1")
    return shares


Shares = Annotated[tuple[float, ...], BeforeValidator(listed), AfterValidator(_ascending_shares)]


class Autoregressive(LevelNetwork):
    penalty: ClassVar[float]  # how much `l2` the top layer needs

    def memory_advice(self) -> str:
        return "lower hidden or rank, or change the side"

    ordinal_weight: float = Field(
        0.0, ge=0, le=1, description="λ: the ordinal cost's share. The regular cost has the rest."
    )
    share_levels: bool = Field(True, description="A level shares the weights of those below it.")
    split_range: Shares = Field(
        (0.25, 0.75), description="The least and most of a row that is shown. The paper has `0,1`."
    )
    rank: int | None = Field(
        None,
        ge=0,
        le=MOST_WIDTH,
        description="Factor the columns' weights through this width; `0` does not.",
    )

    def resolved(self, ratings: Ratings) -> Self:
        model = self.sided(ratings)
        hidden = self.hidden or (64 * min(max(round(ratings.support / 64), 1), 3),)
        _, columns = model.orient(ratings.n_users, ratings.n_items)
        large = columns * self.knots * hidden[0] > MOST_WEIGHTS and hidden[0] > RANK
        rank = RANK * large if self.rank is None else self.rank
        return model.with_defaults(
            hidden=hidden,
            rank=rank,
            l2=round(
                self.penalty * (18 + 0.22 * ratings.support) * (1 + self.ordinal_weight / 2), 1
            ),
            **model.schedule(ratings, epochs=40, steps=4, rate=0.09 / math.sqrt(rank or hidden[0])),
        )

    @property
    def column_width(self) -> int:
        assert self.hidden
        outputs = self.knots - 1 if self.name == "cf-nade" else 1
        return self.knots * (self.rank or self.hidden[0]) + outputs * (self.rank or self.hidden[-1])


class CFNade(Autoregressive):
    """An autoregressive network with a free logit for each level."""

    name: ClassVar[str] = "cf-nade"
    penalty: ClassVar[float] = 1.0

    def learner(self) -> "type[NadeLearner]":
        from starcast.models.nade.learner import NadeLearner

        return NadeLearner


class CFNsvade(Autoregressive):
    """An autoregressive network whose top layer is a support vector regression."""

    name: ClassVar[str] = "cf-nsvade"
    penalty: ClassVar[float] = 3.1

    loss: Literal["hybrid", "svr"] = Field(
        "hybrid", description="`hybrid`, the cost over the probabilities, or the plain `svr` loss."
    )
    epsilon: float = Field(
        0.1, ge=0, description="ε, in standard deviations: errors within it are free."
    )
    C: float = Field(1.8, gt=0, description="The cost of each unit of error beyond ε.")
    smoothing: float = Field(
        1.3, gt=0, description="The cost's slope rises to C over so many more."
    )

    @field_validator("loss")
    @classmethod
    def _alone(cls, loss: str, others: ValidationInfo) -> str:
        if loss == "svr" and others.data.get("ordinal_weight"):
            raise ValueError("has no ordinal cost. Leave out ordinal_weight")
        return loss

    @property
    def uses(self) -> frozenset[str]:
        return ALL_INPUTS

    def learner(self) -> "type[NsvadeLearner]":
        from starcast.models.nade.learner import NsvadeLearner

        return NsvadeLearner

    def svr_loss(self, errors: Any) -> Any:
        """C × the smoothed ε-insensitive loss, of an array or a tensor."""
        excess = (abs(errors) - self.epsilon).clip(min=0)
        curved = excess.clip(max=self.smoothing)
        return self.C * (excess + curved * (curved / (2 * self.smoothing) - 1))

    def top(self, outputs: Any, weights: Mapping[str, Any]) -> Any:
        stretch, shift = weights["link"]
        return -self.svr_loss(outputs * stretch + shift - weights["positions"])
