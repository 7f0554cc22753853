"""The commands that make and describe a model."""

import time
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

import starcast
from starcast.cli import options
from starcast.cli.messages import note


def demo(
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="FOLDER", help="Leave the sample's files here."),
    ] = None,
    seed: options.Seed = 0,
) -> None:
    """Train on a generated sample; show errors and lists."""
    from starcast.cli import display, progress

    note("Training on generated ratings of made-up films. A first run also compiles the kernels.")
    with progress.bars() as report:
        result = starcast.demo(output, seed=seed, progress=report)
    display.demo(result)


def train(
    ratings: options.RatingsFile,
    output: Annotated[Path, Option("-o", "--output", metavar="MODEL", help="The file to write.")],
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
    scale: Annotated[
        str | None, Option(metavar="LOW,HIGH", help="By default, the lowest and highest rating.")
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    threads: options.Threads = None,
) -> None:
    """Learn from ratings, and write a model file."""
    from starcast.cli import display, progress
    from starcast.data.dataset import Dataset
    from starcast.data.files import check_output
    from starcast.data.ratings import Scale
    from starcast.model_file import check_target
    from starcast.models import DEFAULT_MODEL, as_model

    started = time.perf_counter()
    chosen = as_model(" ".join([model or DEFAULT_MODEL, *(settings or [])]))
    check_output(output, [ratings, items, users, events])
    check_target(output)
    dataset = Dataset.read(ratings, Scale.stated(scale.split(",")) if scale else None)
    display.note_reading(dataset)
    with progress.bars() as report:
        recommender = starcast.train(
            dataset,
            chosen,
            items=items,
            users=users,
            events=events,
            effort=effort,
            seed=seed,
            device=device,
            threads=threads,
            progress=partial(report, chosen.name),
        )
    recommender.save(output)
    display.note_training(recommender.trained)
    note(f"Trained {chosen.name} in {time.perf_counter() - started:.1f} s. Saved {output}.")


def update(
    model: options.ModelFile,
    output: Annotated[
        Path, Option("-o", "--output", metavar="MODEL", help="The file to write; it may be MODEL.")
    ],
    ratings: Annotated[
        Path | None, Argument(metavar="RATINGS", help="The new ratings, or all of them.")
    ] = None,
    items: options.Items = None,
    users: options.Users = None,
    events: options.Events = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
) -> None:
    """Take new ratings, users and items into a trained model."""
    from starcast.cli import display, progress
    from starcast.data.files import check_output
    from starcast.model_file import check_target

    if not (ratings or items or users or events):
        raise BadParameter("give RATINGS, --items, --users or --events.")
    started = time.perf_counter()
    check_output(output, [ratings, items, users, events])
    check_target(output)
    old = starcast.load(model)
    with progress.bars() as report:
        new = old.update(
            ratings,
            items=items,
            users=users,
            events=events,
            device=device,
            threads=threads,
            progress=partial(report, old.trained.model.name),
        )
    if new is not old or not (output.exists() and output.samefile(model)):
        new.save(output)
    display.note_update(old.trained, new.trained)
    note(f"Done in {time.perf_counter() - started:.1f} s. {output} is up to date.")


def inspect(
    file: Annotated[Path, Argument(metavar="FILE", help="A ratings file or a model file.")],
    json: options.Json = False,
) -> None:
    """Show what a ratings file or a model file holds."""
    from starcast.cli import display

    (display.as_json if json else display.facts)(starcast.inspect(file))
