"""How a trained model and its ranker are laid out in a model file."""

import io
import json
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from starcast.data import packed
from starcast.data.arrays import Arrays, from_arrays, nest, to_arrays, unnest
from starcast.data.dataset import Dataset, StorePosition
from starcast.data.deletions import Deletions
from starcast.data.events import Events
from starcast.data.features import FeatureEncoder
from starcast.data.ids import Ids
from starcast.data.interactions import Interactions
from starcast.data.ratings import Scale
from starcast.errors import StarcastError, UnknownName
from starcast.io import tensors
from starcast.io.mapping import MappedFile
from starcast.models import Model
from starcast.models.bias import Biases
from starcast.models.calibration import Calibrator, RatingHistograms
from starcast.ranking import RankerSettings
from starcast.ranking.ranker import Ranker
from starcast.recommender.trained import Origin, Trained
from starcast.settings import Settings
from starcast.training.run import Progress


def write(trained: Trained, ranker: Ranker, path: Path) -> None:
    log, ratings = trained.interactions, trained.ratings
    header = {
        "written_by": version("starcast"),
        "model": trained.model.name,
        "settings": trained.model.model_dump(mode="json"),
        "ranker": ranker.settings.name,
        "ranker_settings": ranker.settings.model_dump(mode="json"),
        "scale": [ratings.scale.low, ratings.scale.high],
        "integer_ids": {"users": log.users.integer, "items": log.items.integer},
        "clocks": log.clocks,
        "encoders": {name: asdict(encoder) for name, encoder in trained.encoders.items()},
        "origin": asdict(trained.origin),
        "store": trained.dataset.position,
    }
    tables = trained.dataset.tables | ({"events": log.events.table} if log.events else {})
    arrays = nest(
        model=trained.predictor.arrays(),
        ranker=to_arrays(ranker),
        fallback=trained.fallback.arrays(),
        calibrator=to_arrays(trained.calibrator),
        fallback_calibrator=to_arrays(trained.fallback_calibrator),
        histograms=to_arrays(trained.histograms),
        ratings=packed.pack(ratings),
        tombstones=log.deletions.arrays(),
        times={"future": log.future_times},
        text={"users": _to_json(log.users), "items": _to_json(log.items)},
        tables={name: _to_parquet(table) for name, table in tables.items()},
    )
    tensors.save(path, header, arrays)


def read(path: Path, mapped: MappedFile | None) -> tuple[Callable[[], Trained], Ranker]:
    """The tables are decoded on call. That starts Polars' threads, which a fork would not keep."""
    header, arrays = tensors.load(path, mapped)
    try:
        model = _settings(Model, header["model"], header["settings"])
        settings = _settings(RankerSettings, header["ranker"], header["ranker_settings"])
        trained = _assemble(model, header, arrays)
        ranker = Ranker.restore(settings, unnest(arrays, "ranker"))
    except UnknownName as missing:
        raise StarcastError(
            f"{path} needs the {missing.kind} {missing.name!r}. If that is your own, import its "
            "class before loading the file. If not, upgrade Starcast."
        ) from None
    except KeyError, TypeError, ValueError:
        raise tensors.damaged(path) from None
    return partial(_with_tables, trained, unnest(arrays, "tables")), ranker


def _settings[Kind: Settings](kind: type[Kind], name: str, settings: dict[str, Any]) -> Kind:
    return kind.named(name)(**settings)


def _assemble(model: Model, header: dict[str, Any], arrays: Arrays) -> Trained:
    users, items = (
        Ids(_from_json(arrays[f"text.{name}"]), header["integer_ids"][name])
        for name in ("users", "items")
    )
    scale = Scale(*header["scale"])
    ratings = packed.restore(unnest(arrays, "ratings"), len(users), len(items), scale)
    deletions = Deletions.restore(unnest(arrays, "tombstones"))
    log = Interactions(
        users, items, ratings, None, deletions, arrays["times.future"], header["clocks"]
    )
    origin, position = header["origin"], header.get("store")
    calibrator = from_arrays(Calibrator, unnest(arrays, "calibrator"))
    counts = unnest(arrays, "histograms")  # which format 1 lacks
    if counts:
        histograms = RatingHistograms(**counts)
    else:
        histograms = RatingHistograms.of(calibrator.levels.histograms(ratings))
    return Trained(
        model,
        model.restore(unnest(arrays, "model")).with_ratings(ratings),
        from_arrays(Biases, unnest(arrays, "fallback")),
        calibrator,
        from_arrays(Calibrator, unnest(arrays, "fallback_calibrator")),
        histograms,
        Dataset(log, position=StorePosition(*position) if position else None),
        {name: FeatureEncoder(**fields) for name, fields in header["encoders"].items()},
        Origin(**origin | {"outcome": origin["outcome"] and Progress(**origin["outcome"])}),
    )


def _with_tables(trained: Trained, parquet: Arrays) -> Trained:
    tables = {name: pl.read_parquet(array.tobytes()) for name, array in parquet.items()}
    events = Events.of(tables.pop("events")) if "events" in tables else None
    log = replace(trained.interactions, events=events)
    return replace(trained, dataset=replace(trained.dataset, interactions=log, tables=tables))


def _to_json(ids: Ids) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(ids.text.to_list()).encode(), np.uint8)


def _from_json(array: NDArray[np.uint8]) -> pl.Series:
    return pl.Series(json.loads(array.tobytes()), dtype=pl.String)


def _to_parquet(table: pl.DataFrame) -> NDArray[np.uint8]:
    file = io.BytesIO()
    table.write_parquet(file)
    return np.frombuffer(file.getvalue(), np.uint8)
