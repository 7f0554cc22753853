"""The server's database: a SQLite file for one host, or PostgreSQL for several."""

from contextlib import closing

from starcast.data.dataset import Dataset, StorePosition
from starcast.io.files import FilePath, as_path
from starcast.io.store.base import ListKey, Row, Store, StoreError
from starcast.io.store.sqlite import SQLiteStore
from starcast.io.tabular.sql import is_url, postgres_url
lazy from starcast.io.store.postgres import PostgresStore

__all__ = ["ListKey", "Row", "Store", "StoreError", "open_store", "read_store"]


def open_store(db: FilePath, to_serve: bool = False) -> Store:
    """From a path or a URL. `to_serve` makes the database, or upgrades it; otherwise it is read."""
    if not is_url(db):
        return SQLiteStore(as_path(db), to_serve)
    url = postgres_url(str(db))
    return PostgresStore(url, to_serve)


def read_store(db: FilePath, since: StorePosition | None = None) -> Dataset:
    with closing(open_store(db)) as store:
        return store.dataset(since)
