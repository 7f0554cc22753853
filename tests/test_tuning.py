import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import optuna
import polars as pl
import pytest

import starcast
from starcast import StarcastError
from starcast.evaluation import objectives, search
from starcast.io.readers import read_ratings
from starcast.models import MODELS, Model


@pytest.mark.parametrize("name", [*MODELS, "cf-nsvade loss=svr", "autorec hidden=64,32"])
def test_every_point_of_a_space_is_a_model_that_reads_back(name, ratings):
    given = Model.parse(name)
    default = given.resolved(read_ratings(ratings).ratings)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    own = search.Search(given, default, None, study)
    models = [Model.parse(own._suggest(study.ask())) for _ in range(30)]
    assert len(set(map(str, models))) > 10
    for model in models:
        assert Model.parse(str(model)) == model
        assert set(str(given).split()) <= set(str(model).split())


def test_it_mends_a_poor_default_on_unseen_ratings(halves, error, monkeypatch):
    monkeypatch.setattr(starcast.NMF, "resolved", lambda self, _: self.with_defaults(l2=45.0))
    tuned = starcast.tune(halves[0], "nmf rank=8 epochs=5", trials=8)
    assert tuned.model.rank == 8 and tuned.rmse < tuned.default_rmse - 0.02
    before, after = (starcast.train(halves[0], m) for m in ("nmf rank=8 epochs=5", tuned.model))
    assert error(after, halves[1]) < error(before, halves[1]) - 0.02
    assert tuned.trials["pruned"].any() and not tuned.trials["pruned"][0]


def test_a_winner_by_luck_loses_to_the_defaults(ratings, monkeypatch):
    def errors(self, model, fold):
        luck = -0.1 if fold < objectives.FOLDS else 0.001
        return np.full(objectives.GROUPS, 1 + luck * (str(model) != "bias"))

    monkeypatch.setattr(objectives.RatingError, "_losses", errors)
    tuned = starcast.tune(ratings, "bias", trials=3)
    assert tuned.trials["change"].max() < 0
    assert (tuned.model, tuned.rmse) == (starcast.Bias(), tuned.default_rmse)


def test_settings_that_diverge_do_not_end_the_study(ratings, monkeypatch):
    space = {"learning_rate": [1e30, 0.004]}
    monkeypatch.setattr(starcast.AutoRec, "search_space", space)
    few = ratings.filter(pl.col("user") < 60)
    trials = starcast.tune(few, "autorec epochs=2 activation=relu", trials=4).trials
    assert len(trials) == 4 and trials["change"].max() == 4


def test_a_small_space_runs_out(ratings, monkeypatch):
    monkeypatch.setattr(starcast.Bias, "search_space", {"user_shrinkage": [1, 5]})
    assert len(starcast.tune(ratings, "bias").trials) < 2 * search.MAX_REPEATS


def test_the_time_runs_out_and_a_spent_study_is_not_run_again(ratings, tmp_path):
    first, again = (
        starcast.tune(ratings, "bias", minutes=1e-4, study=tmp_path / "s?%20") for _ in "12"
    )
    assert len(first.trials) == len(again.trials) == 1
    assert [file.name for file in tmp_path.iterdir()] == ["s?%20"]


def test_the_command_resumes_a_study_and_prints_what_train_takes(run):
    assert "holds 2 trials" in run("tune r.csv --model bias --trials 2").err
    printed = run("tune r.csv --model bias --trials 3")
    assert printed.err.count("%: ") == 1 and "holds 3 trials" in printed.err
    assert "holds 1 trial." in run("tune r.csv --model bias --trials 1 --seed 1").err
    assert "is empty" in run("train r.csv -o tuned --model ''", 2).err
    run(f"train r.csv -o tuned --model {shlex.quote(printed.out)}")


def test_no_other_file_is_taken_for_a_study(run):
    with closing(sqlite3.connect("ratings.db")) as database:
        database.execute("create table ratings (user)")
    for name in ("ratings.db", "films.csv", "m"):
        before = Path(name).read_bytes()
        assert "Choose another name" in run(f"tune r.csv --model bias --study {name}", 1).err
        assert Path(name).read_bytes() == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"minutes": 0}, "above 0"),
        ({"trials": 0}, "1 or more"),
        ({"model": "blend members=bayes"}, "Leave some of it out"),
        ({"ratings": [(1, 2, 3)]}, "200 ratings"),
    ],
)
def test_bad_requests_are_named(options, cause, ratings):
    with pytest.raises(StarcastError, match=cause):
        starcast.tune(**{"ratings": ratings, "model": "bias"} | options)
