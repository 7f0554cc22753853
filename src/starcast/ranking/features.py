"""The inputs of the hybrid's re-ranker: scores, popularity, and facts about the user's history."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from starcast.data.arrays import Floats, Indices, padded
from starcast.data.query import Query
from starcast.errors import StarcastError
from starcast.ranking.base import FittedScorer, root_mean_square, scores_of
from starcast.ranking.scorers.content.model import ContentNeighbours
from starcast.ranking.scorers.popular import Popularity

POPULARITY_DECAYS = (0.2, 0.6, 0.9, 1)  # each gives a feature
TRENDING = 0.6  # the decay of the popularity that helps to pick candidates


@dataclass(frozen=True)
class Features:
    """For a query's users and every item. Of one past the trained items, only content counts."""

    query: Query
    popularity: Popularity
    content: ContentNeighbours | None
    scorers: list[FittedScorer]
    scales: list[Floats]  # for each scorer and user, the factor that its scores were scaled by
    scores: list[Floats]  # for each scorer, users × the items that it knows
    context: Floats  # features × users

    @classmethod
    def of(
        cls,
        query: Query,
        members: list[FittedScorer],
        popularity: Popularity,
        time_scales: Sequence[float],
    ) -> Self:
        history, n_trained = query.history, len(popularity.totals)
        of_trained = query.of_first_items(n_trained)
        # A history of dislikes alone must stay weak, however its scores are normalised.
        max_weights = np.zeros(len(query))
        np.maximum.at(max_weights, history.users, history.values.astype(float))
        scorers = [feature for member in members for feature in member.features()]
        scales, scores = [], []
        for scorer in scorers:
            asked = query if scorer.knows_new_items else of_trained
            own = scores_of(scorer, asked)
            size = root_mean_square(own[:, :n_trained])  # which more new items do not change
            scale = max_weights * scorer.confidence(asked) / size
            if not np.isfinite(scale).all():
                raise StarcastError(f"{type(scorer).__name__}.score must give finite numbers.")
            scales.append(scale.astype(np.float32))
            own *= scales[-1][:, None]
            scores.append(own)

        context = [np.log1p(history.user_counts) / 2 - 2]
        if len(popularity.ends):
            gaps = query.gaps
            context += [1 / (1 + gaps / time_scale) for time_scale in time_scales]
        content = next((each for each in members if isinstance(each, ContentNeighbours)), None)
        return cls(
            query, popularity, content, scorers, scales, scores, np.array(context, np.float32)
        )

    @property
    def n_trained(self) -> int:
        return len(self.popularity.totals)

    def retrieval_scores(self) -> Floats:
        """Users × items, by which candidates are picked."""
        popularity, n_items = self.popularity, self.query.history.n_items
        buckets, of_users = np.unique(popularity.buckets(self.query.times), return_inverse=True)
        trending = popularity.shares(TRENDING)[buckets][of_users]
        total = popularity.faded(trending, popularity.overall, self.query.times[:, None])
        total /= root_mean_square(popularity.overall[None])
        total = padded(total, n_items)
        for scores in self.scores:
            total[:, : scores.shape[1]] += scores
        if self.content:  # a new item has only some of the scores, which stand for all
            coldness = self.content.cold_start_factors[:n_items].clip(max=1)
            total *= 1 + coldness * (len(self.scores) / len(self.content.new_item_scorers) - 1)
        return total

    def of_pairs(self, users: Indices, items: Indices, scores: Floats | None = None) -> Floats:
        """Features × pairs. `scores`, scorers × pairs, may take the place of the scorers' own."""
        popularity, n_trained = self.popularity, self.n_trained
        if scores is None:
            scores = self.scores_of_pairs(users, items)
        query, trained = self.query.of_first_items(n_trained), items.clip(max=n_trained - 1)
        overall = popularity.overall[trained]
        cells = popularity.buckets(query.times)[users] * n_trained + trained
        recent = np.stack([popularity.shares(decay).take(cells) for decay in POPULARITY_DECAYS])
        recent = popularity.faded(recent, overall, query.times[users])
        return np.vstack(
            [
                np.arcsinh(scores),
                np.log(overall * n_trained),
                np.log(recent / overall),
                *(scorer.pair_features(query, users, trained) for scorer in self.scorers),
                *([self.content.item_features.take(items, axis=1)] if self.content else ()),
                self.context.take(users, axis=1),
            ]
        )

    def scores_of_pairs(self, users: Indices, items: Indices) -> Floats:
        """Scorers × pairs. Where a scorer does not know the item, the number means nothing."""
        cells = {
            width: users * width + items.clip(max=width - 1)
            for width in {each.shape[1] for each in self.scores}
        }
        taken = [each.take(cells[each.shape[1]]) for each in self.scores]
        return np.array(taken, np.float32).reshape(len(self.scores), len(items))

    def contributions(self, item: int) -> Floats:
        """For one user, scorers × interactions: what each adds to each of the item's scores."""
        history = self.query.history
        parts = np.zeros((len(self.scorers), len(history)), np.float32)
        for row, (scorer, scores) in enumerate(zip(self.scorers, self.scores, strict=True)):
            if item < scores.shape[1]:
                own = scorer.contributions(self.query.of_first_items(scores.shape[1]), item)
                parts[row, history.items < scores.shape[1]] = self.scales[row] * own
        return parts

    @property
    def content_rows(self) -> Indices:
        """The features that owe nothing to an item's own interactions.

        They are the content scores, and the last two groups of `of_pairs`.
        """
        assert self.content
        own = set(map(id, self.content.new_item_scorers))
        scores = np.flatnonzero([id(scorer) in own for scorer in self.scorers])
        return np.append(scores, np.arange(-len(self.content.item_features) - len(self.context), 0))
