"""What a model is: settings (`Model`) that fit ratings into something that scores (`Predictor`)."""

import json
import warnings
from abc import ABC, abstractmethod
from dataclasses import astuple, replace
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from starcast.data.ratings import Arrays, Context, Floats, Indices, Mask, Ratings
from starcast.distributions import Forecast
from starcast.errors import StarcastError, StarcastWarning, unknown_name
from starcast.storage import nest, unnest
from starcast.training.run import Progress, Run

Effort = Literal["quick", "normal", "best"]
EVERYTHING = frozenset({"times", "users", "items", "events"})


class Scorer(ABC):
    """It only meets users and items that it knows; its scores need no clipping."""

    @abstractmethod
    def score(self, users: Indices, items: Indices) -> Floats:
        """The predicted rating of each (user, item) pair."""

    def forecast(self, users: Indices, items: Indices, times: Floats | None = None) -> Forecast:
        """`score`, with the levels' logits from a model that has them. An unknown time is NaN."""
        return Forecast(self.score(users, items))

    @abstractmethod
    def score_all(self, users: Indices) -> Floats:
        """A few users' predicted ratings of every item, a row per user."""


class Predictor(Scorer):
    """A fitted model, which can be stored and can take on new users."""

    @abstractmethod
    def for_histories(self, histories: Ratings) -> Scorer:
        """The same model with other users: those who gave these ratings of its items."""

    @property
    def lead(self) -> "Predictor":
        """The part that is enough to say what a few more ratings change."""
        return self

    def trust(self, lengths: Indices) -> Floats:
        """The model's share of a prediction after so many ratings; `bias` has the rest."""
        return np.ones(len(lengths), np.float32)

    @abstractmethod
    def arrays(self) -> Arrays:
        """All that `Model.restore` needs."""


class Model(BaseModel, ABC):
    """A model's settings. Each field is an argument, a `--set` key and a line of the docs."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    name: ClassVar[str]
    validation_most: ClassVar[int] = 30_000  # enough to compare epochs and to calibrate
    thrift: ClassVar[str] = ""  # what to change, for less memory

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as invalid:
            fault = invalid.errors()[0]
            key, fields = str(fault["loc"][0]), type(self).model_fields
            if key not in fields:
                raise unknown_name(f"{self.name} setting", key, fields) from None
            reason = fault["msg"].removeprefix("Input ").removeprefix("Value error, ")
            reason = reason.removeprefix("Value ").split(" after validation")[0]
            raise StarcastError(f"{self.name}: {key}={settings[key]} {reason}.") from None

    def __str__(self) -> str:
        """The name and the settings that were given, as `as_model` reads them."""
        given = self.stated()
        return " ".join([self.name, *(f"{key}={show_setting(given[key])}" for key in given)])

    def stated(self) -> dict[str, Any]:
        """The settings that were given, or that `settled` has filled in."""
        return self.model_dump(exclude_unset=True, exclude_none=True)

    @property
    def uses(self) -> frozenset[str]:
        """What it takes beside the ratings: some of EVERYTHING."""
        return frozenset()

    @property
    def label(self) -> str:
        return self.name

    def with_effort(self, effort: Effort | None) -> Self:
        if effort is None:
            return self
        if effort not in get_args(Effort):
            raise unknown_name("effort", str(effort), get_args(Effort))
        if "effort" in type(self).model_fields:
            return self.model_copy(update={"effort": effort})
        message = f"{self.name} has no effort to set; blend and bayes have."
        warnings.warn(message, StarcastWarning, stacklevel=3)
        return self

    def usable(self, ratings: Ratings) -> Ratings:
        """Without what this model cannot use."""
        context = {name: part for name, part in vars(ratings.context).items() if name in self.uses}
        times = ratings.times if "times" in self.uses else None
        return replace(ratings, times=times, context=Context(**context), trusted=None)

    def settled(self, ratings: Ratings) -> Self:
        """This model, with each setting that follows the data filled in."""
        return self

    def memory(self, ratings: Ratings) -> tuple[float, float]:
        """The bytes that a settled model takes beside the ratings: to train, and once trained."""
        return 32 * len(ratings), 0

    def with_defaults(self, **defaults: object) -> Self:
        unset = {key: value for key, value in defaults.items() if getattr(self, key) is None}
        return self.model_copy(update=unset)

    @abstractmethod
    def fit(self, ratings: Ratings, validation: Mask, run: Run) -> tuple[Predictor, Forecast]:
        """Fit a settled model to all the ratings. Choices are made on those in `validation`.

        Also returns the forecast of those, from before the model had learnt from them.
        """

    def fit_or_resume(
        self, ratings: Ratings, validation: Mask, run: Run
    ) -> tuple[Predictor, Forecast]:
        """`fit`, from where the run's checkpoint has it."""
        saved = run.checkpoint.load(run.team)
        if result := unnest(saved, "result"):
            for report in json.loads(saved["reports"].tobytes()):
                run.report(Progress(*report))
            return self.restore(result), Forecast(**unnest(saved, "forecast"))
        reports: list[Progress] = []
        predictor, forecast = self.fit(
            ratings, validation, replace(run.also_to(reports.append), saved=saved)
        )
        last = np.frombuffer(json.dumps(list(map(astuple, reports[-1:]))).encode(), np.uint8)
        run.checkpoint.finish(
            lambda: nest(result=predictor.arrays(), forecast=forecast.arrays()) | {"reports": last}
        )
        return predictor, forecast

    @abstractmethod
    def update(self, old: Predictor, ratings: Ratings, fresh: float, run: Run) -> Predictor:
        """Go on from `old`, to all these ratings. New users and items have the last numbers.

        `fresh` is the share of the data that is new.
        """

    @abstractmethod
    def restore(self, arrays: Arrays) -> Predictor:
        """The predictor that gave these arrays."""


def show_setting(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
