"""`tune`: settings for a model or a ranker, chosen on the training ratings."""

import math
from collections.abc import Callable
from importlib.util import find_spec
from numbers import Real
from typing import Any, NamedTuple, Unpack, overload

import polars as pl

from starcast.data.ratings import Ends, Scale
from starcast.errors import StarcastError, check_whole, option
from starcast.evaluation.objectives import ListQuality, RatingError
from starcast.io.files import FilePath, as_path, check_output
from starcast.io.readers import read_dataset
from starcast.io.sources import ReadOptions, Source, with_options
from starcast.models import Bias, Model, NoModel
from starcast.ranking import DEFAULT_RANKER, RankerSettings
from starcast.recommender.fitting import without_unused
from starcast.training.run import Device, Run
lazy from starcast.evaluation import search

MINUTES = 10.0
MIN_RATINGS = 200


class Tuned(NamedTuple):
    model: Model  # for `train`
    rmse: float  # on ratings that the trials were not scored on
    default_rmse: float  # on the same
    trials: pl.DataFrame  # `model`, its RMSE less the default's as `change`, and `pruned`


class TunedRanker(NamedTuple):
    ranker: RankerSettings
    ndcg: float  # of users whom the trials were not scored on
    default_ndcg: float
    trials: pl.DataFrame  # `ranker`, its NDCG less the default's as `change`, and `pruned`


@overload
def tune(
    ratings: Source = ..., model: Model | str = ..., *, ranker: RankerSettings | str, **options: Any
) -> TunedRanker: ...
@overload
def tune(ratings: Source, model: Model | str, **options: Any) -> Tuned: ...
def tune(  # type: ignore[misc]
    ratings: Source = None,
    model: Model | str | None = None,
    *,
    ranker: RankerSettings | str | None = None,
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
) -> Tuned | TunedRanker:
    """Search for settings with a lower RMSE, or a higher NDCG.

    The defaults stay unless they are clearly beaten.

    Args:
        ratings: As for `train`, as are `items`, `users`, `events` and the options after them.
        model: The settings that it gives stay fixed.
        ranker: Tune this instead, for NDCG. The model, by default `bias`, then stays as it is.
        minutes: The time that the study may take. With no `trials` either, it is 10.
        trials: The most that the study may have.
        study: A file to keep the trials in. With it, a second call goes on from the first, and the
            two budgets count all the calls together.
        progress: Called after each trial with their number, the share of the budget that is used,
            and the best change in the RMSE, or in −NDCG, so far.
    """
    if find_spec("optuna") is None:
        raise StarcastError("Tuning needs Optuna. Install it: pip install optuna")
    if ratings is None and events is not None and model is None:
        ranker = ranker or DEFAULT_RANKER
    if model is None and ranker is None:
        raise StarcastError(f"Say what to tune: give {option('model')} or {option('ranker')}.")
    rating_model = Model.parse(model or Bias.name)
    given = rating_model if ranker is None else RankerSettings.parse(ranker)
    run = Run(seed, device, threads)
    if trials is not None:
        check_whole("trials", trials, least=1)
    if minutes is not None and not (isinstance(minutes, Real) and 0 < float(minutes) < math.inf):
        raise StarcastError(f"minutes must be a number above 0, not {minutes!r}.")
    if not given.tunable():
        raise StarcastError(
            f"All that could be tuned of {given.name} is set. Leave some of it out."
        )
    path = None if study is None else as_path(study)
    if path:
        check_output(path, [ratings, items, users, events], "database")
    ratings, events = with_options(reading, ratings, events)
    dataset = read_dataset(ratings, items, users, events, Scale.parse(scale))
    log = dataset.interactions
    if not log.ratings and log.events:
        if ranker is None:
            raise StarcastError(
                f"Events alone have no ratings to predict. Tune a {option('ranker')}."
            )
        rating_model = NoModel()
    if len(log.ratings or log.events or ()) < MIN_RATINGS:
        raise StarcastError(f"Tuning needs {MIN_RATINGS} ratings or more. Use the defaults.")
    dataset.check_ids(log)
    dataset = without_unused(rating_model, dataset)
    objective = (
        RatingError(dataset, run) if ranker is None else ListQuality(dataset, run, rating_model)
    )

    with search.opened(given, objective, path) as own:

        def report(share: float) -> None:
            if progress:
                progress(len(own.scored()), min(share, 1), min(own.study.best_value, 0))

        own.run(60 * (minutes or (math.inf if trials else MINUTES)), trials or math.inf, report)
        rows = [(t.user_attrs["model"], t.value, not t.user_attrs["whole"]) for t in own.scored()]
        table = pl.DataFrame(rows, [given.kind, "change", "pruned"], orient="row").sort("change")
        if ranker is None:
            return Tuned(*own.confirm(), table)
        return TunedRanker(*own.confirm(), table.with_columns(-pl.col("change")))
