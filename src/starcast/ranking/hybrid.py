"""The hybrid ranker, which gives the probability that a user interacts with an item next.

1. Candidate generation: each scorer's scores are scaled alike and summed, with recent popularity.
2. Re-ranking: a small MLP turns a candidate's scores, its popularity, and the length and age of the
   user's history into that probability.
3. Cold start: a second MLP does the same from the content scores alone, for new items.

It answers in NumPy alone. `train.py` fits the MLP.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from starcast.data.arrays import Arrays, Floats, Indices
from starcast.data.ratings import DAY, HOUR
from starcast.ranking.base import (
    ItemScorer,
    RankerSettings,
)
from starcast.ranking.features import Features
from starcast.ranking.scorers.content.model import Content
from starcast.ranking.scorers.ease import EASE
from starcast.ranking.scorers.graph import GraphFilter
from starcast.ranking.scorers.item_knn import ItemKNN
from starcast.ranking.scorers.repeats import Repeats
from starcast.ranking.scorers.sequence.model import Sequence
from starcast.ranking.scorers.svd import SVD
from starcast.ranking.scorers.transitions import ShortAndLong, Transitions
from starcast.settings import AS_TEXT, Around, Effort, SearchSpace, Subsets, listed

DEFAULT_MEMBERS = (
    EASE(),
    ItemKNN(),
    SVD(),
    Transitions(),
    Transitions(window=4, depths=(0.6, 2)),
    GraphFilter(),
    Repeats(),
    Sequence(),
    Content(),
)
MIN_PROBABILITY = 1e-12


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


def mlp(weights: Mapping[str, Any], inputs: Any) -> Any:
    """The log odds, from one hidden layer and a skip term. It serves arrays and tensors alike."""
    hidden = (weights["first"] @ inputs + weights["first_bias"]).clip(min=0)
    return weights["last"] @ hidden + weights["direct"] @ inputs + weights["bias"]


@dataclass(frozen=True)
class Reranker:
    weights: Arrays
    context_range: Floats  # the lowest and highest context in training, to which it is clipped
    cold_start_weights: Arrays | None = None  # of the MLP on `Features.content_rows`

    def probabilities(self, features: Features, items: Indices, inputs: Floats) -> Floats:
        """For each pair, from `Features.of_pairs`."""
        context = inputs[-self.context_range.shape[1] :]
        context.clip(*self.context_range, out=context)
        probabilities = _sigmoid(mlp(self.weights, inputs))
        probabilities[items >= features.n_trained] = MIN_PROBABILITY
        if self.cold_start_weights is None or features.content is None:
            return probabilities
        probabilities[features.content.all_counts[items] == 0] = MIN_PROBABILITY
        factors = features.content.cold_start_factors[items]
        cold = np.flatnonzero(factors)
        logits = mlp(self.cold_start_weights, inputs[:, cold][features.content_rows])
        by_content = _sigmoid(logits)
        lifts = by_content * features.n_trained  # over an item at random
        # A boost goes only as far as the item suits the user, or it would be on every list.
        probabilities[cold] += np.minimum(factors[cold], lifts.clip(min=1)) * by_content
        return probabilities

    def effects(self, features: Features, item: int) -> Floats:
        """For one user: the share of the item's probability that goes with each interaction."""
        query, n = features.query, len(features.query.history)
        users, items = np.zeros(n + 1, int), np.full(n + 1, item)
        scores = features.scores_of_pairs(users, items)
        scores[:, 1:] -= features.contributions(item)
        inputs = features.of_pairs(users, items, scores)
        for own in np.flatnonzero(query.history.items == item) + 1:  # a repeat is its own reason
            without = replace(features, query=query.without(item))
            inputs[:, [own]] = without.of_pairs(users[:1], items[:1], scores[:, [own]])
        probabilities = self.probabilities(features, items, inputs)
        return 1 - probabilities[1:] / probabilities[0]


def _sigmoid(logits: Floats) -> Floats:
    return 1 / (1 + np.exp(-logits.clip(-60, 60)))
