"""Notes on standard error: what was read, what was trained, and what an update changed."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from starcast.errors import count, quote, without_passwords
lazy from starcast.data.dataset import same_tables
lazy from starcast.data.ids import UNKNOWN, Ids
lazy from starcast.data.merge import compare
lazy from starcast.recommender.trained import Trained

# Control characters, and those that reorder text.
CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def note(text: str) -> None:
    print(escape_controls(without_passwords(text)), file=sys.stderr)


def escape_controls(text: str) -> str:
    """Spell out the characters with which the user's data could steer a terminal."""
    return CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


class NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextmanager
def noting_what_is_read() -> Iterator[None]:
    log, handler = logging.getLogger("starcast.reading"), NoteHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)


def note_training(trained: Trained, db: str | None, output: Path) -> None:
    """Say what a model was trained on, besides the ratings file, and what it did not use."""
    if db:
        total = count(trained.origin.ratings, "rating" if trained.ratings else "event")
        note(f"With the database, that makes {total}.")
    elif Path(f"{output}.db").exists():
        note(f"{output}.db was not used. Give it as --db, for its ratings and deletions to count.")
    titles = trained.catalogue.titles
    if titles is not None and titles.count():
        example = quote(titles.drop_nulls()[0])
        note(f"Titles for {titles.count():,} of {count(len(titles), 'item')}, such as {example}.")
    for side, encoder in trained.encoders.items():
        columns = ", ".join(f"{column} ({how})" for column, how in encoder.summary().items())
        note(f"Attributes of {side}: {columns}.")
    if trained.predicts_ratings and trained.ratings.times is not None and not trained.uses_times:
        note(f"{trained.model.name} does not use timestamps; blend, bayes and cf-nsvade do.")
    if trained.origin.outcome and trained.origin.outcome.best_epoch == 0:
        note(
            "Training did no better on validation ratings than where it started, so the model has "
            "learnt no tastes. The ratings may be too few, or a setting too extreme."
        )


def note_update(old: Trained, new: Trained) -> None:
    if new is old:
        note("Nothing is new, so the model stays as it was.")
        return
    before, after = old.interactions, new.interactions
    if not old.ratings and after.events is not before.events:
        n_events = len(after.events or ()) - len(before.events or ())
        note(
            f"The model has {count(abs(n_events), 'event')} {'more' if n_events >= 0 else 'fewer'}."
        )
    comparison = compare(before.ratings, after.renumbered(before.users, before.items).ratings)
    n_shared = comparison.is_shared.sum()
    n_changed = n_shared - comparison.same_value.sum()
    note(
        f"Took in {count(len(after.ratings) - n_shared, 'new rating')}, "
        f"{count(_count_absent(after.users, before.users), 'new user')} and "
        f"{count(_count_absent(new.catalogue.ids, old.catalogue.ids), 'new item')}. "
        f"Changed {count(n_changed, 'rating')}, and deleted {len(before.ratings) - n_shared:,}."
    )
    if n_removed := _count_absent(before.users, after.users):
        note(f"Removed {count(n_removed, 'user')}.")
    if after.events is not before.events or not same_tables(old.dataset.tables, new.dataset.tables):
        note("The titles, attributes or events have changed.")
    if before.users.are_integers and not after.users.are_integers:
        note("A new user id is not an integer, so tables now have text in that column.")
    if before.items.are_integers and not after.items.are_integers:
        note("A new item id is not an integer, so tables now have text in that column.")
    if new.origin is not old.origin:
        note(
            "Trained afresh, for a deletion, far more ratings, a new rating value or a new kind "
            "of input."
        )


def _count_absent(ids: Ids, others: Ids) -> int:
    """How many of the ids are not among the others."""
    return int((others.numbers(ids.text) == UNKNOWN).sum())
