"""Synthetic ratings of any size, from a planted factor model whose lowest error is known.

    affinity = Σ strength[k] × user_factors[k] × item_factors[k]
    rating   = MEAN + user bias + item bias + affinity + user-day bias + noise, rounded to 1..5

Activity and popularity are log-normal, and users are likelier to rate what they like.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numba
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

NETFLIX_RATINGS, NETFLIX_USERS, NETFLIX_ITEMS = 10**8, 480_000, 17_770  # scaled for the defaults
ACTIVITY_SD, POPULARITY_SD = 1.25, 2.0  # of their logarithms
MAX_DENSITY = 0.2  # the share of all pairs that may be rated; one user's may be twice this
STRENGTHS = 0.36 * np.arange(1, 17) ** -0.75
MEAN = 3.6
BIAS_SD, DAY_BIAS_SD, NOISE_SD = 0.42, 0.15, 0.75
SELECTION_BIAS = 2.0  # the log odds of rating an item that is drawn, for each star of affinity
FIRST_DAY = 17_500  # since 1970
N_DAYS = 2200
SESSION_SECONDS = 1800
TEST_SHARE = 0.1
MAX_TEST_RATINGS = 10**6
RATINGS_CHUNK = 2**21
BYTES_PER_RATING, BYTES_PER_ID = 30, 300  # of memory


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
    """Make up ratings with long tails and planted factors, to try a machine or a model on.

    Args:
        ratings: How many to train on. A tenth as many more, and a million at most, are to test on.
        output: A folder for `train.csv` and `test.csv`, which must not be there yet.
        users: By default, 480,000 for 100 million ratings, and in proportion to them.
        items: By default, 17,770 for 100 million, and in proportion to their fourth root.
        timestamps: Without them, users have no biases by day either.

    Returns:
        `train` and `test`, tables of `user, item, rating, timestamp`; and `lowest_rmse`.
    """
    resources.prepare_threads()
    n_users, n_items = _shape(ratings, users, items)
    needed_gb = (BYTES_PER_RATING * ratings + BYTES_PER_ID * (n_users + n_items)) / resources.GB
    available_gb = resources.memory_limit() / resources.GB
    if needed_gb > available_gb:
        raise StarcastError(
            f"So many ratings take about {needed_gb:,.0f} GB to make, and there are "
            f"{available_gb:,.0f}. Ask for fewer."
        )
    paths = [] if output is None else [as_path(output) / x for x in ("train.csv", "test.csv")]
    for path in paths:
        if path.exists():
            raise StarcastError(f"{path} is there already. Choose another folder, or delete it.")
        make_folder(path.parent)

    rng = seeded_rng(seed, "generated")
    n_test = min(math.ceil(TEST_SHARE * ratings), MAX_TEST_RATINGS)
    model = PlantedModel.draw(n_users, n_items, ratings + n_test, rng)
    is_test = np.zeros(ratings + n_test, bool)
    is_test[rng.choice(len(is_test), n_test, replace=False)] = True

    train_parts, test_parts, best_predictions = [], [], []
    ends = model.counts.cumsum()
    chunk_starts = np.flatnonzero(np.diff(ends // RATINGS_CHUNK)) + 1
    for chunk in np.split(np.arange(n_users), chunk_starts):
        table, means = model.sample(chunk, timestamps, rng)
        end = ends[chunk[-1]]
        held_out = is_test[end - len(table) : end]
        train_parts.append(table.filter(~held_out))
        test_parts.append(table.filter(held_out))
        best_predictions.append(_expected_ratings(means[held_out]))
    train, test = pl.concat(train_parts), pl.concat(test_parts)
    for table, path in zip((train, test), paths, strict=False):
        write_table(table, path)
    errors = np.concatenate(best_predictions) - test["rating"].to_numpy()
    return Generated(train, test, math.sqrt(np.mean(errors**2)))


@dataclass(frozen=True)
class PlantedModel:
    counts: Indices  # of each user's ratings
    popularity_cdf: Floats
    user_factors: Floats  # times their strengths
    item_factors: Floats
    user_biases: Floats  # plus the mean
    item_biases: Floats

    @classmethod
    def draw(
        cls, n_users: int, n_items: int, n_ratings: int, rng: np.random.Generator
    ) -> PlantedModel:
        activity = rng.lognormal(0, ACTIVITY_SD, n_users)
        max_count = math.ceil(2 * MAX_DENSITY * n_items)
        counts = np.ones(n_users, np.int64)
        while remaining := n_ratings - int(counts.sum()):
            shares = activity * (counts < max_count)
            counts = (counts + rng.multinomial(remaining, shares / shares.sum())).clip(
                max=max_count
            )
        popularity = rng.lognormal(0, POPULARITY_SD, n_items).cumsum()
        return cls(
            counts,
            popularity_cdf=popularity / popularity[-1],
            user_factors=rng.standard_normal((n_users, len(STRENGTHS))) * STRENGTHS,
            item_factors=rng.standard_normal((n_items, len(STRENGTHS))),
            user_biases=rng.normal(MEAN, BIAS_SD, n_users),
            item_biases=rng.normal(0, BIAS_SD, n_items),
        )

    def sample(
        self, users: Indices, timestamps: bool, rng: np.random.Generator
    ) -> tuple[pl.DataFrame, Floats]:
        """These users' ratings, and each rating's mean before the noise and the rounding."""
        counts = self.counts[users]
        items, affinity = _sample_items(
            counts, self.user_factors[users], self.item_factors, self.popularity_cdf, rng
        )
        times, sessions, n_sessions = _sample_times(counts, rng)
        raters = users.repeat(counts)
        means = self.user_biases[raters] + self.item_biases[items] + affinity
        means += rng.normal(0, DAY_BIAS_SD if timestamps else 0, n_sessions)[sessions]
        columns = {
            "user": (raters + 1).astype(np.int32),
            "item": items + 1,
            "rating": rng.normal(means, NOISE_SD).round().clip(1, 5).astype(np.int8),
        }
        if timestamps:
            columns["timestamp"] = times
        return pl.DataFrame(columns), means


def _shape(ratings: int, users: int | None, items: int | None) -> tuple[int, int]:
    """The numbers of users and items, with their defaults, once they are known to be feasible."""
    check_whole("ratings", ratings, least=1000)
    share = ratings / NETFLIX_RATINGS
    users = max(round(NETFLIX_USERS * share), 50) if users is None else users
    items = round(NETFLIX_ITEMS * share**0.25) if items is None else items
    check_whole("users", users, least=1)
    check_whole("items", items, least=1)
    if not users <= ratings <= MAX_DENSITY * users * items:
        raise StarcastError(
            f"{users:,} users and {items:,} items make from {users:,} to "
            f"{int(MAX_DENSITY * users * items):,} ratings, which is a fifth of all pairs."
        )
    return users, items


def _expected_ratings(means: Floats) -> Floats:
    """The mean after noise and rounding: 1, plus the chance of passing each threshold."""
    return 1 + ndtr((means[:, None] - [1.5, 2.5, 3.5, 4.5]) / NOISE_SD).sum(1)


def _sample_times(counts: Indices, rng: np.random.Generator) -> tuple[Indices, Indices, int]:
    """Each rating's time and session, and the number of sessions. A session is a user's day.

    A user's first session has the most ratings, and the others follow within the years left.
    """
    users = np.arange(len(counts)).repeat(counts)
    n_sessions = np.ceil(counts**0.6).astype(int)
    nth_session = (rng.random(len(users)) ** 2 * n_sessions[users]).astype(int)
    joined = rng.integers(0, N_DAYS, len(counts))
    days_apart = np.maximum((N_DAYS - joined) // n_sessions, 1)
    days = FIRST_DAY + joined[users] + nth_session * days_apart[users]
    sessions = (n_sessions.cumsum() - n_sessions)[users] + nth_session
    starts = rng.integers(0, DAY - SESSION_SECONDS, n_sessions.sum())
    seconds = starts[sessions] + rng.integers(0, SESSION_SECONDS, len(users))
    return days * DAY + seconds, sessions, len(starts)


@numba.njit(nogil=True, fastmath={"reassoc", "contract", "nsz"})
def _sample_items(
    counts: Indices,
    user_factors: Floats,
    item_factors: Floats,
    popularity_cdf: Floats,
    rng: np.random.Generator,
) -> tuple[Indices, Floats]:
    """Each rating's item and affinity: items are drawn by popularity, and accepted by affinity."""
    items = np.empty(counts.sum(), np.int32)
    affinities = np.empty(counts.sum())
    last_rater = np.full(len(item_factors), -1)
    at = 0
    for user, count in enumerate(counts):
        end = at + count
        while at < end:
            item = np.searchsorted(popularity_cdf, rng.random())
            if last_rater[item] == user:
                continue
            affinity = 0.0
            for k in range(item_factors.shape[1]):
                affinity += user_factors[user, k] * item_factors[item, k]
            if rng.random() * (1 + math.exp(-SELECTION_BIAS * affinity)) < 1:
                items[at] = item
                affinities[at] = affinity
                last_rater[item] = user
                at += 1
    return items, affinities


with suppress(RuntimeError):  # no cache folder is writable
    _sample_items.enable_caching()
