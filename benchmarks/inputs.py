"""What attributes, events and updates gain. MovieLens's other files lie beside its ratings."""

import time
from pathlib import Path

import polars as pl
from accuracy import error

import starcast


def inputs(files: list[Path]) -> list[dict[str, str]]:
    training, test = starcast.split(files[0])
    items, users = (files[0].with_name(name) for name in ("movies.dat", "users.dat"))
    is_new = pl.col("item").is_in(
        training["item"].unique().sort().sample(fraction=0.1, seed=0).implode()
    )
    shuffled, half = training.sample(fraction=1, shuffle=True, seed=0), len(training) // 2
    cases = {
        "attributes": (training, test, {"items": items, "users": users}),
        "new items": (training.filter(~is_new), test.filter(is_new), {"items": items}),
        "events": (shuffled[:half], test, {"events": shuffled[half:].drop("rating")}),
    }
    return [
        {"": f"`{model}`"}
        | {
            name: " → ".join(
                error(starcast.train(ratings, model, **given), asked) for given in ({}, extras)
            )
            for name, (ratings, asked, extras) in cases.items()
        }
        for model in ("blend", "cf-nsvade")
    ]


def updates(files: list[Path]) -> list[dict[str, str]]:
    training, test = starcast.split(files[0])
    training, cut = training.sort("timestamp", maintain_order=True), int(0.95 * len(training))
    gave = pl.col("user").is_in(training[cut:]["user"].implode())
    old, rows = starcast.train(training[:cut]), []
    for name, make in {
        "the old model": lambda: old,
        "`update`": lambda: old.update(training[cut:]),
        "`train` on everything": lambda: starcast.train(training),
    }.items():
        started, recommender = time.perf_counter(), make()
        seconds = "" if recommender is old else f"{time.perf_counter() - started:.1f} s"
        errors = {"those users": test.filter(gave), "the others": test.filter(~gave)}
        rows.append(
            {"": name}
            | {who: error(recommender, t) for who, t in errors.items()}
            | {"time": seconds}
        )
    return rows
