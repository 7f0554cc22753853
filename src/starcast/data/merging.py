"""New rows and a rating database's changes, merged into the data that a model trains on.

Whatever is left out is counted, in a warning.
"""

import time
import warnings
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from starcast.data.arrays import Floats, Mask
from starcast.data.attributes import ID
from starcast.data.deletions import Deletions, Tombstones
from starcast.data.events import EventWeights, trusted_event_times
from starcast.data.extras import Extras
from starcast.data.history import History
from starcast.data.ids import Ids
from starcast.data.interactions import Interactions
from starcast.data.levels import Levels
from starcast.data.ratings import DAY, NO_TIMES, Scale
from starcast.errors import EmptySource, StarcastWarning, count, quote

NO_IDS = Ids(pl.Series(dtype=pl.String))
HORIZON = 365 * DAY  # a time further ahead needs no remembering: it stays in the future
ENOUGH_RATINGS = 100  # in a file, for it to show which values its scale has


@dataclass(frozen=True)
class TrainingData:
    dataset: Interactions | None
    extras: Extras
    tombstones: Tombstones = field(default_factory=Tombstones)
    # Timestamps that were in the future when they were first read, as local times read as UTC are.
    # They stay untrusted once they have passed, or an old export would beat a later deletion.
    premature: Floats = field(default_factory=NO_TIMES.copy)

    @classmethod
    def of(cls, dataset: Interactions | None, extras: Extras, *known: Floats) -> Self:
        """With these rows' own premature times, and those that are `known` already."""
        columns = [] if extras.events is None else [extras.events["timestamp"].to_numpy()]
        if dataset is not None and dataset.ratings.times is not None:
            columns.append(dataset.ratings.times)
        now = time.time()
        ahead = [times[(times > now) & (times < now + HORIZON)] for times in columns]
        premature = np.unique(np.concatenate([NO_TIMES, *known, *ahead]))
        if dataset is not None:
            dataset = replace(dataset, ratings=dataset.ratings.distrusting(premature))
        return cls(dataset, extras, premature=premature)


def for_training(given: TrainingData, stored: History, scale: Scale | None) -> TrainingData:
    """As if the sources had been written with the database's changes."""
    tombstones = _with_deletions(Tombstones(), stored)
    kept = _admitted(given, tombstones)
    dataset, extras = kept.dataset, kept.extras
    if given.dataset is not None:
        stored = _with_suitable_ids(stored, given.dataset)
    rows = _within(stored.ratings, scale)
    if given.dataset is not None and len(given.dataset.ratings) >= ENOUGH_RATINGS:
        rows = _on_the_levels(rows, Levels.of(given.dataset.ratings))
    if rows is not None:
        newer = Interactions.of_rows(rows)
        dataset = newer if dataset is None else dataset.overlaid(newer, is_stored=True)
    if dataset is None or not len(dataset.ratings):
        raise EmptySource("The database leaves no ratings to train on. Give a ratings file too.")
    dataset = dataset.tidied(scale or Scale.of(dataset.ratings.values))
    extras = extras.overlaid(Extras(events=stored.events))
    return TrainingData(dataset, extras, tombstones, given.premature)


def for_update(
    old: TrainingData,
    given: TrainingData,
    stored: History | None,
    levels: Levels,
    event_weights: EventWeights | None,
) -> tuple[TrainingData, bool]:
    """The merged data, and whether any of `old` was deleted. Known ids keep their numbers."""
    tombstones = _with_deletions(old.tombstones, stored)
    remaining, has_deleted = _after_new_deletions(old, stored)
    given = _admitted(given, tombstones)
    dataset, extras = remaining.dataset, remaining.extras.overlaid(given.extras, event_weights)
    assert dataset
    if given.dataset is not None:
        if older := dataset.count_superseded(given.dataset):
            _warn(f"Left out {count(older, 'rating')}: the model has later ones of those pairs.")
        dataset = dataset.overlaid(given.dataset)
    if stored:
        stored = _with_suitable_ids(stored, dataset)
        rows = _on_the_levels(_within(stored.ratings, dataset.ratings.scale), levels)
        if rows is not None:
            dataset = _with_stored_ratings(dataset, given.dataset, Interactions.of_rows(rows))
        extras = extras.overlaid(Extras(events=stored.events))
    if not len(dataset.ratings):
        raise EmptySource("The database's deletions leave no ratings.")
    return TrainingData(dataset, extras, tombstones, given.premature), has_deleted


def _with_deletions(tombstones: Tombstones, stored: History | None) -> Tombstones:
    if stored is None or stored.deletions is None:
        return tombstones
    return tombstones.extended(tombstones.unapplied(stored.deletions))


