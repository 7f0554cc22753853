"""Lists, from their request to their replies."""

from dataclasses import dataclass, replace
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from starcast.data.query import Query
from starcast.errors import StarcastError
from starcast.io.history import read_history
from starcast.io.store import ListKey
from starcast.recommender.filters import Filters
from starcast.recommender.predict import BASES, RatingPredictor
from starcast.recommender.recommend import ListOptions, Lists, recommend
from starcast.server import schemas
from starcast.server.access import Access
from starcast.server.pages import Page
from starcast.server.reasons import reasons
from starcast.server.service import Rows, Service, prepared
from starcast.server.tracking import UNTRACKED, Tracker, new_list_id

MAX_DETAILED = 50

Reply = dict[str, Any]


class Made(NamedTuple):
    """One user's list."""

    rows: Rows
    hashes: NDArray[np.uint32]  # of its items
    is_personal: bool
    notes: list[str]


def filters_of(access: Access, asked: schemas.Filters) -> Filters:
    return access.narrowed(Filters.read(access.catalogue, asked.only, asked.exclude, asked.where))


@dataclass(frozen=True)
class Lister:
    """Answers one request, for any number of users."""

    service: Service
    access: Access
    tracker: Tracker
    asked: schemas.ListRequest
    history: list[schemas.Interaction] | None  # of one user, or of nobody known

    def replies(self, users: list[str | None]) -> list[Reply]:
        """For users, a history, or a user with a session's history on top."""
        asked, service = self.asked, self.service
        if asked.details and asked.n > MAX_DETAILED:
            raise StarcastError(f"With details, n is {MAX_DETAILED} at most.")
        page, filters = (
            Page.parse(asked.page) if asked.page else None,
            filters_of(self.access, asked),
        )
        if page:
            filters = filters.within(~np.isin(service.item_hashes, page.shown))
        given = asked.model_dump(include={"n", "at", "liked", "by", "variety", "seen"})
        options = ListOptions.of(service.trained.interactions, filters=filters, **given)

        keys = {
            user: self.tracker.key(service.checksum, user if asked.by == "relevance" else None)
            for user in users
        }
        made: dict[str | None, Made] = {}
        for is_control in {key.is_control for key in keys.values()}:
            group = [user for user, key in keys.items() if key.is_control == is_control]
            made |= self._made(group, options, bool(is_control), len(page.shown) if page else 0)
        return [self._reply(made[user], keys[user], page) for user in users]

    def _made(
        self, users: list[Any], options: ListOptions, is_control: bool, n_shown: int
    ) -> dict[str | None, Made]:
        service, asked, ranker = self.service, self.asked, self.access.ranker
        if is_control:
            ranker, options = ranker.by_popularity(), replace(options, variety=0)
        if self.history or users == [None]:
            query, predictor, notes = self._with_history(users[0], options.now)
        else:
            query, predictor, users, notes = service.query(users)
        query = options.timed(query)
        lists = recommend(ranker, predictor, query, options)
        rows = _rows(service, lists._replace(ranks=lists.ranks + n_shown), query.ids)
        # An explanation is of the ranker's score, which a list by rating does not use.
        counts = (query.history if asked.by == "relevance" else query.rated).user_counts
        is_personal = (counts > 0) & (not is_control)
        if asked.details:
            table = lists.table(query.ids, service.catalogue)
            _add_details(rows, service, predictor, table)
            if asked.by == "relevance" and is_personal.item():
                tables = reasons(service.trained, ranker, query, table["item"])
                for row, own in zip(rows, tables, strict=True):
                    row["because"] = service.rows(own)

        notes = [*notes, *options.filters.notes]
        hashes = service.item_hashes[lists.items]
        bounds = pairwise(lists.rows.searchsorted(np.arange(len(users) + 1)).tolist())
        return {
            user: Made(rows[start:end], hashes[start:end], personal, notes)
            for user, (start, end), personal in zip(
                users, bounds, is_personal.tolist(), strict=True
            )
        }

    def _reply(self, made: Made, key: ListKey, page: Page | None) -> Reply:
        if page is None:
            page = Page(new_list_id(key) if self.asked.track else UNTRACKED, made.hashes[:0])
            if self.asked.track and made.rows:
                self.tracker.count(key)
        return {
            "items": made.rows,
            "notes": made.notes,
            "personal": made.is_personal,
            "control": bool(key.is_control),
            "list_id": page.list_id,
            "next": page.next_token(made.hashes) if len(made.rows) == self.asked.n else None,
        }

    def _with_history(
        self, user: str | None, now: float
    ) -> tuple[Query, RatingPredictor, list[str]]:
        """With any notes."""
        service, access, trained = self.service, self.access, self.service.trained
        ids = service.recommender.anonymous if user is None else pl.Series([user])
        columns = {"item": pl.String, "rating": pl.Float64, "timestamp": pl.Float64}
        entries = [(row.item, row.rating, row.timestamp) for row in self.history or ()]
        table = pl.DataFrame(entries, columns, orient="row")
        whole = read_history(table, None, access.catalogue, trained.interactions, ids)
        log, _, notes = access.usable_part(whole)
        stored, away = (None, []) if user is None else service.stored([user])
        if stored:
            log = stored.with_times().merged(log, "add", now)
        return *prepared(trained, ids, log, now), [*away, *notes]


def _rows(service: Service, lists: Lists, ids: pl.Series) -> Rows:
    """Those of `Lists.table`, which takes longer to build than a short list does."""
    users = list(map(service.trained.users.label, ids))
    named = {name: x.to_list() for name, x in service.catalogue.columns(lists.items).items()}
    columns: dict[str, Any] = {
        "user": [users[row] for row in lists.rows.tolist()],
        "rank": lists.ranks.tolist(),
        "item": [service.trained.items.label(str(item)) for item in named.pop("item")],
        "score": lists.scores.tolist(),
        "prediction": repeat(None) if lists.predictions is None else lists.predictions.tolist(),
        "basis": [BASES[basis] for basis in lists.bases.tolist()],
    } | named
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=False)]


def _add_details(
    rows: Rows, service: Service, predictor: RatingPredictor, table: pl.DataFrame
) -> None:
    """What a page needs to show each item of one user's list."""
    for row, tagged in zip(rows, service.tagged(table), strict=True):
        row |= {"tags": tagged["tags"], "because": []}
    if service.trained.predicts_ratings:
        levels = service.trained.levels.names()
        predictions = predictor.table(table["user"], table["item"], None, probabilities=True)
        for row, probabilities in zip(rows, predictions.select("^p_.*$").rows(), strict=True):
            row["probabilities"] = dict(zip(levels, probabilities, strict=True))
