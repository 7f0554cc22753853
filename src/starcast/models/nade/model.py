"""CF-NADE (Zheng, Tang, Ding and Zhou, 2016, "A Neural Autoregressive Approach to Collaborative
Filtering") and CF-NSVADE (Hui, Ji, Wang and He), which differs in the top layer.

A row's likelihood is a product of conditionals, in a random order. Each step splits a row's D
ratings into a context of d, which the network reads, and D − d targets, which it predicts:

    sums    = gain(d) × Σ context, Σ t ≤ level encoder[column, t]
    hidden  = tanh(sums + hidden_bias) − tanh(hidden_bias)            and so on, layer by layer
    outputs = row_biases + column_biases + (decoder[column] + shared) · hidden
    loss    = Σ rows D / (D − d) × Σ targets cost + l2 / 2 × (|encoder|² + |decoder|² + |shared|²)
    cost    = (1 − ordinal_weight) × regular_cost + ordinal_weight × ordinal_cost

The loss and the costs are at the top of `train.py`. CF-NADE's outputs are the levels' logits, each
summed over t ≤ level as the inputs are. CF-NSVADE has one output, a regression z, and a level's
logit is −svr_loss(z − level). docs/models/nade.md says what departs from the papers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from starcast.data.arrays import Floats
from starcast.data.distributions import Prediction
from starcast.data.levels import Levels
from starcast.data.ratings import Ratings
from starcast.models.base import ALL_INPUTS
from starcast.models.neural.model import (
    MAX_WIDTH,
    Array,
    CategoricalNetwork,
    CategoricalPredictor,
    CategoricalWeights,
    Layer,
    feed_forward,
    input_sums,
    one_hot_coding,
)
from starcast.models.time_bias import TimeBinned
from starcast.settings import Around, Between, SearchSpace, listed

# gain(d) = √(TYPICAL_LENGTH / (d + LENGTH_PRIOR)), so rows of any length have sums of one size.
TYPICAL_LENGTH, LENGTH_PRIOR = 120, 20
CODING_STD = 0.55  # of the cumulative coding along its channels' common direction
# The share of an output channel that is its own. The rest is the channels' mean, since a high
# rating is mostly a low one reversed.
OWN_SHARE = 0.3
MAX_ENCODER_WEIGHTS = 2**26  # past this, the weights are factored through DEFAULT_RANK
DEFAULT_RANK = 64


def cumulative_coding(levels: Levels, n_knots: int) -> Floats:
    """Channels × levels: thermometer coding, in which a level has the weights of all t ≤ level.

    The channels are centred and scaled by the levels' shares, so that every scale trains alike.
    """
    one_hot = one_hot_coding(levels, n_knots)
    if len(one_hot) == 1:
        return np.zeros((1, 1), np.float32)
    at_least = one_hot[::-1].cumsum(0)[::-1]
    coding = at_least[1:]  # the first is 1 at every level
    coding -= (coding @ levels.shares)[:, None]
    std = np.sqrt(levels.shares @ coding.sum(0) ** 2 / len(coding))
    return (coding * (CODING_STD / std)).astype(np.float32)


@dataclass
class FeatureWeights:
    """CF-NSVADE's weights for what it knows beside the ratings. Fold-in does without them."""

    time_biases: list[Array]  # in training only: a predictor has them with their bins
    row_attributes: Array | None = None  # into the first hidden layer
    events: Array | None = None  # likewise
    row_linear: Array | None = None  # from the attributes straight to the output
    column_linear: Array | None = None


