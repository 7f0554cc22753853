"""A trained network over rating levels. It answers in NumPy, but for a user-side history."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from starcast.data.levels import Levels
from starcast.data.ratings import Arrays, Floats, Indices, Ratings
from starcast.distributions import Forecast
from starcast.models.base import Predictor, Scorer
from starcast.models.histories import growing_trust
from starcast.models.levelwise.newcomers import Newcomers
from starcast.storage import nest, unnest

if TYPE_CHECKING:
    from starcast.models.levelwise.settings import LevelNetwork

PAIRS_AT_ONCE = 256  # so that their vectors stay in cache


@dataclass(frozen=True)
class LevelPredictor(Predictor):
    model: "LevelNetwork"
    levels: Levels
    weights: Arrays
    codes: Floats  # rows × width
    row_terms: Floats  # outputs × rows
    column_terms: Floats
    leeway: float

    def score(self, users: Indices, items: Indices) -> Floats:
        return self.forecast(users, items).means

    def forecast(self, users: Indices, items: Indices) -> Forecast:
        rows, columns = self.model.orient(users, items)
        decoder = self.weights["decoder"]
        products = np.empty((len(rows), decoder.shape[1]), np.float32)
        for start in range(0, len(rows), PAIRS_AT_ONCE):
            part = slice(start, start + PAIRS_AT_ONCE)
            products[part] = np.vecdot(decoder[columns[part]], self.codes[rows[part], None])
        terms = self.row_terms.take(rows, axis=1) + self.column_terms.take(columns, axis=1)
        return self._forecast(products.T, terms)

    def score_all(self, users: Indices) -> Floats:
        scores = []
        for user in users:  # one at a time, so that the logits stay in cache
            rows, columns = self.model.orient(slice(user, user + 1), slice(None))
            decoder, codes = self.weights["decoder"][columns], self.codes[rows]
            products = (decoder.reshape(-1, codes.shape[1]) @ codes.T).reshape(
                *decoder.shape[:2], -1
            )
            products = products.swapaxes(0, 1).reshape(decoder.shape[1], -1)
            terms = self.row_terms[:, rows] + self.column_terms[:, columns]
            scores.append(self._forecast(products, terms).means)
        n_items = self.model.orient(len(self.codes), len(self.weights["decoder"]))[1]
        return np.array(scores).reshape(len(users), n_items)

    def for_histories(self, histories: Ratings) -> Scorer:
        if self.model.side == "user":
            codes, terms = self.model.learner().encode_users(self.weights, self.levels, histories)
            return replace(self, codes=codes, row_terms=terms)
        products = self.weights["decoder"].mean(0) @ self.codes.T
        average = self._forecast(
            products, self.row_terms + self.column_terms.mean(1, keepdims=True)
        )
        assert average.logits is not None
        return Newcomers.solve(
            self.levels, average.logits, self.codes * self.leeway**0.5, histories
        )

    def trust(self, lengths: Indices) -> Floats:
        return growing_trust(lengths)

    def _forecast(self, products: Floats, terms: Floats) -> Forecast:
        outputs = self.weights["basis"].T @ products + terms
        return Forecast.from_logits(self.levels, self.model.top(outputs, self.weights))

    def arrays(self) -> Arrays:
        own = {"codes": self.codes, "row_terms": self.row_terms, "column_terms": self.column_terms}
        parts = nest(levels=self.levels.arrays(), weights=self.weights)
        return own | parts | {"leeway": np.array(self.leeway)}

    @classmethod
    def restore(cls, model: "LevelNetwork", arrays: Arrays) -> Self:
        return cls(
            model,
            Levels.restore(unnest(arrays, "levels")),
            unnest(arrays, "weights"),
            arrays["codes"],
            arrays["row_terms"],
            arrays["column_terms"],
            arrays["leeway"].item(),
        )
