"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import time
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option, Typer

import starcast
from starcast.cli import options
from starcast.cli.messages import count, note

app = Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"starcast {version('starcast')}")
        raise Exit


@app.callback()
def root(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Learn from ratings, predict the missing ones and recommend what to try next."""


@app.command()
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


@app.command()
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


@app.command()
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


@app.command()
def predict(
    model: options.ModelFile,
    pairs: Annotated[
        Path, Argument(metavar="PAIRS", help="A file of user, item and, if known, timestamp.")
    ],
    output: options.TableOutput = None,
    history: options.History = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add the chance of each rating level.")
    ] = False,
) -> None:
    """Predict each pair's rating, and say how sure that is."""
    from starcast.cli import display

    deliver = display.destination(output, [model, pairs, history])
    table = starcast.load(model).predict(pairs, history=history, probabilities=probabilities)
    deliver(table)
    display.note_fallbacks(table)


@app.command(cls=options.SeveralUsers)
def recommend(
    model: options.ModelFile,
    user: Annotated[list[str] | None, Option(metavar="ID...", help="One user or several.")] = None,
    all_users: Annotated[bool, Option("--all", help="Every user.")] = False,
    history: options.History = None,
    n: Annotated[int, Option("-n", metavar="N", help="The length of a list.")] = 10,
    output: options.TableOutput = None,
) -> None:
    """List the best items that users have not rated."""
    from starcast.cli import display

    if (user and all_users) or not (user or all_users or history):
        raise BadParameter("say whose list you want: --user ID, --all or --history RATINGS.")
    deliver = display.destination(output, [model, history])
    table = starcast.load(model).recommend(user or None, n, history=history, all=all_users)
    deliver(table)
    display.note_fallbacks(table)


@app.command()
def evaluate(
    ratings: options.RatingsFile,
    model: Annotated[
        list[str] | None,
        Option(
            metavar='"NAME KEY=VALUE ..."',
            help="Once for each model. By default, blend and bias.",
        ),
    ] = None,
    split: options.SplitKind = None,
    folds: options.Folds = None,
    test_size: options.TestSize = None,
    after: options.After = None,
    test: Annotated[
        Path | None, Option(metavar="FILE", help="Test ratings, in place of a split.")
    ] = None,
    effort: options.Effort = None,
    items: options.Items = None,
    users: options.Users = None,
    events: options.Events = None,
    json: options.Json = False,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    threads: options.Threads = None,
) -> None:
    """Compare models on ratings that they have not seen."""
    from starcast.cli import display, progress
    from starcast.data.dataset import Dataset

    dataset = Dataset.read(ratings)
    display.note_reading(dataset)
    with progress.bars() as report:
        table = starcast.evaluate(
            dataset,
            model,
            split=split,
            folds=folds,
            test_size=test_size,
            after=after,
            test=test,
            items=items,
            users=users,
            events=events,
            effort=effort,
            seed=seed,
            device=device,
            threads=threads,
            progress=report,
        )
    if json:
        display.as_json(table.to_dicts())
    else:
        display.evaluation(table)


@app.command()
def split(
    ratings: options.RatingsFile,
    output: Annotated[Path, Option("-o", "--output", metavar="FOLDER", help="Where to write.")],
    split: options.SplitKind = None,
    folds: options.Folds = None,
    test_size: options.TestSize = None,
    after: options.After = None,
    seed: options.Seed = 0,
) -> None:
    """Write train.csv, test.csv and pairs.csv."""
    parts = starcast.split(
        ratings, output, split=split, folds=folds, test_size=test_size, after=after, seed=seed
    )
    for fold, (training, testing) in enumerate(parts if folds else [parts], start=1):
        folder = output / f"fold-{fold}" if folds else output
        note(f"{folder}: {count(len(training), 'training rating')} and {len(testing):,} to test.")


@app.command()
def reproduce(
    study: Annotated[str, Argument(metavar="STUDY", help="autorec or nsvade.")],
    data: Annotated[
        list[Path] | None,
        Argument(
            metavar="RATINGS...", help="Most experiments use the first. By default, the demo's."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="FILE.html", help="By default, STUDY.html."),
    ] = None,
    seeds: Annotated[int, Option(metavar="N", help="Repeat on this many splits.")] = 3,
    quick: Annotated[bool, Option("--quick", help="A rehearsal of a few seconds.")] = False,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    threads: options.Threads = None,
) -> None:
    """Rerun a paper's experiments into a report. A rerun resumes."""
    from starcast.cli import display, progress

    output = output or Path(f"{study}{'-quick' * quick}.html")
    note("Results are saved after each trial. If this is stopped, the same command resumes it.")
    with progress.trials() as report:
        result = starcast.reproduce(
            study,
            data,
            output,
            seeds=seeds,
            quick=quick,
            seed=seed,
            device=device,
            threads=threads,
            progress=report,
        )
    display.table(result.summary)
    if quick:
        note("This was a rehearsal: its figures and verdicts mean nothing.")
    note(f"Wrote {output} and {output.with_suffix('.csv')}.")


@app.command()
def inspect(
    file: Annotated[Path, Argument(metavar="FILE", help="A ratings file or a model file.")],
    json: options.Json = False,
) -> None:
    """Show what a ratings file or a model file holds."""
    from starcast.cli import display

    (display.as_json if json else display.facts)(starcast.inspect(file))
