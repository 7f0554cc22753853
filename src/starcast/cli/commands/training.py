"""The commands that make and describe a model."""

import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

import starcast
from starcast.cli import options
from starcast.cli.messages import note
from starcast.cli.reading import reads
from starcast.errors import StarcastError, count


def demo(
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="FOLDER", help="Leave the sample's files here."),
    ] = None,
    serve: Annotated[bool, Option("--serve", help="Serve it, with the web page.")] = False,
    port: options.Port = 8000,
    seed: options.Seed = 0,
) -> None:
    """Train on a generated sample; show errors and lists."""
    from starcast.cli import display, progress

    note("Training on generated ratings of made-up films. A first run also compiles the kernels.")
    with progress.bars() as report:
        result = starcast.demo(output, seed=seed, progress=report)
    if not serve:
        return display.demo(result)
    with TemporaryDirectory(prefix="starcast-") as folder:
        result.recommender.save(model := Path(folder, "demo.starcast"))
        return starcast.serve(model, port=port, announce=partial(display.announce, browse=True))


@reads
def train(
    output: Annotated[Path, Option("-o", "--output", metavar="MODEL", help="The file to write.")],
    ratings: Annotated[str | None, options.RATINGS] = None,
    model: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="blend (the default), bayes, autorec, cf-nade, cf-nsvade, rbm, nmf or bias.",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Such as side=user or hidden=500,250,500."),
    ] = None,
    effort: options.Effort = None,
    items: options.Items = None,
    users: options.Users = None,
    events: options.Events = None,
    db: options.Db = None,
    scale: options.Scale = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    threads: options.Threads = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on from MODEL.checkpoint, which a stopped run leaves.")
    ] = False,
    checkpoint_every: Annotated[
        float | None, Option(metavar="SECONDS", help="By default 60, or more if saving is slow.")
    ] = None,
    **reading: Any,
) -> None:
    """Learn from ratings, and write a model file."""
    from starcast.cli import display, progress, resuming
    from starcast.data.interactions import Interactions
    from starcast.data.ratings import Scale
    from starcast.io.files import check_output, locked
    from starcast.models import DEFAULT_MODEL, Model
    from starcast.training.joining import joining
    from starcast.training.team import launched

    started = time.perf_counter()
    if not (ratings or db):
        raise BadParameter("give RATINGS, --db or both.")
    if model is not None and not model.strip():
        raise BadParameter("--model is empty. Name a model, or leave it out.")
    chosen = Model.parse(" ".join([model or DEFAULT_MODEL, *(settings or [])]))

    def refuse() -> None:
        raise StarcastError(
            f"Another command is writing {output}, and this would undo its work. Train when it has "
            "finished, or under another name."
        )

    team = launched()
    with (
        joining(team, device),
        locked(output, on_busy=refuse) if team.leads else nullcontext(),
        resuming.checkpoints(output, resume, team) as folder,
    ):
        if team.leads:
            check_output(output, [ratings, items, users, events, db], "model")
        dataset = None
        if ratings:
            dataset = Interactions.read(starcast.Input(ratings, **reading), Scale.parse(scale))
            display.note_reading(dataset)
        with progress.bars() as report:
            recommender = starcast.train(
                dataset,
                chosen,
                items=items,
                users=users,
                events=events,
                db=db,
                effort=effort,
                scale=scale,
                seed=seed,
                device=device,
                threads=threads,
                distributed=True,
                checkpoint=folder,
                checkpoint_every=checkpoint_every,
                resume=resume,
                progress=partial(report, chosen.name),
            )
        if not team.leads:
            return
        recommender.save(output)
    if db:
        note(f"With {db}, that makes {count(len(recommender.trained.dataset.ratings), 'rating')}.")
    elif Path(f"{output}.db").exists():
        note(f"{output}.db was not used. Give it as --db, for its ratings and deletions to count.")
    display.note_training(recommender.trained)
    workers = f" on {team.size} workers" * (team.size > 1)
    note(
        f"Trained {chosen.name}{workers} in {time.perf_counter() - started:.1f} s. Saved {output}."
    )


@reads
def update(
    model: options.ModelFile,
    output: Annotated[
        Path, Option("-o", "--output", metavar="MODEL", help="The file to write; it may be MODEL.")
    ],
    ratings: Annotated[
        str | None, Argument(metavar="RATINGS", help="The new ratings, or all of them.")
    ] = None,
    items: options.Items = None,
    users: options.Users = None,
    events: options.Events = None,
    event_weights: Annotated[
        Literal["add", "replace"] | None,
        Option(help="For events without times: add new ones, or replace running totals."),
    ] = None,
    db: options.Db = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    **reading: Any,
) -> None:
    """Take new ratings, users and items into a trained model."""
    from starcast.cli import display, progress
    from starcast.io.files import check_output, locked

    if not (ratings or items or users or events or db):
        raise BadParameter("give RATINGS, --items, --users, --events or --db.")
    started = time.perf_counter()
    check_output(output, [ratings, items, users, events, db], "model")
    with locked(output, on_busy=partial(note, f"Waiting for another command to write {output}.")):
        old = starcast.load(model)
        with progress.bars() as report:
            new = old.update(
                ratings,
                items=items,
                users=users,
                events=events,
                event_weights=event_weights,
                db=db,
                device=device,
                threads=threads,
                progress=partial(report, old.trained.model.name),
                **reading,
            )
        if new is not old or not (output.exists() and output.samefile(model)):
            new.save(output)
    display.note_update(old.trained, new.trained)
    note(f"Done in {time.perf_counter() - started:.1f} s. {output} is up to date.")


@reads
def inspect(
    file: Annotated[str, Argument(metavar="FILE", help="Ratings, or a model file.")],
    scale: options.Scale = None,
    json: options.Json = False,
    **reading: Any,
) -> None:
    """Show what a ratings file or a model file holds."""
    from starcast.cli import display

    (display.as_json if json else display.facts)(starcast.inspect(file, scale=scale, **reading))


def fetch(
    name: Annotated[
        str,
        Argument(
            metavar="NAME",
            help="ml-100k, ml-1m, ml-10m, ml-20m, ml-25m, ml-latest-small or goodbooks.",
        ),
    ],
    mirror: Annotated[
        str | None, Option(metavar="URL", help="Where the files lie, if not with their publisher.")
    ] = None,
) -> None:
    """Download a public data set into the cache, and print its path."""
    from starcast.cli import progress
    from starcast.io.datasets.public import SETS

    if name in SETS:
        note(SETS[name].terms)
    with progress.counter("bytes", beside_output=False) as report:
        print(starcast.fetch(name, mirror=mirror, progress=report))
    note(f"Its name now serves as a file's: starcast train {name} -o model.starcast")
