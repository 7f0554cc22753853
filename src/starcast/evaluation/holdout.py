"""How test ratings or events are chosen, and kept away from training."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, Self, Unpack, get_args, overload

import numpy as np
import polars as pl

from starcast.data.arrays import Floats, Mask
from starcast.data.dataset import Dataset
from starcast.data.ids import UNKNOWN
from starcast.data.interactions import Interactions
from starcast.data.random import seeded_rng
from starcast.data.ratings import Ends, Scale
from starcast.data.splits import latest_cut
from starcast.errors import StarcastError, check_whole, quote, unknown_name, warn
from starcast.evaluation.event_splits import (
    is_ordered,
    latest_baskets,
    shuffled_pairs,
    without_test_events,
)
from starcast.io.files import FilePath, as_path, check_output, make_folder
from starcast.io.readers import read_dataset
from starcast.io.sources import NoTable, ReadOptions, Source, TableT, with_options
from starcast.io.tabular import frames
from starcast.io.tabular.times import Moment, as_moment
from starcast.io.writers import write_table

SplitKind = Literal["random", "latest", "last", "after"]
Parts = Iterator[tuple[Interactions, Interactions]]  # the training and test part of each fold

TEST_SIZE = 0.1
NEEDS_TIMES = "This split needs a timestamp column. Add one, or split at random."
FILES = ("train.csv", "test.csv", "pairs.csv")


@dataclass(frozen=True)
class Split:
    """`latest` and `last` are per-user temporal splits, and `after` the global one."""

    kind: SplitKind | None = None  # by default random; but `last` for events that have an order
    folds: int | None = None
    test_size: float | None = None
    after: Moment | None = None

    def __post_init__(self) -> None:
        if self.kind not in (None, *get_args(SplitKind)):
            raise unknown_name("split", str(self.kind), get_args(SplitKind))
        size = self.test_size
        if size is not None and not (isinstance(size, float) and 0 < size < 1):
            raise StarcastError(f"The test size is a share between 0 and 1, not {size!r}.")
        random_folds = None if self.kind == "after" and self.after is None else self.folds
        if sum(given is not None for given in (random_folds, size, self.after)) > 1:
            raise StarcastError("Folds, a test size and a date each set the test part. Give one.")
        if self.folds is not None:
            check_whole("folds", self.folds, least=2)
            if self.kind not in (None, "random", "after"):
                raise StarcastError("Folds go only with the random split, or the split 'after'.")
        if self.kind == "last" and size is not None:
            raise StarcastError("The split 'last' holds out one basket. For a share, use 'latest'.")
        if self.after is not None and self.kind not in (None, "after"):
            raise StarcastError(f"A date goes with the split 'after', not {self.kind!r}.")

    def __str__(self) -> str:
        if self.folds:
            return f"{self.folds} {'rolling' if self.kind == 'after' else 'random'} folds"
        if self.kind == "last":
            return "each user's last basket"
        if self.after is not None:
            return f"all from {self.after} on"
        which = {"latest": "each user's latest", "after": "the newest"}.get(self.kind or "")
        return f"{which or 'a random'} {100 * (self.test_size or TEST_SIZE):g}%"

    def for_log(self, log: Interactions) -> Self:
        is_unstated = self == Split()
        if is_unstated and not log.ratings and log.events and is_ordered(log.events):
            return replace(self, kind="last")
        return self

    def parts(self, log: Interactions, seed: int) -> Parts:
        n_rows = len(log.ratings or log.events or ())
        if self.folds and self.folds > n_rows:  # before a mask is made for each
            raise StarcastError(f"{n_rows:,} rows cannot fill {self.folds:,} folds. Use fewer.")
        for is_training, is_test in self.for_log(log)._masks(log, seed):
            if not is_training.any() or not is_test.any():
                raise StarcastError(
                    f"This split of {len(is_test):,} rows leaves the "
                    f"{'test' if is_training.any() else 'training'} part empty. "
                    "Choose another split, test size or date."
                )
            yield rows_of(log, is_training), rows_of(log, is_test)

    def _masks(self, log: Interactions, seed: int) -> list[tuple[Mask, Mask]]:
        """Each fold's training rows and test rows."""
        size, rng = self.test_size or TEST_SIZE, seeded_rng(seed, "test")
        ratings, events = log.ratings, None if log.ratings else log.events
        if self.kind == "after" or self.after is not None:
            return self._temporal_masks(log, events.times if events else ratings.times)
        if events and self.kind in ("latest", "last"):
            masks = [latest_baskets(events, size if self.kind == "latest" else None)]
        elif events:
            places = shuffled_pairs(events, rng)
            folds = self.folds
            masks = (
                [(places * folds).astype(int) == n for n in range(folds)]
                if folds
                else [places < size]
            )
        elif self.folds:
            shuffled = rng.permutation(len(ratings))
            masks = [shuffled % self.folds == n for n in range(self.folds)]
        elif self.kind in (None, "random"):
            masks = [rng.permutation(len(ratings)) < round(size * len(ratings))]
        elif ratings.times is None:
            raise StarcastError(NEEDS_TIMES)
        else:
            share = size if self.kind == "latest" else None
            masks = [latest_cut(ratings, ratings.times, share, rng.permutation(len(ratings)))]
        return [(~mask, mask) for mask in sorted(masks, key=np.any)]

    def _temporal_masks(self, log: Interactions, times: Floats | None) -> list[tuple[Mask, Mask]]:
        """Rolling folds each test the next share of the rows, and train on all before it."""
        if times is None or np.isnan(times).all():
            raise StarcastError(NEEDS_TIMES)
        times = np.nan_to_num(times, nan=-np.inf)
        if self.after is None:
            shares = 1 - (self.test_size or TEST_SIZE) * np.arange(self.folds or 1, 0, -1)
            starts = np.quantile(times, shares.clip(min=0), method="higher").tolist()
        elif (start := as_moment(self.after, log.clock("ratings"))) is not None:
            starts = [start]
        else:
            raise StarcastError(
                f"{quote(self.after)} is no time. Write 2024-01-31, or seconds since 1970."
            )
        return [(times < a, (times >= a) & (times < b)) for a, b in pairwise([*starts, np.inf])]


