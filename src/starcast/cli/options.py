"""The arguments and options that several commands share, and passing them on to the library."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

RATINGS = Argument(
    metavar="RATINGS",
    help="User, item, rating and timestamp: a file, a MovieLens folder, a database, or -.",
)
RatingsFile = Annotated[str | None, RATINGS]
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
    Path | None,
    Option(metavar="FILE", help="Views, plays or purchases: user, item, timestamp and so on."),
]
Effort = Annotated[
    Literal["quick", "normal", "best"] | None,
    Option(help="Trades time for error. By default, normal."),
]
RANKER = Option(
    metavar='"NAME KEY=VALUE ..."',
    help="hybrid, sequence, ease, item-knn, svd, graph, transitions, repeats, popular or none.",
)
Length = Annotated[int, Option("-n", metavar="N", help="The length of a list.")]
At = Annotated[
    str,
    Option(
        metavar="now|last|TIME", help="The time of asking; last is each user's last interaction."
    ),
]
Only = Annotated[
    Path | None,
    Option(metavar="FILE", help="List only these; with a user column, each user's own."),
]
Exclude = Annotated[Path | None, Option(metavar="FILE", help="List none of these.")]
Where = Annotated[
    list[str] | None, Option(metavar="COL=VALUE", help="Such as genre=Comedy or 'year>=1990'.")
]
Seen = Annotated[
    bool | None,
    Option(
        "--seen/--no-seen", help="Let in items that the user has had. By default, as the log shows."
    ),
]
Liked = Annotated[
    float | None, Option(metavar="RATING", help="The least that is liking; by default, 4 of 5.")
]
Scale = Annotated[
    str | None, Option(metavar="LOW,HIGH", help="By default, the lowest and highest rating.")
]
Db = Annotated[
    str | None,
    Option(metavar="FILE|URL", help="A server's database: ratings, events, items and deletions."),
]
Port = Annotated[int, Option(metavar="N", help="0 takes a free one.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]

Seed = Annotated[int, Option(metavar="N", help="The same seed repeats a run.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="auto takes a GPU if there is one.")]
Threads = Annotated[int | None, Option(metavar="N", help="By default, one for each core.")]

SplitKind = Annotated[
    Literal["random", "latest", "last", "after"] | None,
    Option(
        help="Hold out at random, each user's latest share or last basket, or all after a time."
    ),
]
Folds = Annotated[
    int | None, Option(metavar="K", help="Make K random folds; with --split after, rolling ones.")
]
TestSize = Annotated[float | None, Option(metavar="SHARE", help="The share held out: 0.1.")]
After = Annotated[
    str | None, Option(metavar="TIME", help="Hold out all from this time on, such as 2024-01-31.")
]


def library_keywords(parameters: dict[str, Any], *, omit: list[str]) -> dict[str, Any]:
    """A command's `locals()`, taken in its first line, as keyword arguments for the library.

    A command names its parameters as the library does. It lists in `omit` those that it handles
    itself.
    """
    return {name: value for name, value in parameters.items() if name not in omit}
