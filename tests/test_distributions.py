"""Levels, the calibrator, and the distributions that users get on any scale."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars import selectors

import starcast
from starcast.data.distributions import Distributions, Prediction, softmax, tilted
from starcast.data.levels import Levels
from starcast.data.ratings import Ratings, Scale
from starcast.data.splits import validation_cut
from starcast.io.readers import read_ratings
from starcast.metrics import distribution_errors
from starcast.models import MODELS
from starcast.models.calibration import Calibrator, RatingHistograms

STARS = Levels(np.arange(1.0, 6), np.full(5, 0.2), np.arange(1.0, 6)[:, None])
# From whole stars, and noise from 0 to 1 that parts them.
SCALES = {
    "thumbs": (lambda stars, _: (stars > 3) * 1, ["0", "1"]),
    "half stars": (
        lambda stars, noise: stars - noise.round() / 2,
        [f"{k / 2:g}" for k in range(1, 11)],
    ),
    "0 to 10": (lambda stars, noise: (2 * (stars - noise)).round(), list(map(str, range(11)))),
    "1 to 100": (lambda stars, noise: np.ceil(20 * (stars - noise)), None),
    "continuous": (lambda stars, noise: 4 * (stars - noise) - 10, None),
}


def test_summaries_by_hand():
    predicted = Distributions(STARS, np.array([[0.05, 0.1, 0.3, 0.5, 0.05]]).T)
    assert predicted.mean() == pytest.approx(3.4)
    assert predicted.sd() == pytest.approx(0.84**0.5)
    assert [predicted.quantile(share).item() for share in (0.1, 0.5, 0.9)] == [2, 4, 4]
    bins = Levels(STARS.values, STARS.shares, STARS.members + np.array([-0.4, 0, 0.4]))
    binned = Distributions(bins, predicted.probabilities)
    assert [binned.quantile(share).item() for share in (0.1, 0.5, 0.9)] == [2, 3.6, 4.4]


@pytest.mark.parametrize("model", ["cf-nade", "bias"])
def test_a_few_odd_values_spoil_neither_intervals_nor_medians(halves, model):
    odd = pl.int_range(pl.len()) % 300 == 0
    stars = pl.when(odd).then(pl.int_range(pl.len()) % 397 / 100 + 1).otherwise("rating")
    clean, binned = (
        starcast.evaluate(train, model, test=halves[1]).row(0, named=True)
        for train in (halves[0], halves[0].with_columns(rating=stars))
    )
    assert binned["coverage"] > 0.9
    assert binned["median_mae"] == pytest.approx(clean["median_mae"], abs=0.02)


@pytest.mark.parametrize("model", MODELS)
def test_a_level_may_occur_in_the_validation_ratings_alone(ratings, model):
    table = read_ratings(ratings.head(500)).table().cast({"rating": float})
    table[int(validation_cut(read_ratings(table).ratings, 0).argmax()), "rating"] = 2.5
    assert "p_2.5" in starcast.train(table, model).predict(table, probabilities=True)


def test_errors_by_hand():
    thumbs = Levels(np.arange(2.0), np.full(2, 0.5), np.arange(2.0)[:, None])
    predicted = Distributions(thumbs, np.array([[0.25, 0.25, 0.95], [0.75, 0.75, 0.05]]))
    assert distribution_errors(predicted, np.array([1.0, 0, 1])) == pytest.approx(
        {
            "median_mae": 2 / 3,
            "log_loss": -np.log(0.75 * 0.25 * 0.05) / 3,
            "coverage": 2 / 3,
            "calibration": (abs(1.5 - 1) + abs(0.05 - 1)) / 3,
        }
    )


@given(st.integers(0, 1000), st.sampled_from([0.1, 3, 30]))
def test_a_tilt_reaches_any_mean(seed, size):
    rng = np.random.default_rng(seed)
    means = rng.uniform(1.01, 4.99, 50)
    probabilities, _ = tilted(STARS, rng.normal(0, size, (5, 50)), means)
    np.testing.assert_allclose(probabilities.sum(0), 1)
    np.testing.assert_allclose(STARS.values @ probabilities, means, atol=1e-4)


@pytest.mark.parametrize("fault", ["none", "too sure", "too bold", "no logits"])
def test_the_calibrator_recovers_planted_probabilities(fault):
    rng = np.random.default_rng(0)
    centres = rng.uniform(1.5, 4.5, 20_000)
    logits = -0.7 * (STARS.values[:, None] - centres) ** 2
    truth = softmax(logits)
    actual = STARS.values[(truth.cumsum(0)[:-1] < rng.random(len(centres))).sum(0)]
    means = STARS.values @ truth
    prediction = {
        "none": Prediction(means, logits),
        "too sure": Prediction(means, 3 * logits),
        "too bold": Prediction(3.2 + 1.3 * (means - 3), logits),
        "no logits": Prediction(means),
    }[fault]
    histograms = RatingHistograms(*np.zeros((2, *truth.shape), int))
    calibrator = Calibrator.fit(
        STARS,
        prediction,
        histograms,
        Ratings(*np.indices((20_000, 1)).reshape(2, -1), actual, 20_000, 1, Scale(1, 5)),
    )
    probabilities, _ = tilted(
        STARS, calibrator.logits(prediction, histograms), calibrator.means(prediction.means)
    )
    assert np.abs(probabilities - truth).mean() < 0.006
    assert calibrator.correction.any() == (fault == "too bold")


@pytest.mark.parametrize("model", ["cf-nade", "cf-nsvade", "autorec"])
@pytest.mark.parametrize("scale", SCALES)
def test_any_scale(ratings, model, scale):
    convert, names = SCALES[scale]
    values = convert(ratings["rating"].to_numpy(), np.random.default_rng(0).random(len(ratings)))
    train, test = starcast.split(ratings.with_columns(rating=values))
    answers = starcast.train(train, model, ranker="none").predict(test, probabilities=True)
    probabilities, actual = answers.select(selectors.starts_with("p_")), test["rating"]
    levels = np.array([float(name[2:]) for name in probabilities.columns])
    assert probabilities.columns == [f"p_{name}" for name in names] if names else len(levels) == 21

    spread = actual.std()
    np.testing.assert_allclose(probabilities.sum_horizontal(), 1, atol=1e-4)
    np.testing.assert_allclose(
        probabilities.to_numpy() @ levels, answers["prediction"], atol=spread / 1e3
    )
    assert answers["median"].is_between(answers["low"], answers["high"]).all()
    errors = answers["prediction"] - actual
    assert (errors**2).mean() ** 0.5 < 0.8 * spread
    assert (errors**2).mean() / (answers["sd"] ** 2).mean() == pytest.approx(1, abs=0.2)
    covered = actual.is_between(answers["low"], answers["high"]).mean()
    assert covered > 0.8 if names else covered == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize("model", MODELS)
def test_probabilities_come_true_and_evaluate_measures_them(halves, model):
    train, test = halves
    recommender = starcast.train(train, model, ranker="none")
    answers = recommender.predict(test, probabilities=True)
    (row,) = starcast.evaluate(train, model, test=test, lists=False).to_dicts()
    given = answers.select(selectors.starts_with("p_")).to_numpy()[
        range(len(test)), test["rating"] - 1
    ]
    assert row["log_loss"] == pytest.approx(-np.log(given).mean(), abs=1e-4)
    assert row["median_mae"] == pytest.approx((answers["median"] - test["rating"]).abs().mean())
    assert row["coverage"] == test["rating"].is_between(answers["low"], answers["high"]).mean()
    trained = recommender.trained
    idle = replace(trained.calibrator, weights=0 * trained.calibrator.weights)
    raw = starcast.Recommender(replace(trained, calibrator=idle), None).predict(
        test, probabilities=True
    )
    raw = raw.select(selectors.starts_with("p_")).to_numpy()[range(len(test)), test["rating"] - 1]
    assert row["log_loss"] < -np.log(raw).mean() + 0.002 and row["calibration"] < 0.03


@pytest.mark.parametrize("model", ["cf-nade", "autorec"])
@pytest.mark.filterwarnings("ignore:The model knows none")
def test_less_is_claimed_about_an_unknown_user(halves, model):
    recommender, test = starcast.train(halves[0], model), halves[1]
    unknown = test.with_columns(pl.col("user") + 1000)
    one_each = halves[0].unique("user", keep="first").with_columns(pl.col("user") + 1000)
    for history in (None, one_each):
        answers = recommender.predict(unknown, history=history)
        errors = answers["prediction"] - test["rating"]
        assert (errors**2).mean() / (answers["sd"] ** 2).mean() == pytest.approx(1, abs=0.2)
        assert answers["sd"].mean() > 1.2 * recommender.predict(test)["sd"].mean()


@pytest.mark.parametrize("kind", ["counts", "mostly 0", "far end"])
def test_lopsided_scales_get_an_honest_spread(halves, kind):
    noise, scale = pl.int_range(pl.len()).shuffle(seed=0) / pl.len(), None
    if kind == "counts":
        rating = (1.3 * (pl.col("rating") + 3 * noise**8)).exp().round()
    elif kind == "mostly 0":
        rating = (pl.col("rating") + noise - 3.8).clip(0)
    else:
        rating, scale = pl.col("rating"), (0, 100)
    train, test = (part.with_columns(rating=rating) for part in halves)
    answers = starcast.train(train, "cf-nade", scale=scale).predict(test)
    errors = answers["prediction"] - test["rating"]
    assert 0.5 < (errors**2).mean() / (answers["sd"] ** 2).mean() < 2
    assert test["rating"].is_between(answers["low"], answers["high"]).mean() > 0.75
    assert (answers["median"] - test["rating"]).abs().mean() < errors.abs().mean()


def test_levels_are_the_ratings_as_written_and_the_stated_ends():
    rows = [(1, 1, 0.1), (1, 2, 0.7), (2, 1, 0.7)]
    assert Levels.of(read_ratings(rows).ratings).names() == ["0.1", "0.7"]
    answers = starcast.train(rows, "bias", scale=(-1, 1)).predict([(2, 2)], probabilities=True)
    assert answers.columns[8:] == ["p_-1", "p_0.1", "p_0.7", "p_1"]
    assert answers["median"].item() in (0.1, 0.7)
