"""Lists from events alone, beside sequential rules and popularity.

Each folder has train.csv, test.csv and, where events have times, at.csv. With a new.txt, only
its items are listed.

    python benchmarks/events.py ml-1m beauty sports retail
    python benchmarks/events.py gowalla -k 20
"""

import argparse
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import starcast
from starcast.metrics import list_metrics

# Of these, the best on each user's last training basket stands for sequential rules.
RULES = [
    f"transitions window={window} depths={depths}"
    for window in (4, 16)
    for depths in ("0.6,2", "3,15")
]


class Result(NamedTuple):
    ndcg: float
    seconds: float  # of training
    core_seconds: float


def measure(folder: Path, k: int, **options: Any) -> Result:
    started, cpu_before = time.perf_counter(), time.process_time()
    recommender = starcast.train(events=folder / "train.csv", **options)
    seconds = time.perf_counter() - started, time.process_time() - cpu_before
    test = pl.read_csv(folder / "test.csv", infer_schema=False).unique(["user", "item"])
    test = test.with_columns(number=pl.col("user").rank("dense") - 1)
    at = folder / "at.csv" if (folder / "at.csv").exists() else "now"
    only = folder / "new.txt" if (folder / "new.txt").exists() else None
    hits = recommender.recommend(test["user"], k, at=at, only=only).join(test, ["user", "item"])
    ranks, n_relevant = hits["rank"].to_numpy(), np.bincount(test["number"])
    gains = list_metrics(hits["number"].to_numpy(), ranks, n_relevant, k)["ndcg"]
    return Result(float(gains.mean()), *seconds)


def best_rules(folder: Path) -> str:
    return RULES[starcast.evaluate(events=folder / "train.csv", ranker=RULES)["ndcg"].arg_max()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("-k", type=int, default=10)
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--items", action="store_true", help="train with each items.csv")
    parser.add_argument("--rivals-only", action="store_true")
    arguments = parser.parse_args()
    for folder in arguments.folders:
        rankers = ["popular"] if arguments.rivals_only else ["hybrid", "popular"]
        if {"timestamp", "position"} & set(pl.read_csv(folder / "train.csv", n_rows=1).columns):
            rankers.append(best_rules(folder))
        items = folder / "items.csv" if arguments.items else None
        for ranker in rankers:
            found = measure(
                folder, arguments.k, ranker=ranker, effort=arguments.effort, items=items
            )
            print(
                f"| {folder.name} | {ranker} | {found.ndcg:.4f} | {found.seconds:.0f} s |",
                flush=True,
            )


if __name__ == "__main__":
    main()
