"""The items' neighbours and their weights, for `neighbours.py`.

Neighbours have a high partial correlation in who rated what, which discounts all that the other
items explain. The weights are that correlation, its square, and its product with the covariance of
the two items' residuals.
"""

import math
from dataclasses import replace

import numpy as np
import torch

from starcast.data.arrays import Floats, Indices, slices
from starcast.data.ratings import Ratings
from starcast.kernels.cooccurrence import Sequences, cooccurrences
from starcast.kernels.linalg import ridge_inverse
from starcast.models.blend.neighbours import PAIR_CHUNK, ItemNeighbours, NeighbourResiduals

MAX_ITEMS = 4096  # the inverse takes time as the cube of this
MIN_RATINGS = 5  # of an item that has neighbours
MAX_RATINGS = 5_000_000  # past so many, a sample of the users is enough
PSEUDO_COUNT = 5  # ratings, added to each item's, so that a few shared ones make no neighbours
L2 = 2.0  # beside cosines, whose diagonal is 1
PRIOR_COVARIANCE, COVARIANCE_SHRINKAGE = 0.03, 100  # the shrinkage counts users who rated both


def item_neighbours(ratings: Ratings, residuals: Floats, k: int) -> ItemNeighbours | None:
    """From each rating's z-scored residual. None if too few items have been rated."""
    sample = np.arange(0, ratings.n_users, math.ceil(ratings.total_size() / MAX_RATINGS))
    ratings = replace(ratings, values=residuals).of_users(sample)
    counts = ratings.total_item_counts()
    head = (-counts).argsort(kind="stable")[: min(MAX_ITEMS, (counts >= MIN_RATINGS).sum())]
    if len(head) < 2:
        return None
    places = np.full(len(counts), len(head), np.int16)
    places[head] = np.arange(len(head))

    nearest = torch.from_numpy(_partial_correlations(ratings, head)).topk(min(k, len(head)))
    last_place = (0, 1), (0, 0)
    neighbours = np.pad(nearest.indices.numpy().astype(np.int16), last_place)
    correlations = np.pad(nearest.values.numpy().clip(min=0), last_place)
    items = ItemNeighbours(places, neighbours, correlations[:, None])
    covariances = _covariances(NeighbourResiduals.of(items, ratings, ratings.values), ratings)
    agreement = (correlations * (covariances + PRIOR_COVARIANCE)).clip(min=0)

    def scaled(weights: Floats) -> Floats:
        """So that their squares sum to 1 for a typical rating's item."""
        return weights / (
            np.average(np.square(weights[:-1]).sum(1), weights=counts[head]) ** 0.5 or 1
        )

    kinds = scaled(correlations), scaled(correlations) ** 2, scaled(agreement)
    return replace(items, weights=np.stack(kinds, axis=1, dtype=np.float32))


def _partial_correlations(ratings: Ratings, head: Indices) -> Floats:
    """Head × head, and −1 on the diagonal. Active users count for less."""
    user_weights = (ratings.user_counts + 1) ** -0.5
    user_weights /= ratings.mean_over_entries(user_weights)
    any_distance = np.ones(2 * ratings.user_counts.max() + 1)
    *_, cosines = cooccurrences(
        Sequences.of(ratings),
        user_weights,
        any_distance,
        np.ones(ratings.n_items),
        0,
        head,
        ratings.group,
    )
    scales = (cosines.diagonal() + PSEUDO_COUNT) ** -0.5
    cosines *= scales
    cosines *= scales[:, None]

    correlations = ridge_inverse(cosines, L2)
    scales = correlations.diagonal() ** -0.5
    correlations *= -scales
    correlations *= scales[:, None]
    return correlations


def _covariances(residuals: NeighbourResiduals, ratings: Ratings) -> Floats:
    """Places × k: the shrunk mean product of an item's residual and its neighbour's."""
    sums, counts = torch.zeros(2, *residuals.items.neighbours.shape, dtype=torch.float32)
    for chunk in slices(len(ratings), 8 * PAIR_CHUNK):
        places = residuals.places[chunk].astype(np.int64)
        others = torch.from_numpy(residuals.of_neighbours(ratings.users[chunk], places))
        own = torch.from_numpy(ratings.values[chunk, None])
        sums.index_add_(0, torch.from_numpy(places), others * own)
        counts.index_add_(0, torch.from_numpy(places), others.sign().abs())
    sums, counts = ratings.group.all_reduce(sums), ratings.group.all_reduce(counts)
    return (sums / (counts + COVARIANCE_SHRINKAGE)).numpy()
