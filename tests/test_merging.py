"""What an update takes in, what it leaves out, and what it says of both."""

import time
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from serving import delete, in_process, rate, stars

import starcast
from starcast import StarcastError
from starcast.io.store import open_store

TIMED = [
    ("ann", "a", 1, 1.7e9),
    ("ann", "b", 3, 1.7e9),
    ("bob", "a", 5, 1.7e9),
    ("bob", "c", 4, 1.7e9),
]
UNTIMED = [row[:3] for row in TIMED]
quietly = pytest.mark.filterwarnings("ignore::starcast.StarcastWarning")


@pytest.fixture
def store(tmp_path):
    with closing(open_store(tmp_path / "m.db", to_serve=True)) as store:
        yield store


def rated(recommender, user):
    table = recommender.trained.interactions.table().filter(user=user)
    return dict(table.select("item", "rating").rows())


@pytest.mark.parametrize("rows", [TIMED, UNTIMED])
@pytest.mark.parametrize("option", ["", "--db m.db"])
def test_an_export_without_times_brings_no_deleted_user_back(run, store, rows, option):
    starcast.train(rows, "bias").save("m")
    store.delete("bob", None)
    store.add_ratings([("ann", "c", 4, None)])
    run("update m --db m.db -o m")
    Path("export.csv").write_text("user,item,rating\nbob,a,5\nbob,c,4\ncyd,a,3\n")
    said = run(f"update m export.csv {option} -o m").err
    assert "Left out 2 ratings, deleted" in said and "1 new rating, 1 new user" in said
    assert "bob" not in run("recommend m --all").out
    with in_process(Path("m")) as api:
        assert stars(api, "bob") == {}


@pytest.mark.parametrize("rows", [TIMED, UNTIMED])
def test_a_rating_dated_after_the_deletion_counts_for_good(store, tmp_path, rows):
    store.delete("bob", None)
    model = starcast.train(rows, "bias").update(db=store.path)
    model = model.update([("bob", "b", 3, time.time())])
    model.save(tmp_path / "m")
    assert rated(starcast.load(tmp_path / "m").update(db=store.path), "bob") == {"b": 3}
    with in_process(tmp_path / "m") as api:
        assert stars(api, "bob") == {"b": 3}


@quietly
def test_rows_dated_ahead_stay_deleted_when_their_time_comes(store, tmp_path, monkeypatch):
    soon = time.time() + 3600  # as local time is, when it is read as UTC
    rows, views = [*TIMED, ("bob", "b", 1, soon)], [("bob", "b", soon), ("ann", "c", 1.7e9)]
    starcast.train(rows, "bias", events=views).save(tmp_path / "m")
    store.delete("bob", None)
    monkeypatch.setattr("time.time", lambda: soon + 1)
    with in_process(tmp_path / "m") as api:
        assert (
            stars(api, "bob") == {} and len(api.get("/api/recommend?user=bob").json()["items"]) == 3
        )
    assert (
        "bob" not in starcast.load(tmp_path / "m").update(db=store.path).recommend(all=True)["user"]
    )


@quietly
@pytest.mark.parametrize("job", ["update", "update --db", "train --db"])
def test_nor_do_they_come_back_when_the_same_export_is_read_again(tmp_path, monkeypatch, job):
    soon, model = time.time() + 3600, tmp_path / "m"
    rows = [*TIMED, ("bob", "b", 1, soon), ("ann", "c", 1, soon + 1)]
    starcast.train(rows, "bias").save(model)
    with in_process(model) as api:
        delete(api, user="bob")
        rate(api, ("ann", "c", 5))
    db = f"{model}.db"
    old = starcast.load(model).update(db=db)
    monkeypatch.setattr("time.time", lambda: soon + 2)
    jobs = {
        "update": lambda: old.update(rows).update(db=db),
        "update --db": lambda: old.update(rows, db=db),
        "train --db": lambda: starcast.train(rows, "bias", db=db),
    }
    new = jobs[job]()
    assert rated(new, "bob") == {} and rated(new, "ann")["c"] == 5


@quietly
def test_training_leaves_out_a_stray_value_that_a_database_holds(store, ratings):
    store.add_ratings([("1", "1", 3.7, None), ("9999", "1", 4, None)])
    model = starcast.train(ratings[:500], "bias", db=store.path)
    assert model.trained.levels.names() == list("12345") and rated(model, 9999) == {1: 4}


def test_an_export_without_times_undoes_no_stored_rating(store):
    store.add_ratings([("ann", "a", 5, None)])
    store.add_ratings([("cyd", "a", 4, None)])
    model = starcast.train(TIMED, "bias").update(db=store.path)
    with pytest.warns(starcast.StarcastWarning, match="Left out 1 rating: the database has"):
        assert model.update(UNTIMED, db=store.path) is model
    assert rated(model.update(UNTIMED).update(db=store.path), "ann") == {"a": 5, "b": 3}


