"""From scores to lists. Scores are users × items, and −∞ bars an item."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from starcast.data.arrays import Floats, Indices
from starcast.data.ratings import Ratings

LEAST_PRIOR = 10  # ratings
AVERSION = 5.0  # at full variety, a twin of a listed item has its score divided by e to this power


def evidence(ratings: Ratings) -> Floats:
    """How far each item's predictions can be believed: a half, at a quarter of the mean count."""
    prior = max(len(ratings) / ratings.n_items / 4, LEAST_PRIOR)
    return (ratings.item_counts / (ratings.item_counts + prior)).astype(np.float32)


def shrunk(predictions: Floats, evidence: Floats) -> Floats:
    """Predictions, a row per user, pulled to a poor one for that user where evidence is thin."""
    poor = predictions.mean(axis=1, keepdims=True) - predictions.std(axis=1, keepdims=True)
    return poor + (predictions - poor) * evidence


def highest(scores: Floats, n: int) -> Indices:
    """The places of each row's `n` highest scores, in the order of the places."""
    n = min(n, scores.shape[1])
    return np.sort(np.argpartition(scores, -n, axis=1)[:, -n:], axis=1)


def ordered(scores: Floats, n: int) -> Indices:
    """The same, the highest first."""
    places = highest(scores, n)
    return along(places, (-along(scores, places)).argsort(axis=1, kind="stable"))


def varied(worth: Floats, directions: Floats, n: int, variety: float) -> Indices:
    """Like `ordered`, where each pick marks down its like (Carbonell and Goldstein, 1998).

    `directions` has a vector of length 1 for each cell of `worth`.
    """
    rows, worth = np.arange(len(worth)), worth.clip(min=-1e30)  # a barred item before a picked one
    picks, likeness = np.empty((len(rows), min(n, worth.shape[1])), int), np.zeros_like(worth)
    for pick in picks.T:
        pick[:] = (worth - AVERSION * variety * likeness).argmax(1)
        worth[rows, pick] = -np.inf
        likeness = np.maximum(likeness, np.vecdot(directions, directions[rows, pick, None]))
    return picks


def along(values: NDArray[Any], places: Indices) -> NDArray[Any]:
    """Each row's values at that row's places."""
    return values[np.arange(len(values))[:, None], places]
