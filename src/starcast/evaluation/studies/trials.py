"""One configuration on one split, as both papers score it, and the log of such trials."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from starcast.data.arrays import Floats, Indices, Mask
from starcast.data.distributions import Prediction
from starcast.data.interactions import Interactions
from starcast.data.ratings import Ratings
from starcast.data.splits import random_cut
from starcast.errors import StarcastError
from starcast.evaluation.holdout import Split
from starcast.evaluation.studies.study import Arm, Study
from starcast.io.writers import write_table
from starcast.metrics import mae, rmse
from starcast.models import Model
from starcast.models.base import Predictor
from starcast.models.nade.model import CFNade
from starcast.models.nade.train import train_by_epoch
from starcast.recommender.predict import basis
from starcast.training.run import Run

TUNED = "l2", "C", "epsilon"  # those that a model has, in this order
STEP = 2.0
MAX_STEPS = 8
MIN_GAIN = 0.0005  # of the validation error: less ends the walk
METRICS = {"rmse": rmse, "mae": mae}


class Outcome(NamedTuple):
    epoch: int | None
    l2: float
    C: float | None
    epsilon: float | None
    validation: float  # in the study's metric
    rmse: float
    mae: float
    seconds: float


KEY = ["checksum", "seed", "model"]  # arms that agree in these share one trial
PLAN = {
    "experiment": pl.String,
    "series": pl.String,
    "x": pl.Float64,
    "data": pl.String,
    "seed": pl.Int64,
    "model": pl.String,
    "checksum": pl.Int64,
}
OUTCOME = {name: pl.Int64 if name == "epoch" else pl.Float64 for name in Outcome._fields}


@dataclass(frozen=True)
class Trial:
    """A random tenth of the ratings is the test part. The seed draws it, and seeds training."""

    study: Study
    run: Run
    training: Ratings
    validation: Mask
    test: tuple[Indices, Indices, Floats]
    _attempts: dict[tuple[str, bool], list[Outcome]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, study: Study, log: Interactions, run: Run) -> Self:
        ((training, testing),) = Split().parts(log, run.seed)
        size = max(int(study.validation_share * len(training.ratings)), 1)
        validation = random_cut(training.ratings, size, run.seed)
        test = *testing.pairs_in(training.users, training.items), testing.ratings.values
        return cls(study, run, replace(training.ratings, times=None), validation, test)

    def outcomes(self, arm: Arm, tuned: bool) -> list[Outcome]:
        factors = self._tuned(arm.tuned_on or arm.model) if tuned else {}
        return self._attempt(arm.model, factors, arm.by_epoch)

    def _tuned(self, text: str) -> dict[str, float]:
        """A factor on each default, which walks down or up while the validation error falls."""
        model = Model.parse(text)
        best = {key: 1.0 for key in TUNED if key in type(model).model_fields}

        def error(factors: dict[str, float]) -> float:
            return self._attempt(text, factors, by_epoch=False)[-1].validation

        for key, step in product(list(best), (1 / STEP, STEP)):
            for _ in range(MAX_STEPS):
                moved = best | {key: best[key] * step}
                if error(moved) >= error(best) * (1 - MIN_GAIN):
                    break
                best = moved
        return best

    def _attempt(self, text: str, factors: dict[str, float], by_epoch: bool) -> list[Outcome]:
        """`l2` is scaled last, since its default follows C and ε."""
        model = Model.parse(text)
        for key in sorted(factors, key=TUNED.index, reverse=True):
            value = getattr(model.resolved(self.training), key) * factors[key]
            model = model.model_copy(update={key: round(value, 4)})
        model = model.resolved(self.training)
        if (job := (model.summary(), by_epoch)) not in self._attempts:
            self._attempts[job] = list(self._train(model, by_epoch))
        return self._attempts[job]

    def _train(self, model: Model, by_epoch: bool) -> Iterator[Outcome]:
        settings = model.model_dump()
        tuned, started = (
            (settings["l2"], settings.get("C"), settings.get("epsilon")),
            time.perf_counter(),
        )
        fits: Iterable[tuple[Predictor, Prediction]]
        if by_epoch:
            assert isinstance(model, CFNade)
            fits = train_by_epoch(model, self.training, self.validation, self.run)
        else:
            fits = [model.train(self.training, self.validation, self.run)]
        held_out, actual = self.training.values[self.validation], self.test[2]
        for epoch, (predictor, prediction) in enumerate(fits, start=1):
            seconds, predicted = round(time.perf_counter() - started, 2), self._predict(predictor)
            error = METRICS[self.study.metric](self.training.scale.clip(prediction.means), held_out)
            errors = error, rmse(predicted, actual), mae(predicted, actual)
            yield Outcome(epoch if by_epoch else None, *tuned, *errors, seconds)

    def _predict(self, predictor: Predictor) -> Floats:
        """The model's own expectation. An unseen user or item gets 3 of 5, or a scale's middle."""
        (users, items, _), scale = self.test, self.training.scale
        known = basis(users, items) == 0
        scores = np.full(len(users), 3.0 if scale.high == 5 else (scale.low + scale.high) / 2)
        scores[known] = predictor.predict(users[known], items[known]).means
        return scale.clip(scores)


@dataclass
class ResultsLog:
    """A study's results as a CSV file. It is rewritten after each trial, and a rerun resumes it."""

    plan: pl.DataFrame
    done: pl.DataFrame
    path: Path | None

    @classmethod
    def open(cls, plan: pl.DataFrame, path: Path | None) -> Self:
        """An existing file must hold nothing but trials of this plan, so that nothing is lost."""
        saved = pl.DataFrame(schema=PLAN | OUTCOME)
        if path and path.exists():
            taken = StarcastError(
                f"{path} is not from this study of the same data, seeds and release. "
                "Choose another name for the report, or delete that file."
            )
            try:
                saved = pl.read_csv(path, schema_overrides=saved.schema, glob=False)
            except pl.exceptions.PolarsError:
                raise taken from None
            if saved.schema != PLAN | OUTCOME or len(saved.join(plan, KEY, "anti")):
                raise taken
            if any(saved[name].has_nulls() for name in ("l2", "validation", "rmse", "mae")):
                raise taken
        return cls(plan, saved.select(*KEY, *OUTCOME).unique(maintain_order=True), path)

    def has(self, *key: object) -> bool:
        return key in self.done.select(KEY).rows()

    def add(self, key: tuple[int, int, str], outcomes: list[Outcome]) -> None:
        rows = [(*key, *outcome) for outcome in outcomes]
        self.done = pl.concat([self.done, pl.DataFrame(rows, self.done.schema, orient="row")])
        if self.path:
            write_table(self.table(), self.path)

    def table(self) -> pl.DataFrame:
        joined = self.plan.join(self.done, KEY, maintain_order="left_right")
        return joined.with_columns(x=pl.coalesce("x", "epoch"))
