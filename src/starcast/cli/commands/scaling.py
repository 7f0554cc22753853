"""The commands for getting more from a model, or from a machine."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import starcast
from starcast.cli import options
from starcast.cli.messages import note
from starcast.cli.reading import reads
from starcast.errors import count

MULTIPLES = {"k": "e3", "m": "e6", "b": "e9"}


@reads
def tune(
    ratings: options.RatingsFile,
    model: Annotated[str, Option(metavar="NAME", help="Such as autorec or cf-nade.")],
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting to keep fixed.")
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
    **reading: Any,
) -> None:
    """Search for better settings, and print them for train --model."""
    from starcast.cli import progress

    def heard(trials: int, share: float, change: float) -> None:
        best = f"the best has an RMSE {-change:.4f} lower" if change else "none beats the defaults"
        report(f"{count(trials, 'trial')}, {best}", share)

    note(f"Trials are kept in {study}. If this is stopped, the same command resumes it.")
    with progress.budget() as report:
        tuned = starcast.tune(
            ratings,
            " ".join([model, *(settings or [])]),
            minutes=minutes,
            trials=trials,
            study=study,
            items=items,
            users=users,
            events=events,
            scale=scale,
            seed=seed,
            device=device,
            threads=threads,
            progress=heard,
            **reading,
        )
    outcome = (
        f"Validation RMSE {tuned.rmse:.4f}, against {tuned.default_rmse:.4f} with the defaults."
        if tuned.rmse < tuned.default_rmse
        else f"None clearly beat the defaults, at validation RMSE {tuned.default_rmse:.4f}."
    )
    note(f"{study} holds {count(len(tuned.trials), 'trial')}. {outcome} Give train --model:")
    print(tuned.model)


def generate(
    ratings: Annotated[str, Argument(metavar="N", help="How many ratings, such as 50000 or 10M.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FOLDER", help="Where to write.")],
    users: Annotated[str | None, Option(metavar="N", help="By default, 480,000 for 100M.")] = None,
    items: Annotated[str | None, Option(metavar="N", help="By default, 17,770 for 100M.")] = None,
    timestamps: Annotated[bool, Option(help="With them, each user's days have moods.")] = True,
    seed: options.Seed = 0,
) -> None:
    """Write made-up ratings of any size, whose lowest error is known."""
    shape = {name: _number(n) for name, n in (("users", users), ("items", items)) if n is not None}
    made = starcast.generate(_number(ratings), output, **shape, timestamps=timestamps, seed=seed)
    note(
        f"{output}: {count(len(made.train), 'generated rating')} to train on, and "
        f"{len(made.test):,} to test. The lowest possible RMSE on those is:"
    )
    print(f"{made.lowest_rmse:.4f}")


def _number(text: str) -> int:
    plain = re.sub(r",(?=\d{3})", "", text.lower())
    try:
        return round(float(plain[:-1] + MULTIPLES.get(plain[-1:], plain[-1:])))
    except (ValueError, OverflowError):
        raise BadParameter(f"write {text!r} as a number, such as 50000, 50k or 10M.") from None
