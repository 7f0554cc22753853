"""What the networks share: settings, hidden layers, and the softmax output with its fold-in.

A network reads the rating matrix by rows. With `side=item`, the rows are items and the columns are
users; `side=user` is the reverse. Each column has weights, and each row gets a hidden vector.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import (
    BeforeValidator,
    Field,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from starcast.data.arrays import Floats, Indices, slices
from starcast.data.distributions import Prediction, softmax
from starcast.data.layouts import COLUMNS, ROWS, Layouts
from starcast.data.levels import Levels
from starcast.data.ratings import Ratings
from starcast.data.vectors import FEW_ROWS, Vectors, pair_dots
from starcast.errors import StarcastError
from starcast.models.base import Predictor, TrainedApart
from starcast.models.fold_in import history_weight, ridge
from starcast.models.time_bias import TimeBias, total_time_bias
from starcast.settings import Around, SearchSpace, listed

MAX_WIDTH = 10_000
MAX_COLUMNS = 120_000  # for a side to be the default: the weights' memory grows with the columns
MAX_BATCH_ROWS = 2048  # so that a batch's hidden vectors stay in cache
MIN_RATINGS_PER_COLUMN = 64  # in a batch, or updating the weights would take most of the time
MIN_PLAIN_EPOCHS = 20
NEWTON_STEPS = 4
MIN_VARIANCE = 0.3  # damps a Newton step where a distribution is piled at an end of the scale
USER_BIAS_STD = 0.4  # the prior standard deviation of a folded-in user's bias

type Array = Any  # a PyTorch tensor in training, and a NumPy array afterwards
Width = Annotated[int, Field(gt=0, le=MAX_WIDTH)]
Widths = Annotated[tuple[Width, ...], BeforeValidator(listed), Field(min_length=1)]


@dataclass(frozen=True)
class Layer:
    weights: Array | None  # None in a first layer, whose input is already a sum of column weights
    bias: Array


def sigmoid(values: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(values / 2)  # through tanh, which cannot overflow


def feed_forward(
    hidden: Array, layers: list[Layer], activation: Callable[[Array], Array], slope: float = 1.0
) -> Array:
    """Apply the hidden layers. `slope` is the activation's near 0, and is divided out.

    Each layer subtracts its output for an input of 0, so an empty row has the hidden vector 0.
    """
    for layer in layers:
        if layer.weights is not None:
            hidden = hidden @ layer.weights / slope
        # Adding the negative spares the backward pass a copy of the batch.
        hidden = activation(hidden + layer.bias) + -activation(layer.bias)
    return hidden


def plain_feed_forward(
    hidden: Array, layers: list[Layer], activation: Callable[[Array], Array]
) -> Array:
    """Apply the hidden layers, as the papers do."""
    for layer in layers:
        if layer.weights is not None:
            hidden = hidden @ layer.weights
        hidden = activation(hidden + layer.bias)
    return hidden


class RowNetwork(TrainedApart):
    """The settings of every network. `resolved` fills in those that are None from the data."""

    can_shard = True
    search_space: ClassVar[SearchSpace] = {
        "side": ["item", "user"],
        "hidden": Around(0.4, 5),
        "l2": Around(0.15, 6),
        "learning_rate": Around(0.25, 4),
        "epochs": Around(0.5, 4),
    }

    side: Literal["item", "user"] | None = Field(None, description="Whose ratings make a row.")
    hidden: Widths | None = Field(None, description="Units in each hidden layer, such as `500`.")
    l2: float | None = Field(None, gt=0, description="The penalty on the weights.")
    learning_rate: float | None = Field(None, gt=0, description="Adam's rate at its peak.")
    batch_size: PositiveInt | None = Field(None, description="Rows in each step.")
    epochs: PositiveInt | None = Field(None, description="The most passes over the ratings.")
    patience: PositiveInt | None = Field(
        None, description="Stop after this many epochs without a lower validation error."
    )

    @property
    def label(self) -> str:
        return f"{self.name} side=user" if self.side == "user" else self.name

    def training(self) -> Any:
        return super().training().trainer_for(self)

    def orient[T](self, of_users: T, of_items: T) -> tuple[T, T]:
        """Turn a (users, items) pair into a (rows, columns) pair, or back."""
        return (of_users, of_items) if self.side == "user" else (of_items, of_users)

    def with_default_side(self, ratings: Ratings) -> Self:
        """The item side has the lower error, but needs weights for every user, in one place."""
        too_many_users = ratings.n_users > max(MAX_COLUMNS, ratings.n_items)
        is_sharded = ratings.group.size > 1
        return self.with_defaults(side="user" if too_many_users or is_sharded else "item")

    def check_can_shard(self) -> None:
        super().check_can_shard()
        if self.side == "item":
            raise StarcastError(
                f"{self.name} side=item cannot be sharded by user, since each of its rows has all "
                "the users. Use side=user, or train it without torchrun."
            )

    def shape(self, ratings: Ratings) -> tuple[int, int]:
        """The rows and columns of all the workers."""
        return self.orient(ratings.total_users(), ratings.n_items)

    def schedule(self, ratings: Ratings, epochs: int, steps: int, rate: float) -> dict[str, float]:
        """The default schedule, given the epochs, steps per epoch and rate that suit small data.

        A step updates every weight, so there are few. Large data takes more steps per epoch. Those
        are noisier, so they have a lower rate, and they need fewer epochs.
        """
        n_rows, n_columns = self.shape(ratings)
        max_steps = min(
            n_rows / max(MAX_BATCH_ROWS, self.batch_size or 1),
            ratings.total_size() / n_columns / MIN_RATINGS_PER_COLUMN,
        )
        growth = max(max_steps / steps, 1)
        epochs = round(epochs * growth**-0.25)
        return {
            "learning_rate": round(rate / math.sqrt(growth), 5),
            "batch_size": math.ceil(n_rows / round(steps * growth)),
            "epochs": epochs,
            "patience": max((self.epochs or epochs) // 5, 4),
        }

    def memory(self, ratings: Ratings) -> tuple[float, float]:
        """Training holds the weights, Adam's means, the best weights and the hidden vectors."""
        assert self.hidden and self.batch_size
        n_rows, n_columns = self.orient(ratings.n_users, ratings.n_items)
        n_inner_weights = sum(before * after for before, after in pairwise(self.hidden))
        weights = 4 * (n_columns * self.weights_per_column + n_inner_weights)
        hidden = 4 * n_rows * max(self.hidden)
        step = min(self.batch_size / ratings.group.size / n_rows, 1) * (
            100 * len(ratings) + 8 * hidden
        )
        batches = len(ratings) * (42 if ratings.times is None else 96)
        copies = 7 if self.is_plain else 4  # with second moments, and an average and its best
        return batches + copies * weights + 3 * hidden + step, weights + hidden

    def memory_advice(self) -> str:
        return "lower hidden, or change the side"

    @property
    @abstractmethod
    def weights_per_column(self) -> int:
        """How many weights one column has, for the memory estimate."""


class PublishedNetwork(RowNetwork):
    """A network that can also be trained as its paper has it."""

    published: ClassVar[dict[str, Any]]  # the settings that `plain` gives, unless they are stated

    plain: bool = Field(
        False, description="The paper's network, sizes and output, with the usual Adam."
    )

    @model_validator(mode="before")
    @classmethod
    def _with_published(cls, settings: dict[str, Any]) -> dict[str, Any]:
        with suppress(ValidationError):  # the field's own check names the fault
            if TypeAdapter(bool).validate_python(settings.get("plain", False)):
                return cls.published | {key: x for key, x in settings.items() if x is not None}
        return settings

    @property
    def is_plain(self) -> bool:
        return self.plain

    def plain_schedule(self, ratings: Ratings, steps: int) -> dict[str, float]:
        """Epochs that make about so many steps. On large data, they are no fewer than a floor."""
        assert self.batch_size
        n_rows, _ = self.shape(ratings)
        epochs = max(round(steps / math.ceil(n_rows / self.batch_size)), MIN_PLAIN_EPOCHS)
        return {"epochs": epochs, "patience": max(epochs // 10, 4)}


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
