"""What was understood of some ratings, or what a model holds."""

from itertools import pairwise
from typing import Any, Unpack

import numpy as np

from starcast.data.events import DISMISS, Events
from starcast.data.interactions import Interactions
from starcast.data.levels import MAX_LEVELS
from starcast.data.ratings import Ends, Scale
from starcast.errors import StarcastError
from starcast.io.files import as_path, kind_of
from starcast.io.readers import read_dataset
from starcast.io.sources import ReadOptions, Source, is_path, unwrap, with_options
from starcast.models.blend.model import Blend, Blended
from starcast.recommender.api import load
from starcast.recommender.recommender import Recommender


def inspect(
    source: Source | Recommender = None,
    *,
    events: Source = None,
    scale: Ends = None,
    **reading: Unpack[ReadOptions],
) -> dict[str, Any]:
    """Facts about ratings, events, a model file or a recommender, ready for JSON."""
    if is_path(source) and kind_of(as_path(unwrap(source))) == "model":
        source = load(unwrap(source))
    if not isinstance(source, Recommender):
        if source is None and events is None:
            raise StarcastError("Give ratings, events or a model to inspect.")
        source, events = with_options(reading, source, events)
        return describe(read_dataset(source, events=events, scale=Scale.parse(scale)).interactions)
    trained = source.trained.unpacked()
    origin, log = trained.origin, trained.interactions
    facts: dict[str, Any] = {
        "model": trained.model.name,
        "settings": trained.model.model_dump(mode="json", exclude_none=True, exclude={"members"}),
        "ranker": source.ranker.settings.summary(),
        "scorers": ", ".join(source.ranker.settings.scorers[x].name for x in source.ranker.members)
        or None,
        "lists_repeats": source.ranker.lists_repeats,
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
    if trained.predicts_ratings:
        facts["ratings_from_updates"] = len(log.ratings) - origin.ratings
    if (weights := source.ranker.type_weights) is not None:
        by_type = zip(log.event_statistics.types.text, weights.tolist(), strict=False)
        facts["type_weights"] = {name: round(x, 3) for name, x in by_type if name != DISMISS}
    titles = trained.catalogue.titles
    facts["titles"] = 0 if titles is None else titles.count()
    for name, encoder in trained.encoders.items():
        facts[f"{name.removesuffix('s')}_attributes"] = encoder.summary()
    return facts | describe(log)


def describe(log: Interactions) -> dict[str, Any]:
    facts = (
        _describe_ratings(log) if log.ratings or not log.events else _describe_events(log.events)
    )
    if log.events:
        facts["events"] = len(log.events)
    if reading := log.reading:
        facts |= {"header": reading.has_header, "columns": reading.columns}
    if log.reading and log.ratings:
        facts["repeats_dropped"] = log.reading.repeats
        facts["empty_ratings_skipped"] = log.reading.empty
        facts["missing_ratings_skipped"] = log.reading.marked
    return facts


def _describe_events(events: Events) -> dict[str, Any]:
    table = events.table
    n_users, n_items, n_pairs = (table.n_unique(x) for x in ("user", "item", ["user", "item"]))
    return {
        "ratings": 0,
        "events": len(table),
        "users": n_users,
        "items": n_items,
        "density": n_pairs / (n_users * n_items),
        "repeated_events": len(table) - n_pairs,
        "timestamps": _dates(table["timestamp"].drop_nulls().to_numpy()),
        "positions": bool(table["position"].count()),
        "types": dict(table["type"].drop_nulls().value_counts().sort("type").head(20).rows()),
    }


def _dates(times: np.ndarray | None) -> list[str] | None:
    if times is None or not len(times):
        return None
    ends = np.array([times.min(), times.max()]).astype("datetime64[s]")
    return np.datetime_as_string(ends, "D").tolist()


def _describe_ratings(log: Interactions) -> dict[str, Any]:
    ratings = log.ratings
    facts: dict[str, Any] = {
        "ratings": len(ratings),
        "users": ratings.n_users,
        "items": ratings.n_items,
        "density": len(ratings) / (ratings.n_users * ratings.n_items),
        "scale": [ratings.scale.low, ratings.scale.high],
        "mean": float(ratings.values.mean(dtype=np.float64)),
        "timestamps": _dates(ratings.times),
    }
    levels, counts = np.unique(ratings.values, return_counts=True)
    if len(levels) <= MAX_LEVELS:
        facts["histogram"] = {f"{level:g}": int(n) for level, n in zip(levels, counts, strict=True)}
    else:
        counts, edges = np.histogram(ratings.values, 10)
        facts["histogram"] = {
            f"{a:.3g} to {b:.3g}": int(n) for (a, b), n in zip(pairwise(edges), counts, strict=True)
        }
    return facts
