"""What every model must do. A new entry in MODELS is picked up by itself."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import starcast
from starcast.io.readers import read_ratings
from starcast.models import MODELS

VARIANTS = [
    "autorec side=user",
    "autorec hidden=64,32,64",
    "autorec side=user activation=tanh output_activation=sigmoid hidden_dropout=0.1",
    "cf-nade side=user hidden=64,64 ordinal_weight=0.5",
    "cf-nsvade loss=svr hidden=128 rank=32 averaging=0.5",
]


@pytest.fixture(scope="module", params=[*MODELS, *VARIANTS])
def model(request):
    return request.param


@pytest.fixture(scope="module")
def trained(model, halves, titles):
    return starcast.train(halves[0], model, items=titles)


@pytest.fixture(scope="module")
def newcomers(model, halves):
    """A model without a fifth of the users, and those users' training and test ratings."""
    new = pl.col("user") % 5 == 0
    return starcast.train(halves[0].filter(~new), model, ranker="popular"), *(
        part.filter(new) for part in halves
    )


def test_learns(model, trained, halves, error):
    assert error(trained, halves[1]) < halves[1]["rating"].std() * (
        0.9 if model == "bias" else 0.75
    )


def test_a_seed_repeats_a_run_whatever_the_row_order(model, trained, halves):
    again = starcast.train(halves[0].sample(fraction=1, shuffle=True, seed=1), model, ranker="none")
    assert_frame_equal(again.predict(halves[1]), trained.predict(halves[1]), check_exact=True)


def test_a_saved_model_answers_alike(trained, halves, tmp_path):
    trained.save(tmp_path / "m.starcast")
    loaded = starcast.load(tmp_path / "m.starcast")
    for ask in (
        lambda r: r.predict(halves[1]),
        lambda r: r.recommend(all=True),
        lambda r: r.recommend(history={1: 5, 100: 1}),
    ):
        assert_frame_equal(ask(loaded), ask(trained), check_exact=True)


def test_unknown_ids_get_the_baseline_and_say_so(trained, halves):
    pairs = [(1, 1), (-1, 1), (1, -1), (-1, -1)]
    answers = trained.predict(pairs)
    assert answers["basis"].to_list() == ["model", "unknown-user", "unknown-item", "unknown-both"]
    bias = starcast.train(halves[0], "bias", ranker="none")
    assert_frame_equal(answers[1:], bias.predict(pairs)[1:])
    assert trained.recommend(-1)["basis"].to_list() == ["unknown-user"] * 10


def test_lists_hold_every_unrated_item_and_no_other(trained, halves):
    lists = trained.recommend(range(1, 30), n=1000)
    for (user,), rows in lists.group_by("user"):
        unrated = set(halves[0]["item"]) - set(halves[0].filter(user=user)["item"])
        assert sorted(rows["item"]) == sorted(unrated)
        assert rows["rank"].to_list() == list(range(1, len(rows) + 1))
        assert rows["score"].is_sorted(descending=True)
    # A matrix product's last bit depends on a pair's place in its batch, and can tip the rounding.
    gaps = (lists["prediction"] - trained.predict(lists)["prediction"]).abs()
    assert gaps.max() < 1.5e-5 and (gaps > 0).mean() < 0.002
    assert lists["prediction"].is_between(1, 5).all()


def test_scoring_all_items_agrees_with_scoring_pairs(trained):
    predictor = trained.trained.predictor
    scores = predictor.predict_all(np.array([3, 0]), len(trained.trained.items))
    rows, items = np.indices(scores.shape).reshape(2, -1)
    np.testing.assert_allclose(
        scores.ravel(), predictor.predict(np.array([3, 0])[rows], items).means, 1e-4
    )


def test_a_history_serves_about_as_well_as_training(trained, newcomers, error):
    without, history, test = newcomers
    assert set(without.predict(test, history=history)["basis"]) == {"model"}
    # The margin covers training on a fifth fewer ratings, which tells on so small a sample.
    assert error(without, test, history=history) < error(trained, test) + 0.03


