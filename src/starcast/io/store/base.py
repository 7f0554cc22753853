"""What a server has been told, safe from a crash: interactions, items, and counts of its lists."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from itertools import product, zip_longest
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl

from starcast.data.arrays import Floats
from starcast.data.dataset import Dataset, StorePosition
from starcast.data.deletions import Deletions
from starcast.data.events import Events
from starcast.data.features import ID
from starcast.data.ids import canonical, spellings
from starcast.data.interactions import Interactions
from starcast.errors import StarcastError

LOCK_TIMEOUT = 3.0  # seconds

# The rule of `data/merge.py`, in SQL so that it is atomic: the later rating wins.
# The last parameter is true of one with no time of its own, which wins whatever the clock says.
RATE = """
INSERT INTO ratings VALUES (?, ?, ?, ?, NULL, ?) ON CONFLICT ("user", item) DO UPDATE
SET rating = excluded.rating, timestamp = excluded.timestamp, revision = excluded.revision
WHERE ratings.rating IS NULL OR excluded.timestamp >= ratings.timestamp OR ?
"""
TOUCH_USER = """
INSERT INTO users VALUES (?, ?, NULL)
ON CONFLICT ("user") DO UPDATE SET revision = excluded.revision
"""
PUT_ITEM = """
INSERT INTO items VALUES (?, ?, ?)
ON CONFLICT (item) DO UPDATE SET cells = excluded.cells, revision = excluded.revision
"""
COUNT = """
INSERT INTO list_counts VALUES (?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (day, model, share, is_control, bucket) DO UPDATE
SET lists = list_counts.lists + excluded.lists,
    responses = list_counts.responses + excluded.responses
"""
EVENT_COLUMNS = {
    "user": pl.String,
    "item": pl.String,
    "weight": pl.Float64,
    "timestamp": pl.Float64,
    "type": pl.String,
}

Row = tuple[str, str, float | None, float | None]  # user, item, rating or weight, time
# Of an item's row. Empty text clears a cell, and None leaves it to the items file again.
Cells = Mapping[str, str | None]


class ListKey(NamedTuple):
    """What lists are counted by."""

    day: int  # since 1970, in UTC
    model: int  # its file's checksum
    share: int  # of the users in the control group, in 10,000; 0 outside any experiment
    is_control: int
    bucket: int  # of users, for the lift's interval


class StoreError(StarcastError):
    """The database cannot be used just now."""


class Connection(Protocol):
    """As in `sqlite3`, with `?` for a parameter."""

    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Any: ...
    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> Any: ...


class Store(ABC):
    """Threads, processes and hosts may share one. A write is on disk when its method returns.

    Ids are stored in their canonical form. Rows from schema 1 may be under another spelling.
    """

    @abstractmethod
    def _reading(self, is_snapshot: bool = False) -> AbstractContextManager[Connection]:
        """With `is_snapshot`, all its statements see the database as it is at one moment."""

    @abstractmethod
    def _writing(self) -> AbstractContextManager[Connection]:
        """A transaction, which no other writer runs beside."""

    @abstractmethod
    def maintain(self) -> None:
        """A server calls it several times a second. It never fails."""

    @abstractmethod
    def close(self) -> None: ...

    def add_ratings(self, rows: Sequence[Row], responses: Mapping[str, ListKey] = {}) -> int:
        """Returns how many were stored. One loses only if its own time is before its pair's.

        `responses` are the lists that the rows name, by id.
        """
        with self._changing({row[0] for row in rows}, responses) as (db, now, revision):
            stamped = [(*row, revision, row[3] == now) for row in _stamped(rows, now)]
            return max(db.executemany(RATE, stamped).rowcount, 0)

    def add_events(
        self,
        rows: Sequence[Row],
        types: Sequence[str | None] = (),
        responses: Mapping[str, ListKey] = {},
    ) -> None:
        with self._changing({row[0] for row in rows}, responses) as (db, now, revision):
            typed = [
                (*row, revision, kind) for row, kind in zip_longest(_stamped(rows, now), types)
            ]
            db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", typed)

    def delete(self, user: str, item: str | None) -> None:
        """Remove one rating, or all of a user's rows. A tombstone stays, for models to apply."""
        with self._changing({user}) as (db, now, revision):
            if item is None:
                for table, name in product(("ratings", "events"), spellings(user)):
                    db.execute(f'DELETE FROM {table} WHERE "user" = ?', [name])
                db.execute('UPDATE users SET erased = ? WHERE "user" = ?', (now, canonical(user)))
            else:
                pairs = list(product(spellings(user), spellings(item)))
                db.executemany('DELETE FROM ratings WHERE "user" = ? AND item = ?', pairs)
                tombstone = *pairs[0], now, revision
                db.execute("INSERT INTO ratings VALUES (?, ?, NULL, NULL, ?, ?)", tombstone)

    def put_items(self, rows: Sequence[tuple[str, Cells]]) -> None:
        """Each item keeps its other cells."""
        with self._changing(set()) as (db, _, revision):
            ids = list({canonical(item) for item, _ in rows})
            known = db.execute(f"SELECT item, cells FROM items WHERE {_among('item', ids)}", ids)
            items = {item: json.loads(cells) for item, cells in known.fetchall()}
            for item, cells in rows:
                items.setdefault(canonical(item), {}).update(cells)
            db.executemany(PUT_ITEM, [(x, json.dumps(items[x]), revision) for x in items])
            db.execute("UPDATE state SET items_revision = ?", [revision])

    def items(self, since: int = 0) -> tuple[pl.DataFrame, int]:
        """The rows that have been put after a revision, and the last revision that put any."""
        with self._reading(is_snapshot=True) as db:
            (revision,) = db.execute("SELECT items_revision FROM state").fetchone()
            return _items(db, since), revision

    def items_revision(self) -> int:
        with self._reading() as db:
            return db.execute("SELECT items_revision FROM state").fetchone()[0]

    def revisions(self, users: Sequence[str]) -> list[int]:
        """A user's rises with each change of their rows. It is 0 if nothing of theirs is stored."""
        where, names = _of_users(users)
        with self._reading() as db:
            rows = db.execute(f'SELECT "user", revision FROM users WHERE {where}', names).fetchall()
        found = dict(rows)
        return [max(found.get(name, 0) for name in spellings(user)) for user in users]

    def interactions(self, users: Sequence[str]) -> Interactions:
        with self._reading(is_snapshot=True) as db:
            return _interactions(db, *_of_users(users))

    def deletions(self, since: int) -> tuple[Deletions, int]:
        """Those of the rows that have changed after a revision, and the last revision."""
        with self._reading(is_snapshot=True) as db:
            (revision,) = db.execute("SELECT revision FROM state").fetchone()
            return _deletions(db, "revision > ?", [since]), revision

    def dataset(self, since: StorePosition | None = None) -> Dataset:
        """All that has been written after a position in this database, or else all there is."""
        with self._reading(is_snapshot=True) as db:
            position = StorePosition(*db.execute("SELECT id, revision FROM state").fetchone())
            after = since.revision if since and since.store == position.store else -1
            log = _interactions(db, "revision > ?", [after])
            log, items = replace(log, future_times=_future_times(db)), _items(db, after)
        return Dataset(log, {"items": items} if len(items) else {}, position)

    def future_times(self) -> Floats:
        with self._reading() as db:
            return _future_times(db)

    def add_future_times(self, times: Floats) -> None:
        with self._writing() as db:
            rows = times[:, None].tolist()
            db.executemany("INSERT INTO future_times VALUES (?) ON CONFLICT DO NOTHING", rows)

    def count_lists(self, counts: Mapping[ListKey, int]) -> None:
        with self._writing() as db:
            db.executemany(COUNT, [(*key, n, 0) for key, n in counts.items()])

    def list_counts(self, first_day: int) -> pl.DataFrame:
        """The fields of `ListKey`, `lists` and `responses`."""
        with self._reading() as db:
            rows = db.execute("SELECT * FROM list_counts WHERE day >= ?", [first_day]).fetchall()
        columns = dict.fromkeys([*ListKey._fields, "lists", "responses"], pl.Int64)
        return pl.DataFrame(rows, columns, orient="row")

    def forget_lists(self, counts_before: int, ids_before: int) -> None:
        """Both are days."""
        with self._writing() as db:
            db.execute("DELETE FROM list_counts WHERE day < ?", [counts_before])
            db.execute("DELETE FROM responses WHERE day < ?", [ids_before])

    @contextmanager
    def _changing(
        self, users: set[str], responses: Mapping[str, ListKey] = {}
    ) -> Iterator[tuple[Connection, float, int]]:
        """Revisions follow the clock, so that they still rise after a backup is restored."""
        with self._writing() as db:
            now, (last,) = time.time(), db.execute("SELECT revision FROM state").fetchone()
            revision = max(last + 1, int(now * 1e6))
            db.execute("UPDATE state SET revision = ?", [revision])
            db.executemany(TOUCH_USER, [(canonical(user), revision) for user in users])
            for list_id, key in responses.items():
                insert = "INSERT INTO responses VALUES (?, ?) ON CONFLICT DO NOTHING"
                if db.execute(insert, (key.day, list_id)).rowcount:
                    db.execute(COUNT, (*key, 0, 1))
            yield db, now, revision


def _interactions(db: Connection, where: str, values: Sequence[Any]) -> Interactions:
    def select(columns: str, table: str) -> list[Any]:
        return db.execute(f'SELECT "user", {columns} FROM {table} WHERE {where}', values).fetchall()

    pairs = select("item, rating, timestamp", "ratings")
    ratings = [_with_canonical_ids(row) for row in pairs if row[2] is not None]
    events = select("item, weight, timestamp, type", "events")
    events = [(*_with_canonical_ids(row), row[4]) for row in events]
    return replace(
        Interactions.from_rows(ratings),
        events=Events.of(pl.DataFrame(events, EVENT_COLUMNS, orient="row")) if events else None,
        deletions=_deletions(db, where, values),
        is_live=True,
    )


def _deletions(db: Connection, where: str, values: Sequence[Any]) -> Deletions:
    of_users = f'SELECT "user", NULL, erased FROM users WHERE erased IS NOT NULL AND {where}'
    of_pairs = f'SELECT "user", item, deleted FROM ratings WHERE deleted IS NOT NULL AND {where}'
    return Deletions.of(db.execute(f"{of_users} UNION ALL {of_pairs}", [*values] * 2).fetchall())


def _items(db: Connection, since: int) -> pl.DataFrame:
    found = db.execute("SELECT item, cells FROM items WHERE revision > ?", [since]).fetchall()
    rows = [{ID: item} | json.loads(cells) for item, cells in sorted(found)]
    columns = [ID, *(name for row in rows for name in row)]
    return pl.DataFrame(rows, dict.fromkeys(columns, pl.String))


def _future_times(db: Connection) -> Floats:
    return np.array(sorted(db.execute("SELECT * FROM future_times").fetchall()), float).ravel()


def _of_users(users: Sequence[str]) -> tuple[str, list[str]]:
    names = [name for user in users for name in spellings(user)]
    return _among('"user"', names), names


def _among(column: str, values: Sequence[str]) -> str:
    return f"{column} IN ({','.join('?' * len(values)) or 'NULL'})"


def _with_canonical_ids(row: Row) -> Row:
    return canonical(row[0]), canonical(row[1]), row[2], row[3]


def _stamped(rows: Sequence[Row], now: float) -> Iterator[Row]:
    """No time lies ahead, or a fast clock would outrank every later rating and deletion."""
    for user, item, value, given in map(_with_canonical_ids, rows):
        yield user, item, value, now if given is None else min(given, now)
