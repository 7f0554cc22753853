"""The training loops: `train` and `fine_tune` for models with epochs, and `sample` for MCMC.

The learning-rate schedule warms up, then falls linearly to zero. For the first four fifths of the
epochs the validation ratings are held out. Then, or sooner if their error stops falling, the best
weights are restored, and the last fifth of the schedule refits on train and validation together.

`train_for` runs the whole schedule with no validation, for a scorer that the ranker validates.
A sampler has no schedule and no best weights: it averages its sweeps, before the refit and in it.
`train` and `sample` offer a checkpoint after each pass, and resume from what the run has `saved`.
"""

import math
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from starcast.data.arrays import Arrays, Floats, from_arrays, nest, to_arrays, unnest
from starcast.data.distributions import Prediction
from starcast.data.layouts import Layouts
from starcast.data.ratings import Ratings
from starcast.errors import StarcastError
from starcast.metrics import rmse
from starcast.training.run import Progress, Run

WARM_UP, FAST_WARM_UP, REFIT, MIN_FINE_TUNE = 0.1, 0.03, 0.2, 0.05  # shares of the epochs
FULL_RATE_SHARE = 0.005  # an update with a smaller share of new data has a lower learning rate
SAMPLER_VALIDATIONS = 3


class Trainer(Protocol):
    held_out: Ratings  # the validation ratings

    def epoch(self, lr_factors: Floats) -> float:
        """Take a step for each multiple of the learning rate, and return the loss."""

    def predict(self) -> Prediction:
        """Predict the validation ratings."""

    def include_validation(self) -> None:
        """From now on, train on the validation ratings too."""

    def snapshot(self) -> Arrays:
        """The weights, which the next epoch may overwrite."""

    def restore(self, snapshot: Arrays) -> None: ...

    def optimiser_state(self) -> Arrays:
        """All else that the next epoch depends on, such as the optimiser and RNG state."""

    def restore_optimiser(self, optimiser_state: Arrays) -> None: ...

    def layouts(self) -> tuple[Layouts, Layouts]:
        """Of the snapshot, and of the optimiser's state."""
        return {}, {}


class SimpleTrainer(Protocol):
    def epoch(self, lr_factors: Floats) -> float: ...

    def state(self) -> Arrays:
        """All that the next epoch depends on."""

    def restore(self, state: Arrays) -> None: ...


class Sampler(Protocol):
    held_out: Ratings

    def begin(self, with_validation: bool) -> None:
        """Start a new average of samples."""

    def sweep(self) -> None: ...

    def keep(self, progress: float) -> None:
        """Add the last sweep to the average, which is this share of the way to being complete."""

    def predict(self, is_final: bool) -> Prediction:
        """Predict the validation ratings."""

    def snapshot(self) -> Arrays: ...

    def restore(self, snapshot: Arrays) -> None: ...

    def layouts(self) -> tuple[Layouts, Layouts]:
        """Of the snapshot, and of the prediction."""


@dataclass
class TrainingState:
    validated: int = 0  # epochs or sweeps done with the validation ratings held out
    refitted: int = 0  # and since then
    best_epoch: int = 0
    prediction: Prediction | None = None  # of the validation ratings, by the best weights
    best_weights: Arrays = field(default_factory=dict)


def train(
    trainer: Trainer, run: Run, *, epochs: int, steps: int, patience: int, constant: bool = False
) -> Prediction:
    """Returns the best prediction of the validation ratings, made before the refit.

    With `constant`, the learning rate has no schedule.
    """
    schedule = _constant if constant else _schedule
    state = _first_state(trainer, run.saved)
    best_rmse = _rmse(state.prediction, trainer.held_out)

    def checkpoint() -> tuple[Arrays, Layouts]:
        arrays = nest(weights=trainer.snapshot(), optimiser=trainer.optimiser_state())
        weights, optimiser = trainer.layouts()
        prediction = Prediction.layouts_for(trainer.held_out)
        layouts = nest(
            weights=weights, best_weights=weights, optimiser=optimiser, prediction=prediction
        )
        return to_arrays(state) | arrays, layouts

    def report(total: int) -> None:
        run.report(Progress(state.validated + state.refitted, total, state.best_epoch, best_rmse))

    n_validated = epochs - int(epochs * REFIT)
    if not state.refitted:
        report(epochs)
        for lr_factors in schedule(0, n_validated / epochs, n_validated, steps)[state.validated :]:
            if state.validated - max(state.best_epoch, WARM_UP * epochs) >= patience:
                break
            run_epoch(trainer, lr_factors)
            state.validated += 1
            prediction = trainer.predict()
            error = _rmse(prediction, trainer.held_out)
            if error is None or best_rmse is None or error < best_rmse:
                state.best_weights.clear()  # before the next take as much memory
                state.best_weights = deepcopy(trainer.snapshot())
                state.best_epoch = state.validated
                state.prediction = prediction
                best_rmse = error
            elif not math.isfinite(error):
                raise diverged()
            run.checkpoint.offer(checkpoint)
            report(epochs)
        trainer.restore(state.best_weights)
        state.best_weights.clear()
        trainer.include_validation()

    # The earlier the best epoch came, the shorter the refit.
    n_refit = math.ceil((epochs - n_validated) * state.best_epoch / n_validated)
    if not n_refit and state.validated < epochs:
        report(state.validated)
    for lr_factors in schedule(n_validated / epochs, 1, n_refit, steps)[state.refitted :]:
        run_epoch(trainer, lr_factors)
        state.refitted += 1
        if state.refitted < n_refit:
            run.checkpoint.offer(checkpoint)
        report(state.validated + n_refit)
    assert state.prediction
    return state.prediction


