"""Predicted ratings for any user: a trained one, one who is folded in, or a cold-start one.

    trained user    the model
    new user        fold_in(their ratings)
    changed user    the model + fold_in(their ratings now) − fold_in(their ratings in training)
    cold start      the biases, for a user or an item of which nothing is known

A changed user's prediction keeps what only training has learnt of them, such as from attributes.
As their ratings become far more or fewer than in training, it gives way to that of a new user.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from starcast.data.arrays import Floats, Indices, Mask, slices
from starcast.data.distributions import Distributions, tilted
from starcast.data.ids import UNKNOWN
from starcast.data.query import RatingChanges
from starcast.data.ratings import Ratings
from starcast.models.base import PAIR_CHUNK, Predictor
from starcast.models.calibration import Calibrator, RatingHistograms, clip_means
from starcast.recommender.trained import Trained

BASES = pl.Series(["model", "unknown-user", "unknown-item", "unknown-both"])
MIN_COUNT_RATIO = 0.7  # of a user's fewer ratings to their more, below which training fades
COUNT_SMOOTHING = 5  # ratings, added to both


class Term(NamedTuple):
    """One part of a weighted sum of predictions, with a number and a weight for each user."""

    predictor: Predictor
    calibrator: Calibrator
    users: Indices  # as that predictor numbers them
    weights: Floats
    is_correction: bool = False  # it moves the mean, and leaves the distribution's shape


class RatingPredictor:
    """It numbers users as the model does, and the folded-in ones after those."""

    def __init__(self, trained: Trained, changes: RatingChanges | None = None) -> None:
        self.trained, self.changes = trained, changes
        self._n_trained = len(trained.users)

    def numbers(self, ids: pl.Series) -> Indices:
        """UNKNOWN for a cold-start user."""
        users = self.trained.users.numbers(ids)
        users[self.trained.is_unlearnt[users]] = UNKNOWN
        if self.changes is None:
            return users
        users[self.changes.deleted.numbers(ids) != UNKNOWN] = UNKNOWN
        folded_in = self.changes.users.numbers(ids)
        return np.where(folded_in == UNKNOWN, users, self._n_trained + folded_in)

    def predict(
        self, users: Indices, items: Indices, times: Floats | None = None
    ) -> tuple[Floats, Distributions]:
        """The predicted ratings, and their calibrated distributions."""
        levels = self.trained.levels
        means, probabilities = np.empty(len(users)), np.empty((len(levels), len(users)))
        if times is None or not self.trained.uses_times:
            times = np.full(len(users), np.nan)
        # With times, each chunk reads all of its users' ratings, so a user's pairs go together.
        order = None if np.isnan(times).all() else users.argsort(kind="stable")
        for places in slices(len(users), PAIR_CHUNK):
            chunk = places if order is None else order[places]
            raw_means, logits = self._weighted_sums(users[chunk], items[chunk], times[chunk])
            means[chunk] = clip_means(levels, raw_means)
            probabilities[:, chunk], _ = tilted(levels, logits, means[chunk])
            if self.trained.calibrator.keeps_means:
                means[chunk] = self.trained.ratings.scale.clip(raw_means)
        return means, Distributions(levels, probabilities)

    def predict_all(self, users: Indices) -> Floats:
        """Users × items, before clipping."""
        n_items = len(self.trained.items)
        means = np.zeros((len(users), n_items), np.float32)
        for rows, term in self._terms(users, is_new_item=np.zeros(len(users), bool)):
            own = term.predictor.predict_all(term.users, n_items)[:, :n_items]
            means[rows] += term.weights[:, None] * term.calibrator.means(own)
        return means

    def table(
        self, user_ids: pl.Series, item_ids: pl.Series, times: Floats | None, probabilities: bool
    ) -> pl.DataFrame:
        """As `Recommender.predict` returns it."""
        users, items = self.numbers(user_ids), self.trained.items.numbers(item_ids)
        means, distributions = self.predict(users, items, times)
        scale = self.trained.ratings.scale
        low, high = distributions.interval()
        columns = {
            "user": user_ids,
            "item": item_ids,
            "prediction": scale.clip(means),
            "basis": BASES[basis(users, items)],
            "median": distributions.quantile(0.5),
            "sd": scale.round(distributions.sd()),
            "low": low,
            "high": high,
        }
        if probabilities:
            by_level = zip(self.trained.levels.names(), distributions.probabilities, strict=True)
            columns |= {f"p_{name}": six_digits(column) for name, column in by_level}
        return pl.DataFrame(columns)

    def _weighted_sums(
        self, users: Indices, items: Indices, times: Floats
    ) -> tuple[Floats, Floats]:
        means, logits = np.zeros(len(users)), np.zeros((len(self.trained.levels), len(users)))
        for rows, term in self._terms(users, items == UNKNOWN):
            prediction = term.predictor.predict(term.users, items[rows], times[rows])
            means[rows] += term.weights * term.calibrator.means(prediction.means)
            if not term.is_correction:
                histograms = self._histograms(users[rows], items[rows])
                logits[:, rows] += term.weights * term.calibrator.logits(prediction, histograms)
        return means, logits

    def _terms(self, users: Indices, is_new_item: Mask) -> Iterator[tuple[Indices, Term]]:
        """Each term that some of the rows need: those rows, and the term for just them."""
        trained, ones = self.trained, np.ones(len(users), np.float32)
        is_folded_in = users >= self._n_trained
        is_cold_start = is_new_item | (users == UNKNOWN)
        if len(rows := np.flatnonzero(~is_folded_in & ~is_cold_start)):
            yield rows, Term(trained.predictor, trained.calibrator, users[rows], ones[rows])
        if len(rows := np.flatnonzero(~is_folded_in & is_cold_start)):
            biases = trained.cold_start_biases
            yield rows, Term(biases, trained.fallback_calibrator, users[rows], ones[rows])
        if self.changes is None or not is_folded_in.any():
            return
        changed = (users - self._n_trained).clip(min=0)  # rows of `changes`
        if len(rows := np.flatnonzero(is_folded_in & is_new_item)):
            biases = trained.fallback.fold_in(self.changes.after).with_cold_start()
            yield rows, Term(biases, trained.fallback_calibrator, changed[rows], ones[rows])
        for term in self._fold_in_terms:
            weights = term.weights[changed] * (is_folded_in & ~is_new_item)
            if len(rows := np.flatnonzero(weights)):
                yield rows, term._replace(users=term.users[changed[rows]], weights=weights[rows])

    @cached_property
    def _fold_in_terms(self) -> list[Term]:
        """w × (the model + fold_in(now) − fold_in(before)) + (1 − w) × fold_in(now)

        In a blend, its `primary` part gives the difference of the fold-ins, for speed.
        """
        assert self.changes
        trained, before, after = self.trained, self.changes.before, self.changes.after
        users = trained.users.numbers(self.changes.users.text)
        counts = np.array([before.user_counts, after.user_counts]) + COUNT_SMOOTHING
        count_ratios = counts.min(0) / counts.max(0)
        weights = (count_ratios / MIN_COUNT_RATIO).clip(max=1).astype(np.float32)  # w
        weights[(users == UNKNOWN) | self.changes.is_erased] = 0
        added = self._fold_in(trained.predictor.primary, after, weights)
        subtracted = self._fold_in(trained.predictor.primary, before, -weights)
        return [
            Term(trained.predictor, trained.calibrator, users, weights),
            *(term._replace(is_correction=True) for term in (*added, *subtracted)),
            *self._fold_in(trained.predictor, after, 1 - weights),
        ]

    def _fold_in(self, predictor: Predictor, ratings: Ratings, weights: Floats) -> Iterator[Term]:
        """For the users who have a weight. With few ratings, a part of it goes to the biases."""
        if not weights.any():
            return
        ratings = ratings.of_users(np.flatnonzero(weights))
        users = (weights != 0).cumsum() - 1  # each user's row among those
        shares = np.zeros_like(weights)
        if (folded_in := predictor.fold_in(ratings)) is not None:
            shares = predictor.fold_in_weight(ratings.user_counts)[users]
            yield Term(folded_in, self.trained.calibrator, users, weights * shares)
        if (shares < 1).any():
            biases = self.trained.fallback.fold_in(ratings)
            yield Term(biases, self.trained.fallback_calibrator, users, weights * (1 - shares))

    def _histograms(self, users: Indices, items: Indices) -> RatingHistograms:
        is_folded_in = users >= self._n_trained
        histograms = self.trained.histograms.at(np.where(is_folded_in, UNKNOWN, users), items)
        if is_folded_in.any():
            folded_in = users[is_folded_in] - self._n_trained
            histograms.users[:, is_folded_in] = self._fold_in_histograms[:, folded_in]
        return histograms

    @cached_property
    def _fold_in_histograms(self) -> Indices:
        assert self.changes
        return self.trained.levels.histograms(self.changes.after)[0]


def basis(users: Indices, items: Indices) -> Indices:
    """Each pair's place in BASES."""
    return (users == UNKNOWN) + 2 * (items == UNKNOWN)


def six_digits(values: Floats) -> Floats:
    units = 10 ** (5 - np.floor(np.log10(np.abs(values).clip(min=1e-15), dtype=float)))
    return np.round(values * units) / units
