import numpy as np
import polars as pl
import pytest

import starcast
from starcast import Bias
from starcast.io.readers import read_ratings


def test_biases_solve_the_penalised_least_squares(ratings):
    data = read_ratings(ratings.filter(pl.col("user") <= 40)).ratings
    design = np.column_stack(
        [np.ones(len(data)), np.eye(data.n_users)[data.users], np.eye(data.n_items)[data.items]]
    )
    penalty = np.diag([0] + [7] * data.n_users + [3] * data.n_items)
    exact = design @ np.linalg.solve(design.T @ design + penalty, design.T @ data.values)
    biases = Bias(user_shrinkage=7, item_shrinkage=3).fit(data)
    np.testing.assert_allclose(biases.predict(data.users, data.items).means, exact, atol=1e-3)


def test_shrinkage_recovers_the_planted_variances():
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random((2000, 1500)) < 0.02)
    values = rng.normal(0, 0.25, 2000)[users] + rng.normal(0, 1, 1500)[items]
    table = pl.DataFrame({"user": users, "item": items, "rating": rng.normal(values, 1)})
    biases = Bias().fit(read_ratings(table).ratings)
    assert (biases.user_shrinkage, biases.item_shrinkage) == pytest.approx((16, 1), rel=0.15)


def test_one_rating_moves_a_new_user_by_its_shrunken_residual(ratings):
    recommender = starcast.train(ratings, Bias(user_shrinkage=3))
    both = [
        recommender.predict([("new", 2)], history={1: stars})["prediction"][0] for stars in (1, 5)
    ]
    assert both[1] - both[0] == pytest.approx(4 / (1 + 3), abs=1e-4)


def test_a_cold_start_user_is_expected_to_be_like_those_with_one_rating(ratings):
    raves = [(1000 + k, 1 + k % 240, 5) for k in range(2000)]
    usual, raved = (starcast.train(ratings.rows() + extra, "bias") for extra in ([], raves))
    assert raved.predict([(-1, 1)]).item(0, 2) > usual.predict([(-1, 1)]).item(0, 2) + 1.2
