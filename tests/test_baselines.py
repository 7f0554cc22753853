"""NMF and the RBM, against their definitions."""

from itertools import product

import numpy as np
import pytest
import scipy.optimize
import torch
from hypothesis import given
from hypothesis import strategies as st

import starcast
from starcast.data.interactions import Interactions
from starcast.kernels import rows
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


def test_the_rbms_long_chains_follow_the_exact_likelihoods_gradient():
    """Two columns of two levels and two hidden units: few enough to sum over every state."""
    given = [(0, 0), (0, 0), (0, 1), (1, 1)] * 5000
    table = [(user, item, pair[user]) for item, pair in enumerate(given) for user in range(2)]
    data = Interactions.read(table).ratings
    model = starcast.RBM(hidden=2, gibbs_steps=30, batch_size=len(given)).resolved(data)
    learner = model.learner()(model, data, np.zeros(len(data), bool), Run(), torch.device("cpu"))
    weights = learner.weights["decoder"]
    weights.data = torch.tensor([[[1.0, -1], [0, 2]], [[-1, 0.5], [1, 1]]])
    (estimate,) = torch.autograd.grad(learner.loss(learner.batches[0]) / len(given), weights)

    hidden = torch.tensor(list(product([-0.5, 0.5], repeat=2)))
    neutral = learner.weights["neutral"][:, 0]
    states = list(product(range(2), repeat=2))
    energies = [
        hidden @ (weights[0, a] + weights[1, b]) + neutral[a] + neutral[b] for a, b in states
    ]
    log_chances = torch.stack(energies).logsumexp(1).log_softmax(0)
    (exact,) = torch.autograd.grad(-log_chances @ torch.tensor([0.5, 0.25, 0, 0.25]), weights)
    assert exact.abs().max() > 0.1
    torch.testing.assert_close(estimate, exact, atol=0.01, rtol=0)
