"""NMF and the RBM, against their definitions."""

from itertools import product

import numpy as np
import pytest
import scipy.optimize
import torch
from hypothesis import given
from hypothesis import strategies as st

import starcast
from starcast.io.readers import read_ratings
from starcast.kernels.solve import rows
from starcast.models.nmf.model import FOLD_IN_SWEEPS
from starcast.models.rbm.train import RBMTrainer
from starcast.training.run import Run


@given(st.integers(0, 1000), st.integers(1, 9), st.sampled_from([0, -np.inf]))
def test_row_solves_agree_with_bounded_least_squares(seed, rank, floor):
    rng = np.random.default_rng(seed)
    starts = np.cumsum([0, 0, 1, 7, rows.BLOCK, rows.BLOCK + 3])
    partners, l2 = rng.integers(0, 20, starts[-1], np.int32), 2.0
    targets, fixed, vectors = (
        rng.normal(size=s).astype("f") for s in (starts[-1], (20, rank), (5, rank))
    )
    solved = rows.solve(rows.Rows(starts, partners, targets), fixed, vectors, l2, float(floor), 300)
    for row, vector in enumerate(solved):
        own = slice(starts[row], starts[row + 1])
        matrix = np.vstack([fixed[partners[own]], l2**0.5 * np.eye(rank)])
        aims = np.append(targets[own], l2**0.5 * vectors.mean(0))
        expected = scipy.optimize.lsq_linear(matrix, aims, (floor, np.inf), "bvls").x
        np.testing.assert_allclose(vector, expected, atol=1e-3)


@pytest.mark.parametrize("nonnegative", [True, False])
def test_nmfs_factors_are_not_negative(ratings, nonnegative):
    factors = starcast.train(ratings, starcast.NMF(nonnegative=nonnegative, l2=2)).trained.predictor
    assert (min(factors.users.min(), factors.items.min()) >= 0) == nonnegative


@pytest.mark.parametrize("nonnegative", [True, False])
def test_nmfs_fold_in_gives_what_the_kernel_does(ratings, nonnegative):
    trained = starcast.train(ratings, starcast.NMF(nonnegative=nonnegative, l2=2)).trained
    factors, given = trained.predictor, trained.ratings.of_users(np.arange(-1, 60))
    targets = (given.values - factors.origin) / factors.std
    by_user = rows.Rows(np.append(0, given.user_counts.cumsum()), given.items, targets)
    start = np.tile(factors.users.mean(0), (given.n_users, 1))
    expected = rows.solve(by_user, factors.items, start, 2.0, trained.model.floor, FOLD_IN_SWEEPS)
    assert (expected == 0).any() == nonnegative
    np.testing.assert_allclose(factors.fold_in(given).users, expected, atol=1e-4)


def test_the_rbms_long_chains_follow_the_exact_likelihoods_gradient():
    """Two columns of two levels and two hidden units: few enough to sum over every state."""
    given = [(0, 0), (0, 0), (0, 1), (1, 1)] * 5000
    table = [(user, item, pair[user]) for item, pair in enumerate(given) for user in range(2)]
    data = read_ratings(table).ratings
    model = starcast.RBM(hidden=2, gibbs_steps=30, batch_size=len(given)).resolved(data)
    trainer = RBMTrainer(model, data, np.zeros(len(data), bool), Run(), torch.device("cpu"))
    weights = trainer.weights.decoder
    weights.data = torch.tensor([[[1.0, -1], [0, 2]], [[-1, 0.5], [1, 1]]])
    (estimate,) = torch.autograd.grad(trainer.loss(trainer.batches[0]) / len(given), weights)

    hidden = torch.tensor(list(product([-0.5, 0.5], repeat=2)))
    biases = trainer.weights.output_biases[:, 0]
    states = list(product(range(2), repeat=2))
    energies = [hidden @ (weights[0, a] + weights[1, b]) + biases[a] + biases[b] for a, b in states]
    log_chances = torch.stack(energies).logsumexp(1).log_softmax(0)
    (exact,) = torch.autograd.grad(-log_chances @ torch.tensor([0.5, 0.25, 0, 0.25]), weights)
    assert exact.abs().max() > 0.1
    torch.testing.assert_close(estimate, exact, atol=0.01, rtol=0)
