"""Lists from events alone, beside sequential rules and popularity.

Each folder has train.csv, test.csv and, where events have times, at.csv:

    python benchmarks/events.py ml-1m beauty sports retail
    python benchmarks/events.py gowalla -k 20
"""

import argparse
import time
from pathlib import Path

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


def ndcg(folder: Path, k: int, **options: str) -> str:
    started = time.perf_counter()
    recommender = starcast.train(events=folder / "train.csv", **options)
    seconds = time.perf_counter() - started
    test = pl.read_csv(folder / "test.csv", infer_schema=False).unique(["user", "item"])
    test = test.with_columns(number=pl.col("user").rank("dense") - 1)
    at = folder / "at.csv" if (folder / "at.csv").exists() else "now"
    hits = recommender.recommend(test["user"], k, at=at).join(test, ["user", "item"])
    ranks, n_relevant = hits["rank"].to_numpy(), np.bincount(test["number"])
    gains = list_metrics(hits["number"].to_numpy(), ranks, n_relevant, k)["ndcg"]
    return f"{gains.mean():.4f}, {seconds:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("-k", type=int, default=10)
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--rivals-only", action="store_true")
    arguments = parser.parse_args()
    for folder in arguments.folders:
        rankers = ["popular"] if arguments.rivals_only else ["hybrid", "popular"]
        if {"timestamp", "position"} & set(pl.read_csv(folder / "train.csv", n_rows=1).columns):
            tried = starcast.evaluate(events=folder / "train.csv", ranker=RULES)
            rankers.append(RULES[tried["ndcg"].arg_max()])
        for ranker in rankers:
            found = ndcg(folder, arguments.k, ranker=ranker, effort=arguments.effort)
            print(f"| {folder.name} | {ranker} | {found} |", flush=True)


if __name__ == "__main__":
    main()