def rows_of(log: Interactions, keep: Mask) -> Interactions:
    """Some of the ratings; or, where there are none, of the events."""
    return log[keep] if log.ratings or not log.events else replace(log, events=log.events[keep])


def given_parts(log: Interactions, test: Interactions) -> Parts:
    """For test ratings from another source, whose pairs are taken out of the training ratings."""
    if bool(log.ratings) != bool(test.ratings):
        raise StarcastError("Give ratings to train on and to test, or else events for both.")
    if not log.ratings and log.events and test.events:
        yield replace(log, events=without_test_events(log.events, test.events)), test
        return
    test_pairs = test.renumbered(log.users, log.items).ratings.pair_codes()
    is_training = ~np.isin(log.ratings.pair_codes(), test_pairs)
    if not is_training.any():
        raise StarcastError("Every rating is among the test ratings, so none is left to train on.")
    scale, tested = log.ratings.scale, test.ratings.scale
    if tested.low < scale.low or tested.high > scale.high:
        warn(f"The test ratings run from {tested}, and the training ratings from {scale}.")
    yield log[is_training], test


def cutoff_times(training: Interactions, test: Interactions) -> Floats:
    """The time from which each test user is tested; ∞ where some test ratings are in their past.

    A last entry is for other users.
    """
    cutoffs = np.full(len(test.users) + 1, np.inf)
    times, test_times = training.ratings.times, test.ratings.times
    if times is None or test_times is None:
        return cutoffs
    if times.max() <= test_times.min():
        return np.full_like(cutoffs, test_times.min())
    np.minimum.at(cutoffs, test.ratings.users, test_times)
    users, _ = training.pairs_in(test.users, test.items)
    cutoffs[users[times > cutoffs[users]]] = np.inf
    return cutoffs


