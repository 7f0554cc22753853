"""Networks that give each rating level a probability: their softmax output, and its fold-in."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import (
    Field,
)

from starcast.data.arrays import Floats, Indices, slices
from starcast.data.distributions import Prediction, softmax
from starcast.data.layouts import COLUMNS, ROWS, Layouts
from starcast.data.levels import Levels
from starcast.data.ratings import Ratings
from starcast.data.vectors import FEW_ROWS, Vectors, pair_dots
from starcast.models.base import Predictor
from starcast.models.fold_in import history_weight, ridge
from starcast.models.neural.model import Array, RowNetwork
from starcast.models.time_bias import TimeBias, total_time_bias

NEWTON_STEPS = 4
MIN_VARIANCE = 0.3  # damps a Newton step where a distribution is piled at an end of the scale
USER_BIAS_STD = 0.4  # the prior standard deviation of a folded-in user's bias


def one_hot_coding(levels: Levels, n_knots: int) -> Floats:
    """Knots × levels: the share that each level takes of each knot's weights.

    A column has one channel of weights for each knot, and a level between two knots interpolates,
    so memory does not grow with the levels. With a knot at every level, this is the identity.
    """
    positions = np.linspace(0, len(levels) - 1, min(n_knots, len(levels)))
    knots = np.interp(positions, np.arange(len(levels)), levels.values)
    shares = [np.interp(levels.values, knots, one_hot) for one_hot in np.eye(len(knots))]
    return np.array(shares, np.float32)


class CategoricalNetwork(RowNetwork):
    """A network that gives each rating level a probability: CF-NADE, CF-NSVADE or the RBM."""

    knots: int = Field(
        5, ge=2, description="Points on the scale that have weights. Levels between interpolate."
    )
    averaging: float = Field(
        0.0, ge=0, lt=1, description="Answer with a running mean of the weights, at this decay."
    )

    @property
    @abstractmethod
    def item_side_prior(self) -> float:
        """A folded-in user's prior variance, times `l2`."""

    def logits(self, outputs: Array, weights: Any) -> Array:
        """The top layer: from outputs × pairs to levels × pairs."""
        return outputs


@dataclass(frozen=True)
class CategoricalWeights:
    """The output layer. Each model adds the weights of its encoder."""

    decoder: Vectors  # columns × channels × width
    output_coding: Array  # channels × outputs
    output_biases: Array  # outputs × 1
    output_slopes: Array  # outputs × 1: their change for ratings one standard deviation higher


