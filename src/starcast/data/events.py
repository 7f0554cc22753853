"""Views and clicks: interactions with no rating. They keep their repeats, and their own ids."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, get_args

import numpy as np
import polars as pl

from starcast.data.arrays import Floats, Indices
from starcast.data.histories import Histories
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.matrix import find_runs
from starcast.errors import StarcastError, count, option, quote, unknown_name, warn

EventWeights = Literal["add", "replace"]

SCHEMA = {"user": pl.String, "item": pl.String, "weight": pl.Float64, "timestamp": pl.Float64}
MAX_STRENGTH = 3.0
IS_TIMED = pl.col("timestamp").is_not_null()


@dataclass(frozen=True, eq=False)
class Events:
    table: pl.DataFrame  # as in SCHEMA; a weight or a timestamp may be null

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, which: np.ndarray) -> Self:
        return type(self)(self.table.filter(which))

    @property
    def times(self) -> Floats:
        """NaN for an event that has none."""
        return self.table["timestamp"].to_numpy()

    def with_times(self, default: float) -> Self:
        return type(self)(self.table.with_columns(self.table["timestamp"].fill_null(default)))

    @cached_property
    def median_weight(self) -> float | None:
        """It stands in for a missing weight."""
        median: Any = self.table["weight"].median()
        return median

    def of_users(self, ids: pl.Series) -> Self:
        users, keys, order = self._index
        _, entries = find_runs(keys, users.numbers(ids))
        return type(self)(self.table[order[entries]])

    def merged(self, newer: Self, weights: EventWeights | None = None) -> Self:
        """A timed row that both have counts once. Rows without times merge as `weights` says."""
        if weights not in (None, *get_args(EventWeights)):
            raise unknown_name("way to merge weights", str(weights), get_args(EventWeights))
        if not self or not newer:
            return self or newer
        old, new = self.table, newer.table
        if weights != "add":
            shared = _untimed_totals(old, "old").join(_untimed_totals(new, "new"), ["user", "item"])
            if len(shared) and (weights or _evident_weights(old, new, shared)) == "replace":
                is_same = pl.col("old").is_close(pl.col("new"))
                old = _without_untimed(old, shared.filter(~is_same))
                new = _without_untimed(new, shared.filter(is_same))

        nth = pl.int_range(pl.len()).over(*SCHEMA).alias("nth")  # among a table's identical rows
        known = old.filter(IS_TIMED).with_columns(nth)
        added = new.with_columns(nth).join(
            known, [*SCHEMA, "nth"], "anti", nulls_equal=True, maintain_order="left"
        )
        return type(self)(pl.concat([old, added.drop("nth")])) if len(added) else self

    def totals(self, users: Ids, items: Ids, default_weight: float | None) -> Histories:
        """For each pair of known ids, its summed weights and its latest time, sorted by pair."""
        weights = self.table["weight"]
        if default_weight is not None:
            weights = weights.fill_null(default_weight)
        elif 0 < weights.null_count() < len(weights):
            users_median = pl.median("weight").over("user")
            weights = self.table.select(pl.col("weight").fill_null(users_median)).to_series()
        rows = Histories(
            users.numbers(self.table["user"]),
            items.numbers(self.table["item"]),
            weights.fill_null(1).to_numpy(),
            len(users),
            len(items),
            np.nan_to_num(self.times, nan=-np.inf),
        )
        rows = rows[(rows.users != UNKNOWN) & (rows.items != UNKNOWN) & (rows.values > 0)]
        assert rows.times is not None
        _, firsts, pairs = np.unique(rows.pair_codes(), return_index=True, return_inverse=True)
        latest = np.full(len(firsts), -np.inf)
        np.maximum.at(latest, pairs, rows.times)
        times = latest if np.isfinite(latest).any() else None
        sums = np.bincount(pairs, rows.values).astype(float)
        return replace(rows[firsts], values=sums, times=times)

    @cached_property
    def _index(self) -> tuple[Ids, Indices, Indices]:
        """The users; their numbers, sorted; and the row of each."""
        users, numbers = Ids.numbering(self.table["user"])
        order = numbers.argsort(kind="stable")
        return users, numbers[order], order


def strengths(totals: Histories, medians: Floats | float) -> Histories:
    """log₂(1 + total / median total), so that a usual pair has the strength 1."""
    values = np.log2(1 + totals.values / medians).clip(max=MAX_STRENGTH)
    return replace(totals, values=values.astype(np.float32))


def _untimed_totals(events: pl.DataFrame, name: str) -> pl.DataFrame:
    total = pl.col("weight").fill_null(1).sum().alias(name)
    return events.filter(~IS_TIMED).group_by("user", "item").agg(total)


def _evident_weights(old: pl.DataFrame, new: pl.DataFrame, shared: pl.DataFrame) -> EventWeights:
    """Running totals never fall, and a full export of them has all of the older pairs."""
    has_changed = ~shared["new"].is_close(shared["old"])
    has_fallen = has_changed & (shared["new"] < shared["old"])
    changed = count(has_changed.sum(), "pair")
    remedy = f"{option('event_weights')} chooses between add and replace."
    may_be_rerun = new.filter(~IS_TIMED).join(old, [*SCHEMA], "anti", nulls_equal=True).is_empty()
    if has_fallen.all() and not may_be_rerun:
        warn(
            f"Added the weights of {changed} to the model's, since running totals do not fall. "
            f"{remedy}"
        )
        return "add"
    if len(shared) == len(_untimed_totals(old, "old")) and not has_fallen.any():
        if has_changed.any():
            warn(f"Replaced the weights of {changed}, since the events are a full export. {remedy}")
        return "replace"
    user, item, old_total, new_total = shared.sort(has_fallen, "user", "item").row(0)
    raise StarcastError(
        f"The events have no times, so the weight {new_total:g} of user {quote(user)} and item "
        f"{quote(item)} could add to the model's {old_total:g} or replace it. Give "
        f"{option('event_weights', 'add')} for new events, or "
        f"{option('event_weights', 'replace')} for running totals."
    )


def _without_untimed(events: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
    untimed = pairs.select("user", "item", timestamp=pl.lit(None, pl.Float64))
    return events.join(untimed, untimed.columns, "anti", nulls_equal=True, maintain_order="left")
