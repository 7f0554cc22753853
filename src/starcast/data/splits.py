"""Ways to hold ratings out."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import Literal, get_args

import numpy as np

from starcast.data.arrays import Floats, Indices, Mask
from starcast.data.interactions import Interactions
from starcast.data.random import seeded_rng
from starcast.data.ratings import Ratings
from starcast.errors import StarcastError, check_whole, quote, unknown_name
from starcast.io.tabular.times import as_moment

Kind = Literal["random", "latest", "after"]
Moment = str | float | date

TEST_SIZE = 0.1
VALIDATION_SHARE = 0.1
FUTURE_SHARE = 0.2  # of the validation ratings, for each of the two kinds of future


def validation_cut(ratings: Ratings, seed: int, most: int = 30_000) -> Mask:
    """Random ratings and, where there are times, the two kinds that real questions are about.

    Those are the latest ratings of some users, and the newest of all by users who came back.
    """
    size = min(int(VALIDATION_SHARE * len(ratings)), most)
    if ratings.times is None or not (each := int(FUTURE_SHARE * size)):
        return random_cut(ratings, size, seed)
    rng, times = seeded_rng(seed, "future"), ratings.times
    chosen = rng.random(ratings.n_users) < each / (TEST_SIZE * len(ratings))
    theirs = chosen[ratings.users].nonzero()[0]
    future = np.zeros(len(ratings), bool)
    future[theirs] = _latest(ratings[theirs], TEST_SIZE, rng.permutation(len(theirs)))
    newest = times > np.partition(times, -each - 1)[-each - 1]
    future |= newest & (ratings[~newest].user_counts > 0)[ratings.users]
    return future | random_cut(ratings, max(size - int(future.sum()), 0), seed)


def random_cut(ratings: Ratings, size: int, seed: int) -> Mask:
    held_out = np.zeros(len(ratings), bool)
    held_out[seeded_rng(seed, "validation").choice(len(ratings), size, replace=False)] = True
    return held_out


@dataclass(frozen=True)
class Split:
    """How test ratings are chosen."""

    kind: Kind | None = None  # random, unless `after` is given
    folds: int | None = None
    test_size: float | None = None
    after: Moment | None = None

    def __post_init__(self) -> None:
        if self.kind not in (None, *get_args(Kind)):
            raise unknown_name("split", str(self.kind), get_args(Kind))
        if (size := self.test_size) is not None and not (isinstance(size, float) and 0 < size < 1):
            raise StarcastError(f"The test size is a share between 0 and 1, not {size!r}.")
        if sum(option is not None for option in (self.folds, self.test_size, self.after)) > 1:
            raise StarcastError("Folds, a test size and a date each set the test part. Give one.")
        if self.folds is not None:
            check_whole("folds", self.folds, least=2)
            if self.kind not in (None, "random"):
                raise StarcastError("Folds go only with the random split.")
        if self.after is not None and self.kind not in (None, "after"):
            raise StarcastError(f"A date goes with the split 'after', not {self.kind!r}.")

    def __str__(self) -> str:
        share = f"{100 * (self.test_size or TEST_SIZE):g}%"
        if self.folds or self.after is not None:
            return f"{self.folds} random folds" if self.folds else f"all from {self.after} on"
        kinds = {"latest": f"each user's latest {share}", "after": f"the newest {share}"}
        return kinds.get(self.kind or "", f"a random {share}")

    def parts(
        self, dataset: Interactions, seed: int
    ) -> Iterator[tuple[Interactions, Interactions]]:
        """The training and test part of each fold."""
        for held_out in self._masks(dataset.ratings, seed):
            yield dataset[~held_out], dataset[held_out]

    def _masks(self, ratings: Ratings, seed: int) -> list[Mask]:
        size = self.test_size or TEST_SIZE
        shuffled = seeded_rng(seed, "test").permutation(len(ratings))
        if self.folds:
            masks = [
                shuffled % self.folds == fold for fold in range(min(self.folds, len(ratings) + 1))
            ]
        elif self.kind == "latest":
            masks = [_latest(ratings, size, shuffled)]
        elif self.kind == "after" or self.after is not None:
            masks = [_times(ratings) >= self._start(ratings, size)]
        else:
            masks = [shuffled < round(size * len(ratings))]
        for mask in masks:
            if mask.all() or not mask.any():
                part = "training" if mask.all() else "test"
                raise StarcastError(
                    f"This split of {len(ratings):,} ratings leaves the {part} part empty. "
                    "Choose another split, test size or date."
                )
        return masks

    def _start(self, ratings: Ratings, size: float) -> float:
        if self.after is None:
            return float(np.quantile(_times(ratings), 1 - size, method="higher"))
        start = as_moment(self.after)
        if start is None:
            raise StarcastError(
                f"{quote(self.after)} is no time. Write 2024-01-31, or seconds since 1970."
            )
        return float(start)


def _latest(ratings: Ratings, size: float, tie_breaks: Indices) -> Mask:
    """The last share of each user's ratings, rounded down, so that a short history stays whole."""
    order = np.lexsort((tie_breaks, _times(ratings), ratings.users))
    counts = ratings.user_counts
    first_held_out = counts.cumsum() - (counts * size + 1e-9).astype(int)
    held_out = np.empty(len(ratings), bool)
    held_out[order] = np.arange(len(ratings)) >= first_held_out.repeat(counts)
    return held_out


def _times(ratings: Ratings) -> Floats:
    if ratings.times is None:
        raise StarcastError("This split needs a timestamp column. Add one, or split at random.")
    return ratings.times
