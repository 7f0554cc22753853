"""The rating database: what a server has been told, in SQLite, safe from a crash."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import product, zip_longest
from pathlib import Path

import numpy as np
import polars as pl

from starcast.data.arrays import Floats
from starcast.data.deletions import Deletions
from starcast.data.events import Events
from starcast.data.ids import canonical, spellings
from starcast.data.interactions import Interactions
from starcast.data.ratings import NO_TIMES
from starcast.errors import StarcastError, option

MARK, VERSION = int.from_bytes(b"Star"), 2
LOCK_TIMEOUT = 3.0  # seconds, for a lock
SETTINGS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",  # on macOS, a plain sync stops at the drive's cache
    "secure_delete = ON",
)
SCHEMA = (
    # A user's revision rises with each change. `erased` is when they were last deleted whole.
    "CREATE TABLE users (user TEXT PRIMARY KEY, revision INTEGER NOT NULL, erased REAL)",
    # `deleted` is when the pair was last deleted. It has a rating only if rated again since.
    "CREATE TABLE ratings (user TEXT, item TEXT, rating REAL, timestamp REAL, deleted REAL,"
    " PRIMARY KEY (user, item)) WITHOUT ROWID",
    "CREATE TABLE events (user TEXT NOT NULL, item TEXT NOT NULL, weight REAL,"
    " timestamp REAL NOT NULL)",
    "CREATE INDEX events_by_user ON events (user)",
    f"PRAGMA application_id = {MARK}",
)
UPGRADE = (  # to schema 2
    # The timestamps that a served model had in the future; see `Interactions`.
    "CREATE TABLE future_times (timestamp REAL PRIMARY KEY) WITHOUT ROWID",
    "ALTER TABLE events ADD COLUMN type TEXT",
)
# The rule of `data/merge.py`, in SQL so that it is atomic: the later rating wins.
RATE = """
INSERT INTO ratings VALUES (?, ?, ?, ?, NULL)
ON CONFLICT (user, item) DO UPDATE SET rating = excluded.rating, timestamp = excluded.timestamp
WHERE rating IS NULL OR excluded.timestamp >= timestamp OR ?
"""
RAISE_REVISION = """
INSERT INTO users VALUES (?, 1, NULL) ON CONFLICT (user) DO UPDATE SET revision = revision + 1
"""
EVENT_COLUMNS = {
    "user": pl.String,
    "item": pl.String,
    "weight": pl.Float64,
    "timestamp": pl.Float64,
    "type": pl.String,
}

Row = tuple[str, str, float | None, float | None]  # user, item, rating or weight, time


class StoreError(StarcastError):
    """The database cannot be used just now. Nothing has been changed."""


class Store:
    """Threads and processes may share one. A write is on disk when its method returns.

    It is then in the database's own file too, unless a reader has put off the `flush`.
    Ids are stored in their canonical form. Rows from schema 1 may be under another spelling.
    """

    def __init__(self, path: Path, create: bool = False) -> None:
        self.path = path
        if not path.is_file() and not create:
            raise StarcastError(f"Cannot read {path}: there is no such database.")
        try:
            if not path.exists():
                path.touch(0o600)
        except OSError as error:
            raise StarcastError(
                f"Cannot make {path}: {error.strerror}. Name another {option('db')}."
            ) from None
        with self._faults():
            self._reader, self._writer = _Connection(path), _Connection(path)
            self._opened = path.stat()
        try:
            self._prepare(create)
        except StarcastError:
            self.close()
            raise

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def add_ratings(self, rows: Sequence[Row]) -> int:
        """Returns how many were stored. One loses only if its own time is before its pair's."""
        with self._changing({row[0] for row in rows}) as (db, now):
            # One with no time of its own wins even if the clock has been set back.
            stamped = [(*row, row[3] == now) for row in _stamped(rows, now)]
            return db.executemany(RATE, stamped).rowcount

    def add_events(self, rows: Sequence[Row], types: Sequence[str | None] = ()) -> None:
        with self._changing({row[0] for row in rows}) as (db, now):
            typed = [(*row, kind) for row, kind in zip_longest(_stamped(rows, now), types)]
            db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", typed)

    def delete(self, user: str, item: str | None) -> None:
        """Remove one rating, or all of a user's rows. A tombstone stays, for models to apply."""
        with self._changing({user}) as (db, now):
            if item is None:
                for table, name in product(("ratings", "events"), spellings(user)):
                    db.execute(f"DELETE FROM {table} WHERE user = ?", [name])
                db.execute("UPDATE users SET erased = ? WHERE user = ?", (now, canonical(user)))
            else:
                pairs = list(product(spellings(user), spellings(item)))
                db.executemany("DELETE FROM ratings WHERE user = ? AND item = ?", pairs)
                db.execute("INSERT INTO ratings VALUES (?, ?, NULL, NULL, ?)", (*pairs[0], now))

    def future_times(self) -> Floats:
        with self._using(self._reader) as db:
            if _pragma(db, "user_version") == 1:
                return NO_TIMES
            return np.array(db.execute("SELECT * FROM future_times").fetchall(), float).ravel()

    def add_future_times(self, times: Floats) -> None:
        with self._changing(set()) as (db, _):
            db.executemany("INSERT OR IGNORE INTO future_times VALUES (?)", times[:, None].tolist())

    def flush(self, timeout: float = 0) -> None:
        """Move the write-ahead log into the database's file, and empty the log.

        A plain copy of that file then has every write, and deleted rows are gone from both.
        It waits `timeout` seconds for readers, and keeps writers out meanwhile.
        """
        with suppress(OSError, StoreError):  # the log is safe on disk, and a later call tries again
            if Path(f"{self.path.resolve()}-wal").stat().st_size:
                with self._using(self._writer) as db:
                    db.set_timeout(timeout)
                    try:
                        db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                    finally:
                        db.set_timeout(LOCK_TIMEOUT)

    def revision(self, user: str) -> int:
        """0 for a user of whom nothing is stored."""
        where, names = _of_users([user])
        with self._using(self._reader) as db:
            return db.execute(f"SELECT sum(revision) FROM users {where}", names).fetchone()[0] or 0

    def interactions(self, users: Sequence[str] | None = None) -> Interactions:
        """Of these users or of all, as they stand at one moment."""
        where, names = ("", []) if users is None else _of_users(users)
        with self._using(self._reader) as db, db:
            db.execute("BEGIN")
            people = db.execute(f"SELECT user, erased FROM users {where}", names).fetchall()
            pairs = db.execute(f"SELECT * FROM ratings {where}", names).fetchall()
            no_type = ", NULL" if _pragma(db, "user_version") == 1 else ""
            events = db.execute(f"SELECT *{no_type} FROM events {where}", names).fetchall()
        deleted = [(user, None, when) for user, when in people if when is not None]
        deleted += [(user, item, when) for user, item, _, _, when in pairs if when is not None]
        ratings = [_with_canonical_ids(row) for row in pairs if row[2] is not None]
        events = [(*_with_canonical_ids(row), row[4]) for row in events]
        return replace(
            Interactions.from_rows(ratings),
            events=Events.of(pl.DataFrame(events, EVENT_COLUMNS, orient="row")) if events else None,
            deletions=Deletions.of(deleted),
            future_times=self.future_times() if users is None else NO_TIMES,
            is_live=True,
        )

    def _prepare(self, create: bool) -> None:
        with self._using(self._writer) as db:
            if create and _missing_statements(db):
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    # Another process may have run them since the look above.
                    for statement in _missing_statements(db):
                        db.execute(statement)
            mark, version = _pragma(db, "application_id"), _pragma(db, "user_version")
            if mark != MARK:
                raise StarcastError(f"{self.path} is not a Starcast rating database. Name another.")
            if version > VERSION:
                raise StarcastError(f"{self.path} is from a newer Starcast. Upgrade Starcast.")
            if create:
                for setting in SETTINGS:
                    db.execute(f"PRAGMA {setting}")

    @contextmanager
    def _changing(self, users: set[str]) -> Iterator[tuple[sqlite3.Connection, float]]:
        with self._using(self._writer) as db, db:
            db.execute("BEGIN IMMEDIATE")
            if not os.path.samestat(self._opened, self.path.stat()):
                raise OSError("its file has been replaced")
            db.executemany(RAISE_REVISION, ([canonical(user)] for user in users))
            yield db, time.time()
        self.flush()

    @contextmanager
    def _using(self, connection: "_Connection") -> Iterator["_Connection"]:
        if not connection.lock.acquire(timeout=LOCK_TIMEOUT):
            raise StoreError("The rating database is busy. Try again.")
        try:
            with self._faults():
                yield connection
        finally:
            connection.lock.release()

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            reason = getattr(error, "strerror", None) or error
            raise StoreError(
                f"The rating database {self.path.name} cannot be used: {reason}."
            ) from None


