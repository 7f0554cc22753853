"""Trained factors. They answer in NumPy, but for a history."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from starcast.data.arrays import Arrays, Floats, Indices
from starcast.data.distributions import Prediction
from starcast.data.ratings import Ratings
from starcast.models.base import Predictor
from starcast.models.fold_in import growing_trust

if TYPE_CHECKING:
    from starcast.models.nmf.settings import NMF

HISTORY_SWEEPS = 200


@dataclass(frozen=True)
class Factors(Predictor):
    model: "NMF"
    origin: float
    spread: float
    users: Floats
    items: Floats

    def score(self, users: Indices, items: Indices) -> Floats:
        return self.origin + self.spread * np.vecdot(self.users[users], self.items[items])

    def predict(self, users: Indices, items: Indices, times: Floats | None = None) -> Prediction:
        return Prediction(self.score(users, items))

    def predict_all(self, users: Indices, n_items: int) -> Floats:
        return self.origin + self.spread * (self.users[users] @ self.items.T)

    def fold_in(self, histories: Ratings) -> Self:
        from starcast.training.device import threads_for

        average = np.tile(self.users.mean(0), (histories.n_users, 1))
        given = histories.user_counts, histories.items, histories.values
        with threads_for(len(histories)):
            return replace(self, users=self.solved(*given, self.items, average, HISTORY_SWEEPS))

    def fold_in_weight(self, lengths: Indices) -> Floats:
        return growing_trust(lengths)

    def solved(
        self,
        counts: Indices,
        partners: Indices,
        values: Floats,
        fixed: Floats,
        vectors: Floats,
        sweeps: int,
    ) -> Floats:
        """Better `vectors` for one side, whose ratings come in its own order, `counts` for each."""
        from starcast.kernels.rows import Rows, solve

        assert self.model.l2
        starts, targets = np.append(0, counts.cumsum()), (values - self.origin) / self.spread
        floor = 0.0 if self.model.nonnegative else -np.inf
        return solve(Rows(starts, partners, targets), fixed, vectors, self.model.l2, floor, sweeps)

    def arrays(self) -> Arrays:
        units = np.array([self.origin, self.spread])
        return {"units": units, "users": self.users, "items": self.items}

    @classmethod
    def restore(cls, model: "NMF", arrays: Arrays) -> Self:
        origin, spread = arrays["units"].tolist()
        return cls(model, origin, spread, arrays["users"], arrays["items"])
