"""The sampler's kernels and draws, against their definitions."""

import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

import starcast
from starcast.data.vectors import widened
from starcast.kernels import segments
from starcast.kernels.solve import pytorch_rows, rows
from starcast.models.bayes import gibbs
from starcast.models.bayes.priors import Prior, PriorFeatures
from starcast.models.bayes.train import interpolate
from starcast.models.fold_in import ridge, ridge_with_groups

pytestmark = pytest.mark.usefixtures("two_threads")

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ON_ANY_DEVICE = gibbs.Solver(
    partial(pytorch_rows.draw, DEVICE), partial(pytorch_rows.statistics, DEVICE)
)


@pytest.mark.parametrize("solver", [rows, ON_ANY_DEVICE], ids=["numba", "torch"])
@given(st.integers(0, 1000), st.sampled_from([1, 7, 8, 14, 15, 16, 17, 18, 31, 32, 33, 47]))
def test_row_draws_and_residuals_agree_with_dense_algebra(solver, seed, size):
    rng = np.random.default_rng(seed)

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    starts = np.cumsum([0, 0, 1, 7, rows.BLOCK, 2 * rows.BLOCK + 3])
    given = rows.Rows(starts, rng.integers(0, 20, starts[-1], np.int32), normal(starts[-1]))
    fixed, shifts, weighted_means, noise = (
        normal(20, size),
        normal(20),
        normal(5, size),
        normal(5, size),
    )
    weights, precision = (np.exp(normal(5) / 2), np.exp(normal(20) / 2)), normal(size, size)
    precision = precision @ precision.T + np.eye(size, dtype=np.float32)
    means, draws = solver.draw(given, fixed, shifts, weights, precision, weighted_means, noise)
    summed = solver.statistics(given, fixed, shifts, weights[1])
    no_ratings = given._replace(starts=0 * starts)
    from_sums = solver.draw(
        no_ratings, fixed, shifts, weights, precision, weighted_means, noise, summed
    )
    np.testing.assert_allclose(from_sums, (means, draws), atol=2e-3)
    left = rows.residuals(given, draws, fixed, shifts)
    for row in range(5):
        own = slice(starts[row], starts[row + 1])
        x, y = fixed[given.columns[own]], given.targets[own] - shifts[given.columns[own]]
        weighted = x.T * weights[0][row] * weights[1][given.columns[own]].astype(float)
        gram = precision + weighted @ x
        mean = np.linalg.solve(gram, weighted_means[row] + weighted @ y)
        np.testing.assert_allclose(means[row], mean, atol=2e-3)
        spread = np.linalg.solve(np.linalg.cholesky(gram).T, noise[row])
        np.testing.assert_allclose(draws[row], mean + spread, atol=2e-3)
        np.testing.assert_allclose(left[own], y - x @ draws[row], atol=1e-3)


def test_the_path_of_cuda_samples_as_the_cpus_does(timed, monkeypatch):
    def predictions():
        return starcast.train(timed, "bayes sweeps=6", device="cpu").predict(timed)["prediction"]

    expected = predictions()
    monkeypatch.setattr(gibbs, "solver_for", lambda device: ON_ANY_DEVICE)
    monkeypatch.setattr(pytorch_rows, "MAX_BATCH_FLOATS", 2**18)
    assert 0 < (predictions() - expected).abs().mean() < 0.01


def test_the_path_of_cuda_mixes_no_devices():
    """The meta device computes nothing, but refuses a tensor from the CPU as a GPU would."""
    given = rows.Rows(np.array([0, 4, 8, 9]), np.zeros(9, int), np.zeros(9, np.float32))
    of_columns = [np.zeros(shape, np.float32) for shape in ([5, 2], [5], [5])]
    grams = pytorch_rows._grams(torch.device("meta"), given, *of_columns)
    floats = [torch.zeros(shape, device="meta") for shape in ([3], [2, 2], [3, 2], [3, 2], [3, 5])]
    assert pytorch_rows._solved(grams, *floats).shape == (2, 3, 2)


@given(st.integers(0, 1000), st.integers(0, 50))
def test_group_sums_agree(seed, n):
    rng = np.random.default_rng(seed)
    owners, (values, weights) = rng.integers(0, 7, n, np.int32), rng.random((2, n), np.float32)
    expected = [np.bincount(owners, each, 7) for each in (weights, values * weights)]
    np.testing.assert_allclose(
        segments.Segments.of(owners, 7).weighted_sums(values, weights), expected, 1e-5
    )
    owners.sort()  # so that each thread spans only some of the groups
    expected = [np.bincount(owners, each, 7) for each in (weights, values * weights)]
    np.testing.assert_allclose(
        segments.Segments.of(owners, 7).weighted_sums(values, weights), expected, 1e-5
    )
    shifts, before = rng.random(7, np.float32), values.copy()
    segments.Segments.of(owners, 7).subtract(shifts, values)
    np.testing.assert_array_equal(values, before - segments.take(owners, shifts))


def test_the_components_are_the_leading_singular_vectors():
    rng = np.random.default_rng(0)
    chances = np.kron(np.eye(3), np.ones((40, 30))) * 0.8 + 0.02
    feedback = (rng.random(chances.shape) < chances).astype(np.float32)
    features = PriorFeatures.of(scipy.sparse.csr_array(feedback), None, 8, rng)
    weighted = feedback * features.column_weights
    weighted /= np.linalg.norm(weighted, axis=1, keepdims=True)
    np.testing.assert_allclose(features.values[:, 3:], weighted @ features.basis.numpy(), atol=1e-4)
    exact = np.linalg.svd(weighted, compute_uv=False)[:3]
    np.testing.assert_allclose(features.values[:, 3:6].norm(dim=0), exact, rtol=0.01)


