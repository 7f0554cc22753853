"""The options that say how to read a command's main input."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import BadParameter, Option


def _options(
    column: Annotated[
        list[str] | None,
        Option(metavar="ROLE=NAME", help="Such as user=cust_no, or rating=4 by its place."),
    ] = None,
    drop: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Do without it; a name or a place.")
    ] = None,
    missing: Annotated[
        str | None, Option(metavar="MARKER", help="What means 'not rated', such as 0, 99 or NA.")
    ] = None,
    wide: Annotated[
        bool, Option("--wide", help="A row for each user, and a column for each item.")
    ] = False,
    date_format: Annotated[str | None, Option(metavar="FORMAT", help="Such as %d/%m/%Y.")] = None,
    query: Annotated[
        str | None, Option(metavar="SQL", help="For a PostgreSQL URL or a SQLite file.")
    ] = None,
) -> dict[str, Any]:
    """As the library's keywords."""
    pairs = [text.partition("=") for text in column or ()]
    if not all(role and name for role, _, name in pairs):
        raise BadParameter("write --column as ROLE=NAME, such as --column user=cust_no.")
    columns = {role.strip().lower(): name for role, _, name in pairs}
    return {
        "columns": columns,
        "drop": drop or (),
        "missing": missing,
        "wide": wide,
        "date_format": date_format,
        "query": query,
    }


def reads(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command these options, which it receives as `**reading`."""
    *own, _ = inspect.signature(command).parameters.values()
    added = inspect.signature(_options).parameters

    @functools.wraps(command)
    def run(**given: Any) -> None:
        reading = _options(**{name: given.pop(name) for name in added})
        command(**given, **reading)

    run.__signature__ = inspect.Signature([*own, *added.values()])  # type: ignore[attr-defined]
    return run
