"""The commands that measure and tune models."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

import starcast
from starcast.cli import options
from starcast.cli.notes import note
from starcast.cli.options import library_keywords
from starcast.cli.progress import ProgressDisplay
from starcast.cli.reading import reading_options
from starcast.errors import count
lazy from starcast.cli.output import print_evaluation, print_json, print_table


@reading_options
def evaluate(
    ratings: options.RatingsFile = None,
    model: Annotated[
        list[str] | None,
        Option(
            metavar='"NAME KEY=VALUE ..."',
            help="Once for each model. By default, blend and bias.",
        ),
    ] = None,
    ranker: Annotated[list[str] | None, options.RANKER] = None,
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
    lists: Annotated[bool, Option(help="Also measure each user's list.")] = True,
    k: Annotated[int, Option("-k", metavar="K", help="The length of the lists.")] = 10,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write a page with plots and intervals.")
    ] = None,
    json: options.Json = False,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    threads: options.Threads = None,
) -> None:
    """Compare models and rankers on ratings or events that they have not seen."""
    keywords = library_keywords(locals(), omit=["model", "json"])
    with ProgressDisplay() as display:
        table = starcast.evaluate(models=model, progress=display.on_epoch, **keywords)
    if json:
        print_json(table.to_dicts())
    else:
        print_evaluation(table)
    if report:
        note(f"Wrote {report}.")


@reading_options
def tune(
    ratings: options.RatingsFile = None,
    model: Annotated[str | None, Option(metavar="NAME", help="Such as autorec or cf-nade.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting to keep fixed.")
    ] = None,
    ranker: Annotated[
        str | None, Option(metavar="NAME", help="Tune this for NDCG instead, such as ease.")
    ] = None,
    minutes: Annotated[
        float | None, Option(metavar="N", help="The study's time. Without --trials, 10.")
    ] = None,
    trials: Annotated[int | None, Option(metavar="N", help="The study's most trials.")] = None,
    study: Annotated[
        Path, Option(metavar="FILE", help="Keeps the trials, so that a rerun goes on from them.")
    ] = Path("starcast.study"),
    items: options.Items = None,
    users: options.Users = None,
    events: options.Events = None,
    scale: options.Scale = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    threads: options.Threads = None,
) -> None:
    """Search for better settings, and print them for train."""
    keywords = library_keywords(locals(), omit=["settings"])
    if ratings is None and not model:
        ranker = keywords["ranker"] = ranker or "hybrid"
    kind, metric = ("ranker", "NDCG") if ranker else ("model", "RMSE")
    if not keywords[kind]:
        raise BadParameter("say what to tune: give --model or --ranker.")
    keywords[kind] = " ".join([keywords[kind], *(settings or [])])

    def progress(n_trials: int, share: float, change: float) -> None:
        best = f"the best gains {-change:.4f} in {metric}" if change else "none beats the defaults"
        display.on_share(f"{count(n_trials, 'trial')}, {best}", share)

    note(f"Trials are kept in {study}. If this is stopped, the same command resumes it.")
    with ProgressDisplay("Starting") as display:
        best, score, default_score, table = starcast.tune(progress=progress, **keywords)
    outcome = f"Validation {metric} {score:.4f}, against {default_score:.4f} with the defaults."
    if score == default_score:
        outcome = f"None clearly beat the defaults, at validation {metric} {default_score:.4f}."
    note(f"{study} holds {count(len(table), 'trial')}. {outcome} Give train --{kind}:")
    print(best)


@reading_options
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
    keywords = library_keywords(locals(), omit=["output"])
    output = output or Path(f"{study}-quick.html" if quick else f"{study}.html")
    note("Results are saved after each trial. If this is stopped, the same command resumes it.")
    with ProgressDisplay("Reading") as display:
        result = starcast.reproduce(output=output, progress=display.on_trial, **keywords)
    note(result.winner)
    print_table([result.summary])
    if quick:
        note("This was a rehearsal: its figures and verdicts mean nothing.")
    note(f"Wrote {output} and {output.with_suffix('.csv')}.")