class _Connection(sqlite3.Connection):
    def __init__(self, path: Path) -> None:
        super().__init__(path, timeout=LOCK_TIMEOUT, isolation_level=None, check_same_thread=False)
        self.lock = threading.Lock()

    def set_timeout(self, seconds: float) -> None:
        self.execute(f"PRAGMA busy_timeout = {1000 * seconds:.0f}")


def read_store(path: Path) -> Interactions:
    with closing(Store(path)) as store:
        return store.interactions()


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return db.execute(f"PRAGMA {name}").fetchone()[0]


def _missing_statements(db: sqlite3.Connection) -> list[str]:
    """Those that make an empty database, or one of ours with schema 1, a current one."""
    upgrade = [*UPGRADE, f"PRAGMA user_version = {VERSION}"]
    if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
        return [*SCHEMA, *upgrade]
    is_older = _pragma(db, "application_id") == MARK and _pragma(db, "user_version") == 1
    return upgrade if is_older else []


def _of_users(users: Sequence[str]) -> tuple[str, list[str]]:
    names = [name for user in users for name in spellings(user)]
    return f"WHERE user IN ({','.join('?' * len(names))})", names


def _with_canonical_ids(row: Row) -> Row:
    return canonical(row[0]), canonical(row[1]), row[2], row[3]


def _stamped(rows: Sequence[Row], now: float) -> Iterator[Row]:
    """No time lies ahead, or a fast clock would outrank every later rating and deletion."""
    for user, item, value, given in map(_with_canonical_ids, rows):
        yield user, item, value, now if given is None else min(given, now)
