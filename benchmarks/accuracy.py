"""Test errors: of each model and peer, and for users who arrive through a history."""

from pathlib import Path

import polars as pl
from rivals import TUNED, label, measure

import starcast
from starcast.data.distributions import Distributions
from starcast.metrics import distribution_errors, rmse

BEST = ["blend", "blend effort=quick", "bayes"]
NETWORKS = ["autorec", "cf-nade", "cf-nsvade"]
VARIANTS = [
    *(f"{name} side=user" for name in NETWORKS),
    "autorec hidden=500,250,500",
    "cf-nade hidden=192,192",
    "cf-nade side=user hidden=192,192",
    "cf-nsvade loss=svr",
]
BASELINES = ["rbm", "nmf", "bias"]


def error(
    recommender: starcast.Recommender, test: pl.DataFrame, history: pl.DataFrame | None = None
) -> str:
    predicted = recommender.predict(test, history=history)["prediction"]
    return f"{rmse(predicted.to_numpy(), test['rating'].to_numpy()):.4f}"


def errors(files: list[Path]) -> list[dict[str, str]]:
    ours = [*BEST, *NETWORKS, *BASELINES]
    theirs = "myFM", "SMURFF with features, rank 32", *TUNED, "Surprise KNNBaseline"
    return [
        {"": label(name)} | {file.parent.name: f"{measure(file, name)[0]:.4f}" for file in files}
        for name in [*ours, *theirs]
    ]


def variants(files: list[Path]) -> list[dict[str, str]]:
    return [{"": label(name), "RMSE": f"{measure(files[0], name)[0]:.4f}"} for name in VARIANTS]


def distributions(files: list[Path]) -> list[dict[str, str]]:
    measures = {"median_mae": ".4f", "log_loss": ".4f", "coverage": ".1%", "calibration": ".4f"}
    table = starcast.evaluate(
        files[0], ["blend", "bayes", *NETWORKS, "cf-nsvade loss=svr", *BASELINES]
    )
    return [
        {"": f"`{row['model']}`"}
        | {f"`{name}`": format(row[name], form) for name, form in measures.items()}
        for row in table.to_dicts()
    ]


def futures(files: list[Path]) -> list[dict[str, str]]:
    """The default model, trained and asked with and without timestamps."""
    rows = []
    for kind in ("random", "latest", "after"):
        training, test = starcast.split(files[0], split=kind)
        test = test.filter(pl.col("user").is_in(training["user"].implode()))
        aware, unaware = starcast.train(training), starcast.train(training.drop("timestamp"))
        row = {"": f"`--split {kind}`"}
        for name, recommender, pairs in (
            ("asked with times", aware, test),
            ("asked without", aware, test.drop("timestamp")),
            ("trained without", unaware, test),
        ):
            answers, actual = (
                recommender.predict(pairs, probabilities=True),
                test["rating"].to_numpy(),
            )
            chances = Distributions(
                recommender.trained.levels, answers.select("^p_.*$").to_numpy().T
            )
            calibration = distribution_errors(chances, actual)["calibration"]
            row[name] = f"{rmse(answers['prediction'].to_numpy(), actual):.4f} ({calibration:.3f})"
        rows.append(row)
    return rows


def histories(files: list[Path]) -> list[dict[str, str]]:
    training, test = starcast.split(files[0])
    users = training["user"].unique().sort().sample(fraction=0.1, seed=0)
    is_new = pl.col("user").is_in(users.implode())
    history = training.filter(is_new).sample(fraction=1, shuffle=True, seed=0)
    test = test.filter(is_new)

    rows = []
    for model in ["blend", "bayes", *NETWORKS, "bias"]:
        without = starcast.train(training.filter(~is_new), model)
        row = {"": f"`{model}`", "trained in": error(starcast.train(training, model), test)}
        row["whole history"] = error(without, test, history)
        for length in (5, 3, 1):
            row[f"{length} of their ratings"] = error(
                without, test, history.group_by("user").head(length)
            )
        rows.append(row)
    return rows
