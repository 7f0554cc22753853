"""Any model as a scikit-learn regressor, for `GridSearchCV` and `cross_val_score`."""

from typing import Any, Self

import numpy as np
import polars as pl

from starcast.data.arrays import Floats
from starcast.errors import StarcastError
from starcast.io.sources import Source
from starcast.io.tabular import frames
from starcast.io.tabular.columns import PAIRS
from starcast.io.tabular.table import Table
from starcast.models import DEFAULT_MODEL, Model
from starcast.ranking import DEFAULT_RANKER, RankerSettings
from starcast.recommender.api import train

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError:
    raise ImportError(
        "starcast.Regressor needs an extra: pip install 'starcast[sklearn]'"
    ) from None


class Regressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """`X` has user, item and, if known, timestamp, and `y` the ratings.

    A model's settings are parameters too, such as `model__l2`. The others are as for `train`.
    After `fit`, `recommender_` is the trained `Recommender`.
    """

    def __init__(
        self,
        model: Model | str = DEFAULT_MODEL,
        *,
        ranker: RankerSettings | str = DEFAULT_RANKER,
        items: Source = None,
        users: Source = None,
        events: Source = None,
        scale: tuple[float, float] | None = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.model, self.ranker = model, ranker
        self.items, self.users, self.events = items, users, events
        self.scale, self.seed, self.threads = scale, seed, threads

    def set_params(self, **params: Any) -> Self:
        settings = {
            name.removeprefix("model__"): params.pop(name)
            for name in list(params)
            if name.startswith("model__")
        }
        super().set_params(**params)
        if settings:
            model = Model.parse(self.model)
            self.model = type(model)(**model.explicit() | settings)
        return self

    def fit(self, X: Source, y: Any) -> Self:
        stars = column_or_1d(y, dtype=float, warn=True)
        pairs = self._pairs(X, reset=True)
        if len(pairs) != len(stars):
            raise StarcastError(f"X has {len(pairs):,} rows, and y has {len(stars):,}.")
        self.recommender_ = train(pairs.with_columns(rating=stars), **self.get_params(deep=False))
        return self

    def predict(self, X: Source) -> Floats:
        check_is_fitted(self)
        return self.recommender_.predict(self._pairs(X, reset=False))["prediction"].to_numpy()

    def _pairs(self, X: Source, reset: bool) -> pl.DataFrame:
        if isinstance(X, np.ndarray) or frames.is_table(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
        table = Table.read(X, PAIRS).with_time_last()
        return table.cells.drop("row", "rating", strict=False)
