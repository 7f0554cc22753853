"""The hybrid ranker, which gives the probability that a user interacts with an item next.

1. Candidate generation: each scorer's scores are scaled alike and summed, with recent popularity.
2. Re-ranking: a small MLP turns a candidate's scores, its popularity, and the length and age of the
   user's history into that probability.

It answers in NumPy alone. `train.py` fits the MLP.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from starcast.data.arrays import Arrays, Floats, Indices
from starcast.data.query import Query
from starcast.data.ratings import DAY, HOUR
from starcast.errors import StarcastError
from starcast.ranking.base import (
    FittedScorer,
    ItemScorer,
    RankerSettings,
    root_mean_square,
    scores_of,
)
from starcast.ranking.scorers.ease import EASE
from starcast.ranking.scorers.graph import GraphFilter
from starcast.ranking.scorers.item_knn import ItemKNN
from starcast.ranking.scorers.popular import Popularity
from starcast.ranking.scorers.repeats import Repeats
from starcast.ranking.scorers.sequence.model import Sequence
from starcast.ranking.scorers.svd import SVD
from starcast.ranking.scorers.transitions import ShortAndLong, Transitions
from starcast.settings import AS_TEXT, Around, Effort, SearchSpace, Subsets, listed

POPULARITY_DECAYS = (0.2, 0.6, 0.9, 1)  # each gives the re-ranker a feature
DEFAULT_MEMBERS = (
    EASE(),
    ItemKNN(),
    SVD(),
    Transitions(),
    Transitions(window=4, depths=(0.6, 2)),
    GraphFilter(),
    Repeats(),
    Sequence(),
)
TRENDING = 0.6  # the decay of the popularity that helps to pick candidates


def _as_scorer(description: Any) -> ItemScorer:
    scorer = RankerSettings.parse(description)
    if not isinstance(scorer, ItemScorer):
        raise ValueError("should be item scorers")
    return scorer


Member = Annotated[ItemScorer, BeforeValidator(_as_scorer), AS_TEXT]


class Hybrid(RankerSettings):
    """Several scorers' candidates, re-ranked by a small network. The default ranker."""

    name: ClassVar[str] = "hybrid"
    search_space: ClassVar[SearchSpace] = {
        "members": Subsets(
            ("svd", "ease", "item-knn", "transitions", "graph", "repeats", "sequence")
        ),
        "session_gap": Around(0.01, 10),
    }

    members: Annotated[tuple[Member, ...], BeforeValidator(listed), Field(min_length=1)] | None = (
        Field(
            None,
            description="The scorers, such as `ease(l2=500),svd`. Popularity always counts too.",
        )
    )
    effort: Effort = Field("normal", description="Of the members that have one.")
    candidates: PositiveInt = Field(240, description="Items that are re-ranked, for up to 20.")
    session_gap: PositiveFloat = Field(
        DAY, description="Seconds of absence, after which a user starts a new session."
    )
    time_scales: ShortAndLong = Field(
        (HOUR, 30 * DAY), description="Seconds, on which it measures how long a user has been away."
    )

    @property
    def scorers(self) -> list[ItemScorer]:
        members = self.members or DEFAULT_MEMBERS
        return [member.with_effort(self.effort) for member in members]


