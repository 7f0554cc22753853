"""The model that is serving, and the next one when its file is replaced."""

import logging
import threading
from contextlib import suppress
from pathlib import Path

from starcast.io.store import Store
from starcast.server.metrics import Metrics
from starcast.server.served import Served

LOOK_EVERY = 0.25  # seconds
FLUSH_PATIENCE = 0.05  # seconds

log = logging.getLogger("uvicorn.error")


class Live:
    def __init__(self, path: Path, store: Store, metrics: Metrics) -> None:
        self.path, self.store, self.metrics = path, store, metrics
        self._stopping, self._tried = threading.Event(), self._stamp()
        self._load()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def close(self) -> None:
        self._stopping.set()
        self._watcher.join()

    def _load(self) -> None:
        self.served = Served(self.path, self.store).warmed()
        self.metrics.loads.labels("live").inc()
        self.metrics.written.set(self._tried[0] / 1e9)

    def _watch(self) -> None:
        last = self._tried
        while not self._stopping.wait(LOOK_EVERY):
            self.store.flush(FLUSH_PATIENCE)  # what a reader has held back, or a kill has left
            before, last = last, self._stamp()
            if last != before or last == self._tried:  # it is still being written, or not new
                continue
            self._tried = last
            try:
                self._load()
                log.warning("The new %s is live.", self.path.name)
            except Exception as error:
                self.metrics.loads.labels("refused").inc()
                log.error("The old model goes on serving. %s", error)

    def _stamp(self) -> tuple[int, ...]:
        with suppress(OSError):
            stat = self.path.stat()
            return stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size, stat.st_ino
        return (0,)
