import numpy as np
import pytest

import starcast
from starcast import Blend, StarcastError
from starcast.data.interactions import Interactions
from starcast.data.levels import Levels
from starcast.models.bias import Bias
from starcast.models.blend.record import Record


@pytest.mark.parametrize("size", [400, 3000, 20_000])
def test_it_is_no_worse_than_its_best_member(ratings, size):
    order = ratings.sample(fraction=1, shuffle=True, seed=0)
    train, test = order[: min(size, 15_000)], order[15_000:]
    blend, *members = starcast.evaluate(train, [Blend(), *Blend().models()], test=test)["rmse"]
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


def test_the_record_sees_one_users_ratings_near_in_time():
    rows = [(1, 1, 5, 1e9), (1, 2, 1, 1e9 + 10**6), (2, 1, 2, 1e9), (3, 2, 3, 1e9), (3, 1, 4, 1e9)]
    ratings = Interactions.read(rows).ratings
    record = Record.of(ratings, Levels.of(ratings), Bias().offsets(ratings))
    users, times = np.zeros(4, int), np.array([np.nan, 1e9 + 5, 1e9 + 10**6 + 5, 2e9])
    assert record.moments(users, times).tolist() == [0, 1, 2, 3]
    near = record.habits(users, users, times)[2]
    assert not near[:, 0].any() and not near[1:4].any()
    assert near[:, 1:3].argmax(0).tolist() == [4, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "blend members=blend"}, "one or more other models"),
        ({"model": "blend members=bayes,nade"}, "Did you mean 'cf-nade'"),
        ({"effort": "max"}, "Choose from: best, normal, quick"),
    ],
)
def test_bad_settings_are_named(ratings, options, message):
    with pytest.raises(StarcastError, match=message):
        starcast.train(ratings, **options)
