"""The users that a model can answer for, and what happens for those it cannot."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from starcast.data.arrays import Floats, Indices, Mask
from starcast.data.attributes import ID
from starcast.data.distributions import tilted
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.ratings import Ratings
from starcast.data.record import Record
from starcast.models.base import Predictor
from starcast.models.bias import Biases
from starcast.models.calibration import Calibrator, Habits, bounded
from starcast.ranking import top
from starcast.recommender.model_file import Trained

BASES = ("model", "unknown-user", "unknown-item", "unknown-both")
PAIRS_AT_ONCE = 2**13
FADING = 5  # ratings
STEADY = 0.7  # the ratio of a user's fewer ratings to their more, below which trained answers fade


def basis(users: Indices, items: Indices) -> Indices:
    """Each pair's place in BASES."""
    return (users == UNKNOWN) + 2 * (items == UNKNOWN)


@dataclass(frozen=True)
class Voice:
    """One scorer's part in the answers: for each user, their number in it and its weight."""

    scorer: Predictor
    calibrator: Calibrator
    numbers: Indices
    weights: Floats
    shapes: bool = True  # the distribution, and not only its mean


@dataclass(frozen=True)
class Audience:
    """Either the users of the training ratings, or those of a history."""

    trained: Trained
    users: Ids
    ratings: Ratings
    fallback: Biases
    voices: list[Voice]  # an answer is their weighted sum
    forgotten: Ids | None = None  # users whose every rating is deleted

    @classmethod
    def known(cls, trained: Trained) -> Self:
        dataset, n = trained.dataset, len(trained.dataset.users)
        voice = Voice(trained.predictor, trained.calibrator, np.arange(n), np.ones(n, np.float32))
        blank, used = dataset.ratings.user_counts == 0, trained.used
        for table, column in ((used.users, ID), (used.events, "user")) if blank.any() else ():
            if table is not None:
                blank[dataset.users.numbers(table[column])] = False
        forgotten = dataset.users[blank.nonzero()[0]]
        return cls(trained, dataset.users, dataset.ratings, trained.fallback, [voice], forgotten)

    def with_record(self, record: Record) -> Self:
        """The users whose ratings `record` changes, each with those that they have here beneath it.

        A known user's answers move from the trained ones by the difference that the change makes
        to the model's lead. What the trained answers hold beyond the earlier ratings, such as
        attributes, fades as the ratings become far more or fewer.
        """
        trained, known = self.trained, self.users.numbers(record.users.text)
        earlier = self.ratings.of_users(known)
        spared = record.sparing(earlier, np.arange(len(known)))
        newer = record.ratings[spared.lacks_stored(record.ratings)]
        ratings = spared.overlaid(newer) if len(newer) else spared
        changed = (newer.user_counts > 0) | (spared.user_counts < earlier.user_counts)
        erased = np.isfinite(record.deletions.erasures[:-1]) if record.deletions else False
        forgotten = record.users[((ratings.user_counts == 0) & (changed | erased)).nonzero()[0]]

        rows = (changed & (ratings.user_counts > 0)).nonzero()[0]
        ratings, earlier, known = ratings.of_users(rows), earlier.of_users(rows), known[rows]
        earlier = replace(earlier, times=None) if ratings.times is None else earlier
        counts = np.array([earlier.user_counts, ratings.user_counts]) + FADING
        kept = (counts.min(0) / counts.max(0) / STEADY).clip(max=1).astype(np.float32) * (
            known != UNKNOWN
        )

        def voices(
            predictor: Predictor, histories: Ratings, weights: Floats, shapes: bool
        ) -> Iterator[Voice]:
            if not weights.any():
                return
            histories, numbers = (
                histories.of_users(weights.nonzero()[0]),
                (weights != 0).cumsum() - 1,
            )
            trust = predictor.fold_in_weight(histories.user_counts)[numbers]
            yield Voice(
                predictor.fold_in(histories) or self.fallback.fold_in(histories),
                trained.calibrator,
                numbers,
                weights * trust,
                shapes,
            )
            if (trust < 1).any():
                fallback = self.fallback.fold_in(histories)
                yield Voice(
                    fallback, trained.fallback_calibrator, numbers, weights * (1 - trust), shapes
                )

        heard = [
            Voice(trained.predictor, trained.calibrator, known, kept),
            *voices(trained.predictor.primary, ratings, kept, shapes=False),
            *voices(trained.predictor.primary, earlier, -kept, shapes=False),
            *voices(trained.predictor, ratings, 1 - kept, shapes=True),
        ]
        fallback = self.fallback.fold_in(ratings)
        return type(self)(trained, record.users[rows], ratings, fallback, heard, forgotten)

    def split(self, newer: Self | None, ids: pl.Series) -> Iterator[tuple[Self, Mask, Indices]]:
        """Who answers for which of the ids, and those users' numbers there."""
        own, rest = self.users.numbers(ids), np.ones(len(ids), bool)
        for forgotten in filter(None, (self.forgotten, newer.forgotten if newer else None)):
            own[forgotten.numbers(ids) != UNKNOWN] = UNKNOWN
        if newer and not (rest := (users := newer.users.numbers(ids)) == UNKNOWN).all():
            yield newer, ~rest, users[~rest]
        if rest.any():
            yield self, rest, own[rest]

    def score(self, users: Indices, items: Indices) -> Floats:
        """The predicted ratings, as `answer` gives them."""
        means = np.zeros(len(users))
        for voice, rows in self._speaking(users, items):
            scores = voice.scorer.predict(voice.numbers[users[rows]], items[rows]).means
            means[rows] += voice.weights[users[rows]] * voice.calibrator.means(scores)
        return bounded(self.trained.levels, means)

    def answer(
        self, users: Indices, items: Indices, times: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """The predicted ratings, and the calibrated probabilities whose means they are."""
        means, chances = np.empty(len(users)), np.empty((len(self.trained.levels), len(users)))
        times = np.full(len(users), np.nan) if times is None else times
        for start in range(0, len(users), PAIRS_AT_ONCE):
            part = slice(start, start + PAIRS_AT_ONCE)
            means[part], chances[:, part] = self._answer(users[part], items[part], times[part])
        return means, chances

    def score_all(self, users: Indices) -> Floats:
        scores = np.zeros((len(users), self.ratings.n_items), np.float32)
        scores[users == UNKNOWN] = (
            self.fallback.mean + self.fallback.strangers[0] + self.fallback.items
        )
        for voice in self.voices:
            rows = (users != UNKNOWN) & (voice.weights[users] != 0)
            part = voice.scorer.predict_all(voice.numbers[users[rows]], self.ratings.n_items)
            scores[rows] += voice.weights[users[rows], None] * voice.calibrator.means(part)
        return scores

    def _answer(self, users: Indices, items: Indices, times: Floats) -> tuple[Floats, Floats]:
        levels = self.trained.levels
        means, logits = np.zeros(len(users)), np.zeros((len(levels), len(users)))
        for voice, rows in self._speaking(users, items):
            prediction = voice.scorer.predict(voice.numbers[users[rows]], items[rows], times[rows])
            weights = voice.weights[users[rows]]
            means[rows] += weights * voice.calibrator.means(prediction.means)
            if voice.shapes:
                habits = self._habits.at(users[rows], items[rows])
                logits[:, rows] += weights * voice.calibrator.shape(prediction, habits)
        possible = bounded(levels, means)
        return possible, tilted(levels, logits, possible)[0]

    def _speaking(self, users: Indices, items: Indices) -> Iterator[tuple[Voice, Mask]]:
        """Each voice that has a say in some of the pairs, and those pairs."""
        known = basis(users, items) == 0
        if not known.all():
            yield self._fallback_voice, ~known
        for voice in self.voices:
            if known.any() and (rows := known & (voice.weights[users] != 0)).any():
                yield voice, rows

    @cached_property
    def evidence(self) -> Floats:
        return top.evidence(self.trained.dataset.ratings)

    @cached_property
    def _fallback_voice(self) -> Voice:
        n, calibrator = len(self.users) + 1, self.trained.fallback_calibrator
        return Voice(self.fallback.with_unknown(), calibrator, np.arange(n), np.ones(n, np.float32))

    @cached_property
    def _habits(self) -> Habits:
        habits = self.trained.habits
        if self.ratings is self.trained.dataset.ratings:
            return habits
        return replace(habits, users=Habits.of(self.ratings, self.trained.levels).users)
