import re

import numpy as np
import pandas as pd
import polars as pl
import pytest

import starcast
from starcast import StarcastError
from starcast.metrics import mean_interval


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
    blend = "blend members=bayes(sweeps=3),autorec(epochs=3)"
    table = starcast.evaluate(timed, [blend, starcast.Bias()], split=kind, seed=3, lists=False)
    assert table["model"].to_list() == [blend, "bias"]
    for model, rmse in table.select("model", "rmse").rows():
        recommender = starcast.train(training, model, seed=3, ranker="none")
        assert rmse == pytest.approx(error(recommender, test), abs=1e-6)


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
    table = starcast.evaluate(training, [Constant(2), Constant(99), "bias"], test=test, lists=False)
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
        ({"folds": 10**9}, "cannot fill"),
        ({"test_size": 10}, "between 0 and 1"),
        ({"after": "2050-01-01"}, "test part empty"),
        ({"after": "2020"}, "is no time"),
        ({"after": "01/11/2020"}, "is no time"),
        ({"test": [(1, 1, 1)], "folds": 2}, "one or the other"),
        ({"models": [Constant]}, "is no model"),
        ({"models": Constant(np.nan)}, "one finite number"),
    ],
)
def test_bad_options_are_named(timed, options, message):
    with pytest.raises(StarcastError, match=message):
        starcast.evaluate(timed, **options)


def test_more_folds_than_events_are_refused_at_once(timed):
    with pytest.raises(StarcastError, match="cannot fill"):
        starcast.evaluate(events=timed.drop("rating"), folds=10**9)


def test_a_split_by_time_needs_times(ratings):
    with pytest.raises(StarcastError, match="needs a timestamp"):
        starcast.split(ratings, split="latest")


def test_lists_are_measured_over_the_whole_catalogue(halves):
    training, test = halves
    row = starcast.evaluate(training, "bias", test=test).row(0, named=True)
    wanted = dict(test.filter(pl.col("rating") >= 4).group_by("user").agg("item").rows())
    lists, gains = (
        starcast.train(training, "bias").recommend(wanted.keys()),
        1 / np.log2(np.arange(2, 12)),
    )
    hits = {u: lists.filter(user=u)["item"].is_in(items).to_numpy() for u, items in wanted.items()}
    ndcg = np.mean([hits[u] @ gains / gains[: len(items)].sum() for u, items in wanted.items()])
    assert row["ndcg"] == pytest.approx(ndcg, abs=1e-3)
    recall = np.mean([hits[u].sum() / min(len(items), 10) for u, items in wanted.items()])
    assert row["recall"] == pytest.approx(recall, abs=1e-3)
    assert row["catalogue"] == pytest.approx(lists["item"].n_unique() / 240, abs=0.01)
    shares = training.group_by("item").agg(share=pl.len() / 500)
    assert row["popularity"] == pytest.approx(lists.join(shares, "item")["share"].mean(), abs=1e-3)
    assert row["ndcg"] > row["popular_ndcg"] > 0 and row["catalogue"] > row["popular_catalogue"]


def test_the_interval_of_a_gap_holds_for_errors_that_go_by_user():
    rng, counts = np.random.default_rng(0), np.arange(1, 41)
    intervals = [mean_interval(counts * rng.normal(size=40), counts) for _ in range(1000)]
    assert 0.92 < np.mean([abs(mean) < half for mean, half in intervals]) < 0.97


def test_a_report_is_one_page_that_loads_nothing(timed, tmp_path):
    class Named:
        name = "<script>alert(1)</script>"

        def fit(self, ratings):
            self.mean = ratings.values.mean()

        def score(self, users, items):
            return np.full(len(users), self.mean)

    models, path = ["autorec epochs=4", "bias", Named()], tmp_path / "r.html"
    table, page = (
        starcast.evaluate(timed, models, split="latest", report=path),
        path.read_text("utf-8"),
    )
    assert page.count("<svg") == 4 and not re.search(r"<script|<link|src=", page)
    for figure in (table["rmse"][1], table["ndcg"][0], table["rmse"][2] - table["rmse"].min()):
        assert f"{figure:.4f}" in page


@pytest.mark.filterwarnings("ignore:bias cannot use")
def test_events_give_no_hit_away():
    rng, pairs = np.random.default_rng(0), [(u, i) for u in range(200) for i in range(150)]
    noise = [(*pair, int(rng.integers(1, 6))) for pair in pairs if rng.random() < 0.1]
    assert starcast.evaluate(noise, "bias", events=pairs)["ndcg"][0] < 0.1
