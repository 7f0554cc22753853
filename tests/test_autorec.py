import numpy as np
import polars as pl
import pytest
import torch

import starcast
from starcast import AutoRec, StarcastError
from starcast.data.splits import validation_cut
from starcast.io.readers import read_ratings
from starcast.models.autorec.model import NUMPY_ACTIVATIONS
from starcast.models.autorec.plain import TORCH_ACTIVATIONS
from starcast.training.run import Run


def test_patience_decides_when_to_stop(ratings):
    noise = ratings.with_columns(pl.col("rating").shuffle(seed=0))
    runs = [starcast.train(noise, AutoRec(patience=patience)) for patience in (1, 8)]
    assert starcast.inspect(runs[0])["epochs_run"] < starcast.inspect(runs[1])["epochs_run"] < 20


@pytest.mark.parametrize("side", ["item", "user"])
def test_recommends_the_planted_taste(ratings, films, side):
    recommender = starcast.train(ratings, AutoRec(side=side))
    for genre in films["genre"].unique():
        loved, others = films.filter(genre=genre)["item"], films.filter(pl.col("genre") != genre)
        history = dict.fromkeys(loved[:8], 5) | dict.fromkeys(others["item"][::13], 2)
        assert set(recommender.recommend(history=history, by="rating", n=5)["item"]) <= set(loved)


def test_the_output_follows_the_equations(ratings):
    data = read_ratings(ratings).ratings
    fitted, _ = AutoRec().resolved(data).train(data, validation_cut(data, 0), Run())
    x = np.zeros((data.n_items, data.n_users))
    x[data.items, data.users] = fitted.inputs.of(data)[0]
    encoder, bias = fitted.encoder[:, 0], fitted.layers[0].bias
    hidden = 1 / (1 + np.exp(-(x @ encoder + bias))) - 1 / (1 + np.exp(-bias))
    users = np.arange(data.n_users)
    expected = fitted.biases.predict_all(users, 240) + fitted.std * fitted.users @ hidden.T
    np.testing.assert_allclose(fitted.predict_all(users, 240), expected, atol=1e-4)


@pytest.mark.parametrize("activation", NUMPY_ACTIVATIONS)
@pytest.mark.parametrize("plain", [False, True])
def test_numpy_encodes_users_as_training_did(ratings, activation, plain):
    data = read_ratings(ratings).ratings
    model = AutoRec(side="user", hidden=(16, 8), activation=activation, epochs=3, plain=plain)
    model = model.with_defaults(learning_rate=0.03).resolved(data)
    fitted, _ = model.train(data, np.zeros(len(data), bool), Run())
    assert fitted.users.std() > 0.01
    np.testing.assert_allclose(fitted.encode_users(data), fitted.users, atol=2e-3)


@pytest.mark.parametrize("activation", NUMPY_ACTIVATIONS)
def test_output_activations_fit_the_scale(activation):
    scale = read_ratings([(1, 1, -10), (1, 2, 30)]).ratings.scale
    model, linear = AutoRec(output_activation=activation), np.array([-999, 10, 10.5, 999])
    low, *middle, high = outputs = model.output(linear, scale)
    in_training = model.output(torch.from_numpy(linear), scale, TORCH_ACTIVATIONS)
    np.testing.assert_allclose(outputs, in_training)
    assert float(middle[0]) == pytest.approx(10, abs=1.1)
    assert float(middle[1] - middle[0]) == pytest.approx(0.5, abs=0.03)
    if activation in ("sigmoid", "tanh"):
        assert (low, high) == (-10, 30)


def test_divergence_stops_with_the_cause(ratings):
    with pytest.raises(StarcastError, match=r"diverged.*learning_rate"):
        starcast.train(ratings, AutoRec(activation="identity", learning_rate=1e20))


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("autorek", "Did you mean 'autorec'"),
        ("autorec hiden=5", "Did you mean 'hidden'"),
        ("autorec side=both", "side=both should be 'item' or 'user'"),
        ("autorec hidden=5,0", "hidden=5,0 should be greater than 0"),
        ("autorec dropout=1", "dropout=1 should be less than 1"),
        ("autorec l2=nan", "l2=nan should be a finite number"),
        ("cf-nade split_range=1,0", "should be a lower and a higher share"),
        ("cf-nsvade plain=true loss=svr", "no share of the cost at ordinal_weight=1"),
        ("cf-nade plain=maybe", "plain=maybe should be a valid boolean"),
        ("rbm hidden=5,5", "should have at most 1 item"),
        ("autorec side", "KEY=VALUE"),
    ],
)
def test_bad_settings_are_named(ratings, description, message):
    with pytest.raises(StarcastError, match=message):
        starcast.train(ratings, description)


def test_widths_can_be_written_in_any_usual_way():
    assert AutoRec(hidden=500) == AutoRec(hidden="500") == AutoRec(hidden=np.int64(500))
    assert AutoRec(hidden=[5, 2, 5]) == AutoRec(hidden="5,2,5")
