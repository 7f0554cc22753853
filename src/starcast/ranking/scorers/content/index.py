"""Content similarity: the cosine of TF-IDF vectors, weighted by what people do with like items.

A term's weight is √(IDF × coherence), where coherence is the mean cosine between the users of two
items that have it. A field's weight comes from the regression of that cosine on the fields' own.
So an author counts for much, and a word that titles share by chance for little.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
lazy from scipy.sparse import csr_array

from starcast.data.arrays import Floats, Indices, slices
from starcast.data.content import Hashes, ItemContent
from starcast.data.histories import Histories
from starcast.ranking import topn
from starcast.ranking.scorers import SMOOTHING, nonnegative_regression
from starcast.resources import default_threads

MAX_PAIRS = 2**31  # all items × the indexed ones, which are those with the most users
MIN_INDEXED, MAX_INDEXED = 2000, 30_000
MAX_POSTINGS = 400  # of the most popular items, that one term leads to
MAX_FIELDS, MIN_FIELD_WEIGHT = 48, 0.02
MAX_INTERACTIONS = 300_000  # from which the weights are learnt
REGRESSION_PAIRS = 3_000_000
COHERENCE_SMOOTHING = 3  # items at their field's mean
PAIR_CHUNK = 2**20


class Encoded(NamedTuple):
    """Items as unit vectors, in a sparse and a dense part."""

    terms: Any
    vectors: Floats


@dataclass(frozen=True)
class Postings:
    """The indexed items: terms × items as a CSR matrix, and their ready vectors."""

    bounds: Indices
    places: Indices
    values: Floats
    vectors: Floats

    @classmethod
    def of(cls, items: Encoded) -> Self:
        matrix = items.terms.T.tocsr()
        lengths = np.diff(matrix.indptr)
        kept = np.arange(matrix.nnz) - matrix.indptr[:-1].repeat(lengths) < MAX_POSTINGS
        bounds = np.append(0, lengths.clip(max=MAX_POSTINGS).cumsum()).astype(np.int32)
        places, values = matrix.indices[kept].astype(np.int16), matrix.data[kept].astype(np.float16)
        return cls(bounds, places, values, items.vectors)

    @cached_property
    def matrix(self) -> Any:
        parts = self.values.astype(np.float32), self.places.astype(np.int32), self.bounds
        return csr_array(parts, (len(self.bounds) - 1, len(self.vectors)))


@dataclass(frozen=True)
class ContentIndex:
    fields: Hashes  # sorted, as are the terms
    field_weights: Floats  # and then that of the ready vectors
    terms: Hashes
    term_weights: Floats  # and then that of a term that no indexed item has
    centre: Floats  # of the ready vectors
    items: Indices  # the indexed ones
    postings: Postings | None = None

    @classmethod
    def fit(cls, content: ItemContent, histories: Histories, rng: np.random.Generator) -> Self:
        counts = histories.total_item_counts()
        n_indexed = np.clip(MAX_PAIRS // len(content), MIN_INDEXED, MAX_INDEXED)
        items = (-counts).argsort(kind="stable")[: min(n_indexed, np.count_nonzero(counts))]
        users = _user_vectors(histories, rng)[items]

        is_indexed = np.isin(content.items, items)
        fields, sizes = np.unique(content.fields[is_indexed], return_counts=True)
        fields = np.sort(fields[(-sizes).argsort(kind="stable")[:MAX_FIELDS]])
        entries = np.flatnonzero(is_indexed & np.isin(content.fields, fields))
        terms, firsts = np.unique(content.terms[entries], return_index=True)
        of_terms = fields.searchsorted(content.fields[entries[firsts]])
        given = content.vectors[content.vectors.any(1)]
        centre = given.sum(0) / max(len(given), 1)

        # Each step encodes the items with the weights that have been learnt so far.
        ones = np.ones(len(terms) + 1, np.float32)
        index = cls(fields, np.ones(len(fields) + 1), terms, ones, centre, items)
        has_term = (index._encode(content, items).terms > 0).astype(np.float32)
        index = replace(index, term_weights=_term_weights(has_term, of_terms, users))
        weights = _field_weights(index._encode(content, items, unit=False), of_terms, users, rng)
        is_used = weights[:-1] > 0
        index = replace(
            index,
            fields=fields[is_used],
            field_weights=weights[np.append(is_used, True)],
            terms=terms[is_used[of_terms]],
            term_weights=index.term_weights[np.append(is_used[of_terms], True)],
            centre=centre if weights[-1] else centre[:0],
        )
        return replace(index, postings=Postings.of(index._encode(content, items)))

    def nearest(self, content: ItemContent, numbers: Indices, k: int) -> tuple[Indices, Floats]:
        """For each of these items: the `k` indexed others most like it, and their cosines."""
        assert self.postings
        encoded, postings, vectors = (
            self._encode(content),
            self.postings.matrix,
            self.postings.vectors,
        )
        own_places = np.full(max(numbers.max(initial=0), self.items.max(initial=0)) + 1, -1)
        own_places[self.items] = np.arange(len(self.items))

        def search(chunk: slice) -> tuple[Indices, Floats]:
            products = encoded.terms[chunk] @ postings
            if len(self.centre):
                cosines = products.toarray() + encoded.vectors[chunk] @ vectors.T
                places = np.broadcast_to(np.arange(len(self.items)), cosines.shape)
            else:
                places, cosines = _nonzeros_by_row(products, min(k, len(self.items)))
            cosines[places == own_places[numbers[chunk], None]] = 0
            best, cosines = topn.highest(cosines, k)
            return topn.along(places, best), cosines

        chunks = slices(len(content), PAIR_CHUNK // len(self.items) + 1)
        with ThreadPoolExecutor(default_threads()) as pool:
            places, cosines = map(np.vstack, zip(*pool.map(search, chunks), strict=True))
        return self.items[places].astype(np.int32), cosines.clip(min=0)

    def _encode(
        self, content: ItemContent, rows: Indices | slice = slice(None), unit: bool = True
    ) -> Encoded:
        """Each field has the squared length of its weight. With `unit`, the whole has 1."""
        fields = _places(self.fields, content.fields)
        used = fields < len(self.fields)
        items, fields = content.items[used], fields[used]
        terms = _places(self.terms, content.terms[used])
        values = (1 + np.log(content.counts[used])) * self.term_weights[terms]
        cells = items.astype(np.int64) * len(self.fields) + fields
        values *= np.sqrt(self.field_weights[fields] / np.bincount(cells, values**2)[cells])

        vectors: Floats = np.zeros((len(content), len(self.centre)), np.float32)
        if content.vectors.shape[1] == len(self.centre):
            vectors = (content.vectors - self.centre) * content.vectors.any(1, keepdims=True)
            norms = np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-20)
            vectors *= np.float32(self.field_weights[-1] ** 0.5) / norms
        if unit:
            squares = np.bincount(items, values**2, len(content)) + np.vecdot(vectors, vectors)
            norms = np.sqrt(squares).clip(min=1e-20).astype(np.float32)
            values, vectors = values / norms[items], vectors / norms[:, None]
        known = terms < len(self.terms)
        matrix = csr_array(
            (values[known].astype(np.float32), (items[known], terms[known])),
            (len(content), len(self.terms)),
        )
        return Encoded(matrix[rows], vectors[rows])


def _nonzeros_by_row(matrix: Any, min_width: int) -> tuple[Indices, Floats]:
    """A CSR matrix's columns and values, with each row padded to the longest."""
    lengths = np.diff(matrix.indptr)
    is_filled = np.arange(lengths.max(initial=min_width)) < lengths[:, None]
    columns, values = np.zeros(is_filled.shape, np.int32), np.zeros(is_filled.shape, np.float32)
    columns[is_filled], values[is_filled] = matrix.indices, matrix.data
    return columns, values


