"""The rating database, and training from it."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import starcast
from starcast import StarcastError
from starcast.io import store as store_module
from starcast.io.store import VERSION, Store, read_store

STORED = Path(__file__).parent / "stored"
FILE = [("a", "x", 5, 100), ("a", "y", 1, 100), ("b", "x", 2, 100), ("c", "y", 4, 100)]
VIEWS = [("b", "y"), ("c", "x")]


def leaving_out(rows):
    return pytest.warns(starcast.StarcastWarning, match=f"Left out {rows}, deleted")


def tell(path):
    with closing(Store(path, create=True)) as store:
        store.add_ratings(
            [("a", "x", 3, 200), ("a", "x", 4, 150), ("c", "y", 1, 50), ("d", "new", 2, 300)]
        )
        store.add_events([("d", "x", 2, 300), ("b", "x", None, 300)])
        store.delete("a", "y")
        store.delete("b", None)
    return path


def check(recommender):
    expected = [("a", "x", 3), ("c", "y", 4), ("d", "new", 2)]
    assert sorted(recommender.trained.interactions.table().drop("timestamp").rows()) == expected
    assert sorted(recommender.trained.interactions.events.table["user"]) == ["c", "d"]


def test_training_takes_in_ratings_and_leaves_deletions_out(tmp_path):
    db = tell(tmp_path / "db")
    with leaving_out("2 ratings and 1 event"):
        check(trained := starcast.train(FILE, "bayes", events=VIEWS, db=db))
    assert "b" not in trained.trained.users.text
    assert len(starcast.train(model="bayes", db=db).trained.ratings) == 3


def test_an_update_does_too_and_then_finds_nothing_new(tmp_path):
    db = tell(tmp_path / "db")
    check(updated := starcast.train(FILE, "bayes", events=VIEWS).update(db=db))
    assert updated.predict([("b", "x")])["basis"][0] == "unknown-user"
    with pytest.warns(starcast.StarcastWarning, match="1 event, deleted|the model has later"):
        assert updated.update(db=db) is updated.update(FILE, events=VIEWS, db=db) is updated


def test_a_rating_made_since_a_deletion_stands(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: 1000.0)
        db = tell(tmp_path / "db")
    with leaving_out("2 ratings"):
        trained = starcast.train([*FILE, ("b", "y", 5, 2000)], "bayes", db=db).trained
    assert trained.interactions.table().filter(user="b")["item"].to_list() == ["y"]


def test_databases_of_every_released_schema_open(tmp_path):
    assert (STORED / f"schema-{VERSION}.db").exists()
    for path in STORED.glob("schema-*.db"):
        with leaving_out("2 ratings and 1 event"):
            check(starcast.train(FILE, "bayes", events=VIEWS, db=shutil.copy(path, tmp_path)))


def test_a_server_upgrades_a_database_and_keeps_all_of_it(tmp_path):
    before = read_store(path := Path(shutil.copy(STORED / "schema-1.db", tmp_path)))
    with closing(Store(path, create=True)) as store:
        store.add_future_times(np.array([5.0]))
    after = read_store(path)
    assert after.table().equals(before.table()) and after.events.table.equals(before.events.table)
    assert after.deletions == before.deletions and before.deletions
    assert after.future_times.tolist() == [5]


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


def test_a_plain_copy_of_a_live_database_holds_every_write(tmp_path):
    with closing(Store(tmp_path / "db", create=True)) as store:
        for item in range(20):
            store.add_ratings([("a", str(item), 5, None)])
        copy = shutil.copy(tmp_path / "db", tmp_path / "copy")
    assert len(read_store(copy).ratings) == 20


def test_a_deleted_users_rows_are_in_none_of_its_files(tmp_path):
    with closing(Store(tmp_path / "db", create=True)) as store:
        store.add_ratings([("a", f"rated-secret-{item}", 5, None) for item in range(500)])
        store.add_events([("a", "viewed-secret", None, None)])
        store.delete("a", None)
        assert not any(b"secret" in file.read_bytes() for file in tmp_path.iterdir())


def test_what_a_slow_reader_held_back_is_flushed_later(tmp_path):
    with closing(Store(tmp_path / "db", create=True)) as store:
        store.add_ratings([("a", "secret", 5, None)])
        with closing(sqlite3.connect(tmp_path / "db")) as reader:
            reader.executescript("BEGIN; SELECT * FROM ratings")
            store.delete("a", None)
            assert (tmp_path / "db-wal").stat().st_size
        store.flush()
        assert not any(b"secret" in file.read_bytes() for file in tmp_path.iterdir())


def test_writes_go_past_the_drives_cache(tmp_path):
    with closing(Store(tmp_path / "db", create=True)) as store:
        assert store._writer.execute("PRAGMA fullfsync").fetchone() == (1,)


def test_a_rating_without_a_time_wins_though_the_clock_is_set_back(tmp_path, monkeypatch):
    with closing(Store(tmp_path / "db", create=True)) as store:
        store.add_ratings([("a", "x", 1, None)])
        monkeypatch.setattr("time.time", lambda: 1000.0)
        store.add_ratings([("a", "x", 2, None)])
        assert store.interactions().ratings.values.tolist() == [2]


@pytest.mark.skipif("OLDEST_SQLITE" not in os.environ, reason="scripts/test-versions runs it")
def test_the_oldest_sqlite_understands_every_statement(tmp_path, monkeypatch):
    statements, connect = [], store_module._Connection.__init__

    def traced(connection, path):
        connect(connection, path)
        connection.set_trace_callback(statements.append)

    monkeypatch.setattr(store_module._Connection, "__init__", traced)
    with closing(Store(tell(tmp_path / "new"), create=True)) as store:
        store.add_future_times(np.array([5.0]))
        store.revision("a")
        expected = store.interactions()
    shell = [os.environ["OLDEST_SQLITE"], "-bail", tmp_path / "old"]
    subprocess.run(shell, input=";\n".join(statements) + ";", text=True, check=True)
    assert read_store(tmp_path / "old").table().equals(expected.table())
