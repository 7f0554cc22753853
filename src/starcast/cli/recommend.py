"""The commands that answer from a model file."""

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal
lazy import webbrowser

from typer import Argument, BadParameter, Option
lazy import polars as pl

import starcast
from starcast.cli import options
from starcast.cli.notes import note
from starcast.cli.options import library_keywords
from starcast.cli.progress import ProgressDisplay
from starcast.cli.reading import reading_options
from starcast.errors import count
lazy from starcast.cli.output import destination
lazy from starcast.io.shards import parquet_part
lazy from starcast.recommender.api import load_share
lazy from starcast.training.distributed import connected, torchrun_group

type Chunks = Iterable[pl.DataFrame]  # an alias, since a dataclass would import Polars to read it


@reading_options
def predict(
    model: options.ModelFile,
    pairs: Annotated[
        str, Argument(metavar="PAIRS", help="A file of user, item and, if known, timestamp.")
    ],
    output: options.TableOutput = None,
    history: options.History = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add the chance of each rating level.")
    ] = False,
) -> None:
    """Predict each pair's rating, and say how sure that is."""
    write = FallbackCounter(destination(output, [model, pairs, history]))
    recommender = starcast.load(model, mmap=True)
    write([recommender.predict(pairs, history=history, probabilities=probabilities)])
    if write.fallbacks:
        note(f"Fallbacks, for an unknown user or item: {write.share}.")


@reading_options
def recommend(
    model: options.ModelFile,
    user: Annotated[list[str] | None, Option(metavar="ID...", help="One user or several.")] = None,
    all: Annotated[bool, Option("--all", help="Every user.")] = False,
    history: options.History = None,
    events: options.Events = None,
    n: options.Length = 10,
    by: Annotated[
        Literal["relevance", "rating"],
        Option(help="relevance is the chance of picking an item up and liking it."),
    ] = "relevance",
    at: Annotated[
        str,
        Option(
            metavar="now|last|TIME|FILE",
            help="The time of asking, or a file of user and timestamp.",
        ),
    ] = "now",
    only: options.Only = None,
    exclude: options.Exclude = None,
    where: options.Where = None,
    liked: options.Liked = None,
    variety: Annotated[
        float, Option(metavar="0..1", help="Mark down items that are like those above them.")
    ] = 0.0,
    seen: options.Seen = None,
    device: options.Device = "auto",
    output: options.TableOutput = None,
) -> None:
    """List what users are likely to pick up next, and to like."""
    keywords = library_keywords(locals(), omit=["model", "user", "output"])
    if (user and all) or not (
        user or all or history or events or only or at not in ("now", "last")
    ):
        raise BadParameter("say whose list you want: --user ID, --all or --history RATINGS.")
    if "TORCHELASTIC_RUN_ID" in os.environ:
        if not (all and output) or history or events:
            raise BadParameter(
                "under torchrun, give --all and -o FOLDER, and no history or events."
            )
        _recommend_in_parts(model, output, keywords | {"all": False})
        return
    write = FallbackCounter(destination(output, [model, history, events, only, exclude, at]))
    recommender = starcast.load(model, mmap=not all)  # a long job must outlast any overwriting
    with ProgressDisplay(beside_output=output is None) as display:
        progress = partial(display.on_count, "users")
        recommender.recommend(user or None, output=write, progress=progress, **keywords)
    if not write.rows:
        note("No item is left to list.")
    elif write.fallbacks:
        # Users who come from a history or from events may well have no ratings.
        advice = "" if history or events else " Check the ids."
        if not recommender.trained.predicts_ratings:
            note(f"Users with no events get what is popular: {write.share}.{advice}")
            return
        note(
            f"Fallback stars, for users with no ratings: {write.share}. Their lists follow "
            f"what they have viewed, or else what is popular.{advice}"
        )


def _recommend_in_parts(model: Path, folder: Path, keywords: dict[str, Any]) -> None:
    """Each worker lists for its share of the users, and writes a Parquet file of its own."""
    group = torchrun_group()
    with connected(group, keywords["device"]), parquet_part(folder, group) as path:
        recommender, users = load_share(model, group)
        with ProgressDisplay() as display:
            progress = partial(display.on_count, "users") if group.is_leader else None
            recommender.recommend(users, output=path, progress=progress, **keywords)
        n_users = group.sum(len(users))
    if group.is_leader:
        note(f"Listed for {count(n_users, 'user')}, in {count(group.size, 'part')} in {folder}.")


