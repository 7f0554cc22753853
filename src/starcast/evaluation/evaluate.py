"""Several models side by side, on the same splits."""

import copy
import inspect
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, Unpack, runtime_checkable

import numpy as np

from starcast.data.arrays import Floats, Indices
from starcast.data.dataset import Dataset
from starcast.data.interactions import Interactions
from starcast.data.levels import Levels
from starcast.data.ratings import Ends, Ratings, Scale
from starcast.errors import StarcastError, check_whole, count, option, warn
from starcast.evaluation.holdout import Split, SplitKind, given_parts, training_dataset
from starcast.evaluation.lists import FEW_USERS, ListEvaluator
from starcast.evaluation.results import Result, summary
from starcast.io.files import FilePath, as_path, check_output
from starcast.io.readers import read_dataset, read_events, read_interactions, read_ratings
from starcast.io.sources import Input, NoTable, ReadOptions, Source, TableT, with_options
from starcast.io.tabular import frames
from starcast.io.tabular.times import Moment
from starcast.models import DEFAULT_MODEL, MODELS, Bias, Model, NoModel
from starcast.ranking import DEFAULT_RANKER, RankerSettings
from starcast.recommender.fitting import fit
from starcast.recommender.predict import RatingPredictor, basis
from starcast.recommender.recommend import ListOptions
from starcast.recommender.trained import Trained
from starcast.settings import Effort
from starcast.training.run import Device, Progress, Run
lazy from starcast.evaluation.report import write_report


@runtime_checkable
class ExternalModel(Protocol):
    """Any object with these methods, such as a wrapper of another library's model.

    Each fold fits a copy of it once, and its scores count as they are, with no calibration. If
    `score` also has an argument `times`, it gets the pairs' timestamps, or None.
    """

    def fit(self, ratings: Ratings, /) -> object: ...

    def score(self, users: Indices, items: Indices, /) -> Floats: ...


type Models = Sequence[Model | ExternalModel | str] | Model | ExternalModel | str | None


