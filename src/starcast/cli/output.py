"""Results on standard output: a table for a terminal, CSV for a pipe."""

import json
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
lazy from rich import box
lazy from rich.cells import cell_len
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from starcast.cli.notes import escape_controls, note
from starcast.errors import count
from starcast.io.files import check_output
from starcast.io.writers import write_csv, write_table, writer_for
from starcast.models import Model
from starcast.settings import show
lazy from starcast.evaluation.lists import LIST_METRICS, beside_the_baseline

MAX_TERMINAL_ROWS = 1000
FLOAT_FORMATS = {
    **dict.fromkeys(("prediction", "sd", "fit_seconds"), ".2f"),
    **dict.fromkeys(("median", "low", "high", "rating"), ".4g"),
    **dict.fromkeys(("coverage", "catalogue", "popularity"), ".1%"),
    "score": "#.3g",
    "effect": ".0%",
}
WRAPPING_COLUMNS = ("title", "model", "ranker", "claim", "data")
MIN_WRAPPED_WIDTH = 16
PADDING = 2  # characters between columns


def destination(
    output: Path | None, inputs: list[Path | str | None]
) -> Callable[[Iterable[pl.DataFrame]], None]:
    """The function that prints or writes a result's chunks. A bad path is refused at once."""
    if output is None:
        return print_table
    writer_for(output)
    check_output(output, inputs)
    return partial(write_table, path=output)


def print_table(chunks: Iterable[pl.DataFrame]) -> None:
    if not sys.stdout.isatty():
        write_csv(chunks, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    taken = []
    for chunk in chunks:
        taken.append(chunk)
        if sum(map(len, taken)) > MAX_TERMINAL_ROWS:
            break
    table = pl.concat(taken)
    draw(table.head(MAX_TERMINAL_ROWS))
    if len(table) > MAX_TERMINAL_ROWS:
        note(f"These are the first {MAX_TERMINAL_ROWS:,} rows; -o writes all.")


def print_evaluation(result: pl.DataFrame) -> None:
    """A terminal gets the rating metrics, then the ranking metrics, and the counts as a note."""
    if not sys.stdout.isatty():
        print_table([result])
        return
    if "rmse" in result:
        of_lists = ["ranker", "users_scored", *LIST_METRICS, "^popular_.*$"]
        errors = result.select(
            pl.exclude(*of_lists, "mae_sd", "predict_seconds", "test_ratings", "unknown")
        )
        draw(errors.unique(maintain_order=True))  # a model has a row for each ranker
        tested, unknown = result.select("test_ratings", "unknown").row(0)
        note(f"Of {count(tested, 'test rating')}, {unknown:,} had an unknown user or item.")
    if "ndcg" in result and result["ndcg"].count():
        print()
        draw(beside_the_baseline(result))
        note(f"The lists were scored for {count(result['users_scored'][0], 'user')}.")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_facts(facts: dict[str, Any]) -> None:
    """What `inspect` found, with each name on the left of its value's lines."""
    for name, value in facts.items():
        label = name.replace("_", " ")
        for line in _format_fact(name, value):
            print(f"{label:<25}{escape_controls(line)}")
            label = ""


def _format_fact(name: str, value: Any) -> list[str]:
    match value:
        case dict() if name == "histogram":
            most = max(value.values())
            width = max(5, *map(len, value))
            return [f"{k:>{width}} {n:>11,} {'#' * round(30 * n / most)}" for k, n in value.items()]
        case list() if name == "members":
            row = "{label:<20} {weight:6.2f} {rmse_alone:11.4f} {rmse_gain:10.4f}"
            rows = [row.format(label=Model.parse(each["model"]).label, **each) for each in value]
            return [f"{'':<20} weight  RMSE alone  RMSE gain", *rows]
        case dict():
            return [f"{key}={show(part)}" for key, part in value.items()] or ["none"]
        case [low, high]:
            return [f"{low:g} to {high:g}" if name == "scale" else f"{low} to {high}"]
        case None:
            return ["none"]
        case bool():
            return ["yes" if value else "no"]
        case int():
            return [f"{value:,}"]
        case float():
            return [f"{value:.3%}" if name == "density" else f"{value:.4f}"]
    return [str(value)]


def draw(table: pl.DataFrame) -> None:
    """Draw a table with Rich, in several parts if Rich would have to cut a cell to fit it."""
    cells = {column.name: [_format_cell(column.name, x) for x in column] for column in table}
    widths = {}
    for name, texts in cells.items():
        longest = max(map(cell_len, texts), default=0)
        if name in WRAPPING_COLUMNS:
            longest = min(longest, MIN_WRAPPED_WIDTH)
        widths[name] = max(longest, *map(cell_len, _heading(name).split("\n")))

    room = Console().width
    for number, names in enumerate(_split_columns(widths, room)):
        part = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
        for name in names:
            part.add_column(
                Text(_heading(name)),
                justify="right" if table.schema[name].is_numeric() else "left",
                no_wrap=name not in WRAPPING_COLUMNS,
                overflow="fold",
                min_width=widths[name],
            )
        for row in zip(*(cells[name] for name in names), strict=True):
            part.add_row(*map(Text, row))  # a plain string would be read as markup
        if number:
            print()
        Console(width=max(room, _total_width(names, widths))).print(part)


def _split_columns(widths: dict[str, int], room: int) -> list[list[str]]:
    """Groups of columns that fit the terminal. Each repeats the columns that identify a row."""
    names = list(widths)
    keys = names[:2] if "user" in names else names[:1]
    groups = [list(keys)]
    for name in names[len(keys) :]:
        if groups[-1] != keys and _total_width([*groups[-1], name], widths) > room:
            groups.append(list(keys))
        groups[-1].append(name)
    return groups


def _total_width(names: list[str], widths: dict[str, int]) -> int:
    return sum(widths[name] + PADDING for name in names)


def _heading(name: str) -> str:
    """A line for each word, but for probabilities such as p_4.5."""
    name = escape_controls(name)
    return name if name.startswith("p_") else name.replace("_", "\n")


def _format_cell(name: str, value: Any) -> str:
    if isinstance(value, float):
        return format(value, ".2f" if name.startswith("p_") else FLOAT_FORMATS.get(name, ".4f"))
    return "" if value is None else escape_controls(str(value))
