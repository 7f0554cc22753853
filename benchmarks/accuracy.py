"""Test errors: of each model and peer, and for users who arrive through a history."""

from pathlib import Path

import peers
import polars as pl

import starcast
from starcast.metrics import rmse

NETWORKS = ["autorec", "cf-nade", "cf-nsvade"]
SIDES = [f"{name}{side}" for name in NETWORKS for side in ("", " side=user")]
DEEP = ["autorec hidden=500,250,500", "cf-nade hidden=192,192", "cf-nade side=user hidden=192,192"]
BASELINES = ["rbm", "nmf", "bias"]


def errors(files: list[Path]) -> list[dict[str, str]]:
    models = [*SIDES, *DEEP, "cf-nsvade loss=svr", *BASELINES, peers.tuned_svd(), peers.knn()]
    rows: dict[str, dict[str, str]] = {}
    for file in files:
        for model, error in starcast.evaluate(file, models).select("model", "rmse").rows():
            label = model if model.startswith("Surprise") else f"`{model}`"
            rows.setdefault(model, {"": label})[file.parent.name] = f"{error:.4f}"
    return list(rows.values())


def distributions(files: list[Path]) -> list[dict[str, str]]:
    measures = {"median_mae": ".4f", "log_loss": ".4f", "coverage": ".1%", "calibration": ".4f"}
    table = starcast.evaluate(files[0], [*NETWORKS, "cf-nsvade loss=svr", *BASELINES])
    return [
        {"": f"`{row['model']}`"}
        | {f"`{name}`": format(row[name], form) for name, form in measures.items()}
        | {"fit": f"{row['fit_seconds']:.1f} s"}
        for row in table.to_dicts()
    ]


def histories(files: list[Path]) -> list[dict[str, str]]:
    training, test = starcast.split(files[0])
    users = training["user"].unique().sort().sample(fraction=0.1, seed=0)
    is_new = pl.col("user").is_in(users.implode())
    history = training.filter(is_new).sample(fraction=1, shuffle=True, seed=0)
    test = test.filter(is_new)

    def error(recommender: starcast.Recommender, history: pl.DataFrame | None = None) -> str:
        predicted = recommender.predict(test, history=history)["prediction"]
        return f"{rmse(predicted.to_numpy(), test['rating'].to_numpy()):.4f}"

    rows = []
    for model in [*SIDES, "bias"]:
        without = starcast.train(training.filter(~is_new), model)
        row = {"": f"`{model}`", "trained in": error(starcast.train(training, model))}
        row["whole history"] = error(without, history)
        for length in (5, 3, 1):
            row[f"{length} of their ratings"] = error(
                without, history.group_by("user").head(length)
            )
        rows.append(row)
    return rows
