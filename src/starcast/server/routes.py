"""The API."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, cast

import numpy as np
import polars as pl
from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import JSONResponse

from starcast.advice import Adviser
from starcast.data.history import History
from starcast.data.store import Row
from starcast.errors import StarcastError, quote
from starcast.listing import Wishes
from starcast.server import schemas
from starcast.server.schemas import reply
from starcast.server.served import Served

MOST_DETAILED = 50
LIST = reply(items=list[schemas.Recommendation], notes=list[str])

FAULTS = {
    400: "The request does not suit this model.",
    401: "No token, or a wrong one.",
    403: "The public token does not allow it.",
    413: "The body is too large.",
    422: "The request is malformed.",
    503: "The database is locked, or the disk is full. Nothing was stored.",
}
router = APIRouter(
    prefix="/api",
    responses={
        code: {"model": schemas.Fault, "description": text} for code, text in FAULTS.items()
    },
)


def _in_turn(route: Callable[..., JSONResponse]) -> Callable[..., Awaitable[JSONResponse]]:
    """Quick answers queue for one thread, where they need not fight over the interpreter.

    Writes, which wait for the disk, and predictions, which may be many, get threads of their own.
    """

    @functools.wraps(route)
    async def queued(request: Request, **asked: Any) -> JSONResponse:
        return await asyncio.wrap_future(request.state.answerer.submit(route, request, **asked))

    return queued


def _served(request: Request) -> Served:
    return request.state.live.served


@router.get("/recommend", responses=LIST)
@_in_turn
def recommend(request: Request, asked: Annotated[schemas.UsersList, Query()]) -> JSONResponse:
    """What a user is likely to pick up next, and to like."""
    served = _served(request)
    return _listed(served, served.adviser([asked.user]), asked.user, asked)


@router.post("/recommend", responses=LIST)
@_in_turn
def recommend_for(request: Request, asked: schemas.AnyList) -> JSONResponse:
    """The same for a `user` or a `history`. Nothing is stored."""
    served = _served(request)
    if asked.user is not None and request.scope["is_public"]:
        raise HTTPException(403, "A user's list needs the main token.")
    if (asked.user is None) == (asked.history is None):
        raise StarcastError("Give one of user and history.")
    if asked.user is not None:
        return _listed(served, served.adviser([str(asked.user)]), str(asked.user), asked)
    rows = [(row.item, row.rating, row.timestamp) for row in asked.history or ()]
    columns = {"item": pl.String, "rating": pl.Float64, "timestamp": pl.Float64}
    table = pl.DataFrame(rows, columns, orient="row")
    adviser = served.recommender.adviser
    history = History.read(table, None, served.catalogue, served.scale, adviser.newcomer)
    return _listed(served, adviser.with_history(history), adviser.newcomer[0], asked, history.notes)


@router.post("/predict", responses=reply(predictions=list[schemas.Prediction]))
def predict(request: Request, asked: schemas.Pairs) -> JSONResponse:
    """Each pair's rating, with its distribution."""
    users, items = (
        pl.Series([getattr(pair, role) for pair in asked.pairs], dtype=pl.String)
        for role in ("user", "item")
    )
    times = np.array([pair.timestamp for pair in asked.pairs], float)
    served = _served(request)
    table = served.adviser(users.unique().to_list()).predictions(users, items, times, True)
    return JSONResponse({"predictions": served.labelled(table)})


@router.get("/items", responses=reply(items=list[schemas.Found]))
@_in_turn
def search(request: Request, asked: Annotated[schemas.Search, Query()]) -> JSONResponse:
    """Items by title, or by id."""
    served = _served(request)
    found = served.catalogue.search(asked.q, asked.n, served.recommender.ranker.demand.totals)
    table = pl.DataFrame(served.catalogue.columns(np.array(found, int)))
    return JSONResponse({"items": served.tagged(table)})


