"""The rating database, and training from it."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import starcast
from starcast import StarcastError
from starcast.data.store import VERSION, Store, read_store

STORED = Path(__file__).parent / "stored"
FILE = [("a", "x", 5, 100), ("a", "y", 1, 100), ("b", "x", 2, 100), ("c", "y", 4, 100)]
VIEWS = [("b", "y"), ("c", "x")]


def tell(path):
    with closing(Store(path, create=True)) as store:
        store.rate(
            [("a", "x", 3, 200), ("a", "x", 4, 150), ("c", "y", 1, 50), ("d", "new", 2, 300)]
        )
        store.notice([("d", "x", 2, 300), ("b", "x", None, 300)])
        store.delete("a", "y")
        store.delete("b", None)
    return path


def check(recommender):
    expected = [("a", "x", 3), ("c", "y", 4), ("d", "new", 2)]
    assert sorted(recommender.trained.dataset.table().drop("timestamp").rows()) == expected
    assert sorted(recommender.trained.extras.events["user"]) == ["c", "d"]


def test_training_takes_in_ratings_and_leaves_deletions_out(tmp_path):
    db = tell(tmp_path / "db")
    check(trained := starcast.train(FILE, "bayes", events=VIEWS, db=db))
    assert "b" not in trained.trained.dataset.users.text
    assert len(starcast.train(model="bayes", db=db).trained.dataset.ratings) == 3


def test_an_update_does_too_and_then_finds_nothing_new(tmp_path):
    db = tell(tmp_path / "db")
    check(updated := starcast.train(FILE, "bayes", events=VIEWS).update(db=db))
    assert updated.predict([("b", "x")])["basis"][0] == "unknown-user"
    assert updated.update(db=db) is updated.update(FILE, events=VIEWS, db=db) is updated


def test_a_rating_made_since_a_deletion_stands(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: 1000.0)
        db = tell(tmp_path / "db")
    trained = starcast.train([*FILE, ("b", "y", 5, 2000)], "bayes", db=db).trained
    assert trained.dataset.table().filter(user="b")["item"].to_list() == ["y"]


def test_databases_of_every_released_schema_open(tmp_path):
    assert (STORED / f"schema-{VERSION}.db").exists()
    for path in STORED.glob("schema-*.db"):
        check(starcast.train(FILE, "bayes", events=VIEWS, db=shutil.copy(path, tmp_path)))


def test_another_or_a_newer_database_is_refused_untouched(tmp_path):
    for name, change, message in (
        ("theirs", "CREATE TABLE ratings (x)", "not a Starcast rating database"),
        (tell(tmp_path / "ours").name, f"PRAGMA user_version = {VERSION + 1}", "Upgrade"),
    ):
        with closing(sqlite3.connect(path := tmp_path / name)) as connection:
            connection.execute(change)
        before = path.read_bytes()
        with pytest.raises(StarcastError, match=message):
            Store(path, create=True)
        assert path.read_bytes() == before
    with pytest.raises(StarcastError, match="no such database"):
        read_store(tmp_path / "absent")
