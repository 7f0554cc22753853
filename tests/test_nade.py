"""CF-NADE and CF-NSVADE: their costs, gradients, split points and top layers."""

from collections import Counter
from dataclasses import replace
from math import log

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from starcast import CFNade, CFNsvade
from starcast.data.interactions import Interactions
from starcast.data.levels import Levels
from starcast.kernels import autograd, dense
from starcast.models import Model
from starcast.models.levelwise import knots
from starcast.models.nade import costs, split_points
from starcast.training.run import Run

BOTH = ["cf-nade", "cf-nsvade"]
LOGITS = torch.tensor([[1.0], [2.0], [5.0]]).log()  # probabilities of 1/8, 2/8 and 5/8
# With the given level first, the chance of each next level down, and then of each next one up.
ORDINAL = [-log(1 / 8 * 2 / 7), -log(2 / 3 * 2 / 7), -log(5 / 8 * 2 / 3)]
REGULAR = [log(8), log(4), log(8 / 5)]


@pytest.fixture(scope="module")
def data(ratings):
    return Interactions.read(ratings.head(3000)).ratings


def learner_of(model, data, epochs=2):
    model = Model.parse(model).resolved(data)
    learner = model.learner()(model, data, np.zeros(len(data), bool), Run(), torch.device("cpu"))
    for _ in range(epochs):
        learner.epoch(np.ones(learner.steps))
    return learner


@pytest.mark.parametrize("level", range(3))
@pytest.mark.parametrize("weight", [0, 0.3, 1])
def test_costs_by_hand(level, weight):
    at = torch.tensor([level])
    assert costs.regular(LOGITS, at).item() == pytest.approx(REGULAR[level])
    assert costs.ordinal(LOGITS + 7, at).item() == pytest.approx(ORDINAL[level], abs=1e-5)
    expected = (1 - weight) * REGULAR[level] + weight * ORDINAL[level]
    assert costs.hybrid(LOGITS, at, weight).item() == pytest.approx(expected, abs=1e-5)


def test_the_ordinal_cost_survives_extreme_logits():
    logits = torch.tensor([[500.0] * 3, [0] * 3, [-500] * 3], requires_grad=True)
    costs.ordinal(logits, torch.arange(3)).sum().backward()
    assert logits.grad.isfinite().all()


def test_the_svr_loss_by_hand_with_no_gradient_in_its_tube():
    errors = torch.tensor([0, 0.49, -0.49, 1.5, -1.5, 4.5], requires_grad=True)
    loss = CFNsvade(epsilon=0.5, C=3, smoothing=2).svr_loss(errors)
    assert loss.tolist() == pytest.approx([0, 0, 0, 3 * 1**2 / 4, 3 * 1**2 / 4, 3 * (4 - 1)])
    loss.sum().backward()
    assert errors.grad.tolist() == pytest.approx([0, 0, 0, 1.5, -1.5, 3])


def test_no_weight_learns_from_ratings_inside_the_tube(data):
    learner = learner_of("cf-nsvade loss=svr", data)
    learner.model = learner.model.model_copy(update={"epsilon": 50})
    learner.loss(learner.batches[0]).backward()
    assert not learner.weights["decoder"].take_gradient()[1].any()
    assert not learner.weights["offsets"].grad.any()


@pytest.mark.parametrize("settings", ["", "loss=svr", "ordinal_weight=1 epsilon=0.6 C=5"])
def test_nsvades_probabilities_rise_to_one_peak_and_fall(data, settings):
    halves = np.random.default_rng(0).integers(0, 2, len(data)) * (data.values % 2) / 2
    uneven = replace(data, values=np.maximum(data.values - halves, 1).astype(np.float32))
    predictor = learner_of(f"cf-nsvade {settings}", uneven, epochs=10).predictor()
    logits = predictor.predict(data.users, data.items).logits
    rises, has_fallen = np.diff(logits, axis=0) > 0, np.diff(logits, axis=0) < 0
    assert not (rises & np.maximum.accumulate(has_fallen)).any()
    assert len(np.unique(logits.argmax(0))) > 3


def test_nsvade_has_one_regression_output_whose_weights_are_penalised(data):
    loose, tight = (learner_of(f"cf-nsvade l2={l2}", data, 10).weights for l2 in (10, 1000))
    assert loose["decoder"].shape[1] == 1
    assert tight["decoder"].norm() < loose["decoder"].norm() / 3


