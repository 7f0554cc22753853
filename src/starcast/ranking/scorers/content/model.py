"""Content-based scores: an item is judged by its neighbours, the items that read most like it.

    text     Σ cosine², over its neighbours that the user has had
    taste    the mean of its neighbours' item-kNN scores, weighted by cosine²

Neither uses the item's own interactions, so a new item is scored just as an old one is.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, PositiveInt
lazy from scipy.sparse import diags_array

from starcast.data.arrays import Floats, Indices, checksum, padded
from starcast.data.content import ItemContent
from starcast.data.histories import Histories
from starcast.data.query import Query
from starcast.data.ratings import DAY, HOUR
from starcast.errors import StarcastError, option
from starcast.ranking.base import FittedScorer, ItemScorer
from starcast.ranking.scorers.content.index import ContentIndex
from starcast.ranking.scorers.item_knn import ItemKNN, SparseWeights
from starcast.ranking.scorers.svd import Embeddings
from starcast.ranking.scorers.transitions import RecentTransitions
from starcast.settings import Around, SearchSpace
from starcast.training.run import Run

KNN = ItemKNN(alpha=0.6, beta=0.8)
OWN_WEIGHT = 1.5  # of an item's co-occurrence with itself
TOTAL_POWER = 0.75  # at 1, far neighbours would count as much as near ones
RECENT_DEPTH, RECENT_DECAY = 2.0, 30 * DAY  # in interactions, and in seconds
# New items count as average ones times a boost, which brings them all to the lesser share of the
# trained items. They never pass the greater.
MIN_NEW_SHARE, MAX_NEW_SHARE = 0.02, 0.12
MAX_BOOST = 8
COLD_START_USERS = 5  # from which an item is judged by them alone
NEGLIGIBLE = 1e-9


@dataclass(frozen=True)
class SparseProduct(FittedScorer):
    """scores = X W₁ W₂ …, for sparse matrices over the whole catalogue."""

    factors: list[Any]
    knows_new_items = True

    def score(self, query: Query) -> Floats:
        history = query.history[query.history.values > 0]
        scores = replace(history, n_items=self.factors[0].shape[0]).matrix().astype(np.float32)
        for factor in self.factors:
            scores = scores @ factor
        return scores[:, : history.n_items].toarray()

    def contributions(self, query: Query, item: int) -> Floats:
        column = np.zeros(self.factors[0].shape[0], np.float32)
        column[item] = 1
        for factor in reversed(self.factors[1:]):
            column = factor @ column
        return query.history.values * (self.factors[0][query.history.items] @ column)


@dataclass(frozen=True)
class ContentNeighbours(FittedScorer):
    """It has a row for each item of the catalogue, which may go on past the trained items."""

    model: Content
    index: ContentIndex
    source: int  # the checksum of the content that the index was made from
    neighbours: Indices  # items × k, all of them trained
    cosines: Floats
    item_counts: Floats  # of the trained items, as are the next two
    knn_neighbours: Indices
    knn_weights: Floats
    is_ordered: bool
    is_timed: bool
    knows_new_items = True

    def score(self, query: Query) -> Floats:
        return self._taste.score(query)

    def contributions(self, query: Query, item: int) -> Floats:
        return self._taste.contributions(query, item)

    def features(self) -> list[FittedScorer]:
        """The last goes from a history's items, old or new, to their neighbours."""
        reverse = self._recent(self._reverse) if self.is_ordered else self._reverse
        return [*self.new_item_scorers, reverse]

    @cached_property
    def new_item_scorers(self) -> list[FittedScorer]:
        if not self.is_ordered:
            return [self._taste, self._text]
        return [self._taste, self._recent(self._taste), self._recent(self._text)]

    def with_items(self, content: ItemContent, items: Indices, n_items: int) -> Self:
        """For a catalogue of `n_items`, in which these are new or changed. Nothing is trained."""
        k, n_kept = self.neighbours.shape[1], min(n_items, len(self.neighbours))
        neighbours, cosines = np.zeros((n_items, k), np.int32), np.zeros((n_items, k), np.float32)
        neighbours[:n_kept], cosines[:n_kept] = self.neighbours[:n_kept], self.cosines[:n_kept]
        neighbours[items], cosines[items] = self.index.nearest(content, items, k)
        return replace(self, neighbours=neighbours, cosines=cosines)

    def anonymised(self, min_users: int) -> Self:
        """Without the neighbours that have fewer users, whose other items would show through."""
        return replace(
            self, cosines=self.cosines * (self.item_counts >= min_users)[self.neighbours]
        )

    def folded_in(self, embeddings: Embeddings) -> Embeddings:
        """A new item gets the mean of its neighbours', and less of it with each of its users."""
        means, coldness = self._means, self._coldness
        own, scales = embeddings.vectors, embeddings.input_scales
        vectors = own * (1 - coldness[:, None]) + coldness[:, None] * (means @ own)
        return Embeddings(vectors, scales * (1 - coldness) + coldness * (means @ scales))

    def agreement(self, unit_vectors: Floats) -> Floats:
        """For each cold-start item, up to 1: how far its neighbours' vectors point the same way."""
        lengths = np.linalg.norm(self._means @ unit_vectors, axis=1)
        return lengths * self.cold_start_factors.clip(max=1)

    def neighbours_of(self, item: int) -> Indices:
        """Its own, and the items whose neighbour it is."""
        return np.append(
            *(each.factors[0][[item]].nonzero()[1] for each in (self._reverse, self._text))
        )

    def text_similarities(self, items: Indices) -> Floats:
        """These × all items: a cold-start item's cosines with its neighbours."""
        return np.sqrt(self._reverse.factors[0][items].toarray()) * self._coldness[items, None]

    @cached_property
    def all_counts(self) -> Floats:
        return padded(self.item_counts, len(self.neighbours))

    @cached_property
    def cold_start_factors(self) -> Floats:
        """As how many average items each one counts. It halves with each of the item's users.

        A few new items count for more, so that they are tried. Very many count for less, since they
        are less likely to be new than unwanted.
        """
        counts = self.all_counts.clip(max=COLD_START_USERS).astype(int)
        shares = np.bincount(counts).clip(min=1) / np.count_nonzero(counts)  # with each count
        boosts = (MIN_NEW_SHARE / shares).clip(1, MAX_BOOST)
        boosts = np.minimum.accumulate(boosts)  # a first user must not raise it
        factors = np.minimum(boosts, MAX_NEW_SHARE / shares)[counts] * 0.5**counts
        return (factors * (counts < COLD_START_USERS)).astype(np.float32)

    @cached_property
    def _coldness(self) -> Floats:
        return (1 - self.all_counts / COLD_START_USERS).clip(min=0)

    @cached_property
    def _means(self) -> Any:
        """Items × items: the weights that average each cold-start item's neighbours."""
        means = self._matrix(self._weights(total_power=1) * (self._coldness[:, None] > 0))
        means.eliminate_zeros()
        return means

    @cached_property
    def _text(self) -> SparseProduct:
        return SparseProduct([self._reverse.factors[0].T.tocsr()])

    @cached_property
    def _reverse(self) -> SparseProduct:
        return SparseProduct([self._matrix(self.cosines**2)])

    @cached_property
    def _taste(self) -> SparseProduct:
        """A history's item that has no interactions stands for its neighbours."""
        n_items = len(self.neighbours)
        (knn,) = SparseWeights(self.knn_neighbours, self.knn_weights).factors()
        knn.resize((n_items, n_items))
        counts, weights = self.all_counts, self._matrix(self._weights(TOTAL_POWER))
        first = knn.tocsr() + diags_array(OWN_WEIGHT * KNN.own_weights(counts))
        first += diags_array(counts == 0, dtype=np.float32) @ weights
        return SparseProduct([first.astype(np.float32).tocsr(), weights.T.tocsr()])

    @cached_property
    def item_features(self) -> Floats:
        """Features × items, for the re-ranker: how near the neighbours are, and how popular."""
        popularity = (self.item_counts + 1) / (self.item_counts + 1).mean()
        popularity = np.log(popularity)[self.neighbours]
        weights = self._weights(total_power=1)
        features = np.array(
            [2 * self.cosines.max(1), 4 * self.cosines.mean(1), np.vecdot(weights, popularity)],
            np.float32,
        )
        has_neighbours = features[0] > 0
        if has_neighbours.any():  # an item with no description is not to blame for that
            features[:, ~has_neighbours] = features[:, has_neighbours].mean(1, keepdims=True)
        return features

    def _recent(self, scorer: FittedScorer) -> RecentTransitions:
        return RecentTransitions(scorer, RECENT_DEPTH, RECENT_DECAY, HOUR, self.is_timed)

    def _weights(self, total_power: float) -> Floats:
        squares = self.cosines**2
        return squares / squares.sum(1, keepdims=True).clip(min=NEGLIGIBLE) ** total_power

    def _matrix(self, weights: Floats) -> Any:
        return SparseWeights(self.neighbours, weights).factors()[0].tocsr()


