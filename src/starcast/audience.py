"""The users that a model can answer for, and what happens for those it cannot."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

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
class Audience:
    """Either the users of the training ratings, or those of a history."""

    users: Ids
    ratings: Ratings
    predictor: Predictor
    fallback: Offsets
    trust: Floats  # per user, the model's share of a prediction; the fallback has the rest

    def with_history(self, history: Dataset, items: Ids) -> Self:
        """The users of `history`, each with any ratings that they have here beneath it."""
        earlier = self.ratings.of_users(self.users.numbers(history.users.text))
        ratings = earlier.overlaid(history.numbered(history.users, items))
        answerable = ratings.user_counts.nonzero()[0]  # the others rated only unknown items
        ratings = ratings.of_users(answerable)
        return replace(
            self,
            users=history.users[answerable],
            ratings=ratings,
            predictor=self.predictor.for_histories(ratings),
            fallback=self.fallback.for_histories(ratings),
            trust=self.predictor.trust(ratings.user_counts),
        )

    def score(self, users: Indices, items: Indices) -> Floats:
        def trusted(users: Indices, items: Indices) -> Floats:
            fallback = self.fallback.score(users, items)
            return fallback + self.trust[users] * (self.predictor.score(users, items) - fallback)

        return score_or_fall_back(trusted, self.fallback, users, items)

    def score_all(self, users: Indices) -> Floats:
        scores = self.fallback.with_unknown().score_all(users)[:, :-1]
        known = users != UNKNOWN
        trust = self.trust[users[known], None]
        scores[known] += trust * (self.predictor.score_all(users[known]) - scores[known])
        return scores
