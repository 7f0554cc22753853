import math

import numpy as np
import pytest

from starcast import StarcastError
from starcast.data.distributions import Prediction
from starcast.data.ratings import Ratings, Scale
from starcast.training import loop
from starcast.training.run import Run


class Scripted:
    """A trainer whose validation error after each epoch is given, and whose state is the epoch."""

    def __init__(self, errors, loss=1.0):
        self.errors, self.loss = errors, loss
        size = int(errors[0] is not None)
        self.held_out = Ratings(*np.zeros((3, size), int), 1, 1, Scale(0, 10))
        self.lr_factors, self.restored, self.refit_from = [], None, None

    def epoch(self, lr_factors):
        self.lr_factors.append(lr_factors)
        return self.loss

    def predict(self):
        assert self.refit_from is None
        return Prediction(np.full(len(self.held_out), self.errors[len(self.lr_factors)], float))

    def include_validation(self):
        self.refit_from = len(self.lr_factors)

    def snapshot(self):
        return {"epoch": len(self.lr_factors)}

    def restore(self, snapshot):
        self.restored = snapshot["epoch"]


def run(trainer, epochs=20):
    reports = []
    loop.train(trainer, Run(progress=reports.append), epochs=epochs, steps=4, patience=3)
    assert reports[-1].epoch == reports[-1].epochs == len(trainer.lr_factors)
    return reports


def test_a_full_run_warms_up_falls_to_zero_and_ends_on_all_ratings():
    trainer = Scripted([1 / epoch for epoch in range(1, 30)])
    reports = run(trainer)
    assert (len(trainer.lr_factors), trainer.restored, trainer.refit_from) == (20, 16, 16)
    assert [report.epoch for report in reports] == list(range(21))
    lr_factors = np.concatenate(trainer.lr_factors)
    assert (np.diff(lr_factors[:8]) > 0).all()
    np.testing.assert_allclose(np.diff(lr_factors[8:]), -1 / 72)
    assert 0 < lr_factors[-1] < 0.01


def test_stops_early_and_finishes_from_the_best_state():
    trainer = Scripted([9, 8, 7, 6, 5, 4, 4.1, 4.2, 4.3, 0])
    reports = run(trainer)
    assert (trainer.restored, trainer.refit_from, len(trainer.lr_factors)) == (5, 8, 10)
    assert reports[-1].validation_rmse == 4


def test_a_network_that_never_helps_is_left_untrained():
    trainer = Scripted([1] + [2] * 20)
    run(trainer)
    assert trainer.restored == 0
    assert trainer.refit_from == len(trainer.lr_factors) == 5


@pytest.mark.parametrize("epochs", [1, 2, 4, 5, 7])
def test_runs_the_epochs_asked_for_with_nothing_to_validate_on(epochs):
    trainer = Scripted([None] * 9)
    run(trainer, epochs)
    assert len(trainer.lr_factors) == epochs


@pytest.mark.parametrize("trainer", [Scripted([1, 1], math.nan), Scripted([1, math.nan])])
def test_nan_stops_the_run(trainer):
    with pytest.raises(StarcastError, match="diverged"):
        run(trainer)
