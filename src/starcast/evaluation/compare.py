"""Several models side by side, on the same splits."""

import copy
import inspect
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
import polars as pl

from starcast.audience import Audience, basis
from starcast.data import frames
from starcast.data.dataset import Dataset
from starcast.data.extras import Extras
from starcast.data.ratings import Floats, Indices, Ratings
from starcast.data.splits import Kind, Moment, Split
from starcast.data.table import Source
from starcast.distributions import Distributions
from starcast.errors import StarcastError, StarcastWarning
from starcast.fitting import fit
from starcast.metrics import distribution_errors, mae, rmse
from starcast.models import DEFAULT_MODEL, as_model
from starcast.models.base import Effort, Model
from starcast.models.bias import Bias, Offsets
from starcast.training.run import Device, Progress, Run

OF_DISTRIBUTIONS = ("median_mae", "log_loss", "coverage", "calibration")

Answer: TypeAlias = Callable[[Indices, Indices, Floats | None], tuple[Floats, Distributions | None]]


@runtime_checkable
class OwnModel(Protocol):
    """A researcher's model. Each fold fits its own copy, and asks only about what it has seen.

    If `score` also has an argument `times`, it gets the pairs' timestamps, or None.
    """

    def fit(self, ratings: Ratings, /) -> object: ...

    def score(self, users: Indices, items: Indices, /) -> Floats: ...


def evaluate(
    ratings: Source,
    models: Sequence[Model | OwnModel | str] | Model | OwnModel | str | None = None,
    *,
    split: Kind | None = None,
    folds: int | None = None,
    test_size: float | None = None,
    after: Moment | None = None,
    test: Source = None,
    items: Source = None,
    users: Source = None,
    events: Source = None,
    effort: Effort | None = None,
    seed: int = 0,
    device: Device = "auto",
    threads: int | None = None,
    progress: Callable[[str, Progress], None] | None = None,
) -> Any:
    """Train each model without the test ratings, and measure its error on them.

    Args:
        ratings: A file or a table, as for `train`.
        models: Starcast's, by name or as objects, or your own with `fit` and `score`.
            By default, the default model and `bias`.
        split: `random` (the default), each user's `latest` ratings, or all `after` a time.
        folds: Cross-validate over this many random folds.
        test_size: The share to hold out; 0.1 by default.
        after: The time at which the test part starts, in place of a share.
        test: Test ratings, in place of a split. Their pairs are left out of `ratings`.
        items: As for `train`.
        users: As for `train`.
        events: As for `train`. Those of test pairs are left out, and so are those from the test
            ratings' time on, where these follow the training ratings.
        effort: As for `train`, for the models that have it.
        seed: Of the split and of training.
        device: As for `train`.
        threads: As for `train`.
        progress: Called after every epoch, with the name of the model and fold.

    Returns:
        A row per model: `model, rmse, mae`; `median_mae, log_loss, coverage, calibration`, which
        are empty for your own model; and `fit_seconds, predict_seconds, test_ratings, unknown`.
        `unknown` counts the test ratings of an unseen user or item, where every model gets the
        same fallback. Over folds, errors and times are means, and `rmse_sd` and `mae_sd` are added.
    """
    models = (DEFAULT_MODEL, Bias.name) if models is None else models
    given = [models] if isinstance(models, str) or not isinstance(models, Sequence) else models
    rivals = [_as_rival(model, effort) for model in given]
    plan, run = Split(split, folds, test_size, after), Run(seed, device, threads)
    if not rivals:
        raise StarcastError("Give at least one model to evaluate.")
    if test is not None and plan != Split():
        raise StarcastError("Test ratings take the place of a split. Give one or the other.")
    dataset = Dataset.read(ratings)
    extras = Extras.read(items, users, events)
    extras.check_ids(dataset)
    parts = plan.parts(dataset, seed) if test is None else _given(dataset, Dataset.read(test))

    _warm_up(rivals, run)
    rows = []
    for fold, (training, testing) in enumerate(parts, start=1):
        known = replace(extras, events=_unaware(extras.events, training, testing))
        for place, model in enumerate(rivals):
            name = _name(model)
            label = f"fold {fold}, {name}" if folds else name
            fold_run = replace(run, progress=partial(progress, label) if progress else None)
            started = time.perf_counter()
            numbered, answer = _fit(model, training, known, fold_run)
            fitted = time.perf_counter()
            pairs = numbered.pairs_of(testing)
            means, distributions = answer(*pairs, testing.ratings.times)
            answered = time.perf_counter()
            predictions, actual = training.ratings.scale.clip(means), testing.ratings.values
            rows.append(
                {
                    "place": place,
                    "model": name,
                    "rmse": rmse(predictions, actual),
                    "mae": mae(predictions, actual),
                    **dict.fromkeys(OF_DISTRIBUTIONS),
                    **(distribution_errors(distributions, actual) if distributions else {}),
                    "fit_seconds": fitted - started,
                    "predict_seconds": answered - fitted,
                    "test_ratings": len(actual),
                    "unknown": np.count_nonzero(basis(*pairs)),
                }
            )
    table = (
        pl.DataFrame(rows, schema_overrides=dict.fromkeys(OF_DISTRIBUTIONS, pl.Float64))
        .group_by("place", "model", maintain_order=True)
        .agg(
            pl.mean("rmse", "mae"),
            *([pl.col("rmse", "mae").std().name.suffix("_sd")] if folds else []),
            pl.mean(*OF_DISTRIBUTIONS),
            pl.mean("fit_seconds", "predict_seconds").round(3),
            pl.sum("test_ratings", "unknown"),
        )
    )
    return frames.like(ratings, table.drop("place"))


