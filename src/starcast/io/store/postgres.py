"""The store in PostgreSQL, which several hosts share. Its tables are in the schema `starcast`.

While the database is away, a server's calls fail at once. A thread of its own connects again, and
cuts off any statement that gets no answer, for which the driver has no timeout.
"""

import math
import socket
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg

from starcast.errors import StarcastError, without_secrets_of
from starcast.io.store import schema
from starcast.io.store.base import LOCK_TIMEOUT, Connection, Store, StoreError

ANSWER_TIMEOUT, CHECK_INTERVAL = 5.0, 0.25  # seconds
CONNECT_TIMEOUT = 3
CREATION_LOCK = int.from_bytes(b"Star")
SETTINGS = "SET search_path = starcast; SET synchronous_commit = on"
# The second frees the others, should a host hang in the middle of a write.
SERVER_SETTINGS = (
    f"SET lock_timeout = '{LOCK_TIMEOUT}s'; "
    f"SET idle_in_transaction_session_timeout = '{ANSWER_TIMEOUT}s'"
)


class PostgresStore(Store):
    def __init__(self, url: str, to_serve: bool) -> None:
        self._closing = threading.Event()
        self._reader, self._writer = _Link(url, to_serve), _Link(url, to_serve)
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        try:
            self._reader.connect()
            if to_serve:
                self._writer.connect()
                self._watcher.start()
                self._create()
            self._check_version()
        except StarcastError:
            self.close()
            raise

    def close(self) -> None:
        self._closing.set()
        if self._watcher.is_alive():
            self._watcher.join()
        self._reader.close()
        self._writer.close()

    def maintain(self) -> None:
        """Find a lost connection before a request does."""
        for link in (self._reader, self._writer):
            if time.monotonic() > link.last_used + 1:
                with suppress(StoreError), link.held():
                    link.execute("SELECT 1")

    @contextmanager
    def _reading(self, is_snapshot: bool = False) -> Iterator[Connection]:
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" if is_snapshot else None
        with self._reader.held(begin):
            yield self._reader

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        """Writers take turns, so that revisions become visible in their order."""
        with self._writer.held("BEGIN; SELECT FROM state FOR UPDATE"):
            yield self._writer

    def _create(self) -> None:
        db = self._writer
        with db.held(f"BEGIN; SELECT pg_advisory_xact_lock({CREATION_LOCK})"):
            if not db.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'starcast'").fetchall():
                db.execute("CREATE SCHEMA starcast")
            for statement in schema.upgrade(_version(db)):
                db.execute(statement.removesuffix(" WITHOUT ROWID"))

    def _check_version(self) -> None:
        with self._reading() as db:
            version = _version(db)
        if version == 0:
            raise StarcastError("No Starcast server has used this database. Name another.")
        if version > schema.VERSION:
            raise StarcastError("The database is from a newer Starcast. Upgrade Starcast.")

    def _watch(self) -> None:
        while not self._closing.wait(CHECK_INTERVAL):
            for link in (self._reader, self._writer):
                link.cut_off_if_stuck()
                if link.fault:
                    with suppress(StoreError):
                        link.connect()


class _Link:
    """A connection that one thread holds at a time, and that is replaced when it is lost."""

    _connection: psycopg.Connection[Any]

    def __init__(self, url: str, to_serve: bool) -> None:
        self._url, self._to_serve = url, to_serve
        self._lock = threading.Lock()
        self._deadline, self.last_used = math.inf, 0.0
        self.fault: str | None = "it is not connected"

    def connect(self) -> None:
        try:
            connection = psycopg.connect(
                self._url, autocommit=True, connect_timeout=CONNECT_TIMEOUT, client_encoding="utf8"
            )
        except psycopg.Error as error:
            self.fault = self._reason(error)
            raise _unusable(self.fault) from None
        self._connection, self._is_new, self.fault = connection, True, None

    def close(self) -> None:
        if not self.fault:
            self._connection.close()

    @contextmanager
    def held(self, begin: str | None = None) -> Iterator[None]:
        """With `begin`, for a transaction."""
        if not self._lock.acquire(timeout=LOCK_TIMEOUT):
            raise StoreError("The rating database is busy. Try again.")
        try:
            if self.fault:
                raise _unusable(self.fault)
            with self._faults(), self._transaction(begin):
                yield
        finally:
            self._deadline, self.last_used = math.inf, time.monotonic()
            self._lock.release()

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Any:
        with self._awaiting():
            return self._connection.execute(sql.replace("?", "%s").encode(), parameters or None)

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> Any:
        with self._awaiting():
            cursor = self._connection.cursor()
            cursor.executemany(sql.replace("?", "%s").encode(), rows)
            return cursor

    def cut_off_if_stuck(self) -> None:
        if time.monotonic() > self._deadline:
            with (
                suppress(OSError, psycopg.Error),
                socket.socket(fileno=socket.dup(self._connection.fileno())) as twin,
            ):
                twin.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def _transaction(self, begin: str | None) -> Iterator[None]:
        try:
            if self._is_new:
                self.execute(f"{SETTINGS}; {SERVER_SETTINGS if self._to_serve else ''}")
                self._is_new = False
            if begin:
                self.execute(begin)
            yield
            if begin:
                self.execute("COMMIT")
        except BaseException:
            with suppress(psycopg.Error), self._awaiting():
                self._connection.rollback()
            raise

    @contextmanager
    def _awaiting(self) -> Iterator[None]:
        self._deadline = time.monotonic() + ANSWER_TIMEOUT
        yield
        self._deadline = math.inf

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if self._connection.closed:
                self._connection.close()
                self.fault = self._reason(error)
            raise _unusable(self._reason(error)) from None

    def _reason(self, error: Exception) -> str:
        return without_secrets_of(self._url, str(error).partition("\n")[0].rstrip("."))


def _unusable(reason: str) -> StoreError:
    return StoreError(f"The rating database cannot be used: {reason}.")


def _version(db: Connection) -> int:
    tables = "SELECT 1 FROM pg_tables WHERE schemaname = 'starcast' AND tablename = 'state'"
    if not db.execute(tables).fetchall():
        return 0
    return db.execute("SELECT version FROM state").fetchone()[0]
