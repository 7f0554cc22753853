"""What one model and ranker scored on one fold, and the table of them all."""

from dataclasses import dataclass

import polars as pl

from starcast.data.arrays import Floats, Indices
from starcast.data.distributions import Distributions
from starcast.data.interactions import Interactions
from starcast.evaluation.lists import LIST_METRICS, ListMetrics
from starcast.metrics import distribution_errors, mae, rmse
from starcast.training.run import Progress

DISTRIBUTION_METRICS = ("median_mae", "log_loss", "coverage", "calibration")


@dataclass(frozen=True)
class Result:
    model: str
    test: Interactions
    predictions: Floats
    distributions: Distributions | None
    unknown: int  # test ratings of a cold-start user or item
    support: tuple[Indices, Indices]  # the training ratings of each test rating's user and item
    seconds: dict[str, float]  # to fit and to predict
    curve: list[Progress]
    ranker: str | None = None  # where one was named
    lists: ListMetrics | None = None
    baseline: ListMetrics | None = None

    @property
    def name(self) -> str:
        return f"{self.model} with {self.ranker}" if self.ranker else self.model

    def row(self) -> dict[str, float | None]:
        actual = self.test.ratings.values
        row: dict[str, float | None] = {}
        row |= {"rmse": rmse(self.predictions, actual), "mae": mae(self.predictions, actual)}
        row |= dict.fromkeys(DISTRIBUTION_METRICS)
        if self.distributions:
            row |= distribution_errors(self.distributions, actual)
        if self.baseline:
            row |= self.lists.means() if self.lists else dict.fromkeys(LIST_METRICS)
            row |= {f"popular_{name}": mean for name, mean in self.baseline.means().items()}
        return row | self.seconds


def summary(results: list[list[Result]]) -> pl.DataFrame:
    """A row for each model and ranker, from its folds."""
    rows = []
    for folds in results:
        table = pl.DataFrame([fold.row() for fold in folds]).cast(pl.Float64)
        rows.append(
            table.select(
                pl.lit(folds[0].model).alias("model"),
                *([pl.lit(folds[0].ranker).alias("ranker")] if folds[0].ranker else []),
                pl.mean("rmse", "mae"),
                *([pl.col("rmse", "mae").std().name.suffix("_sd")] if len(folds) > 1 else []),
                pl.exclude("rmse", "mae").mean(),
                test_ratings=pl.lit(sum(len(fold.predictions) for fold in folds), pl.Int64),
                unknown=pl.lit(sum(fold.unknown for fold in folds), pl.Int64),
            )
        )
    return pl.concat(rows).with_columns(pl.col("^.*_seconds$").round(3))
