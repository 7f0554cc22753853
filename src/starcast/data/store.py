"""The rating database: what a server has been told, in SQLite, safe from a crash."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import polars as pl

from starcast.data import deletions
from starcast.data.history import History
from starcast.errors import StarcastError

MARK, VERSION = int.from_bytes(b"Star"), 1
PATIENCE = 3.0  # seconds, for a lock
FLUSH_PATIENCE = 0.05  # seconds, for readers to finish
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
    f"PRAGMA user_version = {VERSION}",
)
RATE = """
INSERT INTO ratings VALUES (?, ?, ?, ?, NULL)
ON CONFLICT (user, item) DO UPDATE SET rating = excluded.rating, timestamp = excluded.timestamp
WHERE rating IS NULL OR excluded.timestamp >= timestamp OR ?
"""
TOUCH = """
INSERT INTO users VALUES (?, 1, NULL) ON CONFLICT (user) DO UPDATE SET revision = revision + 1
"""
EVENTS = {"user": pl.String, "item": pl.String, "weight": pl.Float64, "timestamp": pl.Float64}

Row = tuple[str, str, float | None, float | None]  # user, item, rating or weight, time


class StoreError(StarcastError):
    """The database cannot be used just now. Nothing has been changed."""


class Store:
    """Threads and processes may share one. A write is on disk when its method returns.

    It is then in the database's own file too, unless a slow reader has put off the `flush`.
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
                f"Cannot make {path}: {error.strerror}. Name another --db."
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

    def rate(self, rows: Sequence[Row]) -> int:
        """Returns how many were stored. One loses only if its own time is before its pair's."""
        with self._changing({row[0] for row in rows}) as (db, now):
            # One that is given now wins even if the clock has been set back.
            stamped = ((*row, row[3] == now) for row in _stamped(rows, now))
            return db.executemany(RATE, stamped).rowcount

    def notice(self, rows: Sequence[Row]) -> None:
        with self._changing({row[0] for row in rows}) as (db, now):
            db.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", _stamped(rows, now))

    def delete(self, user: str, item: str | None) -> None:
        """One rating, or all of a user's ratings and events, here and in any model."""
        with self._changing({user}) as (db, now):
            if item is not None:
                db.execute("REPLACE INTO ratings VALUES (?, ?, NULL, NULL, ?)", (user, item, now))
                return
            db.execute("DELETE FROM ratings WHERE user = ?", [user])
            db.execute("DELETE FROM events WHERE user = ?", [user])
            db.execute("UPDATE users SET erased = ? WHERE user = ?", (now, user))

    def flush(self) -> None:
        """Move the write-ahead log into the database's file, and empty the log.

        A plain copy of that file then has every write, and deleted rows are gone from both.
        """
        with suppress(OSError, StoreError):  # the log is safe on disk, and a later call tries again
            if Path(f"{self.path.resolve()}-wal").stat().st_size:
                with self._using(self._writer) as db:
                    db.set_patience(FLUSH_PATIENCE)
                    try:
                        db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                    finally:
                        db.set_patience(PATIENCE)

    def revision(self, user: str) -> int:
        """0 for a user of whom nothing is stored."""
        with self._using(self._reader) as db:
            row = db.execute("SELECT revision FROM users WHERE user = ?", [user]).fetchone()
        return row[0] if row else 0

    def history(self, users: Sequence[str] | None = None) -> History:
        """Of these users or of all, as it stands at one moment."""
        where = "" if users is None else f"WHERE user IN ({','.join('?' * len(users))})"
        with self._using(self._reader) as db, db:
            db.execute("BEGIN")
            people, rated, events = (
                db.execute(f"SELECT * FROM {table} {where}", users or ()).fetchall()
                for table in ("users", "ratings", "events")
            )
        deleted = [(user, None, erased) for user, _, erased in people if erased is not None]
        deleted += [(user, item, when) for user, item, _, _, when in rated if when is not None]
        return History(
            pl.Series([user for user, *_ in people], dtype=pl.String),
            _table([row[:4] for row in rated if row[2] is not None], History.RATINGS),
            _table(events, EVENTS),
            _table(deleted, deletions.SCHEMA),
        )

    def _prepare(self, create: bool) -> None:
        with self._using(self._writer) as db:
            if create and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    # Another process may have made it since the look above.
                    if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                        for statement in SCHEMA:
                            db.execute(statement)
            mark, version = (
                db.execute(f"PRAGMA {x}").fetchone()[0] for x in ("application_id", "user_version")
            )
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
            db.executemany(TOUCH, ([user] for user in users))
            yield db, time.time()
        self.flush()

    @contextmanager
    def _using(self, connection: "_Connection") -> Iterator["_Connection"]:
        if not connection.lock.acquire(timeout=PATIENCE):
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
        super().__init__(path, timeout=PATIENCE, isolation_level=None, check_same_thread=False)
        self.lock = threading.Lock()

    def set_patience(self, seconds: float) -> None:
        self.execute(f"PRAGMA busy_timeout = {1000 * seconds:.0f}")


def read_store(path: Path) -> History:
    with closing(Store(path)) as store:
        return store.history()


def _stamped(rows: Sequence[Row], now: float) -> Iterator[Row]:
    """No time lies ahead, or a fast clock would outrank every later rating and deletion."""
    return ((*row[:3], now if row[3] is None else min(row[3], now)) for row in rows)


def _table(rows: list[Any], schema: dict[str, Any]) -> pl.DataFrame | None:
    return pl.DataFrame(rows, schema, orient="row") if rows else None
