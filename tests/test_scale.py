"""The generator, what follows the size of the data, and lists in bulk."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import starcast
from starcast import StarcastError, resources
from starcast.data import matrix
from starcast.data.histories import Histories
from starcast.data.levels import Levels
from starcast.data.ratings import Ratings, Scale
from starcast.io.datasets import synthetic
from starcast.models import MODELS, Model, bias
from starcast.ranking import device, train
from starcast.recommender import memory, recommend


@pytest.fixture(scope="module")
def made():
    return starcast.generate(60_000, users=600, items=700)


def test_generated_ratings_have_the_shape_asked_for_and_long_tails(made):
    assert (len(made.train), len(made.test)) == (60_000, 6000)
    both = pl.concat([made.train, made.test])
    assert not both.select("user", "item").is_duplicated().any()
    assert both["user"].n_unique() == 600 and both["item"].max() <= 700
    for side in ("user", "item"):
        counts = both[side].value_counts()["count"]
        assert counts.max() > 20 * counts.quantile(0.02)
    assert_frame_equal(starcast.generate(60_000, users=600, items=700).train, made.train)
    assert not starcast.generate(60_000, users=600, items=700, seed=1).train.equals(made.train)


def test_with_enough_ratings_a_model_nears_the_lowest_error_from_above(monkeypatch, error):
    monkeypatch.setattr(synthetic, "STRENGTHS", np.array([0.5]))
    monkeypatch.setattr(synthetic, "RATINGS_CHUNK", 9000)
    train, test, lowest = starcast.generate(100_000, users=500, items=1000, timestamps=False)
    bayes, bias = (error(starcast.train(train, m), test) for m in ("bayes rank=3", "bias"))
    assert lowest < bayes < lowest + 0.2 * (bias - lowest)


def test_the_command_generates_files_and_replaces_none(run):
    assert 0.6 < float(run("generate 2k -o made").out) < 0.9
    assert len(Path("made/train.csv").read_text().splitlines()) == 2001
    assert "there already" in run("generate 3000 -o made", 1).err
    assert "a fifth of all pairs" in run("generate 1,000,000 --users 1k --items 10 -o other", 1).err
    assert "50k or 10M" in run("generate many -o other", 2).err
    assert "GB" in run("generate 900b -o other", 1).err


class Shaped(Ratings):
    """Only the sizes of so many ratings."""

    def __len__(self):
        return self.values

    @property
    def support(self):
        return len(self) / (self.n_users * self.n_items) ** 0.5


def shaped(n, users, items):
    return Shaped(None, None, n, users, items, Scale(1, 5), times=())


def test_defaults_follow_the_size():
    small, large = shaped(10**6, 6000, 4000), shaped(10**8, 480_000, 17_770)
    before, after = (starcast.CFNade().resolved(each) for each in (small, large))
    assert (before.side, before.batch_size, before.epochs) == ("item", 1000, 40)
    assert after.side == "user" and after.batch_size < 8000 and after.epochs < before.epochs
    assert starcast.CFNade(batch_size=120_000).resolved(large).learning_rate == before.learning_rate
    assert starcast.CFNade(side="item").resolved(large).rank
    labels = [[m.label for m in starcast.Blend().resolved(x).models()] for x in (small, large)]
    assert labels[0] == ["bayes", "autorec", "cf-nade", "cf-nade side=user"]
    assert labels[1] == ["bayes", "autorec side=user", "cf-nade side=user"]
    assert len(starcast.Blend().resolved(shaped(10**8, 10**6, 10**6)).members) == 1


@pytest.mark.parametrize("name", MODELS)
def test_a_hundred_million_ratings_fit_in_16_gb_and_a_billion_do_not(name, monkeypatch):
    monkeypatch.setenv(resources.MEMORY_VARIABLE, "16")
    fitting, beyond = shaped(10**8, 480_000, 17_770), shaped(10**9, 4_800_000, 30_000)
    memory.check(Model.parse(name).resolved(fitting), fitting)
    with pytest.raises(StarcastError, match=r"16\.00 GB\. You can use fewer ratings, or raise"):
        memory.check(Model.parse(name).resolved(beyond), beyond)


def test_workers_share_a_machines_memory_but_not_a_limit_that_is_set(monkeypatch):
    ratings = shaped(10**8, 480_000, 17_770)
    monkeypatch.setattr(memory, "local_world_size", lambda group: 4)
    monkeypatch.setattr(memory, "memory_limit", lambda: 16e9)
    with pytest.raises(StarcastError, match="use more machines"):
        memory.check(starcast.Bias(), ratings)
    monkeypatch.setenv(resources.MEMORY_VARIABLE, "16")
    memory.check(starcast.Bias(), ratings)


def test_a_job_that_cannot_fit_is_refused_before_it_trains(run, monkeypatch):
    monkeypatch.setenv(resources.MEMORY_VARIABLE, "2")
    said = run("train r.csv -o big --model autorec --set hidden=10000,10000,10000", 1).err
    assert "You can lower hidden" in said and "epoch" not in said
    monkeypatch.setenv(resources.MEMORY_VARIABLE, "16 GB")
    assert "number of gigabytes" in run("train r.csv -o big", 1).err


@given(st.integers(0, 1000), st.sampled_from([1e3, 1e7, 1e11]))
def test_work_in_blocks_gives_what_plain_sorting_does(seed, span):
    rng = np.random.default_rng(seed)
    users, items = (
        x.astype(np.int32) for x in np.nonzero(rng.random((9, 30)) < rng.random((9, 1)))
    )
    times, stars = rng.choice(rng.uniform(-span, span, 8), len(users)), np.float32(items % 5 + 1)
    ratings = Ratings(users, items, stars, 9, 30, Scale(1, 5), times)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matrix, "BLOCK", 16)
        patch.setattr(matrix, "COUNT_CHUNK", 16)
        np.testing.assert_equal(ratings.item_counts, np.bincount(items, minlength=30))
        patch.setattr(bias, "CHUNK_BLOCKS", 1)
        own, (of_users, of_items) = bias.RatedMatrix(ratings), (rng.random(9), rng.random(30))
        np.testing.assert_allclose(
            own.by_user(of_items), np.bincount(users, of_items[items], 9), 1e-5
        )
        np.testing.assert_allclose(
            own.by_item(of_users), np.bincount(items, of_users[users], 30), 1e-5
        )
        sums = np.bincount(users, stars - 2, 9), np.bincount(items, stars - 2, 30)
        np.testing.assert_equal(own.centred_sums(2), (*sums, np.square(stars - 2).sum()))
        for each in starcast.Bayes().spans().values():
            expected = np.unique(each.keys(users, items, times), return_inverse=True)
            np.testing.assert_equal(each.unique_keys(ratings), expected)
        histories = Histories.of(ratings, None, Levels.of(ratings))
    order = np.lexsort((times, users))
    np.testing.assert_equal((histories.users, histories.times), (users[order], times[order]))
    found = replace(histories, values=histories.times)[histories.pair_codes().argsort()]
    np.testing.assert_equal((found.items, found.values), (items, times))


@pytest.mark.parametrize(
    "options", [{"at": "last"}, {"exclude": [1, 2, 3], "variety": 0.5, "n": 30}]
)
def test_the_path_of_cuda_lists_what_the_cpus_does(made, options, one_epoch):
    recommender, users = starcast.train(made.train, "bias"), [*range(1, 200), "stranger"]
    expected = recommender.recommend(users, **options)
    scorers = [device.on_device(each, torch.device("cpu")) for each in recommender.ranker.scorers]
    assert all(isinstance(each, device.OnDevice) for each in (*scorers[:3], scorers[3].transitions))
    moved = starcast.Recommender(
        recommender.trained, replace(recommender.ranker, on_device=scorers)
    )
    actual = moved.recommend(users, **options)
    assert (actual["item"] == expected["item"]).mean() > 0.99
    np.testing.assert_allclose(actual["score"].sum(), expected["score"].sum(), rtol=1e-3)
    if not torch.cuda.is_available():
        with pytest.raises(StarcastError, match="no CUDA device"):
            recommender.recommend(users, device="cuda")


def test_lists_made_on_threads_are_those_made_in_one_go(made, monkeypatch, one_epoch):
    recommender = starcast.train(made.train, "bayes effort=quick")
    monkeypatch.setattr(recommend, "USER_CHUNK", 1000)
    expected = recommender.recommend(all=True, at="last")
    monkeypatch.setattr(recommend, "USER_CHUNK", 23)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    actual = recommender.recommend(all=True, at="last")
    assert_frame_equal(
        *(x.select("user", "rank", "score") for x in (actual, expected)), rel_tol=1e-3
    )
    assert (actual["item"] == expected["item"]).mean() > 0.998  # near ties may change places


@pytest.mark.parametrize(("given", "expected"), [("1", 1), ("", 3), ("0", 3), ("8", 3)])
def test_lists_take_the_threads_that_torchrun_allows(monkeypatch, given, expected):
    monkeypatch.setattr(resources, "cores", lambda: 3)
    monkeypatch.setenv("OMP_NUM_THREADS", given)
    assert resources.default_threads() == expected


def test_fitting_the_scorers_once_leaves_no_item_without_neighbours(made, monkeypatch, one_epoch):
    monkeypatch.setattr(train, "REFIT_SHARE", 1)
    lone = made.train.group_by("user").agg(
        item=pl.col("user").first() + 1000,
        rating=pl.lit(5, pl.Int8),
        timestamp=pl.col("timestamp").max() + 1,
    )
    ranker = starcast.train(pl.concat([made.train, lone]), "bias").ranker
    assert ranker.scorers[1].weights.codes.any(1).all()
    assert ranker.popularity.totals.sum() == len(made.train) + len(lone)
