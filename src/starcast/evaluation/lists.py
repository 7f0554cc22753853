"""List metrics: each test user's top k, of the whole catalogue, against what they then chose."""

import time
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from starcast.data.arrays import Floats, Indices
from starcast.data.dataset import Dataset
from starcast.data.events import Events
from starcast.data.ids import UNKNOWN
from starcast.data.interactions import Interactions
from starcast.data.levels import NO_LEVELS
from starcast.data.matrix import UserItemMatrix
from starcast.data.random import seeded_rng
from starcast.evaluation.event_splits import event_cutoffs, event_pairs, with_event_ids
from starcast.evaluation.holdout import cutoff_times
from starcast.metrics import list_metrics
from starcast.ranking import RankerSettings
from starcast.ranking.ranker import Ranker
from starcast.ranking.scorers.repeats import has_many_repeats
from starcast.recommender.fitting import fit_ranker, training_histories
from starcast.recommender.recommend import ListOptions, recommend_in_parts
from starcast.recommender.trained import Trained
from starcast.training.run import Run

LIST_METRICS = ("ndcg", "recall", "precision", "map", "mrr", "hit_rate", "catalogue", "popularity")
BASELINE = "most popular"
MAX_USERS, FEW_USERS = 20_000, 50


@dataclass(frozen=True)
class ListMetrics:
    users: pl.Series
    of_users: dict[str, Floats]  # each metric, for each of them
    catalogue: float  # catalogue coverage: the share of the training items that is on some list
    popularity: float  # the mean share of the training users who had a listed item

    @property
    def ndcg(self) -> Floats:
        return self.of_users["ndcg"]

    def means(self) -> dict[str, float | None]:
        if not len(self.users):
            return dict.fromkeys(LIST_METRICS)
        means = {name: float(values.mean()) for name, values in self.of_users.items()}
        return {**means, "catalogue": self.catalogue, "popularity": self.popularity}


class ListEvaluator:
    """A user is queried at the time from which they are tested.

    Where the test part is not the future, there is no such time, and the ranker gets no order.
    A hit is a test rating of `liked` or more; or, in a log of events alone, any test event.
    """

    def __init__(
        self, training: Interactions, test: Interactions, liked: float, k: int, run: Run
    ) -> None:
        self.run = run
        self.fit_seconds = 0.0  # of the last ranker
        self.options = replace(ListOptions.of(training, k, at="last"), liked=liked)
        wanted: UserItemMatrix
        if test.ratings:
            wanted = test.ratings[test.ratings.values >= np.float32(liked)]
            times = cutoff_times(training, test)
            self.pairs: UserItemMatrix = training.ratings
            self.likes = training.ratings[training.ratings.values >= np.float32(liked)].item_counts
        else:
            training, test = with_event_ids(training), with_event_ids(test)
            wanted, self.pairs = event_pairs(test), event_pairs(training)
            times, self.likes = event_cutoffs(training, test), self.pairs.item_counts
        self.training, self.test = training, test
        users = seeded_rng(run.seed, "judged").permutation(np.flatnonzero(wanted.user_counts))
        users = np.sort(users[:MAX_USERS])
        self.users, self.relevant = test.users[users], wanted.of_users(users)
        self.is_future = (times[users] != np.inf).sum() > len(users) / 2
        self.times = times[users] if self.is_future else None
        self._rankers: dict[tuple[str, ...], Ranker] = {}  # models may differ in their items

    def of(self, trained: Trained, settings: RankerSettings, keep: bool = True) -> ListMetrics:
        """With `keep`, the fitted ranker serves the next model that has the same items too."""
        log = trained.interactions
        if not self.is_future:
            events = log.events and Events.of(log.events.table.drop("timestamp", "position"))
            log = replace(log, ratings=replace(log.ratings, times=None), events=events)
        key = str(settings), *log.items.text
        started = time.perf_counter()
        ranker = self._rankers.get(key) or fit_ranker(
            settings, trained.with_interactions(log), self.run
        )
        self.fit_seconds = time.perf_counter() - started
        if keep:
            self._rankers[key] = ranker
        # Beside ratings, a user's events lack the test pairs, so to exclude them would leave hits.
        trained = trained.with_interactions(replace(log, events=None) if log.ratings else log)
        ids = self.users.text
        parts = recommend_in_parts(trained, ranker, ids, None, self.options, times=self.times)
        lists = pl.concat(part.select("user", "rank", "item") for part in parts)
        log = log.with_items(trained.catalogue.ids)
        users, items = self.users.numbers(lists["user"]), log.items.numbers(lists["item"])
        return self._metrics(log, users, lists["rank"].to_numpy(), items)

    def most_popular(self) -> ListMetrics:
        """The items with the most likes or users, less a user's own unless repeats are common."""
        n, order = self.options.n, (-self.likes).argsort(kind="stable")
        rated = self.pairs.of_users(self.training.users.numbers(self.users.text))
        if not self.training.ratings and has_many_repeats(
            training_histories(Dataset(self.training), NO_LEVELS)
        ):
            rated = rated[np.zeros(len(rated), bool)]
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
        counts = np.append(self.pairs.item_counts, 0)[self.training.items.numbers(log.items.text)]
        return ListMetrics(
            self.users.text,
            list_metrics(users[hits], ranks[hits], self.relevant.user_counts, self.options.n),
            np.count_nonzero(counts[np.unique(items)]) / np.count_nonzero(counts),
            counts[items].sum() / max(len(items), 1) / len(self.training.users),
        )


def beside_the_baseline(table: pl.DataFrame) -> pl.DataFrame:
    """The list metrics of `evaluate`'s table, with a last row for the baseline."""
    own = table.select("^model$", "ranker", *LIST_METRICS).drop_nulls()
    popular = [pl.col(f"popular_{name}").alias(name) for name in LIST_METRICS]
    baseline = table[:1].select(*popular, ranker=pl.lit(BASELINE))
    return pl.concat([own, baseline], how="diagonal")
