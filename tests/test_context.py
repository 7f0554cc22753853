"""More than ratings: times, attributes and events, from their files to the predictions."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import starcast
from starcast import StarcastError
from starcast.data.features import FeatureEncoder
from starcast.data.splits import validation_cut
from starcast.evaluation.holdout import training_dataset
from starcast.io.attributes import read_attributes
from starcast.io.readers import read_dataset, read_events, read_ratings

able = pytest.mark.parametrize("model", ["bayes", "blend effort=quick", "cf-nsvade"])


@able
def test_a_sittings_mood_is_used_and_costs_nothing_when_unknown(timed, model, error, tmp_path):
    train, test = starcast.split(timed)
    starcast.train(train, model, ranker="none").save(tmp_path / "m")
    aware = starcast.load(tmp_path / "m")
    unaware = starcast.train(train.drop("timestamp"), model, ranker="none")
    assert error(aware, test) < error(unaware, test) - 0.04
    assert error(aware, test.drop("timestamp")) < error(unaware, test) + 0.005
    later = test.with_columns(pl.col("timestamp") + 10**9)
    assert error(aware, later) < error(unaware, test) + 0.005
    if model != "cf-nsvade":  # whose spread is the same for every pair
        assert aware.predict(later)["sd"].mean() > aware.predict(test)["sd"].mean()


def test_a_history_brings_its_sittings(timed, error):
    train, test = starcast.split(timed)
    new = pl.col("user") % 5 == 0
    without = starcast.train(train.filter(~new), effort="quick")
    timely, timeless = (
        error(without, test.filter(new), history=h.filter(new))
        for h in (train, train.drop("timestamp"))
    )
    assert timely < timeless - 0.04


def test_pairs_give_their_time_in_any_usual_layout(timed, write):
    recommender, (user, item, rating, time) = (
        starcast.train(timed, "bayes effort=quick"),
        timed.row(0),
    )

    def predicted(text):
        return recommender.predict(write(text))["prediction"][0]

    pair = f"{user},{item}"
    timely, timeless = predicted(f"user,item,timestamp\n{pair},{time}\n"), predicted(pair)
    assert timely != timeless
    assert predicted(f"{pair},{time}") == predicted(f"{pair},{rating},{time}") == timely
    assert predicted(f"{pair},{rating}") == timeless
    assert predicted(f"user,item,timestamp\n{pair},\n{pair},{time}\n") == timeless
    with pytest.raises(StarcastError, match="line 2: the timestamp 'soon' is not a time"):
        predicted(f"user,item,timestamp\n{pair},soon\n")
    with pytest.raises(StarcastError, match="'1e25' is not a time"):
        predicted(f"user,item,timestamp\n{pair},1e25\n")


@able
@pytest.mark.filterwarnings("ignore:The model knows none")
def test_an_item_with_attributes_and_no_ratings_gets_real_predictions(ratings, films, model, error):
    cold = pl.col("item") % 10 == 0
    recommender = starcast.train(ratings.filter(~cold), model, items=films)
    fallback, test = starcast.train(ratings.filter(~cold), "bias"), ratings.filter(cold)
    assert set(recommender.predict(test)["basis"]) == {"model"}
    assert error(recommender, test) < error(fallback, test) - (0.02 if "nsvade" in model else 0.15)


@able
@pytest.mark.filterwarnings("ignore:The model knows none")
def test_a_user_with_attributes_and_no_ratings_gets_real_predictions(ratings, model, error):
    users = ratings.group_by("user").agg(age=pl.mean("rating") * 10).sort("user")
    cold = pl.col("user") % 10 == 0
    recommender = starcast.train(ratings.filter(~cold), model, users=users)
    fallback, test = starcast.train(ratings.filter(~cold), "bias"), ratings.filter(cold)
    assert error(recommender, test) < error(fallback, test) - 0.03


@able
def test_events_are_evidence_of_taste(halves, model, error):
    """People look at what they like."""
    train = halves[0].sample(fraction=1, shuffle=True, seed=0)
    ratings, events = train[:7000], train[7000:].filter(pl.col("rating") >= 4).drop("rating")
    aware, unaware = starcast.train(ratings, model, events=events), starcast.train(ratings, model)
    assert error(aware, halves[1]) < error(unaware, halves[1]) - 0.01


@pytest.mark.parametrize(
    "text",
    [
        "1::Up (2009)::Comedy|Family\n2::Léon (1994)::Crime\n",
        "movieId,title,genres\n1,Up (2009),Comedy|Family\n2,Léon (1994),Crime\n",
        'id,Title,Genres\n1,Up (2009),Comedy\n2,Léon (1994),Crime\n1,,"Family, comedy"\n',
        ",genres,id,name\n0,comedy | family,1,Up (2009)\n1,CRIME|,2,Léon (1994)\n",
    ],
)
def test_movielens_files_and_their_kin_give_the_same_features(write, text, monkeypatch):
    monkeypatch.setattr("starcast.data.features.MIN_TAG_COUNT", 1)
    table = read_attributes(write(text), "item")
    words = FeatureEncoder.fit(table, np.ones(2, bool))
    assert sorted(words.tags.values()) == [["1994", "2009"], ["comedy", "crime", "family"]]
    assert sorted(map(tuple, words.encode(table).values.T)) == [(-0.5, 0.5)] * 2 + [(0.5, -0.5)] * 3


def test_numbers_codes_lists_gaps_and_useless_columns():
    n = np.arange(100)
    table = pl.DataFrame(
        {
            "id": n,
            "age": [None, *(n[1:] / 2)],
            "job": n % 3,
            "likes": [["tea", "jazz"][: k % 3] for k in n],
            "email": [f"{k}@example.com" for k in n],
            "planet": "Earth",
        }
    )
    table = read_attributes(table, "user")
    words = FeatureEncoder.fit(table, np.ones(100, bool))
    assert words.summary() == {
        "job": "3 tags",
        "likes": "2 tags",
        "age": "numbers",
    } | dict.fromkeys(("email", "planet"), "unused")
    values = words.encode(table).values
    assert not values[0, 5:].any() and np.abs(values.mean(0)).max() < 1e-6


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("items", "code,colour\n1,red\n", "no item column in its header"),
        ("users", "user,age\nu1,30\n", "none of the rated users"),
        ("events", "user,item\n1,i1\n", "none of the rated items"),
        ("events", "user,item,weight\n1,1,-2\n", "line 2: the weight '-2' is below 0"),
    ],
)
def test_bad_files_are_named(write, option, text, message):
    with pytest.raises(StarcastError, match=message):
        starcast.train([(1, 1, 4), (1, 2, 3)], "bayes", **{option: write(text)})


def test_events_add_up_and_give_way_to_a_rating(write):
    stars = [(1, 1, 4), (2, 2, 3)]
    views = write("user,item,dwell_time\n1,1,9\n1,2,5\n1,2,25\n2,1,10\n3,3,10\n3,1,0\n")
    dataset = read_dataset(stars, events=views).with_cold_start_ids({"events"})
    events = dataset.ratings_with_features({"events"}, {}).features.events
    assert list(zip(events.users, events.items, events.values, strict=True)) == [
        (0, 1, 2),
        (1, 0, 1),
        (2, 2, 1),
    ]
    timed = read_events(write("1,2,1700000000\n")).events.table
    assert timed.row(0) == ("1", "2", None, 1.7e9, None, None)


@pytest.mark.parametrize(("own", "others", "kept"), [(5, 5, "bcd"), (-5, 5, "bd"), (-5, -5, "b")])
def test_evaluation_hides_the_events_that_would_give_a_test_rating_away(own, others, kept):
    rows = [(1, "a", 1, 1e9 - 9), (1, "b", 1, 1e9 - 9), (1, "c", 1, 1e9 + 9), (2, "d", 1, 1e9 + 9)]
    stars = [(1, "z", 3, 1e9 + own), (2, "z", 3, 1e9 + others)]
    training = read_ratings(stars)
    whole, test = read_dataset(stars, events=rows), read_ratings([(1, "a", 5, 1e9)])
    events = training_dataset(whole, training, test).interactions.events.table
    assert "".join(events["item"]) == kept


def test_the_validation_cut_holds_both_kinds_of_future(timed):
    ratings = read_ratings(timed).ratings
    cut = validation_cut(ratings, 0)
    last = np.zeros(ratings.n_users)
    np.maximum.at(last, ratings.users[~cut], ratings.times[~cut])
    gaps = ratings.times[cut] - last[ratings.users[cut]]
    assert cut.mean() == pytest.approx(0.1, abs=0.005)
    assert (
        min((gaps < 0).mean() / 3, ((gaps > 0) & (gaps < 600)).mean(), (gaps > 1e5).mean()) > 0.12
    )


@able
@pytest.mark.usefixtures("short_training")
def test_an_update_takes_a_full_export_as_it_takes_the_new_rows(timed, films, model, tmp_path):
    old, views = pl.col("item") % 40 != 0, timed.select("user", item=pl.col("item") % 239 + 1)[::9]
    inputs = {"ratings": timed, "items": films, "events": views}
    before = {name: table.filter(old) for name, table in inputs.items()}
    recommender = starcast.train(model=model, **before)
    recommender.save(tmp_path / "m")
    whole = starcast.load(tmp_path / "m").update(**inputs)
    part = recommender.update(**{name: table.filter(~old) for name, table in inputs.items()})
    assert_frame_equal(whole.predict(timed), part.predict(timed))
    assert whole.trained.origin == recommender.trained.origin
    assert whole.update(**inputs) is whole
    new_film = pl.DataFrame({"item": [999], "title": "Sequel", "genre": "Space"})
    assert whole.update(items=new_film).predict([(1, 999)])["basis"].item() == "model"


@pytest.mark.parametrize("change", ["twice the ratings", "a new level", "a new input"])
def test_data_that_outgrows_the_weights_is_trained_afresh(ratings, films, change):
    old = ratings[:6000].cast({"rating": float})
    new, options = {
        "twice the ratings": (ratings[6000:12_000].cast(old.schema), {}),
        "a new level": (pl.DataFrame([(900, 1, 2.5)], old.schema, orient="row"), {}),
        "a new input": (old.clear(), {"items": films}),
    }[change]
    updated = starcast.train(old, "bayes effort=quick").update(new, **options)
    afresh = starcast.train(pl.concat([old, new]), "bayes effort=quick", **options)
    assert_frame_equal(updated.predict(ratings), afresh.predict(ratings))


def test_of_a_pair_in_both_the_later_rating_counts():
    recommender = starcast.train([(1, 1, 1, 1e9), (1, 2, 5, 1e9)], "bias")
    with pytest.warns(starcast.StarcastWarning, match="Left out 1 rating: the model has later"):
        assert recommender.update([(1, 1, 5, 1e9 - 1)]) is recommender
    for newer in ([(1, 1, 5, 1e9 + 1)], [(1, 1, 5)]):
        table = recommender.update(newer).trained.interactions.table()
        assert table["rating"].to_list() == [5, 5] and table["timestamp"].min() == 1e9


@able
def test_small_updates_leave_other_answers_alone(timed, films, model, error):
    train, test = starcast.split(timed)
    first = recommender = starcast.train(train[5:], model, items=films, ranker="popular")
    for row in train[:5].iter_slices(1):
        recommender = recommender.update(row)
    assert error(recommender, test) < error(first, test) + 0.002
    retitled = first.update(items=[(1, "Another name")])
    assert retitled.trained.catalogue.titles[0] == "Another name"
    assert_frame_equal(retitled.predict(test), first.predict(test))
    with pytest.raises(StarcastError, match="none of the rated items"):
        first.update(items=films.with_columns(item="tt" + pl.col("item").cast(str)))


def test_a_history_is_not_added_to_what_events_said_of_the_same_tastes(halves, error):
    new = pl.col("user") % 5 == 0
    history, test = (part.filter(new) for part in halves)
    views = history.filter(pl.col("rating") >= 4).drop("rating")
    plain, viewed = (
        starcast.train(halves[0].filter(~new), "bayes", events=e) for e in (None, views)
    )
    assert error(viewed, test, history=history) < error(plain, test, history=history) + 0.01


def test_numbers_as_people_write_them():
    clean = pl.Series(np.arange(40) * 250.5).cast(str)
    typed = clean.clone().scatter(
        [0, 1, 5, 6, 7], ["n/a", "250,5", "$1,252.50", "1503 min", "1753.5€"]
    )
    tables = [pl.DataFrame({"price": column}) for column in (clean.scatter(0, None), typed)]
    assert FeatureEncoder.fit(tables[0], np.ones(40, bool)) == FeatureEncoder.fit(
        tables[1], np.ones(40, bool)
    )