@quietly
def test_a_files_rating_beats_one_dated_far_ahead_in_any_order():
    ahead, real = ("ann", "c", 1, 4e9), ("ann", "c", 5, 1.75e9)
    for first, then in (([ahead], [real]), ([real], [ahead]), ([real, ahead], [])):
        assert rated(starcast.train(TIMED + first, "bias").update(then), "ann")["c"] == 5


def test_a_stored_time_is_in_seconds_however_small(store):
    store.add_ratings([("cyd", "a", 4, 30_000)])
    table = starcast.train(TIMED, "bias").update(db=store.path).trained.interactions.table()
    assert table.filter(user="cyd")["timestamp"].to_list() == [30_000]


@quietly
@pytest.mark.parametrize("model", ["bias", "blend effort=quick"])
def test_an_update_leaves_the_model_that_the_deleted_rows_never_reached(
    store, tmp_path, ratings, model
):
    others = [(str(user), str(item), rating) for user, item, rating in ratings[:1500].rows()]
    theirs = [("secret-user", "secret-item", 5), ("secret-user", "1", 1)]
    views, ages = [("secret-user", "secret-page"), ("1", "2")], [("secret-user", 40), ("1", 30)]
    old = starcast.train(others + theirs, model, events=views, users=ages)
    store.delete("secret-user", None)
    store.delete(*others[0][:2])
    old.update(db=store.path).save(tmp_path / "m")
    assert b"secret" not in (tmp_path / "m").read_bytes()
    never = starcast.train(others[1:], model, events=views[1:], users=ages[1:])
    assert_frame_equal(starcast.load(tmp_path / "m").recommend(all=True), never.recommend(all=True))


def test_a_deletion_is_applied_once(store, tmp_path):
    store.delete("bob", "a")
    store.delete("nobody", None)
    starcast.train(TIMED, "bias").update(db=store.path).save(tmp_path / "m")
    model = starcast.load(tmp_path / "m")
    assert model.update(db=store.path) is model


def test_an_update_counts_each_kind_of_change(run, store, ratings):
    user, item, rating = ratings.filter(user=2).row(0)
    store.add_ratings([("new", str(k), 5, None) for k in range(1, 21)])
    store.add_ratings([(str(user), str(item), rating % 5 + 1, None)])
    store.delete("1", None)
    said = run("update m --db m.db -o m").err
    assert "Took in 20 new ratings, 1 new user and 0 new items" in said
    assert f"Changed 1 rating, and deleted {len(ratings.filter(user=1))}." in said
    assert "Removed 1 user" in said


MONDAY = [("ann", "c", 5), ("bob", "b", 2)]


def plays(recommender):
    table = (
        recommender.trained.interactions.events.table.group_by("user")
        .agg(pl.sum("weight"))
        .sort("user")
    )
    return table["weight"].to_list()


@quietly
@pytest.mark.parametrize(
    ("tuesday", "options", "expected"),
    [
        ([("ann", "c", 3)], {}, [8, 2]),
        ([("ann", "a", 3)], {}, [8, 2]),
        ([("ann", "c", 8), ("bob", "b", 2)], {}, [8, 2]),
        ([("ann", "c", 5), ("ann", "c", 3), ("bob", "b", 2)], {}, [8, 2]),
        (MONDAY, {}, [5, 2]),
        (MONDAY, {"event_weights": "add"}, [10, 4]),
        ([("ann", "c", 3)], {"event_weights": "replace"}, [3, 2]),
    ],
)
def test_plays_without_times_add_up_unless_they_are_running_totals(tuesday, options, expected):
    model = starcast.train(UNTIMED, "bias", events=MONDAY)
    assert plays(model.update(events=tuesday, **options)) == expected


@quietly
@pytest.mark.parametrize("tuesday", [[("ann", "c", 7)], [("ann", "c", 3), ("bob", "b", 4)]])
def test_plays_that_could_be_either_are_refused(tuesday):
    with pytest.raises(StarcastError, match="event_weights='add'"):
        starcast.train(UNTIMED, "bias", events=MONDAY).update(events=tuesday)


def test_an_update_says_how_it_took_the_plays_and_adds_no_file_twice():
    model, tuesday = starcast.train(UNTIMED, "bayes", events=MONDAY), [("ann", "c", 3)]
    with pytest.warns(starcast.StarcastWarning, match="Replaced the weights of 1 pair"):
        model.update(events=[("ann", "c", 8), ("bob", "b", 2)])
    with pytest.warns(starcast.StarcastWarning, match="Added the weights of 1 pair"):
        model = model.update(events=tuesday)
    with pytest.raises(StarcastError, match="event_weights='add'"):
        model.update(events=tuesday)
