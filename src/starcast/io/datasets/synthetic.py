"""Generated ratings of any size, from planted values that give the lowest possible error.

    liking = Σ strength[k] × user's taste[k] × item's trait[k]
    stars  = MEAN + user's offset + item's offset + liking + the day's mood + noise, rounded to 1..5

Activity and popularity are log-normal, and people are likelier to rate what they like.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtr

from starcast import resources
from starcast.data.arrays import Floats, Indices
from starcast.data.random import seeded_rng
from starcast.data.ratings import DAY
from starcast.errors import StarcastError, check_whole
from starcast.io.files import FilePath, as_path, make_folder
from starcast.io.writers import write_table
from starcast.kernels.jit import compiled
from starcast.metrics import rmse
from starcast.resources import prepare_threads

NETFLIX = 10**8, 480_000, 17_770  # ratings, users and items, from which the default shape is scaled
ACTIVITY, POPULARITY = 1.25, 2.0  # standard deviations of their logarithms
FULLEST = 0.2  # the share of all pairs that may be rated; a user rates at most twice as many
STRENGTHS = 0.36 * np.arange(1, 17) ** -0.75
MEAN, OFFSET, MOOD, NOISE = 3.6, 0.42, 0.15, 0.75
CHOOSINESS = 2.0  # the log odds of rating an item that one meets, for each star of liking
FIRST_DAY, DAYS = 17_500, 2200  # days since 1970
TEST_SHARE, MOST_TESTS = 0.1, 10**6
RATINGS_AT_ONCE = 2**21
BYTES = 30, 300  # of memory, for each rating and for each user or item
FILES = ("train.csv", "test.csv")


class Generated(NamedTuple):
    train: pl.DataFrame
    test: pl.DataFrame
    lowest_rmse: float  # on the test ratings, of predictions that know every planted value


def generate(
    ratings: int,
    output: FilePath | None = None,
    *,
    users: int | None = None,
    items: int | None = None,
    timestamps: bool = True,
    seed: int = 0,
) -> Generated:
    """Make up ratings with long tails and planted tastes, to try a machine or a model on.

    Args:
        ratings: How many to train on. A tenth as many more, and a million at most, are to test on.
        output: A folder for `train.csv` and `test.csv`, which must not be there yet.
        users: By default, 480,000 for 100 million ratings, and in step with them.
        items: By default, 17,770 for 100 million, and in step with their fourth root.
        timestamps: Without them there are no moods either, only tastes.

    Returns:
        `train` and `test`, tables of `user, item, rating, timestamp`; and `lowest_rmse`.
    """
    prepare_threads()
    n_users, n_items = _shape(ratings, users, items)
    if (need := BYTES[0] * ratings + BYTES[1] * (n_users + n_items)) > (
        most := resources.memory_limit()
    ):
        raise StarcastError(
            f"So many ratings take about {need / resources.GB:,.0f} GB to make, and there are "
            f"{most / resources.GB:,.0f}. Ask for fewer."
        )
    paths = [] if output is None else [as_path(output) / name for name in FILES]
    for path in paths:
        if path.exists():
            raise StarcastError(f"{path} is there already. Choose another folder, or delete it.")
        make_folder(path.parent)

    rng, n_tests = seeded_rng(seed, "generated"), min(math.ceil(TEST_SHARE * ratings), MOST_TESTS)
    world = World.drawn(n_users, n_items, ratings + n_tests, rng)
    tested = np.zeros(ratings + n_tests, bool)
    tested[rng.choice(len(tested), n_tests, replace=False)] = True
    ends = world.counts.cumsum()
    trains, tests, best = [], [], []
    for block in np.split(np.arange(n_users), np.diff(ends // RATINGS_AT_ONCE).nonzero()[0] + 1):
        table, means = world.ratings(block, MOOD * timestamps, rng)
        held_out = tested[ends[block[-1]] - len(table) : ends[block[-1]]]
        trains.append(table.filter(~held_out))
        tests.append(table.filter(held_out))
        best.append(1 + ndtr((means[held_out, None] - [1.5, 2.5, 3.5, 4.5]) / NOISE).sum(1))
    train, test = (pl.concat(parts)[:, : 3 + timestamps] for parts in (trains, tests))
    for table, path in zip((train, test), paths, strict=False):
        write_table(table, path)
    return Generated(train, test, rmse(np.concatenate(best), test["rating"].to_numpy()))


@dataclass(frozen=True)
class World:
    counts: Indices  # of each user's ratings
    reach: Floats  # the running share of the items' popularity
    tastes: Floats  # times their strengths
    traits: Floats
    offsets: tuple[Floats, Floats]

    @classmethod
    def drawn(cls, n_users: int, n_items: int, total: int, rng: np.random.Generator) -> "World":
        activity, counts = rng.lognormal(0, ACTIVITY, n_users), np.ones(n_users, np.int64)
        while missing := total - int(counts.sum()):
            shares = activity * (counts < (most := math.ceil(2 * FULLEST * n_items)))
            counts = (counts + rng.multinomial(missing, shares / shares.sum())).clip(max=most)
        popularity = rng.lognormal(0, POPULARITY, n_items).cumsum()
        tastes, traits = (rng.standard_normal((n, len(STRENGTHS))) for n in (n_users, n_items))
        offsets = rng.normal(MEAN, OFFSET, n_users), rng.normal(0, OFFSET, n_items)
        return cls(counts, popularity / popularity[-1], tastes * STRENGTHS, traits, offsets)

    def ratings(
        self, block: Indices, mood: float, rng: np.random.Generator
    ) -> tuple[pl.DataFrame, Floats]:
        """These users' ratings, and each one's mean before the noise and the rounding."""
        counts = self.counts[block]
        items, liking = _picks(counts, self.tastes[block], self.traits, self.reach, rng)
        owners, n_days = np.arange(len(block)).repeat(counts), np.ceil(counts**0.6).astype(int)
        # A user's first day has the most ratings, and the others follow within the years left.
        days = (rng.random(len(items)) ** 2 * n_days[owners]).astype(int)
        joined = rng.integers(0, DAYS, len(block))[owners]
        dates = FIRST_DAY + joined + days * np.maximum((DAYS - joined) // n_days[owners], 1)
        days += (n_days.cumsum() - n_days)[owners]
        clock = rng.integers(0, DAY - 1800, n_days.sum())[days] + rng.integers(0, 1800, len(items))
        means = self.offsets[0][block][owners] + self.offsets[1][items] + liking
        means += rng.normal(0, mood, n_days.sum())[days]
        columns = {
            "user": (block[owners] + 1).astype(np.int32),
            "item": items + 1,
            "rating": rng.normal(means, NOISE).round().clip(1, 5).astype(np.int8),
            "timestamp": dates * DAY + clock,
        }
        return pl.DataFrame(columns), means


def _shape(ratings: int, users: int | None, items: int | None) -> tuple[int, int]:
    check_whole("ratings", ratings, least=1000)
    share = ratings / NETFLIX[0]
    users = max(round(NETFLIX[1] * share), 50) if users is None else users
    items = round(NETFLIX[2] * share**0.25) if items is None else items
    check_whole("users", users, least=1)
    check_whole("items", items, least=1)
    if not users <= ratings <= FULLEST * users * items:
        raise StarcastError(
            f"{users:,} users and {items:,} items make from {users:,} to "
            f"{int(FULLEST * users * items):,} ratings, which is a fifth of all pairs."
        )
    return users, items


@compiled
def _picks(
    counts: Indices, tastes: Floats, traits: Floats, reach: Floats, rng: np.random.Generator
) -> tuple[Indices, Floats]:
    """Each user meets items by popularity, and rates some, until they have their count."""
    items, liking = np.empty(counts.sum(), np.int32), np.empty(counts.sum())
    last_rater, at = np.full(len(traits), -1), 0
    for user, count in enumerate(counts):
        end = at + count
        while at < end:
            item = np.searchsorted(reach, rng.random())
            if last_rater[item] != user:
                total = 0.0
                for k in range(traits.shape[1]):
                    total += tastes[user, k] * traits[item, k]
                if rng.random() * (1 + math.exp(-CHOOSINESS * total)) < 1:
                    items[at], liking[at], last_rater[item] = item, total, user
                    at += 1
    return items, liking