@router.get("/similar", responses=reply(items=list[schemas.Similar]))
@_in_turn
def similar(request: Request, asked: Annotated[schemas.Likes, Query()]) -> JSONResponse:
    """The items most like one."""
    return JSONResponse({"items": _served(request).recommender.similar(**dict(asked)).to_dicts()})


@router.get("/explain", responses=reply(items=list[schemas.Reason]))
@_in_turn
def explain(request: Request, asked: Annotated[schemas.Why, Query()]) -> JSONResponse:
    """The ratings of a user that do most to put an item on their list."""
    served = _served(request)
    item, wishes = served.catalogue.one(asked.item), Wishes.of(served.scale, asked.n, asked.at)
    reasons = served.adviser([asked.user]).reasons(pl.Series([asked.user]), item, wishes)
    return JSONResponse({"items": reasons.to_dicts()})


@router.get("/model", responses={200: {"model": schemas.About}})
@_in_turn
def about(request: Request) -> JSONResponse:
    """The live model's scale, and the tags to filter by."""
    served = _served(request)
    facts = schemas.About(
        model=served.trained.model.name,
        items=len(served.catalogue.ids),
        first_item=" ".join(str(x[0]) for x in served.catalogue.columns(np.zeros(1, int)).values()),
        scale=[served.scale.low, served.scale.high],
        levels=served.trained.levels.values.tolist(),
        facets=served.facets,
        public=request.scope["is_public"],
    )
    return JSONResponse(facts.model_dump())


@router.get("/ratings", responses=reply(ratings=list[schemas.Stored]))
@_in_turn
def ratings(request: Request, asked: Annotated[schemas.Whose, Query()]) -> JSONResponse:
    """A user's ratings, in the model and in the database, the newest first."""
    return JSONResponse({"ratings": _served(request).ratings(asked.user)})


@router.post("/ratings", responses=reply(stored=int))
def rate(request: Request, given: schemas.NewRatings) -> JSONResponse:
    """Store ratings, all or none. They count in each user's next answer."""
    served = _served(request)
    for place, row in enumerate(given.ratings):
        if not served.scale.low <= row.rating <= served.scale.high:
            raise StarcastError(
                f"ratings.{place}: {quote(row.rating)} is outside the scale, {served.scale}."
            )
    served.store.rate([_row(served, row, row.rating) for row in given.ratings])
    return JSONResponse({"stored": len(given.ratings)})


@router.post("/events", responses=reply(stored=int))
def notice(request: Request, given: schemas.NewEvents) -> JSONResponse:
    """Store views and clicks, all or none."""
    served = _served(request)
    served.store.notice([_row(served, row, row.weight) for row in given.events])
    return JSONResponse({"stored": len(given.events)})


@router.delete("/ratings", responses=reply(deleted=bool))
def delete(request: Request, asked: Annotated[schemas.Removal, Query()]) -> JSONResponse:
    """Remove a rating, or all of a user's, from the database and from every model's history."""
    served = _served(request)
    user, item = served.names(asked.user, asked.item or "")
    served.store.delete(user, item or None)
    return JSONResponse({"deleted": True})


def _row(served: Served, pair: schemas.Pair, value: float | None) -> Row:
    return *served.names(pair.user, pair.item), value, cast(float | None, pair.timestamp)


def _listed(
    served: Served, adviser: Adviser, user: str, asked: schemas.Shape, notes: tuple[str, ...] = ()
) -> JSONResponse:
    if asked.details and asked.n > MOST_DETAILED:
        raise StarcastError(f"With details, n is {MOST_DETAILED} at most.")
    allowed = served.catalogue.allowed(asked.only, asked.exclude, asked.where)
    shape = asked.model_dump(include={"n", "at", "liked", "by", "variety", "seen"})
    ids, wishes = (
        pl.Series([served.trained.dataset.users.label(user)]),
        Wishes.of(served.scale, allowed=allowed, **shape),
    )
    (table,) = adviser.lists(ids, wishes)
    rows: list[dict[str, Any]] = (
        served.detailed(adviser, table, wishes) if asked.details else table.to_dicts()
    )
    return JSONResponse({"items": rows, "notes": notes})
