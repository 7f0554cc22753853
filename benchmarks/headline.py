"""The README's errors and times: three rounds, each with its own split, of every model in turn."""

from pathlib import Path

import polars as pl
from rivals import PEERS, label

import starcast

SEEDS = 0, 1, 2
# Each model, and whether it is given the timestamps.
MODELS = [
    ("blend", True),
    ("blend", False),
    ("bayes", True),
    ("myFM", True),
    ("SMURFF with features, rank 32", False),
    ("Surprise SVD", False),
]


def headline(files: list[Path]) -> list[dict[str, str]]:
    starcast.evaluate(files[0], "blend effort=quick", lists=False)  # to warm up
    runs = [measure(files[0], name, is_timed, seed) for seed in SEEDS for name, is_timed in MODELS]
    summary = (
        pl.DataFrame(runs)
        .group_by("name", "is_timed", maintain_order=True)
        .agg(pl.mean("rmse"), pl.median("seconds"), spread=pl.std("rmse"))
    )
    return [
        {
            "": label(row["name"]),
            "timestamps": "yes" if row["is_timed"] else "no",
            "RMSE": f"{row['rmse']:.4f} ± {row['spread']:.4f}",
            "fit and predict": f"{row['seconds']:.0f} s",
        }
        for row in summary.to_dicts()
    ]


def measure(file: Path, name: str, is_timed: bool, seed: int) -> dict[str, object]:
    training, test = starcast.split(file, seed=seed)
    if not is_timed:
        training, test = training.drop("timestamp"), test.drop("timestamp")
    model = PEERS.get(name, lambda: name)()
    (row,) = starcast.evaluate(training, [model], test=test, lists=False, seed=seed).to_dicts()
    seconds = row["fit_seconds"] + row["predict_seconds"]
    return {"name": name, "is_timed": is_timed, "rmse": row["rmse"], "seconds": seconds}
