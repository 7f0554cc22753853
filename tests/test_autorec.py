import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import torch

import starcast
from starcast import AutoRec, StarcastError
from starcast.data.dataset import Dataset
from starcast.data.splits import validation_cut
from starcast.kernels import autograd, dense, portable
from starcast.models.autorec.learner import AutoRecLearner
from starcast.models.autorec.network import ACTIVATIONS, activate_output

CPU = torch.device("cpu")
CHANGES = {
    "side": "user",
    "hidden": (32, 16, 32),
    "activation": "tanh",
    "output_activation": "sigmoid",
    "l2": 5,
    "dropout": 0,
    "hidden_dropout": 0.3,
    "learning_rate": 0.001,
    "batch_size": 100,
    "epochs": 5,
    "plain": True,
}


@pytest.fixture(scope="module")
def default(halves):
    return starcast.train(halves[0]).predict(halves[1])["prediction"]


@pytest.mark.parametrize("setting", sorted(AutoRec.model_fields.keys() - {"patience"}))
def test_every_setting_matters(setting, halves, default):
    changed = starcast.train(halves[0], AutoRec(**{setting: CHANGES[setting]}))
    assert (changed.predict(halves[1])["prediction"] - default).abs().mean() > 0.01


def test_patience_decides_when_to_stop(ratings):
    noise = ratings.with_columns(pl.col("rating").shuffle(seed=0))
    runs = [starcast.train(noise, AutoRec(patience=patience)) for patience in (1, 8)]
    assert starcast.inspect(runs[0])["epochs_run"] < starcast.inspect(runs[1])["epochs_run"] < 20


def test_another_seed_gives_another_model(halves, default):
    assert not starcast.train(halves[0], seed=1).predict(halves[1])["prediction"].equals(default)


@pytest.mark.parametrize("side", ["item", "user"])
def test_recommends_the_planted_taste(ratings, films, side):
    recommender = starcast.train(ratings, AutoRec(side=side))
    for genre in films["genre"].unique():
        loved, others = films.filter(genre=genre)["item"], films.filter(pl.col("genre") != genre)
        history = dict.fromkeys(loved[:8], 5) | dict.fromkeys(others["item"][::13], 2)
        assert set(recommender.recommend(history=history, n=5)["item"]) <= set(loved)


@pytest.mark.parametrize("kernels", [portable, dense], ids=["the path of CUDA", "dense twins"])
def test_other_kernels_train_the_same_model(kernels, halves, default, monkeypatch):
    monkeypatch.setattr(autograd, "cpu", kernels)
    with torch.sparse.check_sparse_tensor_invariants():
        predictions = starcast.train(halves[0]).predict(halves[1])["prediction"]
    assert not predictions.equals(default)
    np.testing.assert_allclose(predictions, default, atol=0.01)


def test_the_output_follows_the_equations(ratings):
    data = Dataset.read(ratings).ratings
    codes = starcast.train(ratings).trained.predictor
    x = np.zeros((data.n_items, data.n_users))
    x[data.items, data.users] = codes.inputs.of(data)
    v, c = codes.encoder["weights.0"][:, 0], codes.encoder["biases.0"]
    code = 1 / (1 + np.exp(-(x @ v + c))) - 1 / (1 + np.exp(-c))
    users = np.arange(data.n_users)
    expected = codes.offsets.score_all(users) + codes.spread * codes.users @ code.T
    np.testing.assert_allclose(codes.score_all(users), expected, atol=1e-4)


def test_validation_ratings_shape_nothing_until_they_rejoin(ratings):
    data = Dataset.read(ratings).ratings
    held_out = validation_cut(data, seed=0)
    values = np.where(held_out, 6 - data.values, data.values)
    items = np.where(held_out, 0, data.items)  # not even who rated what may get through
    forged = starcast.Ratings(data.users, items, values, data.n_users, data.n_items, data.scale)
    learners = [
        AutoRecLearner(AutoRec().settled(data), d, held_out, 0, CPU) for d in (data, forged)
    ]
    for learner in learners:
        for _ in range(3):
            learner.epoch(np.ones(learner.steps))
            learner.forecast()
    np.testing.assert_array_equal(*(each.predictor().score_all(np.arange(9)) for each in learners))
    for learner in learners:
        learner.rejoin()
    assert not np.allclose(*(each.predictor().score_all(np.arange(9)) for each in learners))


def in_a_new_process(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory as Linux reports it")
def test_memory_follows_the_ratings_not_users_times_items():
    """A dense matrix of this shape would take 40 GB, and one batch of it 5."""
    script = """
import resource, numpy as np, polars as pl, starcast
ids = np.arange(200_000)
table = pl.DataFrame({"user": ids // 2, "item": ids % 100_000, "rating": 1 + ids % 5})
assert len(starcast.train(table, "autorec epochs=1").recommend(range(300))) == 3000
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    assert int(in_a_new_process(script)) < 2e6  # kB


def test_the_thread_limit_holds_from_the_first_run():
    script = """
import starcast, torch
seen = set()
rows = [(k % 7, k % 11, k % 5) for k in range(70)]
starcast.train(rows, threads=1, progress=lambda _: seen.add(torch.get_num_threads()))
print(seen)
"""
    assert in_a_new_process(script) == "{1}"


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_output_activations_fit_the_scale(activation):
    scale = Dataset.read([(1, 1, -10), (1, 2, 30)]).ratings.scale
    low, *middle, high = activate_output(torch.tensor([-999, 10, 10.5, 999]), activation, scale)
    assert float(middle[0]) == pytest.approx(10, abs=1.1)
    assert float(middle[1] - middle[0]) == pytest.approx(0.5, abs=0.03)
    if activation in ("sigmoid", "tanh"):
        assert (low, high) == (-10, 30)


def test_divergence_stops_with_the_cause(ratings):
    with pytest.raises(StarcastError, match=r"diverged.*learning_rate"):
        starcast.train(ratings, AutoRec(activation="identity", learning_rate=1e20))


def test_training_leaves_global_state_alone(ratings):
    torch.manual_seed(5)
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    with torch.no_grad():
        starcast.train(ratings, "autorec epochs=2 hidden=8,8", threads=1)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_and_cpu_agree(halves):
    on_gpu, on_cpu = (
        starcast.train(halves[0], device=d).predict(halves[1]) for d in ("cuda", "cpu")
    )
    np.testing.assert_allclose(on_gpu["prediction"], on_cpu["prediction"], atol=0.02)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs no CUDA device")
def test_a_missing_gpu_is_named(ratings):
    with pytest.raises(StarcastError, match="no CUDA device"):
        starcast.train(ratings, device="cuda")


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("autorek", "Did you mean 'autorec'"),
        ("autorec hiden=5", "Did you mean 'hidden'"),
        ("autorec side=both", "side=both should be 'item' or 'user'"),
        ("autorec hidden=5,0", "hidden=5,0 should be greater than 0"),
        ("autorec dropout=1", "dropout=1 should be less than 1"),
        ("autorec l2=nan", "l2=nan should be a finite number"),
        ("autorec side", "KEY=VALUE"),
    ],
)
def test_bad_settings_are_named(ratings, description, message):
    with pytest.raises(StarcastError, match=message):
        starcast.train(ratings, description)


def test_widths_can_be_written_in_any_usual_way():
    assert AutoRec(hidden=500) == AutoRec(hidden="500") == AutoRec(hidden=np.int64(500))
    assert AutoRec(hidden=[5, 2, 5]) == AutoRec(hidden="5,2,5")