def evaluate(
    ratings: TableT | NoTable | None = None,
    models: Models = None,
    *,
    ranker: Sequence[RankerSettings | str] | RankerSettings | str | None = None,
    split: SplitKind | None = None,
    folds: int | None = None,
    test_size: float | None = None,
    after: Moment | None = None,
    test: Source = None,
    items: Source = None,
    users: Source = None,
    events: Source = None,
    effort: Effort | None = None,
    scale: Ends = None,
    liked: float | None = None,
    lists: bool = True,
    k: int = 10,
    report: FilePath | None = None,
    seed: int = 0,
    device: Device = "auto",
    threads: int | None = None,
    progress: Callable[[str, Progress], None] | None = None,
    **reading: Unpack[ReadOptions],
) -> TableT:
    """Train each model without the test ratings, and measure its error on them.

    Args:
        ratings: A file or a table, as for `train`.
        models: By name or as objects: Starcast's, your own `Model`, or any object with `fit` and
            `score`. By default, the default model and `bias`.
        ranker: As for `train`, or several. Each model then has a row with each.
        split: `random`; each user's `latest` share or `last` basket; or all `after` a time. By
            default `random`, but `last` for events that have an order.
        folds: Cross-validate over this many random folds; with the split `after`, rolling ones.
        test_size: The share to hold out; 0.1 by default.
        after: The time at which the test part starts, in place of a share.
        test: Test ratings, in place of a split. Their pairs are left out of `ratings`.
        items: As for `train`.
        users: As for `train`.
        events: As for `train`. Alone, they are what is split, and only rankers are compared. Beside
            ratings, those of test pairs are left out, and so are those from the test
            ratings' time on, where these follow the training ratings.
        effort: As for `train`, for the models that have it.
        scale: As for `train`.
        liked: As for `recommend`. A test rating so high is a hit for a list.
        lists: Also measure each user's list.
        k: The length of the lists.
        report: An HTML file to write, with intervals on the differences, and plots.
        seed: Of the split and of training.
        device: As for `train`.
        threads: As for `train`.
        progress: Called after every epoch, with the name of the model and fold.
        reading: The options of `Input`, for the ratings and the test ratings.

    Returns:
        A row per model: `model, rmse, mae`; `median_mae, log_loss, coverage, calibration`, which
        are empty for a plain object; and `fit_seconds, predict_seconds, test_ratings, unknown`.
        `unknown` counts the test ratings of an unseen user or item, where every model gets the
        same fallback. Over folds, errors and times are means, and `rmse_sd` and `mae_sd` are added.
        With `lists`: `ranker, ndcg, recall, precision, map, mrr, hit_rate, catalogue, popularity`;
        the same for the most popular items, as `popular_ndcg` and so on; and `users_scored`. Events
        alone give just those, and `fit_seconds`.
    """
    chosen = [_as_model(model, effort) for model in _several(models, [DEFAULT_MODEL, Bias.name])]
    rankers = [
        RankerSettings.parse(each).with_effort(effort)
        for each in _several(ranker, [DEFAULT_RANKER])
    ]
    plan, run = Split(split, folds, test_size, after), Run(seed, device, threads)
    if not chosen or not rankers:
        raise StarcastError("Give at least one model, and ranker, to evaluate.")
    if test is not None and plan != Split():
        raise StarcastError("Test ratings take the place of a split. Give one or the other.")
    page = None if report is None else as_path(report)
    if page:
        check_output(page, [ratings, test, items, users, events])
        if page.suffix.lower() not in (".html", ".htm"):
            raise StarcastError(f"Cannot write {page}: end a report's name in .html.")
    stated_scale = Scale.parse(scale)
    check_whole("k", k, least=1)
    if ratings is None and events is None:
        raise StarcastError(f"There is nothing to evaluate on. Give ratings or {option('events')}.")
    source = events if ratings is None else ratings
    ratings, events = with_options(reading, ratings, events)
    whole = read_dataset(ratings, items, users, events, stated_scale)
    log = whole.interactions
    liked = ListOptions.of(log, liked=liked).liked
    whole.check_ids(log)
    if log.ratings:
        log = replace(log, events=None)
    elif models is not None or not lists:
        raise StarcastError(
            f"Events alone have no ratings to predict. Compare lists, by {option('ranker')}."
        )
    parts = plan.parts(log, seed)
    if test is not None:
        given = Input.of(test)
        if not isinstance(test, Input):  # it is read as the training part is
            given = replace(
                Input.of(events if ratings is None else ratings), source=test, query=None
            )
        tested = (
            read_interactions(given, stated_scale, log)
            if log.ratings
            else read_events(given, log.clock("events"))
        )
        parts = given_parts(log, tested)

    if log.ratings:
        _warm_up(chosen, len(Levels.of(log.ratings)), run)
    results: dict[tuple[int, int], list[Result]] = {}
    for fold, (training, testing) in enumerate(parts, start=1):
        dataset = training_dataset(whole, training.with_scale(stated_scale), testing)
        on_ranker = (
            partial(progress, f"fold {fold}, lists" if folds else "lists") if progress else None
        )
        evaluator = (
            ListEvaluator(training, testing, liked, k, replace(run, progress=on_ranker))
            if lists
            else None
        )
        baseline = evaluator.most_popular() if evaluator else None
        for m, model in enumerate(chosen if log.ratings else [NoModel()]):
            label = f"fold {fold}, {_name(model)}" if folds else _name(model)
            labelled = replace(run, progress=partial(progress, label) if progress else None)
            trained, result = _fit_and_predict(model, dataset, testing, labelled)
            for r, settings in enumerate(rankers):
                own = replace(result, baseline=baseline)
                if evaluator and trained:
                    own = replace(own, ranker=str(settings))
                if evaluator and trained and settings.scorers:
                    own = replace(own, lists=evaluator.of(trained, settings))
                    own = (
                        own
                        if log.ratings
                        else replace(own, seconds={"fit_seconds": evaluator.fit_seconds})
                    )
                results.setdefault((m, r), []).append(own)
    table = summary(list(results.values()))
    if lists and (n_users := table["users_scored"][0]) < FEW_USERS:
        warn(f"The list metrics rest on only {count(n_users, 'user')}, so they are mostly noise.")
    if page:
        method = f"{'given apart' if test is not None else plan.for_log(log)}, seed {seed}"
        write_report(list(results.values()), table, log, method, liked, k, page)
    return frames.like(source, table)


