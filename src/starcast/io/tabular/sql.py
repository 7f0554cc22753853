"""Rows from PostgreSQL or SQLite, over a connection that cannot write."""

import os
import re
import sqlite3
from contextlib import closing
from decimal import Decimal
from importlib.util import find_spec
from typing import Any

import polars as pl
lazy import psycopg
lazy from psycopg.adapt import AdaptersMap, Loader

from starcast.errors import StarcastError, without_secrets_of
from starcast.io.files import as_path
from starcast.io.sources import Input
from starcast.io.tabular.columns import Schema

CONNECT_TIMEOUT = 15  # seconds
# No spaces, no % but in an escape, and no @ but the one that ends the credentials.
WELL_FORMED_URL = r"\w+://((?:[^@/%\s]|%[\da-fA-F]{2})*@)?(?:[^@%\s]|%[\da-fA-F]{2})*"


def is_url(source: object) -> bool:
    return isinstance(source, str) and bool(re.match(r"[a-z][\w+]+://", source))


def postgres_url(url: str) -> str:
    """Checked, and as the driver takes it."""
    if not re.match(r"postgres(ql)?(\+\w+)?://", url):
        raise StarcastError(
            f"Starcast does not read {url.partition(':')[0]}:// URLs. Give a file, "
            "a SQLite file's path, or a postgresql:// URL."
        )
    if find_spec("psycopg") is None:
        raise StarcastError("PostgreSQL needs an extra: pip install 'starcast[postgres]'.")
    url = re.sub(r"^(\w+)\+\w+", r"\1", url)  # SQLAlchemy's postgresql+driver://
    # A stray character puts part of a password where the driver's messages would repeat it.
    malformed = StarcastError(
        "The URL has a stray @, /, &, =, % or space, or an unknown option. In a password, write "
        "%40, %2F, %26, %3D, %25 or %20; or give it as PGPASSWORD."
    )
    if not re.fullmatch(WELL_FORMED_URL, url):
        raise malformed
    try:
        psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error, UnicodeError:
        raise malformed from None
    return url


def needs_query(name: str, schema: Schema) -> StarcastError:
    example = schema.option("query", "SELECT user_id, item_id, rating FROM ratings")
    return StarcastError(f"{name} is a database. Select its rows, as in {example}.")


def select(given: Input, schema: Schema) -> pl.DataFrame:
    source = os.fspath(given.source)
    url = postgres_url(source) if is_url(source) else None
    if not given.query:
        raise needs_query("The URL", schema)
    if url:
        return _select_from_postgres(given.query, url)
    path = as_path(source)
    if not path.is_file():
        raise StarcastError(f"Cannot read {path}: there is no such file.")
    return _run(given.query, sqlite3, f"{path.resolve().as_uri()}?mode=ro", uri=True)


def _select_from_postgres(query: str, url: str) -> pl.DataFrame:
    class NumericLoader(Loader):
        """Polars' decimals cannot hold every `numeric`, but text can. NaN is an empty cell."""

        def load(self, data: Any) -> int | str | None:
            number = Decimal(bytes(data).decode())
            if number.is_nan():
                return None
            is_int64 = number == number.to_integral_value() and abs(number) < 2**63
            return int(number) if is_int64 else str(number)

    adapters = AdaptersMap(psycopg.adapters)
    adapters.register_loader("numeric", NumericLoader)
    return _run(query, psycopg, url, connect_timeout=CONNECT_TIMEOUT, context=adapters)


def _run(query: str, driver: Any, address: str, **options: Any) -> pl.DataFrame:
    """Connect through a DB-API module, and read the query's result."""
    try:
        connection = driver.connect(address, **options)
    except driver.Error as error:
        reason = without_secrets_of(address, _first_line(error))
        raise StarcastError(f"Cannot connect to the database: {reason}.") from None
    try:
        with closing(connection):
            if driver is not sqlite3:  # whose address says that it is read-only
                connection.read_only = True
            return pl.read_database(query, connection, infer_schema_length=None)
    except TypeError:
        raise StarcastError("The query gives no table. Write a SELECT.") from None
    except (driver.Error, pl.exceptions.PolarsError) as error:
        raise StarcastError(f"The query failed: {_first_line(error)}.") from None


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
