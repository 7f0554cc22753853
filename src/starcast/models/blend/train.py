"""Fits the members, and then the combiner to their predictions of the validation ratings."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
lazy from scipy.optimize import nnls

from starcast.data.arrays import Arrays, Floats, Indices, Mask
from starcast.data.distributions import Prediction
from starcast.data.levels import Levels
from starcast.data.random import seeded_rng
from starcast.data.ratings import Ratings
from starcast.data.vectors import quantised
from starcast.metrics import rmse
from starcast.models.blend.features import StackingFeatures, phases
from starcast.models.blend.model import (
    N_TERMS,
    Blend,
    Blended,
    blend_logits,
    member_means,
    network,
    network_inputs,
)
from starcast.models.blend.neighbours import NeighbourResiduals
from starcast.models.blend.similarity import item_neighbours
from starcast.models.blend.timeline import PHASES
from starcast.models.calibration import shrunk_regression
from starcast.models.resuming import train_or_resume, updated
from starcast.resources import release_memory
from starcast.training.device import hardware
from starcast.training.optim import Adam, Trainable
from starcast.training.run import Progress, Run

WEIGHT_PENALTY = 2.0  # draws the member weights to the first member alone, in units of the noise
FOLDS = 4
HIDDEN = 32, 16
EPOCHS = 10
MAX_STEPS = 60  # in an epoch
BATCH_SIZE = 1024
LEARNING_RATE = 0.003
WEIGHT_DECAY = 1.0
LOG_LOSS_WEIGHT = 0.5  # beside the squared error
HEAVY_USER = 100  # ratings, at which each counts half, or a few users would rule the fit


def train(blend: Blend, ratings: Ratings, validation: Mask, run: Run) -> tuple[Blended, Prediction]:
    predictors, predictions = [], []
    inputs = blend.member_ratings(ratings, blend.timed_member)
    for n, model in enumerate(blend.models()):
        member_run = run.of_part(model.label, f"member-{n}")
        member_run = replace(member_run, wants_residuals=n == 0 and bool(blend.neighbours))
        predictor, prediction = train_or_resume(model, inputs[n], validation, member_run)
        predictors.append(predictor)
        predictions.append(prediction)

    # Each worker describes its own validation ratings, and all fit the combiner to all of those.
    levels, gathered = Levels.of(ratings), partial(ratings.group.concatenate, axis=-1)
    training, own = ratings[~validation], ratings[validation]
    held_out, (mine, _) = own.of_group(), ratings.group.place(len(own))
    users, items, times = own.validation_pairs()
    actual = levels.standardise(held_out.values)
    gates = (training.user_counts[users] > 0) & (training.total_item_counts()[items] > 0)
    members = gathered(member_means(levels, predictions, blend.timed_member, gates))
    member_weights = _shrunk_weights(members[:-1], actual, held_out.users)
    blended = member_weights @ members[:-1]

    features = StackingFeatures.of(training, levels, blend.time_windows, run)
    with hardware(run):
        neighbours = _neighbours(blend, training, predictions[0].residuals, levels)
    release_memory()
    of_neighbours, slopes = [], None
    if neighbours:
        of_neighbours = [gathered(neighbours.at(users, items))]
        residual_means, _ = np.split(of_neighbours[0], 2)
        slopes = shrunk_regression(residual_means, actual - blended, held_out.users)
        slopes = slopes.astype(np.float32)
    timeline = features.timeline(users, times)
    of_pairs = gathered(features.at(users, items, timeline, blended[mine]))
    x = network_inputs(blended, members, of_pairs, *of_neighbours)
    terms = gathered(features.logit_terms(users, items, timeline, blended[mine]))
    pair_phases, gates = gathered(phases(timeline, len(users))), gathered(gates)
    del training, features, timeline  # before the next features take as much memory
    release_memory()
    with hardware(run):
        weights, outputs = _cross_fit(x, terms, gates, held_out, levels, run.seed)

    corrections = gates * outputs[0]
    shrinkage = np.array(
        [
            _shrinkage(corrections * (pair_phases == n), actual - blended, held_out.users)
            for n in range(len(PHASES))
        ]
    )
    means = levels.mean + levels.std * (blended + shrinkage[pair_phases] * corrections)
    error = rmse(ratings.scale.clip(means), held_out.values) if len(held_out) else None
    run.report(Progress(1, 1, 1, error, "combiner"))

    fitted = Blended(
        members=predictors,
        timed_member=blend.timed_member,
        member_weights=member_weights,
        weights=weights,
        input_ranges=np.stack([x.min(1, initial=0), x.max(1, initial=0)])[..., None],
        shrinkage=shrinkage,
        features=StackingFeatures.of(ratings, levels, blend.time_windows, run),
        neighbours=neighbours,
        neighbour_slopes=slopes,
        user_gates=(ratings.user_counts > 0).astype(np.float32),
        ablation=levels.std * _ablation(members[:-1], actual),
    )
    fitted = fitted.with_members(predictors, fitted.features, inputs[0], fitted.user_gates)
    return fitted, Prediction(means[mine], blend_logits(outputs, terms)[:, mine])


def update(blend: Blend, old: Blended, ratings: Ratings, new_share: float, run: Run) -> Blended:
    """Update the members and the features, and keep the combiner."""
    inputs = blend.member_ratings(ratings, old.timed_member)
    members = [
        updated(
            model, old.members[n], inputs[n], new_share, run.of_part(model.label, f"member-{n}")
        )
        for n, model in enumerate(blend.models())
    ]
    features = StackingFeatures.of(ratings, old.features.levels, blend.time_windows, run)
    user_gates = (ratings.user_counts > 0).astype(np.float32)
    return old.with_members(members, features, inputs[0], user_gates)


def _neighbours(
    blend: Blend, training: Ratings, residuals: Floats | None, levels: Levels
) -> NeighbourResiduals | None:
    if residuals is None or not blend.neighbours:
        return None
    residuals = residuals / levels.std
    items = item_neighbours(training, residuals, blend.neighbours)
    return NeighbourResiduals.of(quantised(items), training, residuals) if items else None


def _weights(means: Floats, actual: Floats) -> Floats:
    """Member weights that sum to 1, by least squares. None but the first can be negative."""
    n_others = len(means) - 1
    matrix = np.vstack([(means[1:] - means[0]).T, WEIGHT_PENALTY * np.eye(n_others)])
    targets = np.pad(actual - means[0], (0, n_others))
    weights = nnls(matrix, targets)[0] if n_others else np.zeros(0)
    return np.append(1 - weights.sum(), weights).astype(np.float32)


def _shrunk_weights(means: Floats, actual: Floats, users: Indices) -> Floats:
    """`_weights`, drawn back to the first member alone as far as their gain may be chance."""
    first_alone = np.eye(len(means), dtype=np.float32)[0]
    change = _weights(means, actual) - first_alone
    return first_alone + np.float32(_shrinkage(change @ means, actual - means[0], users)) * change


def _shrinkage(corrections: Floats, errors: Floats, users: Indices) -> float:
    """The share of the corrections, from 0 to 1, that the errors bear out."""
    return shrunk_regression(corrections[None], errors, users).clip(0, 1).item()


def _ablation(means: Floats, actual: Floats) -> Floats:
    """Members × (the RMSE alone, how much the weighted sum's would rise without it)."""
    scores = np.zeros((len(means), 2))
    if not len(actual):
        return scores
    together = rmse(_weights(means, actual) @ means, actual)
    for n in range(len(means)):
        rest = np.delete(means, n, axis=0)
        without = _weights(rest, actual) @ rest if len(rest) else np.zeros_like(actual)
        scores[n] = rmse(means[n], actual), rmse(without, actual) - together
    return scores


def _cross_fit(
    inputs: Floats, terms: Floats, gates: Mask, held_out: Ratings, levels: Levels, seed: int
) -> tuple[Arrays, Floats]:
    """Train a network for each fold of the users, on the other folds' ratings.

    Returns the weights and the out-of-fold outputs, at the epoch where those were best.
    """
    rng = seeded_rng(seed, "combiner")
    folds = rng.permutation(held_out.n_users)[held_out.users] % FOLDS
    n_outputs = 1 + N_TERMS + len(levels)
    weights = _initial_weights(len(inputs), n_outputs, rng)
    # With the ratings first, so that a batch picks whole rows.
    x = torch.from_numpy(inputs.T.copy())
    logit_terms = torch.from_numpy(terms.transpose(2, 0, 1).copy())
    errors = torch.from_numpy(levels.standardise(held_out.values) - inputs[0])
    given_levels = torch.from_numpy(levels.nearest(held_out.values)).long()
    is_corrected = torch.from_numpy(gates)
    importance = torch.tensor(1 / (1 + held_out.user_counts[held_out.users] / HEAVY_USER)).float()

    def loss(outputs: Tensor, batch: Tensor) -> Tensor:
        logits = blend_logits(outputs, logit_terms[batch].movedim(-3, -1))
        log_loss = torch.nn.functional.cross_entropy(logits, given_levels[batch], reduction="none")
        squares = (errors[batch] - is_corrected[batch] * outputs[:, 0]).square()
        return (importance[batch] * (squares + LOG_LOSS_WEIGHT * log_loss)).mean()

    @torch.no_grad()
    def evaluate() -> tuple[float, Arrays, Floats]:
        outputs = torch.empty(n_outputs, len(x))
        for fold in range(FOLDS):
            own = torch.from_numpy(folds == fold)
            outputs[:, own] = network({name: w[fold] for name, w in weights.items()}, x[own].T)
        copies = {name: weight.numpy(force=True).copy() for name, weight in weights.items()}
        return loss(outputs[None], torch.arange(len(x))[None]).item(), copies, outputs.numpy()

    best = evaluate()
    pools = [np.flatnonzero(folds != fold) for fold in range(FOLDS)]
    if all(len(pool) for pool in pools):
        adam = Adam((Trainable(weight, 1.0) for weight in weights.values()), lean=False)
        steps = min(MAX_STEPS, len(x) // 600 + 1)
        rates = LEARNING_RATE * np.linspace(1, 0, EPOCHS * steps, endpoint=False)
        for epoch_rates in rates.reshape(EPOCHS, steps):
            for rate in epoch_rates:
                batch = torch.from_numpy(np.array([rng.choice(pool, BATCH_SIZE) for pool in pools]))
                loss(network(weights, x[batch].mT), batch).backward()
                for weight in weights.values():  # decoupled, as in AdamW
                    weight.detach().mul_(1 - rate * WEIGHT_DECAY)
                adam.step(rate)
            best = min(best, evaluate(), key=lambda result: result[0])
    return best[1:]


def _initial_weights(n_inputs: int, n_outputs: int, rng: np.random.Generator) -> dict[str, Tensor]:
    """The outputs start at 0, so that an untrained network corrects nothing."""
    weights = {}
    shapes = pairwise((n_inputs, *HIDDEN, n_outputs))
    for name, (before, after) in zip(("first", "second", "last"), shapes, strict=True):
        std = 0 if name == "last" else 1 / before**0.5
        weights[name] = torch.from_numpy(rng.normal(0, std, (FOLDS, after, before))).float()
        weights[f"{name}_bias"] = torch.zeros(FOLDS, after, 1)
    weights["skip"] = torch.zeros(FOLDS, n_outputs, n_inputs)
    return {name: weight.requires_grad_() for name, weight in weights.items()}
