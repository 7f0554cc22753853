"""The options for reading a command's inputs. Each is for the main one, or names another."""

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import Annotated, Any

from typer import BadParameter, Option

lazy from starcast.io.sources import Input

INPUTS = (
    "ratings",
    "pairs",
    "file",
    "data",
    "history",
    "events",
    "only",
    "exclude",
    "items",
    "users",
    "test",
    "at",
)

Options = defaultdict[str, dict[str, Any]]  # by input; those for the main one are under ""


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options to a command. An input that has any reaches it as a `starcast.Input`."""
    own = inspect.signature(command).parameters
    added = inspect.signature(_parse).parameters

    @functools.wraps(command)
    def run(**given: Any) -> None:
        options = _parse(**{name: given.pop(name) for name in added})
        if options:
            given |= _as_inputs(given, options)
        command(**given)

    run.__signature__ = inspect.Signature([*own.values(), *added.values()])  # type: ignore[attr-defined]
    return run


def _as_inputs(given: dict[str, Any], options: Options) -> dict[str, Any]:
    present = [name for name in INPUTS if given.get(name) not in (None, "now", "last")]
    main = options.pop("", {})
    if main and not present:
        raise BadParameter("the reading options need a file to read.")
    if main:
        options[present[0]] = main | options[present[0]]
    for name in options.keys() - present:
        raise BadParameter(f"a reading option names {name}, and no such file is given.")
    return {
        name: [Input(x, **own) for x in given[name]]
        if isinstance(given[name], list)
        else Input(given[name], **own)
        for name, own in options.items()
    }


def _parse(
    column: Annotated[
        list[str] | None,
        Option(
            metavar="ROLE=NAME",
            help="Such as user=cust_no, rating=4 by its place, or events.user=visitor.",
        ),
    ] = None,
    drop: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Do without it; a name or a place.")
    ] = None,
    missing: Annotated[
        list[str] | None,
        Option(metavar="MARKER", help="What means 'not rated', such as 99, or history=0."),
    ] = None,
    wide: Annotated[
        bool, Option("--wide", help="A row for each user, with their items across it.")
    ] = False,
    date_format: Annotated[
        list[str] | None, Option(metavar="FORMAT", help="Such as %d/%m/%Y.")
    ] = None,
    encoding: Annotated[list[str] | None, Option(metavar="NAME", help="Such as cp1250.")] = None,
    sep: Annotated[
        list[str] | None, Option(metavar="CHAR", help="What separates the columns.")
    ] = None,
    skip_rows: Annotated[
        list[str] | None, Option(metavar="N", help="The lines above the table.")
    ] = None,
    sheet: Annotated[list[str] | None, Option(metavar="NAME", help="Of a workbook.")] = None,
    query: Annotated[
        list[str] | None, Option(metavar="SQL", help="For a PostgreSQL URL or a SQLite file.")
    ] = None,
) -> Options:
    others = {name: texts for name, texts in locals().items() if name not in ("column", "wide")}
    options: Options = defaultdict(dict)
    if wide:
        options[""]["wide"] = True
    for text in column or ():
        key, _, name = text.partition("=")
        source, _, role = key.strip().lower().rpartition(".")
        if not (role and name):
            raise BadParameter("write --column as ROLE=NAME, such as --column user=cust_no.")
        options[source].setdefault("columns", {})[role] = name
    for option, texts in others.items():
        for text in texts or ():
            source, equals, value = text.partition("=")
            if not (equals and source in INPUTS):
                source, value = "", text
            if option == "drop":
                options[source].setdefault("drop", []).append(value)
            else:
                options[source][option] = (
                    int(value) if option == "skip_rows" and value.isdecimal() else value
                )
    return options