def _fit_and_predict(
    model: Model | ExternalModel, dataset: Dataset, test: Interactions, run: Run
) -> tuple[Trained | None, Result]:
    if not test.ratings:
        return fit(NoModel(), dataset, run), Result("", test, seconds={"fit_seconds": 0.0})
    training = dataset.interactions
    curve: list[Progress] = []
    started = time.perf_counter()
    if isinstance(model, Model):
        trained = fit(model, dataset, run.with_listener(curve.append))
        fitted_at = time.perf_counter()
        pairs = test.pairs_in(trained.users, trained.items)
        means, distributions = RatingPredictor(trained).predict(*pairs, test.ratings.times)
    else:
        trained, distributions, external = None, None, copy.deepcopy(model)
        external.fit(copy.deepcopy(training.ratings))
        fitted_at = time.perf_counter()
        pairs = test.pairs_in(training.users, training.items)
        means = _external_scores(external, training.ratings, *pairs, test.ratings.times)
    seconds = {
        "fit_seconds": fitted_at - started,
        "predict_seconds": time.perf_counter() - fitted_at,
    }

    users, items = test.pairs_in(training.users, training.items)
    ratings = training.ratings
    support = np.append(ratings.user_counts, 0)[users], np.append(ratings.item_counts, 0)[items]
    unknown = int(np.count_nonzero(basis(*pairs)))
    means = ratings.scale.clip(means)
    return trained, Result(
        _name(model), test, means, distributions, unknown, support, seconds, curve
    )


def _external_scores(
    model: ExternalModel, training: Ratings, users: Indices, items: Indices, times: Floats | None
) -> Floats:
    """It is asked only about users and items that it has seen. The rest get the biases."""
    means = Bias().fit(training).with_cold_start().predict(users, items).means
    is_known = basis(users, items) == 0
    if is_known.any():
        extra = {}
        if "times" in inspect.signature(model.score).parameters:
            extra["times"] = None if times is None else times[is_known]
        scores = np.asarray(model.score(users[is_known], items[is_known], **extra), np.float64)
        if scores.shape != (is_known.sum(),) or not np.isfinite(scores).all():
            raise StarcastError(f"{_name(model)}.score must give one finite number for each pair.")
        means[is_known] = scores
    return means


def _warm_up(models: list[Model | ExternalModel], n_levels: int, run: Run) -> None:
    """Load libraries and compile kernels, or the first model's time would include that.

    Some kernels are compiled for each number of levels.
    """
    rows = [(k % 5, k % 9, k % n_levels, k) for k in range(45)]
    tiny = Dataset(read_ratings(rows))
    for built_in in MODELS.values():
        if built_in in map(type, models):
            fit(built_in(), tiny, run)


def _several(given: Any, default: list[str]) -> Sequence[Any]:
    if given is None:
        return default
    return given if isinstance(given, Sequence) and not isinstance(given, str) else [given]


def _as_model(model: object, effort: Effort | None) -> Model | ExternalModel:
    if isinstance(model, Model | str):
        parsed = Model.parse(model)
        return parsed.with_effort(effort) if "effort" in type(parsed).model_fields else parsed
    if isinstance(model, type) or not isinstance(model, ExternalModel):
        raise StarcastError(f"{model!r} is no model. Give an object with `fit` and `score`.")
    return model


def _name(model: Model | ExternalModel) -> str:
    return str(model) if isinstance(model, Model) else getattr(model, "name", type(model).__name__)
