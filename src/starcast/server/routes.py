"""The API."""

import functools
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import numpy as np
import polars as pl
from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import JSONResponse

from starcast.data.history import History
from starcast.data.ids import UNKNOWN
from starcast.errors import StarcastError
from starcast.recommender.advice import Adviser
from starcast.recommender.filters import Filters
from starcast.recommender.listing import Wishes
from starcast.server import schemas, writing
from starcast.server.schemas import reply
from starcast.server.served import Served
from starcast.server.view import View

MOST_DETAILED = 50
LIST = reply(items=list[schemas.Recommendation], notes=list[str])

FAULTS = {
    400: "The request does not suit this model.",
    401: "No token, or a wrong one.",
    403: "The public token does not allow it.",
    413: "The body is too large.",
    422: "The request is malformed.",
    429: "Too many large requests with the public token are waiting.",
    503: "The database is locked, or the disk is full. Nothing was stored.",
}
router = APIRouter(
    prefix="/api",
    responses={
        code: {"model": schemas.Fault, "description": text} for code, text in FAULTS.items()
    },
)


def _in_turn(route: Callable[..., JSONResponse]) -> Callable[..., Awaitable[JSONResponse]]:
    """Answers wait in the `Queues`. Writes, which wait for the disk, get threads of their own."""

    @functools.wraps(route)
    async def queued(request: Request, **asked: schemas.Request) -> JSONResponse:
        is_costly = any(each.is_costly for each in asked.values())
        work = functools.partial(route, request, **asked)
        return await request.state.queues.answer(work, is_costly, request.scope["is_public"])

    return queued


def _served(request: Request) -> Served:
    return request.state.live.served


def _viewed(request: Request) -> tuple[Served, View]:
    served = _served(request)
    return served, served.public if request.scope["is_public"] else served.whole


@router.get("/recommend", responses=LIST)
@_in_turn
def recommend(request: Request, asked: Annotated[schemas.UsersList, Query()]) -> JSONResponse:
    """What a user is likely to pick up next, and to like."""
    served, view = _viewed(request)
    return _listed(served, view, served.adviser([asked.user]), asked.user, asked)


@router.post("/recommend", responses=LIST)
@_in_turn
def recommend_for(request: Request, asked: schemas.AnyList) -> JSONResponse:
    """The same for a `user` or a `history`. Nothing is stored."""
    served, view = _viewed(request)
    if asked.user is not None and request.scope["is_public"]:
        raise HTTPException(403, "A user's list needs the main token.")
    if (asked.user is None) == (asked.history is None):
        raise StarcastError("Give one of user and history.")
    if asked.user is not None:
        return _listed(served, view, served.adviser([str(asked.user)]), str(asked.user), asked)
    rows = [(row.item, row.rating, row.timestamp) for row in asked.history or ()]
    columns = {"item": pl.String, "rating": pl.Float64, "timestamp": pl.Float64}
    table = pl.DataFrame(rows, columns, orient="row")
    adviser = view.adviser
    user = adviser.newcomer
    history = view.usable_part(History.read(table, None, view.catalogue, served.scale, user))
    return _listed(served, view, adviser.with_history(history), user[0], asked, history.notes)


@router.post("/predict", responses=reply(predictions=list[schemas.Prediction]))
@_in_turn
def predict(request: Request, asked: schemas.Pairs) -> JSONResponse:
    """Each pair's rating, with its distribution."""
    users, items = (
        pl.Series([getattr(pair, role) for pair in asked.pairs], dtype=pl.String)
        for role in ("user", "item")
    )
    times = np.array([pair.timestamp for pair in asked.pairs], float)
    served = _served(request)
    table = served.adviser(users.unique().to_list()).predictions(users, items, times, True)
    return JSONResponse({"predictions": served.rows(table)})


