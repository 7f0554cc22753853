"""Results on standard output: a table for a terminal, CSV for a pipe."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from starcast.cli.messages import count, inert, note
from starcast.data.dataset import Dataset
from starcast.data.files import check_output
from starcast.data.output import to_csv, write_table, writer_for
from starcast.models.base import show_setting

if TYPE_CHECKING:
    from starcast.showcase import Demo

MOST_ROWS_IN_A_TERMINAL = 1000
FORMATS = {"score": ".2f", "prediction": ".2f", "fit_seconds": ".2f", "predict_seconds": ".3f"}


def destination(output: Path | None, inputs: list[Path | None]) -> Callable[[pl.DataFrame], None]:
    """Where a result will go, checked before the work of making it."""
    if output is None:
        return table
    writer_for(output)
    check_output(output, inputs)
    return partial(write_table, path=output)


def table(result: pl.DataFrame) -> None:
    if not sys.stdout.isatty():
        for start in range(0, max(len(result), 1), 100_000):
            sys.stdout.buffer.write(to_csv(result.slice(start, 100_000), header=start == 0))
        sys.stdout.buffer.flush()
        return
    _draw(result.head(MOST_ROWS_IN_A_TERMINAL))
    if len(result) > MOST_ROWS_IN_A_TERMINAL:
        note(f"These are the first {MOST_ROWS_IN_A_TERMINAL:,} of {len(result):,}; -o writes all.")


def as_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def facts(facts: dict[str, Any]) -> None:
    for name, value in facts.items():
        print(f"{name.replace('_', ' '):<23}{inert(_fact(name, value))}")


def demo(result: "Demo") -> None:
    print("\nError on a tenth of the ratings, kept out of training:")
    _draw(result.errors.select("model", "rmse", "mae"))
    for (visitor,), rated in result.history.group_by("user", maintain_order=True):
        print(f"\nA new user, {visitor}, gives")
        for (stars,), films in rated.group_by("rating", maintain_order=True):
            print(f"  {count(stars, 'star'):<7} to {'; '.join(films['title'])}")
        print("and Starcast recommends:")
        theirs = result.recommendations.filter(user=visitor)
        _draw(theirs.select("rank", "title", "genre", "prediction"))
    print("\nNext, with your own file: starcast train ratings.csv -o model.starcast")


def note_reading(dataset: Dataset) -> None:
    ratings, reading = dataset.ratings, dataset.reading
    assert reading
    note(
        f"Read {count(len(ratings), 'rating')} from {ratings.scale}, "
        f"by {count(ratings.n_users, 'user')} of {count(ratings.n_items, 'item')}."
    )
    if not reading.has_header:
        note(f"With no header, the columns are taken as {', '.join(reading.columns)}.")
    if reading.repeats:
        note(f"Dropped {count(reading.repeats, 'repeated rating')}: a pair's latest counts.")
    if reading.empty:
        note(f"Skipped {count(reading.empty, 'row')} with an empty rating.")


def note_fallbacks(result: pl.DataFrame) -> None:
    unknown = int((result["basis"] != "model").sum())
    if unknown and unknown == len(result):
        note("Every row is a fallback, for an unknown user or item. Check the ids.")
    elif unknown:
        note(f"Fallbacks, for an unknown user or item: {unknown:,} of {count(len(result), 'row')}.")


def _draw(result: pl.DataFrame) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for name, dtype in result.schema.items():
        wraps = name in ("title", "model")
        justify = "right" if dtype.is_numeric() else "left"
        drawn.add_column(name, justify=justify, no_wrap=not wraps, overflow="fold")  # type: ignore[arg-type]
    for row in result.iter_rows(named=True):
        drawn.add_row(*(Text(inert(_cell(name, value))) for name, value in row.items()))
    Console().print(drawn)


def _cell(name: str, value: Any) -> str:
    if isinstance(value, float):
        return format(value, FORMATS.get(name, ".4f"))
    return "" if value is None else str(value)


def _fact(name: str, value: Any) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.3%}" if name == "density" else f"{value:.4f}"
        case dict() if name == "settings":
            return " ".join(f"{key}={show_setting(part)}" for key, part in value.items())
        case dict():
            return ", ".join(f"{key}: {_fact('', part)}" for key, part in value.items())
        case [low, high] if name == "scale":
            return f"{low:g} to {high:g}"
    return str(value)
