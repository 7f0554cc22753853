"""The users that a model can answer for, and what happens for those it cannot."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from starcast.data.dataset import Dataset
from starcast.data.ids import UNKNOWN, Ids
from starcast.data.ratings import Floats, Indices, Ratings
from starcast.models.base import Predictor
from starcast.models.bias import Offsets

BASES = ("model", "unknown-user", "unknown-item", "unknown-both")


def basis(users: Indices, items: Indices) -> Indices:
    """Each pair's place in BASES."""
    return (users == UNKNOWN) + 2 * (items == UNKNOWN)


def score_or_fall_back(
    score: Callable[[Indices, Indices], Floats], fallback: Offsets, users: Indices, items: Indices
) -> Floats:
    """The model's score where it knows both user and item, and the offsets' elsewhere."""
    scores = fallback.with_unknown().score(users, items)
    known = basis(users, items) == 0
    if known.any():
        scores[known] = score(users[known], items[known])
    return scores


@dataclass(frozen=True)
class Voice:
    """One predictor's part in the answers: for each user, their number in it and its weight."""

    predictor: Predictor
    numbers: Indices
    weights: Floats


@dataclass(frozen=True)
class Audience:
    """Either the users of the training ratings, or those of a history."""

    users: Ids
    ratings: Ratings
    fallback: Offsets
    voices: list[Voice]  # a prediction is their weighted sum

    @classmethod
    def known(cls, dataset: Dataset, predictor: Predictor, fallback: Offsets) -> Self:
        n = len(dataset.users)
        voice = Voice(predictor, np.arange(n), np.ones(n, np.float32))
        return cls(dataset.users, dataset.ratings, fallback, [voice])

    def with_history(self, history: Dataset, items: Ids) -> Self:
        """The users of `history`, each with any ratings that they have here beneath it.

        A known user's answers move from the trained ones by the difference that the new ratings
        make, so that a history with nothing new in it changes nothing.
        """
        (trained,) = self.voices
        known = self.users.numbers(history.users.text)
        ratings = self.ratings.of_users(known).overlaid(history.numbered(history.users, items))
        answerable = ratings.user_counts.nonzero()[0]  # the others rated only unknown items
        ratings, known = ratings.of_users(answerable), known[answerable]

        def voices(histories: Ratings, fallback: Offsets, sign: Floats) -> list[Voice]:
            """`histories` has a user for each sign that is not 0."""
            numbers = (sign != 0).cumsum() - 1
            trust = trained.predictor.trust(histories.user_counts)[numbers]
            return [
                Voice(trained.predictor.for_histories(histories), numbers, sign * trust),
                Voice(fallback, numbers, sign * (1 - trust)),
            ]

        fallback = self.fallback.for_histories(ratings)
        is_known = (known != UNKNOWN).astype(np.float32)
        heard = voices(ratings, fallback, np.ones_like(is_known))
        if is_known.any():
            earlier = self.ratings.of_users(known[known != UNKNOWN])
            heard += voices(earlier, self.fallback.for_histories(earlier), -is_known)
            heard.append(Voice(trained.predictor, known, is_known))
        return type(self)(history.users[answerable], ratings, fallback, heard)

    def score(self, users: Indices, items: Indices) -> Floats:
        def summed(users: Indices, items: Indices) -> Floats:
            scores = np.zeros(len(users), np.float32)
            for voice in self.voices:
                rows = voice.weights[users] != 0
                part = voice.predictor.score(voice.numbers[users[rows]], items[rows])
                scores[rows] += voice.weights[users[rows]] * part
            return scores

        return score_or_fall_back(summed, self.fallback, users, items)

    def score_all(self, users: Indices) -> Floats:
        scores = np.zeros((len(users), self.ratings.n_items), np.float32)
        scores[users == UNKNOWN] = self.fallback.mean + self.fallback.items
        for voice in self.voices:
            rows = (users != UNKNOWN) & (voice.weights[users] != 0)
            part = voice.predictor.score_all(voice.numbers[users[rows]])
            scores[rows] += voice.weights[users[rows], None] * part
        return scores
