"""A rating model is settings (`Model`) that fit ratings into weights that predict (`Predictor`).

Both see users and items numbered from 0. Ids, the validation split, cold-start fallbacks,
calibration and clipping are done outside them.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from importlib import import_module
from typing import Any, ClassVar, Self, get_args

import numpy as np

from starcast.data.arrays import Arrays, Floats, Indices, Mask, from_arrays, to_arrays
from starcast.data.distributions import Prediction
from starcast.data.random import seeded_rng
from starcast.data.ratings import Ratings, SideFeatures
from starcast.errors import StarcastError, unknown_name, warn
from starcast.settings import Effort, Settings
from starcast.training.run import Run

ALL_INPUTS = frozenset({"times", "users", "items", "events"})
PAIR_CHUNK = 64 * 80  # pairs that are predicted at a time: whole lists of 80 candidates


class Predictor(ABC):
    """A fitted model. Make it a dataclass of arrays and numbers, and it is saved with no more code.

    A field named `model` is not stored: it gets the model's settings when a file is loaded.
    """

    @abstractmethod
    def predict(self, users: Indices, items: Indices, times: Floats | None = None) -> Prediction:
        """The expected rating of each (user, item) pair. An unknown time is NaN."""

    def predict_means(self, users: Indices, items: Indices, times: Floats | None = None) -> Floats:
        """Those of `predict`. Override it if they are much quicker to make alone."""
        return self.predict(users, items, times).means

    def predict_all(self, users: Indices, n_items: int) -> Floats:
        """Users × items: a few users' expected ratings. Override it if there is a faster way."""
        items = np.arange(n_items)
        rows = [self.predict(np.full(n_items, user), items).means for user in users]
        return np.reshape(rows, (len(users), n_items))

    def residuals(self, ratings: Ratings) -> Floats:
        """How far each rating lies above its prediction."""
        residuals = np.empty_like(ratings.values)
        for block in ratings.blocks():
            times = None if ratings.times is None else ratings.times[block]
            means = self.predict_means(ratings.users[block], ratings.items[block], times)
            residuals[block] = ratings.values[block] - ratings.scale.clip(means)
        return residuals

    def fold_in(self, ratings: Ratings) -> Predictor | None:
        """The same model for other users, who gave these ratings. With None, biases serve."""
        return None

    def fold_in_weight(self, counts: Indices) -> Floats:
        """The fold-in's share of a prediction after so many ratings. The biases have the rest."""
        return np.ones(len(counts), np.float32)

    def with_ratings(self, ratings: Ratings) -> Self:
        """Given the training ratings, for one that reads them to answer. A file holds them once."""
        return self

    @property
    def primary(self) -> Predictor:
        """The part that is enough to say what a few more ratings change: a blend's first member."""
        return self

    def arrays(self) -> Arrays:
        """All that `Model.restore` needs."""
        return to_arrays(self)


class Model(Settings):
    """A rating model's settings. A subclass gives `name`, `fitted` and `fit`."""

    kind: ClassVar[str] = "model"
    registry: ClassVar[dict[str, type[Model]]] = {}
    fitted: ClassVar[type[Predictor]]  # what `fit` returns
    has_members: ClassVar[bool] = False  # whether it trains other models, as a blend does
    gives_residuals: ClassVar[bool] = False  # whether it heeds `Run.wants_residuals`
    max_validation: ClassVar[int] = 30_000  # ratings: enough to compare epochs and to calibrate

    def fit(self, ratings: Ratings, rng: np.random.Generator) -> Predictor:
        """Learn from the ratings, drawing any random numbers from `rng`."""
        raise NotImplementedError(f"{type(self).__name__} needs a method fit(ratings, rng).")

    def train(self, ratings: Ratings, validation: Mask, run: Run) -> tuple[Predictor, Prediction]:
        """A predictor fitted to all the ratings, and a prediction of the `validation` ones.

        That prediction must be from before the model had learnt from them, since calibration and
        blending are fitted to it.
        """
        held_out = self.fit(ratings[~validation], seeded_rng(run.seed, self.name))
        self.check_fitted(held_out)
        prediction = held_out.predict(*ratings[validation].validation_pairs())
        if not isinstance(prediction, Prediction) or np.shape(prediction.means) != (
            validation.sum(),
        ):
            raise StarcastError(
                f"{type(held_out).__name__}.predict must return starcast.Prediction(means), with a "
                "number for each pair."
            )
        return self.fit(ratings, seeded_rng(run.seed, self.name)), prediction

    def update(self, old: Predictor, ratings: Ratings, new_share: float, run: Run) -> Predictor:
        """Go on from `old`, to all these ratings. New users and items have the last numbers."""
        return self.fit(ratings, seeded_rng(run.seed, self.name))

    def restore(self, arrays: Arrays) -> Predictor:
        """The predictor that gave these arrays."""
        return from_arrays(self.fitted, arrays, model=self)

    @property
    def uses(self) -> frozenset[str]:
        """What it takes beside the ratings: some of ALL_INPUTS."""
        return frozenset()

    @property
    def label(self) -> str:
        return self.name

    @property
    def is_plain(self) -> bool:
        """Whether it is a paper's model as published, whose answers are not calibrated."""
        return False

    def resolved(self, ratings: Ratings) -> Self:
        """This model, with each setting that follows the data filled in."""
        return self

    def supported(self, ratings: Ratings) -> Ratings:
        """The ratings, without the inputs that this model cannot use."""
        used = {name: part for name, part in vars(ratings.features).items() if name in self.uses}
        times = ratings.times if "times" in self.uses else None
        return replace(ratings, times=times, features=SideFeatures(**used), trusted=None)

    def with_effort(self, effort: Effort | None) -> Self:
        if effort is None:
            return self
        if effort not in get_args(Effort):
            raise unknown_name("effort", str(effort), get_args(Effort))
        if "effort" in type(self).model_fields:
            return type(self)(**self.explicit() | {"effort": effort})
        warn(f"{self.name} has no effort to set; blend and bayes have.")
        return self

    def memory(self, ratings: Ratings) -> tuple[float, float]:
        """The bytes that a resolved model takes beside the ratings: to train, and once trained."""
        return 32 * len(ratings), 0

    def memory_advice(self) -> str:
        """What to change, for less memory."""
        return ""


class TrainedApart(Model):
    """A model whose training needs PyTorch, and so is in a `train.py` beside its `model.py`.

    That module has the functions `train` and `update`. It is imported only to train, so that
    answering needs NumPy alone.
    """

    trainer: ClassVar[str]  # the module's name

    def training(self) -> Any:
        """What has `train` and `update`."""
        return import_module(self.trainer)

    def train(self, ratings: Ratings, validation: Mask, run: Run) -> tuple[Predictor, Prediction]:
        return self.training().train(self, ratings, validation, run)

    def update(self, old: Predictor, ratings: Ratings, new_share: float, run: Run) -> Predictor:
        return self.training().update(self, old, ratings, new_share, run)
