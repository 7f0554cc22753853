"""The demo: the whole job on the generated sample, with no network."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from starcast.errors import StarcastError
from starcast.evaluation.evaluate import evaluate
from starcast.io.datasets import sample
from starcast.io.files import FilePath, as_path, make_folder
from starcast.io.writers import write_table
from starcast.recommender.api import train
from starcast.recommender.recommender import Recommender
from starcast.resources import prepare_threads
from starcast.training.run import Progress

# Two people whom the model has never seen: the stars that they give to three films of a genre.
VISITORS = {"a space fan": {"Space": 5, "Romance": 1}, "a parent": {"Cartoon": 5, "Horror": 1}}


@dataclass(frozen=True)
class Demo:
    errors: pl.DataFrame
    history: pl.DataFrame  # what the visitors rated
    recommendations: pl.DataFrame
    recommender: Recommender


def demo(
    output: FilePath | None = None,
    *,
    events: bool = False,
    seed: int = 0,
    progress: Callable[[str, Progress], None] | None = None,
) -> Demo:
    """Train on a generated sample, measure the error, and recommend to two new people.

    Args:
        output: A folder for `ratings.csv`, `events.csv`, `films.csv` and `history.csv`.
        events: Learn from the sample's plays alone. `errors` then has the list metrics.
        seed: Of the sample and of training.
        progress: As for `evaluate`.
    """
    prepare_threads()
    ratings, films = sample.ratings(seed), sample.films()
    tastes = pl.DataFrame(
        [(name, *taste) for name, tastes in VISITORS.items() for taste in tastes.items()],
        ["user", "genre", "rating"],
        orient="row",
    )
    watched = films.filter(pl.int_range(pl.len()).over("genre").is_in([0, 13, 26]))
    history = tastes.join(watched, "genre", maintain_order="left_right")
    history = history.select("user", "item", "rating", "title", "genre")
    if output is not None:
        tables = {"ratings.csv": ratings, "films.csv": films, "history.csv": history}
        tables["events.csv"] = sample.events(seed)
        _write(as_path(output), tables)

    on_everything = partial(progress, "on all the data") if progress else None
    if events:
        plays, history = sample.events(seed), history.filter(pl.col("rating") == 5).drop("rating")
        errors = evaluate(events=plays, ranker=["hybrid", "popular"], seed=seed, progress=progress)
        recommender = train(events=plays, items=films, seed=seed, progress=on_everything)
    else:
        errors = evaluate(ratings, lists=False, seed=seed, progress=progress)
        recommender = train(ratings, items=films, seed=seed, progress=on_everything)
    lists = recommender.recommend(list(VISITORS), 5, history=history)
    lists = lists.join(films.select("item", "genre"), "item", maintain_order="left")
    return Demo(errors, history, lists, recommender)


def _write(folder: Path, tables: dict[str, pl.DataFrame]) -> None:
    for name in tables:
        if (folder / name).exists():  # a real ratings.csv must never give way to the sample
            raise StarcastError(f"{folder / name} exists already. Choose another folder.")
    make_folder(folder)
    for name, table in tables.items():
        write_table(table, folder / name)
