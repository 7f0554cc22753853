"""Holding out part of a log that has events alone. A basket is never divided."""

import numpy as np
import polars as pl

from starcast.data.arrays import Floats, Mask
from starcast.data.events import Events, ends_of_pairs
from starcast.data.interactions import Interactions
from starcast.data.matrix import UserItemMatrix
from starcast.errors import StarcastError

ORDER = pl.struct(pl.col("timestamp").fill_null(-np.inf), pl.col("position").fill_null(np.inf))


def is_ordered(events: Events) -> bool:
    return bool(events.table["timestamp"].count() or events.table["position"].count())


def shuffled_pairs(events: Events, rng: np.random.Generator) -> Floats:
    """For each event, its pair's place from 0 to 1 in a random order, so repeats stay together."""
    pairs = events.table.select(pl.struct("user", "item").rank("dense")).to_series().to_numpy() - 1
    n_pairs = int(pairs.max()) + 1
    return (rng.permutation(n_pairs)[pairs] + 0.5) / n_pairs


def latest_baskets(events: Events, share: float | None) -> Mask:
    """That share of each user's baskets, rounded down; or their last, if they have several."""
    if not is_ordered(events):
        raise StarcastError(
            "This split needs timestamps or positions. Add some, or split at random."
        )
    baskets = ORDER.rank("dense").over("user")
    table = events.table.with_columns(basket=baskets)
    n_baskets = pl.col("basket").max().over("user")
    n_held_out = (n_baskets > 1) if share is None else (n_baskets * share + 1e-9).floor()
    return table.select(pl.col("basket") > n_baskets - n_held_out).to_series().to_numpy()


def without_test_events(events: Events, test: Events) -> Events:
    """An item may well come again, so only the same pair at the same time or position goes.

    In a log with no order, that is every event of the pair.
    """
    keys = ["user", "item", *(x for x in ("timestamp", "position") if test.table[x].count())]
    if is_ordered(events) and not is_ordered(test):
        return events
    return Events(
        events.table.join(test.table, keys, "anti", nulls_equal=True, maintain_order="left")
    )


def with_event_ids(log: Interactions) -> Interactions:
    assert log.events is not None
    return log.extended(log.events.table["user"], log.events.table["item"])


def event_pairs(log: Interactions) -> UserItemMatrix:
    totals = log.event_totals()
    if totals is None:
        raise StarcastError("A part of this split has no events. Choose another.")
    return totals[ends_of_pairs(totals)]


def event_cutoffs(training: Interactions, test: Interactions) -> Floats:
    """Each user's first test event's time: NaN without one, and ∞ if it is in their past."""
    assert training.events and test.events
    if not is_ordered(training.events):
        return np.full(len(test.users), np.inf)
    if not is_ordered(test.events):  # as test events that are given apart may be
        return np.full(len(test.users), np.nan)
    keys = ["timestamp", "position"]
    firsts = test.events.table.sort(keys).group_by("user").first()
    lasts = training.events.table.sort(keys).group_by("user").last()
    both = firsts.join(lasts, "user", "left", suffix="_last")
    is_before = [(pl.col(key) < pl.col(f"{key}_last")).fill_null(False) for key in keys]
    is_past = is_before[0] | (
        pl.col("timestamp").eq_missing(pl.col("timestamp_last")) & is_before[1]
    )
    cutoffs = np.empty(len(test.users))
    times = both.select(pl.when(is_past).then(np.inf).otherwise("timestamp")).to_series()
    cutoffs[test.users.numbers(both["user"])] = times.to_numpy()
    return cutoffs
