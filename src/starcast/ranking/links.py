"""How strongly one item leads to another. Each kind of link is linear in a trail's weights."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from starcast.data.arrays import Arrays, Floats, Indices
from starcast.data.ratings import Ratings

HEAD = 4096  # items at most that have dense links, which take 17 MB
ROWS_AT_ONCE = 32  # of those, which stay in cache as floats


@dataclass(frozen=True)
class Links(ABC):
    @abstractmethod
    def pull(self, met: Ratings, weights: Floats) -> Floats:
        """Users × items: the weighted sum of the links from each user's entries."""

    @abstractmethod
    def between(self, sources: Indices, target: int) -> Floats: ...

    def arrays(self) -> Arrays:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def restore(cls, arrays: Arrays) -> Self:
        return cls(**arrays)


@dataclass(frozen=True)
class Dense(Links):
    """Among the `head` items alone, in a byte for each link."""

    head: Indices
    places: Indices  # of each item in the head, or -1
    steps: Indices  # head × head, in units of the source's scale
    scales: Floats

    def pull(self, met: Ratings, weights: Floats) -> Floats:
        pulls, places = (
            np.zeros((met.n_users, len(self.head) + 1), np.float32),
            self.places[met.items],
        )
        for user, entries in met.by_user() if len(self.head) else ():
            own = places[entries]
            scaled = weights[entries] * self.scales[own] * (own >= 0)
            for start in range(0, len(own), ROWS_AT_ONCE):
                part = slice(start, start + ROWS_AT_ONCE)
                pulls[user, :-1] += scaled[part] @ self.steps[own[part]].astype(np.float32)
        return pulls.take(self.places, axis=1)

    def between(self, sources: Indices, target: int) -> Floats:
        rows, column = self.places[sources], self.places[target]
        if column < 0:
            return np.zeros(len(sources), np.float32)
        return self.steps[rows, column] * self.scales[rows] * (rows >= 0)


@dataclass(frozen=True)
class Sparse(Links):
    """Each item's strongest few."""

    targets: Indices  # items × few
    strengths: Floats

    def pull(self, met: Ratings, weights: Floats) -> Floats:
        entries = (weights > 0).nonzero()[0]
        sources, shape = met.items[entries], (met.n_users, met.n_items)
        cells = self.targets[sources] + met.users[entries, None] * np.int64(met.n_items)
        pulls = np.zeros(shape, np.float32)
        np.add.at(
            pulls.ravel(), cells.ravel(), (self.strengths[sources] * weights[entries, None]).ravel()
        )
        return pulls

    def between(self, sources: Indices, target: int) -> Floats:
        return np.vecdot(self.strengths[sources], self.targets[sources] == target)


@dataclass(frozen=True)
class Factored(Links):
    """link(source, target) = rarity[source] × vectors[source] · vectors[target]"""

    vectors: Floats
    rarity: Floats

    def of_users(self, met: Ratings, weights: Floats) -> Floats:
        weights, vectors = (
            weights * self.rarity[met.items],
            np.empty((met.n_users, self.vectors.shape[1]), np.float32),
        )
        for user, entries in met.by_user():
            vectors[user] = weights[entries] @ self.vectors[met.items[entries]]
        return vectors

    def pull(self, met: Ratings, weights: Floats) -> Floats:
        return self.of_users(met, weights) @ self.vectors.T

    def between(self, sources: Indices, target: int) -> Floats:
        return self.rarity[sources] * (self.vectors[sources] @ self.vectors[target])

    @cached_property
    def directions(self) -> Floats:
        """The vectors at length 1, or 0 for an item that nobody has met."""
        return self.vectors / np.linalg.norm(self.vectors, axis=1, keepdims=True).clip(min=1e-12)
