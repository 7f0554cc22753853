"""CF-NSVADE (Hui, Ji, Wang and He): CF-NADE with support vector regression as its top layer.

The paper's formulas were not available, so `top` chooses among readings of its text. In each, a
level's logit is minus the margin loss that the outputs s would have if that level were the rating:

    threshold   logit_k = −Σ_{j > 1} svr_loss(s_j − s_(j−1) − (1 if j ≤ k, else −1))
    indicator   logit_k = −Σ_j svr_loss(s_j − (1 if j = k, else −1))
    scalar      logit_k = −svr_loss(slope × s + intercept − level_k)

The first two have CF-NADE's outputs: s_k sums the weights and biases of every level j ≤ k.
"""

from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, ValidationInfo, field_validator

from starcast.data.arrays import Floats
from starcast.data.distributions import Prediction
from starcast.data.levels import Levels
from starcast.data.ratings import Ratings
from starcast.models.base import ALL_INPUTS
from starcast.models.nade.model import CFNade, PlainWeights
from starcast.models.neural.model import Array
from starcast.models.time_bias import TimeBinned
from starcast.settings import Around, Between, SearchSpace

LOSS_DEFAULTS = {
    "threshold": {"C": 6.0, "smoothing": 10.0},
    "indicator": {"C": 3.0, "smoothing": 3.0},
    "scalar": {"C": 1.8, "smoothing": 1.3},
}
PLAIN_C = 3.0
SCALAR_L2_FACTOR, SCALAR_ITEM_SIDE_PRIOR = 3.1, 1.8
MARGIN_L2_FACTOR = 1.3
MIN_MARGIN = 0.1  # from the tube to 0, so that a wide tube leaves the defaults finite


class CFNsvade(TimeBinned, CFNade):
    """An autoregressive network whose top layer is a support vector regression."""

    name: ClassVar[str] = "cf-nsvade"
    search_space: ClassVar[SearchSpace] = {
        **CFNade.search_space,
        "C": Around(0.3, 3),
        "epsilon": Between(0, 0.5),
    }

    top: Literal["threshold", "indicator", "scalar"] | None = Field(
        None, description="What the outputs regress on."
    )
    loss: Literal["hybrid", "svr"] = Field(
        "hybrid", description="With `svr`, the margin loss takes the regular cost's place."
    )
    epsilon: float = Field(0.1, ge=0, description="ε: errors within it are free.")
    C: float | None = Field(None, gt=0, description="The cost of each unit of error beyond ε.")
    smoothing: float | None = Field(
        None, gt=0, description="The width beyond ε over which the cost's slope rises to C."
    )

    @field_validator("loss")
    @classmethod
    def _check_loss(cls, loss: str, others: ValidationInfo) -> str:
        if loss == "svr" and others.data.get("ordinal_weight") == 1:
            raise ValueError(
                "has no share of the cost at ordinal_weight=1, which is plain's. Give a lower one"
            )
        return loss

    def resolved(self, ratings: Ratings) -> Self:
        top = self.top or ("scalar" if self.loss == "svr" and not self.plain else "threshold")
        defaults = LOSS_DEFAULTS[top]
        if self.plain and top == "threshold":
            defaults = defaults | {"C": PLAIN_C}
        return super(CFNsvade, self.with_defaults(top=top, **defaults)).resolved(ratings)

    def svr_loss(self, errors: Array) -> Array:
        """C × the smoothed ε-insensitive loss: 0 within ε, then a parabola, then a line."""
        assert self.C and self.smoothing
        excess = (abs(errors) - self.epsilon).clip(min=0)
        curved = excess.clip(max=self.smoothing)
        return self.C * (excess + curved * (curved / (2 * self.smoothing) - 1))

    def logits(self, outputs: Array, weights: PlainWeights) -> Array:
        levels = weights.z_scores
        if weights.link is not None:
            slope, intercept = weights.link
            return -self.svr_loss(outputs * slope + intercept - levels)
        if self.top == "threshold":
            outputs, is_positive = outputs[1:] - outputs[:-1], levels >= levels[1:].T
        else:
            is_positive = levels == levels.T
        one = levels**0  # turns a mask into floats, in NumPy and in PyTorch
        positive = one * is_positive  # levels × outputs
        return -positive @ self.svr_loss(outputs - 1) - (1 - positive) @ self.svr_loss(outputs + 1)

    def margin_loss(self, outputs: Array, weights: PlainWeights, levels: Array) -> Array:
        """For ratings at these levels. The scalar output regresses on the rating, with no link."""
        if self.top == "scalar":
            return self.svr_loss(outputs[0] - weights.z_scores[levels, 0])
        return -self.logits(outputs, weights).gather(0, levels[None])[0]

    def link(self, levels: Levels) -> Floats | None:
        """For the scalar output: the line from the mean of a distribution to its peak.

        The scale's ends cut the distribution off, so its mean is nearer the middle than its peak.
        """
        if self.top != "scalar":
            return None
        peaks = np.linspace(-6, 6, 121)
        means = Prediction.from_logits(levels, -self.svr_loss(peaks - levels.z_scores)).means
        low, intercept, high = np.interp([-0.25, 0, 0.25], levels.standardise(means), peaks)
        slope = np.clip((high - low) / 0.5, 1, 2)
        return np.array([slope, intercept])

    def output_layer(self, levels: Levels) -> tuple[Floats, Floats, Floats]:
        if self.top == "scalar":
            return np.ones((1, 1)), np.zeros((1, 1)), np.ones((1, 1))
        coding, biases, slopes = super().output_layer(levels)
        return coding, biases, slopes / self._gain

    def first_outputs(self, shares: Floats, levels: Levels) -> Floats:
        """The outputs that give these probabilities or, for the margin loss, the mean targets."""
        if self.top == "scalar":
            return levels.z_scores.T @ shares
        if self.loss == "hybrid":
            return (np.log(shares) - np.log(shares).mean(0)) / self._gain
        if self.top == "indicator":
            return 2 * shares - 1
        at_least = shares[::-1].cumsum(0)[::-1]
        return (2 * at_least - 1).cumsum(0)

    @property
    def _gain(self) -> float:
        """A logit's slope in a level's output, near 0. CF-NADE's is 1."""
        assert self.C and self.smoothing
        return 2 * self.C * min(max(1 - self.epsilon, MIN_MARGIN) / self.smoothing, 1)

    @property
    def l2_factor(self) -> float:
        if self.top == "scalar":
            return SCALAR_L2_FACTOR
        return self._gain * (MARGIN_L2_FACTOR if self.loss == "svr" else self._gain)

    @property
    def item_side_prior(self) -> float:
        return SCALAR_ITEM_SIDE_PRIOR if self.top == "scalar" else super().item_side_prior

    @property
    def output_channels(self) -> int:
        return 1 if self.top == "scalar" else super().output_channels

    @property
    def uses(self) -> frozenset[str]:
        return frozenset() if self.plain else ALL_INPUTS
