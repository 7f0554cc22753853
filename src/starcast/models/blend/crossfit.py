"""Trains the combiner's networks: one for each fold of the users, on the other folds' ratings.

Their mean answers. What each makes of its own fold is unseen, so that picks the epoch to keep, and
goes to the calibrator.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from starcast.data.arrays import Arrays, Floats, Mask
from starcast.data.levels import Levels
from starcast.data.random import seeded_rng
from starcast.data.ratings import Ratings
from starcast.models.blend.combiner import N_GATES, network, shape
from starcast.training.device import hardware
from starcast.training.run import Run

FOLDS = 4
WIDTHS = 32, 16
ROUNDS, STEPS, BATCH = 10, 60, 1024
RATE, DECAY = 0.003, 1.0
SHAPE_WEIGHT = 0.5  # of the log loss, beside the squared error
USUAL_USER = 100  # ratings; a user with more counts as if with fewer, or few would rule the fit


def fit(
    inputs: Floats, terms: Floats, held_out: Ratings, levels: Levels, say: Mask, run: Run
) -> tuple[Arrays, Floats]:
    """The networks' weights, and their outputs for the ratings that each did not learn from."""
    rng, n = seeded_rng(run.seed, "combiner"), len(held_out)
    folds = rng.permutation(held_out.n_users)[held_out.users] % FOLDS
    sizes, weights = (len(inputs), *WIDTHS, 1 + N_GATES + len(levels)), {}
    for name, (before, after) in zip(("first", "second", "last"), pairwise(sizes), strict=True):
        start = rng.normal(0, (name != "last") / before**0.5, (FOLDS, after, before))
        weights[name] = torch.tensor(start, dtype=torch.float32, requires_grad=True)
        weights[f"{name}_bias"] = torch.zeros(FOLDS, after, 1, requires_grad=True)
    weights["direct"] = torch.zeros(FOLDS, sizes[-1], sizes[0], requires_grad=True)
    errors = levels.standardise(held_out.values) - inputs[0]
    x, bells, aims, given, heard = map(
        torch.from_numpy,
        (
            inputs.T.copy(),
            terms.transpose(2, 0, 1).copy(),
            errors,
            levels.nearest(held_out.values).astype(np.int64),
            say,
        ),
    )
    worth = torch.tensor(1 / (1 + held_out.user_counts[held_out.users] / USUAL_USER)).float()

    def loss(outputs: Tensor, at: Tensor) -> Tensor:
        logits = shape(outputs, bells[at].movedim(-3, -1))
        surprise = torch.nn.functional.cross_entropy(logits, given[at], reduction="none")
        squares = (aims[at] - heard[at] * outputs[:, 0]).square()
        return (worth[at] * (squares + SHAPE_WEIGHT * surprise)).mean()

    @torch.no_grad()
    def unseen() -> Tensor:
        outputs = torch.empty(sizes[-1], n)
        for fold in range(FOLDS):
            own = torch.from_numpy(folds == fold)
            outputs[:, own] = network({k: w[fold] for k, w in weights.items()}, x[own].T)
        return outputs

    def kept() -> tuple[float, Arrays, Floats]:
        outputs, arrays = unseen(), {k: w.detach().numpy().copy() for k, w in weights.items()}
        return loss(outputs[None], torch.arange(n)[None]).item(), arrays, outputs.numpy()

    pools = [np.flatnonzero(folds != fold) for fold in range(FOLDS)]
    with hardware(run):
        best = kept()
        if min(map(len, pools)):
            adam = torch.optim.AdamW(weights.values(), RATE, weight_decay=DECAY, fused=True)
            steps = min(STEPS, n // 600 + 1)
            for step, pace in enumerate(np.linspace(1, 0, ROUNDS * steps, endpoint=False), start=1):
                at = torch.from_numpy(np.array([rng.choice(pool, BATCH) for pool in pools]))
                adam.param_groups[0]["lr"] = RATE * pace
                adam.zero_grad()
                loss(network(weights, x[at].mT), at).backward()
                adam.step()
                if step % steps == 0:
                    best = min(best, kept(), key=lambda state: state[0])
    return best[1:]
