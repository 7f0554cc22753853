"""Joining the sources of a training or an update: a model's own data, new files, and a database.

`Dataset.merged` decides what counts. This puts the sources in order, keeps out the database's rows
that do not suit the model, and counts whatever is left out in a warning.
"""

from dataclasses import replace

import polars as pl

from starcast.data.arrays import Mask
from starcast.data.dataset import Dataset, StorePosition
from starcast.data.deletions import Deletions
from starcast.data.events import EventWeights
from starcast.data.features import AVAILABLE, ID, availability
from starcast.data.ids import Ids
from starcast.data.interactions import Interactions
from starcast.data.levels import Levels
from starcast.data.merge import Comparison, compare
from starcast.data.ratings import Scale
from starcast.errors import EmptySource, count, quote, warn

ENOUGH_RATINGS = 100  # in a file, for it to show which values its scale has


def for_training(given: Dataset, stored: Dataset | None, scale: Scale | None) -> Dataset:
    """As if the files had been written with the database's changes."""
    if stored is None:
        return replace(given, interactions=given.interactions.with_future_times())
    log = given.interactions.with_future_times(stored.interactions.future_times)
    levels = Levels.of(log.ratings) if log.ratings.total_size() >= ENOUGH_RATINGS else None
    kept = _without_deleted(replace(given, interactions=log), stored.interactions.deletions)
    merged = _with_stored(kept, stored, scale, levels)
    group = log.group
    has_events = group.any(merged.interactions.events)
    if not group.any(merged.interactions.ratings) and (log.ratings or not has_events):
        raise EmptySource("The database leaves no ratings to train on. Give a ratings file too.")
    return replace(merged, interactions=merged.interactions.tidied().with_scale(scale))


def position_for(old: Dataset, given: Dataset) -> StorePosition | None:
    """Where to go on reading the database. All of it must overrule a file's ratings and items."""
    return None if given.interactions.ratings or "items" in given.tables else old.position


def for_update(
    old: Dataset,
    given: Dataset,
    stored: Dataset | None,
    levels: Levels,
    event_weights: EventWeights | None,
) -> tuple[Dataset, bool]:
    """The merged data, and whether any of `old` was deleted. Known ids keep their numbers."""
    known = [old.interactions.future_times, *([stored.interactions.future_times] if stored else [])]
    new_log = given.interactions.with_future_times(*known)
    merged = replace(old, interactions=old.interactions.with_future_times(new_log.future_times))
    has_deleted = False
    if stored:  # its deletions come first, so that they also keep out the files' rows
        deletions = stored.interactions.deletions
        merged = merged.merged(Dataset(replace(Interactions.from_rows(), deletions=deletions)))
        new_deletions = deletions.since(old.interactions.deletions)
        has_deleted = _sizes(merged) != _sizes(old)
        if new_deletions:
            has_deleted |= bool(new_deletions.cover_users(old.interactions.users.text).any())

    given = _without_deleted(replace(given, interactions=new_log), merged.interactions.deletions)
    comparison = _compared(merged.interactions, given.interactions)
    if n_older := (comparison.is_superseded & ~comparison.same_value).sum():
        warn(f"Left out {count(n_older, 'rating')}: the model has later ones of those pairs.")
    merged = merged.merged(given, event_weights)
    if stored:
        log = merged.interactions
        merged = _with_stored(merged, stored, log.ratings.scale, levels)
        had, has = (_compared(each, given.interactions) for each in (log, merged.interactions))
        if (n_lost := had.same_value.sum() - has.same_value.sum()) > 0:
            warn(
                f"Left out {count(n_lost, 'rating')}: the database has others of those pairs, and "
                "only a later timestamp beats them."
            )
        if "items" in given.tables and (n_items := _overruled(given.tables["items"], stored)):
            warn(
                f"The database overrules whether {count(n_items, 'item')} can be listed. To leave "
                "that to the items file, put null as their `available`."
            )
    else:
        merged = replace(merged, position=position_for(old, given))
    if old.interactions.ratings and not merged.interactions.ratings:
        raise EmptySource("The database's deletions leave no ratings.")
    given.check_ids(merged.interactions, is_update=True)
    return merged, has_deleted


