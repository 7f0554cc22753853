"""Views, plays and purchases: they have no rating, and keep their repeats and their own ids."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self, get_args

import numpy as np
import polars as pl

from starcast.data.arrays import Floats, Indices, Mask
from starcast.data.histories import Histories
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.matrix import ABSENT, UserItemMatrix, find_runs
from starcast.errors import StarcastError, count, option, quote, unknown_name, warn

EventWeights = Literal["add", "replace"]

SCHEMA = {
    "user": pl.String,
    "item": pl.String,
    "weight": pl.Float64,
    "timestamp": pl.Float64,
    "position": pl.Float64,  # orders events that have no timestamp, or the same one
    "type": pl.String,
}
KEYS = ["user", "item", "type"]  # by which events without times are totalled
MAX_STRENGTH = 3.0
DISMISS = "dismiss"  # the type of an event that keeps an item off its user's lists
IS_TIMED = pl.col("timestamp").is_not_null() | pl.col("position").is_not_null()


class EventStatistics(NamedTuple):
    """What a query needs to know of all the events that a model was trained on."""

    types: Ids
    median_weight: float | None  # it stands in for a missing weight
    median_total: float | None  # of a pair's weights; None if no event counts
    n_items: int  # `median_total` leaves out the events of any item that was added later


@dataclass(frozen=True, eq=False)
class Events:
    table: pl.DataFrame  # as in SCHEMA; all but the ids may be null
    # Of all of a model's events, where `table` may hold just a worker's. New rows drop these.
    statistics: EventStatistics | None = None
    user_ids: pl.Series | None = None

    @classmethod
    def of(cls, table: pl.DataFrame) -> Self:
        """From some of the columns."""
        columns = [pl.col(name) if name in table else pl.lit(None).alias(name) for name in SCHEMA]
        return cls(table.select(columns).cast(SCHEMA))  # type: ignore[arg-type]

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
            shared = _untimed_totals(old, "old").join(
                _untimed_totals(new, "new"), KEYS, nulls_equal=True
            )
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

    def histories(
        self, users: Ids, items: Ids, types: Ids, default_weight: float | None
    ) -> Histories:
        """An entry for each event of known ids, sorted by pair and then in order.

        Its value is its pair's total weight up to then, so that it says nothing of later events.
        """
        table = self.table
        weights = table["weight"]
        if default_weight is not None:
            weights = weights.fill_null(default_weight)
        elif 0 < weights.null_count() < len(weights):
            users_median = pl.median("weight").over("user")
            weights = table.select(pl.col("weight").fill_null(users_median)).to_series()
        has = {
            name: table[name].null_count() < len(table)
            for name in ("timestamp", "position", "type")
        }
        rows = Histories(
            users.numbers(table["user"]),
            items.numbers(table["item"]),
            weights.fill_null(1).to_numpy(),
            len(users),
            len(items),
            table["timestamp"].fill_null(ABSENT["times"]).to_numpy() if has["timestamp"] else None,
            table["position"].fill_null(ABSENT["positions"]).to_numpy()
            if has["position"]
            else None,
            types.numbers(table["type"]) if has["type"] else None,
        )
        is_used = (rows.users != UNKNOWN) & (rows.items != UNKNOWN) & (rows.values > 0)
        if has["type"]:
            is_used &= ~self.are_dismissals()
        used = np.flatnonzero(is_used)
        rows = rows[used[rows.pair_codes()[used].argsort(kind="stable")]]
        is_last = ends_of_pairs(rows)
        return rows if is_last.all() else _with_running_totals(rows, is_last)

    def are_dismissals(self) -> Mask:
        return self.table["type"].eq_missing(DISMISS).to_numpy()

    def dismissed(self, users: Ids, items: Ids) -> UserItemMatrix | None:
        """The items that each user wants off their lists."""
        if self.table["type"].null_count() == len(self):
            return None
        table = self[self.are_dismissals()].table
        pairs = users.numbers(table["user"]), items.numbers(table["item"])
        matrix = UserItemMatrix(*pairs, np.ones(len(table)), len(users), len(items))
        return matrix[(pairs[0] != UNKNOWN) & (pairs[1] != UNKNOWN)]

    @cached_property
    def _index(self) -> tuple[Ids, Indices, Indices]:
        """The users; their numbers, sorted; and the row of each."""
        users, numbers = Ids.numbering(self.table["user"])
        order = numbers.argsort(kind="stable")
        return users, numbers[order], order


def ends_of_pairs(rows: Histories) -> Mask:
    """Of entries that are sorted by pair: which is the last of its pair, and so has its total."""
    return np.diff(rows.pair_codes(), append=-1) != 0


def _with_running_totals(rows: Histories, is_last: Mask) -> Histories:
    pairs = is_last.cumsum() - is_last
    repeated = np.flatnonzero(np.bincount(pairs)[pairs] > 1)
    keys = [rows.values, rows.types, rows.positions, rows.times, pairs]
    order = np.arange(len(rows))
    order[repeated] = repeated[np.lexsort([key[repeated] for key in keys if key is not None])]
    rows = rows[order]
    table = pl.DataFrame({"pair": pairs[repeated], "weight": rows.values[repeated]})
    totals = rows.values.copy()
    totals[repeated] = table.select(pl.col("weight").cum_sum().over("pair")).to_series()
    return replace(rows, values=totals, has_repeats=True)


def strengths(totals: Histories, medians: Floats | float) -> Histories:
    """log₂(1 + total / median total), so that a usual pair has the strength 1."""
    values = np.log2(1 + totals.values / medians).clip(max=MAX_STRENGTH)
    return replace(totals, values=values.astype(np.float32))


def _untimed_totals(events: pl.DataFrame, name: str) -> pl.DataFrame:
    total = pl.col("weight").fill_null(1).sum().alias(name)
    return events.filter(~IS_TIMED).group_by(KEYS).agg(total)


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
    user, item, _, old_total, new_total = shared.sort(has_fallen, *KEYS).row(0)
    raise StarcastError(
        f"The events have no times, so the weight {new_total:g} of user {quote(user)} and item "
        f"{quote(item)} could add to the model's {old_total:g} or replace it. Give "
        f"{option('event_weights', 'add')} for new events, or "
        f"{option('event_weights', 'replace')} for running totals."
    )


def _without_untimed(events: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
    untimed = pairs.select(
        *KEYS, timestamp=pl.lit(None, pl.Float64), position=pl.lit(None, pl.Float64)
    )
    return events.join(untimed, untimed.columns, "anti", nulls_equal=True, maintain_order="left")
