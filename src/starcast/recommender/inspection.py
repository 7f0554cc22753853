"""What was understood of some ratings, or what a model holds."""

import os
from itertools import pairwise
from typing import Any, Unpack

import numpy as np

from starcast.data.interactions import Interactions
from starcast.data.levels import MAX_LEVELS
from starcast.data.ratings import Ends, Scale
from starcast.io.files import as_path, kind_of
from starcast.io.readers import read_ratings
from starcast.io.sources import Input, ReadOptions, Source
from starcast.models.blend.model import Blend, Blended
from starcast.recommender.api import load
from starcast.recommender.recommender import Recommender


def inspect(
    source: Source | Recommender, *, scale: Ends = None, **reading: Unpack[ReadOptions]
) -> dict[str, Any]:
    """Facts about a ratings file or table, a model file or a recommender, ready for JSON."""
    if isinstance(source, str | os.PathLike) and kind_of(as_path(source)) == "model":
        source = load(source)
    if not isinstance(source, Recommender):
        return describe(read_ratings(Input.of(source, reading), Scale.parse(scale)))
    trained = source.trained
    origin, log = trained.origin, trained.interactions
    facts = {
        "model": trained.model.name,
        "settings": trained.model.model_dump(mode="json", exclude_none=True, exclude={"members"}),
        "ranker": source.ranker.settings.summary(),
        "seed": origin.seed,
    }
    if isinstance(blend := trained.predictor, Blended) and isinstance(trained.model, Blend):
        figures = zip(blend.member_weights.tolist(), blend.ablation.tolist(), strict=True)
        facts["members"] = [
            {"model": str(model), "weight": weight, "rmse_alone": alone, "rmse_gain": gain}
            for model, (weight, (alone, gain)) in zip(trained.model.models(), figures, strict=True)
        ]
    elif origin.outcome:
        facts["epochs_run"], facts["best_epoch"] = origin.outcome.epoch, origin.outcome.best_epoch
    if origin.outcome:
        facts["validation_rmse"] = origin.outcome.validation_rmse
    facts["ratings_from_updates"] = len(log.ratings) - origin.ratings
    titles = trained.catalogue.titles
    facts["titles"] = 0 if titles is None else titles.count()
    for name, encoder in trained.encoders.items():
        facts[f"{name.removesuffix('s')}_attributes"] = encoder.summary()
    if log.events:
        facts["events"] = len(log.events)
    return facts | describe(log)


def describe(log: Interactions) -> dict[str, Any]:
    ratings = log.ratings
    facts: dict[str, Any] = {
        "ratings": len(ratings),
        "users": ratings.n_users,
        "items": ratings.n_items,
        "density": len(ratings) / (ratings.n_users * ratings.n_items),
        "scale": [ratings.scale.low, ratings.scale.high],
        "mean": float(ratings.values.mean(dtype=np.float64)),
        "timestamps": None,
    }
    if ratings.times is not None:
        ends = np.array([ratings.times.min(), ratings.times.max()]).astype("datetime64[s]")
        facts["timestamps"] = np.datetime_as_string(ends, "D").tolist()
    levels, counts = np.unique(ratings.values, return_counts=True)
    if len(levels) <= MAX_LEVELS:
        facts["histogram"] = {f"{level:g}": int(n) for level, n in zip(levels, counts, strict=True)}
    else:
        counts, edges = np.histogram(ratings.values, 10)
        facts["histogram"] = {
            f"{a:.3g} to {b:.3g}": int(n) for (a, b), n in zip(pairwise(edges), counts, strict=True)
        }
    if reading := log.reading:
        facts["header"] = reading.has_header
        facts["columns"] = reading.columns
        facts["repeats_dropped"] = reading.repeats
        facts["empty_ratings_skipped"] = reading.empty
        facts["missing_ratings_skipped"] = reading.marked
    return facts
