"""The search behind `tune`: trials race the defaults over folds, and the winner has a rematch.

The ratings are dealt into ten folds. A trial trains without each of the first five in turn, and is
scored by how far its RMSE lies above the defaults' on groups of that fold's users. It is pruned
once a signed-rank test finds it worse than the best so far. The best of many trials is partly
lucky, so it must beat the defaults again on the other five folds, which had no say in its choice.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import optuna
from optuna.trial import TrialState
from sqlalchemy import URL, NullPool, create_engine, inspect
from sqlalchemy.exc import SQLAlchemyError

from starcast.data.arrays import Floats
from starcast.data.extras import Extras
from starcast.data.interactions import Interactions
from starcast.data.random import seeded_rng
from starcast.errors import StarcastError, StarcastWarning
from starcast.evaluation import holdout, spaces
from starcast.models import Model
from starcast.recommender.audience import Audience
from starcast.recommender.fitting import fit, prepared
from starcast.training.run import Progress, Run

FOLDS, GROUPS = 5, 8
ENOUGH = 250_000  # held-out ratings, to judge by: large data needs fewer folds
DOUBT = 0.1  # the p-value at which a trial is pruned
REPEATS = 20
SURE = 1.0  # standard errors, by which the winner must be ahead in the rematch


class OutOfTime(Exception):
    pass


@dataclass
class Judge:
    dataset: Interactions
    extras: Extras
    run: Run
    deadline: float = np.inf
    _known: dict[tuple[str, int], Floats] = field(default_factory=dict)

    def __post_init__(self) -> None:
        order = seeded_rng(self.run.seed, "tuning").permutation(len(self.dataset.ratings))
        self._folds = (order % (2 * FOLDS)).astype(np.int8)
        self.n_folds = min(FOLDS, -(-ENOUGH * 2 * FOLDS // len(order)))

    def errors(self, model: Model, fold: int) -> Floats:
        """For each group of the fold's users, its part of the mean squared error, times GROUPS."""
        if (key := (str(model), fold)) not in self._known:
            training, held_out = (
                self.dataset[self._folds != fold],
                self.dataset[self._folds == fold],
            )
            scale = self.dataset.ratings.scale
            training = replace(training, ratings=replace(training.ratings, scale=scale))
            events = holdout.unaware(self.extras.events, training, held_out)
            run = replace(self.run, seed=self.run.seed + fold, progress=self._watch)
            trained = fit(model, training, replace(self.extras, events=events), run)
            actual = held_out.ratings
            means, _ = Audience.known(trained).answer(
                *trained.dataset.pairs_of(held_out), actual.times
            )
            squares = np.bincount(actual.users % GROUPS, (means - actual.values) ** 2, GROUPS)
            self._known[key] = squares * GROUPS / len(actual)
        return self._known[key]

    def gaps(self, model: Model, default: Model, fold: int) -> Floats:
        """Each group's estimate of how far the model's RMSE is above the default's."""
        usual = self.errors(default, fold)
        return (self.errors(model, fold) - usual) / (2 * np.sqrt(usual.mean()) or 1)

    def _watch(self, _: Progress) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime


