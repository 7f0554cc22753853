"""Generated ratings of a given shape, with the long tails of real data."""

import numpy as np
import polars as pl


def ratings(n_users: int, n_items: int, n_ratings: int, seed: int = 0) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    activity, popularity = rng.lognormal(0, 1.1, n_users), rng.lognormal(0, 1.5, n_items)
    pairs = np.empty(0, np.int64)
    while missing := n_ratings - len(pairs):
        users = rng.choice(n_users, missing, p=activity / activity.sum())
        items = rng.choice(n_items, missing, p=popularity / popularity.sum())
        pairs = pl.Series(np.concatenate([pairs, users * n_items + items])).unique().to_numpy()
    users, items = np.divmod(np.sort(pairs), n_items)
    stars = 3.5 + rng.normal(0, 0.4, n_users)[users] + rng.normal(0, 0.4, n_items)[items]
    for strength in np.linspace(0.3, 0.05, 10):  # ten tastes, each weaker than the last
        stars += strength * rng.normal(size=n_users)[users] * rng.normal(size=n_items)[items]
    stars = (2 * rng.normal(stars, 0.75)).round().clip(1, 10) / 2
    return pl.DataFrame({"user": users, "item": items, "rating": stars})
