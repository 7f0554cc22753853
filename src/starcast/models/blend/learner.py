"""Fits the members, and then the combiner to their forecasts of the validation ratings."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from starcast.data.arrays import Floats, Indices, Mask
from starcast.data.distributions import Prediction
from starcast.data.levels import Levels
from starcast.data.ratings import Ratings
from starcast.metrics import rmse
from starcast.models.base import Model
from starcast.models.bias import Bias
from starcast.models.blend import crossfit
from starcast.models.blend.combiner import Combiner, opinions, shape, terms
from starcast.models.blend.predictor import Blended
from starcast.models.blend.record import MOMENTS, Record
from starcast.models.resuming import train_or_resume
from starcast.models.shrinkage import correction
from starcast.training.run import Progress, Run

LEANING = 2.0  # the pull of the weights to the first member's alone, in units of the noise


def fit(
    models: list[Model], ratings: Ratings, validation: Mask, run: Run
) -> tuple[Blended, Prediction]:
    members, predictions = zip(
        *(
            train_or_resume(model, own, validation, part)
            for model, own, part in _parts(models, ratings, run)
        ),
        strict=True,
    )
    levels, seen, held_out = Levels.of(ratings), ratings[~validation], ratings[validation]
    pairs, actual = held_out.validation_pairs(), levels.standardise(held_out.values)
    say = (seen.user_counts[pairs[0]] > 0) & (seen.item_counts[pairs[1]] > 0)
    heard = opinions(levels, predictions, say)

    record = _record(seen, levels)
    combiner = Combiner(_beyond_luck(heard[:-1], actual, pairs[0]), {}, np.zeros(0), np.zeros(0))
    inputs = combiner.inputs(record, heard, *pairs)
    bells = terms(record, inputs[0], *pairs)
    weights, outputs = crossfit.fit(inputs, bells, held_out, levels, say, run)
    ranges = np.stack(
        [inputs.min(1, keepdims=True, initial=0), inputs.max(1, keepdims=True, initial=0)]
    )
    moments, errors = record.moments(pairs[0], pairs[2]), actual - inputs[0]
    credit = np.concatenate(
        [
            correction((outputs[0] * say * (moments == n))[None], errors, pairs[0])
            for n in range(len(MOMENTS))
        ]
    ).clip(0, 1)
    predicted = levels.mean + levels.std * (inputs[0] + say * credit[moments] * outputs[0])
    error = rmse(ratings.scale.clip(predicted), held_out.values) if len(held_out) else None
    run.report(Progress(1, 1, 1, error, "combiner"))
    del seen, record  # before the next record takes as much memory

    blended = Blended(
        list(members),
        replace(combiner, weights=weights, ranges=ranges, credit=credit),
        _record(ratings, levels),
        (ratings.user_counts > 0).astype(np.float32),
        levels.std * _merits(heard[:-1], actual),
    )
    return blended, Prediction(predicted, shape(outputs, bells))


def update(models: list[Model], old: Blended, ratings: Ratings, fresh: float, run: Run) -> Blended:
    members = [
        model.update(member, own, fresh, part)
        for member, (model, own, part) in zip(
            old.predictors(), _parts(models, ratings, run), strict=True
        )
    ]
    say = (ratings.user_counts > 0).astype(np.float32)
    return replace(old, members=list(members), record=_record(ratings, old.record.levels), say=say)


def _parts(models: list[Model], ratings: Ratings, run: Run) -> Iterator[tuple[Model, Ratings, Run]]:
    """Each member's ratings and run. Time is the first one's job."""
    for number, model in enumerate(models):
        yield model, model.supported(ratings), run.of_member(number, model.label)
        ratings = replace(ratings, times=None)


def _record(ratings: Ratings, levels: Levels) -> Record:
    return Record.of(ratings, levels, Bias().offsets(ratings))


def _stack(means: Floats, actual: Floats) -> Floats:
    """Weights that sum to 1, by least squares. None but the first member's can be negative."""
    from scipy.optimize import nnls  # slow to import, and an update does without it

    others = (means[1:] - means[0]).T
    matrix = np.vstack([others, LEANING * np.eye(len(means) - 1)])
    aims = np.pad(actual - means[0], (0, len(means) - 1))
    weights = nnls(matrix, aims)[0] if len(means) > 1 else np.zeros(0)
    return np.append(1 - weights.sum(), weights).astype(np.float32)


def _beyond_luck(means: Floats, actual: Floats, users: Indices) -> Floats:
    """`_stack`, drawn back to the first member as far as the others' gain may be chance."""
    weights, alone = _stack(means, actual), np.eye(len(means), dtype=np.float32)[0]
    (credit,) = correction(((weights - alone) @ means)[None], actual - means[0], users).clip(0, 1)
    return alone + np.float32(credit) * (weights - alone)


def _merits(means: Floats, actual: Floats) -> Floats:
    """Members × (the RMSE alone, how much the weighted sum's would rise without it)."""
    merits, together = np.zeros((len(means), 2)), _stack(means, actual) @ means
    for n in range(len(means)) if len(actual) else ():
        rest = np.delete(means, n, axis=0)
        without = _stack(rest, actual) @ rest if len(rest) else 0 * actual
        merits[n] = rmse(means[n], actual), rmse(without, actual) - rmse(together, actual)
    return merits
