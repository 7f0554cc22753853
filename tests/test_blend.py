from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest

import starcast
from starcast import Blend, StarcastError
from starcast.data.distributions import Prediction
from starcast.data.levels import Levels
from starcast.data.splits import validation_cut
from starcast.io import format_1
from starcast.io.readers import read_ratings
from starcast.models.base import Model, Predictor
from starcast.models.blend import train as blend_training
from starcast.models.blend.features import StackingFeatures, phases
from starcast.models.blend.neighbours import ItemNeighbours, NeighbourResiduals
from starcast.training.run import Run


@pytest.mark.parametrize("size", [400, 3000, 20_000])
def test_it_is_no_worse_than_its_best_member(ratings, size):
    order = ratings.sample(fraction=1, shuffle=True, seed=0)
    train, test = order[: min(size, 15_000)], order[15_000:]
    models = [Blend(), *Blend().models()]
    blend, *members = starcast.evaluate(train, models, test=test, lists=False)["rmse"]
    assert blend < min(members) + 0.004


def test_a_useless_member_gets_no_weight_and_inspect_says_so(ratings):
    blend = starcast.train(ratings, Blend(members=[starcast.Bayes(effort="quick"), "bias"]))
    bayes, bias = starcast.inspect(blend)["members"]
    assert bayes["weight"] > 0.95 and bayes["rmse_gain"] > 0.2 and bias["rmse_gain"] < 0.002
    assert bayes["rmse_alone"] < bias["rmse_alone"]


def test_the_combiner_learns_what_no_member_knows(timed, error):
    train, test = starcast.split(timed)
    blended, alone = (starcast.train(train, m) for m in ("blend members=autorec", "autorec"))
    assert error(blended, test) < error(alone, test) - 0.02


def test_the_features_see_one_users_ratings_near_in_time():
    rows = [(1, 1, 5, 1e9), (1, 2, 1, 1e9 + 10**6), (2, 1, 2, 1e9), (3, 2, 3, 1e9), (3, 1, 4, 1e9)]
    ratings = read_ratings(rows).ratings
    features = StackingFeatures.of(ratings, Levels.of(ratings), (60,), Run())
    users, times = np.zeros(4, int), np.array([np.nan, 1e9 + 5, 1e9 + 10**6 + 5, 2e9])
    timeline = features.timeline(users, times)
    assert phases(timeline, 4).tolist() == [0, 1, 2, 3]
    nearby = features.logit_terms(users, users, timeline, np.zeros(4))[-1]
    assert not nearby[:, 0].any() and not nearby[1:4].any()
    assert nearby[:, 1:3].argmax(0).tolist() == [4, 0]


def test_validation_ratings_shape_none_of_the_combiners_inputs(timed, monkeypatch):
    """Neither their values, nor who rated what, nor when. Every tenth stays, to be asked about."""
    inputs, cross_fit = [], blend_training._cross_fit
    monkeypatch.setattr(blend_training, "_shrunk_weights", lambda *_: np.float32([0.6, 0.4]))
    monkeypatch.setattr(
        blend_training, "_cross_fit", lambda x, *rest: cross_fit(inputs.append(x) or x, *rest)
    )
    data = read_ratings(timed).ratings
    held_out = validation_cut(data, seed=0)
    forge = held_out & (held_out.cumsum() % 10 != 1)
    values = data.values.copy()
    values[held_out] = values[held_out][::-1]
    items, times = np.where(forge, 0, data.items), data.times + 1e7 * forge
    model = Blend(members="bayes(sweeps=3),bias").resolved(data)
    for ratings in (data, replace(data, items=items, values=values, times=times)):
        fitted, _ = model.train(ratings, held_out, Run())
    assert fitted.neighbours and not np.allclose(*inputs, atol=0.1)
    np.testing.assert_allclose(*(x[:, ::10] for x in inputs), atol=1e-4)


