"""What every ranker must do, and what a user's own model or scorer gets."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest

import starcast
from starcast import StarcastError
from starcast.ranking import RANKERS

SCORERS = [name for name in RANKERS if name not in ("none", "repeats")]


@pytest.fixture(scope="module")
def recommenders(timed, titles):
    items = {"content": titles}
    rankers = {name: name for name in RANKERS} | {"sequence": "sequence epochs=2"}
    return {
        name: starcast.train(timed, "bias", ranker=ranker, items=items.get(name))
        for name, ranker in rankers.items()
    }


@pytest.mark.parametrize("name", SCORERS)
def test_lists_are_full_new_filtered_and_the_same_after_loading(
    name, recommenders, timed, tmp_path
):
    recommender = recommenders[name]
    lists = recommender.recommend([1, 2, 10**6], exclude=range(1, 50), at="last")
    assert len(lists) == 30
    assert lists["item"].min() >= 50
    assert lists.join(timed, ["user", "item"]).is_empty()
    assert lists.filter(user=1)["score"].is_sorted(descending=True)
    assert len(recommender.similar(1, n=3)) == 3
    recommender.save(tmp_path / "m")
    loaded = starcast.load(tmp_path / "m")
    assert loaded.recommend([1, 2, 10**6], exclude=range(1, 50), at="last").equals(lists)
    assert starcast.inspect(loaded)["ranker"].split()[0] == name
    assert loaded.update([(1, 10**6, 5, 1.6e9)]).ranker.settings == recommender.ranker.settings


@pytest.mark.parametrize("name", ["hybrid", "ease", "item-knn", "svd"])
def test_personal_rankers_beat_popularity(name, ratings):
    table = starcast.evaluate(ratings, "bias", ranker=[name, "popular"])
    assert table["ranker"].to_list() == [name, "popular"]
    assert table["ndcg"][0] > 1.1 * table["ndcg"][1]


def test_transitions_find_a_planted_order():
    rows = [(u, (u + k) % 60, 1 + (u + k) % 5, 1.6e9 + k) for u in range(240) for k in range(8)]
    recommender = starcast.train(rows, "bias", ranker="transitions")
    assert recommender.recommend(5, n=1, at="last")["item"].to_list() == [13]


@pytest.mark.parametrize(
    "ranker",
    [
        "ease l2=1",
        "ease max_items=150",
        "item-knn neighbours=3",
        "item-knn alpha=0",
        "item-knn beta=0",
        "item-knn power=2",
        "svd rank=2",
        "svd alpha=0",
        "svd power=1",
        "transitions neighbours=3",
        "transitions window=2",
        "transitions depths=1,2",
        "transitions session=1",
        "popular decay=0.1",
        "hybrid members=svd",
        "hybrid members=ease,item-knn,svd,transitions(decays=1,2)",
        "hybrid candidates=10",
        "hybrid session_gap=1e9",
        "hybrid time_scales=1,2",
    ],
)
def test_every_setting_matters(ranker, recommenders, timed):
    changed = starcast.train(timed, "bias", ranker=ranker)
    usual = recommenders[ranker.split()[0]]
    asked = {"user": range(1, 30), "at": 1.53e9}
    assert not changed.recommend(**asked).equals(usual.recommend(**asked))


def test_no_ranker_still_predicts_and_lists_by_rating(recommenders):
    none, hybrid = recommenders["none"], recommenders["hybrid"]
    assert none.recommend(1, by="rating").equals(hybrid.recommend(1, by="rating"))
    with pytest.raises(StarcastError, match="ranker='none', so it lists only by='rating'"):
        none.recommend(1)


def test_the_commands_take_a_ranker(run):
    run("train r.csv --model bias --ranker 'ease l2=50' -o e")
    assert "ease l2=50" in run("inspect e").out
    table = run("evaluate r.csv --model bias --ranker ease --ranker none").out
    assert pl.read_csv(table.encode())["ranker"].to_list() == ["ease", "none"]
    assert run("tune r.csv --ranker svd --set rank=4 --trials 2").out.startswith("svd rank=4")
    assert "Did you mean" in run("train r.csv --ranker eas -o e", status=1).err
    assert "--model or --ranker" in run("tune r.csv", status=2).err


@dataclass
class Means(starcast.Predictor):
    items: np.ndarray

    def predict(self, users, items, times=None):
        return starcast.Prediction(self.items[items])


class ItemMean(starcast.Model):
    name = "item-mean"
    fitted = Means
    shrinkage: float = 5.0

    def fit(self, ratings, rng):
        mean = ratings.values.mean()
        sums = np.bincount(ratings.items, ratings.values - mean, ratings.n_items)
        return Means(mean + sums / (ratings.item_counts + self.shrinkage))


@dataclass
class Counts(starcast.FittedScorer):
    counts: np.ndarray

    def score(self, query):
        return np.tile(self.counts, (len(query), 1))


class Rarest(starcast.ItemScorer):
    name = "rarest"
    fitted = Counts

    def fit(self, histories, rng):
        return Counts(1 / (1.0 + histories.item_counts))


def test_a_users_own_classes_answer_and_load_only_where_they_are_imported(ratings, tmp_path):
    recommender = starcast.train(ratings, "item-mean shrinkage=2", ranker=Rarest())
    counts = ratings["item"].value_counts()
    first = recommender.recommend(history={1: 5}, n=1).join(counts, "item")
    assert first["count"][0] == counts["count"].min()
    recommender.save(tmp_path / "m")
    assert starcast.load(tmp_path / "m").recommend(1).equals(recommender.recommend(1))
    command = [sys.executable, "-m", "starcast", "recommend", tmp_path / "m", "--user", "1"]
    refusal = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert "needs the model 'item-mean'. If that is your own, import its class" in refusal


def test_what_could_not_be_loaded_is_refused_before_it_is_saved(ratings, tmp_path):
    @dataclass
    class Table(starcast.FittedScorer):
        counts: pl.Series

        def score(self, query):
            return np.tile(self.counts.cast(float), (len(query), 1))

    class Textual(starcast.ItemScorer):
        name = "textual"
        fitted = Table

        def fit(self, histories, rng):
            return Table(pl.Series(histories.item_counts).cast(str))

    with pytest.raises(StarcastError, match=r"Cannot store .*counts"):
        starcast.train(ratings, "bias", ranker=Textual())
