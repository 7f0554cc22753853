"""The one way that a model is fitted or updated, with its validation cut and calibrators."""

import warnings
from dataclasses import replace
from importlib.metadata import version
from typing import TypeVar

import numpy as np

from starcast.data.arrays import Mask
from starcast.data.distributions import Prediction
from starcast.data.events import EventWeights
from starcast.data.extras import Extras, Vocabularies
from starcast.data.history import History
from starcast.data.ids import UNKNOWN
from starcast.data.interactions import Interactions
from starcast.data.levels import Levels
from starcast.data.merging import TrainingData, for_update
from starcast.data.ratings import Ratings
from starcast.data.splits import validation_cut
from starcast.errors import StarcastError, StarcastWarning
from starcast.models.base import Model, Predictor
from starcast.models.bias import Bias
from starcast.models.calibration import Calibrator, Habits
from starcast.models.resuming import train_or_resume
from starcast.ranking.ranker import Ranker
from starcast.recommender import memory
from starcast.recommender.model_file import Origin, Trained
from starcast.recommender.records import Records
from starcast.training.loop import diverged
from starcast.training.run import Progress, Run
from starcast.training.team import neighbours

Weighted = TypeVar("Weighted", Predictor, Ranker)

FALLBACK_RATINGS = 9_000  # enough to calibrate the fallback
MOST_GROWTH = 1.5  # past which settings, calibrators and combiner no longer suit the ratings
INPUTS = {"items": "item attributes", "users": "user attributes", "events": "events"}


def fit(given: Model, dataset: Interactions, extras: Extras, run: Run) -> Trained:
    from starcast.training.device import hardware

    reports: list[Progress] = []
    extras = kept(given, extras)
    dataset, vocabularies, ratings = prepared(given, dataset, extras)
    model = given.resolved(ratings)
    memory.check(model, ratings, neighbours(run.team))
    validation = validation_cut(ratings, run.seed, model.max_validation)
    with hardware(run) as device:
        _begin(model, ratings, run, device.type)
        predictor, prediction = train_or_resume(
            model, ratings, validation, run.also_to(reports.append)
        )
        calibrators = _calibrators(ratings, validation, prediction)
    return Trained(
        model,
        _finite(predictor),
        Bias().offsets(ratings),
        *calibrators,
        dataset,
        extras,
        vocabularies,
        Origin(
            given.model_dump(mode="json"),
            int(run.seed),
            len(ratings),
            reports[-1] if reports else None,
        ),
    )


def prepared(
    model: Model, dataset: Interactions, extras: Extras
) -> tuple[Interactions, Vocabularies, Ratings]:
    """The data set with the extras' ids, their vocabularies, and what the model sees."""
    used = extras.within(model.uses)
    dataset = used.widen(dataset)
    vocabularies = used.vocabularies(dataset)
    return dataset, vocabularies, model.supported(used.in_context(dataset, vocabularies))


def update(
    old: Trained,
    given: TrainingData,
    stored: History | None,
    event_weights: EventWeights | None,
    run: Run,
) -> Trained:
    """From the old weights, or else afresh; `origin` then changes.

    Only a training from nothing forgets all of what has been deleted.
    """
    given = replace(given, extras=kept(old.model, given.extras))
    before = TrainingData.of(old.dataset, old.extras, given.premature)
    before = replace(before, tombstones=old.tombstones)
    merged, has_deleted = for_update(before, given, stored, old.levels, event_weights)
    assert merged.dataset
    given.extras.check_ids(merged.dataset, only_large=True)
    dataset, extras = merged.dataset, merged.extras
    used = extras.within(old.model.uses)
    if not has_deleted and dataset.ratings.same_as(old.dataset.ratings) and used.same_as(old.used):
        if _same_bookkeeping(old, merged) and extras.same_as(old.extras):
            return old
        return replace(old, dataset=dataset, extras=extras).remembering(merged)

    if has_deleted or _outgrown(old, dataset, used):
        model = type(old.model)(**old.origin.settings)
        return fit(model, dataset.tidied(), extras, run).remembering(merged)

    dataset = used.widen(dataset)
    ratings = old.model.supported(used.in_context(dataset, old.vocabularies))
    memory.check(old.model, ratings)
    predictor = _finite(old.model.update(old.predictor, ratings, _fresh(old, dataset, used), run))
    fallback = Bias().offsets(ratings)
    data = replace(old, dataset=dataset, extras=extras).remembering(merged)
    return replace(data, predictor=predictor, fallback=fallback)