def _after_new_deletions(old: TrainingData, stored: History | None) -> tuple[TrainingData, bool]:
    if stored is None or stored.deletions is None:
        return old, False
    assert old.dataset
    rows = old.tombstones.unapplied(stored.deletions)
    remaining, removed = _without_deleted(old, Tombstones().extended(rows))
    erasures = Deletions.of(rows, old.dataset.users, NO_IDS).erasures
    return remaining, bool(removed or np.isfinite(erasures).any())


def _admitted(given: TrainingData, tombstones: Tombstones) -> TrainingData:
    """New rows, less those that have been deleted, and less any id that only those had."""
    kept, removed = _without_deleted(given, tombstones)
    if not removed:
        return given
    rows = " and ".join(count(number, noun) for noun, number in removed.items())
    _warn(
        f"Left out {rows}, deleted through the server. A row counts again only "
        "if its timestamp is later than the deletion, or if it is given to the server."
    )
    return replace(kept, dataset=kept.dataset and kept.dataset.tidied())


def _without_deleted(
    data: TrainingData, tombstones: Tombstones
) -> tuple[TrainingData, dict[str, int]]:
    """The rest, and how many rows of each kind have gone."""
    dataset, tables, removed = data.dataset, data.extras.tables(), dict[str, int]()
    if not tombstones:
        return data, removed
    if dataset is not None:
        ratings, deletions = dataset.ratings, tombstones.among(dataset.users, dataset.items)
        gone = deletions.cover(ratings.users, ratings.items, ratings.trusted_times())
        if gone.any():
            dataset = replace(dataset, ratings=ratings[~gone])
            removed["rating"] = int(gone.sum())
    for name, column, noun in (("events", "user", "event"), ("users", ID, "user attribute row")):
        if (table := tables.get(name)) is not None:
            users, numbers = Ids.numbering(table[column])
            times = (
                trusted_event_times(table, data.premature)
                if name == "events"
                else np.full(len(table), -np.inf)
            )
            gone = tombstones.among(users, NO_IDS).cover(numbers, None, times)
            if gone.any():
                tables[name] = table.filter(~gone)
                removed[noun] = int(gone.sum())
    return replace(data, dataset=dataset, extras=Extras(**tables)), removed


def _with_stored_ratings(
    dataset: Interactions, given: Interactions | None, stored: Interactions
) -> Interactions:
    """With the database's ratings, which beat all that are not known to be later."""
    merged = dataset.overlaid(stored, is_stored=True)
    if given is not None and merged is not dataset:
        lost = merged.count_differing(given) - dataset.count_differing(given)
        if lost > 0:
            _warn(
                f"Left out {count(lost, 'rating')}: the database has others of those pairs, and "
                "only a later timestamp beats them."
            )
    return merged


def _with_suitable_ids(stored: History, dataset: Interactions) -> History:
    """One stray id must not turn a model's integers into text."""
    tables, strays = {"ratings": stored.ratings, "events": stored.events}, []
    for name, table in tables.items():
        for role, ids in (("user", dataset.users), ("item", dataset.items)):
            if table is not None:
                suits = ids.keep_type(table[role])
                strays += table[role].filter(~suits).to_list()
                table = table.filter(suits)
        tables[name] = table if table is not None and len(table) else None
    if strays:
        _warn(
            f"Left out {count(len(strays), 'row')} of the database, since the model's ids are "
            f"integers and {quote(strays[0])} is not. The server still answers from them."
        )
    return replace(stored, ratings=tables["ratings"], events=tables["events"])


def _within(rows: pl.DataFrame | None, scale: Scale | None) -> pl.DataFrame | None:
    if rows is None or scale is None:
        return rows
    is_within = rows["rating"].is_between(scale.low, scale.high).to_numpy()
    return _only(rows, is_within, f"outside the scale, {scale}")


def _on_the_levels(rows: pl.DataFrame | None, levels: Levels) -> pl.DataFrame | None:
    if rows is None:
        return None
    reason = f"not among the levels, {', '.join(levels.names())}"
    return _only(rows, levels.admit(rows["rating"].to_numpy()), reason)


def _only(rows: pl.DataFrame, kept: Mask, reason: str) -> pl.DataFrame | None:
    if len(others := rows.filter(~kept)):
        _warn(
            f"Left out {count(len(others), 'rating')} of the database, such as "
            f"{others['rating'][0]:g}: {reason}."
        )
    return rows.filter(kept) if kept.any() else None


def _warn(message: str) -> None:
    warnings.warn(message, StarcastWarning, stacklevel=5)