@dataclass(frozen=True)
class NadeWeights(CategoricalWeights):
    input_coding: Array  # channels × levels
    encoder: Array  # columns × channels × width; stored in half precision
    layers: list[Layer]  # with a `rank`, the first one's weights are the encoder's second factor
    output_factor: Array | None  # with a `rank`, the decoder's second factor
    shared: Array  # outputs × width: the part of the decoder that all columns have in common
    baseline: Array  # each column's standardised rating, by the `bias` model
    row_shrinkage: Array  # of a row's mean residual from that baseline
    skip: Array  # outputs × 1: the weights from that mean residual straight to the outputs
    column_means: Array  # learnt, starting at the baseline
    level_biases: Array | None  # columns × outputs, where there are several outputs
    z_scores: Array  # levels × 1
    link: Array | None  # CF-NSVADE's slope and intercept, from its output to the peak
    features: FeatureWeights

    def encode_rows(
        self,
        sums: Array,
        residual_sums: Array,
        lengths: Array,
        tanh: Callable[[Array], Array],
        extra_inputs: Array = 0.0,
    ) -> tuple[Array, Array]:
        """The rows' hidden vectors and biases, from sums over contexts of these lengths."""
        gain = (TYPICAL_LENGTH / (lengths + LENGTH_PRIOR)) ** 0.5
        hidden = feed_forward(sums * gain[:, None] + extra_inputs, self.layers, tanh)
        if self.output_factor is not None:
            hidden = hidden @ self.output_factor
        mean_residuals = residual_sums / (lengths + self.row_shrinkage)
        return hidden, self.output_biases + self.skip * mean_residuals + self.shared @ hidden.T


@dataclass(frozen=True)
class NadePredictor(CategoricalPredictor):
    weights: NadeWeights

    def encode_users(self, ratings: Ratings) -> tuple[Floats, Floats]:
        weights = self.weights
        inputs = weights.input_coding[:, self.levels.nearest(ratings.values)]
        sums = input_sums(ratings, inputs, self._encoder)
        residuals = self.levels.standardise(ratings.values) - weights.baseline[ratings.items]
        residual_sums = ratings.user_sums(residuals).astype(np.float32)
        lengths = ratings.user_counts.astype(np.float32)
        return weights.encode_rows(sums, residual_sums, lengths, np.tanh)

    @cached_property
    def _encoder(self) -> Floats:
        """NumPy is slow in half precision."""
        return self.weights.encoder.astype(np.float32)


class CFNade(CategoricalNetwork):
    """An autoregressive network with a free logit for each level."""

    name: ClassVar[str] = "cf-nade"
    fitted = NadePredictor
    trainer = "starcast.models.nade.train"
    item_side_prior = 0.36
    l2_factor: ClassVar[float] = 1.0  # of the default `l2`, which depends on the top layer
    search_space: ClassVar[SearchSpace] = {
        **CategoricalNetwork.search_space,
        "ordinal_weight": Between(0, 1),
        "split_range": ["0.25,0.75", "0,1", "0.5,0.95"],
    }

    ordinal_weight: float = Field(
        0.0, ge=0, le=1, description="λ: the ordinal cost's share. The regular cost has the rest."
    )
    share_levels: bool = Field(True, description="A level shares the weights of those below it.")
    split_range: Annotated[tuple[float, ...], BeforeValidator(listed)] = Field(
        (0.25, 0.75), description="The range of the context's share of a row. The paper has `0,1`."
    )
    rank: int | None = Field(
        None,
        ge=0,
        le=MAX_WIDTH,
        description="Factor the columns' weights through this width; `0` does not.",
    )

    @field_validator("split_range")
    @classmethod
    def _check_split_range(cls, shares: tuple[float, ...]) -> tuple[float, ...]:
        if len(shares) != 2 or not 0 <= shares[0] < shares[1] <= 1:
            raise ValueError("should be a lower and a higher share, such as 0,1")
        return shares

    def resolved(self, ratings: Ratings) -> Self:
        model = self.with_default_side(ratings)
        hidden = self.hidden or (64 * min(max(round(ratings.support / 64), 1), 3),)
        _, n_columns = model.orient(ratings.n_users, ratings.n_items)
        rank = self.rank
        if rank is None:
            is_large = n_columns * self.knots * hidden[0] > MAX_ENCODER_WEIGHTS
            rank = DEFAULT_RANK if is_large and hidden[0] > DEFAULT_RANK else 0
        l2 = self.l2_factor * (18 + 0.22 * ratings.support) * (1 + self.ordinal_weight / 2)
        rate = 0.09 / math.sqrt(rank or hidden[0])
        schedule = model.schedule(ratings, epochs=40, steps=4, rate=rate)
        return model.with_defaults(hidden=hidden, rank=rank, l2=round(l2, 1), **schedule)

    def input_coding(self, levels: Levels) -> Floats:
        if not self.share_levels:
            return one_hot_coding(levels, self.knots)
        coding = cumulative_coding(levels, self.knots)
        is_rated = np.ones_like(coding[0])
        return np.vstack([is_rated, coding])

    def output_layer(self, levels: Levels) -> tuple[Floats, Floats, Floats]:
        """The `output_coding`, the first `output_biases`, and the `output_slopes`."""
        if self.share_levels:
            coding = cumulative_coding(levels, self.knots)
            coding = OWN_SHARE * coding + (1 - OWN_SHARE) * coding.mean(0)
        else:
            coding = one_hot_coding(levels, self.knots)
        return coding, np.log(levels.shares)[:, None], levels.z_scores

    def memory_advice(self) -> str:
        return "lower hidden or rank, or change the side"

    @property
    def weights_per_column(self) -> int:
        assert self.hidden
        output_channels = self.knots - 1 if self.name == "cf-nade" else 1
        encoder = self.knots * (self.rank or self.hidden[0])
        return encoder + output_channels * (self.rank or self.hidden[-1])


