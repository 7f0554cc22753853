"""AutoRec (Sedhain, Menon, Sanner and Xie, 2015, "AutoRec: Autoencoders Meet Collaborative
Filtering"), by default as a denoising autoencoder on the residuals of the `bias` model.

    sums       = Σ observed input × encoder[column]
    hidden     = f(sums + bias) − f(bias)                             and so on, layer by layer
    prediction = g(biases + std × (decoder[column] + shared) · hidden)
    loss       = Σ observed importance × ((rating − prediction) / std)²
                 + l2 / 2 × (|encoder|² + |decoder|² + |shared|²)

f and g are the activations, `std` is the ratings' standard deviation, and `importance` is 1 without
dropout. An empty row has the hidden vector 0, so rows with few ratings fall back on the biases.
docs/models/autorec.md says what departs from the paper, and why. `plain.py` trains the paper's own.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from starcast.data.arrays import Floats, Indices
from starcast.data.distributions import Prediction
from starcast.data.layouts import ROWS, Layouts
from starcast.data.ratings import Ratings, Scale
from starcast.data.vectors import Vectors, dots, pair_dots, user_sums
from starcast.data.workers import ProcessGroup
from starcast.models.base import Predictor
from starcast.models.bias import Biases
from starcast.models.fold_in import history_weight, ridge
from starcast.models.neural.model import (
    Array,
    Layer,
    PublishedNetwork,
    RowNetwork,
    feed_forward,
    sigmoid,
)
from starcast.settings import Between, SearchSpace

PLAIN_RATE, PLAIN_STEPS = 0.003, 320
USER_SIDE_PRIOR = 3.0  # a folded-in user's prior variance, in variances of the hidden vectors
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772

Activation = Literal["identity", "sigmoid", "tanh", "relu", "selu"]
Activations = Mapping[Activation, Callable[[Array], Array]]
NUMPY_ACTIVATIONS: Activations = {
    "identity": lambda x: x,
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "relu": lambda x: x.clip(min=0),
    "selu": lambda x: SELU_SCALE * (x.clip(min=0) + SELU_ALPHA * np.expm1(x.clip(max=0))),
}


@dataclass(frozen=True)
class Inputs:
    """What the encoder reads of a rating: slope × (rating − baseline) + observed.

    The constant tells it that there is a rating at all, whatever the scale.
    """

    baseline: Biases
    slope: float
    observed: float

    def of(self, ratings: Ratings) -> Floats:
        """One channel × ratings."""
        return self.slope * self.baseline.residuals(ratings)[None] + self.observed


@dataclass(frozen=True)
class AutoRecPredictor(Predictor):
    """prediction = g(biases + users[user] · items[item])

    A row's vector is `std × hidden`, and a column's is `decoder + shared`.
    """

    model: AutoRec
    scale: Scale
    std: float
    biases: Biases
    users: Vectors
    items: Vectors
    shared: Floats  # the part of the decoder that all columns have in common
    inputs: Inputs
    encoder: Vectors  # columns × 1 × width
    layers: list[Layer]
    prior_variance: float  # of a folded-in user's vector, over the variance of the noise

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    def layouts(self) -> Layouts:
        return {"users": ROWS}

    def predict(self, users: Indices, items: Indices, times: Floats | None = None) -> Prediction:
        linear = self.biases.predict(users, items).means
        linear += pair_dots(self.users, users, self.items, items)[0]
        return Prediction(self.model.output(linear, self.scale))

    def predict_all(self, users: Indices, n_items: int) -> Floats:
        linear = self.biases.predict_all(users, n_items) + dots(self.users[users], self.items)
        return self.model.output(linear, self.scale)

    def fold_in(self, ratings: Ratings) -> Self:
        """Each user's vector and bias are a ridge regression on the vectors of their items.

        The vector shrinks to `shared` on the item side, and to the encoder's on the user side.
        """
        if self.model.side == "user":
            vectors = self.encode_users(ratings)
        else:
            vectors = np.tile(self.shared, (ratings.n_users, 1))
        user_biases = np.zeros(ratings.n_users, np.float32)
        # Features are scaled by their prior's standard deviation, so that each has a penalty of 1.
        vector_std = math.sqrt(self.prior_variance)
        bias_std = 1 / math.sqrt(self.biases.user_shrinkage)
        for user, entries in ratings.by_user():
            items = ratings.items[entries]
            item_vectors = self.items[items]
            linear = self.biases.mean + self.biases.items[items] + item_vectors @ vectors[user]
            # With an output activation, this is one Gauss-Newton step that takes its slope as 1.
            residuals = ratings.values[entries] - self.model.output(linear, self.scale)
            features = np.column_stack([item_vectors * vector_std, np.full_like(linear, bias_std)])
            coefficients = ridge(features, residuals)
            vectors[user] += coefficients[:-1] * vector_std
            user_biases[user] = coefficients[-1] * bias_std
        return replace(self, users=vectors, biases=replace(self.biases, users=user_biases))

    def fold_in_weight(self, counts: Indices) -> Floats:
        return history_weight(counts)

    def encode_users(self, ratings: Ratings) -> Floats:
        """The vectors that a user-side encoder gives to these users."""
        inputs = replace(self.inputs, baseline=self.inputs.baseline.fold_in(ratings))
        sums = user_sums(ratings, ratings.items, inputs.of(ratings).T, self.encoder)
        activation = NUMPY_ACTIVATIONS[self.model.activation]
        return self.std * feed_forward(sums, self.layers, activation, self.model.activation_slope)


class AutoRec(PublishedNetwork):
    """An autoencoder that completes an item's ratings, or a user's."""

    name: ClassVar[str] = "autorec"
    fitted = AutoRecPredictor
    trainer = "starcast.models.autorec.train"
    published: ClassVar[dict[str, Any]] = {"hidden": 500, "dropout": 0.0, "batch_size": 512}
    search_space: ClassVar[SearchSpace] = {
        **RowNetwork.search_space,
        "activation": ["sigmoid", "tanh", "relu", "selu"],
        "dropout": Between(0, 0.9),
        "hidden_dropout": Between(0, 0.5),
    }

    activation: Activation = Field("sigmoid", description="The hidden layers' activation.")
    output_activation: Activation = Field("identity", description="The output layer's activation.")
    dropout: float | None = Field(
        None, ge=0, lt=1, description="The share of a row's ratings that each step hides."
    )
    hidden_dropout: float = Field(
        0.0, ge=0, lt=1, description="The share of the last hidden layer that each step hides."
    )

    def resolved(self, ratings: Ratings) -> Self:
        model = self.with_default_side(ratings)
        hidden = self.hidden or (32 * min(max(round(ratings.support / 24), 2), 8),)
        depth_factor = 1.3 if len(hidden) > 1 else 1
        relative_slope = 4 * self.activation_slope  # over the sigmoid's
        rate = 0.034 * depth_factor / relative_slope / math.sqrt(hidden[0])
        schedule = model.schedule(ratings, epochs=20, steps=8, rate=rate)
        l2 = max(0.7 * ratings.support, 30)
        if self.plain:
            l2 = max(0.55 * ratings.support, 60)
            rate = round(PLAIN_RATE / relative_slope * math.sqrt(500 / hidden[0]), 5)
            schedule = model.plain_schedule(ratings, PLAIN_STEPS) | {"learning_rate": rate}
        return model.with_defaults(
            hidden=hidden,
            l2=float(round(l2 * depth_factor)),
            dropout=0.5,
            **schedule,
        )

    def output(
        self, linear: Array, scale: Scale, activations: Activations = NUMPY_ACTIVATIONS
    ) -> Array:
        """g: the output activation, stretched so that its slope is about 1 mid-scale.

        A bounded one runs from the lowest rating to the highest; the others bend at the lowest.
        """
        function = activations[self.output_activation]
        middle = (scale.low + scale.high) / 2
        match self.output_activation:
            case "identity":
                return linear
            case "sigmoid":
                return middle + scale.span * (function((linear - middle) / (scale.span / 4)) - 0.5)
            case "tanh":
                return middle + scale.span / 2 * function((linear - middle) / (scale.span / 2))
        return scale.low + scale.span * function((linear - scale.low) / scale.span)

    def prior_variance(self, hidden: Floats, std: float, group: ProcessGroup) -> float:
        """Of a folded-in user's vector. On the item side, it is the penalty that training had."""
        assert self.l2
        if self.side == "user":
            return USER_SIDE_PRIOR * group.sum(float(hidden.var(axis=0).mean())) / group.size
        return 2 / (self.l2 * std**2)

    @property
    def activation_slope(self) -> float:
        """The hidden activation's slope near 0."""
        return 0.25 if self.activation == "sigmoid" else 1.0

    @property
    def weights_per_column(self) -> int:
        assert self.hidden
        return self.hidden[0] + self.hidden[-1]
