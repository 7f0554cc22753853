"""Making the workers' shards of a data set agree, in their items and in all but their users."""

import warnings
from dataclasses import replace

import numpy as np
import polars as pl

from starcast.data.dataset import NO_IDS, Dataset
from starcast.data.events import SCHEMA, Events
from starcast.data.ids import Ids
from starcast.data.interactions import Interactions
from starcast.data.ratings import Scale
from starcast.data.workers import SINGLE_PROCESS, ProcessGroup, too_many_workers
from starcast.errors import warn
from starcast.io.tabular.sharding import Shard
from starcast.recommender import sources


def for_training(
    given: Dataset, stored: Dataset | None, scale: Scale | None, shard: Shard
) -> Dataset:
    """`sources.for_training`, of this worker's shard. Each worker's warnings reach them all."""
    group = shard.group
    if group.size == 1:
        return sources.for_training(given, stored, scale)
    with warnings.catch_warnings(record=True, action="always") as caught:
        own = stored and _own_part(stored, shard)
        merged = sources.for_training(_agreed(given, group), own, scale)
    for rank, messages in enumerate(group.gather([str(each.message) for each in caught])):
        for message in messages:
            warn(f"Worker {rank}: {message}")
    return _agreed(merged, group)


def _own_part(stored: Dataset, shard: Shard) -> Dataset:
    """Of a server's database. Every worker keeps all of its items and deletions."""
    log = stored.interactions
    users = log.all_users[np.flatnonzero(shard.holds(log.all_users.text))]
    return replace(stored, interactions=log.of_users(users))


def _agreed(dataset: Dataset, group: ProcessGroup) -> Dataset:
    log, tables = dataset.interactions, dict(dataset.tables)
    if "users" in tables and not group.any(len(tables["users"])):
        del tables["users"]
    if group.any(log.all_users) and not log.all_users:
        raise too_many_workers(group)
    events = log.events or Events(pl.DataFrame(schema=SCHEMA))
    future_times = np.unique(group.concatenate(log.future_times))
    log = replace(
        _with_agreed_ratings(_with_agreed_ids(log, group), group),
        events=events if group.any(events) else None,
        future_times=future_times,
    )
    return replace(dataset, interactions=log, tables=tables)


def _with_agreed_ids(log: Interactions, group: ProcessGroup) -> Interactions:
    items = Ids(NO_IDS)
    for others in group.gather(log.items.text):  # which finds 42.0 as 42
        items = items.extended(others)
    users_are_integers, items_are_integers = (
        kinds[0] if len(set(kinds := group.gather(ids.integer))) == 1 else False
        for ids in (log.users, log.items)
    )
    users = replace(log.users, integer=users_are_integers)
    return log.renumbered(users, Ids(items.text.sort(), items_are_integers))


def _with_agreed_ratings(log: Interactions, group: ProcessGroup) -> Interactions:
    ratings = replace(log.ratings, group=group)
    if group.any(ratings) and not ratings:
        raise too_many_workers(group)
    if group.any(ratings.trusted is not None):
        ratings = replace(ratings, trusted=ratings.trusted_times())
    scales = group.gather(ratings.scale)
    scale = Scale(min(each.low for each in scales), max(each.high for each in scales))
    return replace(log, ratings=replace(ratings, scale=scale))


def alone(dataset: Dataset) -> Dataset:
    """The shard, as a data set of its own. It keeps the statistics of everyone's events."""
    log = dataset.interactions
    own = replace(log, ratings=replace(log.ratings, group=SINGLE_PROCESS))
    if log.events is not None:
        own = replace(own, events=replace(log.events, statistics=log.event_statistics))
    return replace(dataset, interactions=own)
