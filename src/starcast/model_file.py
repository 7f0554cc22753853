"""All that training produces, and how it is laid out in a model file."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from starcast import storage
from starcast.data.dataset import Dataset
from starcast.data.ids import Ids
from starcast.data.ratings import Ratings, Scale
from starcast.errors import StarcastError
from starcast.models import MODELS
from starcast.models.base import Model, Predictor
from starcast.models.bias import Offsets
from starcast.training.run import Progress


@dataclass(frozen=True)
class Trained:
    model: Model
    predictor: Predictor
    fallback: Offsets
    dataset: Dataset  # lists leave out what a user has rated, and histories add to it
    titles: pl.Series | None
    seed: int
    outcome: Progress | None  # the last report, from a model that trains by epochs


def write(trained: Trained, path: Path) -> None:
    dataset, ratings = trained.dataset, trained.dataset.ratings
    header = {
        "model": trained.model.name,
        "settings": trained.model.model_dump(mode="json"),
        "scale": asdict(ratings.scale),
        "integer_ids": {"users": dataset.users.integer, "items": dataset.items.integer},
        "seed": trained.seed,
        "outcome": trained.outcome and asdict(trained.outcome),
    }
    entries = {name: getattr(ratings, name) for name in ("users", "items", "values", "times")}
    texts = {"users": dataset.users.text, "items": dataset.items.text, "titles": trained.titles}
    arrays = storage.nest(
        model=trained.predictor.arrays(),
        fallback=trained.fallback.arrays(),
        ratings={name: array for name, array in entries.items() if array is not None},
        text={name: _to_bytes(text) for name, text in texts.items() if text is not None},
    )
    storage.save(path, header, arrays)


def read(path: Path) -> Trained:
    header, arrays = storage.load(path)
    if header["model"] not in MODELS:
        raise StarcastError(f"{path} holds a model from a newer Starcast. Upgrade Starcast.")
    model = MODELS[header["model"]](**header["settings"])
    texts = {name: _from_bytes(array) for name, array in storage.unnest(arrays, "text").items()}
    users, items = (Ids(texts[name], header["integer_ids"][name]) for name in ("users", "items"))
    ratings = Ratings(
        n_users=len(users),
        n_items=len(items),
        scale=Scale(**header["scale"]),
        **storage.unnest(arrays, "ratings"),
    )
    return Trained(
        model,
        model.restore(storage.unnest(arrays, "model")),
        Offsets.restore(storage.unnest(arrays, "fallback")),
        Dataset(users, items, ratings),
        texts.get("titles"),
        header["seed"],
        header["outcome"] and Progress(**header["outcome"]),
    )


def _to_bytes(text: pl.Series) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(text.to_list()).encode(), np.uint8)


def _from_bytes(array: NDArray[np.uint8]) -> pl.Series:
    return pl.Series(json.loads(array.tobytes()), dtype=pl.String)
