"""The commands that measure models."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import starcast
from starcast.cli import options
from starcast.cli.messages import note
from starcast.cli.reading import reads
from starcast.errors import count


@reads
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
    scale: options.Scale = None,
    liked: options.Liked = None,
    lists: Annotated[bool, Option(help="Also measure each user's top ten.")] = True,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write a page with plots and intervals.")
    ] = None,
    json: options.Json = False,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    threads: options.Threads = None,
    **reading: Any,
) -> None:
    """Compare models on ratings that they have not seen."""
    from starcast.cli import display, progress
    from starcast.data.interactions import Interactions
    from starcast.data.ratings import Scale
    from starcast.io.files import check_output

    if report:
        check_output(report, [ratings])
    dataset = Interactions.read(starcast.Input(ratings, **reading), Scale.parse(scale))
    display.note_reading(dataset)
    with progress.bars() as advance:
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
            scale=scale,
            liked=liked,
            lists=lists,
            report=report,
            seed=seed,
            device=device,
            threads=threads,
            progress=advance,
            **reading,
        )
    if json:
        display.as_json(table.to_dicts())
    else:
        display.evaluation(table)
    if report:
        note(f"Wrote {report}.")


@reads
def split(
    ratings: options.RatingsFile,
    output: Annotated[Path, Option("-o", "--output", metavar="FOLDER", help="Where to write.")],
    split: options.SplitKind = None,
    folds: options.Folds = None,
    test_size: options.TestSize = None,
    after: options.After = None,
    scale: options.Scale = None,
    seed: options.Seed = 0,
    **reading: Any,
) -> None:
    """Write train.csv, test.csv and pairs.csv."""
    parts = starcast.split(
        ratings,
        output,
        split=split,
        folds=folds,
        test_size=test_size,
        after=after,
        scale=scale,
        seed=seed,
        **reading,
    )
    for fold, (training, testing) in enumerate(parts if folds else [parts], start=1):
        folder = output / f"fold-{fold}" if folds else output
        note(f"{folder}: {count(len(training), 'training rating')} and {len(testing):,} to test.")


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
    display.tables([result.summary])
    if quick:
        note("This was a rehearsal: its figures and verdicts mean nothing.")
    note(f"Wrote {output} and {output.with_suffix('.csv')}.")
