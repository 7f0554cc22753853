"""Training and lists on 10 million generated ratings or events, with one thread for each worker.

    python benchmarks/workers.py ratings 1 2 4
    python benchmarks/workers.py events 1 2 4

One worker gets the members that several have by default. Memory is the highest worker's peak.
The jobs run in turns of a few seconds, so that a machine's drifting speed slows them all alike.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import polars as pl
import sizes
from processes import STARCAST, Cost, in_turns, measured

import starcast
from starcast.metrics import list_metrics, rmse
from starcast.resources import cores

TURN = 8  # seconds, for one worker
GAIN = 0.7  # n workers are about n to this power times as quick, so all end at about the same time
MEMBERS = "members=bayes,autorec(side=user),cf-nade(side=user)"
IDLE = "import starcast.cli.app, starcast.recommender.api, starcast.ranking.train"


def on_workers(jobs: dict[int, list[object]]) -> list[Cost]:
    """From each number of workers, and their arguments."""
    one_thread = "env", "OMP_NUM_THREADS=1", "POLARS_MAX_THREADS=1"
    torchrun = *one_thread, sys.executable, "-m", "torch.distributed.run", "--standalone"
    commands = {n: [*torchrun, f"--nproc-per-node={n}", *STARCAST[1:], *jobs[n]] for n in jobs}
    return in_turns(*((command, TURN / min(n, cores()) ** GAIN) for n, command in commands.items()))


def ndcg(lists: Path, test: pl.DataFrame) -> float:
    test = test.with_columns(number=pl.col("user").rank("dense") - 1)
    listed = pl.read_parquet(lists).with_columns(pl.col("user", "item").cast(pl.Int64))
    hits = listed.join(test, ["user", "item"])
    n_relevant = np.bincount(test["number"])
    return list_metrics(hits["number"].to_numpy(), hits["rank"].to_numpy(), n_relevant, 10)[
        "ndcg"
    ].mean()


def scores(kind: str, model: Path, lists: Path, test: pl.DataFrame) -> tuple[str, str]:
    """RMSE and NDCG."""
    if kind == "events":
        return "", f"{ndcg(lists, test):.4f}"
    predicted = starcast.load(model).predict(test.drop("rating"))["prediction"]
    error = rmse(predicted.to_numpy(), test["rating"].to_numpy())
    return f"{error:.4f}", f"{ndcg(lists, test.filter(pl.col('rating') >= 4)):.4f}"


def training(kind: str, n: int, data: Path) -> list[object]:
    if kind == "events":
        return ["train", "--threads", 1, "--events", data, "--drop", "rating"]
    return ["train", "--threads", 1, data, *(["--set", MEMBERS] if n == 1 else [])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["ratings", "events"])
    parser.add_argument("workers", nargs="+", type=int)
    parser.add_argument("--size", type=int, default=10**7)
    arguments = parser.parse_args()
    kind, data = arguments.kind, sizes.folder(arguments.size)
    idle = measured(sys.executable, "-c", IDLE).gigabytes
    print(f"Memory is above an idle process's, of {idle:.2f} GB.")
    models = {n: data / f"{kind}-{n}.starcast" for n in arguments.workers}
    lists = {n: data / f"{kind}-{n}-lists" for n in models}
    trainings = on_workers(
        {n: [*training(kind, n, data / "train.csv"), "-o", models[n]] for n in models}
    )
    *others, last = models
    # Lists are timed on one model, since two trainings may keep different scorers.
    listings = on_workers({n: ["recommend", models[last], "--all", "-o", lists[n]] for n in models})
    on_workers({n: ["recommend", models[n], "--all", "-o", lists[n]] for n in others})
    for n, trained, listed in zip(models, trainings, listings, strict=True):
        times = f"{trained.seconds:.0f} s", f"{listed.seconds:.1f} s"
        memory = f"{trained.gigabytes - idle:.2f} GB"
        quality = scores(kind, models[n], lists[n], pl.read_csv(data / "test.csv"))
        print("|", " | ".join([kind, str(n), *times, memory, *quality]), "|")


if __name__ == "__main__":
    main()
