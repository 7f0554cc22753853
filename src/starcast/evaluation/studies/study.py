"""What a study is, and the summaries that studies share.

Results have a row for each arm, data set and seed, or for each epoch of those.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import polars as pl

from starcast.data.ratings import Ratings
from starcast.evaluation.page import Chart, Section


@dataclass(frozen=True)
class Arm:
    """One configuration of an experiment. Its model's `l2` is left for the trial to choose."""

    experiment: str
    series: str
    model: str
    x: float | None = None
    on_all_data: bool = False  # or on the first data set alone
    by_epoch: bool = False  # scored after each epoch, which is then its x

    def __str__(self) -> str:
        at = "" if self.x is None else f" {self.x:g}"
        return f"{self.series}, {self.experiment.lower()}{at}"


@dataclass(frozen=True)
class Study:
    title: str
    method: str
    metric: Literal["rmse", "mae"]
    validation_share: float  # of the training ratings
    arms: Callable[[Ratings, bool], list[Arm]]  # for some ratings, and whether to be quick
    # From the results: the table that sums them up, and the report's sections.
    findings: Callable[[pl.DataFrame], tuple[pl.DataFrame, list[Section]]]


def over_seeds(results: pl.DataFrame, metric: str) -> pl.DataFrame:
    """The mean `y` and standard deviation `spread` of each point, and the two as `text`."""
    groups = results.group_by("experiment", "data", "series", "x", maintain_order=True)
    points = groups.agg(y=pl.mean(metric), spread=pl.std(metric))
    pairs = points.select("y", "spread").rows()
    texts = [f"{y:.4f}" + ("" if spread is None else f" ± {spread:.4f}") for y, spread in pairs]
    return points.with_columns(text=pl.Series(texts))


def curves(
    points: pl.DataFrame, title: str, text: str, labels: tuple[str, str], logarithmic: bool = False
) -> Section:
    """A chart of `over_seeds`, and its figures."""
    table = points.pivot("series", index="x", values="text")
    table = table.with_columns(x=pl.Series([f"{x:g}" for x in table["x"]])).rename({"x": labels[0]})
    return Section(title, text, table, Chart(points, *labels, logarithmic))
