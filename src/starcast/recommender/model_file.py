"""All that training produces, and how it is laid out in a model file."""

import io
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from starcast.data.arrays import Arrays, Floats, nest, unnest
from starcast.data.attributes import Vocabulary
from starcast.data.catalogue import Catalogue
from starcast.data.deletions import Tombstones
from starcast.data.extras import Extras, Vocabularies
from starcast.data.ids import Ids
from starcast.data.interactions import Interactions
from starcast.data.levels import Levels
from starcast.data.merging import TrainingData
from starcast.data.ratings import NO_TIMES, Ratings, Scale
from starcast.errors import StarcastError
from starcast.io import tensors
from starcast.models import Model
from starcast.models.base import Predictor
from starcast.models.bias import Biases
from starcast.models.calibration import Calibrator, Habits
from starcast.ranking.ranker import Ranker
from starcast.training.run import Progress


@dataclass(frozen=True)
class Origin:
    """The last training from nothing."""

    settings: dict[str, Any]  # as they were given, before the defaults
    seed: int
    ratings: int
    outcome: Progress | None  # the last report, from a model that trains by epochs


@dataclass(frozen=True)
class Trained:
    model: Model
    predictor: Predictor
    fallback: Biases
    calibrator: Calibrator
    fallback_calibrator: Calibrator
    dataset: (
        Interactions  # lists leave out what a user has rated, and histories and updates add to it
    )
    extras: Extras
    vocabularies: Vocabularies
    origin: Origin
    tombstones: Tombstones = field(default_factory=Tombstones)
    premature: Floats = field(default_factory=NO_TIMES.copy)  # as in `TrainingData`

    def remembering(self, data: TrainingData) -> Self:
        """With what later updates must know of this data's deletions and times."""
        return replace(self, tombstones=data.tombstones, premature=data.premature)

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue.of(self.dataset.items, self.extras.described())

    @property
    def is_timed(self) -> bool:
        return "times" in self.model.uses and self.dataset.ratings.times is not None

    @property
    def used(self) -> Extras:
        """What the model's predictions have learnt from."""
        return self.extras.within(self.model.uses)

    @property
    def levels(self) -> Levels:
        return self.calibrator.levels

    @cached_property
    def habits(self) -> Habits:
        return Habits.of(self.dataset.ratings, self.levels)


def write(trained: Trained, ranker: Ranker, path: Path) -> None:
    dataset, ratings = trained.dataset, trained.dataset.ratings
    header: dict[str, Any] = {
        "written_by": version("starcast"),
        "model": trained.model.name,
        "settings": trained.model.model_dump(mode="json"),
        "scale": [ratings.scale.low, ratings.scale.high],
        "integer_ids": {"users": dataset.users.integer, "items": dataset.items.integer},
        "vocabularies": {name: asdict(words) for name, words in trained.vocabularies.items()},
        "origin": asdict(trained.origin),
    }
    columns = "users", "items", "values", "times", "trusted"
    entries = {name: getattr(ratings, name) for name in columns}
    texts = {"users": dataset.users.text, "items": dataset.items.text}
    arrays = nest(
        model=trained.predictor.arrays(),
        ranker=ranker.arrays(),
        fallback=trained.fallback.arrays(),
        levels=trained.levels.arrays(),
        calibrator=trained.calibrator.arrays(),
        fallback_calibrator=trained.fallback_calibrator.arrays(),
        ratings={name: array for name, array in entries.items() if array is not None},
        tombstones=trained.tombstones.arrays(),
        times={"premature": trained.premature},
        text={name: _to_bytes(text) for name, text in texts.items()},
        tables={name: _to_parquet(table) for name, table in trained.extras.tables().items()},
    )
    tensors.save(path, header, arrays)


def read(path: Path) -> tuple[Callable[[], Trained], Ranker]:
    """The tables are decoded on call. That starts Polars' threads, which a fork would not keep."""
    header, arrays = tensors.load(path)
    try:
        if header["model"] in Model.registry:
            tables, ranker = unnest(arrays, "tables"), unnest(arrays, "ranker")
            return partial(_with_tables, _assemble(header, arrays), tables), Ranker.restore(ranker)
    except (KeyError, TypeError, ValueError):
        raise tensors.damaged(path) from None
    raise StarcastError(f"{path} holds a model from a newer Starcast. Upgrade Starcast.")


def _assemble(header: dict[str, Any], arrays: Arrays) -> Trained:
    model = Model.registry[header["model"]](**header["settings"])
    texts = {name: _from_bytes(array) for name, array in unnest(arrays, "text").items()}
    users, items = (Ids(texts[name], header["integer_ids"][name]) for name in ("users", "items"))
    ratings = Ratings(
        arrays["ratings.users"],
        arrays["ratings.items"],
        arrays["ratings.values"],
        len(users),
        len(items),
        Scale(*header["scale"]),
        arrays.get("ratings.times"),
        trusted=arrays.get("ratings.trusted"),
    )
    levels, origin = Levels.restore(unnest(arrays, "levels")), header["origin"]
    return Trained(
        model,
        model.restore(unnest(arrays, "model")),
        Biases.restore(unnest(arrays, "fallback")),
        Calibrator.restore(levels, unnest(arrays, "calibrator")),
        Calibrator.restore(levels, unnest(arrays, "fallback_calibrator")),
        Interactions(users, items, ratings),
        Extras(),
        {name: Vocabulary(**words) for name, words in header["vocabularies"].items()},
        Origin(**origin | {"outcome": origin["outcome"] and Progress(**origin["outcome"])}),
        Tombstones(**unnest(arrays, "tombstones")),
        arrays.get("times.premature", NO_TIMES),
    )


def _with_tables(trained: Trained, parquet: Arrays) -> Trained:
    tables = {name: pl.read_parquet(array.tobytes()) for name, array in parquet.items()}
    return replace(trained, extras=Extras(**tables))


def _to_bytes(text: pl.Series) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(text.to_list()).encode(), np.uint8)


def _to_parquet(table: pl.DataFrame) -> NDArray[np.uint8]:
    table.write_parquet(file := io.BytesIO())
    return np.frombuffer(file.getvalue(), np.uint8)


def _from_bytes(array: NDArray[np.uint8]) -> pl.Series:
    return pl.Series(json.loads(array.tobytes()), dtype=pl.String)