@pytest.mark.parametrize("length", [1, 3, 5])
def test_a_short_history_is_no_worse_than_bias(newcomers, halves, error, length):
    without, history, test = newcomers
    short = history.sample(fraction=1, shuffle=True, seed=0).group_by("user").head(length)
    bias = starcast.train(halves[0].filter(pl.col("user") % 5 != 0), "bias", ranker="none")
    assert error(without, test, history=short) < error(bias, test, history=short) + 0.005


def test_a_history_with_nothing_new_changes_nothing(trained, halves):
    resent = halves[0].unique("user", keep="first")
    assert_frame_equal(
        trained.predict(halves[1], history=resent), trained.predict(halves[1]), abs_tol=1e-4
    )


def test_a_known_users_newer_ratings_count_and_are_not_kept(trained, halves):
    before = trained.recommend(7, n=1000)
    dislikes = dict.fromkeys(before["item"][:15], 1)
    after = trained.recommend(7, n=1000, history=dislikes)
    assert set(after["item"]) == set(before["item"][15:])
    assert after["prediction"].mean() < before["prediction"][15:].mean() - 0.1
    assert_frame_equal(trained.recommend(7, n=1000), before)


@pytest.mark.usefixtures("short_training")
def test_the_scale_makes_no_difference(model, halves):
    """Among others, 0 is a rating like any other."""
    pairs = halves[1][:300]

    def predictions(factor, shift):
        training, test = (part.with_columns(pl.col("rating") * factor + shift) for part in halves)
        recommender = starcast.train(training, model, ranker="none")
        answers = [recommender.predict(pairs, history=history) for history in (None, test[:300])]
        return (pl.concat(answers)["prediction"] - shift) / factor

    expected = predictions(1, 0)
    np.testing.assert_allclose(predictions(25, -75), expected, atol=0.01)
    np.testing.assert_allclose(predictions(0.001, -0.001), expected, atol=0.01)


def test_an_update_learns_new_users_and_items(model, trained, halves, error):
    is_new = (pl.col("user") % 10 == 0) | (pl.col("item") % 40 == 0)
    old = starcast.train(halves[0].filter(~is_new), model, ranker="popular")
    before, updated = old.predict(halves[1]), old.update(halves[0].filter(is_new))
    theirs, others = halves[1].filter(is_new), halves[1].filter(~is_new)
    assert set(updated.predict(theirs)["basis"]) == {"model"}
    gap = error(old, theirs) - error(trained, theirs)
    assert error(old, theirs) - error(updated, theirs) > gap * (0.8 if model == "blend" else 0.25)
    assert error(updated, others) < error(old, others) + 0.01
    assert_frame_equal(old.predict(halves[1]), before)
    assert updated.update(halves[0]) is updated


def test_noise_is_not_fitted(model, ratings):
    noise = ratings.with_columns(pl.col("rating").shuffle(seed=0))
    spread = starcast.split(noise)[1]["rating"].std(ddof=0)
    excess = starcast.evaluate(noise, model, lists=False)["rmse"].item() - spread
    assert -0.002 < excess < (0.01 if "loss=svr" in model else 0.005)  # that loss is not the mean's


@pytest.mark.parametrize(
    "rows",
    [
        [(1, 1, 4)],
        [(1, item, 1 + item % 5) for item in range(30)],
        [(user, 1, 1 + user % 5) for user in range(30)],
        [(k % 7, k % 11, 3) for k in range(50)],
        [(k, k, k % 2) for k in range(10)],
    ],
    ids=["one rating", "one user", "one item", "one value", "nothing shared"],
)
def test_degenerate_data_trains_and_answers(model, rows):
    recommender = starcast.train(rows, model)
    scale = read_ratings(rows).ratings.scale
    answers = recommender.predict([(1, 1), (0, 1), (99, 1)], history=[(99, 1, scale.high)])
    assert answers["prediction"].is_between(scale.low, scale.high).all()
    assert not set(recommender.recommend(all=True).select("user", "item").rows()) & {
        row[:2] for row in rows
    }
