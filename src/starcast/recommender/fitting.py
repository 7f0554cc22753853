"""The one way that a model is fitted or updated, with its validation split and calibrators."""

from collections.abc import Set
from dataclasses import replace
from importlib.metadata import version

import numpy as np
import polars as pl

from starcast.data.arrays import Arrays, Mask, checksum, to_arrays
from starcast.data.content import ItemContent
from starcast.data.dataset import Dataset, Encoders, same_tables
from starcast.data.distributions import Prediction
from starcast.data.features import AVAILABLE, ID, attribute_names
from starcast.data.histories import Histories
from starcast.data.ids import UNKNOWN
from starcast.data.levels import NO_LEVELS, Levels
from starcast.data.merge import compare
from starcast.data.ratings import Ratings
from starcast.data.splits import validation_cut
from starcast.errors import EmptySource, StarcastError, option, warn
from starcast.models import DEFAULT_MODEL, Model
from starcast.models.bias import Bias, Biases
from starcast.models.calibration import Calibrator, RatingHistograms
from starcast.models.none import NoModel, NoPredictor
from starcast.models.resuming import train_or_resume, updated
from starcast.ranking import RankerSettings
from starcast.ranking.ranker import Ranker
from starcast.ranking.scorers.content.model import Content
from starcast.recommender import memory
from starcast.recommender.trained import Origin, Trained
from starcast.training.loop import diverged
from starcast.training.run import Progress, Run
lazy from starcast.ranking import train
lazy from starcast.training.device import hardware

FALLBACK_RATINGS = 9_000  # enough to calibrate the fallback
MAX_GROWTH = 1.5  # of the ratings by updates, past which settings and calibrators no longer suit
INPUTS = {"items": "item attributes", "users": "user attributes", "events": "events"}


def fit(given: Model, dataset: Dataset, run: Run) -> Trained:
    if isinstance(given, NoModel) or not dataset.interactions.ratings:
        return _without_rating_model(given, dataset, run)
    dataset, encoders, ratings = prepared(given, without_unused(given, dataset))
    model = given.resolved(ratings)
    memory.check(model, ratings)
    validation = validation_cut(ratings, run.seed, model.max_validation)
    reports: list[Progress] = []
    with hardware(run) as device:
        _begin(given, ratings, run, device.type)
        reporting = run.with_listener(reports.append)
        predictor, prediction = train_or_resume(model, ratings, validation, reporting)
        calibrators = _calibrators(model, ratings, validation, prediction, run)
    outcome = reports[-1] if reports else None
    origin = Origin(given.model_dump(mode="json"), int(run.seed), ratings.total_size(), outcome)
    _check_finite(predictor.arrays())
    fallback, histograms = _summaries(ratings, calibrators[0].levels, run)
    return Trained(model, predictor, fallback, *calibrators, histograms, dataset, encoders, origin)


def _without_rating_model(given: Model, dataset: Dataset, run: Run) -> Trained:
    """For lists alone. What stands in for the rating model's parts is never asked."""
    if given.name not in (NoModel.name, DEFAULT_MODEL):
        warn(f"There are no ratings for {given.name} to learn from, so the model makes only lists.")
    model = NoModel()
    dataset = without_unused(model, dataset).with_cold_start_ids(model.uses).with_sorted_users()
    log = dataset.interactions
    if not log.ratings and log.event_statistics.median_total is None:
        raise EmptySource("There is nothing to train on: no rating, and no event with a weight.")
    memory.check_lists(log)
    _begin(model, log.ratings, run, "any")
    levels = Levels.of(log.ratings) if log.ratings else NO_LEVELS
    calibrator = Calibrator(levels, np.zeros(3), np.zeros(0))
    biases = Biases(0.0, np.zeros(0, np.float32), np.zeros(0, np.float32), 1.0, 1.0)
    origin = Origin(
        {}, int(run.seed), log.group.sum(len(log.ratings) + len(log.events or ())), None
    )
    histograms = RatingHistograms(*np.zeros((2, 0, 0), np.int32))
    parts = NoPredictor(), biases, calibrator, calibrator, histograms
    return Trained(model, *parts, dataset, {}, origin)


def prepared(model: Model, dataset: Dataset) -> tuple[Dataset, Encoders, Ratings]:
    """The data set with any cold-start ids, its feature encoders, and what the model sees."""
    dataset = dataset.with_cold_start_ids(model.uses).with_sorted_users()
    encoders = dataset.encoders(model.uses)
    return dataset, encoders, model.supported(dataset.ratings_with_features(model.uses, encoders))


