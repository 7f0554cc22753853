"""The time and peak memory of a command, in a process of its own."""

import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple, Self

import psutil

STARCAST = sys.executable, "-m", "starcast"
SMURFF_PYTHON = os.environ.get("SMURFF_PYTHON", sys.executable)


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    output: str

    def __str__(self) -> str:
        return f"{duration(self.seconds)}, {self.gigabytes:.3g} GB"


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def measured(*command: object) -> Cost:
    """The memory is the highest peak of it and its children."""
    (cost,) = in_turns((command, math.inf))
    return cost


def in_turns(*jobs: tuple[Sequence[object], float]) -> list[Cost]:
    """Each command runs for its seconds while the others are paused, round and round.

    Their times can then be compared, even on a machine whose speed drifts.
    """
    with ExitStack() as stack:
        running = [(stack.enter_context(Job(command)), turn) for command, turn in jobs]
        all_jobs = [job for job, _ in running]
        while running := [(job, turn) for job, turn in running if job.run_for(turn)]:
            pass
        return [job.cost() for job in all_jobs]


class Job:
    def __init__(self, command: Sequence[object]) -> None:
        self.command, self.output = list(map(str, command)), TemporaryFile("w+")  # noqa: SIM115
        self.process: psutil.Popen | None = None
        self.seconds, self.peak = 0.0, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._signal(signal.SIGKILL)
        self.output.close()

    def run_for(self, seconds: float) -> bool:
        """Whether it has more to do."""
        started = time.perf_counter()
        self.process = self.process or psutil.Popen(self.command, stdout=self.output)
        self._signal(signal.SIGCONT)
        for tick in count():
            if self.process.poll() is not None or time.perf_counter() - started > seconds:
                break
            if tick % 50 == 0:  # finding them is slow
                family = self._family()
            self.peak = max([self.peak, *map(peak_kilobytes, family)])
            time.sleep(0.02 if self.seconds < 30 else 0.1)  # looking takes time from the job
        self._signal(signal.SIGSTOP)
        self.seconds += time.perf_counter() - started
        if self.process.returncode:
            raise subprocess.CalledProcessError(self.process.returncode, self.command)
        return self.process.returncode is None

    def cost(self) -> Cost:
        self.output.seek(0)
        return Cost(self.seconds, self.peak * 1024 / 1e9, self.output.read())

    def _family(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            if self.process and self.process.returncode is None:
                return [self.process, *self.process.children()]
        return []

    def _signal(self, number: int) -> None:
        for process in self._family():
            with suppress(psutil.Error):
                process.send_signal(number)


def peak_kilobytes(process: psutil.Process) -> int:
    """The kernel's own high-water mark, since a child's usage starts at its parent's."""
    with suppress(OSError, IndexError):
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0])
    return 0
