"""`evaluate` as a page: the models side by side, how sure the gaps are, and where errors lie."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from starcast.data.arrays import Floats
from starcast.data.interactions import Interactions
from starcast.evaluation.lists import BASELINE, LIST_METRICS, beside_the_baseline
from starcast.evaluation.page import Chart, Section, write_page
from starcast.evaluation.results import Result
from starcast.metrics import CALIBRATION_BINS, calibration_bins, mean_interval

BANDS = 6  # of the users' activity, and of the items' popularity
MIN_BIN_SIZE = 30
HEADINGS = {  # and each column's format
    "rmse": ("RMSE", ".4f"),
    "mae": ("MAE", ".4f"),
    "median_mae": ("MAE of the median", ".4f"),
    "log_loss": ("Log loss", ".4f"),
    "coverage": ("In the 80% interval", ".1%"),
    "calibration": ("Calibration error", ".4f"),
    "fit_seconds": ("Seconds to fit", ".1f"),
    "ndcg": ("NDCG", ".4f"),
    "recall": ("Recall", ".4f"),
    "precision": ("Precision", ".4f"),
    "map": ("MAP", ".4f"),
    "mrr": ("MRR", ".4f"),
    "hit_rate": ("Hit rate", ".4f"),
    "catalogue": ("Catalogue coverage", ".1%"),
    "popularity": ("Popularity bias", ".1%"),
}
INTERVALS = (
    "Each gap is paired on the same users, with its 95% t interval over users. That covers the "
    "noise from who was tested, and not that of the training seed."
)

Models = list[list[Result]]  # each one's folds


def write_report(
    models: Models,
    table: pl.DataFrame,
    log: Interactions,
    method: str,
    liked: float,
    k: int,
    path: Path,
) -> None:
    ratings = log.ratings
    if not ratings:
        hits = f"The test part is {method}. A hit is any test event."
        write_page("Rankers compared", list(_lists(models, table, k, hits)), path)
        return
    tested, unknown = table.select("test_ratings", "unknown").row(0)
    best = int(table["rmse"].to_numpy().argmin())
    opening = (
        f"{len(ratings):,} ratings from {ratings.scale}, by {ratings.n_users:,} users of "
        f"{ratings.n_items:,} items. The test part is {method}: {tested:,} ratings, of which "
        f"{unknown:,} have a user or an item that training lacks. {models[best][0].name} has the "
        f"lowest RMSE, {table['rmse'][best]:.4f}."
    )
    errors = table.drop(*LIST_METRICS, "ranker", strict=False).unique("model", maintain_order=True)
    sections = [
        Section("Predicted ratings", opening, _shown(errors)),
        *_error_gaps(models, best),
        *_lists(models, table, k, f"A hit is a test rating of {liked:g} or more."),
        *_learning(models),
        *_calibration(models),
        _by_support(models, 0, "Error by user activity", "the user's training ratings"),
        _by_support(models, 1, "Error by item popularity", "the item's training ratings"),
    ]
    write_page("Models compared", sections, path)


def _shown(table: pl.DataFrame) -> pl.DataFrame:
    columns = {
        heading: [None if x is None else format(x, style) for x in table[name]]
        for name, (heading, style) in HEADINGS.items()
        if name in table
    }
    names = [name for name in ("model", "ranker") if name in table]
    label = pl.concat_str(names, separator=" with ", ignore_nulls=True)
    return table.select(label.alias(names[0].title())).hstack(pl.DataFrame(columns))


def _errors(folds: list[Result]) -> Floats:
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
    best_squares, rows = _errors(models[best]) ** 2, []
    for folds in models[:best] + models[best + 1 :]:
        squares = _errors(folds) ** 2
        # RMSE a − b = (a² − b²) / (a + b), which makes the gap a mean over ratings.
        both = (squares.mean() ** 0.5 + best_squares.mean() ** 0.5) or 1
        rows.append(_gap(folds[0].name, users, (squares - best_squares) / both, "Gap in RMSE"))
    if rows:
        yield Section(f"Behind {models[best][0].name}", INTERVALS, pl.DataFrame(rows))


def _lists(models: Models, table: pl.DataFrame, k: int, hits: str) -> Iterator[Section]:
    if "ndcg" not in table or not table["ndcg"].count():
        return
    text = (
        f"The top {k} of the whole catalogue, for {table['users_scored'][0]:,} test users. {hits}"
    )
    yield Section("Lists", text, _shown(beside_the_baseline(table)))
    baselines = [fold.baseline for fold in models[0] if fold.baseline]
    users = pl.concat(each.users for each in baselines)
    ndcgs = [
        (folds[0].name, np.concatenate([fold.lists.ndcg for fold in folds if fold.lists]))
        for folds in models
        if folds[0].lists
    ]
    ndcgs.append((BASELINE, np.concatenate([each.ndcg for each in baselines])))
    (leader, best), *others = sorted(ndcgs, key=lambda each: -each[1].mean())
    rows = [_gap(name, users, own - best, "Gap in NDCG") for name, own in others]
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
    points = []
    for folds in models:
        bins = np.zeros((3, CALIBRATION_BINS))
        for fold in folds:
            if fold.distributions:
                bins += calibration_bins(fold.distributions, fold.test.ratings.values).sum(1)
        for expected, happened, n in bins.T[bins[2] >= MIN_BIN_SIZE]:
            share = happened / n
            points.append(
                (folds[0].name, expected / n, share, 1.96 * (share * (1 - share) / n) ** 0.5)
            )
    if points:
        table = pl.DataFrame(points, ["series", "x", "y", "spread"], orient="row")
        text = (
            "Each level's probability, against how often it came true. The dotted line is perfect."
        )
        chart = Chart(table, "stated probability", "came true", diagonal=True)
        yield Section("Calibration", text, chart=chart)


def _by_support(models: Models, side: int, title: str, label: str) -> Section:
    counts = np.concatenate([each.support[side] for each in models[0]])
    edges = np.unique(np.quantile(counts, np.arange(BANDS) / BANDS, method="lower"))
    bands = edges.searchsorted(counts, "right") - 1
    names = [
        f"{low:,}\N{EN DASH}{high - 1:,}" for low, high in pairwise([*edges, counts.max() + 1])
    ]
    lines = []
    for folds in models:
        errors = (np.bincount(bands, _errors(folds) ** 2) / np.bincount(bands)) ** 0.5
        lines += [(folds[0].name, band, error, 0.0) for band, error in enumerate(errors)]
    points = pl.DataFrame(lines, ["series", "x", "y", "spread"], orient="row")
    text = "Each band holds about as many test ratings."
    return Section(title, text, chart=Chart(points, label, "test RMSE", names=names))
