"""One arm on one split, as both papers score it."""

import functools
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from starcast.data.arrays import Floats, Indices, Mask
from starcast.data.distributions import Prediction
from starcast.data.interactions import Interactions
from starcast.data.ratings import Ratings
from starcast.data.splits import Split, random_cut
from starcast.evaluation.studies.study import Arm, Study
from starcast.metrics import mae, rmse
from starcast.models import Model
from starcast.models.base import Predictor
from starcast.models.levelwise.settings import LevelNetwork
from starcast.recommender.audience import basis
from starcast.training.device import hardware
from starcast.training.run import Run

L2_STEP = 2.0
MOST_L2_STEPS = 8
LEAST_GAIN = 0.0005  # of the validation error: less ends the walk
METRICS = {"rmse": rmse, "mae": mae}


class Outcome(NamedTuple):
    epoch: int | None
    l2: float
    validation: float  # in the study's metric
    rmse: float
    mae: float
    seconds: float


@dataclass(frozen=True)
class Trial:
    """A random tenth of the ratings is the test part. The seed draws it, and seeds training."""

    study: Study
    run: Run
    training: Ratings
    validation: Mask
    test: tuple[Indices, Indices, Floats]

    @classmethod
    def of(cls, study: Study, dataset: Interactions, run: Run) -> Self:
        ((training, testing),) = Split().parts(dataset, run.seed)
        size = max(int(study.validation_share * len(training.ratings)), 1)
        validation = random_cut(training.ratings, size, run.seed)
        test = *training.pairs_of(testing), testing.ratings.values
        return cls(study, run, replace(training.ratings, times=None), validation, test)

    def outcomes(self, arm: Arm, tuned: bool) -> list[Outcome]:
        """At the `l2` that walks from its default, down or up, while validation error falls."""
        model = Model.parse(arm.model).resolved(self.training)

        @functools.cache
        def attempt(steps: int) -> list[Outcome]:
            return list(self._attempt(model, arm.by_epoch, L2_STEP**steps))

        def error(steps: int) -> float:
            return tried.setdefault(steps, attempt(steps)[-1].validation)

        tried: dict[int, float] = {}
        for way in (-1, 1) if tuned else ():
            at = 0
            while abs(at) < MOST_L2_STEPS and error(at + way) < error(at) * (1 - LEAST_GAIN):
                at += way
            if at:
                break
        return attempt(min(tried, key=error, default=0))

    def _attempt(self, model: Model, by_epoch: bool, factor: float) -> Iterator[Outcome]:
        l2 = round(model.model_dump()["l2"] * factor, 2)
        model, started = model.model_copy(update={"l2": l2}), time.perf_counter()
        fits = (
            self._epochs(model)
            if by_epoch
            else [model.train(self.training, self.validation, self.run)]
        )
        held_out, actual = self.training.values[self.validation], self.test[2]
        for epoch, (predictor, prediction) in enumerate(fits, start=1):
            seconds, predicted = round(time.perf_counter() - started, 2), self._predict(predictor)
            error = METRICS[self.study.metric](self.training.scale.clip(prediction.means), held_out)
            errors = error, rmse(predicted, actual), mae(predicted, actual)
            yield Outcome(epoch if by_epoch else None, l2, *errors, seconds)

    def _epochs(self, model: Model) -> Iterator[tuple[Predictor, Prediction]]:
        """At a constant rate, so that no epoch depends on how many follow."""
        assert isinstance(model, LevelNetwork) and model.epochs
        with hardware(self.run) as device:
            learner = model.learner()(model, self.training, self.validation, self.run, device)
            for _ in range(model.epochs):
                learner.epoch(np.ones(learner.steps))
                yield learner.predictor(), learner.predict()

    def _predict(self, predictor: Predictor) -> Floats:
        """The model's own expectation. An unseen user or item gets 3 of 5, or a scale's middle."""
        (users, items, _), scale = self.test, self.training.scale
        known = basis(users, items) == 0
        scores = np.full(len(users), 3.0 if scale.high == 5 else (scale.low + scale.high) / 2)
        scores[known] = predictor.predict(users[known], items[known]).means
        return scale.clip(scores)
