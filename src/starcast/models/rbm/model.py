"""The RBM of Salakhutdinov, Mnih and Hinton (2007), "Restricted Boltzmann Machines for
Collaborative Filtering". A row has a softmax unit for each rating, and binary hidden units:

    p(hidden = 1 | row) = sigmoid(hidden_bias + Σ ratings decoder[column, level])
    p(level | hidden)   = softmax(output_biases[level] + level_biases[column, level]
                                  + decoder[column, level] · (hidden − ½))

It learns by contrastive divergence, and predicts from the hidden units' probabilities.
"""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

from pydantic import Field, PositiveInt

from starcast.data.arrays import Floats
from starcast.data.ratings import Ratings
from starcast.data.vectors import user_sums
from starcast.models.neural.categorical import (
    CategoricalNetwork,
    CategoricalPredictor,
    CategoricalWeights,
)
from starcast.models.neural.model import Array, RowNetwork, Widths, sigmoid
from starcast.settings import SearchSpace

CENTRE = 0.5  # is subtracted from the hidden units, so that their weights do not act as biases


@dataclass(frozen=True)
class RBMWeights(CategoricalWeights):
    """The `decoder` and its coding serve in both directions."""

    hidden_bias: Array
    level_biases: Array  # columns × levels


@dataclass(frozen=True)
class RBMPredictor(CategoricalPredictor):
    weights: RBMWeights

    def encode_users(self, ratings: Ratings) -> tuple[Floats, Floats]:
        weights = self.weights
        visible = weights.output_coding[:, self.levels.nearest(ratings.values)]
        sums = user_sums(ratings, ratings.items, visible.T, weights.decoder)
        hidden = sigmoid(sums + weights.hidden_bias)
        return hidden - CENTRE, weights.output_biases.repeat(ratings.n_users, axis=1)


class RBM(CategoricalNetwork):
    """A restricted Boltzmann machine with softmax units for the ratings."""

    name: ClassVar[str] = "rbm"
    fitted = RBMPredictor
    trainer = "starcast.models.rbm.train"
    search_space: ClassVar[SearchSpace] = {**RowNetwork.search_space, "gibbs_steps": [1, 2, 4]}

    hidden: Annotated[Widths, Field(max_length=1)] | None = Field(
        None, description="Units in the one hidden layer."
    )
    gibbs_steps: PositiveInt = Field(1, description="Of contrastive divergence.")

    @property
    def item_side_prior(self) -> float:
        return 0.15

    def resolved(self, ratings: Ratings) -> Self:
        model = self.with_default_side(ratings)
        hidden = self.hidden or (64 * min(max(round(ratings.support / 24), 1), 4),)
        return model.with_defaults(
            hidden=hidden,
            l2=round(math.sqrt(max(ratings.support, 20)), 1),
            **model.schedule(ratings, epochs=40, steps=4, rate=0.1 / math.sqrt(hidden[0])),
        )

    @property
    def weights_per_column(self) -> int:
        """Half as many again for their gradient, which no other network stores."""
        assert self.hidden
        return self.knots * self.hidden[0] * 3 // 2
