"""The server's database, and training from it. A test that takes `db` runs on both kinds."""

import os
import shutil
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import starcast
from starcast import StarcastError
from starcast.io.store import ListKey, open_store, read_store, schema, sqlite
from starcast.io.store.schema import VERSION

STORED = Path(__file__).parent / "stored"
FILE = [("a", "x", 5, 100), ("a", "y", 1, 100), ("b", "x", 2, 100), ("c", "y", 4, 100)]
KEY = ListKey(20_000, 2**32 - 1, 500, 1, 7)
VIEWS = [("b", "y"), ("c", "x")]


def leaving_out(rows):
    return pytest.warns(starcast.StarcastWarning, match=f"Left out {rows}, deleted")


def tell(path):
    with closing(open_store(path, to_serve=True)) as store:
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


def test_training_takes_in_ratings_and_leaves_deletions_out(db):
    tell(db)
    with leaving_out("2 ratings and 1 event"):
        check(trained := starcast.train(FILE, "bayes", events=VIEWS, db=db))
    assert "b" not in trained.trained.users.text
    assert len(starcast.train(model="bayes", db=db).trained.ratings) == 3


def test_an_update_does_too_and_then_finds_nothing_new(db):
    tell(db)
    check(updated := starcast.train(FILE, "bayes", events=VIEWS).update(db=db))
    assert updated.predict([("b", "x")])["basis"][0] == "unknown-user"
    with pytest.warns(starcast.StarcastWarning, match="1 event, deleted|the model has later"):
        assert updated.update(db=db) is updated.update(FILE, events=VIEWS, db=db) is updated


def test_a_rating_made_since_a_deletion_stands(db, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: 1000.0)
        tell(db)
    with leaving_out("2 ratings"):
        trained = starcast.train([*FILE, ("b", "y", 5, 2000)], "bayes", db=db).trained
    assert trained.interactions.table().filter(user="b")["item"].to_list() == ["y"]


@pytest.fixture
def store(db):
    with closing(open_store(db, to_serve=True)) as store:
        yield store


def test_text_and_numbers_come_back_as_they_were_given(store):
    user, item = "o'%s?\\ é😀" * 30, '"; DROP TABLE ratings; --'
    assert store.add_ratings([(user, item, 3.7, 1_700_000_000.123456)]) == 1
    assert store.add_ratings([(user, item, 1, 5)]) == store.add_ratings([]) == 0
    store.add_events([(user, item, 1e12, 7.5)] * 2, ["%s?", None])
    log = store.interactions([user, "nobody"])
    assert log.table().rows() == [(user, item, pytest.approx(3.7), 1_700_000_000.123456)]
    assert set(log.events.table.rows()) == {(user, item, 1e12, 7.5, None, x) for x in ("%s?", None)}
    assert not store.interactions([]).ratings


def test_a_revision_rises_with_each_change_of_its_user_alone(store):
    revisions = [store.revisions(["7"])[0]]
    for change in (
        lambda: store.add_ratings([("7.0", "x", 1, None)]),
        lambda: store.add_events([("7", "x", None, None)]),
        lambda: store.delete("7", "x"),
        lambda: store.delete("7", None),
    ):
        change()
        revisions.append(store.revisions(["7"])[0])
    store.add_ratings([("8", "x", 1, None)])
    assert revisions == sorted(set(revisions)) and revisions[0] == 0
    assert store.revisions(["7"])[0] == revisions[-1]


def test_an_item_keeps_the_cells_that_a_later_put_leaves_out(store):
    store.put_items([("1", {"genre": "noir", "year": "1950"}), ("2", {})])
    _, first = store.items()
    store.put_items([("1.0", {"genre": ""}), ("1", {"available": "false"})])
    rows, last = store.items(first)
    assert rows.to_dicts() == [{":id": "1", "genre": "", "year": "1950", "available": "false"}]
    assert last == store.items_revision() > first and len(store.items()[0]) == 2


def test_only_what_is_new_is_read_after_a_position(db, store, tmp_path):
    position = read_store(tell(db)).position
    nothing = read_store(db, position).interactions
    assert not nothing.ratings and not nothing.events and not nothing.deletions
    store.add_ratings([("a", "z", 1, 5)])
    store.add_events([("d", "z", None, 5)])
    store.delete("c", "y")
    new = read_store(db, position).interactions
    assert new.table().rows() == [("a", "z", 1, 5)] and len(new.events) == 1 and new.deletions
    assert len(read_store(tell(tmp_path / "other"), position).interactions.ratings) == 3


def test_a_saved_model_goes_on_from_its_position(db, store, tmp_path):
    store.add_ratings([("a", "z", 1, None)])
    starcast.train(FILE, "bias", db=db).save(tmp_path / "m")
    model = starcast.load(tmp_path / "m")
    assert model.trained.dataset.position == read_store(db).position
    store.add_ratings([("b", "z", 2, None)])
    assert len(model.update(db=db).trained.ratings) == len(FILE) + 2


def test_no_write_falls_between_two_reads_though_others_write_meanwhile(db, store):
    def write(user):
        with closing(open_store(db, to_serve=True)) as own:
            for item in range(30):
                own.add_events([(user, str(item), None, None)])

    rows, position, is_done = [], None, False
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, user) for user in "abc"]
        while not is_done:
            is_done = all(writer.done() for writer in writers)
            part = store.dataset(position)
            position, events = part.position, part.interactions.events
            rows += events.table.select("user", "item").rows() if events else []
    assert len(rows) == len(set(rows)) == 90


