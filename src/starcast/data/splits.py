"""Ways to hold ratings out."""

import numpy as np

from starcast.data.arrays import Floats, Indices, Mask
from starcast.data.random import seeded_rng
from starcast.data.ratings import Ratings

VALIDATION_SHARE = 0.1
FUTURE_SHARE = 0.2  # of the validation ratings, for each of the two kinds that lie in the future


def validation_cut(ratings: Ratings, seed: int, max_size: int = 30_000) -> Mask:
    """The validation ratings: random ones and, with times, two kinds that real queries are about.

    Those are the latest ratings of some users, and the newest of all by users who came back.
    They are the same for any number of workers.
    """
    group, n_ratings = ratings.group, ratings.total_size()
    size = min(int(VALIDATION_SHARE * n_ratings), max_size)
    n_future = int(FUTURE_SHARE * size)
    if ratings.times is None or not n_future:
        return random_cut(ratings, size, seed)
    rng, times = seeded_rng(seed, "future"), ratings.times
    own, n_users = group.place(ratings.n_users)
    is_chosen = rng.random(n_users)[own] < n_future / (VALIDATION_SHARE * n_ratings)
    chosen = np.flatnonzero(is_chosen[ratings.users])
    own, n_chosen = group.place(len(chosen))
    tie_breaks = rng.permutation(n_chosen)[own]
    is_future = np.zeros(len(ratings), bool)
    is_future[chosen] = latest_cut(ratings[chosen], times[chosen], VALIDATION_SHARE, tie_breaks)

    newest = _highest(group.concatenate(_highest(times, n_future + 1)), n_future + 1)
    is_newest = times > newest.min()
    has_rated_before = ratings.user_counts > ratings[is_newest].user_counts
    is_future |= is_newest & has_rated_before[ratings.users]
    return is_future | random_cut(ratings, max(size - group.sum(int(is_future.sum())), 0), seed)


def _highest(values: Floats, n: int) -> Floats:
    return np.partition(values, -n)[-n:] if len(values) > n else values


def random_cut(ratings: Ratings, size: int, seed: int) -> Mask:
    chosen = seeded_rng(seed, "validation").choice(ratings.total_size(), size, replace=False)
    _, own = ratings.group.own(chosen, len(ratings))
    held_out = np.zeros(len(ratings), bool)
    held_out[own] = True
    return held_out


def latest_cut(ratings: Ratings, times: Floats, share: float | None, tie_breaks: Indices) -> Mask:
    """The last share of each user's ratings, rounded down; or their last, if they have several."""
    order = np.lexsort((tie_breaks, times, ratings.users))
    counts = ratings.user_counts
    first_held_out = counts.cumsum() - (
        counts > 1 if share is None else (counts * share + 1e-9).astype(int)
    )
    held_out = np.empty(len(ratings), bool)
    held_out[order] = np.arange(len(ratings)) >= first_held_out.repeat(counts)
    return held_out