def _given(dataset: Dataset, test: Dataset) -> Iterator[tuple[Dataset, Dataset]]:
    shared = test.numbered(dataset.users, dataset.items).pair_codes()
    keep = ~np.isin(dataset.ratings.pair_codes(), shared)
    if not keep.any():
        raise StarcastError("Every rating is among the test ratings, so none is left to train on.")
    scale, tested = dataset.ratings.scale, test.ratings.scale
    if tested.low < scale.low or tested.high > scale.high:
        message = f"The test ratings run from {tested}, and the training ratings from {scale}."
        warnings.warn(message, StarcastWarning, stacklevel=3)
    yield dataset[keep], test


def _unaware(events: pl.DataFrame | None, training: Dataset, test: Dataset) -> pl.DataFrame | None:
    """The events that give no test rating away."""
    if events is None:
        return None
    users, items, ratings = (
        test.users.numbers(events["user"]),
        test.items.numbers(events["item"]),
        test.ratings,
    )
    pairs = np.where(basis(users, items) == 0, users.astype(np.int64) * ratings.n_items + items, -1)
    starts = np.full(ratings.n_users + 1, np.inf)  # the last is for users without test ratings
    if ratings.times is not None and (times := training.ratings.times) is not None:
        np.minimum.at(starts, ratings.users, ratings.times)
        theirs = test.users.numbers(training.users.text)[training.ratings.users]
        starts[theirs[times > starts[theirs]]] = np.inf  # these users' tests are not of the future
        if times.max() <= ratings.times.min():
            starts[:] = ratings.times.min()
    late = events["timestamp"].to_numpy() >= starts[users]
    return events.filter(~late & ~np.isin(pairs, ratings.pair_codes()))


def _warm_up(rivals: list[Model | OwnModel], run: Run) -> None:
    """Load libraries and compile kernels, or the first model's time would include that."""
    tiny = Dataset.read([(k % 5, k % 4, k % 3, k) for k in range(20)])
    for kind in {type(model) for model in rivals if isinstance(model, Model)}:
        fit(kind(), tiny, Extras(), run)


def _fit(
    model: Model | OwnModel, dataset: Dataset, extras: Extras, run: Run
) -> tuple[Dataset, Answer]:
    """The ids that the fitted model knows, and its answers."""
    if isinstance(model, Model):
        trained = fit(model, dataset, extras, run)
        return trained.dataset, partial(_answer, Audience.known(trained))
    own = copy.deepcopy(model)
    own.fit(copy.deepcopy(dataset.ratings))
    return dataset, partial(_own_answer, own, Bias().offsets(dataset.ratings))


def _answer(
    audience: Audience, users: Indices, items: Indices, times: Floats | None
) -> tuple[Floats, Distributions]:
    means, chances = audience.answer(users, items, times)
    return means, Distributions(audience.trained.levels, chances)


def _own_answer(
    own: OwnModel, fallback: Offsets, users: Indices, items: Indices, times: Floats | None
) -> tuple[Floats, None]:
    means, known = fallback.with_unknown().score(users, items), basis(users, items) == 0
    if known.any():
        wanted = "times" in inspect.signature(own.score).parameters
        extra = {"times": None if times is None else times[known]} if wanted else {}
        scores = np.asarray(own.score(users[known], items[known], **extra), np.float64)
        if scores.shape != (known.sum(),) or not np.isfinite(scores).all():
            raise StarcastError(f"{_name(own)}.score must give one finite number for each pair.")
        means[known] = scores
    return means, None


def _as_rival(model: Model | OwnModel | str, effort: Effort | None) -> Model | OwnModel:
    if isinstance(model, Model | str):
        own = as_model(model)
        return own if "effort" not in type(own).model_fields else own.with_effort(effort)
    if isinstance(model, type) or not isinstance(model, OwnModel):
        raise StarcastError(f"{model!r} is no model. Give an object with `fit` and `score`.")
    return model


def _name(model: Model | OwnModel) -> str:
    return str(model) if isinstance(model, Model) else getattr(model, "name", type(model).__name__)
