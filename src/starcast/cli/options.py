"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option
from typer.core import TyperCommand

from starcast.errors import without_passwords


class Command(TyperCommand):
    """Reads `--user 1 2` as `--user 1 --user 2`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelt: list[str] = []
        for arg in args:
            if spelt[-2:-1] == ["--user"] and not arg.startswith("-"):
                spelt.append("--user")
            spelt.append(arg)
        try:
            return super().parse_args(ctx, spelt)
        except Exception as error:
            if hasattr(error, "message"):  # a usage error, which may repeat a database's URL
                error.message = without_passwords(error.message)
            raise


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
    list[str] | None, Option(metavar="COL=VALUE", help="Such as genres=Comedy or 'year>=1990'.")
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
