"""Test errors: of each model and peer, and for users who arrive through a history."""

from pathlib import Path

import peers
import polars as pl

import starcast
from starcast.metrics import rmse

SIDES = ["autorec", "autorec side=user"]


def errors(files: list[Path]) -> list[dict[str, str]]:
    models = [*SIDES, "autorec hidden=500,250,500", "bias", peers.tuned_svd(), peers.knn()]
    rows: dict[str, dict[str, str]] = {}
    for file in files:
        for model, error in starcast.evaluate(file, models).select("model", "rmse").rows():
            label = model if model.startswith("Surprise") else f"`{model}`"
            rows.setdefault(model, {"": label})[file.parent.name] = f"{error:.4f}"
    return list(rows.values())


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
