"""Ratings, events and deletions on their way to the database, and a true account of each."""

import time
from collections.abc import Sequence
from itertools import compress
from typing import Any, cast

import numpy as np
import polars as pl

from starcast.data.events import DISMISS
from starcast.data.features import ID
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.interactions import Interactions
from starcast.data.merge import compare
from starcast.data.ratings import Ratings
from starcast.errors import StarcastError, count, quote
from starcast.io.store import ListKey, Row
from starcast.server import schemas
from starcast.server.service import Service
from starcast.server.tracking import RESPONSE_DAYS, UNTRACKED, key_of

Reply = dict[str, Any]


def add_ratings(service: Service, given: Sequence[schemas.Rating]) -> Reply:
    if not service.trained.ratings:
        raise StarcastError("This model has learnt from events alone. Post to /api/events.")
    _check_ratings(service, np.array([row.rating for row in given]))
    rows = _rows(service, "ratings", given, [row.rating for row in given])
    superseded = _superseded(service, rows)
    current = [row for row in rows if row not in superseded]
    responses, notes = _responses(given)
    stored = service.store.add_ratings(current, responses)
    notes += _notes_on_ids(service, current)
    if stored < len(rows):
        notes.append(
            f"Left out {count(len(rows) - stored, 'rating')}: the user has a later one of that "
            "item. A rating with no timestamp always counts."
        )
    return _reply(notes, stored=stored)


def add_events(service: Service, given: Sequence[schemas.Event]) -> Reply:
    rows = _rows(service, "events", given, [row.weight for row in given])
    types = [row.type and row.type.lower() for row in given]
    responses, notes = _responses(list(compress(given, (each != DISMISS for each in types))))
    service.store.add_events(rows, types, responses)
    notes += _notes_on_ids(service, rows)
    if weightless := sum(row.weight == 0 for row in given):
        notes.append(f"With a weight of 0, {count(weightless, 'event')} will change no list.")
    return _reply(notes, stored=len(rows))


def delete(service: Service, name: str, item_name: str | None) -> Reply:
    """Even where nothing is found, the deletion is kept: a training may be reading it just now."""
    user = service.trained.users.as_written(name)
    log = service.interactions(user)
    _, rated = log.rated_ids()
    if item_name is None:
        item, found = None, bool(log.ratings or log.events) or _has_attributes(service, user, log)
    else:
        item = item_name if item_name in rated else service.catalogue.id_to_store(item_name)
        found = item in rated
    service.store.delete(user, item)
    service.deletions.refresh()
    what = "ratings or events" if item is None else f"rating of item {quote(item)}"
    return _reply([] if found else [f"User {quote(user)} has no {what}."], deleted=found)


def _responses(given: Sequence[schemas.Response]) -> tuple[dict[str, ListKey], list[str]]:
    """The lists that the rows name, and any note. A wrong id must not cost the row itself."""
    keys = {row.list_id: key_of(row.list_id) for row in given if row.list_id}
    responses = {list_id: key for list_id, key in keys.items() if key}
    notes = [
        f"The list_id {quote(list_id)} is of no list of the last {RESPONSE_DAYS} days, so it "
        "counts as no response."
        for list_id in sorted(keys.keys() - responses.keys() - {UNTRACKED})[:1]
    ]
    return responses, notes


def _check_ratings(service: Service, values: np.ndarray) -> None:
    scale, levels = service.scale, service.trained.levels
    faults = {
        f"is outside the scale, {scale}": (values < scale.low) | (values > scale.high),
        f"is not among the model's levels, {', '.join(levels.names())}": ~levels.admit(values),
    }
    for complaint, is_faulty in faults.items():
        if is_faulty.any():
            place = is_faulty.argmax()
            raise StarcastError(f"ratings.{place}: {quote(values[place])} {complaint}.")


def _rows(
    service: Service, field: str, pairs: Sequence[schemas.Pair], values: Sequence[float | None]
) -> list[Row]:
    """With titles turned into ids, and with ids as the model spells them."""
    rows = []
    for place, (pair, value) in enumerate(zip(pairs, values, strict=True)):
        try:
            item = service.catalogue.id_to_store(str(pair.item))
        except StarcastError as error:
            raise StarcastError(f"{field}.{place}: {error}") from None
        user = service.trained.users.as_written(str(pair.user))
        rows.append((user, item, value, cast(float | None, pair.timestamp)))
    return rows


def _superseded(service: Service, rows: list[Row]) -> set[Row]:
    """The rows whose pair has a later rating in the model. The database checks its own."""
    if all(row[3] is None for row in rows):
        return set()
    names, items, values, times = zip(*rows, strict=True)
    users, user_numbers = Ids.in_order(names)
    known = service.trained.interactions.of_users(users)
    known = known.without(service.store.interactions(users.text.to_list()).deletions)
    item_numbers = known.items.numbers(pl.Series(items))
    columns = user_numbers, item_numbers, np.array(values)
    stated = np.array(times, float)
    stated[stated > time.time()] = np.nan  # a time in the future is no time
    given = Ratings(*columns, len(users), len(known.items), service.scale, stated)
    is_superseded = compare(known.ratings, given, is_live=True).is_superseded
    return set(compress(rows, is_superseded & (item_numbers != UNKNOWN)))


def _has_attributes(service: Service, user: str, log: Interactions) -> bool:
    attributes = service.trained.dataset.tables.get("users")
    is_deleted = log.deletions.cover_users(pl.Series([user])).any()
    return attributes is not None and user in attributes[ID] and not is_deleted


def _notes_on_ids(service: Service, rows: list[Row]) -> list[str]:
    trained, notes = service.trained, []
    users, items = (pl.Series([row[at] for row in rows], dtype=pl.String) for at in (0, 1))
    is_new = service.catalogue.ids.numbers(items) == UNKNOWN
    if is_new.any():
        first = quote(items[int(is_new.argmax())])
        notes.append(
            f"Item {first} is new to the model, so it changes no answer yet. Put it to /api/items."
        )
    suits = trained.users.keep_type(users)
    if not suits.all():
        notes.append(
            f"The model's users are integers, and {quote(users.filter(~suits)[0])} is not. The "
            "server answers for them, but no update will learn from them."
        )
    return notes


def _reply(notes: list[str], **facts: object) -> Reply:
    return {**facts, "notes": notes} if notes else facts
