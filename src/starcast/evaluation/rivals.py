"""Starcast's models and a researcher's own, fitted and asked alike."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np

from starcast.data.arrays import Floats, Indices
from starcast.data.distributions import Distributions
from starcast.data.extras import Extras
from starcast.data.interactions import Interactions
from starcast.data.ratings import Ratings
from starcast.errors import StarcastError
from starcast.models import Model
from starcast.models.base import Effort
from starcast.models.bias import Bias, Biases
from starcast.recommender.audience import Audience, basis
from starcast.recommender.fitting import fit
from starcast.recommender.model_file import Trained
from starcast.training.run import Run

Answer: TypeAlias = Callable[[Indices, Indices, Floats | None], tuple[Floats, Distributions | None]]


@runtime_checkable
class OwnModel(Protocol):
    """A researcher's model. Each fold fits its own copy, and asks only about what it has seen.

    If `score` also has an argument `times`, it gets the pairs' timestamps, or None.
    """

    def fit(self, ratings: Ratings, /) -> object: ...

    def score(self, users: Indices, items: Indices, /) -> Floats: ...


def warm_up(rivals: list[Model | OwnModel], run: Run) -> None:
    """Load libraries and compile kernels, or the first model's time would include that."""
    tiny = Interactions.read([(k % 5, k % 4, k % 3, k) for k in range(20)])
    for kind in {type(model) for model in rivals if isinstance(model, Model)}:
        fit(kind(), tiny, Extras(), run)


def fitted(
    model: Model | OwnModel, dataset: Interactions, extras: Extras, run: Run
) -> tuple[Trained | None, Answer]:
    """The fitted model, if it is one of ours, and its answers."""
    if isinstance(model, Model):
        trained = fit(model, dataset, extras, run)
        return trained, partial(_answer, Audience.known(trained))
    own = copy.deepcopy(model)
    own.fit(copy.deepcopy(dataset.ratings))
    return None, partial(_own_answer, own, Bias().offsets(dataset.ratings))


def _answer(
    audience: Audience, users: Indices, items: Indices, times: Floats | None
) -> tuple[Floats, Distributions]:
    means, chances = audience.answer(users, items, times)
    return means, Distributions(audience.trained.levels, chances)


def _own_answer(
    own: OwnModel, fallback: Biases, users: Indices, items: Indices, times: Floats | None
) -> tuple[Floats, None]:
    means, known = fallback.with_unknown().score(users, items), basis(users, items) == 0
    if known.any():
        wanted = "times" in inspect.signature(own.score).parameters
        extra = {"times": None if times is None else times[known]} if wanted else {}
        scores = np.asarray(own.score(users[known], items[known], **extra), np.float64)
        if scores.shape != (known.sum(),) or not np.isfinite(scores).all():
            raise StarcastError(f"{name_of(own)}.score must give one finite number for each pair.")
        means[known] = scores
    return means, None


def as_rival(model: Model | OwnModel | str, effort: Effort | None) -> Model | OwnModel:
    if isinstance(model, Model | str):
        own = Model.parse(model)
        return own if "effort" not in type(own).model_fields else own.with_effort(effort)
    if isinstance(model, type) or not isinstance(model, OwnModel):
        raise StarcastError(f"{model!r} is no model. Give an object with `fit` and `score`.")
    return model


def name_of(model: Model | OwnModel) -> str:
    return str(model) if isinstance(model, Model) else getattr(model, "name", type(model).__name__)
