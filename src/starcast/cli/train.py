"""The commands that make a model."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

import starcast
from starcast.cli import options
from starcast.cli.notes import note, note_training, note_update
from starcast.cli.options import library_keywords
from starcast.cli.progress import ProgressDisplay
from starcast.cli.reading import reading_options
from starcast.cli.recommend import announce
from starcast.errors import StarcastError, count
lazy from starcast.cli.output import draw
lazy from starcast.io.files import check_output, locked
lazy from starcast.models import DEFAULT_MODEL, Model
lazy from starcast.training import checkpoint
lazy from starcast.training.distributed import connected, torchrun_group


def demo(
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="FOLDER", help="Leave the sample's files here."),
    ] = None,
    serve: Annotated[bool, Option("--serve", help="Serve it, with the web page.")] = False,
    events: Annotated[
        bool, Option("--events", help="Learn from plays alone, with no stars.")
    ] = False,
    port: options.Port = 8000,
    seed: options.Seed = 0,
) -> None:
    """Train on a generated sample; show errors and lists."""
    note("Training on a generated sample of made-up films. A first run also compiles the kernels.")
    with ProgressDisplay() as display:
        result = starcast.demo(output, events=events, seed=seed, progress=display.on_epoch)
    if serve:
        with TemporaryDirectory(prefix="starcast-") as folder:
            model = Path(folder, "demo.starcast")
            result.recommender.save(model)
            starcast.serve(model, port=port, announce=partial(announce, browse=True))
        return
    if events:
        print("\nThe lists, against each user's last play, which was kept out of training:")
        draw(result.errors.select("ranker", "ndcg", "hit_rate"))
        for (user,), history in result.history.group_by("user", maintain_order=True):
            print(f"\nA new user, {user}, plays {'; '.join(history['title'])}")
            print("and Starcast recommends:")
            draw(result.recommendations.filter(user=user).select("rank", "title", "genre"))
        print("\nNext, with your own file: starcast train --events log.csv -o model.starcast")
        return
    print("\nError on a tenth of the ratings, kept out of training:")
    draw(result.errors.select("model", "rmse", "mae"))
    for (user,), history in result.history.group_by("user", maintain_order=True):
        print(f"\nA new user, {user}, gives")
        for (stars,), films in history.group_by("rating", maintain_order=True):
            print(f"  {count(stars, 'star'):<7} to {'; '.join(films['title'])}")
        print("and Starcast recommends:")
        recommended = result.recommendations.filter(user=user)
        draw(recommended.select("rank", "title", "genre", "prediction"))
    print("\nNext, with your own file: starcast train ratings.csv -o model.starcast")


@reading_options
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
    ranker: Annotated[str, options.RANKER] = "hybrid",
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
) -> None:
    """Learn from ratings, events or both, and write a model file."""
    keywords = library_keywords(locals(), omit=["model", "settings"])
    started = time.perf_counter()
    if not (ratings or events or db):
        raise BadParameter("give RATINGS, --events or --db.")
    if model is not None and not model.strip():
        raise BadParameter("--model is empty. Name a model, or leave it out.")
    chosen = Model.parse(" ".join([model or DEFAULT_MODEL, *(settings or [])]))
    folder = Path(f"{output}.checkpoint")
    keywords |= {"checkpoint": folder, "distributed": True}

    # Under torchrun every worker trains, but only the first writes the model and the notes.
    group = torchrun_group()
    role = _sole_writer(output, folder, resume) if group.is_leader else _silenced()
    with connected(group, device), role, ProgressDisplay() as display:
        progress = partial(display.on_epoch, chosen.name if ratings or db else "lists")
        recommender = starcast.train(model=chosen, progress=progress, **keywords)
    if not group.is_leader:
        return
    note_training(recommender.trained, db, output)
    workers = f" on {group.size} workers" if group.size > 1 else ""
    seconds = time.perf_counter() - started
    what = chosen.name if recommender.trained.predicts_ratings else "a model of lists"
    note(f"Trained {what}{workers} in {seconds:.1f} s. Saved {output}.")


@contextmanager
def _sole_writer(output: Path, folder: Path, resume: bool) -> Iterator[None]:
    """Lock the output, say what becomes of the checkpoint folder, and clear it on success."""

    def refuse() -> None:
        raise StarcastError(
            f"Another command is writing {output}, and this would undo its work. Train when it has "
            "finished, or under another name."
        )

    with locked(output, on_busy=refuse):
        found = checkpoint.holds_a_run(folder)
        if resume and found:
            note(f"Found {folder} to resume from.")
        elif resume:
            note(f"No {folder} yet, so starting afresh.")
        elif found:
            advice = "To keep it, stop and --resume."
            note(f"{folder} holds an unfinished run, which this replaces. {advice}")
        try:
            yield
        except KeyboardInterrupt:
            if checkpoint.holds_a_run(folder):
                note(f"The same command with --resume goes on from {folder}.")
            raise
        checkpoint.clear(folder)


@contextmanager
def _silenced() -> Iterator[None]:
    with Path(os.devnull).open("w") as nowhere, redirect_stderr(nowhere):
        yield


@reading_options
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
) -> None:
    """Take new ratings, users and items into a trained model."""
    keywords = library_keywords(locals(), omit=["model", "output"])
    inputs = [ratings, items, users, events, db]
    if not any(inputs):
        raise BadParameter("give RATINGS, --items, --users, --events or --db.")
    started = time.perf_counter()
    check_output(output, inputs, "model")
    with locked(output, on_busy=partial(note, f"Waiting for another command to write {output}.")):
        old = starcast.load(model)
        with ProgressDisplay() as display:
            progress = partial(
                display.on_epoch,
                old.trained.model.name if old.trained.predicts_ratings else "lists",
            )
            new = old.update(progress=progress, **keywords)
        is_saved = new is old and output.exists() and output.samefile(model)
        if not is_saved:
            new.save(output)
    note_update(old.trained, new.trained)
    note(f"Done in {time.perf_counter() - started:.1f} s. {output} is up to date.")
