"""An update runs few sweeps, so where a vector has hardly moved, the old average is kept."""

from dataclasses import replace

import numpy as np

from starcast.data.ratings import Floats
from starcast.models.bayes.predictor import Posterior, regressors


def merged(old: Posterior, new: Posterior) -> Posterior:
    """The old blocks are first turned to face as the new ones do, which changes no prediction."""
    users, items, aims = (
        old.users.copy(),
        old.items.copy(),
        new.items[: len(old.items), :, :-1].mean(1),
    )
    for block in range(items.shape[1]):
        left, _, right = np.linalg.svd(items[:, block, :-1].T @ aims)
        users[:, block, :-1] @= left @ right
        items[:, block, :-1] @= left @ right
    return replace(
        new, users=_moved(users, new.users, new.items), items=_moved(items, new.items, new.users)
    )


def _moved(old: Floats, new: Floats, partners: Floats) -> Floats:
    """Each row goes to its new mean, less the share of the move that may be sampling noise."""
    theirs = regressors(partners[:, 0])

    def size(moves: Floats) -> Floats:
        """Their mean square effect on a prediction."""
        return np.vecdot(np.tensordot(moves, theirs.T @ theirs, 1), moves)

    mean, blocks, n = new.mean(1, keepdims=True), new.shape[1], len(old)
    noise = size(new[:n] - mean[:n]).mean(1) / max(blocks - 1, 1)
    kept = (noise / size(mean[:n, 0] - old.mean(1)).clip(min=1e-12)).clip(max=0.8)
    moved = mean.repeat(blocks, axis=1)
    moved[:n] += kept[:, None, None] * (old - mean[:n])
    return moved
