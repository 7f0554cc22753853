"""A fitted ranker: candidates for a query, explanations of them, and similar items."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from starcast.data.arrays import Arrays, Floats, Indices, from_arrays, unnest
from starcast.data.histories import Histories
from starcast.data.query import Query
from starcast.errors import StarcastError, option
from starcast.ranking import topn
from starcast.ranking.base import FittedScorer, RankerSettings, scores_of
from starcast.ranking.hybrid import Features, Hybrid, Reranker
from starcast.ranking.scorers.popular import Popular, Popularity
from starcast.ranking.scorers.svd import Embeddings

SIMILARITY_SHRINKAGE = 10  # interactions, at which an item's cosines count for half
TIE_BREAK = 1e-12  # times popularity, which orders the items that a sparse scorer leaves at 0


@dataclass(frozen=True)
class Ranker:
    settings: RankerSettings
    popularity: Popularity  # for cold-start users, whatever the scorers
    scorers: list[FittedScorer]
    members: Indices  # each scorer's place in `settings.scorers`
    is_ordered: bool
    lists_repeats: bool  # whether a user's earlier items may come back, by default
    type_weights: Floats | None = None  # of each of `Interactions.event_types`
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
        return Features.of(
            self.weighted(query), self.settings, self.on_device or self.scorers, self.popularity
        )

    def candidates(
        self, query: Query, apply_filters: Callable[[Floats], None], n: int
    ) -> tuple[Indices, Floats]:
        """For each user, enough items for a list of `n`, and their scores.

        `apply_filters` sets the scores of filtered items to −∞. Where too few pass, those pad the
        result. The hybrid's scores are probabilities.
        """
        is_cold_start = query.history.user_counts == 0
        if self.reranker is None:
            scores, popularity = self._lone_scores(query), self.popularity.score(query)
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
        probabilities = self.reranker.probabilities(inputs).reshape(items.shape)
        if is_cold_start.any():
            popularity = topn.along(self.popularity.score(query), items)
            probabilities[is_cold_start] = popularity[is_cold_start]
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
                effects = self.scorers[0].contributions(others, item) / score
            yield others.history.items, effects

    def similarities(self, items: Indices) -> Floats:
        """These × all items. It is −∞ for the item itself, and for one with no interactions.

        With embeddings it is their cosine, shrunk for items with few interactions. Otherwise it is
        the scorers' score for a history of just that item.
        """
        totals, n = self.popularity.totals, len(items)
        scores: Floats
        if any(isinstance(scorer, Embeddings) for scorer in self.scorers):
            vectors = self.embeddings.unit_vectors
            scores = vectors[items] @ vectors.T * (totals / (totals + SIMILARITY_SHRINKAGE))
        else:
            now = np.full(n, self.popularity.ends.max(initial=0))
            histories = Histories(np.arange(n), items, np.ones(n, np.float32), n, len(totals), now)
            query = Query.of_histories(histories, now)
            scores = (
                self.features(query).retrieval_scores()
                if self.reranker
                else self._lone_scores(query)
            )
        scores[:, totals == 0] = scores[totals[items] == 0] = -np.inf
        scores[np.arange(n), items] = -np.inf
        return scores

    @property
    def embeddings(self) -> Embeddings:
        for scorer in self.scorers:
            if isinstance(scorer, Embeddings):
                return scorer
        raise StarcastError(
            f"Vectors and variety need the scorer svd, and this model's ranker is {self.settings}. "
            f"Train it with {option('ranker', 'hybrid')}."
        )

    def anonymised(self, min_users: int) -> Self:
        """With no popularity that would show what fewer users did at one time."""
        scorers = [
            scorer.anonymised(min_users) if isinstance(scorer, Popularity) else scorer
            for scorer in self.scorers
        ]
        return replace(self, popularity=self.popularity.anonymised(min_users), scorers=scorers)

    def _lone_scores(self, query: Query) -> Floats:
        if not self.scorers:
            raise StarcastError(
                f"This model was trained with {option('ranker', 'none')}, so it lists only "
                f"{option('by', 'rating')}. Train it with a ranker for more."
            )
        (scorer,) = self.on_device or self.scorers
        scores = scores_of(scorer, self.weighted(query))
        if np.isnan(scores).any():
            raise StarcastError(f"{type(self.scorers[0]).__name__}.score must give finite numbers.")
        return scores