def test_the_prior_recovers_planted_loadings_and_covariance():
    rng = np.random.default_rng(0)
    values, loadings = rng.standard_normal((5000, 6), np.float32), rng.normal(size=(6, 2))
    loadings[3:], covariance = 0, np.array([[0.5, 0.3], [0.3, 2]])
    vectors = values @ loadings + rng.multivariate_normal([0, 0], covariance, len(values))
    rated = np.arange(len(values)) >= 100
    vectors[~rated] = 99
    prior = Prior(
        PriorFeatures(torch.from_numpy(values), np.arange(6) // 3, None, None), rated, rng
    )
    draws = [prior.draw(vectors.astype(np.float32)) or prior.loadings.numpy() for _ in range(200)]
    np.testing.assert_allclose(np.mean(draws, 0), loadings, atol=0.08)
    np.testing.assert_allclose(np.var(draws, 0)[:3].mean(0), np.diag(covariance) / 4900, rtol=0.25)
    np.testing.assert_allclose(prior.precision.inverse(), covariance, atol=0.15)
    assert prior.penalties[1] > 20 * prior.penalties[0]


def test_an_erratic_user_gets_a_wider_spread(ratings):
    erratic = pl.col("user") % 4 == 0
    noisy = ratings.with_columns(
        pl.when(erratic).then(pl.col("rating").shuffle(seed=0)).otherwise("rating")
    )
    posterior = starcast.train(noisy, "bayes").trained
    is_erratic = posterior.users.labels().to_numpy() % 4 == 0
    noise = posterior.predictor.user_noise
    assert noise[is_erratic].mean() > 1.5 * noise[~is_erratic].mean()


def test_an_update_is_blind_to_a_rotation_of_the_factors(ratings):
    old = widened(starcast.train(ratings, "bayes effort=quick").trained.predictor)
    turn = np.eye(old.users.shape[2], dtype=np.float32)
    turn[:-1, :-1] = np.linalg.qr(np.random.default_rng(0).normal(size=turn[1:, 1:].shape))[0]
    known, users = old.user_evidence.copy(), np.arange(50)
    known[0, 0] *= 2  # the first user has as many ratings again, all of them a star higher
    raised = old.users @ turn
    raised[:, :, -1] += 1 / old.levels.std
    new = replace(old, users=raised, items=old.items @ turn, user_evidence=known)
    moves = interpolate(old, new, 12).predict_all(users, 240) - old.predict_all(users, 240)
    assert moves[0] == pytest.approx(0.96, abs=0.15) and moves[1:] == pytest.approx(0, abs=0.03)


def test_the_chain_recovers_planted_noise_and_time_biases():
    rng, (users, items) = np.random.default_rng(0), np.indices((300, 100)).reshape(2, -1)
    days = rng.integers(0, 5, len(users))
    values = rng.normal(0, 0.6, (300, 5))[users, days] + rng.normal(0, 0.5, len(users))
    times = 86_400 * (20_000 + days) + rng.integers(0, 86_400, len(users))
    table = pl.DataFrame({"user": users, "item": items, "rating": values, "timestamp": times})
    posterior = starcast.train(table, "bayes rank=2").trained.predictor
    unit, time_biases = posterior.levels.std**2, posterior.time_biases
    assert time_biases["day"].variance * unit == pytest.approx(0.36, rel=0.15)
    noise = (
        posterior.user_noise.mean() * posterior.item_noise.mean() + time_biases["burst"].variance
    )
    assert noise * unit == pytest.approx(0.25, rel=0.15)


@given(st.integers(0, 1000), st.integers(1, 40), st.integers(0, 2))
def test_biases_of_nested_groups_are_those_of_one_dense_regression(seed, n, depth):
    rng = np.random.default_rng(seed)
    features, targets, bursts = (
        rng.normal(size=(n, 5)),
        rng.normal(size=n),
        rng.integers(9, 30, n),
    )
    effects = [(members, rng.uniform(0.1, 2, n)) for members in (bursts, bursts // 4)][:depth]
    blocks = [(members[:, None] == np.arange(30)) * loads[:, None] for members, loads in effects]
    dense = ridge(np.hstack([features, *blocks]), targets)
    weights, biases = ridge_with_groups(features, targets, effects)
    np.testing.assert_allclose(weights, dense[:5], atol=1e-9)
    for own, all_groups, (members, _) in zip(
        biases, dense[5:].reshape(-1, 30), effects, strict=True
    ):
        np.testing.assert_allclose(own, all_groups[members], atol=1e-9)


def test_a_history_over_thousands_of_days_takes_little_memory():
    rows = starcast.generate(20_000, users=100, items=3000).train
    recommender = starcast.train(rows, "bayes effort=quick")
    items = rows["item"].unique().to_list()
    history = [("new", item, 4, 9e8 + day * 86_400) for day, item in enumerate(items)]
    tracemalloc.start()
    recommender.recommend(history=history)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(items) > 1500 and peak < 10_000 * len(items)


def test_time_bins_follow_the_setting_and_are_stored(timed, error, tmp_path):
    train, test = starcast.split(timed)
    default = starcast.train(train, "bayes effort=quick")
    too_fine = starcast.train(train, "bayes effort=quick time_bins=1,2,3")
    assert error(default, test) < error(too_fine, test) - 0.02
    too_fine.save(tmp_path / "m")
    answers = [
        m.predict(test, history=test[:50]) for m in (too_fine, starcast.load(tmp_path / "m"))
    ]
    assert answers[0].equals(answers[1])


@pytest.mark.parametrize("seconds", ["600", "600,900,86400"])
def test_time_bins_must_nest(seconds):
    with pytest.raises(starcast.StarcastError, match="the second a multiple of the first"):
        starcast.Bayes(time_bins=seconds)
