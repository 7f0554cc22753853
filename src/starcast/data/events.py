"""Views and clicks: a table of user, item, weight and timestamp, which keeps its ids."""

import warnings
from typing import Literal, get_args

import numpy as np
import polars as pl

from starcast.data.arrays import Floats
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.ratings import NO_TIMES, Ratings, Scale, trusted
from starcast.errors import StarcastError, StarcastWarning, count, quote, unknown_name
from starcast.io.sources import Source
from starcast.io.tabular.columns import EVENTS
from starcast.io.tabular.table import Table

EventWeights = Literal["add", "replace"]

COLUMNS = ["user", "item", "weight", "timestamp"]
STRONGEST = 3.0  # an event of the median weight has the strength 1


def read_events(source: Source) -> pl.DataFrame:
    table = Table.read(source, EVENTS).with_time_last()
    if not table.header and len(table.places) == len(EVENTS.roles) and table.holds_times("weight"):
        table = table.with_roles("user", "item", "timestamp", "weight")
    return events_of(table)


def events_of(table: Table) -> pl.DataFrame:
    events = pl.DataFrame([table.ids(role).cast(pl.String) for role in ("user", "item")])
    weights = (
        table.numbers("weight")
        if "weight" in table.cells
        else pl.Series([None] * len(events), dtype=pl.Float64)
    )
    if "weight" in table.cells:
        table.refuse(weights < 0, "weight", "is below 0. A weight is a count or a duration")
    return events.with_columns(weight=weights, timestamp=table.optional_times())


def trusted_event_times(events: pl.DataFrame, premature: Floats) -> Floats:
    return trusted(events["timestamp"].to_numpy(), premature)


def merged_events(
    older: pl.DataFrame, newer: pl.DataFrame, weights: EventWeights | None = None
) -> pl.DataFrame:
    """A timed row that both have counts once. Rows without times are merged as `weights` says."""
    if weights not in (None, *get_args(EventWeights)):
        raise unknown_name("way to merge weights", str(weights), get_args(EventWeights))
    is_timed, pair = pl.col("timestamp").is_not_null(), ["user", "item"]
    old_totals, new_totals = (
        table.filter(~is_timed).group_by(pair).agg(pl.col("weight").fill_null(1).sum())
        for table in (older, newer)
    )
    shared = old_totals.join(new_totals, pair).rename({"weight": "old", "weight_right": "new"})
    if weights is None and len(shared):
        repeated = newer.filter(~is_timed).join(older, COLUMNS, "semi", nulls_equal=True)
        may_be_rerun = len(repeated) == len(newer.filter(~is_timed))
        weights = _evident_weights(shared, len(old_totals), may_be_rerun)
    if weights == "replace":
        is_same = pl.col("old").is_close(pl.col("new"))
        older = _without_untimed(older, shared.filter(~is_same))
        newer = _without_untimed(newer, shared.filter(is_same))

    nth = pl.int_range(pl.len()).over(COLUMNS).alias("nth")  # of a table's identical rows
    known = older.filter(is_timed).with_columns(nth)
    unknown = newer.with_columns(nth).join(
        known, [*COLUMNS, "nth"], "anti", nulls_equal=True, maintain_order="left"
    )
    return pl.concat([older, unknown.drop("nth")]) if len(unknown) else older


def _evident_weights(shared: pl.DataFrame, n_older: int, may_be_rerun: bool) -> EventWeights:
    """Running totals never fall, and a full export of them has all of the older pairs."""
    has_changed = ~shared["new"].is_close(shared["old"])
    has_fallen = has_changed & (shared["new"] < shared["old"])
    changed = count(has_changed.sum(), "pair")
    if has_fallen.all() and not may_be_rerun:
        _say(f"Added the weights of {changed} to the model's, since running totals do not fall.")
        return "add"
    if len(shared) == n_older and not has_fallen.any():
        if has_changed.any():
            _say(f"Replaced the weights of {changed}, since the events are a full export.")
        return "replace"
    user, item, old, new = shared.sort(has_fallen, "user", "item").row(0)
    raise StarcastError(
        f"The events have no times, so the weight {new:g} of user {quote(user)} and item "
        f"{quote(item)} could add to the model's {old:g} or replace it. Give --event-weights add "
        "for new events, or --event-weights replace for running totals."
    )


def _say(outcome: str) -> None:
    message = f"{outcome} --event-weights chooses between add and replace."
    warnings.warn(message, StarcastWarning, stacklevel=8)


def _without_untimed(events: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
    untimed = pairs.select("user", "item", timestamp=pl.lit(None, pl.Float64))
    return events.join(untimed, untimed.columns, "anti", nulls_equal=True, maintain_order="left")


def numbered_events(
    events: pl.DataFrame, users: Ids, items: Ids, apart: bool = False, premature: Floats = NO_TIMES
) -> Ratings:
    """For each pair of known ids, a strength from its summed weights, and its latest time or −∞.

    Strengths are relative to the whole table's or, `apart`, to the user's own.
    """

    def usual(weights: pl.Expr) -> pl.Expr:
        return weights.median().over("user") if apart else weights.median()

    numbers = users.numbers(events["user"]), items.numbers(events["item"])
    pairs = (
        events.with_columns(
            pl.col("weight").fill_null(usual(pl.col("weight"))).fill_null(1),
            user=numbers[0],
            item=numbers[1],
            trusted=trusted_event_times(events, premature),
        )
        .filter(pl.col("user") != UNKNOWN, pl.col("item") != UNKNOWN, pl.col("weight") > 0)
        .group_by("user", "item")
        .agg(pl.sum("weight"), pl.max("timestamp", "trusted"))
        .sort("user", "item")
    )
    shares, times = (
        pairs.select(pl.col("weight") / usual(pl.col("weight")))["weight"],
        pairs["timestamp"],
    )
    return Ratings(
        pairs["user"].to_numpy(writable=True),
        pairs["item"].to_numpy(writable=True),
        np.log2(1 + shares.to_numpy()).clip(max=STRONGEST).astype(np.float32),
        len(users),
        len(items),
        Scale(0, STRONGEST),
        times.fill_null(-np.inf).to_numpy() if times.count() else None,
        trusted=pairs["trusted"].to_numpy() if len(premature) else None,
    )
