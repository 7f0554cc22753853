"""List metrics: each test user's top ten, of the whole catalogue, against what they then liked."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from starcast.data.arrays import Floats, Indices
from starcast.data.events import Events
from starcast.data.ids import UNKNOWN
from starcast.data.interactions import Interactions
from starcast.data.random import seeded_rng
from starcast.evaluation.holdout import cutoff_times
from starcast.metrics import ndcg_and_recall
from starcast.ranking import RankerSettings
from starcast.ranking.ranker import Ranker
from starcast.recommender.fitting import fit_ranker
from starcast.recommender.recommend import ListOptions, recommend_in_parts
from starcast.recommender.trained import Trained
from starcast.training.run import Run

LIST_METRICS = ("ndcg", "recall", "catalogue", "popularity")
BASELINE = "most liked"
MAX_USERS = 20_000


@dataclass(frozen=True)
class ListMetrics:
    users: pl.Series
    ndcg: Floats  # of each
    recall: Floats
    catalogue: float  # catalogue coverage: the share of the rated items that is on some list
    popularity: float  # the mean share of the training users who rated a listed item

    def means(self) -> dict[str, float | None]:
        if not len(self.users):
            return dict.fromkeys(LIST_METRICS)
        return {name: float(np.mean(getattr(self, name))) for name in LIST_METRICS}


class ListEvaluator:
    """A user is queried at the time from which they are tested.

    Where the test ratings are not the future, there is no such time, and the ranker gets no times.
    """

    def __init__(self, training: Interactions, test: Interactions, liked: float, run: Run) -> None:
        self.training, self.test, self.run = training, test, run
        self.options = replace(ListOptions.of(training.ratings, at="last"), liked=liked)
        likes = test.ratings[test.ratings.values >= np.float32(liked)]
        users = seeded_rng(run.seed, "judged").permutation(np.flatnonzero(likes.user_counts))
        users = np.sort(users[:MAX_USERS])
        self.users, self.relevant = test.users[users], likes.of_users(users)
        times = cutoff_times(training, test)[users]
        self.times = times if np.isfinite(times).sum() > len(times) / 2 else None
        self._rankers: dict[tuple[str, ...], Ranker] = {}  # models may differ in their items

    def of(self, trained: Trained, settings: RankerSettings, keep: bool = True) -> ListMetrics:
        """With `keep`, the fitted ranker serves the next model that has the same items too."""
        log = trained.interactions
        if self.times is None:
            no_time = pl.lit(None, pl.Float64)
            events = log.events and Events(log.events.table.with_columns(timestamp=no_time))
            log = replace(log, ratings=replace(log.ratings, times=None), events=events)
        key = str(settings), *log.items.text
        ranker = self._rankers.get(key) or fit_ranker(
            settings, trained.with_interactions(log), self.run
        )
        if keep:
            self._rankers[key] = ranker
        # A user's events lack the test pairs, so to exclude them would leave mostly hits.
        trained = trained.with_interactions(replace(log, events=None))
        ids = self.users.text
        parts = recommend_in_parts(trained, ranker, ids, None, self.options, times=self.times)
        lists = pl.concat(part.select("user", "rank", "item") for part in parts)
        users, items = self.users.numbers(lists["user"]), log.items.numbers(lists["item"])
        return self._metrics(log, users, lists["rank"].to_numpy(), items)

    def most_liked(self) -> ListMetrics:
        ratings, n = self.training.ratings, self.options.n
        likes = ratings[ratings.values >= np.float32(self.options.liked)].item_counts
        order = (-likes).argsort(kind="stable")
        rated = self.training.of_users(self.users).ratings
        parts = [np.zeros((3, 0), int)]
        for user, entries in rated.by_user():
            own = rated.items[entries]
            items = np.setdiff1d(order[: n + len(own)], own, assume_unique=True)[:n]
            parts.append(np.array([np.full_like(items, user), np.arange(len(items)) + 1, items]))
        return self._metrics(self.training, *np.hstack(parts))

    def _metrics(
        self, log: Interactions, users: Indices, ranks: Indices, items: Indices
    ) -> ListMetrics:
        test_items = self.test.items.numbers(log.items.text)[items]
        pairs = users.astype(np.int64) * self.relevant.n_items + test_items
        hits = (test_items != UNKNOWN) & np.isin(pairs, self.relevant.pair_codes())
        counts = log.ratings.item_counts
        return ListMetrics(
            self.users.text,
            *ndcg_and_recall(users[hits], ranks[hits], self.relevant.user_counts, self.options.n),
            np.count_nonzero(counts[np.unique(items)]) / np.count_nonzero(counts),
            counts[items].sum() / max(len(items), 1) / len(self.training.users),
        )


def beside_the_baseline(table: pl.DataFrame) -> pl.DataFrame:
    """The list metrics of `evaluate`'s table, with a last row for the baseline."""
    own = table.select("model", "^ranker$", *LIST_METRICS).drop_nulls()
    popular = [pl.col(f"popular_{name}").alias(name) for name in LIST_METRICS]
    baseline = table[:1].select(*popular, model=pl.lit(BASELINE))
    return pl.concat([own, baseline], how="diagonal")
