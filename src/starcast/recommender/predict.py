"""Predicted ratings for any user: a trained one, one who is folded in, or a cold-start one.

    trained user    the model
    new user        fold_in(their ratings)
    changed user    the model + fold_in(their ratings now) − fold_in(their ratings in training)
    cold start      the biases, for a user or an item of which nothing is known

A changed user's prediction keeps what only training has learnt of them, such as from attributes.
As their ratings become far more or fewer than in training, it gives way to that of a new user.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from starcast.data.arrays import Floats, Indices, Mask, slices
from starcast.data.distributions import Distributions, Prediction, tilted
from starcast.data.ids import UNKNOWN
from starcast.data.query import RatingChanges
from starcast.data.ratings import Ratings
from starcast.models.base import PAIR_CHUNK, Predictor
from starcast.models.bias import Biases
from starcast.models.calibration import Calibrator, RatingHistograms, clip_means
from starcast.recommender.trained import Trained

BASES = ("model", "unknown-user", "unknown-item", "unknown-both")
MIN_COUNT_RATIO = 0.7  # of a user's fewer ratings to their more, below which training fades
COUNT_SMOOTHING = 5  # ratings, added to both


class Term(NamedTuple):
    """One part of a weighted sum of predictions, with a number and a weight for each user."""

    predictor: Predictor
    calibrator: Calibrator
    users: Indices  # as that predictor numbers them
    weights: Floats
    is_correction: bool = False  # it moves the mean, and leaves the distribution's shape

    def of(self, users: Indices, rows: Indices) -> Iterator[tuple[Indices, Term]]:
        """The rows of those of these users who have a weight, if any, and the term for them."""
        has_weight = self.weights[users] != 0
        if len(users := users[has_weight]):
            yield (
                rows[has_weight],
                self._replace(users=self.users[users], weights=self.weights[users]),
            )


@dataclass(frozen=True)
class FoldIn:
    """Some users whose ratings have changed. What is solved for them is kept for later answers.

    prediction = w × (the model + fold_in(now) − fold_in(before)) + (1 − w) × fold_in(now)
    """

    trained: Trained
    changes: RatingChanges

    @cached_property
    def model_term(self) -> Term:
        """Its weights are w."""
        trained, before, after = self.trained, self.changes.before, self.changes.after
        users = trained.users.numbers(self.changes.users.text)
        counts = np.array([before.user_counts, after.user_counts]) + COUNT_SMOOTHING
        count_ratios = counts.min(0) / counts.max(0)
        weights = (count_ratios / MIN_COUNT_RATIO).clip(max=1).astype(np.float32)
        weights[(users == UNKNOWN) | self.changes.is_erased] = 0
        return Term(trained.predictor, trained.calibrator, users, weights)

    @cached_property
    def other_terms(self) -> list[Term]:
        """In a blend, its `primary` part gives the difference of the fold-ins, for speed."""
        predictor, weights = self.trained.predictor, self.model_term.weights
        added = self._terms(predictor.primary, self.changes.after, weights)
        subtracted = self._terms(predictor.primary, self.changes.before, -weights)
        return [
            *(term._replace(is_correction=True) for term in (*added, *subtracted)),
            *self._terms(predictor, self.changes.after, 1 - weights),
        ]

    @cached_property
    def cold_start_biases(self) -> Biases:
        return self.trained.fallback.fold_in(self.changes.after).with_cold_start()

    @cached_property
    def histograms(self) -> Indices:
        return self.trained.levels.histograms(self.changes.after)[0]

    def _terms(self, predictor: Predictor, ratings: Ratings, weights: Floats) -> Iterator[Term]:
        """For the users who have a weight. With few ratings, a part of it goes to the biases."""
        if not weights.any():
            return
        ratings = ratings if weights.all() else ratings.of_users(np.flatnonzero(weights))
        users = (weights != 0).cumsum() - 1  # each user's row among those
        shares = np.zeros_like(weights)
        if (folded_in := predictor.fold_in(ratings)) is not None:
            shares = predictor.fold_in_weight(ratings.user_counts)[users]
            yield Term(folded_in, self.trained.calibrator, users, weights * shares)
        if (shares < 1).any():
            biases = self.trained.fallback.fold_in(ratings)
            yield Term(biases, self.trained.fallback_calibrator, users, weights * (1 - shares))


class RatingPredictor:
    """It numbers users as the model does, and those of each fold-in after them."""

    def __init__(self, trained: Trained, fold_ins: Sequence[FoldIn] = ()) -> None:
        self.trained, self.fold_ins = trained, fold_ins
        self._n_trained = len(trained.users)
        sizes = (len(each.changes.users) for each in fold_ins)
        self._bounds = list(pairwise(accumulate(sizes, initial=self._n_trained)))

    @classmethod
    def of(cls, trained: Trained, changes: RatingChanges | None) -> Self:
        return cls(trained, [FoldIn(trained, changes)] if changes else [])

    def numbers(self, ids: pl.Series) -> Indices:
        """UNKNOWN for a cold-start user."""
        users = self.trained.users.numbers(ids)
        users[self.trained.is_unlearnt[users]] = UNKNOWN
        for fold_in, (first, _) in zip(self.fold_ins, self._bounds, strict=True):
            if len(fold_in.changes.deleted):
                users[fold_in.changes.deleted.numbers(ids) != UNKNOWN] = UNKNOWN
            rows = fold_in.changes.users.numbers(ids)
            users = np.where(rows == UNKNOWN, users, first + rows)
        return users

    def predict(
        self, users: Indices, items: Indices, times: Floats | None = None
    ) -> tuple[Floats, Distributions]:
        """The predicted ratings, and their calibrated distributions."""
        levels = self.trained.levels
        means, probabilities = np.empty(len(users)), np.empty((len(levels), len(users)))
        if not self.trained.uses_times or times is None or np.isnan(times).all():
            times = None
        # With times, each chunk reads all of its users' ratings, so a user's pairs go together.
        order = None if times is None else users.argsort(kind="stable")
        for places in slices(len(users), PAIR_CHUNK):
            chunk = places if order is None else order[places]
            when = None if times is None else times[chunk]
            raw_means, logits = self._weighted_sums(users[chunk], items[chunk], when)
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
            "basis": pl.Series(BASES)[basis(users, items)],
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
        self, users: Indices, items: Indices, times: Floats | None
    ) -> tuple[Floats, Floats]:
        means, logits = np.zeros(len(users)), np.zeros((len(self.trained.levels), len(users)))
        for rows, term in self._terms(users, items == UNKNOWN):
            pairs = term.users, items[rows], None if times is None else times[rows]
            if term.is_correction:
                prediction = Prediction(term.predictor.predict_means(*pairs))
            else:
                prediction = term.predictor.predict(*pairs)
                histograms = self._histograms(users[rows], items[rows])
                logits[:, rows] += term.weights * term.calibrator.logits(prediction, histograms)
            means[rows] += term.weights * term.calibrator.means(prediction.means)
        return means, logits

    def _terms(self, users: Indices, is_new_item: Mask) -> Iterator[tuple[Indices, Term]]:
        """Each term that some of the rows need: those rows, and the term for just them."""
        trained, ones = self.trained, np.ones(len(users), np.float32)
        is_cold_start = is_new_item | (users == UNKNOWN)
        if len(rows := np.flatnonzero(is_cold_start & (users < self._n_trained))):
            biases = trained.cold_start_biases
            yield rows, Term(biases, trained.fallback_calibrator, users[rows], ones[rows])

        in_model, model_weights = users.copy(), ones * ~is_cold_start
        for fold_in, rows, own in self._folded_in(users):
            if (is_new := is_new_item[rows]).any():
                biases, calibrator = fold_in.cold_start_biases, trained.fallback_calibrator
                yield rows[is_new], Term(biases, calibrator, own[is_new], ones[rows[is_new]])
                rows, own = rows[~is_new], own[~is_new]
            in_model[rows] = fold_in.model_term.users[own]
            model_weights[rows] = fold_in.model_term.weights[own]
            for term in fold_in.other_terms:
                yield from term.of(own, rows)
        whole = Term(trained.predictor, trained.calibrator, in_model, model_weights)
        yield from whole.of(np.arange(len(users)), np.arange(len(users)))

    def _folded_in(self, users: Indices) -> Iterator[tuple[FoldIn, Indices, Indices]]:
        """Each fold-in that has some of the users: their places here, and their numbers there."""
        for fold_in, (first, end) in zip(self.fold_ins, self._bounds, strict=True):
            if len(rows := np.flatnonzero((first <= users) & (users < end))):
                yield fold_in, rows, users[rows] - first

    def _histograms(self, users: Indices, items: Indices) -> RatingHistograms:
        in_model = np.where(users < self._n_trained, users, UNKNOWN)
        histograms = self.trained.histograms.at(in_model, items)
        for fold_in, rows, own in self._folded_in(users):
            histograms.users[:, rows] = fold_in.histograms[:, own]
        return histograms


def basis(users: Indices, items: Indices) -> Indices:
    """Each pair's place in BASES."""
    return (users == UNKNOWN) + 2 * (items == UNKNOWN)


def six_digits(values: Floats) -> Floats:
    units = 10 ** (5 - np.floor(np.log10(np.abs(values).clip(min=1e-15), dtype=float)))
    return np.round(values * units) / units
