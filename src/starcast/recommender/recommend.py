"""Top-N lists, in two stages: the ranker proposes candidates, and the rating model rates them.

hybrid ranker    score = P(the user interacts with the item next) × P(they like it)
one scorer       score = that scorer's own
no ratings       score = the ranker's
by rating        score = the predicted rating, shrunk for items with few ratings
"""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np
import polars as pl
from threadpoolctl import ThreadpoolController

from starcast.data.arrays import Floats, Indices, Mask, padded, slices
from starcast.data.catalogue import Catalogue
from starcast.data.ids import UNKNOWN
from starcast.data.interactions import Interactions
from starcast.data.query import Query
from starcast.data.ratings import Ratings
from starcast.errors import StarcastError, check_whole, quote, unknown_name
from starcast.io.tabular.times import as_moment
from starcast.models.none import no_ratings_error
from starcast.ranking import topn
from starcast.ranking.ranker import Ranker
from starcast.recommender.filters import Filters
from starcast.recommender.predict import BASES, RatingPredictor, basis, six_digits
from starcast.recommender.trained import Trained
from starcast.resources import default_threads
from starcast.training.run import Device, check_device
lazy from starcast.ranking.device import on_device
lazy from starcast.training.device import device_for

Order = Literal["relevance", "rating"]
type Counter = Callable[[int, int], object]  # is told how many are done, and of how many

LIKED = 0.75  # of the way up the scale
MIN_SHRINKAGE = 10  # ratings
USER_CHUNK = 512  # for each part of a long table
SCORE_CHUNK = 2**20  # users × items: they stay in cache, yet keep threads off the interpreter
BULK = 2**28  # users × items, from which it is worth loading PyTorch to look for a GPU
MAX_THREADS = 4  # more would only wait for the interpreter
PARTS_AHEAD = 4  # that each thread makes before any is handed over


@dataclass(frozen=True)
class ListOptions:
    """Those of `Recommender.recommend`, checked."""

    n: int
    liked: float
    now: float
    at_last: bool = False  # each user's list is for just after their last interaction
    by: Order = "relevance"
    filters: Filters = field(default_factory=Filters)
    variety: float = 0.0
    seen: bool | None = None  # by default, as the ranker has found

    @classmethod
    def of(
        cls, log: Interactions, n: int = 10, at: Any = "now", liked: Any = None, **others: Any
    ) -> Self:
        check_whole("n", n, least=1)
        scale = log.ratings.scale
        now = (
            time.time()
            if isinstance(at, str) and at in ("now", "last")
            else as_moment(at, log.clock("ratings"))
        )
        if now is None:
            raise StarcastError(
                f"{quote(at)} is no moment. Write now, last, 2024-01-31 or seconds since 1970."
            )
        liked = scale.low + LIKED * (scale.high - scale.low) if liked is None else liked
        if not log.ratings and (liked or others.get("by") == "rating"):
            raise no_ratings_error()
        if not (isinstance(liked, Real) and scale.low <= float(liked) <= scale.high):
            raise StarcastError(
                f"liked is the least rating that counts, from {scale}, not {liked!r}."
            )
        options = cls(int(n), float(liked), now, at == "last", **others)
        if options.by not in get_args(Order):
            raise unknown_name("order", str(options.by), get_args(Order))
        if not (isinstance(options.variety, Real) and 0 <= float(options.variety) <= 1):
            raise StarcastError(f"variety is from 0 to 1, not {options.variety!r}.")
        return options

    def timed(self, query: Query) -> Query:
        """The query, asked at the time that these options name."""
        query = query.at(self.now)
        return query.at(query.sequence.last_times()) if self.at_last else query


class Lists(NamedTuple):
    """A query's lists, end to end: parallel arrays with an entry for each listed item."""

    rows: Indices  # of the query
    ranks: Indices
    items: Indices
    scores: Floats
    predictions: Floats | None
    bases: Indices  # places in BASES

    def table(self, ids: pl.Series, catalogue: Catalogue) -> pl.DataFrame:
        """As `Recommender.recommend` returns them."""
        empty = pl.repeat(None, len(self.rows), dtype=pl.Float64, eager=True)
        return _item_table(
            catalogue,
            {"user": ids[self.rows], "rank": self.ranks},
            self.items,
            score=self.scores,
            prediction=empty if self.predictions is None else self.predictions,
            basis=pl.Series(BASES)[self.bases],
        )


