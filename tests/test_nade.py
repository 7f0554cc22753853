"""CF-NADE and CF-NSVADE: their costs, gradients, split points and top layers."""

from collections import Counter
from dataclasses import replace
from math import log
from types import SimpleNamespace

import numpy as np
import pytest
import reference_kernels
import torch
from hypothesis import given
from hypothesis import strategies as st

from starcast import CFNade, CFNsvade
from starcast.data.levels import Levels
from starcast.io.readers import read_ratings
from starcast.kernels.sparse import autograd
from starcast.models import Model
from starcast.models.nade.model import cumulative_coding
from starcast.models.nade.plain import draw_context, ordinal_cost, regular_cost
from starcast.models.neural.categorical import one_hot_coding
from starcast.training.optim import tree_map
from starcast.training.run import Run

BOTH = ["cf-nade", "cf-nsvade"]
LOGITS = torch.tensor([[1.0], [2.0], [5.0]]).log()  # probabilities of 1/8, 2/8 and 5/8
# With the given level first, the chance of each next level down, and then of each next one up.
ORDINAL = [-log(1 / 8 * 2 / 7), -log(2 / 3 * 2 / 7), -log(5 / 8 * 2 / 3)]
REGULAR = [log(8), log(4), log(8 / 5)]


@pytest.fixture(scope="module")
def data(ratings):
    return read_ratings(ratings.head(3000)).ratings


def trainer_of(model, data, epochs=2):
    model = Model.parse(model).resolved(data)
    trainer = model.training()(model, data, np.zeros(len(data), bool), Run(), torch.device("cpu"))
    for _ in range(epochs):
        trainer.epoch(np.ones(trainer.steps))
    return trainer


@pytest.mark.parametrize("level", range(3))
@pytest.mark.parametrize("weight", [0, 0.3, 1])
def test_costs_by_hand(data, level, weight):
    at = torch.tensor([level])
    assert regular_cost(LOGITS, at).item() == pytest.approx(REGULAR[level])
    assert ordinal_cost(LOGITS + 7, at).item() == pytest.approx(ORDINAL[level], abs=1e-5)
    expected = (1 - weight) * REGULAR[level] + weight * ORDINAL[level]
    trainer = trainer_of(f"cf-nade ordinal_weight={weight}", data, epochs=0)
    assert trainer.cost(LOGITS, at).item() == pytest.approx(expected, abs=1e-5)


def test_the_ordinal_cost_survives_extreme_logits():
    logits = torch.tensor([[500.0] * 3, [0] * 3, [-500] * 3], requires_grad=True)
    ordinal_cost(logits, torch.arange(3)).sum().backward()
    assert logits.grad.isfinite().all()


def test_the_svr_loss_by_hand_with_no_gradient_in_its_tube():
    errors = torch.tensor([0, 0.49, -0.49, 1.5, -1.5, 4.5], requires_grad=True)
    loss = CFNsvade(epsilon=0.5, C=3, smoothing=2).svr_loss(errors)
    assert loss.tolist() == pytest.approx([0, 0, 0, 3 * 1**2 / 4, 3 * 1**2 / 4, 3 * (4 - 1)])
    loss.sum().backward()
    assert errors.grad.tolist() == pytest.approx([0, 0, 0, 1.5, -1.5, 3])


def test_no_weight_learns_from_ratings_inside_the_tube(data):
    trainer = trainer_of("cf-nsvade loss=svr", data)
    trainer.model = trainer.model.model_copy(update={"epsilon": 50})
    trainer.loss(trainer.batches[0]).backward()
    assert not trainer.weights.decoder.take_gradient()[1].any()
    assert not trainer.weights.column_means.grad.any()