@pytest.mark.parametrize("model", BOTH)
@pytest.mark.parametrize(
    "settings", ["ordinal_weight=0.5 hidden=70,9", "side=user rank=5 share_levels=false"]
)
def test_gradients_agree_with_the_dense_twins(data, model, settings, monkeypatch):
    learner = learner_of(f"{model} {settings}", data)
    trained = {
        name: weights.detach().clone().requires_grad_()
        for name, weights in learner.weights.items()
        if weights.requires_grad
    }
    learner.weights |= trained

    def gradients():
        learner.rng = np.random.default_rng(0)
        return torch.autograd.grad(learner.loss(learner.batches[0]), list(trained.values()))

    sparse = gradients()
    # PyTorch alone differentiates the twins.
    monkeypatch.setattr("starcast.models.nade.learner.encode", dense.scatter)
    monkeypatch.setattr("starcast.models.levelwise.learner.decode", dense.dots)
    monkeypatch.setattr("starcast.models.levelwise.learner.add_terms", dense.outer_sum)
    monkeypatch.setattr(autograd, "cpu", dense)
    assert all(gradient.any() for gradient in sparse)
    torch.testing.assert_close(sparse, gradients(), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("model", [*BOTH, "cf-nade side=user split_range=0,1 hidden=8,8"])
def test_a_target_never_reaches_its_own_input(data, model):
    learner, seen = learner_of(model, data), []
    batch, cost = learner.batches[0], learner.cost
    learner.cost = lambda outputs, levels: cost(seen.append(outputs) or outputs, levels)
    shown, _ = split_points.draw(batch, learner.model.split_range, np.random.default_rng(1))

    def outputs_after_changing(cells):
        inputs, targets = batch.inputs.clone(), batch.targets.clone()
        inputs[cells], targets[cells] = inputs[cells] + 1, (targets[cells] + 2) % 5
        learner.rng = np.random.default_rng(1)
        learner.loss(replace(batch, inputs=inputs, targets=targets))
        return seen[-1]

    unchanged = outputs_after_changing(np.zeros_like(shown))
    assert unchanged.shape[1] == (~shown).sum()
    assert torch.equal(outputs_after_changing(~shown), unchanged)
    assert not torch.allclose(outputs_after_changing(shown), unchanged, atol=0.01)


def test_the_papers_split_points_are_uniform_and_scaled_to_the_whole_row():
    data = Interactions.read([(user, item, 3) for user in range(4) for item in range(3000)]).ratings
    (batch,) = learner_of("cf-nade batch_size=3000", data, 0).batches
    shown, scaling = split_points.draw(batch, (0, 1), np.random.default_rng(0))
    counts = np.bincount(batch.cells.rows, shown).astype(int)
    assert Counter(counts) == pytest.approx(dict.fromkeys(range(4), 750), rel=0.1)
    np.testing.assert_allclose(scaling, 4 / (4 - counts))
    np.testing.assert_allclose(shown.reshape(4, -1).mean(1), 1.5 / 4, atol=0.03)


@given(st.lists(st.integers(-30, 30), min_size=2, max_size=40, unique=True), st.integers(2, 30))
def test_knots_cover_any_scale(values, n_knots):
    levels = Levels.of(Interactions.read([(k, 0, value) for k, value in enumerate(values)]).ratings)
    own, shared = knots.one_hot(levels, n_knots), knots.steps(levels, n_knots)
    assert len(own) == len(shared) + 1 == min(n_knots, len(levels))
    np.testing.assert_allclose(own.sum(0), 1, atol=1e-5)
    assert (np.diff(shared) >= -1e-6).all()
    if len(own) == len(levels):  # the papers' layout: level k has the weights of every t ≤ k
        assert ((shared > shared[:, :1]) == np.triu(np.ones_like(own))[1:]).all()


def test_weights_do_not_follow_the_number_of_distinct_ratings(data):
    jitter = np.random.default_rng(0).uniform(0, 0.9, len(data)).astype(np.float32)
    continuous = replace(data, values=np.maximum(data.values - jitter, 1))
    few, many = (learner_of("cf-nade", each, 0).weights for each in (data, continuous))
    assert all(few[name].shape == many[name].shape for name in ("encoder", "decoder"))


def test_averaged_weights_are_the_running_mean(data):
    learner, decay, history = learner_of("cf-nade averaging=0.5 batch_size=999", data, 0), 0.5, []
    for _ in range(3):
        learner.epoch(np.ones(1))
        history.append(learner.weights["encoder"].detach().clone())
    expected = (decay**2 * history[0] + decay * history[1] + history[2]) / (decay**2 + decay + 1)
    np.testing.assert_allclose(
        learner.predictor().weights["encoder"], expected, rtol=1e-3, atol=1e-6
    )


def test_large_data_is_factored(data):
    assert CFNade(hidden=500).resolved(data).rank == 0
    assert CFNade(hidden=500).resolved(replace(data, n_users=100_000)).rank == 64
