"""What users hold: a trained model that speaks in their own ids."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np
import polars as pl

from starcast.data.events import EventWeights
from starcast.data.extras import Extras
from starcast.data.history import History
from starcast.data.ids import Ids
from starcast.data.interactions import Interactions
from starcast.data.merging import TrainingData
from starcast.data.ratings import Scale
from starcast.data.splits import Moment
from starcast.errors import StarcastError, StarcastWarning, check_whole, quote
from starcast.io import tensors
from starcast.io.files import FilePath, as_path, check_output, locked
from starcast.io.sources import Input, ReadOptions, Source
from starcast.io.store import read_store
from starcast.io.tabular import frames
from starcast.io.tabular.columns import PAIRS
from starcast.io.tabular.table import Table
from starcast.io.writers import write_table
from starcast.ranking.ranker import Ranker
from starcast.recommender import fitting, model_file
from starcast.recommender.advice import Adviser
from starcast.recommender.filters import Filters, Where
from starcast.recommender.listing import Order, Wishes
from starcast.recommender.model_file import Trained
from starcast.recommender.parts import Counter
from starcast.resources import prepare_threads
from starcast.training.run import Device, Progress, Run

Output = FilePath | Callable[[Iterable[pl.DataFrame]], object] | None


class Recommender:
    """Made by `starcast.train` or `starcast.load`. Answering never changes it."""

    def __init__(self, trained: Trained | Callable[[], Trained], ranker: Ranker) -> None:
        self._trained, self.ranker = trained, ranker
        # Of the files that it, or an update of it, was last read from or written to.
        self._checksums: dict[Path, int | None] = {}
        self._builds_on_a_file = False  # a model that is fresh from training may replace any

    @classmethod
    def _read(cls, path: Path) -> Self:
        checksum = tensors.checksum_of(path)
        recommender = cls(*model_file.read(path))
        recommender._checksums[path.resolve()] = checksum
        recommender._builds_on_a_file = True
        return recommender

    @property
    def trained(self) -> Trained:
        prepare_threads()
        trained = self._trained
        if not isinstance(trained, Trained):
            trained = self._trained = trained()
        return trained

    @property
    def _items(self) -> Ids:
        return self.trained.dataset.items

    @property
    def _scale(self) -> Scale:
        return self.trained.dataset.ratings.scale

    def __repr__(self) -> str:
        users, items = len(self.trained.dataset.users), len(self._items)
        return f"<Recommender: {self.trained.model.name}, {users:,} users, {items:,} items>"

    def save(self, path: FilePath) -> None:
        """Write one file that holds all that `starcast.load` needs. Only its owner can read it.

        The file that this recommender came from is not replaced if another has changed it since.
        """
        path = as_path(path)
        with locked(path):
            known, found = self._checksums.get(path.resolve()), tensors.checksum_of(path)
            if self._builds_on_a_file and None not in (known, found) and known != found:
                raise StarcastError(
                    f"{path} has changed since it was loaded, and saving would undo that. Load it "
                    "again and repeat the update, or save under another name."
                )
            model_file.write(self.trained, self.ranker, path)
            self._checksums[path.resolve()] = tensors.checksum_of(path)

    def update(
        self,
        ratings: Source = None,
        *,
        items: Source = None,
        users: Source = None,
        events: Source = None,
        event_weights: EventWeights | None = None,
        db: FilePath | None = None,
        device: Device = "auto",
        threads: int | None = None,
        progress: Callable[[Progress], None] | None = None,
        **reading: Unpack[ReadOptions],
    ) -> "Recommender":
        """A new recommender that has also learnt from these, starting from this one's weights.

        Each input is as for `train`, and may be only the new rows or a full export. Only the
        deletions in `db` remove anything, and the model is then trained afresh, to forget it.
        If nothing is new, the result is this recommender.

        Args:
            event_weights: Whether events without times `add` to the weights that the model has for
                their pairs, or `replace` them. It is needed only where they could do either.
        """
        run = Run(self.trained.origin.seed, device, threads, progress)
        newer = (
            None
            if ratings is None
            else Interactions.read_any(Input.of(ratings, reading), self._scale)
        )
        stored = None if db is None else read_store(as_path(db))
        old, extras = self.trained, Extras.read(items, users, events)
        given = TrainingData.of(
            newer, extras, old.premature, *([stored.premature] if stored else [])
        )
        trained = fitting.update(old, given, stored, event_weights, run)
        if trained is old:
            return self
        updated = Recommender(trained, fitting.update_ranker(old, trained, self.ranker, run))
        updated._checksums, updated._builds_on_a_file = self._checksums, True
        return updated

    def predict(
        self,
        pairs: Source,
        *,
        history: Source = None,
        probabilities: bool = False,
        **reading: Unpack[ReadOptions],
    ) -> Any:
        """Predict the rating of each (user, item) pair, and say how sure that is.

        Args:
            pairs: A file, a table or a list of tuples: user, item and, if known, timestamp.
            history: Ratings of new users, or newer ones of known users, used without retraining.
                `{item: rating}` serves where the pairs are all one user's.
            probabilities: Add the chance of each level of the scale: `p_1`, `p_1.5` and so on.
            reading: The options of `Input`, for the pairs.

        Returns:
            `user, item, prediction, basis, median, sd, low, high`, a row per pair and in order.
            `prediction` is the mean of the rating's distribution, and 80% of that lies from `low`
            to `high`. A table gives the same kind of table, and anything else a Polars one.
        """
        table = Table.read(Input.of(pairs, reading), PAIRS)
        times = (
            table.with_time_last().optional_times().to_numpy() if self.trained.is_timed else None
        )
        user_ids, item_ids = table.ids("user"), table.ids("item")
        adviser, _ = self._told(history, None, user_ids)
        result = adviser.predictions(user_ids, item_ids, times, probabilities)
        self._warn_of_strangers(result["basis"])
        return frames.like(pairs, result, same_rows=True)

    def recommend(
        self,
        user: Any = None,
        n: int = 10,
        *,
        history: Source = None,
        events: Source = None,
        all: bool = False,
        by: Order = "relevance",
        at: Moment = "now",
        only: Source = None,
        exclude: Source = None,
        where: Where = None,
        liked: float | None = None,
        variety: float = 0.0,
        seen: bool = False,
        device: Device = "auto",
        output: Output = None,
        progress: Counter | None = None,
    ) -> Any:
        """List what each user is likely to pick up next and to like, of what they have not met.

        Args:
            user: An id, or several. By default, the users of `history` and `events`, or of `only`.
            n: The length of a list. It is shorter only when fewer items are left.
            history: Ratings of new users, or newer ones of known users, used without retraining:
                a file, a table, or one person's `{item: rating}` or `[item]`, by id or title.
            events: Newer views or clicks, as for `train`.
            all: A list for every user of the model, of `history` and of `events`.
            by: `relevance`, the chance of picking an item up times that of liking it; or `rating`.
            at: The moment that the list is for: `now`, a time, or each user's `last` rating.
            only: Items that may be listed: ids or titles, or a file or table of them. With a
                user column, each user gets their own, so this also ranks given candidates.
            exclude: Items that may not, likewise.
            where: Conditions on attributes, which must all hold: `"genres=Comedy|Drama"`,
                `["genres!=Horror", "year>=1990"]` or `{"genres": "Comedy"}`.
            liked: The least rating that is liking. By default, three quarters of the way up.
            variety: From 0 to 1: how far an item is marked down for being like one above it.
            seen: Let in the items that a user has met but not rated.
            device: Where many lists by relevance are made. `auto` takes a CUDA GPU if there is one.
            output: A file to write the lists to as they are made, or a function to give their
                parts to. Nothing is then returned.
            progress: Called with the number of users that are done, and of all.

        Returns:
            `user, rank, item, score, prediction, basis`, and `title` where known, as a Polars
            table or the kind that `history` is.
        """
        filters = Filters.read(self.trained.catalogue, only, exclude, where)
        if user is history is events is None and not all and filters.only:
            user = filters.only.users.labels()
        if (user is not None and all) or (user is history is events is None and not all):
            raise StarcastError("Say whose list you want: give one of user and all, or a history.")
        adviser, ids = self._asked(user, history, events, all)
        if user is None and len(ids) == 1 and ids[0] == adviser.newcomer[0]:
            filters = filters.for_anonymous()
        _warn(filters.notes_for(ids))
        wishes = Wishes.of(
            self._scale, n, at, liked, by=by, filters=filters, variety=variety, seen=seen
        )
        parts = adviser.lists(
            ids, wishes, wishes.board(len(ids) * len(self._items), device), progress
        )
        return _deliver(parts, output, history, [history, events, only, exclude])

    def similar(
        self,
        item: Any = None,
        n: int = 10,
        *,
        all: bool = False,
        only: Source = None,
        exclude: Source = None,
        where: Where = None,
        output: Output = None,
        progress: Counter | None = None,
    ) -> Any:
        """List the items most like `item`, an id or a title, or several; or like each of `all`.

        The other arguments are as for `recommend`.

        Returns:
            `source, rank, item, score`, and `title` where known, as a Polars table.
        """
        check_whole("n", n, least=1)
        if (item is None) != all:
            raise StarcastError("Say whose like you want: give one of item and all.")
        catalogue = self.trained.catalogue
        sources = None if all else [catalogue.one(name) for name in frames.as_list(item)]
        filters = Filters.read(catalogue, only, exclude, where).for_anonymous()
        _warn(filters.notes)
        parts = self.adviser.similar(sources, n, filters.allowed, progress)
        return _deliver(parts, output, None, [only, exclude])

    def explain(
        self,
        user: Any = None,
        item: Any = None,
        n: int = 3,
        *,
        history: Source = None,
        events: Source = None,
        at: Moment = "now",
    ) -> Any:
        """Name the `n` ratings or events of a user that do most to put `item` on their list.

        The item is an id or a title. The other arguments are as for `recommend`.

        Returns:
            `rank, item, rating, effect`, and `title` where known, as a Polars table. `effect` is
            the share of the chance of picking `item` up that rests on this one.
        """
        wishes, target = Wishes.of(self._scale, n, at), self.trained.catalogue.one(item)
        adviser, ids = self._asked(user, history, events, all=False)
        if len(ids) != 1:
            raise StarcastError("Name one user, or give one person's history.")
        return adviser.reasons(ids, [target], wishes)[0]

    def item_vectors(self, items: Any = None) -> Any:
        """`item, vector`, for these ids or titles or for all. Like items have a high cosine."""
        catalogue = self.trained.catalogue
        numbers = np.arange(len(self._items))
        if items is not None:
            numbers = np.array([catalogue.one(name) for name in frames.as_list(items)], int)
        vectors = self.ranker.factors.vectors[numbers]
        return pl.DataFrame({"item": self._items.labels().gather(numbers), "vector": vectors})

    def user_vectors(
        self, users: Any = None, *, history: Source = None, events: Source = None
    ) -> Any:
        """`user, vector`, for these ids, the history's or all. It points at the items they pick."""
        adviser, ids = self._asked(users, history, events, all=users is history is events is None)
        return pl.DataFrame({"user": ids, "vector": adviser.vectors(ids)})

    def _warn_of_strangers(self, bases: pl.Series) -> None:
        """Pairs that hold only strangers are likely to have their ids in another form."""
        for role, ids in (("user", self.trained.dataset.users), ("item", self._items)):
            if len(bases) > 1 and bases.is_in([f"unknown-{role}", "unknown-both"]).all():
                message = (
                    f"The model knows none of the pairs' {role}s, so every prediction is a "
                    f"fallback. Its ids are such as {quote(ids.text[0])}."
                )
                warnings.warn(message, StarcastWarning, stacklevel=3)

    @cached_property
    def adviser(self) -> Adviser:
        return Adviser.of(self.trained, self.ranker)

    def _told(
        self, history: Source, events: Source, ids: pl.Series | None
    ) -> tuple[Adviser, list[pl.Series]]:
        """The adviser that knows of these, and their users."""
        if history is None and events is None:
            return self.adviser, []
        asked = self.adviser.newcomer if ids is None else ids
        told = History.read(history, events, self.trained.catalogue, self._scale, asked)
        _warn(told.notes, stacklevel=5)
        return self.adviser.with_history(told), [told.users]

    def _asked(
        self, user: Any, history: Source, events: Source, all: bool
    ) -> tuple[Adviser, pl.Series]:
        prepare_threads()
        ids = None if user is None else frames.as_listed(user, "user")
        if ids is not None and ids.is_empty():
            raise StarcastError("user must be an id, or one or more ids.")
        adviser, newer = self._told(history, events, ids)
        known = [adviser.records.trained.users.labels()] if all else []
        return adviser, frames.united(known + newer) if ids is None else ids


def _warn(notes: Iterable[str], stacklevel: int = 3) -> None:
    for note in notes:
        warnings.warn(note, StarcastWarning, stacklevel=stacklevel)


def _deliver(
    parts: Iterator[pl.DataFrame], output: Output, like: Source, inputs: list[Source]
) -> Any:
    if output is None:
        return frames.like(like, pl.concat(parts))
    if callable(output):
        output(parts)
    else:
        check_output(as_path(output), inputs)
        write_table(parts, as_path(output))
    return None