def train_for(trainer: SimpleTrainer, run: Run, job: int, *, epochs: int, steps: int) -> None:
    """A checkpoint is resumed only if it is of the same `job`, a checksum."""
    saved, done = run.checkpoint.load(n_users=0), 0
    if saved.get("job") == job:
        trainer.restore(saved)
        done = int(saved["epochs"])

    def checkpoint() -> tuple[Arrays, Layouts]:
        return trainer.state() | {"job": np.array(job), "epochs": np.array(done)}, {}

    run.report(Progress(done, epochs, done, None))
    for lr_factors in _schedule(0, 1, epochs, steps, FAST_WARM_UP)[done:]:
        run_epoch(trainer, lr_factors)
        done += 1
        run.checkpoint.offer(checkpoint)
        run.report(Progress(done, epochs, done, None))


def fine_tune(
    trainer: Trainer, run: Run, *, epochs: int, steps: int, fresh: float, novelty: float
) -> None:
    """Run the end of the schedule again, for a warm-started model with new ratings.

    `fresh` is the share of the data that is new; with little, the rate is low, or many small
    updates would overfit. `novelty` is the share whose user or item is new, and needs more epochs.
    """
    share = min(MIN_FINE_TUNE + 2 * novelty, 0.5)
    total = max(round(epochs * share), 1)
    schedule = _schedule(1 - max(REFIT, 1.5 * share), 1, total, steps)
    for epoch, lr_factors in enumerate(schedule, start=1):
        run_epoch(trainer, lr_factors * min(fresh / FULL_RATE_SHARE, 1))
        run.report(Progress(epoch, total, epoch, None))


def sample(sampler: Sampler, run: Run, *stages: tuple[int, int]) -> Prediction:
    """A stage is (burn-in sweeps, kept sweeps). A second stage is the refit."""
    total = sum(burn_in + kept for burn_in, kept in stages)
    state = from_arrays(TrainingState, run.saved) if run.saved else TrainingState()

    def checkpoint() -> tuple[Arrays, Layouts]:
        snapshot, prediction = sampler.layouts()
        layouts = nest(sampler=snapshot, prediction=prediction)
        return to_arrays(state) | nest(sampler=sampler.snapshot()), layouts

    for stage, (burn_in, kept) in enumerate(stages):
        is_refit = stage > 0
        if state.refitted and not is_refit:
            continue
        sampler.begin(is_refit)
        if run.saved:
            sampler.restore(unnest(run.saved, "sampler"))
            run.saved.clear()
        done_in_stage = state.refitted if is_refit else state.validated
        for sweep in range(done_in_stage - burn_in, kept):
            sampler.sweep()
            if sweep >= 0:
                sampler.keep(sweep / kept)
            if is_refit:
                state.refitted += 1
            else:
                state.validated += 1
                if sweep >= 0 and (kept - 1 - sweep) % math.ceil(kept / SAMPLER_VALIDATIONS) == 0:
                    state.prediction = sampler.predict(is_final=sweep == kept - 1)
            done = state.validated + state.refitted
            if done < total:
                run.checkpoint.offer(checkpoint)
            run.report(Progress(done, total, done, _rmse(state.prediction, sampler.held_out)))
    assert state.prediction
    return state.prediction


def diverged() -> StarcastError:
    return StarcastError(
        "Training diverged: the loss became NaN or infinite. Lower learning_rate, or bring l2 "
        "nearer its default."
    )


def _first_state(trainer: Trainer, saved: Arrays) -> TrainingState:
    """The state to start from. With a checkpoint, the trainer is restored too."""
    if not saved:
        return TrainingState(
            prediction=trainer.predict(), best_weights=deepcopy(trainer.snapshot())
        )
    state = from_arrays(TrainingState, saved)
    if state.refitted:
        trainer.include_validation()
    trainer.restore(unnest(saved, "weights"))
    trainer.restore_optimiser(unnest(saved, "optimiser"))
    saved.clear()  # to free its memory
    return state


def _rmse(prediction: Prediction | None, actual: Ratings) -> float | None:
    if prediction is None or not actual.total_size():
        return None
    means, values = map(actual.group.concatenate, (prediction.means, actual.values), strict=False)
    return rmse(actual.scale.clip(means), values)


def run_epoch(trainer: Trainer | SimpleTrainer, lr_factors: Floats) -> None:
    if not math.isfinite(trainer.epoch(lr_factors)):
        raise diverged()


def _constant(start: float, end: float, epochs: int, steps: int) -> Floats:
    return np.ones((epochs, steps))


def _schedule(
    start: float, end: float, epochs: int, steps: int, warm_up: float = WARM_UP
) -> Floats:
    """Multiples of the learning rate between two shares of the whole run, as epochs × steps."""
    edges = np.linspace(start, end, epochs * steps + 1)
    midpoints = (edges[:-1] + edges[1:]) / 2
    return np.interp(midpoints, [0, warm_up, 1], [0, 1, 0]).reshape(epochs, steps)