class CFNsvade(TimeBinned, CFNade):
    """An autoregressive network whose top layer is a support vector regression."""

    name: ClassVar[str] = "cf-nsvade"
    item_side_prior = 1.8
    l2_factor = 3.1
    search_space: ClassVar[SearchSpace] = {
        **CFNade.search_space,
        "C": Around(0.3, 3),
        "epsilon": Between(0, 0.5),
    }

    loss: Literal["hybrid", "svr"] = Field(
        "hybrid", description="`hybrid`, the cost over the probabilities, or the plain `svr` loss."
    )
    epsilon: float = Field(
        0.1, ge=0, description="ε, in standard deviations: errors within it are free."
    )
    C: float = Field(1.8, gt=0, description="The cost of each unit of error beyond ε.")
    smoothing: float = Field(
        1.3, gt=0, description="The width beyond ε over which the cost's slope rises to C."
    )

    @field_validator("loss")
    @classmethod
    def _check_loss(cls, loss: str, others: ValidationInfo) -> str:
        if loss == "svr" and others.data.get("ordinal_weight"):
            raise ValueError("has no ordinal cost. Leave out ordinal_weight")
        return loss

    @property
    def uses(self) -> frozenset[str]:
        return ALL_INPUTS

    def tunable(self) -> SearchSpace:
        space = dict(super().tunable())
        if self.loss == "svr":
            space.pop("ordinal_weight", None)
        return space

    def output_layer(self, levels: Levels) -> tuple[Floats, Floats, Floats]:
        """One output: a regression on the standardised rating."""
        return np.ones((1, 1)), np.zeros((1, 1)), np.ones((1, 1))

    def svr_loss(self, errors: Array) -> Array:
        """C × the smoothed ε-insensitive loss: 0 within ε, then a parabola, then a line."""
        excess = (abs(errors) - self.epsilon).clip(min=0)
        curved = excess.clip(max=self.smoothing)
        return self.C * (excess + curved * (curved / (2 * self.smoothing) - 1))

    def logits(self, outputs: Array, weights: NadeWeights) -> Array:
        assert weights.link is not None
        slope, intercept = weights.link
        return -self.svr_loss(outputs * slope + intercept - weights.z_scores)

    def link(self, levels: Levels) -> Floats:
        """The line from the mean of a distribution over the levels to its peak.

        The scale's ends cut the distribution off, so its mean is nearer the middle than its peak.
        """
        peaks = np.linspace(-6, 6, 121)
        means = Prediction.from_logits(levels, -self.svr_loss(peaks - levels.z_scores)).means
        low, intercept, high = np.interp([-0.25, 0, 0.25], levels.standardise(means), peaks)
        slope = np.clip((high - low) / 0.5, 1, 2)
        return np.array([slope, intercept])