def _overruled(items: pl.DataFrame, stored: Dataset) -> int:
    """The items whose availability in a file is not that in the database."""
    put = stored.tables.get("items", pl.DataFrame())
    if AVAILABLE not in items or AVAILABLE not in put:
        return 0
    both = items.select(ID, AVAILABLE).join(put.select(ID, put=AVAILABLE), ID)
    return int((availability(both[AVAILABLE]) != availability(both["put"])).sum())


def _compared(older: Interactions, newer: Interactions) -> Comparison:
    return compare(older.ratings, newer.renumbered(older.users, older.items).ratings)


def _sizes(dataset: Dataset) -> dict[str, int]:
    """Of all that a deletion can remove."""
    log = dataset.interactions
    return {
        "rating": len(log.ratings),
        "event": len(log.events or ()),
        "user attribute row": len(dataset.tables.get("users", ())),
    }


def _without_deleted(given: Dataset, deletions: Deletions) -> Dataset:
    kept = given.without(deletions)
    before, after = _sizes(given), _sizes(kept)
    removed = [count(n - after[noun], noun) for noun, n in before.items() if n > after[noun]]
    if removed:
        warn(
            f"Left out {' and '.join(removed)}, deleted through the server. A row counts again "
            "only if its timestamp is later than the deletion, or if it is given to the server."
        )
    return kept


def _with_stored(
    dataset: Dataset, stored: Dataset, scale: Scale | None, levels: Levels | None
) -> Dataset:
    """Without an item table of its own, the database's items serve only the lists."""
    log, tables = _suitable(stored.interactions, dataset.interactions, scale, levels), {}
    if "items" in stored.tables:
        name = "items" if "items" in dataset.tables else "labels"
        items, known = stored.tables["items"], dataset.tables.get(name)
        if known is not None:  # as that table spells them
            spelling = Ids(known[ID]).as_written
            items = items.with_columns(pl.Series(ID, map(spelling, items[ID]), pl.String))
        tables[name] = items
    return dataset.merged(replace(stored, interactions=log, tables=tables))


def _suitable(
    stored: Interactions, log: Interactions, scale: Scale | None, levels: Levels | None
) -> Interactions:
    """The database's rows that fit this log's ids, and any scale and levels."""
    stored = _with_suitable_ids(stored, log)
    if scale:
        values = stored.ratings.values
        is_within = values == values.clip(scale.low, scale.high)
        stored = _with_only(stored, is_within, f"outside the scale, {scale}")
    if levels:
        values = stored.ratings.values.astype(str).astype(float)
        reason = f"not among the levels, {', '.join(levels.names())}"
        stored = _with_only(stored, levels.admit(values), reason)
    return stored


def _with_suitable_ids(stored: Interactions, log: Interactions) -> Interactions:
    """One stray id must not turn a model's integers into text."""
    ratings, events, strays = stored.ratings, stored.events, list[str]()
    for role, ids, own in (("user", log.users, stored.users), ("item", log.items, stored.items)):
        names = own.text.gather(ratings.users if role == "user" else ratings.items)
        suits = ids.keep_type(names).to_numpy()
        strays.extend(names.filter(~suits))
        ratings = ratings[suits]
        if events:
            suits = ids.keep_type(events.table[role]).to_numpy()
            strays.extend(events.table[role].filter(~suits))
            events = events[suits]
    if strays:
        warn(
            f"Left out {count(len(strays), 'row')} of the database, since the model's ids are "
            f"integers and {quote(strays[0])} is not. The server still answers from them."
        )
    return replace(stored, ratings=ratings, events=events)


def _with_only(stored: Interactions, kept: Mask, reason: str) -> Interactions:
    if len(others := stored.ratings.values[~kept]):
        n_others = count(len(others), "rating")
        warn(f"Left out {n_others} of the database, such as {others[0]:g}: {reason}.")
    return replace(stored, ratings=stored.ratings[kept])
