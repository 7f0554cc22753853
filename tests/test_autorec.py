import numpy as np
import polars as pl
import pytest
import torch

import starcast
from starcast import AutoRec, StarcastError
from starcast.data.interactions import Interactions
from starcast.models.autorec.network import ACTIVATIONS, activate_output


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
    data = Interactions.read(ratings).ratings
    codes = starcast.train(ratings, "autorec").trained.predictor
    x = np.zeros((data.n_items, data.n_users))
    x[data.items, data.users] = codes.inputs.of(data)
    v, c = codes.encoder["weights.0"][:, 0], codes.encoder["biases.0"]
    code = 1 / (1 + np.exp(-(x @ v + c))) - 1 / (1 + np.exp(-c))
    users = np.arange(data.n_users)
    expected = codes.offsets.predict_all(users, 240) + codes.spread * codes.users @ code.T
    np.testing.assert_allclose(codes.predict_all(users, 240), expected, atol=1e-4)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_output_activations_fit_the_scale(activation):
    scale = Interactions.read([(1, 1, -10), (1, 2, 30)]).ratings.scale
    low, *middle, high = activate_output(torch.tensor([-999, 10, 10.5, 999]), activation, scale)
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
