"""Checkpoints, from which a stopped run resumes to the result that it would have had.

Their folder holds a description of the job, and a file for each model: its training state, or its
result. All else is made again from the ratings and the seed. Only rank 0 touches the folder.
"""

import json
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, Self

from starcast.data.arrays import Arrays
from starcast.errors import StarcastError, StarcastWarning, option
from starcast.io import tensors
from starcast.io.files import FilePath, as_path, atomic_write, make_folder, remove_stale_temp_dirs
from starcast.training.distributed import ProcessGroup

JOB, STATE = "starcast-job.json", ".starcast-state"
MIN_INTERVAL = 60.0  # seconds between checkpoints, by default
MIN_TRAIN_TO_SAVE = 20  # and by default, at least so many times as long as the last took to save

Job = dict[str, Any]  # all that the result depends on, under names that users know


@dataclass
class Folder:
    path: Path
    resume: bool
    every: float | None = None  # seconds
    job: Job = field(default_factory=dict)
    is_ours: bool = False  # it holds this job, and nothing of another
    due: float = 0.0  # the time of the next checkpoint

    def begin(self, job: Job) -> None:
        """Start the clock, and check that a run to be resumed is of the same job."""
        self.job = job
        self._schedule_next(0)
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
            self.is_ours = True

    def read(self, part: str) -> Arrays:
        file = self.path / (part + STATE)
        try:
            return tensors.load(file)[1] if self.is_ours and file.exists() else {}
        except StarcastError:
            raise self._damaged() from None

    def write(self, part: str, state: Callable[[], Arrays]) -> None:
        """A full disk costs the checkpoint, and not the run."""
        started = time.monotonic()
        try:
            if not self.is_ours:
                clear(self.path)
                make_folder(self.path)
                with atomic_write(self.path / JOB) as file:
                    file.write(json.dumps(self.job).encode())
                self.is_ours = True
            tensors.save(self.path / (part + STATE), {}, state())
        except StarcastError as error:
            message = f"{error} Training goes on without this checkpoint."
            warnings.warn(message, StarcastWarning, stacklevel=2)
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
        if path is None or not group.is_leader:
            return cls()
        return cls(Folder(as_path(path), resume, every))

    def load(self, group: ProcessGroup) -> Arrays:
        """What was saved last, if anything."""
        return group.broadcast(self.folder.read(self.part) if self.folder else {})

    def offer(self, state: Callable[[], Arrays]) -> None:
        """Save the state, if it is time to."""
        if self.folder and time.monotonic() >= self.folder.due:
            self.folder.write(self.part, state)

    def finish(self, result: Callable[[], Arrays]) -> None:
        """Save the result, if the run is long enough to save anything."""
        if self.folder and (self.folder.is_ours or time.monotonic() >= self.folder.due):
            self.folder.write(self.part, result)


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
