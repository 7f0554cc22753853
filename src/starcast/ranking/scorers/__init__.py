"""The item scorers, each in a file of its own, and what they share in counting."""

import numpy as np

from starcast.data.arrays import Floats, Indices
from starcast.data.histories import Histories
lazy from starcast.kernels.cooccurrence import Sequences, cooccurrences

SMOOTHING = 5  # interactions that are added to each user's and item's count
LARGE_CATALOGUE = 80_000  # items
ITEMS_PER_USER, MIN_NEIGHBOURS = 4, 32  # with more items for each user, the neighbours fall
DESCENT_SWEEPS = 200
NO_ITEMS = np.zeros(0, np.int64)


def size_for(usual: int, n_items: int) -> int:
    """Neighbours or factors for each item: fewer in a large catalogue, down to a quarter."""
    return int(usual * np.clip(LARGE_CATALOGUE / n_items, 1 / 4, 1))


def neighbours_for(usual: int, histories: Histories) -> int:
    """Fewer also where items far outnumber users: all but an item's nearest are so by chance."""
    supported = usual * ITEMS_PER_USER * histories.total_users() // histories.n_items
    return min(size_for(usual, histories.n_items), max(supported, MIN_NEIGHBOURS))


def nonnegative_regression(gram: Floats, moments: Floats, ridge: float) -> Floats:
    """The coefficients, from XᵀX and Xᵀy. `ridge` is a share of the mean of the diagonal.

    It is coordinate descent, which for so few takes less time than importing SciPy's solver.
    """
    gram = gram + (ridge * gram.diagonal().mean() + 1e-12) * np.eye(len(gram))
    coefficients = np.zeros(len(gram))
    for _ in range(DESCENT_SWEEPS):
        for at, row in enumerate(gram):
            step = (moments[at] - row @ coefficients) / row[at]
            coefficients[at] = max(coefficients[at] + step, 0)
    return coefficients


def user_weights(histories: Histories) -> Floats:
    """1 / √(a user's interactions), with a mean of 1 over the interactions."""
    weights = (histories.user_counts + SMOOTHING) ** -0.5
    return weights / histories.mean_over_entries(weights)


def cooccurrence(
    histories: Histories, k: int = 0, alpha: float = 0.0, head: Indices = NO_ITEMS
) -> tuple[Indices, Floats, Floats]:
    """Parts of C = Xᵀ U X, where X is binary and U holds the `user_weights`.

    Returns each item's `k` neighbours by C[item, other] / count[other]^alpha, those values, and all
    of C among the `head` items. One pass gives both, so EASE and item-kNN can share it.
    """
    item_scales = (histories.total_item_counts() + SMOOTHING).astype(np.float32) ** -alpha
    any_distance = np.ones(2 * histories.user_counts.max() + 1)
    weights = user_weights(histories), any_distance, item_scales
    return cooccurrences(Sequences.of(histories), *weights, k, head, histories.group)
