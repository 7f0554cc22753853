"""Checkpoints, from which a stopped run resumes to the result that it would have had.

Their folder holds a description of the job, and a file for each model: its training state, or its
result. All else is made again from the ratings and the seed. Only the leader touches the
folder. A file holds all the workers' shards as one, so any number of workers can resume from it.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, Self

from starcast.data.arrays import Arrays
from starcast.data.layouts import Layouts
from starcast.data.workers import ProcessGroup, WorkerLost
from starcast.errors import StarcastError, option, warn
from starcast.io import shards
from starcast.io.files import FilePath, as_path, atomic_write, make_folder, remove_stale_temp_dirs

JOB, STATE = "starcast-job.json", ".starcast-state"
MIN_INTERVAL = 60.0  # seconds between checkpoints, by default
MIN_TRAIN_TO_SAVE = 20  # and by default, at least so many times as long as the last took to save

Job = dict[str, Any]  # all that the result depends on, under names that users know
type State = Callable[[], tuple[Arrays, Layouts]]


@dataclass
class Folder:
    path: Path
    resume: bool
    group: ProcessGroup
    every: float | None = None  # seconds
    job: Job = field(default_factory=dict)
    is_ours: bool = False  # it holds this job, and nothing of another
    due: float = 0.0  # the time of the next checkpoint

    def begin(self, job: Job) -> None:
        """Start the clock, and check that a run to be resumed is of the same job."""
        self.job = job
        self._schedule_next(0)
        self.is_ours = self.group.broadcast(self.group.is_leader and self._holds(job))

    def _holds(self, job: Job) -> bool:
        if self.path.exists() and not self.path.is_dir():
            raise StarcastError(f"{self.path} is a file, where the checkpoints' folder should be.")
        if self.resume and holds_a_run(self.path):
            try:
                earlier = json.loads((self.path / JOB).read_bytes())
                changed = [name for name, value in job.items() if earlier[name] != value]
            except ValueError, KeyError, TypeError:
                raise self._damaged() from None
            if changed:
                raise StarcastError(
                    f"The run in {self.path} differs from this one in its {' and '.join(changed)}: "
                    f"it was of {earlier['settings']}, at seed {earlier['seed']}. "
                    f"Give the same again, or leave out {option('resume', True)} to start afresh."
                )
            return True
        return False

    def is_due(self) -> bool:
        return self.group.broadcast(time.monotonic() >= self.due)

    def read(self, part: str, n_users: int) -> Arrays:
        file = self.path / (part + STATE)
        if not self.group.broadcast(self.is_ours and file.exists()):
            return {}
        try:
            return shards.load(file, n_users, self.group)
        except WorkerLost:
            raise
        except StarcastError:
            raise self._damaged() from None

    def write(self, part: str, state: State) -> None:
        """A full disk costs the checkpoint, and not the run."""
        started = time.monotonic()
        with _as_warning():
            if self.group.is_leader and not self.is_ours:
                clear(self.path)
                make_folder(self.path)
                with atomic_write(self.path / JOB) as file:
                    file.write(json.dumps(self.job).encode())
            self.is_ours = True
        self.is_ours = self.group.broadcast(self.is_ours)
        if self.is_ours:
            with _as_warning():
                shards.save_with_layouts(self.path / (part + STATE), *state(), self.group)
        self._schedule_next(time.monotonic() - started)

    def _schedule_next(self, saving_time: float) -> None:
        default = max(MIN_INTERVAL, MIN_TRAIN_TO_SAVE * saving_time)
        self.due = time.monotonic() + (default if self.every is None else self.every)

    def _damaged(self) -> StarcastError:
        resume = option("resume", True)
        return StarcastError(f"{self.path} is damaged. Leave out {resume} to start afresh.")


@dataclass(frozen=True)
class Checkpoint:
    """One model's file in the folder. Without a folder, it keeps nothing."""

    folder: Folder | None = None
    part: str = "model"

    @classmethod
    def of(
        cls, path: FilePath | None, resume: bool, every: float | None, group: ProcessGroup
    ) -> Self:
        if path is None and (resume or every is not None):
            raise StarcastError(f"Name the folder of the checkpoints, as {option('checkpoint')}.")
        if every is not None and not (isinstance(every, Real) and float(every) >= 0):
            raise StarcastError(f"Checkpoints are 0 or more seconds apart, not {every!r}.")
        return cls(None if path is None else Folder(as_path(path), resume, group, every))

    def load(self, n_users: int) -> Arrays:
        """What was saved last, if anything: the shard of a worker that has so many users."""
        return self.folder.read(self.part, n_users) if self.folder else {}

    def offer(self, state: State) -> None:
        """Save the state, if it is time to."""
        if self.folder and self.folder.is_due():
            self.folder.write(self.part, state)

    def finish(self, result: State) -> None:
        """Save the result, if the run is long enough to save anything."""
        if self.folder and (self.folder.is_ours or self.folder.is_due()):
            self.folder.write(self.part, result)


@contextmanager
def _as_warning() -> Iterator[None]:
    try:
        yield
    except WorkerLost:
        raise
    except StarcastError as error:
        warn(f"{error} Training goes on without this checkpoint.")


def holds_a_run(folder: Path) -> bool:
    return (folder / JOB).is_file()


def clear(folder: Path) -> None:
    """Remove a run's files, and the folder if it holds no others."""
    if holds_a_run(folder):
        remove_stale_temp_dirs(folder)
        for file in (*folder.glob(f"*{STATE}"), folder / JOB):
            file.unlink()
        with suppress(OSError):
            folder.rmdir()
