"""Settings for a model, chosen on the training ratings."""

import math
from collections.abc import Callable
from importlib.util import find_spec
from numbers import Real
from typing import NamedTuple, Unpack

import polars as pl

from starcast.data.extras import Extras
from starcast.data.interactions import Interactions
from starcast.data.ratings import Ends, Scale
from starcast.errors import StarcastError, check_whole
from starcast.io.files import FilePath, as_path, check_output
from starcast.io.sources import Input, ReadOptions, Source
from starcast.models import Model
from starcast.recommender.fitting import kept
from starcast.training.run import Device, Run

MINUTES = 10.0
LEAST_RATINGS = 200


class Tuned(NamedTuple):
    model: Model  # for `train`
    rmse: float  # on ratings that the trials were not scored on
    default_rmse: float  # on the same
    trials: pl.DataFrame  # `model`, its RMSE less the default's as `change`, and `pruned`


def tune(
    ratings: Source,
    model: Model | str,
    *,
    minutes: float | None = None,
    trials: int | None = None,
    study: FilePath | None = None,
    items: Source = None,
    users: Source = None,
    events: Source = None,
    scale: Ends = None,
    seed: int = 0,
    device: Device = "auto",
    threads: int | None = None,
    progress: Callable[[int, float, float], None] | None = None,
    **reading: Unpack[ReadOptions],
) -> Tuned:
    """Search for settings with a lower error. The defaults stay unless clearly beaten.

    Args:
        ratings: As for `train`, as are `items`, `users`, `events` and the options after them.
        model: The settings that it gives stay fixed.
        minutes: The time that the study may take. With no `trials` either, it is 10.
        trials: The most that the study may have.
        study: A file to keep the trials in. With it, a second call goes on from the first, and the
            two budgets count all the calls together.
        progress: Called after each trial with their number, the share of the budget that is used,
            and the best change in the RMSE so far.
    """
    if find_spec("optuna") is None:
        raise StarcastError("Tuning needs Optuna. Install it: pip install optuna")
    from starcast.evaluation import search, spaces

    given, run = Model.parse(model), Run(seed, device, threads)
    if trials is not None:
        check_whole("trials", trials, least=1)
    if minutes is not None and not (isinstance(minutes, Real) and 0 < float(minutes) < math.inf):
        raise StarcastError(f"minutes must be a number above 0, not {minutes!r}.")
    if not spaces.free(given):
        raise StarcastError(
            f"All that could be tuned of {given.name} is set. Leave some of it out."
        )
    if path := None if study is None else as_path(study):
        check_output(path, [ratings, items, users, events], "database")
    dataset = Interactions.read(Input.of(ratings, reading), Scale.parse(scale))
    if len(dataset.ratings) < LEAST_RATINGS:
        raise StarcastError(f"Tuning needs {LEAST_RATINGS} ratings or more. Use the defaults.")
    extras = Extras.read(items, users, events).with_labels(dataset)
    extras.check_ids(dataset)

    with search.opened(given, search.Judge(dataset, kept(given, extras), run), path) as own:

        def report(share: float) -> None:
            if progress:
                progress(len(own.scored()), min(share, 1), min(own.study.best_value, 0))

        own.run(60 * (minutes or (math.inf if trials else MINUTES)), trials or math.inf, report)
        rows = [(t.user_attrs["model"], t.value, not t.user_attrs["whole"]) for t in own.scored()]
        table = pl.DataFrame(rows, ["model", "change", "pruned"], orient="row")
        return Tuned(*own.rematch(), table.sort("change"))