class Content(ItemScorer):
    """Items that read like the user's, by their titles, descriptions, tags and vectors."""

    name: ClassVar[str] = "content"
    can_shard = True
    fitted: ClassVar = ContentNeighbours
    search_space: ClassVar[SearchSpace] = {"neighbours": Around(0.4, 4)}

    neighbours: PositiveInt = Field(20, le=500, description="For each item.")

    def suits(self, histories: Histories) -> bool:
        content = histories.content
        return content is not None and bool(len(content.terms) or content.vectors.size)

    def fit(self, histories: Histories, rng: np.random.Generator) -> ContentNeighbours:
        return self.train(histories, rng, Run())

    def train(
        self, histories: Histories, rng: np.random.Generator, run: Run, old: Any = None
    ) -> ContentNeighbours:
        """It keeps the `old` neighbours, if the items are the same."""
        content, counts = histories.content, histories.total_item_counts().astype(np.float32)
        if content is None or not self.suits(histories):
            raise StarcastError(
                f"{self} needs the items' titles or attributes. Give {option('items')}."
            )
        source = checksum(content)
        if old and old.source == source:
            index, neighbours, cosines = old.index, old.neighbours, old.cosines
        else:
            index = ContentIndex.fit(content, histories, rng)
            neighbours, cosines = index.nearest(content, np.arange(len(content)), self.neighbours)
        knn = KNN.fit(histories, rng)
        order = histories.is_ordered, histories.times is not None
        return ContentNeighbours(
            self, index, source, neighbours, cosines, counts, knn.neighbours, knn.weights, *order
        )
