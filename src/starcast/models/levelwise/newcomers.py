"""New users of an item-side network, who have no column of weights.

    logits = the average user's logits of the item + level × (tastes[user] · features[item])

The features are the item's code and a constant. Tastes have a standard normal prior, and Newton's
method finds their most probable value.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from starcast.data.levels import Levels
from starcast.data.ratings import Floats, Indices, Ratings
from starcast.distributions import Forecast, softmax
from starcast.models.base import Scorer
from starcast.models.histories import each_user, ridge

NEWTON_STEPS = 4
LEAST_VARIANCE = 0.3  # damps a step where a distribution is pressed against an end of the scale
GENEROSITY = 0.6  # the prior standard deviation of the constant's part


@dataclass(frozen=True)
class Newcomers(Scorer):
    levels: Levels
    average: Floats  # levels × items
    features: Floats
    tastes: Floats

    @classmethod
    def solve(cls, levels: Levels, average: Floats, codes: Floats, histories: Ratings) -> Self:
        features = np.pad(codes, [(0, 0), (0, 1)], constant_values=GENEROSITY)
        tastes = np.zeros((histories.n_users, features.shape[1]), np.float32)
        positions = levels.positions
        for user, items, values in each_user(histories):
            theirs, logits, given = features[items], average[:, items], levels.standard(values)
            for _ in range(NEWTON_STEPS):
                tilts = theirs @ tastes[user]
                chances = softmax(logits + positions * tilts)
                means, squares = positions[:, 0] @ chances, positions[:, 0] ** 2 @ chances
                spreads = np.sqrt(np.maximum(squares - means**2, LEAST_VARIANCE))
                aims = spreads * tilts + (given - means) / spreads
                tastes[user] = ridge(theirs * spreads[:, None], aims)
        return cls(levels, average, features, tastes)

    def score(self, users: Indices, items: Indices) -> Floats:
        return self.forecast(users, items).means

    def forecast(self, users: Indices, items: Indices) -> Forecast:
        tilts = np.vecdot(self.tastes[users], self.features[items])
        return self._forecast(self.average.take(items, axis=1), tilts)

    def score_all(self, users: Indices) -> Floats:
        tilts = self.tastes[users] @ self.features.T
        return self._forecast(np.tile(self.average, len(users)), tilts.ravel()).means.reshape(
            tilts.shape
        )

    def _forecast(self, average: Floats, tilts: Floats) -> Forecast:
        return Forecast.from_logits(self.levels, average + self.levels.positions * tilts)
