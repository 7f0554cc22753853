"""Item-based kNN on a model's residuals, as stacking features (Bell and Koren, 2007).

Factors miss what ties just a few items together, such as the parts of a series. A user who rated
such an item above its prediction will probably rate the others above theirs. For a pair:

    mean    = Σ weight × residual / (Σ weight + SHRINKAGE)
    support = log(1 + Σ weight)

The sums run over the item's neighbours that the user has rated. `similarity.py` finds the
neighbours, and several kinds of weight, each of which gives a mean and a support.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from starcast.data.arrays import Floats, Indices, slices
from starcast.data.distributions import Prediction
from starcast.data.layouts import BOUNDS, Layout, Layouts
from starcast.data.matrix import ranges
from starcast.data.ratings import Ratings
from starcast.data.vectors import Vectors
from starcast.models.base import Predictor

SHRINKAGE = 0.5
RESIDUAL_UNIT = 1 / 32  # standard deviations, so that a residual takes one byte
MEAN_SCALE = 5  # brings the means to the size of the other features
PAIR_CHUNK = 512  # so that their users' residuals stay in cache as a dense table


@dataclass(frozen=True)
class ItemNeighbours:
    """Only the most rated items, the head, have neighbours and are neighbours."""

    places: Indices  # of each item in the head. All others share one last place
    neighbours: Indices  # places × k
    weights: Vectors  # places × kinds × k, and 0 at the last place


@dataclass(frozen=True)
class NeighbourResiduals:
    items: ItemNeighbours
    # Users × places, as a CSR matrix.
    starts: Indices
    places: Indices
    residuals: NDArray[np.int8]  # never 0, which stands for no rating

    @classmethod
    def of(cls, items: ItemNeighbours, ratings: Ratings, residuals: Floats) -> Self:
        """From the z-scored residual of each rating. Items that are new have no neighbours."""
        outside = len(items.neighbours) - 1
        if (n_new := ratings.n_items - len(items.places)) > 0:
            items = replace(items, places=np.pad(items.places, (0, n_new), constant_values=outside))
        units = np.ceil(np.abs(residuals) / RESIDUAL_UNIT).clip(1, 127)
        units = np.copysign(units, residuals).astype(np.int8)
        return cls(items, ratings.user_bounds(), items.places[ratings.items], units)

    def layouts(self) -> Layouts:
        entries = Layout(0, np.diff(self.starts))
        return {"starts": BOUNDS, "places": entries, "residuals": entries}

    def of_model(self, model: Predictor, ratings: Ratings, std: float) -> Self:
        """The same neighbours, with a model's residuals on these ratings."""
        return self.of(self.items, ratings, model.residuals(ratings) / std)

    def at(self, users: Indices, items: Indices) -> Floats:
        """Features × pairs: the means, and then the supports."""
        sums, totals = np.empty((2, len(users), self.items.weights.shape[1]), np.float32)
        for chunk in slices(len(users), PAIR_CHUNK):
            places = self.items.places[items[chunk]]
            residuals = self.of_neighbours(users[chunk], places)[:, None]
            weights = self.items.weights[places]
            sums[chunk] = np.vecdot(weights, residuals)
            totals[chunk] = np.vecdot(weights, np.abs(np.sign(residuals)))
        return np.hstack([MEAN_SCALE * sums / (totals + SHRINKAGE), np.log1p(totals)]).T

    def of_neighbours(self, users: Indices, places: Indices) -> Floats:
        """Pairs × k: the user's residuals at the item's neighbours, or 0 without a rating."""
        distinct, pair_rows = np.unique(users, return_inverse=True)
        rows, entries = ranges(self.starts[distinct], self.starts[distinct + 1])
        table = np.zeros((len(distinct), len(self.items.neighbours)), np.int8)
        table[rows, self.places[entries]] = self.residuals[entries]
        return table[pair_rows[:, None], self.items.neighbours[places]] * np.float32(RESIDUAL_UNIT)


@dataclass(frozen=True)
class WithNeighbours(Predictor):
    """A model, plus a linear term in its neighbours' mean residuals.

    It stands in for a whole blend, to say quickly what a user's new ratings change.
    """

    base: Predictor
    neighbours: NeighbourResiduals
    slopes: Floats
    std: float  # of the ratings

    def predict(self, users: Indices, items: Indices, times: Floats | None = None) -> Prediction:
        prediction = self.base.predict(users, items, times)
        return replace(prediction, means=prediction.means + self._shifts(users, items))

    def predict_means(self, users: Indices, items: Indices, times: Floats | None = None) -> Floats:
        return self.base.predict_means(users, items, times) + self._shifts(users, items)

    def predict_all(self, users: Indices, n_items: int) -> Floats:
        means = self.base.predict_all(users, n_items)
        items = np.arange(means.shape[1])
        for row, user in enumerate(users):
            means[row] += self._shifts(np.full_like(items, user), items)
        return means

    def fold_in(self, ratings: Ratings) -> Self | None:
        if (base := self.base.fold_in(ratings)) is None:
            return None
        neighbours = self.neighbours.of_model(base, ratings, self.std)
        return replace(self, base=base, neighbours=neighbours)

    def fold_in_weight(self, counts: Indices) -> Floats:
        return self.base.fold_in_weight(counts)

    def _shifts(self, users: Indices, items: Indices) -> Floats:
        return self.std * (self.slopes @ self.neighbours.at(users, items)[: len(self.slopes)])
