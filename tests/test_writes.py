"""What the server is told: it counts or is refused, and the reply says which."""

import sqlite3
import warnings
from contextlib import closing

import polars as pl
import pytest
from serving import delete, get, in_process, rate, stars

import starcast
from starcast.io.store import open_store, read_store

YEAR_2099 = 4_070_908_800
ROWS = [(1, 1, 1, YEAR_2099), (1, 2, 3, 1.7e9), (2, 1, 5, 1.7e9), (2, 3, 4, 1.7e9)]
TITLES = [(1, "Alien (1979)"), (2, "Heat"), (3, "Up"), (4, "Unrated Film")]


@pytest.fixture
def model(tmp_path):
    starcast.train(ROWS, "bias", items=TITLES).save(tmp_path / "m")
    return tmp_path / "m"


@pytest.fixture
def api(model):
    with in_process(model) as client:
        yield client


def updated(model):
    return starcast.load(model).update(db=f"{model}.db")


@pytest.mark.parametrize("when", [(), (None,), (0,), ("1970-01-01T00:00:00Z",), (YEAR_2099,)])
def test_a_rating_with_no_time_of_its_own_always_wins(api, model, when):
    assert rate(api, (1, 1, 5, *when), (1, 2, 4, *when)).json() == {"stored": 2}
    assert stars(api, 1) == {1: 5, 2: 4}
    assert updated(model).trained.interactions.table().filter(user=1)["rating"].to_list() == [5, 4]


def test_a_rating_that_is_older_than_its_pairs_is_counted_out(api, model):
    rate(api, (2, 2, 1))
    reply = rate(api, (2, 1, 1, 1.6e9), (2, 2, 5, 1.6e9), (2, 3, 1, 1.75e9)).json()
    assert reply["stored"] == 1 and "Left out 2 ratings" in reply["notes"][0]
    assert stars(api, 2) == {1: 5, 2: 1, 3: 1}
    assert len(read_store(model.with_name("m.db")).interactions.ratings) == 2


def test_an_item_may_be_named_by_its_title(api):
    assert rate(api, (3, "alien", 5), (3, "Unrated Film", 4)).json()["stored"] == 2
    api.post("/api/events", json={"events": [{"user": 3, "item": "heat"}]})
    assert stars(api, 3) == {1: 5, 4: 4}
    assert [row["item"] for row in get(api, "recommend", user=3)] == [3]
    assert delete(api, user=2, item="Up").json() == {"deleted": True}
    assert stars(api, 2) == {1: 5}


@pytest.mark.parametrize("as_text", [False, True])
def test_a_mistyped_title_is_no_new_item(model, as_text):
    if as_text:
        starcast.train([(str(u), str(i), r) for u, i, r, _ in ROWS], "bias", items=TITLES).save(
            model
        )
    with in_process(model) as api:
        for reply in (rate(api, (1, "Alein (1979)", 5)), delete(api, user=1, item="Alein (1979)")):
            assert reply.status_code == 400 and "Alien (1979) [id 1]" in reply.json()["detail"]
        assert rate(api, (1, "Alein", 5)).status_code == 400
        assert "new to the model" in rate(api, (1, 77, 5)).json()["notes"][0]


def test_a_deletion_says_whether_there_was_anything(api):
    for asked, found in [
        ({"user": 99}, False),
        ({"user": 1, "item": 3}, False),
        ({"user": 1, "item": 2}, True),
        ({"user": 1, "item": 2}, False),
        ({"user": 1}, True),
        ({"user": 1}, False),
    ]:
        assert delete(api, **asked).json()["deleted"] == found


def test_a_rating_off_the_levels_is_refused_but_an_unused_step_is_not(api):
    for value in (3.7, 3.5, 4.0001):
        reply = rate(api, (1, 3, 4), (1, 2, value))
        assert reply.status_code == 400 and "levels, 1, 3, 4, 5" in reply.json()["detail"]
    assert rate(api, (1, 2, 2)).json() == {"stored": 1}
    assert stars(api, 1) == {1: 1, 2: 2}


def test_a_stray_id_leaves_integer_ids_integers(api, model):
    assert rate(api, (1, "undefined", 5)).status_code == 400
    assert "no update will learn" in rate(api, ("undefined", 1, 5), (3, 1, 5)).json()["notes"][0]
    with pytest.warns(starcast.StarcastWarning, match="Left out 1 row .* 'undefined'"):
        lists = updated(model).recommend(all=True)
    assert lists.select("user", "item").dtypes == [pl.Int64] * 2 and 3 in lists["user"]
    assert stars(api, "undefined") == {1: 5}


def test_strays_that_a_database_holds_already_change_no_model_and_can_be_deleted(model):
    with closing(open_store(model.with_name("m.db"), to_serve=True)) as store:
        store.add_ratings(
            [("1", "3", 3.7, None), ("1", "undefined", 5, None), ("1", "Heat", 5, None)]
        )
    old = starcast.load(model)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert old.update(db=f"{model}.db") is old
    assert ["2 rows" in str(said[0].message), "3.7" in str(said[1].message)] == [True, True]
    with in_process(model) as api:
        for item in ("undefined", "Heat"):
            assert delete(api, user=1, item=item).json() == {"deleted": True}
        assert stars(api, 1) == {1: 1, 2: 3, 3: 3.7}


def test_integer_ids_stay_so_in_replies_when_a_file_adds_text_ones(model):
    starcast.load(model).update([("guest", "sku-9", 5)]).save(model)
    with in_process(model) as api:
        listed = get(api, "recommend", user=1, details=True)
        assert {(row["user"], row["item"]) for row in listed} == {(1, 3), (1, 4), (1, "sku-9")}
        assert {row["source"] for row in get(api, "similar", item=1)} == {1}
        assert get(api, "items", q="heat")[0]["item"] == 2


def test_a_new_id_among_words_is_not_taken_for_a_title_like_it(model):
    starcast.train(
        [("ann", "i0", 2), ("bob", "i1", 5)], "bias", items=[("i0", "Dune: Part Two")]
    ).save(model)
    with in_process(model) as api:
        rate(api, ("ann", "dune-part-two", 5), ("bob", "dune part two", 5))
        assert stars(api, "ann") == {"i0": 2, "dune-part-two": 5} and stars(api, "bob") == {
            "i0": 5,
            "i1": 5,
        }


def test_an_id_is_one_in_the_database_however_a_model_spells_it(model):
    open_store(path := model.with_name("m.db"), to_serve=True).close()
    with closing(sqlite3.connect(path)) as db, db:  # as schema 1 had it, under such a model
        db.execute("INSERT INTO users VALUES ('2.0', 1, NULL), ('1.0', 1, 1.75e9)")
        db.execute("INSERT INTO ratings VALUES ('2.0', '2.0', 4, 1.75e9, NULL, 0)")
    with in_process(model) as api:
        assert stars(api, 1) == {} and stars(api, 2) == {1: 5, 2: 4, 3: 4}
        rate(api, ("2.0", 2, 1))
        assert stars(api, 2)[2] == 1
        delete(api, user=2)
    assert not read_store(path).interactions.ratings


def test_replies_are_true_where_the_model_spells_ids_with_a_point(model):
    starcast.train([(f"{u}.0", f"{i}.0", *rest) for u, i, *rest in ROWS], "bias").save(model)
    with in_process(model) as api:
        for user, item in (("2.0", "1.0"), ("2", "1")):
            assert rate(api, (user, item, 1, 1.6e9)).json()["stored"] == 0
        assert get(api, "ratings", user="2.0")[0]["user"] == "2.0"
