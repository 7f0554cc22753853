"""What users hold: a trained model and a ranker, which take and give the users' own ids."""

import copy
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Never, Self, Unpack, overload

import numpy as np
import polars as pl
lazy import pandas as pd

from starcast.data.events import EventWeights
from starcast.data.ids import UNKNOWN, as_list, distinct_ids, united
from starcast.data.interactions import Interactions
from starcast.data.workers import SINGLE_PROCESS, ProcessGroup
from starcast.errors import StarcastError, check_whole, count, quote, warn
from starcast.io import tensors
from starcast.io.files import FilePath, as_path, check_output, locked
from starcast.io.history import History, read_history, read_query_times
from starcast.io.mapping import MappedFile
from starcast.io.readers import read_dataset
from starcast.io.sources import AnyTable, Input, NoTable, ReadOptions, Source, is_path, with_options
from starcast.io.store import read_store
from starcast.io.tabular import frames
from starcast.io.tabular.columns import PAIRS
from starcast.io.tabular.table import Table
from starcast.io.tabular.times import Moment
from starcast.io.writers import write_table
from starcast.models.none import no_ratings_error
from starcast.ranking.ranker import Ranker
from starcast.recommender import fitting, model_file, recommend, sources
from starcast.recommender.filters import Filters, Where
from starcast.recommender.notebook import html_summary
from starcast.recommender.predict import RatingPredictor
from starcast.recommender.recommend import Counter, ListOptions, Order
from starcast.recommender.trained import Trained
from starcast.resources import prepare_threads
from starcast.training.run import Device, Progress, Run

type Output = FilePath | Callable[[Iterable[pl.DataFrame]], object]

ANONYMOUS = "you"


