"""The commands that describe, split, download and generate data."""

import re
from functools import partial
from typing import Annotated

from typer import Argument, BadParameter, Option

import starcast
from starcast.cli import options
from starcast.cli.notes import note
from starcast.cli.options import library_keywords
from starcast.cli.progress import ProgressDisplay
from starcast.cli.reading import reading_options
from starcast.errors import count
lazy from starcast.cli.output import print_facts, print_json
lazy from starcast.io.public_sets import SETS

EXPONENTS = {"k": "e3", "m": "e6", "b": "e9"}


@reading_options
def inspect(
    file: Annotated[str | None, Argument(metavar="FILE", help="Ratings, or a model file.")] = None,
    events: options.Events = None,
    scale: options.Scale = None,
    json: options.Json = False,
) -> None:
    """Show what a ratings file or a model file holds."""
    show = print_json if json else print_facts
    show(starcast.inspect(file, events=events, scale=scale))


@reading_options
def split(
    output: options.FolderOutput,
    ratings: options.RatingsFile = None,
    events: options.Events = None,
    split: options.SplitKind = None,
    folds: options.Folds = None,
    test_size: options.TestSize = None,
    after: options.After = None,
    scale: options.Scale = None,
    seed: options.Seed = 0,
) -> None:
    """Write train.csv, test.csv and pairs.csv."""
    keywords = library_keywords(locals(), omit=[])
    splits = starcast.split(**keywords)
    for fold, (train, test) in enumerate(splits if folds else [splits], start=1):
        folder = output / f"fold-{fold}" if folds else output
        noun = "training rating" if "rating" in train else "training event"
        note(f"{folder}: {count(len(train), noun)} and {len(test):,} to test.")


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
    if name in SETS:
        note(SETS[name].terms)
    with ProgressDisplay() as display:
        print(starcast.fetch(name, mirror=mirror, progress=partial(display.on_count, "bytes")))
    note(f"Its name now serves as a file's: starcast train {name} -o model.starcast")


def generate(
    ratings: Annotated[str, Argument(metavar="N", help="How many ratings, such as 50000 or 10M.")],
    output: options.FolderOutput,
    users: Annotated[str | None, Option(metavar="N", help="By default, 480,000 for 100M.")] = None,
    items: Annotated[str | None, Option(metavar="N", help="By default, 17,770 for 100M.")] = None,
    timestamps: Annotated[bool, Option(help="With them, each user's days have moods.")] = True,
    seed: options.Seed = 0,
) -> None:
    """Write made-up ratings of any size, whose lowest error is known."""
    n_users = None if users is None else _parse_count(users)
    n_items = None if items is None else _parse_count(items)
    made = starcast.generate(
        _parse_count(ratings),
        output,
        users=n_users,
        items=n_items,
        timestamps=timestamps,
        seed=seed,
    )
    note(
        f"{output}: {count(len(made.train), 'generated rating')} to train on, and "
        f"{len(made.test):,} to test. The lowest possible RMSE on those is:"
    )
    print(f"{made.lowest_rmse:.4f}")


def _parse_count(text: str) -> int:
    """A number such as 50000, 50,000 or 50k."""
    number = re.sub(r",(?=\d{3})", "", text.lower())
    if number[-1:] in EXPONENTS:
        number = number[:-1] + EXPONENTS[number[-1]]
    try:
        return round(float(number))
    except ValueError, OverflowError:
        raise BadParameter(f"write {text!r} as a number, such as 50000, 50k or 10M.") from None
