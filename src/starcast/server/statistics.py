"""Response rates by day and by model, and the lift over the control group."""

from typing import Any

import numpy as np
import polars as pl
lazy from scipy.stats import t

from starcast.server.tracking import SHARE_UNITS

CONFIDENCE = 0.95
MIN_RESPONSES, MIN_BUCKETS = 10, 5  # in each group, for a lift to be given

Json = dict[str, Any]


def report(counts: pl.DataFrame, share: int) -> Json:
    """From `Store.list_counts`. The lift rests on the lists of this `share` alone."""
    counts = with_labels(counts)
    days = counts.group_by("day").agg(*_totals()).sort("day")
    span = {"first_day": pl.min("day"), "last_day": pl.max("day")}
    models = counts.group_by("model").agg(*_totals(), **span).sort(*span, "model")
    return counts.select(_totals()).row(0, named=True) | {
        "days": days.to_dicts(),
        "models": models.to_dicts(),
        "control": _experiment(counts.filter(share=share), share) if share else None,
    }


def with_labels(counts: pl.DataFrame) -> pl.DataFrame:
    """With days and models as text."""
    labels = {checksum: model_label(checksum) for checksum in counts["model"].unique()}
    return counts.with_columns(
        pl.col("day").cast(pl.Date).cast(pl.String),
        pl.col("model").replace_strict(labels, return_dtype=pl.String),
    )


def model_label(checksum: int) -> str:
    return f"{checksum:08x}"


def _totals() -> list[pl.Expr]:
    lists, responses = pl.sum("lists"), pl.sum("responses")
    return [lists, responses, pl.when(lists > 0).then(responses / lists).alias("rate")]


def _experiment(counts: pl.DataFrame, share: int) -> Json:
    groups = {"model": counts.filter(is_control=0), "popular": counts.filter(is_control=1)}
    totals = {name: each.select(_totals()).row(0, named=True) for name, each in groups.items()}
    by_bucket = [each.group_by("bucket").agg(_totals()) for each in groups.values()]
    return {"share": share / SHARE_UNITS} | totals | _lift(*by_bucket)


def _lift(model: pl.DataFrame, popular: pl.DataFrame) -> Json:
    """The ratio of two rates less 1, with Welch's interval for its logarithm.

    One user's lists are not independent. So the variance is taken between buckets of users, by the
    delete-one jackknife.
    """
    logs, variances, sizes = np.zeros((3, 2))
    for group, buckets in enumerate((model, popular)):
        lists, responses = (buckets[name].to_numpy() for name in ("lists", "responses"))
        n_buckets = np.count_nonzero(responses * lists)
        if responses.sum() < MIN_RESPONSES or n_buckets < MIN_BUCKETS:
            return {"lift": None, "low": None, "high": None, "significant": False}
        without_each = np.log((responses.sum() - responses) / (lists.sum() - lists))
        logs[group], sizes[group] = np.log(responses.sum() / lists.sum()), len(buckets)
        variances[group] = (len(buckets) - 1) * without_each.var() + 1e-12
    freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    margin = t.ppf((1 + CONFIDENCE) / 2, freedom) * variances.sum() ** 0.5
    low, lift, high = np.expm1(logs[0] - logs[1] + np.array([-margin, 0, margin])).tolist()
    return {"lift": lift, "low": low, "high": high, "significant": low > 0 or high < 0}
