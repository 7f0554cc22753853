"""CF-NADE (Zheng, Tang, Ding and Zhou, 2016, "A Neural Autoregressive Approach to Collaborative
Filtering"). `nsvade.py` gives it another top layer, and `reference.py` has the published form.

A row's likelihood is a product of conditionals, in a random order. Each step splits a row's D
ratings into a context of d, which the network reads, and D − d targets, which it predicts:

    sums    = gain(d) × Σ context, Σ t ≤ level encoder[column, t]
    hidden  = tanh(sums + hidden_bias) − tanh(hidden_bias)            and so on, layer by layer
    outputs = row_biases + column_biases + (decoder[column] + shared) · hidden
    loss    = Σ rows D / (D − d) × Σ targets cost + l2 / 2 × (|encoder|² + |decoder|² + |shared|²)
    cost    = (1 − ordinal_weight) × regular_cost + ordinal_weight × ordinal_cost

The loss and the costs are at the top of `plain.py`. The outputs are the levels' logits, each summed
over t ≤ level as the inputs are. docs/models/nade.md says what departs from the paper; with `plain`
there is no gain, row bias or `shared`, and nothing is subtracted from tanh.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, Field, field_validator

from starcast.data.arrays import Floats
from starcast.data.levels import MAX_LEVELS, Levels
from starcast.data.ratings import Ratings
from starcast.data.vectors import Vectors, user_sums
from starcast.models.neural.categorical import (
    CategoricalNetwork,
    CategoricalPredictor,
    CategoricalWeights,
    one_hot_coding,
)
from starcast.models.neural.model import (
    MAX_WIDTH,
    Array,
    Layer,
    PublishedNetwork,
    feed_forward,
    plain_feed_forward,
)
from starcast.settings import Between, SearchSpace, listed

# gain(d) = √(TYPICAL_LENGTH / (d + LENGTH_PRIOR)), so rows of any length have sums of one size.
TYPICAL_LENGTH, LENGTH_PRIOR = 120, 20
CODING_STD = 0.55  # of the cumulative coding along its channels' common direction
# The share of an output channel that is its own. The rest is the channels' mean, since a high
# rating is mostly a low one reversed.
OWN_SHARE = 0.3
MAX_ENCODER_WEIGHTS = 2**26  # past this, the weights are factored through DEFAULT_RANK
DEFAULT_RANK = 64
ITEM_SIDE_PRIOR = 0.36
PLAIN_STEPS = 1800  # the most that the papers' rate needs


def thermometer_coding(levels: Levels, n_knots: int) -> Floats:
    """Channels × levels: a level has the weights of all t ≤ level."""
    return one_hot_coding(levels, n_knots)[::-1].cumsum(0)[::-1].copy()


def cumulative_coding(levels: Levels, n_knots: int) -> Floats:
    """Thermometer coding, centred and scaled by the levels' shares: every scale trains alike."""
    coding = thermometer_coding(levels, n_knots)[1:]  # the first channel is 1 at every level
    if not len(coding):
        return np.zeros((1, 1), np.float32)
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
class PlainWeights(CategoricalWeights):
    """The papers' weights: `encoder` is W, `decoder` is V, and a layer's `bias` is c."""

    input_coding: Array  # channels × levels
    encoder: Vectors  # columns × channels × width
    layers: list[Layer]  # with a `rank`, the first one's weights are the encoder's second factor
    output_factor: Array | None  # with a `rank`, the decoder's second factor
    level_biases: Array | None  # b: columns × channels. If not plain, columns × outputs, or None
    z_scores: Array  # levels × 1
    link: Array | None  # CF-NSVADE's slope and intercept, from an output to the peak

    def encode_rows(self, sums: Array, tanh: Callable[[Array], Array]) -> tuple[Array, Array]:
        """The rows' hidden vectors and biases, which are 0, from the sums over their contexts."""
        hidden = self.factored(plain_feed_forward(sums, self.layers, tanh))
        return hidden, self.output_biases * hidden[:, 0]

    def factored(self, hidden: Array) -> Array:
        return hidden if self.output_factor is None else hidden @ self.output_factor


