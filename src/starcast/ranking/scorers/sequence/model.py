"""An autoregressive network over a user's items, in the order in which they came.

CF-NADE predicts a row's items in a random order; this predicts each from those before it. Its
blocks are those of a causal gMLP (Liu, Dai, So and Le, 2021), which mix the positions by a learnt
weight for each distance, in place of attention:

    x[t]  = norm(items[item] + gaps[since the last] + waits[until the next] + (1 − weight) × weak)
    z     = norm(x)
    m[t]  = Σ distance mixing[distance] × z[t − distance]
    x    += m + (silu(z gate) ⊙ m value) output                        and so on, block by block
    p     = softmax(items · (norm(x[t]) ⊙ gain) + biases)              of the item after t

A gap is floor(log₂(1 + seconds)) or, without timestamps, whether a new basket starts.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from starcast.data.arrays import Floats, Indices, Mask, slices
from starcast.data.histories import Histories
from starcast.data.layouts import ROWS, Layouts
from starcast.data.query import Query
from starcast.data.vectors import Vectors, dots
from starcast.ranking.base import FittedScorer, ItemScorer
from starcast.settings import Around, Between, Effort, SearchSpace
from starcast.training.run import Run

type Array = Any  # a PyTorch tensor in training, and a NumPy array afterwards

N_GAPS = 32
NO_GAP = N_GAPS - 1  # before a user's first interaction, or beside one that has no time
MIN_TRANSITIONS = 30_000  # from one basket to the next: with fewer, counting does as well
USER_CHUNK = 8  # whose activations stay in cache


@dataclass(frozen=True)
class Block:
    mixing: Array  # a weight for each distance
    gate: Array  # width × 2 width
    value: Array
    output: Array  # 2 width × width


@dataclass(frozen=True)
class Weights:
    items: Vectors  # items × width, for both input and output
    biases: Array
    gaps: Array  # N_GAPS × width
    waits: Array
    weak: Array  # marks an interaction of low weight, such as a dislike
    blocks: list[Block]
    gain: Array


class Windows(NamedTuple):
    """Runs of a user's interactions, as windows × length. A short one is padded on the left."""

    items: Array
    gaps: Array
    waits: Array
    weakness: Array
    is_real: Array

    @classmethod
    def of(
        cls,
        histories: Histories,
        gaps: Indices,
        ends: Indices,
        lengths: Indices,
        last_waits: Indices,
    ) -> Self:
        """The windows that end just before the entries `ends`."""
        back = np.arange(lengths.max(), 0, -1)
        is_real: Mask = back <= lengths[:, None]
        entries = (ends[:, None] - back) * is_real
        waits = np.column_stack([gaps[entries[:, 1:]], last_waits])
        weakness = 1 - histories.values[entries].astype(np.float32)
        return cls(histories.items[entries], gaps[entries], waits, weakness, is_real)


def gap_buckets(seconds: Floats) -> Indices:
    buckets = np.log2(1 + np.nan_to_num(seconds, nan=0).clip(0, 2.0 ** (NO_GAP - 1)))
    return np.where(np.isfinite(seconds), buckets.astype(np.int8), NO_GAP)


def gaps_before(histories: Histories, is_timed: bool) -> Indices:
    """The gap before each entry."""
    if is_timed and histories.times is not None:
        seconds = (np.diff(histories.times[block], prepend=0) for block in histories.blocks())
        with np.errstate(invalid="ignore"):
            gaps = np.concatenate([gap_buckets(each) for each in seconds])
    else:
        gaps = histories.starts_basket.astype(np.int8)
    gaps[histories.user_bounds()[:-1][histories.user_counts > 0]] = NO_GAP
    return gaps


def hidden_states(
    x: Array,
    weights: Weights,
    norm: Callable[[Array], Array],
    silu: Callable[[Array], Array],
    last_only: bool = False,
) -> Array:
    """The blocks, on windows × length × width. Padding is 0, stays 0, and so counts for nothing."""
    places = np.arange(x.shape[1])
    distances = places[:, None] - places
    for block in weights.blocks:
        z = norm(x)
        # A future position has the distance −1, and the last weight is fixed at 0.
        mixing = block.mixing[distances.clip(min=-1)]
        if last_only and block is weights.blocks[-1]:
            mixing, x = mixing[-1:], x[:, -1:]
        mixed = mixing @ z
        z = z[:, -mixed.shape[1] :]
        x = (
            x
            + mixed
            + _product(silu(_product(z, block.gate)) * _product(mixed, block.value), block.output)
        )
    return norm(x) * weights.gain


def _product(x: Array, matrix: Array) -> Array:
    """As one matrix product, where NumPy would make one for each window."""
    return (x.reshape(-1, len(matrix)) @ matrix).reshape(*x.shape[:-1], -1)


def _norm(x: Floats) -> Floats:
    width = x.shape[-1]
    centred = x - (x @ np.full(width, 1 / width, np.float32))[..., None]  # `mean` is far slower
    centred *= (1 / np.sqrt(np.vecdot(centred, centred) / width + 1e-5))[..., None]
    return centred


def _silu(x: Floats) -> Floats:
    """It overwrites x."""
    x *= 0.5
    curved = np.tanh(x)
    curved *= x
    curved += x
    return curved


