"""`evaluate` as a page: the models side by side, how sure the gaps are, and where errors lie."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import stdtrit

from starcast.data.arrays import Floats
from starcast.data.ratings import Ratings
from starcast.evaluation.lists import BASELINE, Marks, beside_the_baseline
from starcast.evaluation.outcome import Outcome
from starcast.evaluation.page import Chart, Section, write_page

BANDS = 6  # of the users' activity, and of the items' popularity
LEAST_IN_A_BIN = 30
HEADINGS = {  # and each column's format
    "rmse": ("RMSE", ".4f"),
    "mae": ("MAE", ".4f"),
    "median_mae": ("MAE of the median", ".4f"),
    "log_loss": ("Log loss", ".4f"),
    "coverage": ("In the 80% interval", ".1%"),
    "calibration": ("Calibration error", ".4f"),
    "fit_seconds": ("Seconds to fit", ".1f"),
    "ndcg": ("NDCG@10", ".4f"),
    "recall": ("Recall@10", ".4f"),
    "catalogue": ("Catalogue coverage", ".1%"),
    "popularity": ("Popularity bias", ".1%"),
}
INTERVALS = (
    "Each gap is paired on the same users, with its 95% t interval over users. That covers the "
    "luck of who was tested, and not that of the training seed."
)

Models = list[list[Outcome]]  # each one's folds


def write_report(
    models: Models, table: pl.DataFrame, ratings: Ratings, method: str, liked: float, path: Path
) -> None:
    tested, unknown = table.select("test_ratings", "unknown").row(0)
    best = int(table["rmse"].to_numpy().argmin())
    opening = (
        f"{len(ratings):,} ratings from {ratings.scale}, by {ratings.n_users:,} users of "
        f"{ratings.n_items:,} items. The test part is {method}: {tested:,} ratings, of which "
        f"{unknown:,} have a user or an item that training lacks. {table['model'][best]} has the "
        f"lowest RMSE, {table['rmse'][best]:.4f}."
    )
    sections = [
        Section(
            "Predicted ratings", opening, _shown(table.drop("^(ndcg|recall|catalogue|popularity)$"))
        ),
        *_error_gaps(models, best),
        *_lists(models, table, liked),
        *_learning(models),
        *_calibration(models),
        _by_support(models, 0, "Error by user activity", "the user's training ratings"),
        _by_support(models, 1, "Error by item popularity", "the item's training ratings"),
    ]
    write_page("Models compared", sections, path)


def mean_interval(sums: Floats, counts: Floats) -> tuple[float, float]:
    """The mean of values that come in independent groups, and half of its 95% interval."""
    mean, n = sums.sum() / counts.sum(), len(sums)
    if n < 2:
        return mean, np.inf
    variance = np.square(sums - mean * counts).sum() / counts.sum() ** 2 * n / (n - 1)
    return mean, stdtrit(n - 1, 0.975) * variance**0.5


def _shown(table: pl.DataFrame) -> pl.DataFrame:
    columns = {
        heading: [None if x is None else format(x, style) for x in table[name]]
        for name, (heading, style) in HEADINGS.items()
        if name in table
    }
    return pl.DataFrame({"Model": table["model"]} | columns)


def _errors(folds: list[Outcome]) -> Floats:
    return np.concatenate([each.predictions - each.test.ratings.values for each in folds])


def _gap(name: str, users: pl.Series, differences: Floats, measure: str) -> dict[str, str]:
    by_user = pl.DataFrame({"user": users, "gap": differences}).group_by("user")
    mean, half = mean_interval(*by_user.agg(pl.sum("gap"), pl.len()).drop("user").to_numpy().T)
    return {
        "Model": name,
        measure: f"{mean:+.4f}",
        "95% interval": f"{mean - half:+.4f} to {mean + half:+.4f}",
        "Beyond noise": "yes" if abs(mean) > half else "no",
    }


def _error_gaps(models: Models, best: int) -> Iterator[Section]:
    users = pl.concat(each.test.users.text.gather(each.test.ratings.users) for each in models[0])
    least, rows = _errors(models[best]) ** 2, []
    for folds in models[:best] + models[best + 1 :]:
        squares = _errors(folds) ** 2
        both = (squares.mean() ** 0.5 + least.mean() ** 0.5) or 1  # a − b = (a² − b²) / (a + b)
        rows.append(_gap(folds[0].name, users, (squares - least) / both, "Gap in RMSE"))
    if rows:
        yield Section(f"Behind {models[best][0].name}", INTERVALS, pl.DataFrame(rows))


def _lists(models: Models, table: pl.DataFrame, liked: float) -> Iterator[Section]:
    if "ndcg" not in table or not table["ndcg"].count():
        return
    text = (
        f"Each test user's top ten of the whole catalogue. A hit is a test rating of {liked:g} or "
        "more. Coverage is the share of items on some list, and popularity bias the mean share of "
        "users who had rated a listed item."
    )
    yield Section("Lists", text, _shown(beside_the_baseline(table)))
    marks: list[tuple[str, list[Marks]]] = [
        (folds[0].name, [each.lists for each in folds if each.lists])
        for folds in models
        if folds[0].lists
    ]
    marks.append((BASELINE, [each.baseline for each in models[0] if each.baseline]))
    users = pl.concat(each.users for each in marks[0][1])
    gains = [(name, np.concatenate([each.ndcg for each in folds])) for name, folds in marks]
    (leader, most), *others = sorted(gains, key=lambda each: -each[1].mean())
    rows = [_gap(name, users, own - most, "Gap in NDCG@10") for name, own in others]
    yield Section(f"Lists behind those of {leader}", INTERVALS, pl.DataFrame(rows))


def _learning(models: Models) -> Iterator[Section]:
    points = [
        (", ".join(filter(None, (first.name, state.part))), state.epoch, state.validation_rmse)
        for first, *_ in models
        for state in first.curve
        if state.validation_rmse is not None and state.epochs > 1 and state.epoch
    ]
    if points:
        table = pl.DataFrame(points, ["series", "x", "y"], orient="row")
        falling = table.filter(pl.col("y").ne_missing(pl.col("y").shift().over("series")))
        text = (
            "The error on ratings held out of the first training part. Compare the shapes only: a "
            "model that uses times holds out future ratings too, which are harder."
        )
        chart = Chart(falling.with_columns(spread=0.0), "epoch or sweep", "validation RMSE")
        yield Section("Learning curves", text, chart=chart)


def _calibration(models: Models) -> Iterator[Section]:
    parts = []
    for each in (each for folds in models for each in folds):
        if shaped := each.distributions:
            levels = np.arange(len(shaped.levels))[:, None]
            happened = shaped.levels.nearest(each.test.ratings.values) == levels
            cells = pl.DataFrame({"x": shaped.probabilities.ravel(), "y": happened.ravel()})
            bins = cells.group_by(bin=(pl.col("x") * 10).floor()).agg(pl.sum("x", "y"), n=pl.len())
            parts.append(bins.with_columns(series=pl.lit(each.name)))
    if parts:
        bins = (
            pl.concat(parts)
            .sort("bin", maintain_order=True)
            .group_by("series", "bin", maintain_order=True)
            .sum()
        )
        points = bins.filter(pl.col("n") >= LEAST_IN_A_BIN).with_columns(
            pl.col("x", "y") / pl.col("n")
        )
        points = points.with_columns(
            spread=1.96 * (pl.col("y") * (1 - pl.col("y")) / pl.col("n")).sqrt()
        )
        text = "Each level's chance, against how often it came true. The dotted line is perfect."
        if len(points):
            yield Section(
                "Calibration",
                text,
                chart=Chart(points, "stated chance", "came true", diagonal=True),
            )


def _by_support(models: Models, side: int, title: str, label: str) -> Section:
    counts = np.concatenate([each.support[side] for each in models[0]])
    edges = np.unique(np.quantile(counts, np.arange(BANDS) / BANDS, method="lower"))
    bands = edges.searchsorted(counts, "right") - 1
    names = [f"{low:,} to {high - 1:,}" for low, high in pairwise([*edges, counts.max() + 1])]
    lines = []
    for folds in models:
        errors = (np.bincount(bands, _errors(folds) ** 2) / np.bincount(bands)) ** 0.5
        lines += [(folds[0].name, band, error, 0.0) for band, error in enumerate(errors)]
    points = pl.DataFrame(lines, ["series", "x", "y", "spread"], orient="row")
    text = "Each band holds about as many test ratings."
    return Section(title, text, chart=Chart(points, label, "test RMSE", names=names))
