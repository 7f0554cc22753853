"""What one model made of one test part, and the table of them all."""

from dataclasses import dataclass

import polars as pl

from starcast.data.arrays import Floats, Indices
from starcast.data.distributions import Distributions
from starcast.data.interactions import Interactions
from starcast.evaluation.lists import OF_LISTS, Marks
from starcast.metrics import distribution_errors, mae, rmse
from starcast.training.run import Progress

OF_DISTRIBUTIONS = ("median_mae", "log_loss", "coverage", "calibration")


@dataclass(frozen=True)
class Outcome:
    name: str
    test: Interactions
    predictions: Floats
    distributions: Distributions | None
    unknown: int
    support: tuple[Indices, Indices]  # the training ratings of each test rating's user and item
    seconds: tuple[float, float]  # to fit and to predict
    curve: list[Progress]
    lists: Marks | None
    baseline: Marks | None

    def row(self) -> dict[str, float | None]:
        actual = self.test.ratings.values
        row = {"rmse": rmse(self.predictions, actual), "mae": mae(self.predictions, actual)}
        shaped = distribution_errors(self.distributions, actual) if self.distributions else {}
        listed: dict[str, float | None] = {}
        if self.baseline:
            listed = dict.fromkeys(OF_LISTS) | (self.lists.means() if self.lists else {})
            listed |= {f"popular_{name}": x for name, x in self.baseline.means().items()}
        times = dict(zip(("fit_seconds", "predict_seconds"), self.seconds, strict=True))
        return row | dict.fromkeys(OF_DISTRIBUTIONS) | shaped | listed | times


def summary(outcomes: list[list[Outcome]]) -> pl.DataFrame:
    """A row for each model, from its folds."""
    rows = []
    for folds in outcomes:
        table = pl.DataFrame([each.row() for each in folds]).cast(pl.Float64)
        spreads = [pl.col("rmse", "mae").std().name.suffix("_sd")] if len(folds) > 1 else []
        rows.append(
            table.select(
                pl.lit(folds[0].name).alias("model"),
                pl.mean("rmse", "mae"),
                *spreads,
                pl.exclude("rmse", "mae").mean(),
                test_ratings=pl.lit(sum(len(each.predictions) for each in folds), pl.Int64),
                unknown=pl.lit(sum(each.unknown for each in folds), pl.Int64),
            )
        )
    return pl.concat(rows).with_columns(pl.col("^.*_seconds$").round(3))