@dataclass(frozen=True)
class CategoricalPredictor(Predictor):
    """Each model says how a row's ratings become its hidden vector and biases. Then:

    outputs    = row_biases + column_biases + output_codingᵀ (decoder[column] · hidden[row])
    prediction = Σ level × softmax(model.logits(outputs))
    """

    model: CategoricalNetwork
    levels: Levels
    weights: CategoricalWeights
    hidden: Vectors  # rows × width
    row_biases: Floats  # outputs × rows
    column_biases: Floats  # outputs × columns
    time_biases: dict[str, TimeBias]  # time-binned biases, in standard deviations
    prior_variance: float  # of a folded-in user's factors

    @abstractmethod
    def encode_users(self, ratings: Ratings) -> tuple[Floats, Floats]:
        """The `hidden` and `row_biases` that a user-side network gives to these users."""

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of users and items."""
        return self.model.orient(len(self.hidden), len(self.weights.decoder))

    def layouts(self) -> Layouts:
        return {"hidden": ROWS, "row_biases": COLUMNS} if self.model.side == "user" else {}

    def predict(self, users: Indices, items: Indices, times: Floats | None = None) -> Prediction:
        return Prediction.from_logits(self.levels, self.logits(users, items, times))

    def predict_all(self, users: Indices, n_items: int) -> Floats:
        means = np.empty((len(users), self.shape[1]), np.float32)
        for row, user in enumerate(users):  # one by one, the logits stay in cache
            means[row] = Prediction.from_logits(self.levels, self.user_logits(user)).means
        return means

    def logits(self, users: Indices, items: Indices, times: Floats | None = None) -> Floats:
        """Levels × pairs."""
        rows, columns = self.model.orient(users, items)
        of_users, of_items = self.model.orient(self.hidden, self.weights.decoder)
        products = pair_dots(of_users, users, of_items, items)
        biases = self.row_biases.take(rows, axis=1) + self.column_biases.take(columns, axis=1)
        time_biases, _ = total_time_bias(self.time_biases, users, items, times)
        return self._output_layer(products, biases, time_biases)

    def user_logits(self, user: int) -> Floats:
        """Levels × all items, for one user at an unknown time."""
        rows, columns = self.model.orient(slice(user, user + 1), slice(None))
        if self.model.side == "user":
            products = np.tensordot(self._item_weights, self.hidden[user], 1).T
        else:
            products = self.weights.decoder[user] @ self._item_weights.T
        biases = self.row_biases[:, rows] + self.column_biases[:, columns]
        time_biases = sum(
            bins.averages[user] if bins.span.of_users else bins.averages
            for bins in self.time_biases.values()
        )
        return self._output_layer(products, biases, time_biases)

    def _output_layer(self, products: Floats, biases: Floats, time_biases: Array) -> Floats:
        weights = self.weights
        outputs = weights.output_coding.T @ products + biases
        return self.model.logits(outputs + weights.output_slopes * time_biases, weights)

    def fold_in(self, ratings: Ratings) -> FoldedIn:
        """Start from the network's view of the new users, and fit factors for what it misses."""
        if self.model.side == "user":
            hidden, row_biases = self.encode_users(ratings)
            network = replace(self, hidden=hidden, row_biases=row_biases)
        else:  # a new user is a new column, and gets the average column's weights
            shape = ratings.n_users, *self._mean_decoder.shape
            weights = replace(self.weights, decoder=np.broadcast_to(self._mean_decoder, shape))
            biases = self.column_biases.mean(1, keepdims=True).repeat(ratings.n_users, axis=1)
            network = replace(self, weights=weights, column_biases=biases)
        item_bins = {
            name: bins for name, bins in self.time_biases.items() if not bins.span.of_users
        }
        network = replace(network, time_biases=item_bins)
        return FoldedIn(network, _fit_user_factors(network, ratings))

    def fold_in_weight(self, counts: Indices) -> Floats:
        return history_weight(counts)

    def item_factors(self, items: Indices | slice) -> Floats:
        """Each item's vector and a constant, scaled so that user factors have a unit prior."""
        vectors = self.model.orient(self.hidden, self.weights.decoder)[1][items]
        if self.model.side == "user":  # the part of the decoder that moves the rating up or down
            slopes = self.weights.output_slopes[:, 0]
            channel_weights = self.weights.output_coding @ slopes / (slopes @ slopes or 1)
            vectors = channel_weights @ vectors
        constants = np.full(len(vectors), USER_BIAS_STD, np.float32)
        return np.column_stack([vectors * self.prior_variance**0.5, constants])

    @cached_property
    def _mean_decoder(self) -> Floats:
        decoder = self.weights.decoder
        parts = [decoder[chunk].sum(0) for chunk in slices(len(decoder), FEW_ROWS)]
        return np.sum(parts, axis=0) / len(decoder)

    @cached_property
    def _item_weights(self) -> Floats:
        """The `decoder` or the `hidden` vectors, as floats, for work on all the items."""
        return np.asarray(self.model.orient(self.hidden, self.weights.decoder)[1])


@dataclass(frozen=True)
class FoldedIn(Predictor):
    """New users. The network's distributions are tilted exponentially, up or down the scale:

    logits = the network's logits + z_score[level] × (user_factors[user] · item_factors[item])
    """

    network: CategoricalPredictor
    user_factors: Floats

    def predict(self, users: Indices, items: Indices, times: Floats | None = None) -> Prediction:
        tilts = np.vecdot(self.user_factors[users], self.network.item_factors(items))
        return self._tilted(self.network.logits(users, items, times), tilts)

    def predict_all(self, users: Indices, n_items: int) -> Floats:
        item_factors = self.network.item_factors(slice(None))
        means = self.user_factors[users] @ item_factors.T  # each row holds its tilts at first
        for row, user in enumerate(users):
            means[row] = self._tilted(self.network.user_logits(user), means[row]).means
        return means

    def _tilted(self, logits: Floats, tilts: Floats) -> Prediction:
        levels = self.network.levels
        return Prediction.from_logits(levels, logits + levels.z_scores * tilts)


def _fit_user_factors(network: CategoricalPredictor, ratings: Ratings) -> Floats:
    """The most probable factors under a standard normal prior, by Newton's method (IRLS)."""
    user_factors = np.zeros((ratings.n_users, network.hidden.shape[1] + 1), np.float32)
    z_scores = network.levels.z_scores[:, 0]
    for user, entries in ratings.by_user():
        features = network.item_factors(ratings.items[entries])
        actual = network.levels.standardise(ratings.values[entries])
        logits = network.logits(ratings.users[entries], ratings.items[entries])
        for _ in range(NEWTON_STEPS):
            tilts = features @ user_factors[user]
            probabilities = softmax(logits + z_scores[:, None] * tilts)
            means = z_scores @ probabilities
            variances = z_scores**2 @ probabilities - means**2
            stds = np.sqrt(np.maximum(variances, MIN_VARIANCE))
            targets = stds * tilts + (actual - means) / stds
            user_factors[user] = ridge(features * stds[:, None], targets)
    return user_factors
