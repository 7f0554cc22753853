"""Several models side by side, on the same splits."""

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
import polars as pl

from starcast.audience import Audience, basis
from starcast.data import frames
from starcast.data.dataset import Dataset
from starcast.data.ratings import Floats, Indices, Ratings
from starcast.data.splits import Kind, Moment, Split
from starcast.data.table import Source
from starcast.distributions import Distributions
from starcast.errors import StarcastError
from starcast.fitting import fit
from starcast.metrics import distribution_errors, mae, rmse
from starcast.models import DEFAULT_MODEL, as_model
from starcast.models.base import Model
from starcast.models.bias import Bias, Offsets
from starcast.training.run import Device, Progress, Run

OF_DISTRIBUTIONS = ("median_mae", "log_loss", "coverage", "calibration")

Answer: TypeAlias = Callable[[Indices, Indices], tuple[Floats, Distributions | None]]


@runtime_checkable
class OwnModel(Protocol):
    """A researcher's model. Each fold fits its own copy, and asks only about what it has seen."""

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
    rivals = [_as_rival(model) for model in given]
    plan, run = Split(split, folds, test_size, after), Run(seed, device, threads)
    if not rivals:
        raise StarcastError("Give at least one model to evaluate.")
    if test is not None and plan != Split():
        raise StarcastError("Test ratings take the place of a split. Give one or the other.")
    dataset = Dataset.read(ratings)
    parts = plan.parts(dataset, seed) if test is None else _given(dataset, Dataset.read(test))

    _warm_up(rivals, run)
    rows = []
    for fold, (training, testing) in enumerate(parts, start=1):
        users, items = training.pairs_of(testing)
        for place, model in enumerate(rivals):
            name = _name(model)
            label = f"fold {fold}, {name}" if folds else name
            fold_run = replace(run, progress=partial(progress, label) if progress else None)
            started = time.perf_counter()
            answer = _fit(model, training, fold_run)
            fitted = time.perf_counter()
            means, distributions = answer(users, items)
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
                    "test_ratings": len(users),
                    "unknown": np.count_nonzero(basis(users, items)),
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
    yield dataset[keep], test


def _warm_up(rivals: list[Model | OwnModel], run: Run) -> None:
    """Load libraries and compile kernels, or the first model's time would include that."""
    tiny = Dataset.read([(k % 5, k % 4, k % 3) for k in range(20)])
    for kind in {type(model) for model in rivals if isinstance(model, Model)}:
        fit(kind(), tiny, run)


def _fit(model: Model | OwnModel, dataset: Dataset, run: Run) -> Answer:
    if isinstance(model, Model):
        return partial(_answer, Audience.known(fit(model, dataset, run)))
    own = copy.deepcopy(model)
    own.fit(copy.deepcopy(dataset.ratings))
    return partial(_own_answer, own, Bias().offsets(dataset.ratings))


def _answer(audience: Audience, users: Indices, items: Indices) -> tuple[Floats, Distributions]:
    means, chances = audience.answer(users, items)
    return means, Distributions(audience.trained.levels, chances)


def _own_answer(
    own: OwnModel, fallback: Offsets, users: Indices, items: Indices
) -> tuple[Floats, None]:
    means, known = fallback.with_unknown().score(users, items), basis(users, items) == 0
    if known.any():
        scores = np.asarray(own.score(users[known], items[known]), np.float64)
        if scores.shape != (known.sum(),) or not np.isfinite(scores).all():
            raise StarcastError(f"{_name(own)}.score must give one finite number for each pair.")
        means[known] = scores
    return means, None


def _as_rival(model: Model | OwnModel | str) -> Model | OwnModel:
    if isinstance(model, Model | str):
        return as_model(model)
    if isinstance(model, type) or not isinstance(model, OwnModel):
        raise StarcastError(f"{model!r} is no model. Give an object with `fit` and `score`.")
    return model


def _name(model: Model | OwnModel) -> str:
    return str(model) if isinstance(model, Model) else getattr(model, "name", type(model).__name__)
