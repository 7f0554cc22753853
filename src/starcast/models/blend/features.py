"""Stacking features: what the training ratings say of a pair, apart from any model.

Ratings and residuals are z-scores here.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from starcast.data.arrays import Floats, Indices
from starcast.data.layouts import COLUMNS, Layouts
from starcast.data.levels import Levels
from starcast.data.ratings import Ratings
from starcast.models.bias import Bias, Biases
from starcast.models.blend.timeline import Timeline
from starcast.training.run import Run

PSEUDO_COUNT = 4  # ratings, spread as everyone's are, that are added to each histogram


@dataclass(frozen=True)
class StackingFeatures:
    levels: Levels
    biases: Biases
    windows: tuple[int, ...]  # seconds to each side of a pair's time
    user_histograms: Floats  # levels × users
    item_histograms: Floats
    ratings: Ratings | None  # they are not stored here: see `Predictor.with_ratings`

    @classmethod
    def of(cls, ratings: Ratings, levels: Levels, windows: tuple[int, ...], run: Run) -> Self:
        biases = run.once(Bias().fit, ratings)
        users, items = (x.astype(np.float32) for x in run.once(levels.histograms, ratings))
        return cls(levels, biases, windows, users, items, ratings)

    def layouts(self) -> Layouts:
        return {"user_histograms": COLUMNS}

    def fold_in(self, ratings: Ratings) -> Self:
        histograms = self.levels.histograms(ratings)[0].astype(np.float32)
        biases = self.biases.fold_in(ratings)
        return replace(self, biases=biases, user_histograms=histograms, ratings=ratings)

    def timeline(self, users: Indices, times: Floats | None) -> Timeline | None:
        """None unless both the ratings and some of these pairs have times."""
        if times is None or np.isnan(times).all():
            return None
        assert self.ratings is not None
        if self.ratings.times is None:
            return None
        return Timeline.of(self.ratings, self.levels, self.biases, users, times)

    def at(
        self, users: Indices, items: Indices, timeline: Timeline | None, means: Floats
    ) -> Floats:
        """Features × pairs, given the pairs' predicted `means`."""
        of_users = self._summary(self.user_histograms.take(users, 1), self.biases.users[users])
        of_times = np.zeros((3 * len(self.windows) + 12, len(users)), np.float32)
        if timeline:
            of_times[:, timeline.timed] = timeline.features(self.windows, means)
        return np.vstack([of_users, self._item_summaries.take(items, axis=1), of_times])

    def logit_terms(
        self, users: Indices, items: Indices, timeline: Timeline | None, means: Floats
    ) -> Floats:
        """5 × levels × pairs: two bell curves around the `means`, and the log of three histograms:
        the user's, the item's, and that of the user's ratings near in time."""
        nearby = np.zeros((len(self.levels), len(users)), np.float32)
        if timeline:
            nearby[:, timeline.timed] = timeline.histograms()
        histograms = np.stack(
            [self.user_histograms.take(users, 1), self.item_histograms.take(items, 1), nearby]
        )
        log_lifts = np.log1p(histograms / np.float32(PSEUDO_COUNT * self.levels.shares[:, None]))
        gaps = self.levels.z_scores - means
        bells = np.stack([-0.35 * gaps**2, -0.35 * np.abs(gaps)])
        return np.vstack([bells, 0.2 * log_lifts], dtype=np.float32)

    @cached_property
    def _item_summaries(self) -> Floats:
        return self._summary(self.item_histograms, self.biases.items)

    def _summary(self, histograms: Floats, biases: Floats) -> Floats:
        """Each id's count, mean, standard deviation, shares at the scale's two ends, and bias."""
        z, counts = self.levels.z_scores[:, 0], histograms.sum(0)
        prior = np.float32(PSEUDO_COUNT * self.levels.shares[:, None])
        shares = (histograms + prior) / (counts + PSEUDO_COUNT)
        mean = z @ shares
        std = np.sqrt(np.maximum(z**2 @ shares - mean**2, 0))
        lowest, highest = np.sqrt(shares[[0, -1]])
        rows = [np.log1p(counts) / 2 - 2, mean, std - 1, lowest, highest, biases / self.levels.std]
        return np.array(rows, np.float32)


def phases(timeline: Timeline | None, n_pairs: int) -> Indices:
    """Each pair's place in PHASES."""
    places = np.zeros(n_pairs, int)
    if timeline:
        places[timeline.timed] = timeline.phases()
    return places
