"""The API."""

import functools
from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any

import numpy as np
import polars as pl
from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from pydantic import ValidationError

from starcast.data.ids import UNKNOWN
from starcast.errors import StarcastError
from starcast.io.store import read_store
from starcast.models.none import no_ratings_error
from starcast.ranking.scorers.svd import Embeddings
from starcast.recommender import recommend as lists
from starcast.server import items, listing, schemas, statistics, writing
from starcast.server.access import Access
from starcast.server.schemas import reply
from starcast.server.service import Service
from starcast.server.tracking import today

MAX_AUDIENCE_SCORES = 10**9  # users × items
LIST = reply(
    items=list[schemas.Recommendation],
    notes=list[str],
    personal=schemas.Personal,
    control=schemas.Control,
    list_id=schemas.ListId,
    next=schemas.NextPage,
)

FAULTS = {
    400: "The request does not suit this model.",
    401: "No token, or a wrong one.",
    403: "The public token does not allow it.",
    413: "The body is too large.",
    422: "The request is malformed.",
    429: "Too many large requests with the public token are waiting.",
    503: "The database is away, locked or full. Try again.",
}
router = APIRouter(
    prefix="/api",
    responses={
        code: {"model": schemas.Fault, "description": text} for code, text in FAULTS.items()
    },
)


def _queued(route: Callable[..., JSONResponse]) -> Callable[..., Awaitable[JSONResponse]]:
    """Answers wait in the `Queues`. Writes, which wait for the disk, get threads of their own."""

    @functools.wraps(route)
    async def queued(request: Request, **asked: schemas.Request) -> JSONResponse:
        is_costly = any(each.is_costly for each in asked.values())
        work = functools.partial(route, request, **asked)
        return await request.state.queues.of(is_costly, request.scope["is_public"]).answer(work)

    return queued


def _service(request: Request) -> Service:
    return request.state.reloader.service


def _service_and_access(request: Request) -> tuple[Service, Access]:
    service = _service(request)
    return service, service.public_access if request.scope["is_public"] else service.full_access


class _ShortRoute(APIRoute):
    """FastAPI reads a query string in a tenth of a list's time, so a plain one goes round it."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        general = super().get_route_handler()

        async def handler(request: Request) -> Response:
            try:
                asked = schemas.UserListRequest.model_validate(dict(request.query_params))
            except ValidationError:  # a fault, or a parameter that is a list
                return await general(request)
            return await self.endpoint(request, asked)

        return handler


async def recommend(
    request: Request, asked: Annotated[schemas.UserListRequest, Query()]
) -> JSONResponse:
    """What a user is likely to choose next, and to like."""
    return await _list(request, asked, asked.user)


router.add_api_route("/recommend", recommend, responses=LIST, route_class_override=_ShortRoute)


@router.post("/recommend", responses=LIST)
async def recommend_for(request: Request, asked: schemas.AnyListRequest) -> JSONResponse:
    """The same for a `user`, a `history`, or a user with a session's history. Nothing is stored."""
    if asked.user is not None and request.scope["is_public"]:
        raise HTTPException(403, "A user's list needs the main token.")
    if asked.user is None and asked.history is None:
        raise StarcastError("Give a user, a history, or both.")
    user = None if asked.user is None else str(asked.user)
    return await _list(request, asked, user, asked.history)


@router.post("/predict", responses=reply(predictions=list[schemas.Prediction], notes=list[str]))
@_queued
def predict(request: Request, asked: schemas.Pairs) -> JSONResponse:
    """Each pair's rating, with its distribution."""
    users, item_ids = (
        pl.Series([getattr(pair, role) for pair in asked.pairs], dtype=pl.String)
        for role in ("user", "item")
    )
    times = np.array([pair.timestamp for pair in asked.pairs], float)
    service = _service(request)
    if not service.trained.predicts_ratings:
        raise no_ratings_error()
    predictor, notes = service.predictor(users.unique().to_list())
    table = predictor.table(users, item_ids, times, True)
    return JSONResponse({"predictions": service.rows(table), "notes": notes})


@router.get("/items", responses=reply(items=list[schemas.Found], total=int))
@_queued
def search(request: Request, asked: Annotated[schemas.Search, Query()]) -> JSONResponse:
    """Items by title, or by id: the matches, and then any guesses at a typo."""
    service, access = _service_and_access(request)
    hits = access.catalogue.search(asked.q, access.popularity)
    first = hits[: asked.n]
    table = pl.DataFrame(service.catalogue.columns(np.array([hit.item for hit in first], int)))
    table = table.with_columns(guess=pl.Series([hit.is_guess for hit in first], dtype=pl.Boolean))
    return JSONResponse({"items": service.tagged(table), "total": len(hits)})


@router.get("/similar", responses=reply(items=list[schemas.Similar], notes=list[str]))
@_queued
def similar(request: Request, asked: Annotated[schemas.SimilarRequest, Query()]) -> JSONResponse:
    """The items most like one."""
    service, access = _service_and_access(request)
    item, filters = access.catalogue.one(asked.item), listing.filters_of(access, asked)
    if not access.can_compare(item):
        return JSONResponse({"items": [], "notes": filters.notes})
    (table,) = lists.similar_in_parts(
        access.ranker, service.catalogue, [item], asked.n, filters.allowed
    )
    return JSONResponse({"items": service.rows(table), "notes": filters.notes})


