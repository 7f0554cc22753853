"""Results on standard output: a table for a terminal, CSV for a pipe."""

import json
import os
import sys
import webbrowser
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from starcast.cli.messages import inert, note
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.interactions import Interactions
from starcast.errors import count, quote
from starcast.io.files import check_output
from starcast.io.writers import WRITERS, write_table, writer_for
from starcast.models import Model
from starcast.recommender.model_file import Trained
from starcast.settings import show

if TYPE_CHECKING:
    from starcast.evaluation.demo import Demo

Deliver = Callable[[Iterable[pl.DataFrame]], None]

MOST_ROWS_IN_A_TERMINAL = 1000
FORMATS = dict.fromkeys(("prediction", "sd", "fit_seconds"), ".2f") | {
    "score": "#.3g",
    "effect": ".0%",
}
FORMATS |= dict.fromkeys(("median", "low", "high", "rating"), ".4g")
FORMATS |= dict.fromkeys(("coverage", "catalogue", "popularity"), ".1%")
WRAPPING = ("title", "model", "claim", "data")


def destination(output: Path | None, inputs: list[Path | str | None]) -> Deliver:
    """Where a result's parts will go, checked before the work of making them."""
    if output is None:
        return tables
    writer_for(output)
    check_output(output, inputs)
    return partial(write_table, path=output)


