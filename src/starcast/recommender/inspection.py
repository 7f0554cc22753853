"""What was understood of some ratings, or what a model holds."""

import os
from itertools import pairwise
from typing import Any, Unpack

import numpy as np

from starcast.data.interactions import Interactions
from starcast.data.levels import MOST_LEVELS
from starcast.data.ratings import Ends, Scale
from starcast.io.files import as_path
from starcast.io.kinds import kind_of
from starcast.io.sources import Input, ReadOptions, Source
from starcast.models.blend import Blend
from starcast.models.blend.predictor import Blended
from starcast.recommender.api import load
from starcast.recommender.recommender import Recommender


def inspect(
    source: Source | Recommender, *, scale: Ends = None, **reading: Unpack[ReadOptions]
) -> dict[str, Any]:
    """Facts about a ratings file or table, a model file or a recommender, ready for JSON."""
    if isinstance(source, str | os.PathLike) and kind_of(as_path(source)) == "model":
        source = load(source)
    if not isinstance(source, Recommender):
        return describe(Interactions.read(Input.of(source, reading), Scale.parse(scale)))
    trained = source.trained
    origin, dataset = trained.origin, trained.dataset
    facts = {
        "model": trained.model.name,
        "settings": trained.model.model_dump(mode="json", exclude_none=True, exclude={"members"}),
        "seed": origin.seed,
    }
    if isinstance(blend := trained.predictor, Blended) and isinstance(trained.model, Blend):
        figures = zip(blend.combiner.stack.tolist(), blend.merits.tolist(), strict=True)
        facts["members"] = [
            {"model": str(model), "weight": weight, "rmse_alone": alone, "rmse_gain": gain}
            for model, (weight, (alone, gain)) in zip(trained.model.models(), figures, strict=True)
        ]
    elif origin.outcome:
        facts["epochs_run"], facts["best_epoch"] = origin.outcome.epoch, origin.outcome.best_epoch
    if origin.outcome:
        facts["validation_rmse"] = origin.outcome.validation_rmse
    facts["ratings_from_updates"] = len(dataset.ratings) - origin.ratings
    facts["titles"] = 0 if (titles := trained.catalogue.titles) is None else titles.count()
    for name, words in trained.vocabularies.items():
        facts[f"{name.removesuffix('s')}_attributes"] = words.summary()
    if trained.extras.events is not None:
        facts["events"] = len(trained.extras.events)
    return facts | describe(dataset)


def describe(dataset: Interactions) -> dict[str, Any]:
    ratings = dataset.ratings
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
    if len(levels) <= MOST_LEVELS:
        facts["histogram"] = {f"{level:g}": int(n) for level, n in zip(levels, counts, strict=True)}
    else:
        counts, edges = np.histogram(ratings.values, 10)
        facts["histogram"] = {
            f"{a:.3g} to {b:.3g}": int(n) for (a, b), n in zip(pairwise(edges), counts, strict=True)
        }
    if reading := dataset.reading:
        facts["header"] = reading.has_header
        facts["columns"] = reading.columns
        facts["repeats_dropped"] = reading.repeats
        facts["empty_ratings_skipped"] = reading.empty
        facts["missing_ratings_skipped"] = reading.marked
    return facts