@router.get("/explain", responses=reply(items=list[schemas.Reason], notes=list[str]))
@_queued
def explain(request: Request, asked: Annotated[schemas.ExplainRequest, Query()]) -> JSONResponse:
    """The ratings of a user that do most to put an item on their list."""
    service = _service(request)
    item = service.catalogue.one(asked.item)
    query, _, _, notes = service.query([asked.user])
    query = lists.ListOptions.of(service.trained.interactions, at=asked.at).timed(query)
    (reasons,) = lists.explain(service.trained, service.recommender.ranker, query, [item], asked.n)
    return JSONResponse({"items": service.rows(reasons), "notes": notes})


@router.get("/audience", responses=reply(users=list[schemas.Prospect]))
@_queued
def audience(request: Request, asked: Annotated[schemas.AudienceRequest, Query()]) -> JSONResponse:
    """The users who are likeliest to want an item. It takes as long as a list for every user."""
    service = _service(request)
    trained, item = service.trained, service.catalogue.one(asked.item)
    if len(trained.users) * len(service.catalogue.ids) > MAX_AUDIENCE_SCORES:
        raise StarcastError(
            "The model is too large for a server to do that. Run starcast audience."
        )
    options = lists.ListOptions.of(trained.interactions, at=asked.at, seen=asked.seen)
    live = read_store(request.state.db, trained.dataset.position).interactions
    table = lists.audience(trained, service.recommender.ranker, [item], asked.n, options, live)
    return JSONResponse({"users": service.rows(table)})


@router.get("/stats", responses={200: {"model": schemas.Statistics}})
def stats(request: Request, asked: Annotated[schemas.Period, Query()]) -> JSONResponse:
    """Lists served and those that got a response, by day and by model, and any lift."""
    tracker = request.state.reloader.tracker
    tracker.flush()
    counts = tracker.store.list_counts(today() - asked.days + 1)
    return JSONResponse(statistics.report(counts, tracker.share))


@router.get("/model", responses={200: {"model": schemas.About}})
@_queued
def about(request: Request) -> JSONResponse:
    """The live model's scale, and the tags to filter by."""
    service, access = _service_and_access(request)
    first = access.catalogue.ids.numbers(pl.Series([access.catalogue.example]))
    named = service.catalogue.columns(first[first != UNKNOWN])
    facts = schemas.About(
        model=service.trained.model.name,
        version=statistics.model_label(service.checksum),
        items=len(service.catalogue.ids),
        first_item=" ".join(str(cell) for column in named.values() for cell in column),
        scale=[service.scale.low, service.scale.high],
        levels=service.trained.levels.values.tolist() if service.trained.ratings else [],
        facets=service.facets,
        titles=service.catalogue.titles is not None,
        orders=service.orders,
        variety=any(isinstance(scorer, Embeddings) for scorer in access.ranker.scorers),
        public=request.scope["is_public"],
    )
    return JSONResponse(facts.model_dump())


@router.get("/ratings", responses=reply(ratings=list[schemas.Stored]))
@_queued
def ratings(request: Request, asked: Annotated[schemas.UserRequest, Query()]) -> JSONResponse:
    """A user's ratings, in the model and in the database, the newest first."""
    return JSONResponse({"ratings": _service(request).ratings(asked.user)})


@router.get("/events", responses=reply(events=list[schemas.StoredEvent]))
@_queued
def events(request: Request, asked: Annotated[schemas.EventsRequest, Query()]) -> JSONResponse:
    """A user's events, in the model and in the database, the newest first."""
    return JSONResponse({"events": _service(request).events(asked.user, asked.n)})


@router.put("/items", responses={200: {"model": schemas.ItemsWritten}})
def put_items(request: Request, given: schemas.NewItems) -> JSONResponse:
    """Add items, change them or withdraw them, all or none. It counts in the next answer."""
    return JSONResponse(items.put(_service(request), given.items))


@router.post("/ratings", responses={200: {"model": schemas.Written}})
def rate(request: Request, given: schemas.NewRatings) -> JSONResponse:
    """Store ratings. They count in each user's next answer. If one is refused, none is stored."""
    return JSONResponse(writing.add_ratings(_service(request), given.ratings))


@router.post("/events", responses={200: {"model": schemas.Written}})
def notice(request: Request, given: schemas.NewEvents) -> JSONResponse:
    """Store views and clicks, all or none."""
    return JSONResponse(writing.add_events(_service(request), given.events))


@router.delete("/ratings", responses={200: {"model": schemas.Deleted}})
def delete(request: Request, asked: Annotated[schemas.DeleteRequest, Query()]) -> JSONResponse:
    """Remove a rating, or all of a user's, from the server's answers and from the next update."""
    return JSONResponse(writing.delete(_service(request), asked.user, asked.item))


async def _list(
    request: Request,
    asked: schemas.ListRequest,
    user: str | None,
    history: list[schemas.Interaction] | None = None,
) -> JSONResponse:
    """Waiting requests that differ only in their user are answered as one batch."""

    def work(users: list[str | None]) -> list[JSONResponse]:
        service, access = _service_and_access(request)
        lister = listing.Lister(service, access, request.state.reloader.tracker, asked, history)
        return list(map(JSONResponse, lister.replies(users)))

    is_alone = user is None or history or asked.details or asked.is_costly
    batch = None if is_alone else asked.model_dump_json(exclude={"user"})
    queue = request.state.queues.of(asked.is_costly, request.scope["is_public"])
    return await queue.answer_in_batch(work, user, batch)
