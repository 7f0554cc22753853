"""The loop that trains every model with epochs: schedule, early stopping, progress and divergence.

The pace (a multiple of the learning rate) warms up, then falls in a straight line to zero.
For the first four fifths of the epochs the validation ratings are held out and watched. Then, or
sooner if their error stops falling, the best state comes back, they rejoin the training ratings,
and the last fifth of the schedule finishes the run on everything.

A sampler has no pace and no best state: it averages its sweeps, before and after they rejoin.
Both offer a checkpoint after each pass, and go on from what the run has `saved`.
"""

import math
from dataclasses import dataclass, field
from typing import Protocol, Self

import numpy as np

from starcast.data.arrays import Arrays, Floats, nest, unnest
from starcast.data.distributions import Prediction
from starcast.data.ratings import Ratings
from starcast.errors import StarcastError
from starcast.metrics import rmse
from starcast.training.run import Progress, Run

WARM_UP = 0.1
FINISH = 0.2
REFRESH = 0.05  # of the epochs, for an update
FULL_PACE = 0.005  # of the data: an update with less is slower
CHECKS = 3  # of a sampler's validation error


class Learner(Protocol):
    held_out: Ratings

    def epoch(self, paces: Floats) -> float:
        """Pass over the training ratings in one step per pace, and return the loss."""

    def predict(self) -> Prediction:
        """Of the held-out ratings."""

    def rejoin(self) -> None:
        """From now on, train on the held-out ratings too."""

    def snapshot(self) -> Arrays:
        """A copy of the weights."""

    def restore(self, snapshot: Arrays) -> None: ...

    def momentum(self) -> Arrays:
        """All else that the next epoch depends on, such as the optimiser and the random numbers."""

    def resume(self, momentum: Arrays) -> None: ...


class Sampler(Protocol):
    held_out: Ratings

    def begin(self, rejoined: bool) -> None:
        """Start an average, without the held-out ratings or with them."""

    def sweep(self) -> None: ...

    def keep(self, progress: float) -> None:
        """Add the last sweep to the average, which is this share of the way to being whole."""

    def predict(self) -> Prediction: ...

    def snapshot(self) -> Arrays: ...

    def restore(self, snapshot: Arrays) -> None: ...


@dataclass
class Course:
    """How far a run has come."""

    watched: int = 0  # epochs or sweeps, before the validation ratings rejoined
    finished: int = 0  # and since
    best_epoch: int = 0
    prediction: Prediction | None = None  # the best one
    weights: Arrays = field(default_factory=dict)  # that gave it

    def arrays(self) -> Arrays:
        prediction = self.prediction.arrays() if self.prediction else {}
        counts = np.array([self.watched, self.finished, self.best_epoch])
        return {"counts": counts} | nest(prediction=prediction, best=self.weights)

    @classmethod
    def restore(cls, arrays: Arrays) -> Self:
        (watched, finished, best), prediction = (
            arrays["counts"].tolist(),
            unnest(arrays, "prediction"),
        )
        return cls(
            watched,
            finished,
            best,
            Prediction(**prediction) if prediction else None,
            unnest(arrays, "best"),
        )


def train(learner: Learner, run: Run, *, epochs: int, steps: int, patience: int) -> Prediction:
    """Returns the best forecast of the held-out ratings, made before they rejoined."""
    if saved := run.saved:
        course = Course.restore(saved)
        if course.finished:
            learner.rejoin()
        learner.restore(unnest(saved, "weights"))
        learner.resume(unnest(saved, "momentum"))
        saved.clear()
    else:
        course = Course(prediction=learner.predict(), weights=learner.snapshot())

    def state() -> Arrays:
        return course.arrays() | nest(weights=learner.snapshot(), momentum=learner.momentum())

    def report(total: int) -> None:
        run.report(Progress(course.watched + course.finished, total, course.best_epoch, least))

    watched, least = epochs - int(epochs * FINISH), _error(course.prediction, learner.held_out)
    if not course.finished:
        report(epochs)
    for paces in _paces(0, watched / epochs, watched, steps)[course.watched :]:
        if course.watched - max(course.best_epoch, WARM_UP * epochs) >= patience:
            break
        _run_epoch(learner, paces)
        course.watched += 1
        error = _error(prediction := learner.predict(), learner.held_out)
        if error is None or least is None or error < least:
            course.weights.clear()  # before the next take as much memory
            course.prediction, course.weights = prediction, learner.snapshot()
            course.best_epoch, least = course.watched, error
        elif not math.isfinite(error):
            raise diverged()
        run.checkpoint.offer(state)
        report(epochs)

    if not course.finished:
        learner.restore(course.weights)
        course.weights.clear()
        learner.rejoin()
    finishing = math.ceil((epochs - watched) * course.best_epoch / watched)
    if not finishing and course.watched < epochs:
        report(course.watched)
    for paces in _paces(watched / epochs, 1, finishing, steps)[course.finished :]:
        _run_epoch(learner, paces)
        course.finished += 1
        if course.finished < finishing:
            run.checkpoint.offer(state)
        report(course.watched + finishing)
    assert course.prediction
    return course.prediction


def refresh(
    learner: Learner, run: Run, *, epochs: int, steps: int, fresh: float, novelty: float
) -> None:
    """Run the end of the schedule again, for a model with new ratings.

    `fresh` is the share of the data that is new; with little, the pace is slow, or many small
    updates would overfit. `novelty` is the share whose user or item is new, and needs more epochs.
    """
    share = min(REFRESH + 2 * novelty, 0.5)
    total = max(round(epochs * share), 1)
    for epoch, paces in enumerate(_paces(1 - max(FINISH, 1.5 * share), 1, total, steps), start=1):
        _run_epoch(learner, paces * min(fresh / FULL_PACE, 1))
        run.report(Progress(epoch, total, epoch, None))


def sample(sampler: Sampler, run: Run, *stages: tuple[int, int]) -> Prediction:
    """A stage is so many sweeps to drop and then to keep. Ratings rejoin after the first one."""
    saved, total = run.saved, sum(map(sum, stages))
    course = Course.restore(saved) if saved else Course()

    def state() -> Arrays:
        return course.arrays() | nest(sampler=sampler.snapshot())

    for stage, (dropped, kept) in enumerate(stages):
        if not stage and course.finished:
            continue
        sampler.begin(rejoined=stage > 0)
        if saved:
            sampler.restore(unnest(saved, "sampler"))
            saved.clear()
        for sweep in range(-dropped, kept)[course.finished if stage else course.watched :]:
            sampler.sweep()
            if sweep >= 0:
                sampler.keep(sweep / kept)
                if not stage and (kept - 1 - sweep) % math.ceil(kept / CHECKS) == 0:
                    course.prediction = sampler.predict()
            course.watched, course.finished = course.watched + 1 - stage, course.finished + stage
            if (done := course.watched + course.finished) < total:
                run.checkpoint.offer(state)
            run.report(Progress(done, total, done, _error(course.prediction, sampler.held_out)))
    assert course.prediction
    return course.prediction


def _error(prediction: Prediction | None, actual: Ratings) -> float | None:
    if prediction is None or not len(actual):
        return None
    return rmse(actual.scale.clip(prediction.means), actual.values)


def _run_epoch(learner: Learner, paces: Floats) -> None:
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
