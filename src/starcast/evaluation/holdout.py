"""Keeping the test ratings away from training."""

import warnings
from collections.abc import Iterator

import numpy as np
import polars as pl

from starcast.data.arrays import Floats
from starcast.data.interactions import Interactions
from starcast.errors import StarcastError, StarcastWarning
from starcast.recommender.audience import basis


def given_parts(
    dataset: Interactions, test: Interactions
) -> Iterator[tuple[Interactions, Interactions]]:
    shared = test.numbered(dataset.users, dataset.items).pair_codes()
    keep = ~np.isin(dataset.ratings.pair_codes(), shared)
    if not keep.any():
        raise StarcastError("Every rating is among the test ratings, so none is left to train on.")
    scale, tested = dataset.ratings.scale, test.ratings.scale
    if tested.low < scale.low or tested.high > scale.high:
        message = f"The test ratings run from {tested}, and the training ratings from {scale}."
        warnings.warn(message, StarcastWarning, stacklevel=3)
    yield dataset[keep], test


def futures(training: Interactions, test: Interactions) -> Floats:
    """The time from which each test user's ratings are tested; ∞ where some are in their past.

    A last entry is for other users.
    """
    ratings, starts = test.ratings, np.full(len(test.users) + 1, np.inf)
    if ratings.times is not None and (times := training.ratings.times) is not None:
        np.minimum.at(starts, ratings.users, ratings.times)
        theirs = test.users.numbers(training.users.text)[training.ratings.users]
        starts[theirs[times > starts[theirs]]] = np.inf
        if times.max() <= ratings.times.min():
            starts[:] = ratings.times.min()
    return starts


def unaware(
    events: pl.DataFrame | None, training: Interactions, test: Interactions
) -> pl.DataFrame | None:
    """The events that give no test rating away."""
    if events is None:
        return None
    users, items = test.users.numbers(events["user"]), test.items.numbers(events["item"])
    pairs = np.where(basis(users, items) == 0, users.astype(np.int64) * len(test.items) + items, -1)
    late = events["timestamp"].to_numpy() >= futures(training, test)[users]
    return events.filter(~late & ~np.isin(pairs, test.ratings.pair_codes()))