@router.get("/items", responses=reply(items=list[schemas.Found]))
@_in_turn
def search(request: Request, asked: Annotated[schemas.Search, Query()]) -> JSONResponse:
    """Items by title, or by id."""
    served, view = _viewed(request)
    found = view.catalogue.search(asked.q, asked.n, view.popularity)
    table = pl.DataFrame(served.catalogue.columns(np.array(found, int)))
    return JSONResponse({"items": served.tagged(table)})


@router.get("/similar", responses=reply(items=list[schemas.Similar], notes=list[str]))
@_in_turn
def similar(request: Request, asked: Annotated[schemas.Likes, Query()]) -> JSONResponse:
    """The items most like one."""
    served, view = _viewed(request)
    item, filters = view.catalogue.one(asked.item), _filters(view, asked)
    if request.scope["is_public"] and not view.popularity[item]:
        return JSONResponse({"items": [], "notes": filters.notes})
    (table,) = view.adviser.similar([item], asked.n, filters.allowed, None)
    return JSONResponse({"items": served.rows(table), "notes": filters.notes})


@router.get("/explain", responses=reply(items=list[schemas.Reason]))
@_in_turn
def explain(request: Request, asked: Annotated[schemas.Why, Query()]) -> JSONResponse:
    """The ratings of a user that do most to put an item on their list."""
    served = _served(request)
    item, wishes = served.catalogue.one(asked.item), Wishes.of(served.scale, asked.n, asked.at)
    (reasons,) = served.adviser([asked.user]).reasons(pl.Series([asked.user]), [item], wishes)
    return JSONResponse({"items": served.rows(reasons)})


@router.get("/model", responses={200: {"model": schemas.About}})
@_in_turn
def about(request: Request) -> JSONResponse:
    """The live model's scale, and the tags to filter by."""
    served, view = _viewed(request)
    first = view.catalogue.ids.numbers(pl.Series([view.catalogue.example]))
    named = served.catalogue.columns(first[first != UNKNOWN])
    facts = schemas.About(
        model=served.trained.model.name,
        items=len(served.catalogue.ids),
        first_item=" ".join(str(cell) for column in named.values() for cell in column),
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


@router.post("/ratings", responses={200: {"model": schemas.Written}})
def rate(request: Request, given: schemas.NewRatings) -> JSONResponse:
    """Store ratings. They count in each user's next answer. If one is refused, none is stored."""
    return JSONResponse(writing.rate(_served(request), given.ratings))


@router.post("/events", responses={200: {"model": schemas.Written}})
def notice(request: Request, given: schemas.NewEvents) -> JSONResponse:
    """Store views and clicks, all or none."""
    return JSONResponse(writing.notice(_served(request), given.events))


@router.delete("/ratings", responses={200: {"model": schemas.Deleted}})
def delete(request: Request, asked: Annotated[schemas.Removal, Query()]) -> JSONResponse:
    """Remove a rating, or all of a user's, from the database and from every model's history."""
    return JSONResponse(writing.delete(_served(request), asked.user, asked.item))


def _filters(view: View, asked: schemas.Filters) -> Filters:
    return view.narrowed(Filters.read(view.catalogue, asked.only, asked.exclude, asked.where))


def _listed(
    served: Served,
    view: View,
    adviser: Adviser,
    user: str,
    asked: schemas.Shape,
    notes: tuple[str, ...] = (),
) -> JSONResponse:
    if asked.details and asked.n > MOST_DETAILED:
        raise StarcastError(f"With details, n is {MOST_DETAILED} at most.")
    shape = asked.model_dump(include={"n", "at", "liked", "by", "variety", "seen"})
    wishes = Wishes.of(served.scale, filters=_filters(view, asked), **shape)
    (table,) = adviser.lists(pl.Series([served.trained.dataset.users.label(user)]), wishes)
    rows: list[dict[str, Any]] = (
        served.detailed(adviser, table, wishes) if asked.details else served.rows(table)
    )
    return JSONResponse({"items": rows, "notes": notes + wishes.filters.notes})
