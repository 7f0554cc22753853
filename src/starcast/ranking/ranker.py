"""A fitted ranker: candidates for a query, explanations of them, and similar items."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from starcast.data.arrays import Arrays, Floats, Indices, Mask, from_arrays, padded, unnest
from starcast.data.content import ItemContent
from starcast.data.histories import Histories
from starcast.data.query import Query
from starcast.errors import StarcastError, option
from starcast.ranking import topn
from starcast.ranking.base import FittedScorer, RankerSettings, scores_of
from starcast.ranking.features import Features
from starcast.ranking.hybrid import Hybrid, Reranker
from starcast.ranking.scorers.content.model import ContentNeighbours
from starcast.ranking.scorers.popular import Popular, Popularity
from starcast.ranking.scorers.svd import Embeddings

SIMILARITY_SHRINKAGE = 10  # interactions, at which an item's cosines count for half
LIKE_WEIGHT = 0.6  # in a history: a rating that weighs less is a dislike
TIE_BREAK = 1e-12  # times popularity, which orders the items that a sparse scorer leaves at 0


@dataclass(frozen=True)
class Ranker:
    settings: RankerSettings
    popularity: Popularity  # for cold-start users, whatever the scorers
    scorers: list[FittedScorer]
    members: Indices  # each scorer's place in `settings.scorers`
    is_ordered: bool
    lists_repeats: bool  # whether a user's earlier items may come back, by default
    type_weights: Floats | None = None  # of each of `EventStatistics.types`
    reranker: Reranker | None = None  # the hybrid's
    on_device: list[FittedScorer] | None = None  # copies of the scorers on a GPU, for bulk lists

    @classmethod
    def restore(cls, settings: RankerSettings, arrays: Arrays) -> Self:
        chosen = [settings.scorers[member] for member in arrays["members"]]
        scorers = [
            from_arrays(scorer.fitted, unnest(arrays, f"scorers.{number}"), model=scorer)
            for number, scorer in enumerate(chosen)
        ]
        popularity = from_arrays(Popularity, unnest(arrays, "popularity"), model=Popular())
        return from_arrays(cls, arrays, settings=settings, popularity=popularity, scorers=scorers)

    @property
    def is_timed(self) -> bool:
        return len(self.popularity.ends) > 0

    @cached_property
    def content(self) -> ContentNeighbours | None:
        return next((each for each in self.scorers if isinstance(each, ContentNeighbours)), None)

    def with_items(self, content: ItemContent, items: Indices, n_items: int) -> Self:
        """For a catalogue of `n_items`, in which these are new or changed. Nothing is trained."""
        scorers = [
            each.with_items(content, items, n_items)
            if isinstance(each, ContentNeighbours)
            else each
            for each in self.scorers
        ]
        return replace(self, scorers=scorers)

    def by_popularity(self) -> Self:
        """One that gives everyone the same list, but for their own items."""
        lone: dict[str, Any] = {"settings": Popular(), "reranker": None, "on_device": None}
        return replace(self, scorers=[self.popularity], members=np.zeros(1, int), **lone)

    def user_counts(self, n_items: int) -> Floats:
        """Of each item of the catalogue."""
        return padded(self.popularity.totals, n_items)

    def weighted(self, query: Query) -> Query:
        """With each event's weight times that of its type. A type that is new has 1."""
        sequence = query.sequence
        if self.type_weights is None or sequence.types is None:
            return query
        weights = np.append(self.type_weights, np.float32(1))
        factors = weights[np.where(sequence.types < len(weights), sequence.types, -1)]
        sequence = replace(sequence, values=sequence.values * factors, types=None)
        return replace(query, history=sequence.distinct(), sequence=sequence)

    def features(self, query: Query) -> Features:
        assert isinstance(self.settings, Hybrid)
        scorers = self.on_device or self.scorers
        return Features.of(
            self.weighted(query), scorers, self.popularity, self.settings.time_scales
        )

    def candidates(
        self, query: Query, apply_filters: Callable[[Floats], None], n: int
    ) -> tuple[Indices, Floats]:
        """For each user, enough items for a list of `n`, and their scores.

        `apply_filters` sets the scores of filtered items to −∞. Where too few pass, those pad the
        result. The hybrid's scores are probabilities.
        """
        is_cold_start, n_items = query.history.user_counts == 0, query.history.n_items
        if self.reranker is None:
            scores, popularity = (
                self._lone_scores(query),
                padded(self.popularity.score(query), n_items),
            )
            scores += TIE_BREAK * popularity
            if not isinstance(self.scorers[0], Popularity):
                scores[is_cold_start] = popularity[is_cold_start]
            apply_filters(scores)
            return topn.highest(scores, topn.pool_size(topn.SHORTLIST, n))

        assert isinstance(self.settings, Hybrid)
        features = self.features(query)
        retrieval_scores = features.retrieval_scores()
        apply_filters(retrieval_scores)
        items, scores = topn.highest(retrieval_scores, topn.pool_size(self.settings.candidates, n))
        users = np.arange(len(query)).repeat(items.shape[1])
        inputs = features.of_pairs(users, items.ravel())
        probabilities = self.reranker.probabilities(features, items.ravel(), inputs)
        probabilities = probabilities.reshape(items.shape)
        if ((trust := _trust(query)) < 1).any():
            popularity = topn.along(padded(self.popularity.score(query), n_items), items)
            probabilities = np.where(trust > 0, trust * probabilities, 0) + (1 - trust) * popularity
        probabilities[scores == -np.inf] = -np.inf
        places, probabilities = topn.highest(probabilities, topn.pool_size(topn.SHORTLIST, n))
        return topn.along(items, places), probabilities

    def explain(self, query: Query, items: Sequence[int]) -> Iterator[tuple[Indices, Floats]]:
        """For one user and each item: their other items, and the share of its score due to each."""
        of_whole = self.features(query) if self.reranker else None
        for item in items:
            others, features = query, of_whole
            if item in query.history.items and not self.lists_repeats:  # it is no reason for itself
                others = query.without(item)
                features = None
            if self.reranker:
                effects = self.reranker.effects(features or self.features(others), item)
            else:
                score = abs(self._lone_scores(others)[0, item]) or np.inf
                others = self._for_lone_scorer(others)
                effects = np.zeros(len(others.history))
                if item < others.history.n_items:
                    effects = self.scorers[0].contributions(others, item) / score
            yield others.history.items, effects

    def similarities(self, items: Indices, n_items: int) -> Floats:
        """These × all items. It is −∞ for the item itself, and for one of which nothing is known.

        With embeddings it is their cosine, shrunk for items with few interactions. Otherwise it is
        the scorers' score for a history of just that item.
        """
        n = len(items)
        scores: Floats
        if any(isinstance(scorer, Embeddings) for scorer in self.scorers):
            vectors, shrinkage = self._for_catalogue(n_items)
            scores = vectors.unit_vectors[items] @ vectors.unit_vectors.T * shrinkage
            if self.content:
                scores += self.content.text_similarities(items)
        else:
            now = np.full(n, self.popularity.ends.max(initial=0))
            histories = Histories(np.arange(n), items, np.ones(n, np.float32), n, n_items, now)
            query = Query.of_histories(histories, now)
            scores = (
                self.features(query).retrieval_scores()
                if self.reranker
                else self._lone_scores(query)
            )
        is_known = self.is_known(n_items)
        scores[:, ~is_known] = scores[~is_known[items]] = -np.inf
        scores[np.arange(n), items] = -np.inf
        return scores

    def is_known(self, n_items: int) -> Mask:
        """The items that have interactions, or content like that of some that do."""
        has_users = self.user_counts(n_items) > 0
        return has_users | self.content.cosines.any(1) if self.content else has_users

    def embeddings(self, n_items: int) -> Embeddings:
        """Of the whole catalogue. An item with few interactions is drawn to its neighbours."""
        return self._for_catalogue(n_items)[0]

    def _for_catalogue(self, n_items: int) -> tuple[Embeddings, Floats]:
        """The embeddings, and the factor by which each item's cosines are shrunk."""
        if cached := self._cache.get(n_items):
            return cached
        own = next((each for each in self.scorers if isinstance(each, Embeddings)), None)
        if own is None:
            raise StarcastError(
                "Vectors and variety need the scorer svd, and this model's ranker is "
                f"{self.settings}. Train it with {option('ranker', 'hybrid')}."
            )
        vectors = padded(np.asarray(own.vectors).T, n_items).T
        found = Embeddings(vectors, padded(own.input_scales, n_items))
        counts = self.user_counts(n_items)
        shrinkage = counts / (counts + SIMILARITY_SHRINKAGE)
        if self.content:
            found = self.content.folded_in(found)
            shrinkage = np.maximum(shrinkage, self.content.agreement(found.unit_vectors))
        self._cache.clear()  # of a smaller catalogue
        self._cache[n_items] = found, shrinkage
        return found, shrinkage

    def anonymised(self, min_users: int) -> Self:
        """With nothing that would show what fewer users did at one time, or with one item."""
        scorers = [
            each.anonymised(min_users) if isinstance(each, Popularity | ContentNeighbours) else each
            for each in self.scorers
        ]
        return replace(self, popularity=self.popularity.anonymised(min_users), scorers=scorers)

    @cached_property
    def _cache(self) -> dict[int, tuple[Embeddings, Floats]]:
        return {}

    def _for_lone_scorer(self, query: Query) -> Query:
        knows_new_items = self.scorers[0].knows_new_items
        return query if knows_new_items else query.of_first_items(len(self.popularity.totals))

    def _lone_scores(self, query: Query) -> Floats:
        """An item that the scorer does not know gets its lowest score."""
        if not self.scorers:
            raise StarcastError(
                f"This model was trained with {option('ranker', 'none')}, so it lists only "
                f"{option('by', 'rating')}. Train it with a ranker for more."
            )
        (scorer,) = self.on_device or self.scorers
        scores = scores_of(scorer, self._for_lone_scorer(self.weighted(query)))
        if np.isnan(scores).any():
            raise StarcastError(f"{type(self.scorers[0]).__name__}.score must give finite numbers.")
        if n_unknown := query.history.n_items - scores.shape[1]:
            return np.pad(scores, ((0, 0), (0, n_unknown)), "minimum")
        return scores


def _trust(query: Query) -> Floats:
    """Users × 1: the weight of a personal score against popularity.

    It is 0 for a cold-start user, and low for one with only dislikes, which point nowhere.
    """
    history, trust = query.history, np.zeros(len(query), np.float32)
    np.maximum.at(trust, history.users, (history.values / LIKE_WEIGHT).astype(np.float32))
    trust[history.user_counts > query.rated.user_counts] = 1  # they have events
    return trust.clip(max=1)[:, None]