@reading_options
def similar(
    model: options.ModelFile,
    item: Annotated[str | None, Argument(metavar="ITEM", help="An id or a title.")] = None,
    all: Annotated[bool, Option("--all", help="Every item.")] = False,
    n: options.Length = 10,
    only: options.Only = None,
    exclude: options.Exclude = None,
    where: options.Where = None,
    output: options.TableOutput = None,
) -> None:
    """List the items most like one."""
    keywords = library_keywords(locals(), omit=["model", "output"])
    if (item is None) != all:
        raise BadParameter("give one of ITEM and --all.")
    write = destination(output, [model, only, exclude])
    recommender = starcast.load(model, mmap=not all)
    if item is not None:
        note(f"Like {recommender.trained.catalogue.describe(item)}:")
    with ProgressDisplay(beside_output=output is None) as display:
        recommender.similar(output=write, progress=partial(display.on_count, "items"), **keywords)


@reading_options
def explain(
    model: options.ModelFile,
    user: Annotated[
        str, Argument(metavar="USER", help="An id. For a history that names no user, any will do.")
    ],
    item: Annotated[str, Argument(metavar="ITEM", help="An id or a title.")],
    n: Annotated[int, Option("-n", metavar="N", help="How many to name.")] = 3,
    history: options.History = None,
    events: options.Events = None,
    at: options.At = "now",
    output: options.TableOutput = None,
) -> None:
    """Show which of a user's ratings lead to an item."""
    write = destination(output, [model, history, events])
    recommender = starcast.load(model, mmap=True)
    explanation = recommender.explain(user, item, n, history=history, events=events, at=at)
    what_leads = "What leads" if len(explanation) else "Nothing in particular leads"
    note(f"{what_leads} user {user} to {recommender.trained.catalogue.describe(item)}.")
    write([explanation])


def audience(
    model: options.ModelFile,
    item: Annotated[list[str], Argument(metavar="ITEM...", help="Ids or titles.")],
    n: options.Length = 10,
    at: options.At = "now",
    seen: options.Seen = None,
    output: options.TableOutput = None,
) -> None:
    """List the users who are likeliest to want an item."""
    write = destination(output, [model])
    write([starcast.load(model).audience(item, n, at=at, seen=seen)])


def serve(
    model: options.ModelFile,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="The default is reachable from this machine only.")
    ] = "127.0.0.1",
    port: options.Port = 8000,
    db: Annotated[
        str | None,
        Option(metavar="FILE|URL", help="SQLite, or postgresql://... By default, MODEL.db."),
    ] = None,
    control: Annotated[
        float, Option(metavar="SHARE", help="Of users who get the popular list, such as 0.05.")
    ] = 0.0,
    workers: Annotated[int, Option(metavar="N", help="Processes, such as one for each core.")] = 1,
) -> None:
    """Serve an HTTP API and a web page. The token is STARCAST_TOKEN, or a new one."""
    starcast.serve(
        model, host=host, port=port, db=db, control=control, workers=workers, announce=announce
    )


def announce(link: str, browse: bool = False) -> None:
    """Print the server's link on standard output, where a script can take the token from it."""
    root = link.partition("#")[0]
    note(f"Serving; Ctrl-C stops it. The API is described at {root}docs. The page:")
    print(link, flush=True)
    has_desktop = sys.platform != "linux" or os.environ.get("DISPLAY")
    if browse and sys.stdout.isatty() and has_desktop:
        webbrowser.open(link)


@dataclass
class FallbackCounter:
    """Passes a result's chunks on to `write`, and counts the rows that are fallbacks."""

    write: Callable[[Chunks], None]
    rows: int = 0
    fallbacks: int = 0

    def __call__(self, chunks: Chunks) -> None:
        self.write(map(self._count, chunks))

    @property
    def share(self) -> str:
        return f"{self.fallbacks:,} of {count(self.rows, 'row')}"

    def _count(self, chunk: pl.DataFrame) -> pl.DataFrame:
        self.rows += len(chunk)
        self.fallbacks += int((chunk["basis"] != "model").sum())
        return chunk
