"""The one way that a model is fitted: the validation cut, the fallback and the calibrators."""

from dataclasses import replace

import numpy as np

from starcast.calibration import Calibrator, Habits
from starcast.data.dataset import Dataset
from starcast.data.ids import UNKNOWN
from starcast.data.levels import Levels
from starcast.data.ratings import Mask, Ratings
from starcast.data.splits import validation_cut
from starcast.distributions import Forecast
from starcast.model_file import Trained
from starcast.models.base import Model
from starcast.models.bias import Bias
from starcast.training.loop import diverged
from starcast.training.run import Progress, Run

FALLBACK_RATINGS = 9_000  # enough to calibrate the fallback


def fit(model: Model, dataset: Dataset, run: Run) -> Trained:
    ratings, reports = dataset.ratings, []

    def report(state: Progress) -> None:
        reports.append(state)
        if run.progress:
            run.progress(state)

    model, validation = model.settled(ratings), validation_cut(ratings, run.seed)
    predictor, forecast = model.fit(ratings, validation, replace(run, progress=report))
    if not all(np.isfinite(array).all() for array in predictor.arrays().values()):
        raise diverged()
    return Trained(
        model,
        predictor,
        Bias().offsets(ratings),
        *_calibrators(ratings, validation, forecast),
        dataset,
        titles=None,
        seed=int(run.seed),
        outcome=reports[-1] if reports else None,
    )


def _calibrators(
    ratings: Ratings, validation: Mask, forecast: Forecast
) -> tuple[Calibrator, Calibrator]:
    """The model's and the fallback's, from what each made of the validation ratings unseen."""
    levels, seen, held_out = Levels.of(ratings), ratings[~validation], ratings[validation]
    habits = Habits.of(seen, levels)
    own = Calibrator.fit(
        levels, forecast, habits.at(held_out.users, held_out.items), held_out.values
    )

    # The fallback answers for strangers, so a third of the users pose as such, and of the items.
    some = held_out[np.arange(0, len(held_out), len(held_out) // FALLBACK_RATINGS + 1)]
    turns = np.arange(len(some))
    users = np.where(turns % 3 == 0, UNKNOWN, some.users)
    items = np.where(turns // 3 % 3 == 0, UNKNOWN, some.items)
    fallback = Bias().offsets(seen).with_unknown().forecast(users, items)
    return own, Calibrator.fit(levels, fallback, habits.at(users, items), some.values, bend=False)
