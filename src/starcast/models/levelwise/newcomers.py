"""Users whom a network was not trained on.

    logits = the network's logits + level × (tastes[user] · features[item])

The network takes them for an average user on the item side, and encodes their ratings on the user
side. The features are the item's vector in it, and a constant. Tastes have a standard normal prior,
and Newton's method finds their most probable value.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from starcast.data.arrays import Floats, Indices
from starcast.data.distributions import Prediction, softmax
from starcast.data.ratings import Ratings
from starcast.models.base import Predictor
from starcast.models.fold_in import ridge

if TYPE_CHECKING:
    from starcast.models.levelwise.predictor import LevelPredictor

NEWTON_STEPS = 4
LEAST_VARIANCE = 0.3  # damps a step where a distribution is pressed against an end of the scale
GENEROSITY = 0.4  # the prior standard deviation of the constant's part


@dataclass(frozen=True)
class Newcomers(Predictor):
    network: "LevelPredictor"
    features: Floats
    tastes: Floats

    @classmethod
    def solve(cls, network: "LevelPredictor", features: Floats, histories: Ratings) -> Self:
        tastes = np.zeros((histories.n_users, features.shape[1]), np.float32)
        levels, positions = network.levels, network.levels.z_scores
        for user, entries in histories.by_user():
            items, values = histories.items[entries], histories.values[entries]
            theirs, given = features[items], levels.standardise(values)
            logits = network.logits(histories.users[entries], items, None)
            for _ in range(NEWTON_STEPS):
                tilts = theirs @ tastes[user]
                chances = softmax(logits + positions * tilts)
                means, squares = positions[:, 0] @ chances, positions[:, 0] ** 2 @ chances
                spreads = np.sqrt(np.maximum(squares - means**2, LEAST_VARIANCE))
                aims = spreads * tilts + (given - means) / spreads
                tastes[user] = ridge(theirs * spreads[:, None], aims)
        return cls(network, features, tastes)

    def score(self, users: Indices, items: Indices) -> Floats:
        return self.predict(users, items).means

    def predict(self, users: Indices, items: Indices, times: Floats | None = None) -> Prediction:
        tilts = np.vecdot(self.tastes[users], self.features[items])
        return self._tilted(self.network.logits(users, items, times), tilts)

    def predict_all(self, users: Indices, n_items: int) -> Floats:
        scores = self.tastes[users] @ self.features.T
        for user, row in zip(users, scores, strict=True):
            row[:] = self._tilted(self.network.logits_of_all(user), row).means
        return scores

    def _tilted(self, logits: Floats, tilts: Floats) -> Prediction:
        levels = self.network.levels
        return Prediction.from_logits(levels, logits + levels.z_scores * tilts)
