"""Models of events alone: their lists, updates, evaluation and commands."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from serving import get, in_process, rate

import starcast
from starcast import StarcastError
from starcast.evaluation import lists as evaluation_lists
from starcast.io.datasets import sample
from starcast.metrics import list_metrics
from starcast.recommender.fitting import training_histories

START, DAY = 1_700_000_000, 86_400


@pytest.fixture(scope="module")
def plays():
    return sample.events().filter(pl.col("user") <= 500)


@pytest.fixture(scope="module")
def recommender(plays, films):
    return starcast.train(events=plays, items=films)


@pytest.fixture(scope="module")
def orders():
    """Each customer buys their own three staples about weekly, and one other thing."""
    rng, rows = np.random.default_rng(0), []
    for user in range(200):
        staples = rng.choice(100, 3, replace=False).tolist()
        for week in range(8):
            time = START + DAY * (7 * week + int(rng.integers(3)))
            rows += [(user, item, time) for item in {*staples, int(rng.integers(100))}]
    return pl.DataFrame(rows, ["user", "item", "timestamp"], orient="row")


def test_events_alone_give_lists_and_no_ratings(recommender, plays, tmp_path):
    lists = recommender.recommend([1, 10**6], where="genre=Space")
    assert lists["prediction"].is_null().all() and lists["item"].dtype == pl.Int64
    assert lists["basis"].unique(maintain_order=True).to_list() == ["model", "unknown-user"]
    assert lists.join(plays, ["user", "item"]).is_empty()
    assert set(recommender.explain(1, lists["item"][0])["item"]) <= set(
        plays.filter(user=1)["item"]
    )
    for ask in (
        lambda: recommender.predict([(1, 1)]),
        lambda: recommender.recommend(1, by="rating"),
    ):
        with pytest.raises(StarcastError, match="events alone"):
            ask()
    recommender.save(tmp_path / "m")
    assert_frame_equal(
        starcast.load(tmp_path / "m").recommend(1, at="last"), recommender.recommend(1, at="last")
    )


def test_the_order_of_rows_never_matters(recommender, plays, films):
    shuffled = starcast.train(plays.sample(fraction=1, shuffle=True, seed=0), items=films)
    assert_frame_equal(
        shuffled.recommend(all=True, at="last"), recommender.recommend(all=True, at="last")
    )


def test_an_update_takes_new_users_and_items_and_counts_nothing_twice(recommender, plays):
    assert recommender.update(events=plays) is recommender
    new = [(user, item, 1.8e9) for user in range(9000, 9030) for item in (1, 999)]
    updated = recommender.update(pl.DataFrame(new, ["user", "item", "timestamp"], orient="row"))
    assert updated.recommend(history=[1], n=1, at=1.8e9)["item"].to_list() == [999]
    with pytest.raises(StarcastError, match="cannot take ratings"):
        recommender.update([(1, 1, 5)])


def test_a_history_given_as_a_list_is_in_order():
    walks = [(user, (user + step) % 60, step) for user in range(600) for step in range(6)]
    model = starcast.train(events=pl.DataFrame(walks, ["user", "item", "position"], orient="row"))
    assert model.recommend(history=[9, 10, 39, 40], n=1)["item"][0] == 41
    assert model.recommend(history=[39, 40, 9, 10], n=1)["item"][0] == 11


def test_where_people_come_back_their_own_items_compete(orders, recommender):
    model = starcast.train(events=orders)
    staples = orders.group_by("user", "item").len().filter(pl.col("len") == 8)
    lists = model.recommend(all=True, n=3, at=START + 57 * DAY)
    assert len(lists.join(staples, ["user", "item"])) > 0.95 * len(lists)
    assert model.recommend(all=True, seen=False).join(orders, ["user", "item"]).is_empty()
    own = lists["item"][0]
    assert model.explain(lists["user"][0], own, at="last")["item"][0] == own
    assert not recommender.ranker.lists_repeats


def test_a_type_that_says_nothing_gets_little_weight_and_a_dismissal_holds(plays, one_epoch):
    rng = np.random.default_rng(0)
    views = plays.with_columns(item=rng.integers(1, 241, len(plays)), type=pl.lit("view"))
    views = views.with_columns(pl.col("timestamp") - 400 * DAY)
    model = starcast.train(events=pl.concat([views, plays.with_columns(type=pl.lit("Purchase"))]))
    weights = starcast.inspect(model)["type_weights"]
    assert weights["purchase"] == 1 and weights["view"] < 0.4
    before = model.recommend(1, at="last")["item"].to_list()
    dismissal = pl.DataFrame({"user": 1, "item": before[0], "type": "dismiss"})
    for seen in (True, False):
        assert before[0] not in model.recommend(1, events=dismissal, seen=seen)["item"]
    assert model.recommend(1, events=dismissal, at="last")["item"][:9].to_list() == before[1:]
    assert before[0] not in model.update(events=dismissal).recommend(1, 200, seen=True)["item"]


def test_trends_fade(plays):
    fad = pl.DataFrame({"user": range(1, 60), "item": 999, "timestamp": plays["timestamp"].max()})
    model = starcast.train(
        events=pl.concat([plays, fad.cast(plays.schema)]), ranker="popular decay=0.2"
    )
    end = fad["timestamp"][0]
    assert model.recommend("new", n=1, at=end + DAY)["item"][0] == 999
    assert 999 not in model.recommend("new", at=end + 9000 * DAY)["item"]


def test_each_user_is_asked_about_at_their_own_time(recommender):
    times = {3: 1.71e9, 1: 1.72e9}
    lists = recommender.recommend(
        at=pl.DataFrame({"user": list(times), "timestamp": list(times.values())})
    )
    expected = pl.concat(recommender.recommend(user, at=time) for user, time in times.items())
    assert_frame_equal(lists, expected, rel_tol=1e-3)


def test_an_audience_is_those_who_rank_the_item_highest(recommender):
    audience = recommender.audience("Starship Veldra", 5, at="last")
    everyone = recommender.recommend(all=True, only=["Starship Veldra"], at="last")
    assert audience.columns == ["item", "rank", "user", "score"]
    assert (
        audience["user"].to_list()
        == everyone.top_k(5, by="score").sort("score", descending=True)["user"].to_list()
    )


def test_list_metrics_by_hand():
    found = list_metrics(np.array([0, 0]), np.array([2, 3]), np.array([5, 1]), 3)
    first = {name: values[0] for name, values in found.items()}
    gain = 1 / np.log2(3) + 1 / 2
    assert first == pytest.approx(
        {
            "ndcg": gain / (1 + gain),
            "recall": 2 / 5,
            "precision": 2 / 3,
            "map": (1 / 2 + 2 / 3) / 3,
            "mrr": 1 / 2,
            "hit_rate": 1,
        }
    )
    assert not any(values[1] for values in found.values())


def test_evaluate_is_split_then_train_then_recommend(plays):
    train, test = starcast.split(events=plays)
    assert test["user"].is_unique().all() and len(train) + len(test) == len(plays)
    assert (
        train.join(test, "user")
        .select((pl.col("timestamp") < pl.col("timestamp_right")).all())
        .item()
    )
    lists = starcast.train(events=train).recommend(n=5, at=test.drop("item"))
    hits = lists.join(test, ["user", "item"])
    table = starcast.evaluate(events=plays, ranker=["hybrid", "popular"], k=5)
    assert table["ranker"].to_list() == ["hybrid", "popular"]
    assert table["users_scored"][0] == len(test)
    assert table["mrr"][0] == pytest.approx((1 / hits["rank"]).sum() / len(test))
    assert table["ndcg"][0] > 2 * table["ndcg"][1]


def test_a_basket_is_never_divided_and_rolling_folds_never_see_their_future(orders):
    _, test = starcast.split(events=orders, split="last")
    assert test.group_by("user").agg(pl.col("timestamp").n_unique(), pl.len())["len"].min() >= 3
    folds = starcast.split(events=orders, split="after", folds=3)
    for (train, test), (later, _) in pairwise(folds):
        assert train["timestamp"].max() < test["timestamp"].min()
        assert len(later) == len(train) + len(test)


def test_random_events_give_no_better_than_popularity():
    rng = np.random.default_rng(0)
    log = pl.DataFrame(
        {
            "user": rng.integers(0, 3000, 30_000),
            "item": rng.zipf(1.3, 30_000) % 500,
            "timestamp": START + rng.permutation(30_000),
        }
    )
    table = starcast.evaluate(events=log.unique(["user", "item"], maintain_order=True))
    assert table["ndcg"][0] < 1.1 * table["popular_ndcg"][0]


def test_scrambling_the_test_items_changes_no_list(orders, monkeypatch):
    seen, original = [], evaluation_lists.recommend_in_parts

    def recording(*arguments, **options):
        seen.append(pl.concat(original(*arguments, **options)))
        return seen[-1:]

    monkeypatch.setattr(evaluation_lists, "recommend_in_parts", recording)
    is_last = pl.col("timestamp") == pl.max("timestamp").over("user")
    other = pl.when(is_last).then((pl.col("item") * 7 + 3) % 100).otherwise("item")
    true, scrambled = (
        starcast.evaluate(events=log, split="last")["ndcg"][0]
        for log in (orders, orders.with_columns(item=other))
    )
    assert seen[0].equals(seen[1]) and true > 5 * scrambled


def test_few_users_are_warned_of(plays):
    with pytest.warns(starcast.StarcastWarning, match="only 20 users"):
        starcast.evaluate(events=plays.filter(pl.col("user") <= 20), ranker="popular")


def test_the_commands_take_events_alone(run, plays, one_epoch, small_sample):
    plays.write_csv("e.csv")
    assert "so these are events" in run("train e.csv -o lists").err
    run("split --events e.csv -o parts")
    run("train --events parts/train.csv --items films.csv -o lists")
    lists = pl.read_csv(run("recommend lists --at parts/at.csv -n 2").out.encode())
    assert len(lists) == 2 * len(pl.read_csv("parts/at.csv"))
    assert run("audience lists 1 -n 3").out.startswith("item,rank,user,score\n1,1,")
    assert "events more" in run("update lists --events parts/test.csv -o lists").err
    assert "events alone" in run("predict lists parts/pairs.csv", status=1).err
    assert '"events": ' in run("inspect --events e.csv --json").out
    assert "hit_rate" in run("evaluate --events e.csv --ranker ease -k 20 --report r.html").out
    assert run("tune --events e.csv --ranker svd --trials 2").out.startswith("svd")
    assert "Starcast recommends" in run("demo --events").out


def test_an_events_weight_says_nothing_of_later_events(orders):
    model = starcast.train(events=orders, ranker="popular")
    histories = training_histories(model.trained.dataset, model.trained.levels)
    assert len(np.unique(histories.values[~histories.are_repeats()])) == 1


def test_recent_popularity_counts_users_and_not_their_repeats(orders):
    end = orders["timestamp"].max()
    binge = pl.DataFrame({"user": 0, "item": 999, "timestamp": range(end, end + 9)})
    model = starcast.train(events=pl.concat([orders, binge.cast(orders.schema)]), ranker="popular")
    (item,) = model.trained.items.numbers(pl.Series([999]))
    assert model.ranker.popularity.counts[:, item].max() == 1


@pytest.mark.filterwarnings("ignore:bias cannot use")
def test_the_median_weight_takes_in_the_events_of_newly_rated_items(tmp_path):
    plays = pl.DataFrame({"user": [1, 1, 2], "item": [1, 9, 9], "weight": [1, 50, 50]})
    starcast.train([(1, 1, 4), (2, 2, 5)], "bias", events=plays).save(tmp_path / "m")
    old = starcast.load(tmp_path / "m")
    logs = [each.trained.interactions for each in (old, old.update([(3, 9, 4)]))]
    assert [log.event_statistics.median_total for log in logs] == [1, 50]


def test_an_update_without_times_keeps_the_types_apart():
    views = pl.DataFrame({"user": [1, 1, 2, 2], "item": [1, 2, 2, 3], "type": "view"})
    model = starcast.train(events=views, ranker="popular")
    dismissal = pl.DataFrame({"user": 1, "item": 1, "type": "dismiss"})
    assert 1 not in model.update(events=dismissal).recommend(1, seen=True)["item"]


def test_given_test_events_are_taken_out_of_training(orders):
    train, test = starcast.split(events=orders)
    found = [starcast.evaluate(events=log, test=test, ranker="repeats") for log in (orders, train)]
    assert found[0]["ndcg"][0] == pytest.approx(found[1]["ndcg"][0])


def test_a_few_timed_events_give_no_clock_to_a_log_of_positions(orders):
    model = starcast.train(events=orders.rename({"timestamp": "position"}))
    updated = model.update(events=pl.DataFrame({"user": 0, "item": [1, 2], "timestamp": START}))
    assert updated.ranker.is_ordered and not updated.ranker.is_timed
    with pytest.raises(StarcastError, match="needs timestamps or positions"):
        starcast.train(events=orders.drop("timestamp"), ranker="sequence")


def test_a_server_takes_events_and_dismissals_and_forgets_a_deleted_user(recommender, tmp_path):
    recommender.save(tmp_path / "m")
    with in_process(tmp_path / "m") as api:
        first, second, *rest = get(api, "recommend", user=1, details=True)
        assert first["prediction"] is None and any(row["because"] for row in rest)
        given = [
            {"user": 1, "item": first["item"], "type": "Dismiss"},
            {"user": 1, "item": second["item"]},
        ]
        api.post("/api/events", json={"events": given}).raise_for_status()
        listed = [row["item"] for row in get(api, "recommend", user=1, n=240, seen=True)]
        assert first["item"] not in listed and second["item"] in listed
        assert rate(api, (1, 1, 5)).status_code == 400
        assert api.delete("/api/ratings", params={"user": 2}).json()["deleted"]
        assert get(api, "recommend", user=2)[0]["basis"] == "unknown-user"
    updated = recommender.update(db=tmp_path / "m.db")
    assert "2" not in updated.trained.users
    assert first["item"] not in updated.recommend(1, 240, seen=True)["item"]