def test_neighbours_find_the_sequels_that_factors_miss(error, tmp_path):
    """Items come in pairs, which a user rates together and alike."""
    rng = np.random.default_rng(0)
    users = np.arange(1200).repeat(8)
    firsts = 2 * rng.random((1200, 150)).argsort(1)[:, :8].ravel()
    stars = rng.integers(1, 6, len(users))
    both = [pl.DataFrame({"user": users, "item": firsts + n, "rating": stars}) for n in (0, 1)]
    train, test = starcast.split(pl.concat(both))
    known, new = (train.filter((pl.col("user") < 1100) == is_known) for is_known in (True, False))
    asked, asked_new = (test.filter((pl.col("user") < 1100) == each) for each in (True, False))
    with_them, without = (
        starcast.train(known, f"blend members=bayes(rank=2 sweeps=6) {each}", ranker="none")
        for each in ("", "neighbours=0")
    )
    with_them.save(tmp_path / "m")
    loaded = starcast.load(tmp_path / "m")
    assert error(loaded, asked) < 0.8 * error(without, asked)
    assert error(loaded, asked_new, history=new) < 0.85 * error(without, asked)
    assert error(loaded.update(new), asked_new) < 0.8 * error(without, asked)
    # Known users rate one item of a pair that they had not touched.
    untouched = asked.filter(pl.len().over("user", pl.col("item") // 2) == 2)
    given, sequels = (untouched.filter(pl.col("item") % 2 == n) for n in (0, 1))
    assert error(loaded, sequels, history=given) < 0.6 * error(loaded, sequels)


def test_the_neighbours_features_by_hand():
    ratings = read_ratings([(0, 0, 1), (0, 1, 1), (0, 3, 1), (1, 2, 1)]).ratings
    neighbours = np.array([[1, 2], [0, 2], [0, 1], [0, 0]])
    weights = np.float32([[1, 1], [1, 1], [2, 0.5], [0, 0]])[:, None]
    item = ratings.items[-1]  # the third in the head, whose neighbours are the first two
    places = np.full(4, 3)
    places[[*ratings.items[:2], item]] = range(3)
    items = ItemNeighbours(places, neighbours, weights)
    residuals = NeighbourResiduals.of(items, ratings, np.float32([1, -0.5, 3, 3]))
    features = residuals.at(np.array([0, 1, 0]), np.array([item, item, ratings.items[2]]))
    np.testing.assert_allclose(features, [[5 * 1.75 / 3, 0, 0], [np.log(3.5), 0, 0]], rtol=1e-6)


def test_time_windows_follow_the_setting_and_are_stored(timed, tmp_path):
    default = starcast.train(timed, "blend members=bias").predict(timed)
    narrow = starcast.train(timed, "blend members=bias time_windows=0,5")
    narrow.save(tmp_path / "m")
    assert starcast.load(tmp_path / "m").predict(timed).equals(narrow.predict(timed))
    assert (narrow.predict(timed)["prediction"] - default["prediction"]).abs().mean() > 0.002


def test_a_later_member_gets_the_inputs_that_the_first_cannot_use(timed, films, error):
    train, test = starcast.split(timed)
    first, second = (
        starcast.train(train, f"blend effort=quick members={members}", items=films)
        for members in ("bayes,bias", "bias,bayes")
    )
    assert "item_attributes" in starcast.inspect(second)
    np.testing.assert_equal(
        first.trained.predictor.members[0].arrays(), second.trained.predictor.members[1].arrays()
    )
    assert error(second, test) == pytest.approx(error(first, test), abs=0.02)
    assert second.update(test[:50]).trained.predictor.members[1].time_biases


@pytest.mark.parametrize(
    "blend",
    [
        Blend(members=[starcast.Bayes(rank=8), "bias"]),
        Blend(members=["autorec hidden=32,16 side=user", "bayes time_bins=1,2,3"], effort="best"),
        Blend(members=starcast.NMF(rank=2), time_windows=[60]),
    ],
    ids=str,
)
def test_text_and_json_give_the_same_blend_back(blend):
    assert Model.parse(str(blend)) == blend
    dumped = blend.model_dump(mode="json")
    assert dumped["members"] == [str(member) for member in blend.members]
    assert Blend(**dumped).models() == blend.models()


def test_effort_goes_to_the_members_that_state_none():
    blend = Blend(members="bayes,bayes(effort=best),bias").with_effort("quick")
    assert list(map(str, blend.models())) == ["bayes effort=quick", "bayes effort=best", "bias"]


def test_a_format_1_blend_whose_effort_was_ignored_still_loads():
    settings = {"effort": "best", "members": ["nmf", "bias"]}
    header = {"model": "blend", "settings": settings, "origin": {"settings": dict(settings)}}
    format_1.upgrade_settings(header)
    assert Blend(**header["settings"]) == Blend(**header["origin"]["settings"])


def test_a_format_1_member_keeps_cf_nsvades_scalar_top_and_its_own_settings():
    settings = {"members": ["bias", "cf-nsvade C=2.5"]}
    header = {"model": "blend", "settings": settings, "origin": {"settings": {"members": None}}}
    format_1.upgrade_settings(header)
    _, member = Blend(**header["settings"]).models()
    assert (member.top, member.C, member.smoothing) == ("scalar", 2.5, 1.3)


@dataclass(frozen=True)
class ItemMeans(Predictor):
    """It has no fold-in, and gives no logits."""

    means: np.ndarray

    def predict(self, users, items, times=None):
        return Prediction(self.means[items])


class ItemMean(Model):
    name = "item-mean-member"
    fitted = ItemMeans

    pseudo_count: int = 5

    def fit(self, ratings, rng):
        sums = np.bincount(ratings.items, ratings.values, ratings.n_items)
        prior = self.pseudo_count * ratings.values.mean()
        return ItemMeans((sums + prior) / (ratings.item_counts + self.pseudo_count))


@pytest.mark.parametrize("members", [[ItemMean(pseudo_count=2), "nmf"], "nmf,item-mean-member"])
def test_a_users_own_model_can_be_a_member(timed, members, error, tmp_path):
    train, test = starcast.split(timed)
    blend = starcast.train(train, Blend(members=members))
    assert error(blend, test) < error(starcast.train(train, "bias"), test)
    blend.save(tmp_path / "m")
    loaded = starcast.load(tmp_path / "m")
    assert loaded.predict(test, history=test[:50]).equals(blend.predict(test, history=test[:50]))
    assert len(loaded.update(test[:50]).recommend(history={1: 5, 2: 1}, by="rating")) == 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "blend members=blend"}, "one or more other models"),
        ({"model": "blend members=bayes,nade"}, "Did you mean 'cf-nade'"),
        ({"model": "blend members=nmf,bias", "effort": "best"}, "none of these has an effort"),
        ({"model": "blend members=bias,bayes neighbours=8"}, "need bayes as the first member"),
        ({"effort": "max"}, "Choose from: best, normal, quick"),
    ],
)
def test_bad_settings_are_named(ratings, options, message):
    with pytest.raises(StarcastError, match=message):
        starcast.train(ratings, **options)
