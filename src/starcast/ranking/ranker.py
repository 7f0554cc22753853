"""The chance that an item is the next one that a user picks up. It answers in NumPy alone.

A trail pulls on every item through each kind of link. The sum of the pulls finds candidates, and a
small network turns theirs, with the demand and the trail's length and age, into chances.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from starcast.data.arrays import Arrays, Floats, Indices, Mask, nest, unnest
from starcast.data.ratings import Ratings
from starcast.ranking import trails
from starcast.ranking.board import HOST, Board, Wide
from starcast.ranking.demand import LONG, MEMORIES, SHORT, Demand
from starcast.ranking.links import Dense, Factored, Links, Sparse

HOUR, MONTH = 3600, 30 * 86_400
RECENT = ((3, 24 * HOUR), (15, MONTH))  # entries that count, and the age at which they have faded
FAINT = 1e-3  # of a user's weights in all: entries below it are passed over


def network(weights: Mapping[str, Any], inputs: Any) -> Any:
    """The log odds. This serves NumPy's arrays and PyTorch's tensors alike."""
    hidden = (weights["first"] @ inputs + weights["first_bias"]).clip(min=0)
    return weights["last"] @ hidden + weights["direct"] @ inputs + weights["bias"]


@dataclass(frozen=True)
class Signals:
    """What the network hears of some users and every item."""

    board: Board
    pulls: list[Wide]  # each users × items
    demand: Demand
    moments: Floats
    context: Floats  # features × users
    sources: list[tuple[Links, Floats]]  # of each pull: the links, and the entries' scaled weights

    def rough(self) -> Wide:
        stretches, own = np.unique(self.demand.stretches(self.moments), return_inverse=True)
        lately = self.demand.shares[SHORT, stretches] / _length(HOST, self.demand.overall[None])
        total = self.board.put(lately)[self.board.put(own)]
        for pull in self.pulls:
            total += pull
        return total

    def inputs(self, users: Indices, items: Indices) -> Floats:
        pulls = np.stack([self.board.at(pull, users, items) for pull in self.pulls])
        return self.inputs_from(pulls, users, items)

    def lately(self, users: Indices, items: Indices) -> Floats:
        """Memories × pairs."""
        cells = self.demand.stretches(self.moments)[users] * len(self.demand.totals) + items
        return self.demand.shares.reshape(len(MEMORIES), -1).take(cells, axis=1)

    def inputs_from(self, pulls: Floats, users: Indices, items: Indices) -> Floats:
        overall = self.demand.overall[items]
        lifts = np.log(self.lately(users, items) / overall)
        popularity = np.log(overall * len(self.demand.overall))
        return np.vstack([np.arcsinh(pulls), popularity, lifts, self.context.take(users, axis=1)])


@dataclass(frozen=True)
class Ranker:
    regression: Dense
    neighbours: Sparse
    factors: Factored
    sequels: Sparse  # none without times
    demand: Demand
    weights: Arrays = field(default_factory=dict)  # of the network
    # The lowest and highest context in training, beyond which it does not go.
    ranges: Floats = field(default_factory=lambda: np.array([-np.inf, np.inf], np.float32))

    @property
    def is_timed(self) -> bool:
        return len(self.demand.ends) > 0

    def signals(self, met: Ratings, moments: Floats, board: Board = HOST) -> Signals:
        kinds = [self.regression, self.neighbours, self.factors]
        warmth = np.zeros(met.n_users)  # pulls are scaled alike, but dislikes alone must stay weak
        np.maximum.at(warmth, met.users, met.values.astype(float))
        given = [(links, met.values, warmth) for links in kinds]
        context = [np.log1p(met.user_counts) / 2 - 2]
        if self.is_timed:
            gaps = moments - trails.latest(met, until=moments)
            context += [1 / (1 + gaps / span) for span in (HOUR, MONTH)]
            for depth, span in RECENT:
                weights = trails.recency(met, moments, depth, HOUR)
                weights *= weights > FAINT * met.user_sums(weights)[met.users]
                given.append((self.sequels, weights, warmth * (1 + gaps / span) ** -0.5))
        pulls, sources = [], []
        for links, weights, strength in given:
            pull = board.pull(links, met, weights)
            scales = (strength / _length(board, pull)).astype(np.float32)
            pull *= board.put(scales[:, None])
            pulls.append(pull)
            sources.append((links, weights * scales[met.users]))
        within = np.array(context, np.float32).clip(*self.ranges)
        return Signals(board, pulls, self.demand, moments, within, sources)

    def chances(self, inputs: Floats) -> Floats:
        return 1 / (1 + np.exp(-network(self.weights, inputs).clip(-60, 60)))

    def picks(self, signals: Signals, items: Indices, blank: Mask) -> Floats:
        """The chances of a row of items for each user. A `blank` trail leaves only the demand."""
        users = np.arange(len(items)).repeat(items.shape[1])
        chances = self.chances(signals.inputs(users, items.ravel())).reshape(items.shape)
        chances[blank] = signals.lately(blank.nonzero()[0][:, None], items[blank])[LONG]
        return chances

    def effects(self, met: Ratings, signals: Signals, item: int) -> Floats:
        """For one user's trail: the share of the item's chance that goes with each entry's pull."""
        first = np.zeros(len(met) + 1, int)
        parts = [weights * links.between(met.items, item) for links, weights in signals.sources]
        whole = np.sum(parts, axis=1, keepdims=True)
        chances = self.chances(
            signals.inputs_from(np.hstack([whole, whole - parts]), first, first + item)
        )
        return 1 - chances[1:] / chances[0]

    def arrays(self) -> Arrays:
        links = {name: getattr(self, name).arrays() for name in KINDS}
        demand = {name: getattr(self.demand, name) for name in ("totals", "ends", "counts")}
        return nest(**links, demand=demand, weights=self.weights) | {"ranges": self.ranges}

    @classmethod
    def restore(cls, arrays: Arrays) -> Self:
        links: dict[str, Any] = {
            name: kind.restore(unnest(arrays, name)) for name, kind in KINDS.items()
        }
        demand, weights = Demand(**unnest(arrays, "demand")), unnest(arrays, "weights")
        return cls(**links, demand=demand, weights=weights, ranges=arrays["ranges"])


KINDS: dict[str, type[Links]] = {
    "regression": Dense,
    "neighbours": Sparse,
    "factors": Factored,
    "sequels": Sparse,
}


def _length(board: Board, rows: Wide) -> Floats:
    """Each row's root mean square."""
    return np.sqrt(board.squares(rows) / rows.shape[1]).clip(min=1e-20)
