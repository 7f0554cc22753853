"""What users hold: a trained model that speaks in their own ids."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from starcast import fitting, model_file
from starcast.audience import BASES, Audience, basis
from starcast.data import frames
from starcast.data.columns import PAIRS
from starcast.data.dataset import Dataset
from starcast.data.extras import Extras
from starcast.data.files import FilePath, as_path
from starcast.data.ids import UNKNOWN
from starcast.data.ratings import Indices, Mask
from starcast.data.table import Source, Table, as_ids
from starcast.distributions import Distributions
from starcast.errors import StarcastError, StarcastWarning, check_whole, quote
from starcast.model_file import Trained
from starcast.ranking import top
from starcast.training.run import Device, Progress, Run

NEWCOMER = "you"  # the user of a history that is given as {item: rating}
SCORES_AT_ONCE = 2**20


class Recommender:
    """Made by `starcast.train` or `starcast.load`. Answering never changes it."""

    def __init__(self, trained: Trained) -> None:
        self.trained = trained
        dataset = trained.dataset
        self._items, self._scale = dataset.items, dataset.ratings.scale
        self._evidence = top.evidence(dataset.ratings)
        self._known = Audience.known(trained)

    def __repr__(self) -> str:
        users, items = len(self._known.users), len(self._items)
        return f"<Recommender: {self.trained.model.name}, {users:,} users, {items:,} items>"

    def save(self, path: FilePath) -> None:
        """Write one file that holds all that `starcast.load` needs."""
        model_file.write(self.trained, as_path(path))

    def update(
        self,
        ratings: Source = None,
        *,
        items: Source = None,
        users: Source = None,
        events: Source = None,
        device: Device = "auto",
        threads: int | None = None,
        progress: Callable[[Progress], None] | None = None,
    ) -> "Recommender":
        """A new recommender that has also learnt from these, starting from this one's weights.

        Each input is as for `train`, and may be only the new rows or a full export. Nothing is
        ever removed. If nothing is new, the result is this recommender.
        """
        run = Run(self.trained.origin.seed, device, threads, progress)
        newer = None if ratings is None else Dataset.read_any(ratings, self._scale)
        trained = fitting.update(self.trained, newer, Extras.read(items, users, events), run)
        return self if trained is self.trained else Recommender(trained)

    def predict(self, pairs: Source, *, history: Source = None, probabilities: bool = False) -> Any:
        """Predict the rating of each (user, item) pair, and say how sure that is.

        Args:
            pairs: A file, a table or a list of tuples: user, item and, if known, timestamp.
            history: Ratings of new users, or newer ones of known users, used without retraining.
                `{item: rating}` serves where the pairs are all one user's.
            probabilities: Add the chance of each level of the scale: `p_1`, `p_1.5` and so on.

        Returns:
            `user, item, prediction, basis, median, sd, low, high`, a row per pair and in order.
            `prediction` is the mean of the rating's distribution, and 80% of that lies from `low`
            to `high`. A table gives the same kind of table, and anything else a Polars one.
        """
        table = Table.read(pairs, PAIRS)
        times = np.full(len(table.cells), np.nan)
        if self.trained.model.usable(self.trained.dataset.ratings).times is not None:
            times = table.with_time_last().optional_times().to_numpy()
        user_ids, item_ids = table.ids("user"), table.ids("item")
        items = self._items.numbers(item_ids)
        levels = self.trained.levels
        means, bases = np.empty(len(items)), np.empty(len(items), int)
        chances = np.empty((len(levels), len(items)))
        for audience, rows, users in self._audiences(user_ids, self._history(history, user_ids)):
            means[rows], chances[:, rows] = audience.answer(users, items[rows], times[rows])
            bases[rows] = basis(users, items[rows])
        predicted = Distributions(levels, chances)
        low, high = predicted.interval()
        result = {
            "user": user_ids,
            "item": item_ids,
            "prediction": self._scale.clip(means),
            "basis": pl.Series(BASES).gather(bases),
            "median": predicted.quantile(0.5),
            "sd": self._scale.round(predicted.sd()),
            "low": low,
            "high": high,
        }
        if probabilities:
            for name, column in zip(levels.names(), chances, strict=True):
                result[f"p_{name}"] = pl.Series(column).round_sig_figs(6)
        return frames.like(pairs, pl.DataFrame(result), same_rows=True)

    def recommend(
        self, user: Any = None, n: int = 10, *, history: Source = None, all: bool = False
    ) -> Any:
        """List the best items that each user has not rated.

        Args:
            user: An id, or several. By default, the users of `history`.
            n: The length of a list. It is shorter when fewer items are left.
            history: Ratings of new users, or newer ones of known users, used without retraining:
                a file, a table, or one person's `{item: rating}`.
            all: A list for every user of the model and of `history`.

        Returns:
            `user, rank, item, score, prediction, basis`, and `title` where known, as a Polars
            table or the kind that `history` is. `score` orders a list: it is the prediction
            before clipping, marked down for an item with few ratings.
        """
        check_whole("n", n, least=1)
        if (user is not None and all) or (user is None and history is None and not all):
            raise StarcastError("Say whose list you want: give one of user and all, or a history.")
        user_ids = None if user is None else _listed(user)
        newer = self._history(history, user_ids)
        if user_ids is None:
            groups = [self._known.users] * all + ([newer.users] if newer else [])
            labels = [group.labels().to_frame("user") for group in groups]
            labels = labels or [pl.DataFrame({"user": [NEWCOMER]})]  # who has rated nothing yet
            user_ids = pl.concat(labels, how="vertical_relaxed")["user"].unique(maintain_order=True)

        lists = [
            part
            for audience, rows, users in self._audiences(user_ids, newer)
            for part in self._lists(audience, rows.nonzero()[0], users, n)
        ]
        found = pl.concat(lists).sort("user", "rank")
        result = found.with_columns(
            user=user_ids.gather(found["user"]),
            item=self._items.labels().gather(found["item"]),
            basis=pl.Series(BASES).gather(found["basis"]),
        )
        if self.trained.titles is not None:
            result = result.with_columns(title=self.trained.titles.gather(found["item"]))
        return frames.like(history, result)

    def _lists(
        self, audience: Audience, places: Indices, users: Indices, n: int
    ) -> Iterator[pl.DataFrame]:
        """Lists in numbers, for a few users at a time. `user` is a place among those asked for."""
        step = max(SCORES_AT_ONCE // len(self._items), 1)
        for start in range(0, len(users), step):
            some = users[start : start + step]
            predictions = audience.score_all(some)
            scores = top.shrunk(predictions, self._evidence)
            rows, ranks, items = top.best(scores, audience.ratings.of_users(some), n)
            yield pl.DataFrame(
                {
                    "user": places[start + rows],
                    "rank": ranks,
                    "item": items,
                    "score": self._scale.round(scores[rows, items]),
                    # As `predict` computes it, to the last digit.
                    "prediction": self._scale.clip(audience.score(some[rows], items)),
                    "basis": basis(some[rows], items),
                }
            )

    def _history(self, history: Source, user_ids: pl.Series | None) -> Dataset | None:
        if history is None or (isinstance(history, Mapping | list) and not history):
            return None
        if isinstance(history, Mapping):
            if user_ids is not None and user_ids.n_unique() != 1:
                raise StarcastError("{item: rating} is one user's history. For more, give a table.")
            owner = NEWCOMER if user_ids is None else user_ids[0]
            history = [(owner, item, rating) for item, rating in history.items()]
        dataset = Dataset.read(history, self._scale)
        unknown = self._items.numbers(dataset.items.text) == UNKNOWN
        if unknown.all():
            raise StarcastError(
                "The model knows none of the history's items. Write their ids as in the training "
                f"ratings, such as {quote(self._items.text[0])}."
            )
        if unknown.any():
            message = (
                f"Passed over {dataset.ratings.item_counts[unknown].sum():,} of the history's "
                f"{len(dataset.ratings):,} ratings, of items that the model does not know, such "
                f"as {quote(dataset.items.text[int(unknown.argmax())])}."
            )
            warnings.warn(message, StarcastWarning, stacklevel=3)
        return dataset

    def _audiences(
        self, user_ids: pl.Series, history: Dataset | None
    ) -> Iterator[tuple[Audience, Mask, Indices]]:
        """Who answers for which of the ids, and those users' numbers there."""
        rest = np.ones(len(user_ids), bool)
        if history:
            audience = self._known.with_history(history)
            users = audience.users.numbers(user_ids)
            rest = users == UNKNOWN
            yield audience, ~rest, users[~rest]
        yield self._known, rest, self._known.users.numbers(user_ids)[rest]


def _listed(user: Any) -> pl.Series:
    """One id or several, each once."""
    user = user.tolist() if isinstance(user, np.ndarray) else user
    several = isinstance(user, Iterable) and not isinstance(user, str)
    ids = frames.from_values(user if several else [user])
    if ids.is_empty() or ids.has_nulls() or isinstance(user, Mapping) or frames.is_table(user):
        raise StarcastError("user must be an id, or one or more ids. Ratings go in `history`.")
    return as_ids(ids).unique(maintain_order=True)
