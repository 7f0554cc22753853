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
from starcast.data.events import Events, EventStatistics
from starcast.data.features import FeatureEncoder
from starcast.data.ids import Ids
from starcast.data.interactions import Interactions
from starcast.data.layouts import ROWS, Layouts, joined, layouts_of
from starcast.data.ratings import Scale
from starcast.data.workers import SINGLE_PROCESS, ProcessGroup
from starcast.errors import StarcastError, UnknownName
from starcast.io import shards, tensors
from starcast.io.mapping import MappedFile
from starcast.models import Model
from starcast.models.bias import Biases
from starcast.models.calibration import Calibrator, RatingHistograms
from starcast.ranking import RankerSettings
from starcast.ranking.ranker import Ranker
from starcast.recommender.trained import Origin, Trained
from starcast.settings import Settings
from starcast.training.run import Progress

type Bytes = NDArray[np.uint8]
type Loaded = tuple[Callable[[], Trained], Ranker]


def write(trained: Trained, ranker: Ranker, path: Path) -> None:
    """Under `torchrun`, all the workers call it with their shards, and the leader writes."""
    shards.save(path, *_flattened(trained, ranker), trained.ratings.group)


def of_all_workers(trained: Trained, ranker: Ranker) -> Loaded:
    """What `read` would give of their file."""
    header, arrays, layouts = _flattened(trained, ranker)
    group = trained.ratings.group
    header = json.loads(group.broadcast(json.dumps(header)))
    return _restored(header, joined(arrays, layouts, group))


def _flattened(trained: Trained, ranker: Ranker) -> tuple[dict[str, Any], Arrays, Layouts]:
    log, ratings = trained.interactions, trained.ratings
    header: dict[str, Any] = {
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
    tables = dict(trained.dataset.tables)
    if log.events is not None and log.has_events:
        tables["events"] = log.events.table
        types, median_weight, median_total, _ = log.event_statistics
        header["events"] = [types.text.to_list(), median_weight, median_total]
    parquet = {name: _to_parquet(table) for name, table in tables.items()}
    arrays: Arrays = nest(
        model=trained.predictor.arrays(),
        ranker=to_arrays(ranker),
        fallback=trained.fallback.arrays(),
        calibrator=to_arrays(trained.calibrator),
        fallback_calibrator=to_arrays(trained.fallback_calibrator),
        histograms=to_arrays(trained.histograms),
        ratings=packed.pack(ratings),
        tombstones=log.deletions.arrays(),
        times={"future": log.future_times},
        text={"users": _to_json(log.users, log.group), "items": _to_json(log.items)},
        tables=parquet,
        table_sizes={name: np.array([len(file)]) for name, file in parquet.items()},
    )
    of_users = {"users": ROWS, "events": ROWS}
    layouts = nest(
        model=layouts_of(trained.predictor),
        ranker=layouts_of(ranker),
        fallback=layouts_of(trained.fallback),
        histograms=layouts_of(trained.histograms),
        ratings=packed.layouts(ratings),
        text=of_users,
        tables=of_users,
        table_sizes=of_users,
    )
    if log.group.size > 1:  # users who have no number would come between the shards
        for name in nest(ranker=layouts_of(ranker)):
            arrays[name] = arrays[name][: len(log.users)]
    return header, arrays, layouts


def read(path: Path, mapped: MappedFile | None, group: ProcessGroup = SINGLE_PROCESS) -> Loaded:
    """The tables are decoded on call. That starts Polars' threads, which a fork would not keep.

    A worker decodes the events of its `share` of all the users, and can answer for those alone.
    """
    header, arrays = tensors.load(path, mapped)
    try:
        return _restored(header, arrays, group)
    except UnknownName as missing:
        raise StarcastError(
            f"{path} needs the {missing.kind} {missing.name!r}. If that is your own, import its "
            "class before loading the file. If not, upgrade Starcast."
        ) from None
    except KeyError, TypeError, ValueError:
        raise tensors.damaged(path) from None


def _restored(
    header: dict[str, Any], arrays: Arrays, group: ProcessGroup = SINGLE_PROCESS
) -> Loaded:
    model = _settings(Model, header["model"], header["settings"])
    settings = _settings(RankerSettings, header["ranker"], header["ranker_settings"])
    trained = _assemble(model, header, arrays)
    ranker = Ranker.restore(settings, unnest(arrays, "ranker"))
    return partial(_with_tables, trained, header, arrays, group), ranker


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


def _with_tables(
    trained: Trained, header: dict[str, Any], arrays: Arrays, group: ProcessGroup
) -> Trained:
    """A table is a Parquet file from each worker, end to end."""
    files, sizes = {}, unnest(arrays, "table_sizes")
    for name, array in unnest(arrays, "tables").items():
        files[name] = np.split(array, sizes[name].cumsum()[:-1]) if name in sizes else [array]
    log = trained.interactions
    if "events" in header:
        names, median_weight, median_total = header["events"]
        types = Ids(pl.Series(names, dtype=pl.String))
        statistics = EventStatistics(types, median_weight, median_total, len(log.items))
        events = _share_of_events(files.pop("events"), log.users, group)
        log = replace(log, events=replace(events, statistics=statistics))
    elif "events" in files:  # format 1 has no statistics, so a worker needs them all
        log = replace(log, events=Events.of(_from_parquet(files.pop("events"))))
    tables = {name: _from_parquet(parts) for name, parts in files.items()}
    return replace(trained, dataset=replace(trained.dataset, interactions=log, tables=tables))


def _share_of_events(files: list[Bytes], known: Ids, group: ProcessGroup) -> Events:
    if group.size == 1:
        return Events.of(_from_parquet(files))
    names = _from_parquet(files, lambda table: table.select("user").unique())["user"]
    users = known.extended(names)
    numbers, share = users.numbers(names), group.share(len(users))
    own = names.filter((share.start <= numbers) & (numbers < share.stop))
    table = _from_parquet(files, lambda table: table.filter(pl.col("user").is_in(own.implode())))
    return replace(Events.of(table), user_ids=names)


def _to_json(ids: Ids, group: ProcessGroup = SINGLE_PROCESS) -> Bytes:
    """A list, or this worker's stretch of one."""
    text = json.dumps(ids.text.to_list())
    if not group.is_leader:
        text = ", " + text.removeprefix("[")
    if group.rank < group.size - 1:
        text = text.removesuffix("]")
    return np.frombuffer(text.encode(), np.uint8)


def _from_json(array: Bytes) -> pl.Series:
    return pl.Series(json.loads(array.tobytes()), dtype=pl.String)


def _to_parquet(table: pl.DataFrame) -> Bytes:
    file = io.BytesIO()
    table.write_parquet(file)
    return np.frombuffer(file.getvalue(), np.uint8)


def _from_parquet(
    files: list[Bytes], query: Callable[[pl.LazyFrame], pl.LazyFrame] = pl.LazyFrame.lazy
) -> pl.DataFrame:
    """Only the rows that `query` keeps of each file are ever held together."""
    scans = (query(pl.scan_parquet(file.tobytes())) for file in files)
    return pl.concat([scan.collect(engine="streaming") for scan in scans])
