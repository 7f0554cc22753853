"""Each test user's top ten, of the whole catalogue, against what they went on to like."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from starcast.data.arrays import Floats, Indices
from starcast.data.ids import UNKNOWN
from starcast.data.interactions import Interactions
from starcast.data.random import seeded_rng
from starcast.evaluation.holdout import futures
from starcast.metrics import list_gains
from starcast.ranking.ranker import Ranker
from starcast.recommender.advice import IDS_AT_ONCE, Adviser
from starcast.recommender.fitting import fit_ranker
from starcast.recommender.listing import Wishes
from starcast.recommender.model_file import Trained
from starcast.training.run import Run

OF_LISTS = ("ndcg", "recall", "catalogue", "popularity")
BASELINE = "most liked"
MOST_USERS = 20_000


@dataclass(frozen=True)
class Marks:
    users: pl.Series
    ndcg: Floats  # of each
    recall: Floats
    catalogue: float  # the share of the rated items that is on some list
    popularity: float  # the mean share of the training users who rated a listed item

    def means(self) -> dict[str, float | None]:
        measures = {name: getattr(self, name) for name in OF_LISTS}
        return {
            name: float(np.mean(x)) if len(self.users) else None for name, x in measures.items()
        }


class Judge:
    """A user is asked about at the time from which they are tested. Where the test ratings are not
    the future, there is no such moment, and the ranker does without times."""

    def __init__(
        self, training: Interactions, test: Interactions, wishes: Wishes, run: Run
    ) -> None:
        self.training, self.test, self.run = training, test, run
        self.wishes = replace(wishes, at_last=True)
        liked = test.ratings[test.ratings.values >= np.float32(wishes.liked)]
        users = seeded_rng(run.seed, "judged").permutation(liked.user_counts.nonzero()[0])
        users = np.sort(users[:MOST_USERS])
        self.ids, self.wanted = test.users.text.gather(users), liked.of_users(users)
        moments = futures(training, test)[users]
        self.moments = moments if 2 * np.isfinite(moments).sum() > len(moments) else None
        self.rankers: dict[tuple[str, ...], Ranker] = {}  # by the catalogue, which inputs may widen
        self.baseline = self._most_liked()

    def of(self, trained: Trained) -> Marks:
        dataset, events = trained.dataset, trained.extras.events
        if self.moments is None:
            events = (
                None if events is None else events.with_columns(timestamp=pl.lit(None, pl.Float64))
            )
            trained = replace(
                trained,
                dataset=replace(dataset, ratings=replace(dataset.ratings, times=None)),
                extras=replace(trained.extras, events=events),
            )
        if (catalogue := tuple(dataset.items.text)) not in self.rankers:
            self.rankers[catalogue] = fit_ranker(trained, self.run)
        # A user's events lack the test pairs, so to bar them would leave mostly hits.
        unviewed = replace(trained, extras=replace(trained.extras, events=None))
        adviser, parts = Adviser.of(unviewed, self.rankers[catalogue]), []
        for start in range(0, len(self.ids) or 1, IDS_AT_ONCE):
            some = slice(start, start + IDS_AT_ONCE)
            moments = None if self.moments is None else self.moments[some]
            found, _ = adviser.numbered_lists(self.ids[some], self.wishes, moments)
            parts.append([start + found.rows, found.ranks, found.items])
        return self._marks(dataset, *np.hstack(parts))

    def _most_liked(self) -> Marks:
        ratings, n = self.training.ratings, self.wishes.n
        likes = ratings[ratings.values >= np.float32(self.wishes.liked)].item_counts
        order, parts = (-likes).argsort(kind="stable"), [np.zeros((3, 0), int)]
        rated = ratings.of_users(self.training.users.numbers(self.ids))
        for user, own in enumerate(np.split(rated.items, rated.user_counts.cumsum())[:-1]):
            items = np.setdiff1d(order[: n + len(own)], own, assume_unique=True)[:n]
            parts.append(np.array([np.full_like(items, user), np.arange(len(items)) + 1, items]))
        return self._marks(self.training, *np.hstack(parts))

    def _marks(
        self, dataset: Interactions, users: Indices, ranks: Indices, items: Indices
    ) -> Marks:
        tested, wanted = self.test.items.numbers(dataset.items.text)[items], self.wanted
        hits = (tested != UNKNOWN) & np.isin(users * wanted.n_items + tested, wanted.pair_codes())
        counts = dataset.ratings.item_counts
        return Marks(
            self.ids,
            *list_gains(users[hits], ranks[hits], wanted.user_counts, self.wishes.n),
            np.count_nonzero(counts[np.unique(items)]) / np.count_nonzero(counts),
            counts[items].sum() / max(len(items), 1) / len(self.training.users),
        )


def beside_the_baseline(table: pl.DataFrame) -> pl.DataFrame:
    """The lists' measures from a summary, with a last row for the baseline."""
    popular = (pl.col(f"popular_{name}").alias(name) for name in OF_LISTS)
    baseline = table[:1].select(pl.lit(BASELINE).alias("model"), *popular)
    return pl.concat([table.select("model", *OF_LISTS).drop_nulls(), baseline])
