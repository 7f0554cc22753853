"""How test ratings are chosen, and kept away from training."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Unpack, get_args, overload

import numpy as np

from starcast.data.arrays import Floats, Mask
from starcast.data.dataset import Dataset
from starcast.data.ids import UNKNOWN
from starcast.data.interactions import Interactions
from starcast.data.random import seeded_rng
from starcast.data.ratings import Ends, Ratings, Scale
from starcast.data.splits import latest_cut
from starcast.errors import StarcastError, check_whole, quote, unknown_name, warn
from starcast.io.files import FilePath, as_path, check_output, make_folder
from starcast.io.readers import read_ratings
from starcast.io.sources import Input, NoTable, ReadOptions, Source, TableT
from starcast.io.tabular import frames
from starcast.io.tabular.times import Moment, as_moment
from starcast.io.writers import write_table

SplitKind = Literal["random", "latest", "after"]
Parts = Iterator[tuple[Interactions, Interactions]]  # the training and test part of each fold

TEST_SIZE = 0.1
FILES = ("train.csv", "test.csv", "pairs.csv")


@dataclass(frozen=True)
class Split:
    """`latest` is the per-user temporal split, and `after` the global one."""

    kind: SplitKind | None = None  # random, unless `after` is given
    folds: int | None = None
    test_size: float | None = None
    after: Moment | None = None

    def __post_init__(self) -> None:
        if self.kind not in (None, *get_args(SplitKind)):
            raise unknown_name("split", str(self.kind), get_args(SplitKind))
        size = self.test_size
        if size is not None and not (isinstance(size, float) and 0 < size < 1):
            raise StarcastError(f"The test size is a share between 0 and 1, not {size!r}.")
        if sum(given is not None for given in (self.folds, size, self.after)) > 1:
            raise StarcastError("Folds, a test size and a date each set the test part. Give one.")
        if self.folds is not None:
            check_whole("folds", self.folds, least=2)
            if self.kind not in (None, "random"):
                raise StarcastError("Folds go only with the random split.")
        if self.after is not None and self.kind not in (None, "after"):
            raise StarcastError(f"A date goes with the split 'after', not {self.kind!r}.")

    def __str__(self) -> str:
        if self.folds:
            return f"{self.folds} random folds"
        if self.after is not None:
            return f"all from {self.after} on"
        which = {"latest": "each user's latest", "after": "the newest"}.get(self.kind or "")
        return f"{which or 'a random'} {100 * (self.test_size or TEST_SIZE):g}%"

    def parts(self, log: Interactions, seed: int) -> Parts:
        for is_test in self._masks(log.ratings, seed):
            if is_test.all() or not is_test.any():
                raise StarcastError(
                    f"This split of {len(is_test):,} ratings leaves the "
                    f"{'training' if is_test.all() else 'test'} part empty. "
                    "Choose another split, test size or date."
                )
            yield log[~is_test], log[is_test]

    def _masks(self, ratings: Ratings, seed: int) -> list[Mask]:
        size = self.test_size or TEST_SIZE
        shuffled = seeded_rng(seed, "test").permutation(len(ratings))
        if self.folds:
            if self.folds > len(ratings):
                return [np.zeros(len(ratings), bool)]
            return [shuffled % self.folds == fold for fold in range(self.folds)]
        if self.kind in (None, "random") and self.after is None:
            return [shuffled < round(size * len(ratings))]
        if ratings.times is None:
            raise StarcastError("This split needs a timestamp column. Add one, or split at random.")
        if self.kind == "latest":
            return [latest_cut(ratings, ratings.times, size, shuffled)]
        if self.after is None:
            return [ratings.times >= np.quantile(ratings.times, 1 - size, method="higher")]
        start = as_moment(self.after, ratings.clock)
        if start is None:
            raise StarcastError(
                f"{quote(self.after)} is no time. Write 2024-01-31, or seconds since 1970."
            )
        return [ratings.times >= start]


def given_parts(log: Interactions, test: Interactions) -> Parts:
    """For test ratings from another source, whose pairs are taken out of the training ratings."""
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
    ratings: TableT | NoTable, output: FilePath | None = ..., *, folds: int, **options: Any
) -> list[tuple[TableT, TableT]]: ...
@overload
def split(
    ratings: TableT | NoTable, output: FilePath | None = ..., **options: Any
) -> tuple[TableT, TableT]: ...
def split(  # type: ignore[misc]
    ratings: Source,
    output: FilePath | None = None,
    *,
    split: SplitKind | None = None,
    folds: int | None = None,
    test_size: float | None = None,
    after: Moment | None = None,
    scale: Ends = None,
    seed: int = 0,
    **reading: Unpack[ReadOptions],
) -> Any:
    """Divide ratings as `evaluate` does with the same options.

    Args:
        ratings: A file or a table, as for `train`, with its `scale` and options for `reading`.
        output: A folder for `train.csv`, `test.csv` and `pairs.csv`, the test part without its
            ratings. Folds go into `fold-1`, `fold-2` and so on within it.

    Returns:
        The tables `(train, test)`; with `folds`, a list of such pairs.
    """
    log = read_ratings(Input.of(ratings, reading), Scale.parse(scale))
    parts = Split(split, folds, test_size, after).parts(log, seed)
    tables = [(training.table(), test.table()) for training, test in parts]
    if output is not None:
        folders = _prepare_folders(as_path(output), folds, ratings)
        for folder, (training, test) in zip(folders, tables, strict=True):
            for name, table in zip(FILES, (training, test, test.drop("rating")), strict=True):
                write_table(table, folder / name)
    pairs = [tuple(frames.like(ratings, table) for table in pair) for pair in tables]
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
        if 0 < len(taken) < len(FILES):
            raise StarcastError(f"{taken[0]} is not from an earlier split. Choose another folder.")
    return folders
