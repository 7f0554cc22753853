"""Each user's best unrated items."""

import numpy as np

from starcast.data.ratings import Floats, Indices, Ratings

LEAST_PRIOR = 10  # ratings


def evidence(ratings: Ratings) -> Floats:
    """How far each item's predictions can be believed: a half, at a quarter of the mean count."""
    prior = max(len(ratings) / ratings.n_items / 4, LEAST_PRIOR)
    return (ratings.item_counts / (ratings.item_counts + prior)).astype(np.float32)


def shrunk(predictions: Floats, evidence: Floats) -> Floats:
    """Predictions, a row per user, pulled to a poor one for that user where evidence is thin."""
    poor = predictions.mean(axis=1, keepdims=True) - predictions.std(axis=1, keepdims=True)
    return poor + (predictions - poor) * evidence


def best(scores: Floats, rated: Ratings, n: int) -> tuple[Indices, Indices, Indices]:
    """The row, rank and item of each row's `n` highest scores, leaving out what `rated` holds."""
    costs = -scores
    costs[rated.users, rated.items] = np.inf
    n = min(n, costs.shape[1])
    items = np.sort(np.argpartition(costs, n - 1, axis=1)[:, :n], axis=1)
    order = np.take_along_axis(costs, items, axis=1).argsort(axis=1, kind="stable")
    items = np.take_along_axis(items, order, axis=1)
    rows, places = np.nonzero(np.take_along_axis(costs, items, axis=1) < np.inf)
    return rows, places + 1, items[rows, places]