def test_a_list_has_one_response_at_most_and_old_ones_are_forgotten(store):
    store.count_lists({KEY: 3})
    store.count_lists({KEY: 2, KEY._replace(day=10): 1})
    store.add_events([("a", "x", None, None)], responses={"one": KEY, "two": KEY})
    store.add_ratings([("a", "x", 5, None)], {"one": KEY})
    assert store.list_counts(11).rows() == [(*KEY, 5, 2)] and len(store.list_counts(0)) == 2
    store.forget_lists(11, KEY.day + 1)
    assert len(store.list_counts(0)) == 1
    with store._reading() as connection:
        assert not connection.execute("SELECT * FROM responses").fetchall()


def test_a_write_that_fails_leaves_nothing(store):
    with pytest.raises(StarcastError):
        store.add_events([("a", "x", None, None), ("a", "y", object(), None)], [], {"one": KEY})
    assert not store.revisions(["a"])[0] and store.list_counts(0).is_empty()
    assert store.add_ratings([("a", "x", 1, None)]) == 1


def test_an_upgrade_that_fails_leaves_the_database_as_it_was(tmp_path, monkeypatch):
    path = Path(shutil.copy(STORED / "schema-1.db", tmp_path))
    with closing(sqlite3.connect(path)) as connection:
        before = list(connection.iterdump())
        monkeypatch.setattr(schema, "SECOND", (*schema.SECOND, "SELECT * FROM absent"))
        with pytest.raises(StarcastError, match="no such table"):
            open_store(path, to_serve=True)
        assert list(connection.iterdump()) == before
        assert connection.execute("PRAGMA user_version").fetchone() == (1,)


def test_databases_of_every_released_schema_open(tmp_path):
    assert (STORED / f"schema-{VERSION}.db").exists()
    for path in STORED.glob("schema-*.db"):
        with leaving_out("2 ratings and 1 event"):
            check(starcast.train(FILE, "bayes", events=VIEWS, db=shutil.copy(path, tmp_path)))


def test_a_server_upgrades_a_database_and_keeps_all_of_it(tmp_path):
    before = read_store(path := Path(shutil.copy(STORED / "schema-1.db", tmp_path))).interactions
    with closing(open_store(path, to_serve=True)) as store:
        store.add_future_times(np.array([5.0]))
    after = read_store(path).interactions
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
            open_store(path, to_serve=True)
        assert path.read_bytes() == before
    with pytest.raises(StarcastError, match="no such database"):
        read_store(tmp_path / "absent")


def test_a_plain_copy_of_a_live_database_holds_every_write(tmp_path):
    with closing(open_store(tmp_path / "db", to_serve=True)) as store:
        for item in range(20):
            store.add_ratings([("a", str(item), 5, None)])
        copy = shutil.copy(tmp_path / "db", tmp_path / "copy")
    assert len(read_store(copy).interactions.ratings) == 20


def test_a_deleted_users_rows_are_in_none_of_its_files(tmp_path):
    with closing(open_store(tmp_path / "db", to_serve=True)) as store:
        store.add_ratings([("a", f"rated-secret-{item}", 5, None) for item in range(500)])
        store.add_events([("a", "viewed-secret", None, None)])
        store.delete("a", None)
        assert not any(b"secret" in file.read_bytes() for file in tmp_path.iterdir())


def test_what_a_slow_reader_held_back_is_flushed_later(tmp_path):
    with closing(open_store(tmp_path / "db", to_serve=True)) as store:
        store.add_ratings([("a", "secret", 5, None)])
        with closing(sqlite3.connect(tmp_path / "db")) as reader:
            reader.executescript("BEGIN; SELECT * FROM ratings")
            store.delete("a", None)
            assert (tmp_path / "db-wal").stat().st_size
        store.flush()
        assert not any(b"secret" in file.read_bytes() for file in tmp_path.iterdir())


def test_writes_go_past_the_drives_cache(tmp_path):
    with closing(open_store(tmp_path / "db", to_serve=True)) as store:
        assert store._writer.execute("PRAGMA fullfsync").fetchone() == (1,)


def test_a_rating_without_a_time_wins_though_the_clock_is_set_back(db, monkeypatch):
    with closing(open_store(db, to_serve=True)) as store:
        store.add_ratings([("a", "x", 1, None)])
        monkeypatch.setattr("time.time", lambda: 1000.0)
        store.add_ratings([("a", "x", 2, None)])
        assert store.dataset().interactions.ratings.values.tolist() == [2]


@pytest.mark.skipif("OLDEST_SQLITE" not in os.environ, reason=".ci/run installs it")
def test_the_oldest_sqlite_understands_every_statement(tmp_path, monkeypatch):
    statements, connect = [], sqlite._Connection.__init__

    def traced(connection, path):
        connect(connection, path)
        connection.set_trace_callback(statements.append)

    monkeypatch.setattr(sqlite._Connection, "__init__", traced)
    with closing(open_store(tell(tmp_path / "new"), to_serve=True)) as store:
        store.add_future_times(np.array([5.0]))
        store.revisions(["a"])[0]
        store.put_items([("x", {"genre": "noir"})])
        store.add_events([("a", "x", None, None)], responses={"list": KEY})
        store.count_lists({KEY: 1})
        store.forget_lists(1, 1)
        expected = store.dataset().interactions
    shell = [os.environ["OLDEST_SQLITE"], "-bail", tmp_path / "old"]
    subprocess.run(shell, input=";\n".join(statements) + ";", text=True, check=True)
    assert read_store(tmp_path / "old").interactions.table().equals(expected.table())
