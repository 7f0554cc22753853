"""`plain=true` is the papers' models, as their dense references have them."""

import numpy as np
import polars as pl
import pytest
import torch

import starcast
from starcast.io.readers import read_ratings
from starcast.models import Model
from starcast.models.autorec import reference as dense_autorec
from starcast.models.nade import reference as dense_nade
from starcast.models.nade.plain import draw_context
from starcast.training.run import Run

NETWORKS = ["autorec", "cf-nade", "cf-nsvade"]
SMALL = "plain=true hidden=12 learning_rate=0.02"


@pytest.fixture(scope="module")
def data(ratings):
    return read_ratings(ratings.head(3000)).ratings


def trainer_of(text, data, old=None):
    model = Model.parse(text).resolved(data)
    return model.training()(model, data, np.zeros(len(data), bool), Run(), torch.device("cpu"), old)


class Twins:
    """A trainer with one batch, and the dense reference with the same weights."""

    def __init__(self, text, data):
        self.trainer = trainer_of(f"{text} {SMALL} l2=3 batch_size=999", data)
        self.model, weights = self.trainer.model, self.trainer.weights
        self.rows, self.columns = self.model.orient(data.users, data.items)
        self.r = torch.zeros(self.model.orient(data.n_users, data.n_items))
        self.r[self.rows, self.columns] = torch.from_numpy(data.values)
        n_columns, hidden_bias = self.r.shape[1], weights.layers[0].bias
        if self.model.name == "autorec":
            self.dense = dense_autorec.AutoRec(n_columns, 12)
            ours = weights.encoder, hidden_bias, weights.decoder, weights.column_biases
        else:
            top = [getattr(self.model, key, None) for key in ("C", "epsilon", "smoothing")]
            self.dense = dense_nade.CFNade(n_columns, 5, 12)
            if self.model.name == "cf-nsvade":
                self.dense = dense_nade.CFNsvade(n_columns, 5, 12, *top)
            ours = weights.encoder, hidden_bias, weights.decoder, weights.level_biases
        self.ours = ours
        self.dense.load_state_dict(
            dict(zip(self.dense.state_dict(), self.laid_out(ours), strict=True))
        )

    def laid_out(self, tensors):
        encoder, *rest = (
            tensor.detach().squeeze(1 if tensor.ndim == 3 else ()) for tensor in tensors
        )
        return [encoder.T if self.model.name == "autorec" else encoder, *rest]

    def dense_loss(self, seed):
        if self.model.name == "autorec":
            return self.dense.loss(self.r, self.model.l2)
        (batch,) = self.trainer.batches
        in_context, _ = draw_context(batch, (0, 1), np.random.default_rng(seed))
        before = torch.zeros_like(self.r, dtype=torch.bool)
        before[batch.nonzeros.rows, batch.nonzeros.column_indices()] = torch.from_numpy(in_context)
        return self.dense.loss(self.r, before, self.model.ordinal_weight, self.model.l2)


