"""The arguments and options that several commands share, and passing them on to the library."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

RATINGS = Argument(
    metavar="RATINGS",
    help="User, item, rating and timestamp: a file, a MovieLens folder, a database, or -.",
)
RatingsFile = Annotated[str, RATINGS]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file written by `starcast train`.")]
TableOutput = Annotated[
    Path | None,
    Option(
        "-o", "--output", metavar="FILE", help="Write to a .csv, .tsv, .parquet or .jsonl file."
    ),
]
FolderOutput = Annotated[Path, Option("-o", "--output", metavar="FOLDER", help="Where to write.")]
History = Annotated[
    Path | None,
    Option(metavar="RATINGS", help="Ratings since training, or one person's titles and stars."),
]
Items = Annotated[Path | None, Option(metavar="FILE", help="Item ids, with titles and attributes.")]
Users = Annotated[Path | None, Option(metavar="FILE", help="User ids, with attributes.")]
Events = Annotated[
    Path | None, Option(metavar="FILE", help="Views or clicks: user, item, weight and timestamp.")
]
Effort = Annotated[
    Literal["quick", "normal", "best"] | None,
    Option(help="Trades time for error. By default, normal."),
]
RANKER = Option(
    metavar='"NAME KEY=VALUE ..."',
    help="What makes the lists: hybrid, ease, item-knn, svd, transitions, popular or none.",
)
Length = Annotated[int, Option("-n", metavar="N", help="The length of a list.")]
At = Annotated[
    str, Option(metavar="now|last|TIME", help="The moment; last is each user's last rating.")
]
Only = Annotated[
    Path | None,
    Option(metavar="FILE", help="List only these; with a user column, each user's own."),
]
Exclude = Annotated[Path | None, Option(metavar="FILE", help="List none of these.")]
Where = Annotated[
    list[str] | None, Option(metavar="COL=VALUE", help="Such as genre=Comedy or 'year>=1990'.")
]
Liked = Annotated[
    float | None, Option(metavar="RATING", help="The least that is liking; by default, 4 of 5.")
]
Scale = Annotated[
    str | None, Option(metavar="LOW,HIGH", help="By default, the lowest and highest rating.")
]
Db = Annotated[
    Path | None,
    Option(metavar="FILE", help="A server's database: its ratings, events and deletions."),
]
Port = Annotated[int, Option(metavar="N", help="0 takes a free one.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]

Seed = Annotated[int, Option(metavar="N", help="The same seed repeats a run.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="auto takes a GPU if there is one.")]
Threads = Annotated[int | None, Option(metavar="N", help="By default, one for each core.")]

SplitKind = Annotated[
    Literal["random", "latest", "after"] | None,
    Option(help="Hold out at random (the default), each user's latest, or all after a time."),
]
Folds = Annotated[int | None, Option(metavar="K", help="Make K random folds.")]
TestSize = Annotated[float | None, Option(metavar="SHARE", help="The share held out: 0.1.")]
After = Annotated[
    str | None, Option(metavar="TIME", help="Hold out all from this time on, such as 2024-01-31.")
]


def library_keywords(parameters: dict[str, Any], *, omit: list[str]) -> dict[str, Any]:
    """A command's `locals()`, taken in its first line, as keyword arguments for the library.

    A command names its parameters as the library does. It lists in `omit` those that it handles
    itself, and passes `**reading` on separately.
    """
    return {name: value for name, value in parameters.items() if name not in [*omit, "reading"]}


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options for reading its main input to a command, which takes them as `**reading`."""
    *own, _ = inspect.signature(command).parameters.values()
    added = inspect.signature(_parse_reading_options).parameters

    @functools.wraps(command)
    def run(**given: Any) -> None:
        reading = _parse_reading_options(**{name: given.pop(name) for name in added})
        command(**given, **reading)

    run.__signature__ = inspect.Signature([*own, *added.values()])  # type: ignore[attr-defined]
    return run


def _parse_reading_options(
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
    keywords = library_keywords(locals(), omit=["column", "drop"])
    columns = {}
    for text in column or ():
        role, _, name = text.partition("=")
        if not (role and name):
            raise BadParameter("write --column as ROLE=NAME, such as --column user=cust_no.")
        columns[role.strip().lower()] = name
    return keywords | {"columns": columns, "drop": drop or ()}