def _places(known: Hashes, wanted: Hashes) -> Indices:
    """In the sorted `known`, or its length for a hash that is not there."""
    places = known.searchsorted(wanted)
    return np.where(np.append(known, 0)[places] == wanted, places, len(known))


def _user_vectors(histories: Histories, rng: np.random.Generator) -> Any:
    """Items × a sample of the users, with unit rows. Active users are weighted down."""
    draws = histories.group.worker_rng(rng).random(histories.n_users)
    is_sampled = draws * histories.total_size() < MAX_INTERACTIONS
    is_sampled[histories.users[:1]] = True
    sample = histories.of_users(np.flatnonzero(is_sampled)).of_group()
    values = (sample.user_counts[sample.users] + SMOOTHING) ** -0.5
    values /= np.sqrt(np.bincount(sample.items, values**2))[sample.items]
    return sample.matrix(values.astype(np.float32)).T.tocsr()


def _term_weights(has_term: Any, fields: Indices, users: Any) -> Floats:
    """`has_term` is items × terms, and `fields` gives each term's."""
    item_counts = np.append(has_term.sum(0), 0)
    idf = 1 + np.log((has_term.shape[0] + 1) / (item_counts + 1))

    counts = (np.diff(users.indptr) > 0) @ has_term  # of the items that the sampled users have
    shared = np.flatnonzero(counts > 1)
    n, fields = counts[shared], fields[shared]
    totals = has_term.T.tocsr()[shared] @ users
    totals.data **= 2
    coherences = (totals.sum(1) - n).clip(min=0) / (n * (n - 1)) + 1e-6
    means = np.bincount(fields, coherences)[fields] / np.bincount(fields)[fields]
    relative = np.ones(len(idf))
    relative[shared] = (n * coherences / means + COHERENCE_SMOOTHING) / (n + COHERENCE_SMOOTHING)
    return np.sqrt(idf * relative).astype(np.float32)