@pytest.mark.parametrize("settings", ["", "loss=svr", "ordinal_weight=1 epsilon=0.6 C=5"])
def test_the_scalar_tops_probabilities_rise_to_one_peak_and_fall(data, settings):
    halves = np.random.default_rng(0).integers(0, 2, len(data)) * (data.values % 2) / 2
    uneven = replace(data, values=np.maximum(data.values - halves, 1).astype(np.float32))
    predictor = trainer_of(f"cf-nsvade top=scalar {settings}", uneven, epochs=10).predictor()
    logits = predictor.predict(data.users, data.items).logits
    rises, has_fallen = np.diff(logits, axis=0) > 0, np.diff(logits, axis=0) < 0
    assert not (rises & np.maximum.accumulate(has_fallen)).any()
    assert len(np.unique(logits.argmax(0))) > 3


@pytest.mark.parametrize(("top", "n_outputs"), [("threshold", 5), ("indicator", 5), ("scalar", 1)])
def test_nsvades_regression_weights_are_penalised(data, top, n_outputs):
    model = f"cf-nsvade top={top}"
    loose, tight = (trainer_of(f"{model} l2={l2}", data, 10).weights for l2 in (10, 1000))
    assert loose.output_coding.shape[1] == n_outputs
    assert tight.decoder.norm() < loose.decoder.norm() / 3


@pytest.mark.parametrize(
    ("top", "margin_losses"), [("threshold", [2, 0, 2]), ("indicator", [4, 0, 4])]
)
def test_the_margin_losses_by_hand(top, margin_losses):
    """Outputs that hit level 2's targets miss each other target by 2, which costs C × 2² / 4."""
    model = CFNsvade(top=top, C=2, epsilon=0, smoothing=2)
    outputs = torch.tensor([[-1.0], [1 if top == "indicator" else 0], [-1]]).expand(3, 3)
    weights = SimpleNamespace(z_scores=torch.tensor([[-1.0], [0], [1]]), link=None)
    assert model.margin_loss(outputs, weights, torch.arange(3)).tolist() == margin_losses


@pytest.mark.parametrize("model", BOTH)
@pytest.mark.parametrize(
    "settings", ["ordinal_weight=0.5 hidden=70,9", "side=user rank=5 share_levels=false"]
)
def test_gradients_agree_with_the_dense_twins(data, model, settings, monkeypatch):
    trainer = trainer_of(f"{model} {settings}", data)
    trained = []

    def plain_copy(weights):
        if not weights.requires_grad:
            return weights
        trained.append(weights.detach().clone().requires_grad_())
        return trained[-1]

    trainer.weights = tree_map(plain_copy, trainer.weights)

    def gradients():
        trainer.rng = np.random.default_rng(0)
        return torch.autograd.grad(trainer.loss(trainer.batches[0]), trained)

    sparse = gradients()
    # PyTorch alone differentiates the twins.
    monkeypatch.setattr("starcast.models.nade.plain.encode", reference_kernels.spmm)
    monkeypatch.setattr("starcast.models.neural.train.decode", reference_kernels.sddmm)
    monkeypatch.setattr("starcast.models.neural.train.add_biases", reference_kernels.outer_sum)
    monkeypatch.setattr(autograd, "cpu", reference_kernels)
    assert all(gradient.any() for gradient in sparse)
    torch.testing.assert_close(sparse, gradients(), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("model", [*BOTH, "cf-nade side=user split_range=0,1 hidden=8,8"])
def test_a_target_never_reaches_its_own_input(data, model):
    trainer, seen = trainer_of(model, data), []
    batch, cost = trainer.batches[0], trainer.cost
    trainer.cost = lambda outputs, levels: cost(seen.append(outputs) or outputs, levels)
    shown, _ = draw_context(batch, trainer.model.split_range, np.random.default_rng(1))

    def outputs_after_changing(cells):
        inputs, targets = batch.inputs.clone(), batch.targets.clone()
        inputs[cells], targets[cells] = inputs[cells] + 1, (targets[cells] + 2) % 5
        trainer.rng = np.random.default_rng(1)
        trainer.loss(replace(batch, inputs=inputs, targets=targets))
        return seen[-1]

    unchanged = outputs_after_changing(np.zeros_like(shown))
    assert unchanged.shape[1] == (~shown).sum()
    assert torch.equal(outputs_after_changing(~shown), unchanged)
    assert not torch.allclose(outputs_after_changing(shown), unchanged, atol=0.01)


def test_the_papers_split_points_are_uniform_and_scaled_to_the_whole_row():
    data = read_ratings([(user, item, 3) for user in range(4) for item in range(3000)]).ratings
    trainer = trainer_of("cf-nade batch_size=3000 split_range=0,1", data, 0)
    (batch,) = trainer.batches
    shown, counts = draw_context(batch, (0, 1), np.random.default_rng(0))
    np.testing.assert_array_equal(counts, np.bincount(batch.nonzeros.rows, shown))
    assert Counter(counts) == pytest.approx(dict.fromkeys(range(4), 750), rel=0.1)
    np.testing.assert_allclose(shown.reshape(4, -1).mean(1), 1.5 / 4, atol=0.03)
    trainer.cost = lambda outputs, levels: torch.ones(len(levels))
    assert trainer.loss(batch).item() == pytest.approx(len(data), rel=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        "cf-nade hidden=16,8 rank=4",
        "cf-nade share_levels=false",
        "cf-nsvade",
        "rbm",
        "cf-nsvade plain=true hidden=16,8 learning_rate=0.05",
    ],
)
def test_numpy_encodes_users_as_training_did(data, model):
    model = Model.parse(f"{model} side=user epochs=3").resolved(data)
    fitted, _ = model.train(data, np.zeros(len(data), bool), Run())
    hidden, row_biases = fitted.encode_users(data)
    assert fitted.hidden.std() > 0.01
    # The stored encoder has half the precision.
    np.testing.assert_allclose(hidden, fitted.hidden, atol=2e-3)
    np.testing.assert_allclose(row_biases, fitted.row_biases, atol=2e-3)