@dataclass(frozen=True)
class Features:
    """The re-ranker's inputs, for a query's users and every item."""

    query: Query
    popularity: Popularity
    scorers: list[FittedScorer]
    scales: list[Floats]  # for each scorer and user, the factor that its scores were scaled by
    scores: list[Floats]  # for each scorer, users × items
    context: Floats  # features × users

    @classmethod
    def of(
        cls, query: Query, model: Hybrid, members: list[FittedScorer], popularity: Popularity
    ) -> Self:
        history = query.history
        # A history of dislikes alone must stay weak, however its scores are normalised.
        max_weights = np.zeros(len(query))
        np.maximum.at(max_weights, history.users, history.values.astype(float))
        scorers = [feature for member in members for feature in member.features()]
        scales, scores = [], []
        for scorer in scorers:
            own = scores_of(scorer, query)
            scale = max_weights * scorer.confidence(query) / root_mean_square(own)
            if not np.isfinite(scale).all():
                raise StarcastError(f"{type(scorer).__name__}.score must give finite numbers.")
            scales.append(scale.astype(np.float32))
            own *= scales[-1][:, None]
            scores.append(own)

        context = [np.log1p(history.user_counts) / 2 - 2]
        if len(popularity.ends):
            gaps = query.gaps()
            context += [1 / (1 + gaps / time_scale) for time_scale in model.time_scales]
        return cls(query, popularity, scorers, scales, scores, np.array(context, np.float32))

    def retrieval_scores(self) -> Floats:
        """Users × items, by which candidates are picked."""
        popularity = self.popularity
        buckets, of_users = np.unique(popularity.buckets(self.query.times), return_inverse=True)
        trending = popularity.shares(TRENDING)[buckets][of_users]
        total = popularity.faded(trending, popularity.overall, self.query.times[:, None])
        total /= root_mean_square(popularity.overall[None])
        for scores in self.scores:
            total += scores
        return total

    def of_pairs(self, users: Indices, items: Indices, scores: Floats | None = None) -> Floats:
        """Features × pairs. `scores`, scorers × pairs, may take the place of the scorers' own."""
        popularity, n_items = self.popularity, self.query.history.n_items
        if scores is None:
            cells = users * n_items + items
            scores = np.array([each.take(cells) for each in self.scores], np.float32)
        overall = popularity.overall[items]
        cells = popularity.buckets(self.query.times)[users] * n_items + items
        recent = np.stack([popularity.shares(decay).take(cells) for decay in POPULARITY_DECAYS])
        recent = popularity.faded(recent, overall, self.query.times[users])
        return np.vstack(
            [
                np.arcsinh(scores).reshape(len(self.scores), len(items)),
                np.log(overall * n_items),
                np.log(recent / overall),
                *(scorer.pair_features(self.query, users, items) for scorer in self.scorers),
                self.context.take(users, axis=1),
            ]
        )


def mlp(weights: Mapping[str, Any], inputs: Any) -> Any:
    """The log odds, from one hidden layer and a skip term. It serves arrays and tensors alike."""
    hidden = (weights["first"] @ inputs + weights["first_bias"]).clip(min=0)
    return weights["last"] @ hidden + weights["direct"] @ inputs + weights["bias"]


@dataclass(frozen=True)
class Reranker:
    weights: Arrays
    context_range: Floats  # the lowest and highest context in training, to which it is clipped

    def probabilities(self, inputs: Floats) -> Floats:
        """For each pair, from `Features.of_pairs`."""
        context = inputs[-self.context_range.shape[1] :]
        context.clip(*self.context_range, out=context)
        return 1 / (1 + np.exp(-mlp(self.weights, inputs).clip(-60, 60)))

    def effects(self, features: Features, item: int) -> Floats:
        """For one user: the share of the item's probability that goes with each interaction."""
        query, n = features.query, len(features.query.history)
        parts = np.zeros((len(features.scorers), n), np.float32)
        for part, scorer, scale in zip(parts, features.scorers, features.scales, strict=True):
            part[:] = scale * scorer.contributions(query, item)
        whole = np.array([scores[0, item] for scores in features.scores], np.float32)[:, None]
        with_and_without = np.hstack([whole, whole - parts])
        inputs = features.of_pairs(np.zeros(n + 1, int), np.full(n + 1, item), with_and_without)
        for own in np.flatnonzero(query.history.items == item):  # a repeat is its own reason
            without = replace(features, query=query.without(item))
            pair = np.zeros(1, int), np.array([item])
            inputs[:, [own + 1]] = without.of_pairs(*pair, with_and_without[:, [own + 1]])
        probabilities = self.probabilities(inputs)
        return 1 - probabilities[1:] / probabilities[0]