def without_unused(model: Model, dataset: Dataset) -> Dataset:
    """Drops the users' attributes if the model has no use for them. The rest serves its lists."""
    unused = [name for name in dataset.side_information() if name not in model.uses]
    if isinstance(model, NoModel) and "users" in unused:
        warn("Lists cannot use user attributes, which only help to predict ratings.")
    elif unused and not isinstance(model, NoModel):
        inputs = " or ".join(INPUTS[name] for name in unused)
        for_lists = "" if unused == ["users"] else " Lists can still use them."
        name = f"Plain {model.name}" if model.is_plain else model.name
        warn(
            f"{name} cannot use {inputs} to predict ratings; blend, bayes and cf-nsvade can."
            f"{for_lists}"
        )
    if "users" in model.uses:
        return dataset
    return replace(dataset, tables={k: t for k, t in dataset.tables.items() if k != "users"})


def update(old: Trained, dataset: Dataset, has_deleted: bool, run: Run) -> Trained:
    """A model of the merged `dataset`: from the old weights or, with a new `origin`, from scratch.

    Only a training from scratch forgets all of what has been deleted.
    """
    model, uses = old.model, old.model.uses
    same_inputs = same_tables(_inputs(dataset, uses), _inputs(old.dataset, uses))
    if not has_deleted and same_inputs and dataset.interactions.ratings.same_as(old.ratings):
        return old if _is_unchanged(old.dataset, dataset) else replace(old, dataset=dataset)
    if not old.predicts_ratings:
        return _update_without_rating_model(old, dataset, has_deleted, run)
    if has_deleted or _needs_retraining(old, dataset):
        tidied = replace(dataset, interactions=dataset.interactions.tidied())
        return fit(type(model)(**old.origin.settings), tidied, run)

    dataset = dataset.with_cold_start_ids(uses)
    ratings = model.supported(dataset.ratings_with_features(uses, old.encoders))
    memory.check(model, ratings)
    predictor = updated(model, old.predictor, ratings, _new_share(old, dataset), run)
    _check_finite(predictor.arrays())
    fallback, histograms = _summaries(ratings, old.levels, run)
    return replace(
        old, dataset=dataset, predictor=predictor, fallback=fallback, histograms=histograms
    )


def _inputs(dataset: Dataset, uses: Set[str]) -> dict[str, pl.DataFrame]:
    """The side information, less the rows that a title or a stock flag alone has brought."""
    tables = dataset.side_information(uses)
    if "items" in tables:
        tables["items"] = tables["items"].filter(pl.any_horizontal(pl.exclude(ID).is_not_null()))
    return tables


def _update_without_rating_model(
    old: Trained, dataset: Dataset, has_deleted: bool, run: Run
) -> Trained:
    log = dataset.interactions
    if log.ratings and not old.ratings:
        raise StarcastError(
            "This model has learnt from events alone, so an update cannot take ratings. Train "
            f"another, with the ratings and {option('events')}."
        )
    if has_deleted or len(log.ratings) + len(log.events or ()) > MAX_GROWTH * old.origin.ratings:
        return fit(old.model, replace(dataset, interactions=log.tidied()), run)
    return replace(old, dataset=dataset.with_cold_start_ids(old.model.uses))


def training_histories(dataset: Dataset, levels: Levels) -> Histories:
    log = dataset.interactions
    ratings = replace(log.ratings, n_users=len(log.all_users))
    return Histories.of(ratings, log.event_strengths(), levels).in_group(log.group)


def fit_ranker(
    settings: RankerSettings, trained: Trained, run: Run, old: Ranker | None = None
) -> Ranker:
    with hardware(run):
        ranker = train.fit(settings, _histories_for(settings, trained), run, old)
        run.report(Progress(1, 1, 1, None, "ranker"))
    _check_finite(to_arrays(ranker))
    return ranker


def _histories_for(settings: RankerSettings, trained: Trained) -> Histories:
    histories = training_histories(trained.dataset, trained.levels)
    if any(isinstance(scorer, Content) for scorer in settings.scorers):
        return replace(histories, content=ItemContent.of(trained.catalogue.table))
    return histories


def update_ranker(old: Trained, new: Trained, ranker: Ranker, run: Run) -> Ranker:
    if new.origin is not old.origin:
        return fit_ranker(ranker.settings, new, run)
    before, after = old.interactions, new.interactions
    has_new_types = not after.event_statistics.types.text.equals(before.event_statistics.types.text)
    has_new_columns = {*new.catalogue.table.columns} - {*old.catalogue.table.columns, AVAILABLE}
    if has_new_types or has_new_columns:  # they need weights
        return fit_ranker(ranker.settings, new, run)
    is_same_model = new.predictor is old.predictor and after.ratings.same_as(before.ratings)
    if not is_same_model or after.events is not before.events:
        return fit_ranker(ranker.settings, new, run, ranker)
    if ranker.content is None or same_tables(old.dataset.tables, new.dataset.tables):
        return ranker
    table = new.catalogue.table
    return ranker.with_items(ItemContent.of(table), np.arange(len(table)), len(table))


