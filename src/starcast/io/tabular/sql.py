"""Rows from PostgreSQL or SQLite, over a connection that cannot write."""

import os
import re
import sqlite3
from contextlib import closing
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import polars as pl

from starcast.errors import StarcastError, without_secrets_of
from starcast.io.files import as_path
from starcast.io.sources import Input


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
    if find_spec("psycopg") is None:
        raise StarcastError("PostgreSQL needs an extra: pip install 'starcast[postgres]'.")
    return _from_postgres(given.query, re.sub(r"^(\w+)\+\w+", r"\1", source))


def _from_postgres(query: str, url: str) -> pl.DataFrame:
    import psycopg
    from psycopg.adapt import AdaptersMap, Loader

    class NumericLoader(Loader):
        def load(self, data: Any) -> int | str | None:
            return _plain(Decimal(bytes(data).decode()))

    # A stray mark puts part of a password where the driver's messages would repeat it.
    stray = StarcastError(
        "The URL has a stray @, /, &, =, % or space, or an unknown option. In a password, write "
        "%40, %2F, %26, %3D, %25 or %20; or give it as PGPASSWORD."
    )
    if not re.fullmatch(r"\w+://((?:[^@/%\s]|%[\da-fA-F]{2})*@)?(?:[^@%\s]|%[\da-fA-F]{2})*", url):
        raise stray
    try:
        psycopg.conninfo.conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        raise stray from None
    adapters = AdaptersMap(psycopg.adapters)
    adapters.register_loader("numeric", NumericLoader)
    return _selected(query, psycopg, url, connect_timeout=15, context=adapters)


def _plain(number: Decimal) -> int | str | None:
    """Polars has no room for every `numeric`. As text it loses no digit; NaN is an empty cell."""
    if number.is_nan():
        return None
    is_whole = number == number.to_integral_value() and abs(number) < 2**63
    return int(number) if is_whole else str(number)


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
        connection = driver.connect(address, **options)
    except driver.Error as error:
        reason = without_secrets_of(address, _first_line(error))
        raise StarcastError(f"Cannot connect to the database: {reason}.") from None
    try:
        with closing(connection):
            if driver is not sqlite3:
                connection.read_only = True
            return pl.read_database(query, connection, infer_schema_length=None)
    except TypeError:
        raise StarcastError("The query gives no table. Write a SELECT.") from None
    except (driver.Error, pl.exceptions.PolarsError) as error:
        raise StarcastError(f"The query failed: {_first_line(error)}.") from None


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
