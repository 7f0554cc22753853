"""Time and memory by size, on generated ratings; and workers and tuning, on real ones."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import sizes
from limits import seconds
from processes import SMURFF_PYTHON, STARCAST, duration, measured

import starcast
from starcast.io.readers import read_ratings
from starcast.metrics import rmse
from starcast.models import MODELS

HERE = Path(__file__).parent
QUICK = "bayes rank=14 components=0 sweeps=3"
# Prints each progress report with its time. The arguments are the ratings, the model and a file.
CLOCKED = """
import json, sys, time
import starcast
from starcast.recommender import memory
reports = []
trained = starcast.train(*sys.argv[1:3], progress=lambda p: reports.append((p.part, time.time())))
need = memory.needed(trained.trained.model, trained.trained.ratings)
if sys.argv[3:]:
    trained.save(sys.argv[3])
print(json.dumps([reports, need]))
"""


def whole(_: list[Path]) -> list[dict[str, str]]:
    return [whole_run(size, model) for size in sizes.SIZES for model in ("bayes", "blend")]


def whole_run(size: int, model: str) -> dict[str, str]:
    data = sizes.folder(size)
    with TemporaryDirectory() as folder:
        file, lists = Path(folder, "m.starcast"), Path(folder, "lists.csv")
        training = measured(*STARCAST, "train", data / "train.csv", "--model", model, "-o", file)
        listing = measured(*STARCAST, "recommend", file, "--all", "-o", lists)
        return {
            "ratings": sizes.name(size),
            "model": f"`{model}`",
            "`train`": duration(training.seconds),
            "`recommend --all`": duration(listing.seconds),
        } | _gap(file, data)


def untimed(_: list[Path]) -> list[dict[str, str]]:
    data = sizes.folder(sizes.SIZES[-1], timestamps=False)
    with TemporaryDirectory() as folder:
        file = Path(folder, "m.starcast")
        measured(*STARCAST, "train", data / "train.csv", "--model", "bayes", "-o", file)
        return [_gap(file, data)]


def _gap(model: Path, data: Path) -> dict[str, str]:
    (error, bias), lowest = _errors(model, data / "test.csv"), float((data / "lowest").read_text())
    errors = {"RMSE": error, "`bias`": bias, "lowest": lowest}
    closed = {"gap closed": f"{(bias - error) / (bias - lowest):.1%}"}
    return {name: f"{value:.4f}" for name, value in errors.items()} | closed


def passes(_: list[Path]) -> list[dict[str, str]]:
    """Defaults, but for fewer passes. A blend's pass is one of each member."""
    return [passes_of(name) for name in MODELS]


def passes_of(name: str) -> dict[str, str]:
    row, costs = {"": f"`{name}`"}, []
    short = {"bayes": "sweeps=6", "bias": "", "blend": "effort=normal"}.get(name, "epochs=8")
    for size in sizes.SIZES[:2]:
        data = sizes.folder(size) / "train.csv"
        cost = measured(sys.executable, "-c", CLOCKED, data, f"{name} {short}")
        reports, need = json.loads(cost.output)
        table = pl.DataFrame(reports, ["part", "time"], orient="row")
        each = table.group_by("part").agg(pl.col("time").diff().median())["time"].sum()
        each = each or _bias_seconds(size)
        row[sizes.name(size)] = f"{each:.3g} s, {cost.gigabytes:.2f} GB ({need / 1e9:.2f})"
        costs.append((each, cost.gigabytes))
    (time, memory), (more_time, more_memory) = costs
    return row | {"time": f"× {more_time / time:.1f}", "memory": f"× {more_memory / memory:.1f}"}


def _bias_seconds(size: int) -> float:
    ratings = sizes.ratings(size)
    return seconds(lambda: starcast.Bias().fit(ratings))


def smurff(_: list[Path]) -> list[dict[str, str]]:
    train, test = (sizes.folder(10**7) / name for name in ("train.csv", "test.csv"))
    peer = measured(SMURFF_PYTHON, HERE / "plain_smurff.py", train, test)
    rows = [("SMURFF, rank 16, 20 + 40 sweeps", float(peer.output), peer, 0.0)]
    with TemporaryDirectory() as folder:
        for model in (QUICK, "bayes"):
            cost = measured(sys.executable, "-c", CLOCKED, train, model, file := Path(folder, "m"))
            *_, (_, fitted), (_, ranked) = json.loads(cost.output)[0]
            rows.append((f"`{model}`", _errors(file, test)[0], cost, ranked - fitted))
    return [
        {
            "": name,
            "RMSE": f"{error:.4f}",
            "all of it": str(cost),
            "share of SMURFF's time": f"{cost.seconds / peer.seconds:.2f}",
            "without the ranker": f"{(cost.seconds - ranking) / peer.seconds:.2f}",
        }
        for name, error, cost, ranking in rows
    ]


def tuning(files: list[Path]) -> list[dict[str, str]]:
    return [tuning_on(file) for file in files[1:3]]


def tuning_on(file: Path) -> dict[str, str]:
    train, test = starcast.split(file)
    tuned = starcast.tune(train, "autorec", minutes=10, threads=1)
    before, after = (
        starcast.evaluate(train, model, test=test, lists=False)["rmse"][0]
        for model in ("autorec", tuned.model)
    )
    return {
        "": file.parent.name,
        "trials": f"{len(tuned.trials)}, {tuned.trials['pruned'].sum()} pruned",
        "before": f"{before:.4f}",
        "after": f"{after:.4f}",
        "settings": f"`{tuned.model}`",
    }


def _errors(model: Path, file: Path) -> tuple[float, float]:
    """The model's RMSE, and that of `bias`, which is its fallback."""
    recommender, test = starcast.load(model), read_ratings(file)
    actual, trained = test.ratings, recommender.trained
    predicted = recommender.predict(test.table().drop("rating"))["prediction"].to_numpy()
    plain = (
        trained.fallback.with_cold_start()
        .predict(*test.pairs_in(trained.users, trained.items))
        .means
    )
    return rmse(predicted, actual.values), rmse(actual.scale.clip(plain), actual.values)
