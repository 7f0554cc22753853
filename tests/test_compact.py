"""The narrow forms in which a model file holds weights and ratings."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from starcast.data import packed
from starcast.data.matrix import UserItemMatrix
from starcast.data.ratings import Ratings, Scale
from starcast.data.vectors import Quantised, dots, pair_dots, scaled_rows, user_sums

SEEDS = st.integers(0, 10**6)


def table(rng, *shape):
    """Rows of very different sizes, and one of zeros."""
    sizes = 10 ** rng.uniform(-3, 1, shape[0]) * (np.arange(shape[0]) > 0)
    return (rng.normal(size=shape).T * sizes).T.astype(np.float32)


def random_ratings(rng, n_items=70_000):
    n = rng.integers(1, 200)
    users, items = np.sort(rng.integers(0, 30, n, np.int32)), rng.integers(0, n_items, n, np.int32)
    values = rng.choice([np.arange(1, 6), np.arange(1, 6) / 2, rng.normal(size=5)])[items % 5]
    times = rng.choice([1e9 + items, 1e9 + items / 1000, np.where(items % 2, items, -np.inf)])
    return Ratings(users, items, values.astype(np.float32), 31, n_items, Scale(-9, 9), times)


@given(SEEDS)
def test_a_quantised_number_is_within_half_a_step_of_its_row(seed):
    values = table(np.random.default_rng(seed), 20, 3, 7)
    errors = np.abs(np.asarray(Quantised.of(values)) - values).max((1, 2))
    assert (errors <= np.abs(values).max((1, 2)) / 253).all()


@given(SEEDS, st.sampled_from([1, 5, 40]), st.booleans())
def test_products_are_those_of_the_widened_tables(seed, n, are_lists):
    rng = np.random.default_rng(seed)
    of_users, of_items = Quantised.of(table(rng, 40, 9)), Quantised.of(table(rng, 600, 3, 9))
    wide_users, wide_items = np.asarray(of_users), np.asarray(of_items)
    users = rng.permutation(40)[:n].repeat(6) if are_lists else rng.integers(0, 40, 6 * n)
    items, weights = rng.integers(0, 600, 6 * n), rng.normal(size=(6 * n, 3)).astype(np.float32)
    entries = UserItemMatrix(np.sort(users), items, weights[:, 0], 40, 600)
    sums = np.zeros((40, 9))
    np.add.at(sums, entries.users, np.einsum("pc,pck->pk", weights, wide_items[items]))
    queries = table(rng, n, 27)
    for actual, expected in (
        (dots(queries, of_items.reshape(600, 27)), queries @ wide_items.reshape(600, 27).T),
        (
            pair_dots(of_users, users, of_items, items),
            np.einsum("pk,pck->cp", wide_users[users], wide_items[items]),
        ),
        (user_sums(entries, items, weights, of_items), sums),
        (scaled_rows(of_users, users, weights[:, 0]), wide_users[users] * weights[:, :1]),
    ):
        assert actual == pytest.approx(expected, rel=1e-4, abs=1e-3)


@given(SEEDS, st.sampled_from([200, 70_000]))
def test_packed_ratings_lose_nothing(seed, n_items):
    ratings = random_ratings(rng := np.random.default_rng(seed), n_items)
    restored = packed.restore(packed.pack(ratings), 31, n_items, ratings.scale)
    users = np.append(rng.integers(0, 31, 5), -1)
    for actual, expected in (
        (packed.unpacked(restored), ratings),
        (restored.of_users(users), ratings.of_users(users)),
    ):
        np.testing.assert_equal(actual.columns(), expected.columns())
        assert [x.dtype for x in actual.columns().values()] == [
            x.dtype for x in expected.columns().values()
        ]
    assert np.array_equal(restored.user_counts, ratings.user_counts)


def test_whole_stars_and_seconds_take_seven_bytes():
    ratings = random_ratings(np.random.default_rng(0), 20_000)
    stars, seconds = (ratings.items % 5 + 1).astype(np.float32), 1e9 + 9e3 * ratings.items
    arrays = packed.pack(replace(ratings, values=stars, times=seconds))
    assert sum(x.nbytes for name, x in arrays.items() if "codes" in name) == 7 * len(ratings)