def fit_ranker(trained: Trained, run: Run, old: Ranker | None = None) -> Ranker:
    """It learns from who met what and when, whatever the model."""
    from starcast.ranking import learner
    from starcast.training.device import hardware

    met = Records.of(trained).everyone()
    with hardware(run):
        ranker = learner.fit(met, run.seed) if old is None else learner.update(old, met, run.seed)
        run.report(Progress(1, 1, 1, None, "ranker"))
    return _finite(ranker)


def update_ranker(old: Trained, new: Trained, ranker: Ranker, run: Run) -> Ranker:
    if new.origin is not old.origin:
        return fit_ranker(new, run)
    if new.predictor is old.predictor and new.extras.events is old.extras.events:
        return ranker
    return fit_ranker(new, run, ranker)


def _begin(model: Model, ratings: Ratings, run: Run, device: str) -> None:
    """Workers, and a run that is resumed, must all have the same job."""
    if run.team.size == 1 and not run.checkpoint.folder:
        return
    job = {
        "data": ratings.checksum(),
        "settings": str(model),
        "seed": int(run.seed),
        "release": version("starcast"),
    }
    jobs = run.team.heard(own := job | {"device": device})
    if changed := [name for name in own if any(other[name] != own[name] for other in jobs)]:
        raise StarcastError(
            f"The workers differ in their {' and '.join(changed)}. Give each of them the same."
        )
    if run.checkpoint.folder:
        run.checkpoint.folder.begin(job)


def _same_bookkeeping(old: Trained, merged: TrainingData) -> bool:
    """Whether the tombstones and trusted times are unchanged. No weight depends on them."""
    assert merged.dataset
    before, after = old.dataset.ratings, merged.dataset.ratings
    return (
        merged.tombstones is old.tombstones
        and np.array_equal(merged.premature, old.premature)
        and (after is before or np.array_equal(after.trusted_times(), before.trusted_times()))
    )


def _fresh(old: Trained, dataset: Interactions, extras: Extras) -> float:
    """The share of rows that are new: ratings, events and attributes alike."""
    sizes = [
        len(d.ratings) + sum(map(len, e.tables().values()))
        for d, e in ((old.dataset, old.used), (dataset, extras))
    ]
    before = replace(old.dataset.ratings, n_items=len(dataset.items))
    changed = int(before.lacks(dataset.ratings).sum()) + len(before) - len(dataset.ratings)
    return max(abs(sizes[1] - sizes[0]) + changed, 1) / sizes[1]


def _outgrown(old: Trained, dataset: Interactions, extras: Extras) -> bool:
    """Whether there are far more ratings, new levels, or a new kind of input."""
    return (
        len(dataset.ratings) > MOST_GROWTH * old.origin.ratings
        or not old.levels.can_express(dataset.ratings)
        or extras.kinds() != old.used.kinds()
    )


def kept(model: Model, extras: Extras) -> Extras:
    """Whatever the model, events shape its lists, and item attributes filter them."""
    if unused := [INPUTS[name] for name in extras.evidence() if name not in model.uses]:
        listing = " Lists can still use them." * (unused != [INPUTS["users"]])
        message = (
            f"{model.name} cannot use {' or '.join(unused)} to predict ratings; "
            f"blend, bayes and cf-nsvade can.{listing}"
        )
        warnings.warn(message, StarcastWarning, stacklevel=4)
    return extras if "users" in model.uses else replace(extras, users=None)


def _finite(predictor: Weighted) -> Weighted:
    if not all(np.isfinite(array).all() for array in predictor.arrays().values()):
        raise diverged()
    return predictor


def _calibrators(
    ratings: Ratings, validation: Mask, prediction: Prediction
) -> tuple[Calibrator, Calibrator]:
    """The model's and the fallback's, from what each made of the validation ratings unseen."""
    levels, held_out = Levels.of(ratings), ratings[validation]
    seen = replace(ratings, times=None)[~validation]
    habits = Habits.of(seen, levels)
    own = Calibrator.fit(levels, prediction, habits.at(held_out.users, held_out.items), held_out)

    # The fallback answers for strangers, so a third of the users pose as such, and of the items.
    some = held_out[np.arange(0, len(held_out), len(held_out) // FALLBACK_RATINGS + 1)]
    turns = np.arange(len(some))
    users = np.where(turns % 3 == 0, UNKNOWN, some.users)
    items = np.where(turns // 3 % 3 == 0, UNKNOWN, some.items)
    fallback = Bias().offsets(seen).with_unknown().predict(users, items)
    return own, Calibrator.fit(levels, fallback, habits.at(users, items), some, bend=False)