def recommend(
    ranker: Ranker, predictor: RatingPredictor, query: Query, options: ListOptions
) -> Lists:
    trained, users = predictor.trained, predictor.numbers(query.ids)
    n_items = query.history.n_items
    lists_repeats = ranker.lists_repeats if options.seen is None else options.seen
    seen = query.rated if lists_repeats else query.history
    apply_filters = partial(options.filters.apply, query, seen)
    if options.by == "rating":
        all_scores = _shrunk(predictor.predict_all(users), trained.ratings, n_items)
        apply_filters(all_scores)
        items, scores = topn.highest(all_scores, topn.pool_size(topn.SHORTLIST, options.n))
    else:
        items, scores = ranker.candidates(query, apply_filters, options.n)
    is_candidate = scores > -np.inf
    ratings, rated = None, np.where(items < len(trained.items), items, UNKNOWN)
    if trained.predicts_ratings:
        ratings, distributions = predictor.predict(users.repeat(items.shape[1]), rated.ravel())
        if options.by == "relevance" and ranker.reranker:
            scores = np.where(is_candidate, scores, 0) * distributions.at_least(
                options.liked
            ).reshape(items.shape)

    # Variety subtracts from a utility, whose unit is about that of a log probability.
    scores = np.where(is_candidate, scores, 0)
    if options.by == "rating":
        utilities = 3 * scores / trained.levels.std
    elif ranker.reranker:
        utilities = np.log(scores.clip(min=1e-30))
    else:
        utilities = scores / scores.std(axis=1, keepdims=True).clip(min=1e-30)
    utilities = np.where(is_candidate, utilities, -np.inf)
    if options.variety:
        vectors = ranker.embeddings(n_items).unit_vectors[items]
        order = topn.diversified(utilities, vectors, options.n, options.variety)
    else:
        order = topn.ordered(utilities, options.n)

    rows, ranks = topn.along(is_candidate, order).nonzero()
    listed = rows, order[rows, ranks]
    predictions = None
    if ratings is None:
        users = np.where(query.history.user_counts > 0, 0, UNKNOWN)  # for the basis
    else:
        predictions = trained.ratings.scale.clip(ratings.reshape(items.shape)[listed])
    bases = basis(users[rows], rated[listed])
    return Lists(rows, ranks + 1, items[listed], six_digits(scores[listed]), predictions, bases)


