"""Ratings, events and deletions on their way to the database, and a true account of each."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import polars as pl

from starcast.data.attributes import ID
from starcast.data.history import History
from starcast.data.ids import UNKNOWN
from starcast.data.record import Record
from starcast.errors import StarcastError, count, quote
from starcast.io.store import Row
from starcast.server import schemas
from starcast.server.served import Served

Reply = dict[str, Any]


def rate(served: Served, given: Sequence[schemas.Rating]) -> Reply:
    _check_ratings(served, np.array([row.rating for row in given]))
    rows = _rows(served, "ratings", given, [row.rating for row in given])
    outdated = _outdated(served, rows)
    current = [row for row in rows if row not in outdated]
    stored = served.store.rate(current)
    notes = _notes_on_ids(served, current)
    if stored < len(rows):
        notes.append(
            f"Left out {count(len(rows) - stored, 'rating')}: the user has a later one of that "
            "item. A rating with no timestamp always counts."
        )
    return _reply(notes, stored=stored)


def notice(served: Served, given: Sequence[schemas.Event]) -> Reply:
    rows = _rows(served, "events", given, [row.weight for row in given])
    served.store.notice(rows)
    notes = _notes_on_ids(served, rows)
    if weightless := sum(row.weight == 0 for row in given):
        notes.append(f"With a weight of 0, {count(weightless, 'event')} will change no list.")
    return _reply(notes, stored=len(rows))


def delete(served: Served, name: str, item_name: str | None) -> Reply:
    """Even where nothing is found, the deletion is kept: a training may be reading it just now."""
    user = served.trained.dataset.users.as_written(name)
    stored = served.store.history([user])
    ratings = served.current_ratings(user, stored)["item"]
    if item_name is None:
        item, found = None, len(ratings) > 0 or _has_events_or_attributes(served, user, stored)
    else:
        item = item_name if item_name in ratings else served.catalogue.id_to_store(item_name)
        found = item in ratings
    served.store.delete(user, item)
    what = "ratings or events" if item is None else f"rating of item {quote(item)}"
    return _reply([] if found else [f"User {quote(user)} has no {what}."], deleted=found)


def _check_ratings(served: Served, values: np.ndarray) -> None:
    scale, levels = served.scale, served.trained.levels
    faults = {
        f"is outside the scale, {scale}": (values < scale.low) | (values > scale.high),
        f"is not among the model's levels, {', '.join(levels.names())}": ~levels.admit(values),
    }
    for complaint, is_faulty in faults.items():
        if is_faulty.any():
            place = is_faulty.argmax()
            raise StarcastError(f"ratings.{place}: {quote(values[place])} {complaint}.")


def _rows(
    served: Served, field: str, pairs: Sequence[schemas.Pair], values: Sequence[float | None]
) -> list[Row]:
    """With titles turned into ids, and with ids as the model spells them."""
    rows = []
    for place, (pair, value) in enumerate(zip(pairs, values, strict=True)):
        try:
            item = served.catalogue.id_to_store(str(pair.item))
        except StarcastError as error:
            raise StarcastError(f"{field}.{place}: {error}") from None
        user = served.trained.dataset.users.as_written(str(pair.user))
        rows.append((user, item, value, cast(float | None, pair.timestamp)))
    return rows


def _outdated(served: Served, rows: list[Row]) -> set[Row]:
    """The rows whose pair has a later rating in the model. The database checks its own."""
    if all(row[3] is None for row in rows):
        return set()
    timed = pl.DataFrame(rows, History.RATINGS, orient="row").drop_nulls("timestamp")
    dataset, stored = served.trained.dataset, served.store.history(list(set(timed["user"])))
    record = Record.of(stored, dataset.items, served.scale)
    users = timed["user"].unique()
    known = dataset.ratings.of_users(dataset.users.numbers(users))
    known = record.sparing(known, record.users.numbers(users))
    latest = pl.DataFrame(
        {
            "user": users.gather(known.users),
            "item": dataset.items.text.gather(known.items),
            "latest": known.trusted_times(),
        }
    )
    older = timed.join(latest, ["user", "item"]).filter(pl.col("timestamp") < pl.col("latest"))
    return set(older.drop("latest").rows())


def _has_events_or_attributes(served: Served, user: str, stored: History) -> bool:
    if stored.events is not None:
        return True
    if stored.deletions is not None and stored.deletions["item"].has_nulls():
        return False  # they have been deleted before
    extras = served.trained.extras
    tables = (extras.events, "user"), (extras.users, ID)
    return any(table is not None and user in table[column] for table, column in tables)


def _notes_on_ids(served: Served, rows: list[Row]) -> list[str]:
    dataset, notes = served.trained.dataset, []
    users, items = (pl.Series([row[at] for row in rows], dtype=pl.String) for at in (0, 1))
    if (is_new := dataset.items.numbers(items) == UNKNOWN).any():
        first = quote(items[int(is_new.argmax())])
        notes.append(f"Item {first} is new to the model, so it changes no answer yet.")
    if dataset.users.are_integers and not (suits := dataset.users.keep_type(users)).all():
        notes.append(
            f"The model's users are integers, and {quote(users.filter(~suits)[0])} is not. The "
            "server answers for them, but no update will learn from them."
        )
    return notes


def _reply(notes: list[str], **facts: object) -> Reply:
    return {**facts, "notes": notes} if notes else facts
