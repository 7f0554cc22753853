"""What `tune` minimises: a rating model's squared error, or a ranker's loss of NDCG.

Folds below FOLDS are for the search, and the others for confirming its result.
"""

import math
import time
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar

import numpy as np

from starcast.data.arrays import Floats, Mask, checksum
from starcast.data.dataset import Dataset
from starcast.data.ids import Ids
from starcast.data.interactions import Interactions
from starcast.data.levels import NO_LEVELS, Levels
from starcast.data.random import seeded_rng
from starcast.data.splits import latest_cut
from starcast.evaluation.event_splits import is_ordered, latest_baskets, shuffled_pairs
from starcast.evaluation.holdout import rows_of, training_dataset
from starcast.evaluation.lists import ListEvaluator
from starcast.models import Model
from starcast.ranking import RankerSettings
from starcast.recommender.fitting import fit, prepared, training_histories
from starcast.recommender.predict import RatingPredictor
from starcast.recommender.recommend import ListOptions
from starcast.recommender.trained import Trained
from starcast.settings import Settings
from starcast.training.run import Progress, Run

FOLDS, GROUPS = 5, 8
ENOUGH_RATINGS = 250_000  # held out, to judge by: large data needs fewer folds
LIST_HOLDOUT = 0.2  # of a user's ratings


class OutOfTime(Exception):
    pass


class Objective(ABC):
    kind: ClassVar[type[Settings]]
    n_folds = 1
    worst_gap = 1.0

    def __init__(self, dataset: Dataset, run: Run) -> None:
        self.dataset, self.ratings = dataset, dataset.interactions.ratings
        self.run = replace(run, progress=self._check_time)
        self.deadline = math.inf
        self.order = seeded_rng(run.seed, "tuning").permutation(len(self.ratings))
        self.losses = cache(self._losses)

    @abstractmethod
    def _losses(self, settings: str, fold: int) -> Floats:
        """For each group of the fold's users, its part of the mean loss, times GROUPS."""

    @abstractmethod
    def resolve(self, given: Any) -> tuple[Settings, int]:
        """The settings with their defaults for this data, and the data's checksum."""

    @abstractmethod
    def metric(self, mean_loss: float) -> float: ...

    def gaps(self, settings: str, default: str, fold: int) -> Floats:
        """Each group's estimate of how far the metric is worse than with the default settings."""
        return self.losses(settings, fold) - self.losses(default, fold)

    def _parts(self, is_test: Mask) -> tuple[Dataset, Interactions]:
        log = self.dataset.interactions
        training, test = (
            rows_of(log, ~is_test).with_scale(self.ratings.scale),
            rows_of(log, is_test),
        )
        return training_dataset(self.dataset, training, test), test

    def _check_time(self, _: Progress) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime


class RatingError(Objective):
    """The ratings are dealt into ten random folds."""

    kind = Model

    def __init__(self, dataset: Dataset, run: Run) -> None:
        super().__init__(dataset, run)
        self.n_folds = min(FOLDS, math.ceil(ENOUGH_RATINGS * 2 * FOLDS / len(self.ratings)))
        self.worst_gap = self.ratings.scale.span

    def _losses(self, settings: str, fold: int) -> Floats:
        training, test = self._parts(self.order % (2 * FOLDS) == fold)
        trained = fit(Model.parse(settings), training, replace(self.run, seed=self.run.seed + fold))
        pairs, actual = test.pairs_in(trained.users, trained.items), test.ratings
        means, _ = RatingPredictor(trained).predict(*pairs, actual.times)
        squares = np.bincount(actual.users % GROUPS, (means - actual.values) ** 2, GROUPS)
        return squares * GROUPS / len(actual)

    def resolve(self, given: Model) -> tuple[Settings, int]:
        _, _, ratings = prepared(given, self.dataset)
        return given.resolved(ratings), checksum(ratings)

    def metric(self, mean_loss: float) -> float:
        return math.sqrt(mean_loss)

    def gaps(self, settings: str, default: str, fold: int) -> Floats:
        """A gap in squared error is about twice the RMSE times that in RMSE."""
        default_rmse = self.metric(float(self.losses(default, fold).mean()))
        return super().gaps(settings, default, fold) / (2 * default_rmse or 1)


class ListQuality(Objective):
    """Half of the users' latest ratings are held out for the search, and the others' to confirm.

    Without timestamps, a random share of a user's ratings stands for the latest.
    """

    kind = RankerSettings

    def __init__(self, dataset: Dataset, run: Run, model: Model) -> None:
        super().__init__(dataset, run)
        self.model = model
        self._fold = cache(self._fit_fold)

    def _losses(self, settings: str, fold: int) -> Floats:
        trained, evaluator = self._fold(fold)
        ndcg = evaluator.of(trained, RankerSettings.parse(settings), keep=False).ndcg
        return (
            -np.bincount(np.arange(len(ndcg)) % GROUPS, ndcg, GROUPS) * GROUPS / max(len(ndcg), 1)
        )

    def resolve(self, given: RankerSettings) -> tuple[Settings, int]:
        histories = training_histories(
            self.dataset.with_cold_start_ids(set() if self.ratings else {"events"}),
            Levels.of(self.ratings) if self.ratings else NO_LEVELS,
        )
        return given.resolved(histories), checksum(histories, str(self.model))

    def metric(self, mean_loss: float) -> float:
        return -float(mean_loss)

    def _fit_fold(self, fold: int) -> tuple[Trained, ListEvaluator]:
        log, ratings = self.dataset.interactions, self.ratings
        rng = seeded_rng(self.run.seed, "halves")
        if ratings or not log.events:
            times = np.zeros(len(ratings)) if ratings.times is None else ratings.times
            users, is_late = ratings.users, latest_cut(ratings, times, LIST_HOLDOUT, self.order)
        else:
            _, users = Ids.numbering(log.events.table["user"])
            if is_ordered(log.events):
                is_late = latest_baskets(log.events, None)
            else:
                is_late = shuffled_pairs(log.events, rng) < LIST_HOLDOUT
        halves = rng.permutation(users.max() + 1) % 2
        training, test = self._parts((halves[users] == (fold >= FOLDS)) & is_late)
        evaluator = ListEvaluator(
            training.interactions, test, ListOptions.of(log).liked, 10, self.run
        )
        return fit(self.model, training, self.run), evaluator
