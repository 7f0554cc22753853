"""What the encoder is shown of a rating."""

import math
from dataclasses import dataclass, replace
from typing import Self

from starcast.data.arrays import Floats
from starcast.data.ratings import Ratings, Scale
from starcast.models.bias import Biases

# In standard deviations of the ratings. Who rated an item says more than what a user rated.
PRESENCE = {"item": 2.0, "user": 1.0}
LONG_ROW = 250  # ratings; longer rows would saturate the hidden layer


@dataclass(frozen=True)
class Inputs:
    """input = slope × (rating − baseline) + presence

    The presence tells the encoder that the cell was rated at all, whatever the scale.
    """

    baseline: Biases
    slope: float
    presence: float

    @classmethod
    def suited_to(cls, ratings: Ratings, baseline: Biases, spread: float, side: str) -> Self:
        n_rows = ratings.n_items if side == "item" else ratings.n_users
        gain = min(1.0, math.sqrt(LONG_ROW * n_rows / len(ratings)))
        unrated = 1 - len(ratings) / (ratings.n_users * ratings.n_items)
        return cls(baseline, gain / spread, gain * PRESENCE[side] * unrated)

    @classmethod
    def plain(cls, offsets: Biases, scale: Scale) -> Self:
        """The paper's: the rating itself, as if on a scale of 1 to 5."""
        lowest = replace(offsets, mean=scale.low, users=0 * offsets.users, items=0 * offsets.items)
        return cls(lowest, 4 / scale.span, 1.0)

    def of(self, ratings: Ratings) -> Floats:
        return self.slope * self.baseline.residuals(ratings) + self.presence

    def fold_in(self, histories: Ratings) -> Self:
        return replace(self, baseline=self.baseline.fold_in(histories))