def _begin(model: Model, ratings: Ratings, run: Run, device: str) -> None:
    """Workers, and a run that is resumed, must all have the same job."""
    if ratings.group.size == 1 and not run.checkpoint.folder:
        return
    job = {
        "data": _checksum(ratings),
        "settings": str(model),
        "seed": int(run.seed),
        "release": version("starcast"),
    }
    own = job | {"device": device}
    jobs = ratings.group.gather(own)
    if changed := [name for name in own if any(other[name] != own[name] for other in jobs)]:
        raise StarcastError(
            f"The workers differ in their {' and '.join(changed)}. Give each of them the same."
        )
    if run.checkpoint.folder:
        run.checkpoint.folder.begin(job)


def _checksum(ratings: Ratings) -> int:
    """The same for any number of workers."""
    features = ratings.features
    parts = [ratings.group_checksum(), ratings.scale, ratings.n_items, features.items]
    if features.users is not None:
        parts.append(ratings.group.checksum(features.users.values))
    if features.events is not None:
        parts.append(features.events.group_checksum())
    return checksum(parts)


def _is_unchanged(old: Dataset, new: Dataset) -> bool:
    """Given the same ratings: whether all that no weight depends on is the same too."""
    before, after = old.interactions, new.interactions
    same_trust = after.ratings is before.ratings or np.array_equal(
        after.ratings.trusted_times(), before.ratings.trusted_times()
    )
    return (
        same_trust
        and same_tables(old.tables, new.tables)
        and after.events is before.events
        and after.deletions is before.deletions
        and np.array_equal(after.future_times, before.future_times)
    )


def _new_share(old: Trained, dataset: Dataset) -> float:
    """The share of rows that are new or changed: ratings, events and attributes alike."""

    def size(data: Dataset) -> int:
        tables = data.side_information(old.model.uses)
        return len(data.interactions.ratings) + sum(map(len, tables.values()))

    ratings = dataset.interactions.ratings
    comparison = compare(replace(old.ratings, n_items=ratings.n_items), ratings)
    n_changed = int((comparison.is_shared & comparison.is_new).sum())
    return max(abs(size(dataset) - size(old.dataset)) + n_changed, 1) / size(dataset)


def _needs_retraining(old: Trained, dataset: Dataset) -> bool:
    """Whether there are far more ratings, new levels, or a new kind of input."""

    def columns(data: Dataset) -> dict[str, set[str]]:
        tables = data.side_information(old.model.uses)
        return {name: set(attribute_names(table)) for name, table in tables.items()}

    ratings = dataset.interactions.ratings
    return (
        len(ratings) > MAX_GROWTH * old.origin.ratings
        or not old.levels.can_express(ratings)
        or columns(dataset) != columns(old.dataset)
        or ("items" in old.encoders and AVAILABLE in old.encoders["items"].summary())
    )


def _check_finite(weights: Arrays) -> None:
    if not all(np.isfinite(array).all() for array in weights.values()):
        raise diverged()


def _summaries(ratings: Ratings, levels: Levels, run: Run) -> tuple[Biases, RatingHistograms]:
    histograms = RatingHistograms.of(run.once(levels.histograms, ratings))
    return run.once(Bias().fit, ratings), histograms


def _calibrators(
    model: Model, ratings: Ratings, validation: Mask, prediction: Prediction, run: Run
) -> tuple[Calibrator, Calibrator]:
    """The model's and the fallback's, from their predictions of the validation ratings."""
    levels, held_out = Levels.of(ratings), ratings[validation]
    training = replace(ratings, times=None)[~validation]
    biases, histograms = _summaries(training, levels, run)
    of_pairs = histograms.at(held_out.users, held_out.items)
    own = Calibrator.fit(levels, prediction, of_pairs, held_out, correct_means=not model.is_plain)
    if model.is_plain:  # it keeps any probabilities of its own too
        weights = own.weights if prediction.logits is None else np.zeros_like(own.weights)
        own = replace(own, weights=weights, keeps_means=True)

    # The fallback is for cold starts, so a third of the users pose as unknown, and of the items.
    sample = held_out[np.arange(0, len(held_out), held_out.total_size() // FALLBACK_RATINGS + 1)]
    places = np.arange(len(sample))
    users = np.where(places % 3 == 0, UNKNOWN, sample.users)
    items = np.where(places // 3 % 3 == 0, UNKNOWN, sample.items)
    fallback = biases.with_cold_start().predict(users, items)
    return own, Calibrator.fit(
        levels, fallback, histograms.at(users, items), sample, correct_means=False
    )
