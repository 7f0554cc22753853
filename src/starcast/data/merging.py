"""A rating database's changes, carried into the data that a model trains on."""

import warnings
from dataclasses import replace

import polars as pl

from starcast.data.attributes import ID
from starcast.data.dataset import Dataset
from starcast.data.extras import Extras
from starcast.data.history import History
from starcast.data.ids import Ids
from starcast.data.ratings import Scale
from starcast.data.record import Deletions
from starcast.errors import EmptySource, StarcastWarning


def updated(dataset: Dataset, extras: Extras, stored: History) -> tuple[Dataset, Extras]:
    """For an update. No number changes."""
    dataset, extras = _without_deleted(dataset, extras, stored)
    if stored.ratings is not None:
        scale = dataset.ratings.scale
        fitting = stored.ratings.filter(pl.col("rating").is_between(scale.low, scale.high))
        if outside := len(stored.ratings) - len(fitting):
            message = f"Passed over {outside:,} of the database's ratings, outside {scale}."
            warnings.warn(message, StarcastWarning, stacklevel=4)
        dataset = dataset.overlaid(Dataset.read(fitting, scale)) if len(fitting) else dataset
    if not len(dataset.ratings):
        raise EmptySource("The database's deletions leave no ratings.")
    return dataset, extras.overlaid(Extras(events=stored.events))


def _without_deleted(dataset: Dataset, extras: Extras, stored: History) -> tuple[Dataset, Extras]:
    ratings, deletions = dataset.ratings, Deletions.of(stored, dataset.users, dataset.items)
    if deletions and (gone := deletions.cover(ratings.users, ratings.items, ratings.times)).any():
        dataset = replace(dataset, ratings=ratings[~gone])
    for name, column in (("events", "user"), ("users", ID)):
        if deletions and (table := extras.tables().get(name)) is not None:
            users, numbers = Ids.numbering(table[column])
            theirs = Deletions.of(stored, users, dataset.items)
            assert theirs
            times = table["timestamp"].to_numpy() if name == "events" else None
            kept = ~theirs.cover(numbers, None, times)
            extras = extras if kept.all() else replace(extras, **{name: table.filter(kept)})
    return dataset, extras


def with_stored(
    dataset: Dataset | None, extras: Extras, stored: History, scale: Scale | None
) -> tuple[Dataset, Extras]:
    """For a training from nothing: as if the sources had been written with these changes."""
    tables = []
    if dataset is not None:
        dataset, extras = _without_deleted(dataset, extras, stored)
        tables.append(dataset.table())
    if stored.ratings is not None:
        tables.append(stored.ratings)
    if not sum(map(len, tables)):
        raise EmptySource("The database leaves no ratings to train on. Give a ratings file too.")
    both = pl.concat([table.select(tables[0].columns) for table in tables], how="vertical_relaxed")
    merged = Dataset.read(both, scale or Scale.of(both["rating"].cast(pl.Float32).to_numpy()))
    if dataset is not None:
        merged = replace(
            merged, users=merged.users.like(dataset.users), items=merged.items.like(dataset.items)
        )
    return merged, extras.overlaid(Extras(events=stored.events))