class Recommender[Frame = pl.DataFrame]:
    """Made by `starcast.train` or `starcast.load`. Answering never changes it.

    Its answers are of the type `Frame`, or of the same kind as a table that it is given.
    """

    def __init__(self, trained: Trained | Callable[[], Trained], ranker: Ranker) -> None:
        self._trained, self.ranker = trained, ranker
        self._gives_pandas = False
        # Of the files that it, or an update of it, was last read from or written to.
        self._checksums: dict[Path, int | None] = {}
        self._builds_on_a_file = False  # a model that is fresh from training may replace any
        self._mapped: MappedFile | None = None

    @classmethod
    def _read(
        cls, path: Path, mapped: MappedFile | None = None, group: ProcessGroup = SINGLE_PROCESS
    ) -> Self:
        checksum = tensors.checksum_of(mapped.path if mapped else path)
        recommender = cls(*model_file.read(path, mapped, group))
        recommender._mapped = mapped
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

    def __repr__(self) -> str:
        users, items = len(self.trained.users), len(self.trained.items)
        return f"<Recommender: {self.trained.model.name}, {users:,} users, {items:,} items>"

    def _repr_html_(self) -> str:
        return html_summary(self.trained, self.ranker)

    def as_pandas(self) -> Recommender[pd.DataFrame]:
        """The same recommender, with every answer as a pandas table.

        Ids that were read from a text file come as `pandas.read_csv` gives them, so that answers
        merge with your own tables: as integers, if they all are.
        """
        twin: Recommender[Any] = copy.copy(self)
        twin._gives_pandas = True
        return twin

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
            if self._mapped:
                self._mapped.check_unchanged()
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
    ) -> Self:
        """A new recommender that has also learnt from these, starting from this one's weights.

        Each input is as for `train`, and may be only the new rows or a full export. Only the
        deletions in `db` remove anything, and the model is then trained afresh, to forget it.
        If nothing is new, the result is this recommender.

        Args:
            event_weights: Whether events without times `add` to the weights that the model has for
                their pairs, or `replace` them. It is needed only where they could do either.
        """
        old = self.trained.unpacked()
        run = Run(old.origin.seed, device, threads, progress)
        ratings, events = with_options(reading, ratings, events)
        scale = old.ratings.scale if old.ratings else None
        given = read_dataset(ratings, items, users, events, scale, old.interactions)
        stored = None if db is None else read_store(db, sources.position_for(old.dataset, given))
        given = fitting.without_unused(old.model, given)
        merged, has_deleted = sources.for_update(
            old.dataset, given, stored, old.levels, event_weights
        )
        trained = fitting.update(old, merged, has_deleted, run)
        if trained is old:
            return self
        updated = copy.copy(self)
        updated._trained, updated._builds_on_a_file = trained, True
        updated.ranker = fitting.update_ranker(old, trained, self.ranker, run)
        return updated

    @overload
    def predict[Like: AnyTable](
        self,
        pairs: Like,
        *,
        history: Source = ...,
        probabilities: bool = ...,
        **reading: Unpack[ReadOptions],
    ) -> Like: ...
    @overload
    def predict(
        self,
        pairs: object,
        *,
        history: Source = ...,
        probabilities: bool = ...,
        **reading: Unpack[ReadOptions],
    ) -> Frame: ...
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
            history: Ratings of new users, or newer ones of known users, which are folded in with
                no retraining. `{item: rating}` serves where the pairs are all one user's.
            probabilities: Add the probability of each rating level: `p_1`, `p_1.5` and so on.
            reading: The options of `Input`, for the pairs.

        Returns:
            `user, item, prediction, basis, median, sd, low, high`, a row per pair and in order.
            `prediction` is the mean of the rating's distribution, and 80% of that lies from `low`
            to `high`. A table gives the same kind of table.
        """
        trained = self.trained
        if not trained.predicts_ratings:
            raise no_ratings_error()
        table = Table.read(Input.of(pairs, reading), PAIRS, trained.interactions.clock("ratings"))
        times = table.with_time_last().optional_times().to_numpy() if trained.uses_times else None
        user_ids, item_ids = table.ids("user"), table.ids("item")
        table.report(f"Read {count(len(user_ids), 'pair')}.")
        changes = None
        if history is not None:
            given = self._read_history(history, None, user_ids)
            changes = trained.query(given.users, given.interactions, time.time()).changes
        result = RatingPredictor.of(trained, changes).table(
            user_ids, item_ids, times, probabilities
        )
        self._warn_of_unknown_ids(result["basis"])
        as_given = () if is_path(pairs) else ("user", "item")
        return self._converted(result, as_given, like=pairs, same_rows=True)

    def recommend[Like: AnyTable = Never](
        self,
        user: Any = None,
        n: int = 10,
        *,
        history: Like | NoTable | None = None,
        events: Source = None,
        all: bool = False,
        by: Order = "relevance",
        at: Moment | Source = "now",
        only: Source = None,
        exclude: Source = None,
        where: Where = None,
        liked: float | None = None,
        variety: float = 0.0,
        seen: bool | None = None,
        device: Device = "auto",
        output: Output | None = None,
        progress: Counter | None = None,
        **reading: Unpack[ReadOptions],
    ) -> Frame | Like:
        """List the items that each user is likely to choose next and to like, of those new to them.

        Args:
            user: An id, or several. By default, the users of `history` and `events`, or of `only`.
            n: The length of a list. It is shorter only when fewer items are left.
            history: Ratings of new users, or newer ones of known users, used with no retraining:
                a file, a table, or one person's `{item: rating}` or `[item]`, by id or title.
            events: Newer views or clicks, as for `train`.
            all: A list for every user of the model, of `history` and of `events`.
            by: `relevance`, the ranker's order; or `rating`, that of the predicted ratings.
            at: The time that the list is for: `now`, a time, or each user's `last` interaction.
                A file or table of `user, timestamp` asks about those users, each at their time.
            only: Items that may be listed: ids or titles, or a file or table of them. With a
                user column, each user gets their own, so this also ranks given candidates.
            exclude: Items that may not, likewise.
            where: Conditions on attributes, which must all hold: `"genres=Comedy|Drama"`,
                `["genres!=Horror", "year>=1990"]` or `{"genres": "Comedy"}`.
            liked: The lowest rating that is a like. By default, three quarters of the way up.
            variety: Diversity, from 0 to 1: how far an item falls for being like one above it.
            seen: Let in the items that a user has events of, but has not rated. By default, only
                if the model is of events alone, and its users often come back to an item.
            device: Where many lists by relevance are made. `auto` takes a CUDA GPU if there is one.
            output: A file to write the lists to as they are made, or a function to give their
                parts to. Nothing is then returned.
            progress: Called with the number of users that are done, and of all.
            reading: The options of `Input`, for the history, or else for the events.

        Returns:
            `user, rank, item, score, prediction, basis`, and `title` where known. A table as
            `history` gives the same kind of table.
        """
        trained = self.trained
        filters = Filters.read(trained.catalogue, only, exclude, where)
        history, events = with_options(reading, history, events)
        at_source = at
        timed_users, times = read_query_times(at, trained.interactions)
        names_nobody = user is None and not all
        if names_nobody and timed_users is not None:
            user = timed_users.labels()
        elif names_nobody and history is None and events is None:
            if not filters.only:
                raise StarcastError(
                    "Say whose list you want: give one of user and all, or a history."
                )
            user = filters.only.users.labels()
        elif user is not None and all:
            raise StarcastError("Say whose list you want: give one of user and all, or a history.")
        ids, live = self._users(user, history, events, all)
        if timed_users is not None and times is not None:  # any others are asked about now
            at, times = "now", np.append(times, np.nan)[timed_users.numbers(ids)]
        if user is None and len(ids) == 1 and ids[0] == self.anonymous[0]:
            filters = filters.for_anonymous()
        for note in filters.notes_for(ids):
            warn(note)
        options = ListOptions.of(
            trained.interactions, n, at, liked, by=by, filters=filters, variety=variety, seen=seen
        )
        n_scores = len(ids) * len(trained.items) if by == "relevance" else 0
        ranker = recommend.on_best_device(self.ranker, n_scores, device)
        parts = recommend.recommend_in_parts(trained, ranker, ids, live, options, progress, times)
        if output is not None:
            inputs = [history, events, only, exclude, at_source]
            return _write(map(self._checked, parts), output, inputs)
        return self._converted(pl.concat(parts), () if user is None else ("user",), like=history)

    def audience(
        self, item: Any, n: int = 10, *, at: Moment = "now", seen: bool | None = None
    ) -> Frame:
        """List the users who are likeliest to want `item`: an id or a title, or several.

        It takes as long as a list for every user. `at` and `seen` are as for `recommend`.

        Returns:
            `item, rank, user, score`. The score is the item's on that user's list.
        """
        check_whole("n", n, least=1)
        trained = self.trained
        items = list(dict.fromkeys(trained.catalogue.one(name) for name in as_list(item)))
        options = ListOptions.of(trained.interactions, at=at, seen=seen)
        return self._converted(recommend.audience(trained, self.ranker, items, n, options))

    def similar(
        self,
        item: Any = None,
        n: int = 10,
        *,
        all: bool = False,
        only: Source = None,
        exclude: Source = None,
        where: Where = None,
        output: Output | None = None,
        progress: Counter | None = None,
    ) -> Frame:
        """List the items most like `item`, an id or a title, or several; or like each of `all`.

        The other arguments are as for `recommend`.

        Returns:
            `source, rank, item, score`, and `title` where known.
        """
        check_whole("n", n, least=1)
        if (item is None) != all:
            raise StarcastError("Say whose like you want: give one of item and all.")
        catalogue = self.trained.catalogue
        items = None if all else [catalogue.one(name) for name in as_list(item)]
        filters = Filters.read(catalogue, only, exclude, where).for_anonymous()
        for note in filters.notes:
            warn(note)
        parts = recommend.similar_in_parts(
            self.ranker, catalogue, items, n, filters.allowed, progress
        )
        if output is not None:
            return _write(map(self._checked, parts), output, inputs=[only, exclude])
        return self._converted(pl.concat(parts))

    def explain(
        self,
        user: Any = None,
        item: Any = None,
        n: int = 3,
        *,
        history: Source = None,
        events: Source = None,
        at: Moment = "now",
        **reading: Unpack[ReadOptions],
    ) -> Frame:
        """Name the `n` ratings or events of a user that do most to put `item` on their list.

        The item is an id or a title. The other arguments are as for `recommend`.

        Returns:
            `rank, item, rating, effect`, and `title` where known. `effect` is the share of the
            ranker's score for `item` that rests on this one.
        """
        trained = self.trained
        options, target = ListOptions.of(trained.interactions, n, at), trained.catalogue.one(item)
        history, events = with_options(reading, history, events)
        ids, live = self._users(user, history, events, all=False)
        if len(ids) != 1:
            raise StarcastError("Name one user, or give one person's history.")
        query = options.timed(trained.query(ids, live, options.now))
        return self._converted(recommend.explain(trained, self.ranker, query, [target], n)[0])

    def item_vectors(self, items: Any = None) -> Frame:
        """`item, vector`, for these ids or titles or for all. Similar items have a high cosine."""
        catalogue = self.trained.catalogue
        numbers = np.arange(len(catalogue.ids))
        if items is not None:
            numbers = np.array([catalogue.one(name) for name in as_list(items)], int)
        labels, vectors = catalogue.ids.labels(), self.ranker.embeddings(len(catalogue.ids)).vectors
        return self._converted(pl.DataFrame({"item": labels[numbers], "vector": vectors[numbers]}))

    def user_vectors(
        self, users: Any = None, *, history: Source = None, events: Source = None
    ) -> Frame:
        """`user, vector`, for these ids, the history's or all. It points at the user's items."""
        names_nobody = users is None and history is None and events is None
        ids, live = self._users(users, history, events, all=names_nobody)
        query = self.trained.query(ids, live, time.time())
        recommend.check_known(self.trained, query)
        embeddings = self.ranker.embeddings(query.history.n_items)
        table = pl.DataFrame({"user": ids, "vector": embeddings.user_vectors(query.history)})
        return self._converted(table, () if users is None else ("user",))

    @property
    def anonymous(self) -> pl.Series:
        """The user of a history that names none, whom the model must not know."""
        name = ANONYMOUS
        while self.trained.interactions.all_users.numbers(pl.Series([name]))[0] != UNKNOWN:
            name += "*"
        return pl.Series([name])

    def _users(
        self, user: Any, history: Source, events: Source, all: bool
    ) -> tuple[pl.Series, Interactions | None]:
        """The users who are asked about, and any interactions that come with the query."""
        everyone = self.trained.interactions.all_users
        ids = None if user is None else distinct_ids(user, "user")
        if ids is not None and ids.is_empty():
            raise StarcastError("user must be an id, or one or more ids.")
        named, live = [everyone.labels()] if all else [], None
        if history is not None or events is not None:
            given = self._read_history(history, events, self.anonymous if ids is None else ids)
            named, live = [*named, given.users], given.interactions
        return united(named) if ids is None else ids, live

    def _read_history(self, history: Source, events: Source, asked: pl.Series) -> History:
        trained = self.trained
        given = read_history(history, events, trained.catalogue, trained.interactions, asked)
        for note in given.notes:
            warn(note)
        return given

    def _warn_of_unknown_ids(self, bases: pl.Series) -> None:
        """Pairs that hold only unknown ids are likely to have them in another form."""
        for role, ids in (("user", self.trained.users), ("item", self.trained.items)):
            if len(bases) > 1 and bases.is_in([f"unknown-{role}", "unknown-both"]).all():
                warn(
                    f"The model knows none of the pairs' {role}s, so every prediction is a "
                    f"fallback. Its ids are such as {quote(ids.text[0])}."
                )

    def _checked(self, answer: pl.DataFrame) -> pl.DataFrame:
        if self._mapped:
            self._mapped.check_unchanged()
        return answer

    def _converted(
        self,
        table: pl.DataFrame,
        as_given: tuple[str, ...] = (),
        like: Source = None,
        same_rows: bool = False,
    ) -> Any:
        """As the caller's kind of table. The ids in the columns `as_given` are the caller's own."""
        table = self._checked(table)
        if not self._gives_pandas:
            return frames.like(like, table, same_rows=same_rows)
        users, items = self.trained.users, self.trained.catalogue.ids
        columns = {"user": users, "item": items, "source": items}
        own_ids = {name: ids for name, ids in columns.items() if name not in as_given}
        table = frames.with_integer_ids(table, own_ids)
        return frames.to_pandas(table, like if same_rows else None)


def _write(parts: Iterator[pl.DataFrame], output: Output, inputs: list[Source]) -> Any:
    if callable(output):
        output(parts)
    else:
        check_output(as_path(output), inputs)
        write_table(parts, as_path(output))
