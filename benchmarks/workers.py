"""Training and lists on 10 million generated ratings or events, with one thread for each worker.

    python benchmarks/workers.py ratings 1 2 4
    python benchmarks/workers.py events 1 2 4

One worker gets the members that several have by default. Memory is the highest worker's peak.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import sizes
from processes import STARCAST, Cost, measured

import starcast
from starcast.metrics import list_metrics, rmse

MEMBERS = "members=bayes,autorec(side=user),cf-nade(side=user)"
IDLE = "import starcast.cli.app, starcast.recommender.api, starcast.ranking.train"


def on_workers(n: int, *arguments: object) -> Cost:
    torchrun = sys.executable, "-m", "torch.distributed.run", "--standalone"
    launcher = *torchrun, f"--nproc-per-node={n}", *STARCAST[1:]
    return measured("env", "OMP_NUM_THREADS=1", "POLARS_MAX_THREADS=1", *launcher, *arguments)


def ndcg(lists: Path, test: pl.DataFrame) -> float:
    test = test.with_columns(number=pl.col("user").rank("dense") - 1)
    listed = pl.read_parquet(lists).with_columns(pl.col("user", "item").cast(pl.Int64))
    hits = listed.join(test, ["user", "item"])
    n_relevant = np.bincount(test["number"])
    return list_metrics(hits["number"].to_numpy(), hits["rank"].to_numpy(), n_relevant, 10)[
        "ndcg"
    ].mean()


def row(kind: str, n: int, data: Path, folder: Path, idle: float) -> list[str]:
    model, lists, test = folder / "model", folder / "lists", pl.read_csv(data / "test.csv")
    if kind == "events":
        job = ["--events", data / "train.csv", "--drop", "rating"]
    else:
        job = [data / "train.csv", *(["--set", MEMBERS] if n == 1 else [])]
    training = on_workers(n, "train", *job, "--threads", 1, "-o", model)
    listing = on_workers(n, "recommend", model, "--all", "-o", lists)
    error = ""
    if kind == "ratings":
        predicted = starcast.load(model).predict(test.drop("rating"))["prediction"]
        error = f"{rmse(predicted.to_numpy(), test['rating'].to_numpy()):.4f}"
        test = test.filter(pl.col("rating") >= 4)
    times = [f"{cost.seconds:.0f} s" for cost in (training, listing)]
    memory = f"{training.gigabytes - idle:.2f} GB"
    return [kind, str(n), *times, memory, error, f"{ndcg(lists, test):.4f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["ratings", "events"])
    parser.add_argument("workers", nargs="+", type=int)
    parser.add_argument("--size", type=int, default=10**7)
    arguments = parser.parse_args()
    data = sizes.folder(arguments.size)
    idle = measured(sys.executable, "-c", IDLE).gigabytes
    print(f"Memory is above an idle process's, of {idle:.2f} GB.")
    for n in arguments.workers:
        with TemporaryDirectory() as folder:
            print(
                "|", " | ".join(row(arguments.kind, n, data, Path(folder), idle)), "|", flush=True
            )


if __name__ == "__main__":
    main()