@dataclass(frozen=True)
class SequenceNetwork(FittedScorer):
    weights: Weights
    is_timed: bool
    shortest_wait: int  # a shorter one counts as this
    longest_gap: int  # that training saw often enough; a longer one is cut to it
    user_counts: Indices  # in training, by which an update finds the new interactions
    squares: Floats  # items × 2: Adagrad's sums, from which an update goes on

    def layouts(self) -> Layouts:
        return {"user_counts": ROWS}

    @property
    def window(self) -> int:
        return len(self.weights.blocks[0].mixing) - 1

    def score(self, query: Query) -> Floats:
        """The probability of being the next item."""
        scores = self.logits(query)
        np.exp(scores, out=scores)
        return np.divide(scores, scores.sum(1, keepdims=True), out=scores)

    def features(self) -> list[FittedScorer]:
        return [RootProbabilities(self)]

    def logits(self, query: Query) -> Floats:
        """Users × items, with a highest of 0."""
        logits = dots(self._user_vectors(query), self.weights.items)
        logits += self.weights.biases
        logits -= logits.max(1, keepdims=True)
        return logits

    def _user_vectors(self, query: Query) -> Floats:
        weights = self.weights
        past = query.sequence.until(query.times) if self.is_timed else query.sequence
        gaps = self._cut(gaps_before(past, self.is_timed))
        waits = self._cut(gap_buckets(query.gaps)) if self.is_timed else np.ones(len(query), int)
        waits = waits.clip(min=self.shortest_wait)
        ends, lengths = past.user_counts.cumsum(), past.user_counts.clip(max=self.window)
        vectors = np.zeros((len(query), len(weights.gain)), np.float32)
        by_length = lengths.argsort()[np.count_nonzero(lengths == 0) :]
        for chunk in slices(len(by_length), USER_CHUNK) if len(by_length) else ():
            users = by_length[chunk]
            windows = Windows.of(past, gaps, ends[users], lengths[users], waits[users])
            x = weights.items[windows.items]
            x += weights.gaps[windows.gaps]
            x += weights.waits[windows.waits]
            x += windows.weakness[..., None] * weights.weak
            x = _norm(x)
            x[~windows.is_real] = 0
            vectors[users] = hidden_states(x, weights, _norm, _silu, last_only=True)[:, 0]
        return vectors

    def _cut(self, gaps: Indices) -> Indices:
        return np.where(gaps == NO_GAP, NO_GAP, gaps.clip(max=self.longest_gap))


@dataclass(frozen=True)
class RootProbabilities(FittedScorer):
    """For the hybrid. At a root mean square of 1 they are √(probability × items) for any user."""

    network: SequenceNetwork

    def score(self, query: Query) -> Floats:
        scores = self.network.logits(query)
        scores /= 2
        np.exp(scores, out=scores)
        return np.divide(scores, np.sqrt(np.vecdot(scores, scores))[:, None], out=scores)

    def contributions(self, query: Query, item: int) -> Floats:
        """Only the interactions within the window have any."""
        in_window = query.sequence.until(query.times).latest(self.network.window + 1)
        recent = Query.of_histories(in_window, query.times)
        parts = np.zeros(query.history.n_items, np.float32)
        parts[recent.history.items] = super().contributions(recent, item)
        return parts[query.history.items]


class Sequence(ItemScorer):
    """A small neural network that predicts a user's next item from their last ones."""

    name: ClassVar[str] = "sequence"
    can_shard = True
    fitted: ClassVar = SequenceNetwork
    uses_repeats: ClassVar[bool] = True
    search_space: ClassVar[SearchSpace] = {
        "width": [32, 64, 96, 128],
        "epochs": Around(0.5, 3),
        "dropout": Between(0, 0.5),
        "learning_rate": Around(0.3, 3),
    }

    effort: Effort = Field("normal", description="Sets the size and the epochs.")
    width: PositiveInt | None = Field(None, le=1024, description="Of the item vectors.")
    blocks: PositiveInt | None = Field(None, le=12, description="The network's depth.")
    window: PositiveInt = Field(64, le=1024, description="The latest interactions that it reads.")
    epochs: PositiveInt | None = Field(None, description="Passes over the interactions.")
    horizon: float | None = Field(None, ge=1, description="How far ahead it predicts, on average.")
    dropout: float | None = Field(None, ge=0, lt=1, description="Of the inputs.")
    learning_rate: PositiveFloat | None = Field(None, description="Of the vectors, at its peak.")

    def suits(self, histories: Histories) -> bool:
        n_transitions = histories.starts_basket.sum() - np.count_nonzero(histories.user_counts)
        return histories.is_ordered and histories.group.sum(int(n_transitions)) >= MIN_TRANSITIONS

    def resolved(self, histories: Histories) -> Self:
        """Data with few interactions for each item takes a shallower network, and a lower rate."""
        size = histories.total_size()
        is_dense = size > 50 * histories.n_items
        is_best = self.effort == "best"
        passes = {"quick": 1, "normal": 4, "best": 13}[self.effort]  # over a million interactions
        epochs = passes * (1e6 / size) ** 0.35
        return self.with_defaults(
            width=128 if is_best or not is_dense else 96,
            horizon=6 if histories.has_ratings else 1,
            blocks=(2 + is_best) if is_dense else 1,
            epochs=min(math.ceil(epochs - 0.2) or 1, 4 * passes, 24),
            dropout=0.1 if epochs > 8 else 0.0,
            learning_rate=0.01 if is_dense else 0.004,
        )

    def fit(self, histories: Histories, rng: np.random.Generator) -> FittedScorer:
        return self.train(histories, rng, Run())

    def train(
        self, histories: Histories, rng: np.random.Generator, run: Run, old: Any = None
    ) -> FittedScorer:
        if not histories.is_ordered:
            raise self.needs_order()
        train = import_module(f"{__package__}.train")  # only now, since it needs PyTorch
        model = self.resolved(histories)
        return (
            train.update(model, old, histories, run) if old else train.train(model, histories, run)
        )
