"""Views and clicks: a table of user, item, weight and timestamp, which keeps its ids."""

import numpy as np
import polars as pl

from starcast.data.columns import EVENTS
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.ratings import Ratings, Scale
from starcast.data.sources import Source
from starcast.data.table import Table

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


def merged_events(older: pl.DataFrame, newer: pl.DataFrame) -> pl.DataFrame:
    """A row that both have counts once. A pair's rows without times may be running totals, so only
    those of one table count: the one where they weigh more."""
    nth = pl.int_range(pl.len()).over(older.columns)
    both = pl.concat([t.with_columns(nth=nth, is_new=t is newer) for t in (older, newer)])
    untimed = pl.col("timestamp").is_null()
    weight = pl.col("weight").fill_null(1) * untimed
    lead = pl.when("is_new").then(weight).otherwise(-weight).sum().over("user", "item")
    both = both.filter(~untimed | (pl.col("is_new") == (lead > 0)))
    return both.unique([*older.columns, "nth"], keep="first", maintain_order=True).select(
        older.columns
    )


def numbered_events(events: pl.DataFrame, users: Ids, items: Ids, apart: bool = False) -> Ratings:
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
        )
        .filter(pl.col("user") != UNKNOWN, pl.col("item") != UNKNOWN, pl.col("weight") > 0)
        .group_by("user", "item")
        .agg(pl.sum("weight"), pl.max("timestamp"))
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
    )
