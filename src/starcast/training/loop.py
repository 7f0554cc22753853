"""The loop that trains every model with epochs: schedule, early stopping, progress and divergence.

The pace (a multiple of the learning rate) warms up, then falls in a straight line to zero.
For the first four fifths of the epochs the validation ratings are held out and watched. Then, or
sooner if their error stops falling, the best state comes back, they rejoin the training ratings,
and the last fifth of the schedule finishes the run on everything.

A sampler has no pace and no best state: it averages its sweeps, before and after they rejoin.
"""

import math
from functools import partial
from typing import Protocol, TypeVar

import numpy as np

from starcast.data.ratings import Floats, Ratings
from starcast.distributions import Forecast
from starcast.errors import StarcastError
from starcast.metrics import rmse
from starcast.training.run import Progress, Run

WARM_UP = 0.1
FINISH = 0.2
REFRESH = 0.05  # of the epochs, for an update
FULL_PACE = 0.005  # of the data: an update with less is slower
CHECKS = 3  # of a sampler's validation error

State = TypeVar("State")


class Learner(Protocol[State]):
    held_out: Ratings

    def epoch(self, paces: Floats) -> float:
        """Pass over the training ratings in one step per pace, and return the loss."""

    def forecast(self) -> Forecast:
        """Of the held-out ratings."""

    def rejoin(self) -> None:
        """From now on, train on the held-out ratings too."""

    def snapshot(self) -> State: ...

    def restore(self, state: State) -> None: ...


class Sampler(Protocol):
    held_out: Ratings

    def sweep(self) -> None: ...

    def keep(self, progress: float) -> None:
        """Add the last sweep to the average, which is this share of the way to being whole."""

    def forecast(self) -> Forecast: ...

    def rejoin(self) -> None:
        """Also starts the average anew."""


def train(learner: Learner[State], run: Run, *, epochs: int, steps: int, patience: int) -> Forecast:
    """Returns the best forecast of the held-out ratings, made before they rejoined."""
    validate, run_epoch = partial(_validate, learner), partial(_run_epoch, learner)

    def report(epoch: int, total: int) -> None:
        if run.progress:
            run.progress(Progress(epoch, total, best_epoch, best_error))

    watched = epochs - int(epochs * FINISH)
    (best_forecast, best_error), best_state, best_epoch = validate(), learner.snapshot(), 0
    report(0, epochs)
    for epoch, paces in enumerate(_paces(0, watched / epochs, watched, steps), start=1):
        run_epoch(paces)
        forecast, error = validate()
        if error is None or best_error is None or error < best_error:
            best_forecast, best_error = forecast, error
            best_state, best_epoch = learner.snapshot(), epoch
        elif not math.isfinite(error):
            raise diverged()
        report(epoch, epochs)
        if epoch - max(best_epoch, WARM_UP * epochs) >= patience:
            break

    learner.restore(best_state)
    learner.rejoin()
    finishing = math.ceil((epochs - watched) * best_epoch / watched)
    if not finishing and epoch < epochs:
        report(epoch, epoch)
    for done, paces in enumerate(_paces(watched / epochs, 1, finishing, steps), start=1):
        run_epoch(paces)
        report(epoch + done, epoch + finishing)
    return best_forecast


def refresh(
    learner: Learner[State], run: Run, *, epochs: int, steps: int, fresh: float, novelty: float
) -> None:
    """Run the end of the schedule again, for a model with new ratings.

    `fresh` is the share of the data that is new; with little, the pace is slow, or many small
    updates would overfit. `novelty` is the share whose user or item is new, and needs more epochs.
    """
    share = min(REFRESH + 2 * novelty, 0.5)
    total = max(round(epochs * share), 1)
    for epoch, paces in enumerate(_paces(1 - max(FINISH, 1.5 * share), 1, total, steps), start=1):
        _run_epoch(learner, paces * min(fresh / FULL_PACE, 1))
        if run.progress:
            run.progress(Progress(epoch, total, epoch, None))


def sample(sampler: Sampler, run: Run, *stages: tuple[int, int]) -> Forecast:
    """A stage is so many sweeps to drop and then to keep. Ratings rejoin after the first one."""
    done, total, error = 0, sum(map(sum, stages)), None
    for stage, (dropped, kept) in enumerate(stages):
        if stage:
            sampler.rejoin()
        for sweep in range(-dropped, kept):
            sampler.sweep()
            if sweep >= 0:
                sampler.keep(sweep / kept)
                if not stage and (kept - 1 - sweep) % math.ceil(kept / CHECKS) == 0:
                    forecast, error = _validate(sampler)
            done += 1
            if run.progress:
                run.progress(Progress(done, total, done, error))
    return forecast


def _validate(learner: Learner[State] | Sampler) -> tuple[Forecast, float | None]:
    forecast, actual = learner.forecast(), learner.held_out
    error = rmse(actual.scale.clip(forecast.means), actual.values) if len(actual) else None
    return forecast, error


def _run_epoch(learner: Learner[State], paces: Floats) -> None:
    if not math.isfinite(learner.epoch(paces)):
        raise diverged()


def _paces(start: float, end: float, epochs: int, steps: int) -> Floats:
    """The schedule between two shares of the whole run, as epochs × steps."""
    edges = np.linspace(start, end, epochs * steps + 1)
    shares = (edges[:-1] + edges[1:]) / 2
    return np.interp(shares, [0, WARM_UP, 1], [0, 1, 0]).reshape(epochs, steps)


def diverged() -> StarcastError:
    return StarcastError(
        "Training diverged: the loss became NaN or infinite. Lower learning_rate, or bring l2 "
        "nearer its default."
    )