def training_dataset(whole: Dataset, training: Interactions, test: Interactions) -> Dataset:
    """The training ratings, with the attributes, and the events that leak no test rating."""
    if not training.ratings:
        return replace(whole, interactions=training)
    events = whole.interactions.events
    if events:
        users = test.users.numbers(events.table["user"])
        items = test.items.numbers(events.table["item"])
        pairs = users.astype(np.int64) * len(test.items) + items
        is_test_pair = (users != UNKNOWN) & (items != UNKNOWN)
        is_test_pair &= np.isin(pairs, test.ratings.pair_codes())
        is_late = events.times >= cutoff_times(training, test)[users]
        events = events[~is_late & ~is_test_pair]
    return replace(whole, interactions=replace(training, events=events))


@overload
def split(
    ratings: TableT | NoTable | None = ...,
    output: FilePath | None = ...,
    *,
    folds: int,
    **options: Any,
) -> list[tuple[TableT, TableT]]: ...
@overload
def split(
    ratings: TableT | NoTable | None = ..., output: FilePath | None = ..., **options: Any
) -> tuple[TableT, TableT]: ...
def split(  # type: ignore[misc]
    ratings: Source = None,
    output: FilePath | None = None,
    *,
    events: Source = None,
    split: SplitKind | None = None,
    folds: int | None = None,
    test_size: float | None = None,
    after: Moment | None = None,
    scale: Ends = None,
    seed: int = 0,
    **reading: Unpack[ReadOptions],
) -> Any:
    """Divide ratings, or else `events`, as `evaluate` does with the same options.

    Args:
        ratings: A file or a table, as for `train`, with its `scale` and options for `reading`.
        output: A folder for `train.csv`, `test.csv` and `pairs.csv`, the test part without its
            ratings. Folds go into `fold-1`, `fold-2` and so on within it. Timed events also get
            `at.csv`, with the time of each user's first test event.

    Returns:
        The tables `(train, test)`; with `folds`, a list of such pairs.
    """
    if (ratings is None) == (events is None):
        raise StarcastError("Give either ratings or events to split.")
    source = events if ratings is None else ratings
    ratings, events = with_options(reading, ratings, events)
    log = read_dataset(ratings, events=events, scale=Scale.parse(scale)).interactions
    parts = Split(split, folds, test_size, after).parts(log, seed)
    tables = [(training.table(), test.table()) for training, test in parts]
    if output is not None:
        folders = _prepare_folders(as_path(output), folds, source)
        for folder, (training, test) in zip(folders, tables, strict=True):
            for name, table in zip(
                FILES, (training, test, test.select("user", "item", "^timestamp$")), strict=True
            ):
                write_table(table, folder / name)
            if not log.ratings and "timestamp" in test:
                firsts = test.group_by("user", maintain_order=True).agg(pl.min("timestamp"))
                write_table(firsts.drop_nulls(), folder / "at.csv")
    pairs = [tuple(frames.like(source, table) for table in pair) for pair in tables]
    return pairs if folds else pairs[0]


def _prepare_folders(output: Path, folds: int | None, source: Source) -> list[Path]:
    """Each fold's folder. An earlier split may be replaced, but nobody's own train.csv."""
    folders = [output / f"fold-{n + 1}" for n in range(folds)] if folds else [output]
    if folds and (output / f"fold-{folds + 1}").exists():
        raise StarcastError(f"{output} holds a split with more folds. Choose another folder.")
    for folder in folders:
        make_folder(folder)
        for name in FILES:
            check_output(folder / name, [source])
        taken = [folder / name for name in FILES if (folder / name).exists()]
        taken += [folder / "at.csv"] if not taken and (folder / "at.csv").exists() else []
        if 0 < len(taken) < len(FILES):
            raise StarcastError(f"{taken[0]} is not from an earlier split. Choose another folder.")
    return folders
