"""What a study is, and the summaries that studies share.

Results have a row for each arm, data set and seed, or for each epoch of those.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from starcast.data.ratings import Ratings
from starcast.evaluation.page import Chart, Section
from starcast.metrics import mean_interval

GAPS = "A gap is the first error less the second, averaged over the seeds, with its 95% t interval."


@dataclass(frozen=True)
class Arm:
    """One configuration of an experiment. The trial tunes its model's `l2`, C and ε."""

    experiment: str
    series: str
    model: str
    x: float | None = None
    on_all_data: bool = False  # or on the first data set alone
    by_epoch: bool = False  # scored after each epoch, which is then its x
    tuned_on: str | None = None  # another arm's model, whose tuning carries over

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
    # From the results: the table that sums them up, and the report's sections, the winner first.
    findings: Callable[[pl.DataFrame], tuple[pl.DataFrame, list[Section]]]


@dataclass(frozen=True)
class Gap:
    """One error less another, for each seed."""

    by_seed: pl.Series

    def interval(self) -> tuple[float, float]:
        """The mean, and half of its 95% t interval."""
        return mean_interval(self.by_seed.to_numpy(), np.ones(len(self.by_seed)))

    def __str__(self) -> str:
        mean, half = self.interval()
        return f"{mean:+.4f}" + (f" ± {half:.4f}" if np.isfinite(half) else " (one seed)")


def errors(results: pl.DataFrame, metric: str, **point: object) -> pl.Series:
    """One point's error for each seed."""
    return results.filter(**point).sort("seed")[metric]


def winners(results: pl.DataFrame, metric: str) -> Section:
    """For each data set, the series with the lowest error, and its lead over the next."""
    sentences = []
    for (data,), points in over_seeds(results, metric).group_by("data", maintain_order=True):
        (best, error), (second, _) = points.sort("y").select("series", "y").rows()[:2]
        ahead, behind = (errors(results, metric, data=data, series=s) for s in (best, second))
        mean, half = (gap := Gap(ahead - behind)).interval()
        doubt = ", which is within noise" if np.isfinite(half) and mean + half >= 0 else ""
        sentences.append(
            f"On {data}, the lowest test {metric.upper()} is {error:.4f}, by {best}. Its gap to "
            f"the next, {second}, is {gap}{doubt}."
        )
    return Section("The winner", " ".join([*sentences, GAPS]))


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
