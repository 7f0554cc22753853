import numpy as np
import pandas as pd
import polars as pl
import pytest

import starcast
from starcast import StarcastError


@pytest.fixture(scope="module")
def timed(ratings):
    return ratings.with_columns(timestamp=1_600_000_000 + pl.int_range(pl.len()).shuffle(0) * 600)


class Constant:
    def __init__(self, value):
        self.value = value

    def fit(self, ratings):
        ratings.values[:] = 0  # must harm nobody else

    def score(self, users, items):
        return np.full(len(users), self.value)


@pytest.mark.parametrize("kind", ["random", "latest", "after"])
def test_evaluate_is_split_then_train_then_predict(timed, error, kind):
    training, test = starcast.split(timed, split=kind, seed=3)
    assert sorted(training.rows() + test.rows()) == sorted(timed.rows())
    assert len(test) / len(timed) == pytest.approx(0.1, abs=0.02)
    table = starcast.evaluate(timed, ["autorec epochs=3", starcast.Bias()], split=kind, seed=3)
    assert table["model"].to_list() == ["autorec epochs=3", "bias"]
    for model, rmse in table.select("model", "rmse").rows():
        assert rmse == pytest.approx(error(starcast.train(training, model, seed=3), test), abs=1e-6)


def test_latest_holds_out_each_users_last_ratings(timed):
    training, test = starcast.split(timed, split="latest", test_size=0.2)
    for (user,), held_out in test.group_by("user"):
        kept = training.filter(user=user)
        assert kept["timestamp"].max() < held_out["timestamp"].min()
        assert len(held_out) == (len(kept) + len(held_out)) // 5


@pytest.mark.parametrize("after", ["2020-11-01", 1604188800, pd.Timestamp("2020-11-01")])
def test_after_a_date(timed, after):
    training, test = starcast.split(timed, after=after)
    assert training["timestamp"].max() < 1604188800 <= test["timestamp"].min()


def test_folds_test_each_rating_once(ratings):
    folds = starcast.split(ratings, folds=3)
    assert sorted(row for _, test in folds for row in test.rows()) == sorted(ratings.rows())
    each = [starcast.evaluate(train, "bias", test=test)["rmse"][0] for train, test in folds]
    row = starcast.evaluate(ratings, "bias", folds=3).row(0, named=True)
    assert (row["rmse"], row["rmse_sd"]) == pytest.approx((np.mean(each), np.std(each, ddof=1)))
    assert row["test_ratings"] == len(ratings)


def test_repeats_are_settled_before_a_split(ratings):
    training, test = starcast.split(pl.concat([ratings, ratings]))
    assert training.join(test, ["user", "item"]).is_empty()
    assert len(training) + len(test) == len(ratings)


def test_given_test_ratings_are_taken_out_of_training(ratings, halves):
    apart, overlapping = (
        starcast.evaluate(r, "bias", test=halves[1]) for r in (halves[0], ratings)
    )
    assert apart["rmse"].equals(overlapping["rmse"])


def test_errors_by_hand_for_a_researchers_model():
    training = [(1, 1, 1), (2, 2, 5), (3, 3, 3)]
    test = [(1, 2, 1), (2, 1, 4), (9, 9, 3)]  # the last is unknown, and falls back on 3
    table = starcast.evaluate(training, [Constant(2), Constant(99), "bias"], test=test)
    assert table["model"].to_list() == ["Constant", "Constant", "bias"]
    assert table["mae"].to_list() == pytest.approx([3 / 3, 5 / 3, 3 / 3], abs=0.01)
    assert table["rmse"][:2].to_list() == pytest.approx([(5 / 3) ** 0.5, (17 / 3) ** 0.5])
    assert table["unknown"].to_list() == [1, 1, 1]


def test_pandas_in_pandas_out(ratings):
    table = pd.DataFrame(ratings.to_dict(as_series=False))
    assert isinstance(starcast.evaluate(table, "bias"), pd.DataFrame)
    assert isinstance(starcast.split(table)[0], pd.DataFrame)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "lastest"}, "Did you mean 'latest'"),
        ({"folds": 1}, "2 or more"),
        ({"folds": 3, "split": "latest"}, "only with the random split"),
        ({"folds": 10**9}, "test part empty"),
        ({"test_size": 10}, "between 0 and 1"),
        ({"after": "2050-01-01"}, "test part empty"),
        ({"after": "2020"}, "no time within"),
        ({"after": "01/11/2020"}, "no time within"),
        ({"test": [(1, 1, 1)], "folds": 2}, "one or the other"),
        ({"models": [Constant]}, "is no model"),
        ({"models": Constant(np.nan)}, "one finite number"),
    ],
)
def test_bad_options_are_named(timed, options, message):
    with pytest.raises(StarcastError, match=message):
        starcast.evaluate(timed, **options)


def test_a_split_by_time_needs_times(ratings):
    with pytest.raises(StarcastError, match="needs a timestamp"):
        starcast.split(ratings, split="latest")
