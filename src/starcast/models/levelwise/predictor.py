"""A trained network over rating levels. It answers in NumPy, but for a user-side history."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from starcast.data.arrays import Arrays, Floats, Indices, nest, unnest
from starcast.data.distributions import Prediction
from starcast.data.levels import Levels
from starcast.data.ratings import Ratings
from starcast.models.base import Predictor
from starcast.models.fold_in import growing_trust
from starcast.models.levelwise.newcomers import GENEROSITY, Newcomers
from starcast.models.time_bias import Periods, at_periods, periods_from_arrays, periods_to_arrays

if TYPE_CHECKING:
    from starcast.models.levelwise.settings import LevelNetwork

PAIRS_AT_ONCE = 256  # so that their vectors stay in cache
COARSE = {"encoder"}  # the largest weights are stored in half precision: only training needs more


@dataclass(frozen=True)
class LevelPredictor(Predictor):
    model: "LevelNetwork"
    levels: Levels
    weights: Arrays
    codes: Floats  # rows × width
    row_terms: Floats  # outputs × rows
    column_terms: Floats
    periods: dict[str, Periods]
    leeway: float  # the prior variance of a newcomer's tastes

    @property
    def shape(self) -> tuple[int, int]:
        """Users and items."""
        return self.model.orient(len(self.codes), len(self.weights["decoder"]))

    def score(self, users: Indices, items: Indices) -> Floats:
        return self.predict(users, items).means

    def predict(self, users: Indices, items: Indices, times: Floats | None = None) -> Prediction:
        return Prediction.from_logits(self.levels, self.logits(users, items, times))

    def predict_all(self, users: Indices, n_items: int) -> Floats:
        scores = np.empty((len(users), self.shape[1]), np.float32)
        for user, row in zip(users, scores, strict=True):  # one by one, the logits stay in cache
            row[:] = Prediction.from_logits(self.levels, self.logits_of_all(user)).means
        return scores

    def logits(self, users: Indices, items: Indices, times: Floats | None) -> Floats:
        rows, columns = self.model.orient(users, items)
        decoder = self.weights["decoder"]
        products = np.empty((len(rows), decoder.shape[1]), np.float32)
        for start in range(0, len(rows), PAIRS_AT_ONCE):
            part = slice(start, start + PAIRS_AT_ONCE)
            products[part] = np.vecdot(decoder[columns[part]], self.codes[rows[part], None])
        terms = self.row_terms.take(rows, axis=1) + self.column_terms.take(columns, axis=1)
        return self._top(products.T, terms, at_periods(self.periods, users, items, times)[0])

    def logits_of_all(self, user: int) -> Floats:
        """One user's, of every item."""
        rows, columns = self.model.orient(slice(user, user + 1), slice(None))
        decoder, codes = self.weights["decoder"][columns], self.codes[rows]
        products = (codes @ decoder.reshape(-1, codes.shape[1]).T).reshape(-1, decoder.shape[1])
        usual = sum(p.usual[user] if p.span.of_users else p.usual for p in self.periods.values())
        return self._top(products.T, self.row_terms[:, rows] + self.column_terms[:, columns], usual)

    def fold_in(self, histories: Ratings) -> Predictor:
        n = histories.n_users
        if self.model.side == "user":
            codes, terms = self.model.learner().encode_users(self.weights, self.levels, histories)
            network = replace(self, codes=codes, row_terms=terms)
        else:
            weights = self.weights | {
                "decoder": np.broadcast_to(self._average, (n, *self._average.shape))
            }
            terms = self.column_terms.mean(1, keepdims=True).repeat(n, axis=1)
            network = replace(self, weights=weights, column_terms=terms)
        seasons = {name: each for name, each in self.periods.items() if not each.span.of_users}
        return Newcomers.solve(replace(network, periods=seasons), self._features, histories)

    def fold_in_weight(self, lengths: Indices) -> Floats:
        return growing_trust(lengths)

    @cached_property
    def _features(self) -> Floats:
        """Of the items, for `Newcomers`."""
        vectors, rise = self.codes, self.weights["rise"][:, 0]
        if self.model.side == "user":
            vectors = self.weights["basis"] @ rise / (rise @ rise or 1) @ self.weights["decoder"]
        return np.pad(vectors * self.leeway**0.5, [(0, 0), (0, 1)], constant_values=GENEROSITY)

    @cached_property
    def _average(self) -> Floats:
        return self.weights["decoder"].mean(0)

    def _top(self, products: Floats, terms: Floats, offsets: Floats | float) -> Floats:
        outputs = self.weights["basis"].T @ products + terms + self.weights["rise"] * offsets
        return self.model.top(outputs, self.weights)

    def arrays(self) -> Arrays:
        own = {"codes": self.codes, "row_terms": self.row_terms, "column_terms": self.column_terms}
        parts = nest(
            levels=self.levels.arrays(),
            weights={
                k: w.astype(np.float16) if k in COARSE else w for k, w in self.weights.items()
            },
            periods=periods_to_arrays(self.periods),
        )
        return own | parts | {"leeway": np.array(self.leeway)}

    @classmethod
    def restore(cls, model: "LevelNetwork", arrays: Arrays) -> Self:
        return cls(
            model,
            Levels.restore(unnest(arrays, "levels")),
            {
                k: w.astype(np.float32) if k in COARSE else w
                for k, w in unnest(arrays, "weights").items()
            },
            arrays["codes"],
            arrays["row_terms"],
            arrays["column_terms"],
            periods_from_arrays(unnest(arrays, "periods")),
            arrays["leeway"].item(),
        )