def recommend_in_parts(
    trained: Trained,
    ranker: Ranker,
    ids: pl.Series,
    live: Interactions | None,
    options: ListOptions,
    progress: Counter | None = None,
    times: Floats | None = None,
) -> Iterator[pl.DataFrame]:
    """The lists of any number of users. A finite one of `times` overrides that of the options."""

    def lists(users: Indices) -> pl.DataFrame:
        query = options.timed(trained.query(ids[users], live, options.now))
        if times is not None:
            query = query.at(times[users])
        made = recommend(ranker, RatingPredictor.of(trained, query.changes), query, options)
        return made.table(query.ids, trained.catalogue)

    def part(users: Indices) -> pl.DataFrame:
        chunks = slices(len(users), max(SCORE_CHUNK // len(trained.catalogue.ids), 8))
        return pl.concat([lists(users[chunk]) for chunk in chunks])

    return _in_parts(part, np.arange(len(ids)), USER_CHUNK, progress)


def audience(
    trained: Trained,
    ranker: Ranker,
    items: list[int],
    n: int,
    options: ListOptions,
    live: Interactions | None = None,
) -> pl.DataFrame:
    """As `Recommender.audience` returns it: from every user's list of just these items."""
    allowed = np.isin(np.arange(len(trained.catalogue.ids)), items)
    options = replace(options, n=len(items), filters=Filters(allowed))
    users = trained.interactions.all_users
    if live is not None:
        deletions = live.deletions.since(trained.interactions.deletions)
        users = users[np.flatnonzero(~deletions.cover_users(users.text))]
        users = users.extended(live.all_users.text)
    parts = recommend_in_parts(trained, ranker, users.labels(), live, options)
    scores = pl.concat(part.select("item", "user", "score") for part in parts)
    ranks = pl.col("score").rank("ordinal", descending=True).over("item").cast(pl.Int64)
    best = scores.select("item", ranks.alias("rank"), "user", "score").filter(pl.col("rank") <= n)
    in_order = trained.catalogue.ids.labels().gather(items).to_frame("item")
    return in_order.join(best.sort("rank"), "item", maintain_order="left_right")


def on_best_device(ranker: Ranker, n_scores: int, device: Device) -> Ranker:
    check_device(device)
    if device == "cpu" or (device == "auto" and n_scores < BULK):
        return ranker
    chosen = device_for(device)
    if chosen.type == "cpu":
        return ranker
    return replace(ranker, on_device=[on_device(scorer, chosen) for scorer in ranker.scorers])


def similar_in_parts(
    ranker: Ranker,
    catalogue: Catalogue,
    items: list[int] | None,
    n: int,
    allowed: Mask | None,
    progress: Counter | None = None,
) -> Iterator[pl.DataFrame]:
    """As `Recommender.similar` returns them; by default, for every item that the ranker knows."""
    is_known = ranker.is_known(len(catalogue.ids))
    all_sources = np.flatnonzero(is_known) if items is None else np.array(items, int)
    for item in all_sources[~is_known[all_sources]]:
        raise StarcastError(
            f"Item {quote(catalogue.ids.text[int(item)])} has no ratings or events, and no text "
            "in common with an item that has, so nothing is like it yet."
        )

    def part(sources: Indices) -> pl.DataFrame:
        scores = ranker.similarities(sources, len(is_known))
        if allowed is not None:
            scores[:, ~allowed] = -np.inf
        best = topn.ordered(scores, n)
        rows, ranks = (topn.along(scores, best) > -np.inf).nonzero()
        first = {"source": catalogue.ids.labels().gather(sources[rows]), "rank": ranks + 1}
        found = best[rows, ranks]
        return _item_table(
            catalogue, first, found, score=scores[rows, found].astype(float).round(5)
        )

    return _in_parts(part, all_sources, max(SCORE_CHUNK // len(is_known), 128), progress)


def explain(
    trained: Trained, ranker: Ranker, query: Query, items: Sequence[int], n: int
) -> list[pl.DataFrame]:
    """For one user, a table for each of the items, as `Recommender.explain` returns it."""
    check_known(trained, query)
    stars = trained.ratings.scale.clip(query.rated.values)
    rating_of = dict(zip(query.rated.items.tolist(), stars.tolist(), strict=True))
    tables = []
    for others, effects in ranker.explain(query, items):
        best = (-effects).argsort(kind="stable")[:n]
        best = best[effects[best] > 0]
        ratings = pl.Series([rating_of.get(item) for item in others[best]], dtype=pl.Float64)
        columns = {"rating": ratings, "effect": effects[best].astype(float).round(5)}
        ranks = {"rank": np.arange(len(best)) + 1}
        tables.append(_item_table(trained.catalogue, ranks, others[best], **columns))
    return tables


def check_known(trained: Trained, query: Query) -> None:
    is_unknown = query.history.user_counts == 0
    is_unknown &= trained.interactions.all_users.numbers(query.ids) == UNKNOWN
    if is_unknown.any():
        name = quote(query.ids[int(is_unknown.argmax())])
        raise StarcastError(
            f"User {name} has no ratings or events of the model's items. Check the id."
        )


def _shrunk(predictions: Floats, ratings: Ratings, n_items: int) -> Floats:
    """Users × items, shrunk to a poor rating for that user where an item has few ratings."""
    shrinkage = max(len(ratings) / ratings.n_items / 4, MIN_SHRINKAGE)
    weights = (ratings.item_counts / (ratings.item_counts + shrinkage)).astype(np.float32)
    poor = predictions.mean(axis=1, keepdims=True) - predictions.std(axis=1, keepdims=True)
    return poor + padded((predictions - poor) * weights, n_items)


def _item_table(
    catalogue: Catalogue, first: dict[str, Any], items: Indices, **rest: Any
) -> pl.DataFrame:
    """The `first` columns, `item`, the `rest`, and any `title`."""
    named = catalogue.columns(items)
    return pl.DataFrame(first | {"item": named["item"]} | rest | named)


def _in_parts(
    make: Callable[[Indices], pl.DataFrame], rows: Indices, size: int, progress: Counter | None
) -> Iterator[pl.DataFrame]:
    """A long table's parts: made on several threads, and handed over in order."""
    parts = [rows[chunk] for chunk in slices(len(rows), size)]

    def tables() -> Iterator[pl.DataFrame]:
        yield make(parts[0])  # alone, since it fills the caches
        if len(parts) == 1:
            return
        n_threads = min(default_threads(), MAX_THREADS)
        libraries = ThreadpoolController()
        with ThreadPoolExecutor(n_threads) as pool:
            for batch in slices(len(parts) - 1, n_threads * PARTS_AHEAD):
                with libraries.limit(limits=1, user_api="blas"):
                    made = list(pool.map(make, parts[1:][batch]))
                yield from made

    for number, table in enumerate(tables(), start=1):
        yield table
        if progress:
            progress(min(number * size, len(rows)), len(rows))