@dataclass
class Search:
    given: Model
    default: Model  # `given`, settled
    judge: Judge
    study: optuna.Study

    def run(self, seconds: float, trials: float, report: Callable[[float], None]) -> None:
        """Until the study, with its earlier runs, has used either. The rematch's time is kept."""
        study, judge = self.study, self.judge
        started = time.monotonic() - study.user_attrs.get("seconds", 0)
        if not self.scored():
            study.enqueue_trial(spaces.start(self.given, self.default))
        while (done := len(self.scored())) < trials:
            costs = [trial.user_attrs["cost"] for trial in self._leaders()[:1]]
            rematch = judge.n_folds * (study.user_attrs.get("default cost", 0) + sum(costs))
            judge.deadline = started + seconds - rematch if done else np.inf
            if time.monotonic() > judge.deadline or self._is_exhausted() or not self._try():
                break
            study.set_user_attr("seconds", spent := time.monotonic() - started)
            report(max((done + 1) / trials, spent / seconds))
        study.set_user_attr("seconds", time.monotonic() - started)
        judge.deadline = np.inf

    def rematch(self) -> tuple[Model, float, float]:
        """The model to use, its RMSE on the folds that had no say, and the default's."""
        judge, leaders = self.judge, self._leaders()
        winner = Model.parse(leaders[0].user_attrs["model"]) if leaders else self.given
        if (verdict := self.study.user_attrs.get(str(winner))) is None:
            folds = range(FOLDS, FOLDS + judge.n_folds)
            gaps = np.concatenate([self._gaps(winner, fold) for fold in folds])
            holds = gaps.mean() + SURE * gaps.std(ddof=1) / len(gaps) ** 0.5 < 0
            models = winner if holds else self.given, self.given
            errors = (np.mean([judge.errors(model, fold) for fold in folds]) for model in models)
            verdict = [str(models[0]), *(float(error**0.5) for error in errors)]
            self.study.set_user_attr(str(winner), verdict)
        return Model.parse(verdict[0]), verdict[1], verdict[2]

    def scored(self) -> list[optuna.trial.FrozenTrial]:
        """Not those that were cut short."""
        return self.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])

    def _is_exhausted(self) -> bool:
        """A small space runs out of new points."""
        models = [trial.user_attrs["model"] for trial in self.scored()]
        return len(models) > REPEATS and set(models[-REPEATS:]) <= set(models[:-REPEATS])

    def _leaders(self) -> list[optuna.trial.FrozenTrial]:
        """The trials that beat the defaults over all the folds, the best first."""
        ahead = [t for t in self.scored() if t.user_attrs["whole"] and t.values[0] < 0]
        return sorted(ahead, key=lambda trial: trial.values[0])

    def _try(self) -> bool:
        """Whether there was time for it. A pruned trial has a score too, to steer the next ones."""
        study, judge, trial = self.study, self.judge, self.study.ask()
        model, gaps = spaces.suggested(trial, self.given, self.default), list[float]()
        trial.set_user_attr("model", str(model))
        is_first = not self.scored()
        try:
            for fold in range(judge.n_folds):
                started = time.monotonic()
                judge.errors(self.given, fold)
                if is_first:
                    study.set_user_attr("default cost", time.monotonic() - started)
                started = time.monotonic()
                for gap in self._gaps(model, fold):
                    trial.report(gap, len(gaps))
                    gaps.append(gap)
                trial.set_user_attr("cost", time.monotonic() - started)
                if trial.should_prune():
                    break
        except OutOfTime:
            study.tell(trial, state=TrialState.FAIL)
            return False
        trial.set_user_attr("whole", whole := len(gaps) == judge.n_folds * GROUPS)
        # A pruned trial must not pass for the best, which the next ones are tested against.
        floor = -np.inf if whole else np.nextafter(study.best_value, np.inf)
        study.tell(trial, max(float(np.mean(gaps)), float(floor)))
        return True

    def _gaps(self, model: Model, fold: int) -> list[float]:
        """Settings that diverge, or do not fit in memory, are as bad as can be."""
        try:
            return self.judge.gaps(model, self.given, fold).tolist()
        except StarcastError:
            return [self.judge.dataset.ratings.scale.span] * GROUPS


@contextmanager
def opened(given: Model, judge: Judge, path: Path | None) -> Iterator[Search]:
    """A file holds a study for each model, data, seed and release that it has been used with."""
    _, _, ratings = prepared(given, judge.dataset, judge.extras)
    name = f"{given}, data {ratings.checksum()}, seed {judge.run.seed}, {version('starcast')}"
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            for noise in (optuna.exceptions.ExperimentalWarning, StarcastWarning, RuntimeWarning):
                warnings.simplefilter("ignore", noise)
            pruner = optuna.pruners.WilcoxonPruner(p_threshold=DOUBT)
            study = optuna.create_study(
                storage=_storage(path) if path else None,
                study_name=name,
                pruner=pruner,
                load_if_exists=True,
            )
            seed = seeded_rng(judge.run.seed, f"trials {len(study.trials)}").integers(2**31)
            study.sampler = optuna.samplers.TPESampler(seed=int(seed), multivariate=True)
            yield Search(given, given.resolved(ratings), judge, study)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _storage(path: Path) -> optuna.storages.RDBStorage:
    """It must be new, or a study: Optuna would add its tables to any database."""
    url = URL.create("sqlite", database=str(path))
    try:
        tables = inspect(create_engine(url, poolclass=NullPool)).get_table_names()
    except SQLAlchemyError:
        tables = ["not even a database"]
    if tables and "studies" not in tables:
        raise StarcastError(f"{path} is not a study. Choose another name for it.")
    try:
        return optuna.storages.RDBStorage(url.render_as_string(), {"poolclass": NullPool})
    except SQLAlchemyError:
        raise StarcastError(f"Cannot open {path}: another program may be using it.") from None
