"""Any model as a scikit-learn regressor, for `GridSearchCV` and `cross_val_score`."""

from typing import Any, Self

import numpy as np

from starcast.data.arrays import Floats
from starcast.errors import StarcastError
from starcast.io.sources import Source
from starcast.io.tabular.columns import PAIRS
from starcast.io.tabular.table import Table
from starcast.models import DEFAULT_MODEL, Model
from starcast.recommender.api import train

try:
    from sklearn.base import BaseEstimator, RegressorMixin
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
        items: Source = None,
        users: Source = None,
        events: Source = None,
        scale: tuple[float, float] | None = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.model, self.items, self.users, self.events = model, items, users, events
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
            self.model = type(model)(**model.model_dump(exclude_unset=True) | settings)
        return self

    def fit(self, X: Source, y: Any) -> Self:
        pairs, stars = Table.read(X, PAIRS).with_time_last().cells, np.asarray(y, float).ravel()
        if len(pairs) != len(stars):
            raise StarcastError(f"X has {len(pairs):,} rows, and y has {len(stars):,}.")
        options = self.get_params(deep=False)
        self.recommender_ = train(pairs.drop("row").with_columns(rating=stars), **options)
        return self

    def predict(self, X: Source) -> Floats:
        return np.asarray(self.recommender_.predict(X)["prediction"])
