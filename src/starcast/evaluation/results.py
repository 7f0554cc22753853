"""What one model and ranker scored on one fold, and the table of them all."""

from dataclasses import dataclass, field

import numpy as np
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
    model: str  # empty for a log of events alone, as is all that is about ratings
    test: Interactions
    predictions: Floats = field(default_factory=lambda: np.zeros(0))
    distributions: Distributions | None = None
    unknown: int = 0  # test ratings of a cold-start user or item
    support: tuple[Indices, ...] = ()  # the training ratings of each test rating's user and item
    seconds: dict[str, float] = field(default_factory=dict)  # to fit and to predict
    curve: list[Progress] = field(default_factory=list)
    ranker: str | None = None  # where it has lists
    lists: ListMetrics | None = None
    baseline: ListMetrics | None = None

    @property
    def name(self) -> str:
        return " with ".join(filter(None, (self.model, self.ranker)))

    def row(self) -> dict[str, float | None]:
        actual = self.test.ratings.values
        row: dict[str, float | None] = {}
        if self.model:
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
        first, columns = folds[0], []
        if first.model:
            columns += [pl.lit(first.model).alias("model")]
        if first.baseline:
            columns += [pl.lit(first.ranker, pl.String).alias("ranker")]
        main = ["rmse", "mae"] if first.model else ["ndcg"]
        columns += [pl.mean(*main)]
        if len(folds) > 1:
            columns += [pl.col(main).std().name.suffix("_sd")]
        columns += [pl.exclude(main).mean()]
        counts = {}
        if first.model:
            counts["test_ratings"] = sum(len(fold.predictions) for fold in folds)
            counts["unknown"] = sum(fold.unknown for fold in folds)
        if first.baseline:
            counts["users_scored"] = sum(
                len(fold.baseline.users) for fold in folds if fold.baseline
            )
        rows.append(
            table.select(*columns, **{name: pl.lit(n, pl.Int64) for name, n in counts.items()})
        )
    return pl.concat(rows).with_columns(pl.col("^.*_seconds$").round(3))