def tables(parts: Iterable[pl.DataFrame]) -> None:
    if not sys.stdout.isatty():
        WRITERS[".csv"](parts, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    shown = []
    for part in parts:
        shown.append(part)
        if more := sum(map(len, shown)) > MOST_ROWS_IN_A_TERMINAL:
            break
    _draw(pl.concat(shown).head(MOST_ROWS_IN_A_TERMINAL))
    if more:
        note(f"These are the first {MOST_ROWS_IN_A_TERMINAL:,} rows; -o writes all.")


class Tally:
    """Passes a result's parts on, and counts the rows that are fallbacks."""

    def __init__(self, deliver: Deliver) -> None:
        self.deliver, self.rows, self.unknown = deliver, 0, 0

    def __call__(self, parts: Iterable[pl.DataFrame]) -> None:
        self.deliver(map(self._counted, parts))

    def note_predictions(self) -> None:
        if self.unknown:
            note(f"Fallbacks, for an unknown user or item: {self._share}.")

    def note_lists(self, told: bool) -> None:
        """Users who are `told` of in a history or events may well have no ratings."""
        if not self.rows:
            note("No item is left to list.")
        elif self.unknown:
            note(
                f"Fallback stars, for users with no ratings: {self._share}. Their lists follow "
                f"what they have viewed, or else what is popular.{' Check the ids.' * (not told)}"
            )

    @property
    def _share(self) -> str:
        return f"{self.unknown:,} of {count(self.rows, 'row')}"

    def _counted(self, part: pl.DataFrame) -> pl.DataFrame:
        self.rows += len(part)
        self.unknown += int((part["basis"] != "model").sum())
        return part


def evaluation(result: pl.DataFrame) -> None:
    """A terminal gets the ratings' measures, those of the lists, and the counts as a note."""
    from starcast.evaluation.lists import OF_LISTS, beside_the_baseline

    if not sys.stdout.isatty():
        return tables([result])
    _draw(
        result.select(
            pl.exclude(
                "mae_sd", "predict_seconds", "test_ratings", "unknown", *OF_LISTS, "^popular_.*$"
            )
        )
    )
    if "ndcg" in result and result["ndcg"].count():
        print()
        _draw(beside_the_baseline(result))
    tested, unknown = result.select("test_ratings", "unknown").row(0)
    return note(f"Of {count(tested, 'test rating')}, {unknown:,} had an unknown user or item.")


def as_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def facts(facts: dict[str, Any]) -> None:
    for name, value in facts.items():
        for number, line in enumerate(_lines(name, value)):
            print(f"{'' if number else name.replace('_', ' '):<25}{inert(line)}")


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


def announce(link: str, browse: bool = False) -> None:
    """The link goes to standard output, where a script can take the token from it."""
    note(
        f"Serving; Ctrl-C stops it. The API is described at {link.partition('#')[0]}docs. The page:"
    )
    print(link, flush=True)
    if browse and sys.stdout.isatty() and (sys.platform != "linux" or os.environ.get("DISPLAY")):
        webbrowser.open(link)


def note_reading(dataset: Interactions) -> None:
    ratings, reading = dataset.ratings, dataset.reading
    assert reading
    note(
        f"Read {count(len(ratings), 'rating')} from {ratings.scale}, "
        f"by {count(ratings.n_users, 'user')} of {count(ratings.n_items, 'item')}."
    )
    places = ", ".join(f"{role} is {place}" for role, place in reading.columns.items())
    if not reading.has_header:
        note(f"With no header, {places}.")
    elif any(role not in place.lower() for role, place in reading.columns.items()):
        note(f"By the header, {places}.")
    if ratings.values.min() == ratings.values.max():
        note("Every rating is the same, so there are no tastes to learn.")
    if reading.repeats:
        note(f"Dropped {count(reading.repeats, 'repeated rating')}: a pair's latest counts.")
    if reading.empty:
        note(f"Skipped {count(reading.empty, 'row')} with an empty rating.")
    if reading.marked:
        note(f"Skipped {count(reading.marked, 'rating')} of {reading.given.missing}, as missing.")


def note_training(trained: Trained) -> None:
    if (every := trained.catalogue.titles) is not None and len(titles := every.drop_nulls()):
        items = count(len(every), "item")
        note(f"Titles for {len(titles):,} of {items}, such as {quote(titles[0])}.")
    for name, words in trained.vocabularies.items():
        readings = ", ".join(f"{column} ({how})" for column, how in words.summary().items())
        note(f"Attributes of {name}: {readings}.")
    if trained.extras.events is not None:
        note(f"Read {count(len(trained.extras.events), 'event')}.")
    if trained.dataset.ratings.times is not None and "times" not in trained.model.uses:
        note(f"{trained.model.name} does not use timestamps; blend, bayes and cf-nsvade do.")
    if trained.origin.outcome and trained.origin.outcome.best_epoch == 0:
        note(
            "Training did no better on validation ratings than where it started, so the model has "
            "learnt no tastes. The ratings may be too few, or a setting too extreme."
        )


def note_update(old: Trained, new: Trained) -> None:
    if new is old:
        return note("Nothing is new, so the model stays as it was.")
    before, after = old.dataset, new.dataset
    shared = before.ratings.overlap(after.numbered(before.users, before.items))
    n_shared, n_changed = len(shared.places), (~shared.same_value).sum()
    note(
        f"Took in {count(len(after.ratings) - n_shared, 'new rating')}, "
        f"{count(_absent(after.users, before.users), 'new user')} and "
        f"{count(_absent(after.items, before.items), 'new item')}. "
        f"Changed {count(n_changed, 'rating')}, and deleted {len(before.ratings) - n_shared:,}."
    )
    if gone := _absent(before.users, after.users):
        note(f"Removed {count(gone, 'user')}.")
    if not new.extras.same_as(old.extras):
        note("The titles, attributes or events have changed.")
    for role, was, now in (
        ("user", before.users, after.users),
        ("item", before.items, after.items),
    ):
        if was.are_integers and not now.are_integers:
            note(f"A new {role} id is not an integer, so tables now have text in that column.")
    if new.origin is not old.origin:
        note(
            "Trained afresh, for a deletion, far more ratings, a new rating value or a new kind "
            "of input."
        )
    return None


def _absent(ids: Ids, others: Ids) -> int:
    """How many of the ids are not among the others."""
    return int((others.numbers(ids.text) == UNKNOWN).sum())


def _draw(result: pl.DataFrame) -> None:
    """No cell is cut. Columns that do not fit go into further tables, with the first ones."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = {column.name: [Text(inert(_cell(column.name, x))) for x in column] for column in result}
    headings = {
        n: Text(inert(n) if n.startswith("p_") else inert(n).replace("_", "\n")) for n in cells
    }
    widths = {}
    for name, texts in cells.items():
        longest = max((text.cell_len for text in texts), default=0)
        heading = max(line.cell_len for line in headings[name].split())
        widths[name] = max(min(longest, 16) if name in WRAPPING else longest, heading)

    def needed(names: list[str]) -> int:
        return sum(widths[name] + 2 for name in names)

    keys, room = result.columns[: 2 if "user" in cells else 1], Console().width
    parts = [list(keys)]
    for name in result.columns[len(keys) :]:
        if needed([*parts[-1], name]) > room and parts[-1] != keys:
            parts.append(list(keys))
        parts[-1].append(name)
    for number, names in enumerate(parts):
        drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
        for name in names:
            justify: Any = "right" if result.schema[name].is_numeric() else "left"
            wraps = name in WRAPPING
            drawn.add_column(
                headings[name],
                justify=justify,
                no_wrap=not wraps,
                overflow="fold",
                min_width=widths[name],
            )
        for row in zip(*(cells[name] for name in names), strict=True):
            drawn.add_row(*row)
        Console(width=max(room, needed(names))).print(*[""] * bool(number), drawn)


def _cell(name: str, value: Any) -> str:
    if isinstance(value, float):
        return format(value, ".2f" if name.startswith("p_") else FORMATS.get(name, ".4f"))
    return "" if value is None else str(value)


def _lines(name: str, value: Any) -> list[str]:
    match value:
        case dict() if name == "histogram":
            most, width = max(value.values()), max(5, *map(len, value))
            return [f"{k:>{width}} {n:>11,} {'#' * round(30 * n / most)}" for k, n in value.items()]
        case list() if name == "members":
            heading = f"{'':<20} weight  RMSE alone  RMSE gain"
            row = "{label:<20} {weight:6.2f} {rmse_alone:11.4f} {rmse_gain:10.4f}"
            return [
                heading,
                *(row.format(label=Model.parse(each["model"]).label, **each) for each in value),
            ]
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