@pytest.mark.parametrize("side", ["item", "user"])
@pytest.mark.parametrize(
    "text",
    [
        "autorec",
        "cf-nade averaging=0",
        "cf-nade averaging=0 ordinal_weight=0.3",
        "cf-nsvade averaging=0 ordinal_weight=0.7 smoothing=0.8",
    ],
)
def test_the_loss_gradients_steps_and_outputs_are_the_dense_references(data, text, side):
    twins = Twins(f"{text} side={side}", data)
    trainer, dense = twins.trainer, twins.dense
    adam = torch.optim.Adam(dense.parameters(), 0.02)
    means = {id(each.weights): state.mean for each, state in trainer.adam._states}
    for seed in range(6):
        encoder, _, decoder, _ = (each.detach() for each in twins.ours)
        penalty = 3 / 2 * (encoder.square().sum() + decoder.square().sum())
        before = [means[id(each)].view(each.shape).clone() for each in twins.ours]
        trainer.rng = np.random.default_rng(seed)
        loss = trainer.step(trainer.batches[0], 1) + penalty
        # Adam's first moment has taken a tenth of the gradient.
        after = [means[id(each)].view(each.shape) for each in twins.ours]
        gradients = [(new - 0.9 * old) / 0.1 for old, new in zip(before, after, strict=True)]

        adam.zero_grad()
        expected = twins.dense_loss(seed)
        expected.backward()
        adam.step()
        assert loss.item() == pytest.approx(expected.item(), rel=1e-4)
        theirs = [each.grad for each in dense.parameters()]
        torch.testing.assert_close(twins.laid_out(gradients), theirs, rtol=1e-2, atol=1e-2)
        # A step divides by the gradient's size, so where that is only rounding, the steps differ.
        for ours, weights in zip(twins.laid_out(twins.ours), dense.parameters(), strict=True):
            is_clear = weights.grad.abs() > 0.05
            torch.testing.assert_close(ours[is_clear], weights[is_clear], rtol=0, atol=2e-3)
            weights.data.copy_(ours)
    assert all(gradient.abs().max() > 0.5 for gradient in theirs)

    with torch.no_grad():
        outputs = dense(twins.r) if text == "autorec" else dense.predict(twins.r)
    predicted = trainer.predictor().predict(data.users, data.items).means
    np.testing.assert_allclose(predicted, outputs[twins.rows, twins.columns], atol=1e-4)


@pytest.mark.parametrize("name", NETWORKS)
def test_the_papers_settings_are_the_defaults_and_can_be_changed(data, name):
    model = Model.parse(f"{name} plain=true").resolved(data)
    assert (model.hidden, model.batch_size) == ((500,), 512)
    if name != "autorec":
        assert (model.learning_rate, model.ordinal_weight, model.split_range) == (0.001, 1, (0, 1))
    assert Model.parse(f"{name} hidden=7 plain=yes").hidden == (7,)
    assert Model.parse(f"{name} plain=false").hidden is None


@pytest.mark.parametrize("name", ["autorec", "cf-nade", "cf-nsvade C=6"])
def test_train_answers_with_the_networks_own_output(halves, name, error, tmp_path):
    training, test = halves
    recommender = starcast.train(
        training,
        f"{name} plain=true hidden=32 learning_rate=0.01 epochs=80 l2=10 patience=80",
        ranker="none",
    )
    trained, table = recommender.trained, recommender.predict(test, probabilities=True)
    users, items = (
        ids.numbers(test[c].cast(pl.String))
        for ids, c in [(trained.users, "user"), (trained.items, "item")]
    )
    own = trained.predictor.predict(users, items)
    np.testing.assert_allclose(table["prediction"], own.means.clip(1, 5), atol=2e-5)
    if own.logits is not None:
        chances = torch.from_numpy(own.logits).softmax(0).T
        np.testing.assert_allclose(table.select("^p_.*$"), chances, atol=0.02)
    assert error(recommender, test) < 0.85 * test["rating"].std()

    recommender.save(tmp_path / "m")
    loaded, history = starcast.load(tmp_path / "m"), test[:50].with_columns(user=9999)
    assert loaded.predict(history, history=history).equals(
        recommender.predict(history, history=history)
    )
    assert error(loaded.update(test[:500]), test[500:]) < error(loaded, test[500:]) + 0.02


@pytest.mark.parametrize(
    "text", ["autorec side=user", "autorec hidden=12,6", "cf-nade averaging=0"]
)
def test_an_update_starts_from_the_same_network(data, text):
    name, _, settings = text.partition(" ")
    trainer = trainer_of(f"{name} {SMALL} {settings}", data)
    trainer.epoch(np.ones(trainer.steps)), trainer.epoch(np.ones(trainer.steps))
    old = trainer.predictor()
    new = trainer_of(str(trainer.model), data, old).predictor()
    before, after = (each.predict(data.users, data.items).means for each in (old, new))
    assert before.std() > 0.05
    np.testing.assert_allclose(after, before, atol=2e-3)
