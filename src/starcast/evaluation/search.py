"""The search behind `tune`: trials are compared with the defaults, and the best is confirmed.

A trial is scored by how far its loss lies above the defaults' on groups of each fold's users. It is
pruned once a signed-rank test finds it worse than the best so far. The best of many trials is
partly lucky, so it must beat the defaults again on other folds, which had no part in its choice.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, Trial, TrialState
from sqlalchemy import URL, NullPool, create_engine, inspect
from sqlalchemy.exc import SQLAlchemyError

from starcast.data.random import seeded_rng
from starcast.errors import StarcastError, StarcastWarning
from starcast.evaluation.objectives import FOLDS, GROUPS, Objective, OutOfTime
from starcast.settings import Around, Between, Settings, Subsets

PRUNING_P_VALUE = 0.1
MAX_REPEATS = 20  # trials with no new settings, after which the search space counts as exhausted
MARGIN = 1.0  # standard errors, by which the best trial must be ahead when it is confirmed


@dataclass
class Search:
    given: Settings
    default: Settings  # `given`, resolved
    objective: Objective
    study: optuna.Study

    def run(self, seconds: float, trials: float, report: Callable[[float], None]) -> None:
        """Until the study, with its earlier runs, has used either. Time is kept for confirming."""
        study, objective = self.study, self.objective
        started = time.monotonic() - study.user_attrs.get("seconds", 0)
        if not self.scored():
            study.enqueue_trial(self._default_parameters())
        while len(self.scored()) < trials and not self._is_exhausted():
            if self.scored():  # the first trial always runs
                best_cost = sum(trial.user_attrs["cost"] for trial in self._leaders()[:1])
                confirming = objective.n_folds * (study.user_attrs["default cost"] + best_cost)
                objective.deadline = started + seconds - confirming
            if time.monotonic() > objective.deadline or not self._try():
                break
            spent = time.monotonic() - started
            study.set_user_attr("seconds", spent)
            report(max(len(self.scored()) / trials, spent / seconds))
        study.set_user_attr("seconds", time.monotonic() - started)
        objective.deadline = np.inf

    def confirm(self) -> tuple[Any, float, float]:
        """The settings to use, their metric on the folds that had no part, and the defaults'."""
        leaders, objective = self._leaders(), self.objective
        best = leaders[0].user_attrs["model"] if leaders else str(self.given)
        if best not in self.study.user_attrs:
            folds = range(FOLDS, FOLDS + objective.n_folds)
            gaps = np.concatenate([self._gaps(best, fold) for fold in folds])
            holds = gaps.mean() + MARGIN * gaps.std(ddof=1) / len(gaps) ** 0.5 < 0
            both = best if holds else str(self.given), str(self.given)
            losses = [np.mean([objective.losses(each, fold) for fold in folds]) for each in both]
            self.study.set_user_attr(best, [both[0], *(objective.metric(float(x)) for x in losses)])
        chosen, metric, default_metric = self.study.user_attrs[best]
        return objective.kind.parse(chosen), metric, default_metric

    def scored(self) -> list[FrozenTrial]:
        """Not those that were cut short."""
        return self.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])

    def _is_exhausted(self) -> bool:
        tried = [trial.user_attrs["model"] for trial in self.scored()]
        return len(tried) > MAX_REPEATS and set(tried[-MAX_REPEATS:]) <= set(tried[:-MAX_REPEATS])

    def _leaders(self) -> list[FrozenTrial]:
        """The trials that beat the defaults over all the folds, the best first."""
        ahead = [t for t in self.scored() if t.user_attrs["whole"] and t.values[0] < 0]
        return sorted(ahead, key=lambda trial: trial.values[0])

    def _try(self) -> bool:
        """Whether there was time for it. A pruned trial has a score too, to steer the next ones."""
        study, objective, trial = self.study, self.objective, self.study.ask()
        settings, gaps = self._suggest(trial), list[float]()
        trial.set_user_attr("model", settings)
        try:
            for fold in range(objective.n_folds):
                started = time.monotonic()
                objective.losses(str(self.given), fold)
                if not self.scored():
                    study.set_user_attr("default cost", time.monotonic() - started)
                started = time.monotonic()
                for gap in self._gaps(settings, fold):
                    trial.report(gap, len(gaps))
                    gaps.append(gap)
                trial.set_user_attr("cost", time.monotonic() - started)
                if trial.should_prune():
                    break
        except OutOfTime:
            study.tell(trial, state=TrialState.FAIL)
            return False
        is_whole = len(gaps) == objective.n_folds * GROUPS
        trial.set_user_attr("whole", is_whole)
        # A pruned trial must not pass for the best, which the next ones are tested against.
        floor = -np.inf if is_whole else np.nextafter(study.best_value, np.inf)
        study.tell(trial, max(float(np.mean(gaps)), float(floor)))
        return True

    def _gaps(self, settings: str, fold: int) -> list[float]:
        """Settings that are refused, diverge or do not fit in memory are as bad as can be."""
        try:
            return self.objective.gaps(settings, str(self.given), fold).tolist()
        except StarcastError:
            return [self.objective.worst_gap] * GROUPS

    def _suggest(self, trial: Trial) -> str:
        """The trial's settings, as text."""
        values: dict[str, Any] = {}
        for key, space in self.given.tunable().items():
            if isinstance(space, Between):
                values[key] = round(trial.suggest_float(key, *space), 2)
            elif isinstance(space, Subsets):
                first, *others = space.names
                values[key] = (
                    first,
                    *(n for n in others if trial.suggest_categorical(n, [True, False])),
                )
            elif isinstance(space, Around):
                factor = trial.suggest_float(key, *space, log=True)
                values[key] = _scaled(getattr(self.default, key), factor)
            else:
                values[key] = trial.suggest_categorical(key, space)
        return str(self.given.model_copy(update=values))

    def _default_parameters(self) -> dict[str, Any]:
        """The trial's parameters that give the defaults, where there are such."""
        parameters: dict[str, Any] = {}
        for key, space in self.given.tunable().items():
            value = getattr(self.default, key)
            if isinstance(space, Around):
                parameters[key] = 1.0
            elif isinstance(space, list):
                parameters[key] = value if value in space else space[0]
            elif isinstance(space, Between) and value is not None:
                parameters[key] = value
        return parameters


def _scaled(default: Any, factor: float) -> float:
    """Of several layers' widths, the first is scaled, and becomes the only one."""
    if isinstance(default, float):
        return float(f"{default * factor:.3g}")
    return max(round((default[0] if isinstance(default, tuple) else default) * factor), 1)


@contextmanager
def opened(given: Settings, objective: Objective, path: Path | None) -> Iterator[Search]:
    """A file holds a study for each model, data, seed and release that it has been used with."""
    default, data = objective.resolve(given)
    seed = objective.run.seed
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            for noise in (optuna.exceptions.ExperimentalWarning, StarcastWarning, RuntimeWarning):
                warnings.simplefilter("ignore", noise)
            study = optuna.create_study(
                storage=_storage(path) if path else None,
                study_name=f"{given}, data {data}, seed {seed}, {version('starcast')}",
                pruner=optuna.pruners.WilcoxonPruner(p_threshold=PRUNING_P_VALUE),
                load_if_exists=True,
            )
            sampler_seed = int(seeded_rng(seed, f"trials {len(study.trials)}").integers(2**31))
            study.sampler = optuna.samplers.TPESampler(seed=sampler_seed, multivariate=True)
            yield Search(given, default, objective, study)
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
