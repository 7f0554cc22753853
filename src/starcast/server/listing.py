"""One list, from its request to its reply."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from starcast.data.query import Query
from starcast.errors import StarcastError
from starcast.io.history import read_history
from starcast.recommender.filters import Filters
from starcast.recommender.predict import RatingPredictor
from starcast.recommender.recommend import ListOptions, recommend
from starcast.server import schemas
from starcast.server.access import Access
from starcast.server.pages import Page, hashes_of
from starcast.server.reasons import reasons
from starcast.server.service import Rows, Service, prepared
from starcast.server.tracking import UNTRACKED, Tracker, new_list_id

MAX_DETAILED = 50


def filters_of(access: Access, asked: schemas.Filters) -> Filters:
    return access.narrowed(Filters.read(access.catalogue, asked.only, asked.exclude, asked.where))


def answer(
    service: Service,
    access: Access,
    tracker: Tracker,
    asked: schemas.ListRequest,
    user: str | None,
    history: list[schemas.Interaction] | None = None,
) -> dict[str, Any]:
    """For a user, a history, or a user with a session's history on top."""
    if asked.details and asked.n > MAX_DETAILED:
        raise StarcastError(f"With details, n is {MAX_DETAILED} at most.")
    key = tracker.key(service.checksum, user if asked.by == "relevance" else None)
    list_id = new_list_id(key) if asked.track else UNTRACKED
    page, filters = Page(list_id, hashes_of(())), filters_of(access, asked)
    if asked.page:
        page = Page.parse(asked.page)
        filters = filters.within(~np.isin(service.item_hashes, page.shown))
    given = asked.model_dump(include={"n", "at", "liked", "by", "variety", "seen"})
    options = ListOptions.of(service.trained.interactions, filters=filters, **given)
    ranker = access.ranker
    if key.is_control:
        ranker, options = ranker.by_popularity(), replace(options, variety=0)

    query, predictor, notes = _query(service, access, user, history, options.now)
    query = options.timed(query)
    table = recommend(ranker, predictor, query, options)
    rows = _detailed(service, predictor, table) if asked.details else service.rows(table)
    for row in rows:
        row["rank"] += len(page.shown)
    # An explanation is of the ranker's score, which a list by rating does not use.
    is_personal = bool(query.history if asked.by == "relevance" else query.rated)
    is_personal &= not key.is_control
    if asked.details and asked.by == "relevance" and is_personal:
        tables = reasons(service.trained, ranker, query, table["item"])
        for row, own in zip(rows, tables, strict=True):
            row["because"] = service.rows(own)

    if asked.track and rows and not asked.page:
        tracker.count(key)
    is_full = len(rows) == asked.n
    return {
        "items": rows,
        "notes": [*notes, *filters.notes],
        "personal": is_personal,
        "control": bool(key.is_control),
        "list_id": page.list_id,
        "next": page.next_token(hashes_of(str(row["item"]) for row in rows)) if is_full else None,
    }


def _query(
    service: Service,
    access: Access,
    user: str | None,
    history: list[schemas.Interaction] | None,
    now: float,
) -> tuple[Query, RatingPredictor, list[str]]:
    """With any notes."""
    if user is not None and not history:
        return service.query(user)
    trained = service.trained
    ids = service.recommender.anonymous if user is None else service.ids([user])
    columns = {"item": pl.String, "rating": pl.Float64, "timestamp": pl.Float64}
    entries = [(row.item, row.rating, row.timestamp) for row in history or ()]
    table = pl.DataFrame(entries, columns, orient="row")
    whole = read_history(table, None, access.catalogue, trained.interactions, ids)
    log, _, notes = access.usable_part(whole)
    stored, away = (None, []) if user is None else service.stored([user])
    if stored:
        log = stored.with_times().merged(log, "add", now)
    return *prepared(trained, ids, log, now), [*away, *notes]


def _detailed(service: Service, predictor: RatingPredictor, table: pl.DataFrame) -> Rows:
    """One user's list, with what a page needs to show each item."""
    rows, levels = service.tagged(table), service.trained.levels.names()
    for row in rows:
        row["because"] = []
    if service.trained.predicts_ratings:
        predictions = predictor.table(table["user"], table["item"], None, probabilities=True)
        for row, probabilities in zip(rows, predictions.select("^p_.*$").rows(), strict=True):
            row["probabilities"] = dict(zip(levels, probabilities, strict=True))
    return rows
