"""The commands that answer from a model file."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

import starcast
from starcast.cli import options
from starcast.cli.messages import note
from starcast.cli.reading import reads


@reads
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
    **reading: Any,
) -> None:
    """Predict each pair's rating, and say how sure that is."""
    from starcast.cli import display

    deliver = display.destination(output, [model, pairs, history])
    table = starcast.load(model).predict(
        pairs, history=history, probabilities=probabilities, **reading
    )
    tally = display.Tally(deliver)
    tally([table])
    tally.note_predictions()


def recommend(
    model: options.ModelFile,
    user: Annotated[list[str] | None, Option(metavar="ID...", help="One user or several.")] = None,
    all_users: Annotated[bool, Option("--all", help="Every user.")] = False,
    history: options.History = None,
    events: options.Events = None,
    n: options.Length = 10,
    by: Annotated[
        Literal["relevance", "rating"],
        Option(help="relevance is the chance of picking an item up and liking it."),
    ] = "relevance",
    at: options.At = "now",
    only: options.Only = None,
    exclude: options.Exclude = None,
    where: options.Where = None,
    liked: options.Liked = None,
    variety: Annotated[
        float, Option(metavar="0..1", help="Mark down items that are like those above them.")
    ] = 0.0,
    seen: Annotated[
        bool, Option("--seen", help="Let in items that the user has viewed but not rated.")
    ] = False,
    device: options.Device = "auto",
    output: options.TableOutput = None,
) -> None:
    """List what users are likely to pick up next, and to like."""
    from starcast.cli import display, progress

    if (user and all_users) or not (user or all_users or history or events or only):
        raise BadParameter("say whose list you want: --user ID, --all or --history RATINGS.")
    deliver = display.destination(output, [model, history, events, only, exclude])
    tally = display.Tally(deliver)
    with progress.counter("users", beside_output=output is None) as report:
        starcast.load(model).recommend(
            user or None,
            n,
            history=history,
            events=events,
            all=all_users,
            by=by,
            at=at,
            only=only,
            exclude=exclude,
            where=where,
            liked=liked,
            variety=variety,
            seen=seen,
            device=device,
            output=tally,
            progress=report,
        )
    tally.note_lists(told=bool(history or events))


def similar(
    model: options.ModelFile,
    item: Annotated[str | None, Argument(metavar="ITEM", help="An id or a title.")] = None,
    all_items: Annotated[bool, Option("--all", help="Every item.")] = False,
    n: options.Length = 10,
    only: options.Only = None,
    exclude: options.Exclude = None,
    where: options.Where = None,
    output: options.TableOutput = None,
) -> None:
    """List the items most like one."""
    from starcast.cli import display, progress

    if (item is None) != all_items:
        raise BadParameter("give one of ITEM and --all.")
    deliver = display.destination(output, [model, only, exclude])
    recommender = starcast.load(model)
    if item is not None:
        note(f"Like {recommender.trained.catalogue.describe(item)}:")
    with progress.counter("items", beside_output=output is None) as report:
        recommender.similar(
            item,
            n,
            all=all_items,
            only=only,
            exclude=exclude,
            where=where,
            output=deliver,
            progress=report,
        )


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
    from starcast.cli import display

    deliver = display.destination(output, [model, history, events])
    recommender = starcast.load(model)
    reasons = recommender.explain(user, item, n, history=history, events=events, at=at)
    whose = "What leads" if len(reasons) else "Nothing in particular leads"
    note(f"{whose} user {user} to {recommender.trained.catalogue.describe(item)}.")
    deliver([reasons])


def serve(
    model: options.ModelFile,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="The default is reachable from this machine only.")
    ] = "127.0.0.1",
    port: options.Port = 8000,
    db: Annotated[
        Path | None,
        Option(metavar="FILE", help="Where new ratings are kept. By default, MODEL.db."),
    ] = None,
    workers: Annotated[int, Option(metavar="N", help="Processes, such as one for each core.")] = 1,
) -> None:
    """Serve an HTTP API and a web page. The token is STARCAST_TOKEN, or a new one."""
    from starcast.cli import display

    starcast.serve(model, host=host, port=port, db=db, workers=workers, announce=display.announce)