def _field_weights(
    encoded: Encoded, fields: Indices, users: Any, rng: np.random.Generator
) -> Floats:
    """They sum to 1. Taking the roots of the coefficients lets a broad field break ties."""

    n_items, n_fields = users.shape[0], fields.max(initial=-1) + 1
    by_term = encoded.terms.T.tocsr()
    transposed = [by_term[fields == field] for field in range(n_fields)]
    parts = [each.T.tocsr() for each in transposed]
    by_user = users.T.tocsr()
    priorities = rng.exponential(size=n_items) / np.sqrt(np.diff(users.indptr) + 1e-9)
    sample = priorities.argsort()[: REGRESSION_PAIRS // n_items + 1]

    gram, moments = np.zeros((n_fields + 1, n_fields + 1)), np.zeros(n_fields + 1)
    for chunk in slices(len(sample), PAIR_CHUNK // 4 // n_items + 1):
        rows = sample[chunk]
        cosines = np.array(
            [
                *((a[rows] @ b).toarray() for a, b in zip(parts, transposed, strict=True)),
                encoded.vectors[rows] @ encoded.vectors.T,
                (users[rows] @ by_user).toarray(),
            ]
        )
        cosines[:, np.arange(len(rows)), rows] = 0
        cosines -= cosines.mean(2, keepdims=True)
        cosines[-1] /= np.linalg.norm(cosines[-1], axis=1, keepdims=True).clip(min=1e-20)
        flat = cosines.reshape(len(cosines), -1)
        products = flat @ flat.T
        gram += products[:-1, :-1]
        moments += products[:-1, -1]

    weights = np.sqrt(nonnegative_regression(gram, moments, ridge=1e-5))
    if not weights.any():  # no field tells anything yet
        weights = (gram.diagonal() > 0).astype(float)
    weights *= weights > MIN_FIELD_WEIGHT * weights.sum()
    return (weights / max(weights.sum(), 1e-20)).astype(np.float32)
