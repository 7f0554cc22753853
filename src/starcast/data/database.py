"""Rows from PostgreSQL or SQLite, over a connection that cannot write."""

import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

import polars as pl

from starcast.data.files import as_path
from starcast.data.sources import Input
from starcast.errors import StarcastError

SQLITE = b"SQLite format 3\0"


def is_url(source: object) -> bool:
    return isinstance(source, str) and bool(re.match(r"[a-z][\w+]+://", source))


def select(given: Input) -> pl.DataFrame:
    source = os.fspath(given.source)
    if is_url(source) and not re.match(r"postgres(ql)?(\+\w+)?://", source):
        raise StarcastError(
            f"Starcast does not read {source.partition(':')[0]}:// URLs. Give a file, "
            "a SQLite file's path, or a postgresql:// URL."
        )
    if not given.query:
        raise needs_query("The URL")
    if not is_url(source):
        return _selected(given.query, sqlite3, f"{_existing(source).as_uri()}?mode=ro", uri=True)
    try:
        import psycopg
    except ImportError:
        raise StarcastError(
            "PostgreSQL needs an extra: pip install 'starcast[postgres]'."
        ) from None
    url = re.sub(r"^(\w+)\+\w+", r"\1", source)
    # A stray mark puts part of a password where the driver's messages would repeat it.
    if not re.fullmatch(r"\w+://((?:[^@/%\s]|%[\da-fA-F]{2})*@)?(?:[^@%\s]|%[\da-fA-F]{2})*", url):
        raise StarcastError("The URL has a stray @, /, % or space. Write %40, %2F, %25 or %20.")
    return _selected(given.query, psycopg, url, connect_timeout=15)


def needs_query(name: str) -> StarcastError:
    return StarcastError(
        f"{name} is a database. Select its rows, as in "
        "--query 'SELECT user_id, item_id, rating FROM ratings'."
    )


def _existing(source: str) -> Path:
    if not (path := as_path(source)).is_file():
        raise StarcastError(f"Cannot read {path}: there is no such file.")
    return path.resolve()


def _selected(query: str, driver: Any, address: str, **options: Any) -> pl.DataFrame:
    try:
        with closing(driver.connect(address, **options)) as connection:
            if driver is not sqlite3:
                connection.read_only = True
            return pl.read_database(query, connection, infer_schema_length=None)
    except TypeError:
        raise StarcastError("The query gives no table. Write a SELECT.") from None
    except (driver.Error, pl.exceptions.PolarsError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise StarcastError(f"The query failed: {reason}.") from None
