"""The store in a SQLite file, which the workers of one host share."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from starcast.errors import StarcastError, option
from starcast.io.store import schema
from starcast.io.store.base import LOCK_TIMEOUT, Connection, Store, StoreError

MARK = int.from_bytes(b"Star")
FLUSH_TIMEOUT = 0.05  # seconds
SETTINGS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",  # on macOS, a plain sync stops at the drive's cache
    "secure_delete = ON",
)


class SQLiteStore(Store):
    """A write is in the database's own file at once, unless a reader has put off the `flush`."""

    def __init__(self, path: Path, to_serve: bool) -> None:
        self.path = path
        if not path.is_file() and not to_serve:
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
            with self._faults():
                self._prepare(to_serve)
        except StarcastError:
            self.close()
            raise

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def maintain(self) -> None:
        self.flush(FLUSH_TIMEOUT)  # what a reader has held back, or a kill has left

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

    @contextmanager
    def _reading(self, is_snapshot: bool = False) -> Iterator[Connection]:
        with self._using(self._reader) as db, db:
            if is_snapshot:
                db.execute("BEGIN")
            yield db

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        with self._using(self._writer) as db, db:
            db.execute("BEGIN IMMEDIATE")
            if not os.path.samestat(self._opened, self.path.stat()):
                raise OSError("its file has been replaced")
            yield db
        self.flush()

    def _prepare(self, to_serve: bool) -> None:
        """A reader upgrades a copy in memory, since an older server may still be using the file."""
        version = self._version(self._writer)
        if version == 0 and not to_serve:
            raise self._not_ours()
        if version < schema.VERSION and to_serve:
            self._upgrade(self._writer)
        elif version < schema.VERSION:
            self._reader.close()
            self._reader = _Connection(":memory:")
            self._writer.backup(self._reader)
            self._upgrade(self._reader)
        for setting in SETTINGS if to_serve else ():
            self._writer.execute(f"PRAGMA {setting}")

    def _upgrade(self, db: sqlite3.Connection) -> None:
        with db:
            db.execute("BEGIN IMMEDIATE")
            for statement in schema.upgrade(self._version(db)):  # another process may have done it
                db.execute(statement)
            db.execute(f"PRAGMA application_id = {MARK}")
            db.execute(f"PRAGMA user_version = {schema.VERSION}")

    def _version(self, db: sqlite3.Connection) -> int:
        """0 for an empty database."""
        if not db.execute("SELECT 1 FROM sqlite_master").fetchall():
            return 0
        if db.execute("PRAGMA application_id").fetchone()[0] != MARK:
            raise self._not_ours()
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > schema.VERSION:
            raise StarcastError(f"{self.path} is from a newer Starcast. Upgrade Starcast.")
        return version

    def _not_ours(self) -> StarcastError:
        return StarcastError(f"{self.path} is not a Starcast rating database. Name another.")

    @contextmanager
    def _using(self, connection: _Connection) -> Iterator[_Connection]:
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
    def __init__(self, path: Path | str) -> None:
        super().__init__(path, timeout=LOCK_TIMEOUT, isolation_level=None, check_same_thread=False)
        self.lock = threading.Lock()

    def set_timeout(self, seconds: float) -> None:
        self.execute(f"PRAGMA busy_timeout = {1000 * seconds:.0f}")