@dataclass(frozen=True)
class NadeWeights(PlainWeights):
    shared: Array  # outputs × width: the part of the decoder that all columns have in common
    baseline: Array  # each column's standardised rating, by the `bias` model
    row_shrinkage: Array  # of a row's mean residual from that baseline
    skip: Array  # outputs × 1: the weights from that mean residual straight to the outputs
    column_means: Array  # learnt, starting at the baseline
    features: FeatureWeights

    def encode_contexts(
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
        hidden = self.factored(hidden)
        mean_residuals = residual_sums / (lengths + self.row_shrinkage)
        return hidden, self.output_biases + self.skip * mean_residuals + self.shared @ hidden.T


@dataclass(frozen=True)
class PlainPredictor(CategoricalPredictor):
    weights: PlainWeights

    def encode_users(self, ratings: Ratings) -> tuple[Floats, Floats]:
        return self.weights.encode_rows(self._input_sums(ratings), np.tanh)

    def _input_sums(self, ratings: Ratings) -> Floats:
        inputs = self.weights.input_coding[:, self.levels.nearest(ratings.values)]
        return user_sums(ratings, ratings.items, inputs.T, self.weights.encoder)


@dataclass(frozen=True)
class NadePredictor(PlainPredictor):
    weights: NadeWeights

    def encode_users(self, ratings: Ratings) -> tuple[Floats, Floats]:
        weights = self.weights
        residuals = self.levels.standardise(ratings.values) - weights.baseline[ratings.items]
        residual_sums = ratings.user_sums(residuals).astype(np.float32)
        lengths = ratings.user_counts.astype(np.float32)
        return weights.encode_contexts(self._input_sums(ratings), residual_sums, lengths, np.tanh)


class CFNade(PublishedNetwork, CategoricalNetwork):
    """An autoregressive network with a free logit for each level."""

    name: ClassVar[str] = "cf-nade"
    trainer = "starcast.models.nade.train"
    published: ClassVar[dict[str, Any]] = {
        "hidden": 500,
        "learning_rate": 0.001,
        "batch_size": 512,
        "rank": 0,
        "averaging": 0.995,
        "knots": MAX_LEVELS,
        "ordinal_weight": 1.0,
        "split_range": (0, 1),
    }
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

    @property
    def fitted(self) -> type[PlainPredictor]:  # type: ignore[override]
        return PlainPredictor if self.plain else NadePredictor

    @property
    def l2_factor(self) -> float:
        """Of the default `l2`, which depends on the top layer."""
        return 1.0

    @property
    def item_side_prior(self) -> float:
        return ITEM_SIDE_PRIOR * self.l2_factor

    def resolved(self, ratings: Ratings) -> Self:
        model = self.with_default_side(ratings)
        hidden = self.hidden or (64 * min(max(round(ratings.support / 64), 1), 3),)
        _, n_columns = model.orient(ratings.n_users, ratings.n_items)
        rank = self.rank
        if rank is None:
            is_large = n_columns * self.knots * hidden[0] > MAX_ENCODER_WEIGHTS
            rank = DEFAULT_RANK if is_large and hidden[0] > DEFAULT_RANK else 0
        l2 = 0.3 * ratings.support if self.plain else 18 + 0.22 * ratings.support
        l2 *= self.l2_factor * (1 + self.ordinal_weight / 2)
        rate = 0.09 / math.sqrt(rank or hidden[0])
        schedule = model.schedule(ratings, epochs=40, steps=4, rate=rate)
        if self.plain:
            schedule = model.plain_schedule(ratings, PLAIN_STEPS)
        model = model.with_defaults(hidden=hidden, rank=rank, l2=max(round(l2, 1), 0.1), **schedule)
        if self.plain:  # so that the memory estimate counts only the knots that have a level
            knots = np.clip(len(Levels.of(ratings)), 2, self.knots)
            return model.model_copy(update={"knots": int(knots)})
        return model

    def input_coding(self, levels: Levels) -> Floats:
        if not self.share_levels:
            return one_hot_coding(levels, self.knots)
        if self.plain:
            return thermometer_coding(levels, self.knots)
        coding = cumulative_coding(levels, self.knots)
        is_rated = np.ones_like(coding[0])
        return np.vstack([is_rated, coding])

    def output_layer(self, levels: Levels) -> tuple[Floats, Floats, Floats]:
        """The `output_coding`, the first `output_biases`, and the `output_slopes`."""
        if self.plain:
            return self.input_coding(levels), np.zeros((len(levels), 1)), levels.z_scores
        if self.share_levels:
            coding = cumulative_coding(levels, self.knots)
            coding = OWN_SHARE * coding + (1 - OWN_SHARE) * coding.mean(0)
        else:
            coding = one_hot_coding(levels, self.knots)
        return coding, self.first_outputs(levels.shares[:, None], levels), levels.z_scores

    def link(self, levels: Levels) -> Floats | None:
        return None

    def first_outputs(self, shares: Floats, levels: Levels) -> Floats:
        """Outputs × columns, at which the biases start, given levels × columns of shares."""
        return np.log(shares)

    def memory_advice(self) -> str:
        return "lower hidden or rank, or change the side"

    @property
    def output_channels(self) -> int:
        return self.knots if self.plain else self.knots - 1

    @property
    def weights_per_column(self) -> int:
        assert self.hidden
        encoder = self.knots * (self.rank or self.hidden[0])
        return encoder + self.output_channels * (self.rank or self.hidden[-1])
