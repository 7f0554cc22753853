"""AutoRec's settings, and the defaults that follow the data. PyTorch loads only to train."""

import math
from typing import ClassVar, Literal, Self

from pydantic import Field

from starcast.data.arrays import Arrays, Mask
from starcast.data.distributions import Prediction
from starcast.data.ratings import Ratings
from starcast.models.autorec.predictor import AutoRecPredictor
from starcast.models.base import Predictor
from starcast.models.networks import RowNetwork
from starcast.training.run import Run

Activation = Literal["identity", "sigmoid", "tanh", "relu", "selu"]


class AutoRec(RowNetwork):
    """An autoencoder that completes an item's ratings, or a user's."""

    name: ClassVar[str] = "autorec"

    activation: Activation = Field("sigmoid", description="Of the hidden layers.")
    output_activation: Activation = Field("identity", description="Of the output layer.")
    dropout: float | None = Field(
        None, ge=0, lt=1, description="The share of a row's ratings that each step hides."
    )
    hidden_dropout: float = Field(
        0.0, ge=0, lt=1, description="The share of the last hidden layer that each step hides."
    )
    plain: bool = Field(False, description="The paper's inputs and biases, and no dropout.")

    def resolved(self, ratings: Ratings) -> Self:
        model = self.sided(ratings)
        hidden = self.hidden or (32 * min(max(round(ratings.support / 24), 2), 8),)
        depth = 1.3 if len(hidden) > 1 else 1
        steep = 1 if self.activation == "sigmoid" else 4  # its slope, over the sigmoid's
        rate = 0.034 * depth / steep / math.sqrt(hidden[0])
        return model.with_defaults(
            hidden=hidden,
            l2=float(round(max(0.7 * ratings.support, 30) * depth)),
            dropout=0.0 if self.plain else 0.5,
            **model.schedule(ratings, epochs=40 if self.plain else 20, steps=8, rate=rate),
        )

    @property
    def column_width(self) -> int:
        assert self.hidden
        return self.hidden[0] + self.hidden[-1]

    def train(self, ratings: Ratings, validation: Mask, run: Run) -> tuple[Predictor, Prediction]:
        from starcast.models.autorec.learner import AutoRecLearner

        return AutoRecLearner.fit(self, ratings, validation, run)

    def update(self, old: Predictor, ratings: Ratings, fresh: float, run: Run) -> Predictor:
        from starcast.models.autorec.learner import AutoRecLearner

        return AutoRecLearner.update(self, old, ratings, fresh, run)

    def restore(self, arrays: Arrays) -> AutoRecPredictor:
        return AutoRecPredictor.restore(self, arrays)
