"""The deletions that a worker has seen, so that they still hold while the database is away."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from starcast.data.interactions import Interactions
from starcast.io.store import Store, StoreError


class SeenDeletions:
    def __init__(self, store: Store) -> None:
        self._store, self._refreshing = store, threading.Lock()
        self._deletions, self._revision = store.deletions(since=-1)

    def refresh(self) -> None:
        with suppress(StoreError), self._refreshing:
            newer, self._revision = self._store.deletions(self._revision)
            self._deletions = self._deletions.merged(newer)

    def as_log(self, users: Sequence[str]) -> Interactions:
        """In place of what the database holds of these users."""
        deletions = self._deletions.of_users(users)
        return replace(Interactions.from_rows([]), deletions=deletions, is_live=True)
