"""What the models that train by epochs have in common."""

import functools
import subprocess
import sys
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import reference_kernels
import torch

import starcast
from starcast import StarcastError
from starcast.data.splits import validation_cut
from starcast.io.readers import read_ratings
from starcast.kernels.sparse import autograd, pytorch
from starcast.models import MODELS
from starcast.training import loop
from starcast.training.run import Run

SMOOTH = ["autorec", "cf-nade", "cf-nsvade"]  # the RBM's samples magnify a last digit
NETWORKS = [*SMOOTH, "rbm"]
CHANGES = {
    "side": "user",
    "hidden": 16,
    "activation": "tanh",
    "output_activation": "sigmoid",
    "l2": 2,
    "dropout": 0,
    "hidden_dropout": 0.3,
    "learning_rate": 0.001,
    "batch_size": 100,
    "epochs": 2,
    "top": "indicator",
    "knots": 2,
    "averaging": 0.99,
    "ordinal_weight": 1,
    "share_levels": False,
    "split_range": (0, 1),
    "rank": 4,
    "loss": "svr",
    "epsilon": 0.8,
    "C": 0.5,
    "smoothing": 0.2,
    "gibbs_steps": 3,
    "nonnegative": False,
    "effort": "quick",
    "components": 0,
    "sweeps": 3,
    "members": ["nmf", "bias"],
}


@pytest.fixture(scope="module")
def predictions(halves):
    def predictions(name, seed=0, **settings):
        recommender = starcast.train(halves[0], MODELS[name](**settings), seed=seed, ranker="none")
        return recommender.predict(halves[1])["prediction"]

    return predictions


@pytest.fixture(scope="module")
def cached(predictions):
    return functools.cache(predictions)


@pytest.fixture
def default(cached, short_training):
    """A test that compares with these has as short a training."""
    return cached


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        (n, s)
        for n in sorted(MODELS.keys() - {"bias"})
        for s in MODELS[n].model_fields
        if s not in ("patience", "plain", "time_bins", "time_windows", "neighbours")
    ],
)
def test_every_setting_matters(name, setting, predictions, default):
    assert (predictions(name, **{setting: CHANGES[setting]}) - default(name)).abs().mean() > 0.002


def test_the_blends_neighbours_matter(predictions):
    """Only after a full training: a short one gives them no weight."""
    assert (predictions("blend", neighbours=0) - predictions("blend")).abs().mean() > 0.002


@pytest.mark.parametrize("name", [*NETWORKS, "nmf", "bayes"])
def test_another_seed_gives_another_model(name, predictions, default):
    assert not predictions(name, seed=1).equals(default(name))


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize(
    "kernels", [pytorch, reference_kernels], ids=["the path of CUDA", "dense twins"]
)
def test_other_kernels_train_the_same_model(name, kernels, predictions, default, monkeypatch):
    expected = default(name)
    monkeypatch.setattr(autograd, "cpu", kernels)
    with torch.sparse.check_sparse_tensor_invariants():
        actual = predictions(name)
    assert not actual.equals(expected)
    np.testing.assert_allclose(actual, expected, atol=0.01)


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"blend"}))
@pytest.mark.usefixtures("short_training")
def test_validation_ratings_shape_nothing_until_they_rejoin(timed, name, monkeypatch):
    """Neither their values, nor who rated what, nor when. One stays, to be asked about."""
    epochs = count(1)
    monkeypatch.setattr(loop, "rmse", lambda *_: 1 / next(epochs))  # so that no run stops early
    data = read_ratings(timed).ratings
    held_out = validation_cut(data, seed=0)
    forge = held_out & (held_out.cumsum() > 1)
    forged = replace(
        data,
        items=np.where(forge, 0, data.items),
        values=np.where(held_out, 6 - data.values, data.values),
        times=np.where(forge, data.times + 1e7, data.times),
    )
    model = MODELS[name]().resolved(data)
    (true, asked), (false, misled) = (
        model.train(model.supported(d), held_out, Run()) for d in (data, forged)
    )
    assert asked.means[0] == pytest.approx(misled.means[0], abs=1e-4)
    assert not np.allclose(
        *(each.predict_all(np.arange(9), 240) for each in (true, false)), atol=0.01
    )


def in_a_new_process(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory as Linux reports it")
def test_memory_follows_the_ratings_not_users_times_items():
    """A dense matrix of this shape would take 10 GB, and one batch of it over 1."""
    script = """
import resource, numpy as np, polars as pl, starcast
ids = np.arange(100_000)
table = pl.DataFrame({"user": ids // 2, "item": ids % 50_000, "rating": 1 + ids % 5})
for name in ("autorec", "cf-nade", "rbm", "nmf"):
    recommender = starcast.train(table, f"{name} epochs=1", ranker="popular")
    assert len(recommender.recommend(range(30))) == 300
assert len(starcast.train(table, "bayes effort=quick sweeps=1").recommend(range(30))) == 300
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


def test_training_leaves_global_state_alone(ratings):
    torch.manual_seed(5)
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    with torch.no_grad():
        starcast.train(ratings, "autorec epochs=2 hidden=8,8", threads=1)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", SMOOTH)
def test_cuda_and_cpu_agree(halves, name):
    on_gpu, on_cpu = (
        starcast.train(halves[0], name, device=d).predict(halves[1]) for d in ("cuda", "cpu")
    )
    np.testing.assert_allclose(on_gpu["prediction"], on_cpu["prediction"], atol=0.02)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs no CUDA device")
def test_a_missing_gpu_is_named(ratings):
    with pytest.raises(StarcastError, match="no CUDA device"):
        starcast.train(ratings, device="cuda")
