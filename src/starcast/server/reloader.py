"""Keeps the service current: with the model's file, and with the database's items."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from starcast.io.mapping import version_of
from starcast.io.store import Store, StoreError
from starcast.resources import release_memory
from starcast.server.deletions import SeenDeletions
from starcast.server.metrics import Metrics
from starcast.server.service import Service
from starcast.server.tracking import Tracker

POLL_INTERVAL = 0.25  # seconds

log = logging.getLogger("uvicorn.error")


class Reloader:
    _service: Service

    def __init__(
        self, path: Path, store: Store, tracker: Tracker, metrics: Metrics, shared: Path | None
    ) -> None:
        """`shared` is the folder of several workers."""
        self._shared = shared
        self.path, self.store, self.tracker, self.metrics = path, store, tracker, metrics
        self.deletions = SeenDeletions(store)
        self._stopping, self._replacing = threading.Event(), threading.Lock()
        self._tried = self._seen = version_of(self.path)
        self._load()
        self._threads = [
            threading.Thread(target=self._repeat, args=[job], daemon=True)
            for job in (self._watch_the_file, self._tend_the_store)
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        self.tracker.flush()

    @property
    def service(self) -> Service:
        """With every item that has been put, or while the database is away, those last seen."""
        with suppress(StoreError):
            if self.store.items_revision() != self._service.items_revision:
                with self._replacing:
                    self._service = self._service.with_stored_items()
        return self._service

    def _load(self) -> None:
        service = Service(self.path, self.store, self.deletions, self._shared).with_stored_items()
        service.warm_up()
        with self._replacing:
            self._service = service
        release_memory()
        self.metrics.loads.labels("live").inc()
        self.metrics.written.set(self._tried[0] / 1e9)

    def _repeat(self, job: Callable[[], None]) -> None:
        while not self._stopping.wait(POLL_INTERVAL):
            job()

    def _tend_the_store(self) -> None:
        self.deletions.refresh()
        self.tracker.flush()
        self.store.maintain()

    def _watch_the_file(self) -> None:
        before, self._seen = self._seen, version_of(self.path)
        if self._seen != before or self._seen == self._tried:  # still being written, or not new
            return
        try:
            self.store.items_revision()
            self._tried = self._seen
            self._load()
            log.warning("The new %s is live.", self.path.name)
        except StoreError:  # without the database it would list withdrawn items, so it waits
            self._tried = (-1,)
        except Exception as error:
            self.metrics.loads.labels("refused").inc()
            log.error("The old model goes on serving. %s", error)