@given(st.lists(st.integers(-30, 30), min_size=2, max_size=40, unique=True), st.integers(2, 30))
def test_knots_cover_any_scale(values, n_knots):
    levels = Levels.of(read_ratings([(k, 0, value) for k, value in enumerate(values)]).ratings)
    own, shared = one_hot_coding(levels, n_knots), cumulative_coding(levels, n_knots)
    assert len(own) == len(shared) + 1 == min(n_knots, len(levels))
    np.testing.assert_allclose(own.sum(0), 1, atol=1e-5)
    assert (np.diff(shared) >= -1e-6).all()
    if len(own) == len(levels):  # the papers' layout: level k has the weights of every t ≤ k
        assert ((shared > shared[:, :1]) == np.triu(np.ones_like(own))[1:]).all()


def test_weights_do_not_follow_the_number_of_distinct_ratings(data):
    jitter = np.random.default_rng(0).uniform(0, 0.9, len(data)).astype(np.float32)
    continuous = replace(data, values=np.maximum(data.values - jitter, 1))
    few, many = (trainer_of("cf-nade", each, 0).weights for each in (data, continuous))
    assert few.encoder.shape == many.encoder.shape
    assert few.decoder.shape == many.decoder.shape


def test_averaged_weights_are_the_running_mean(data):
    trainer, decay, history = trainer_of("cf-nade averaging=0.5 batch_size=999", data, 0), 0.5, []
    for _ in range(3):
        trainer.epoch(np.ones(1))
        history.append(trainer.weights.encoder.detach().clone())
    expected = (decay**2 * history[0] + decay * history[1] + history[2]) / (decay**2 + decay + 1)
    np.testing.assert_allclose(trainer.predictor().weights.encoder, expected, rtol=1e-3, atol=1e-6)


def test_large_data_is_factored(data):
    assert CFNade(hidden=500).resolved(data).rank == 0
    assert CFNade(hidden=500).resolved(replace(data, n_users=100_000)).rank == 64
