"""The time and peak memory of a command, in a process of its own."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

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
    """The memory is the highest peak of it and its children.

    The kernel's own high-water mark is read, since a child's usage starts at its parent's.
    """
    peak, started = 0, time.perf_counter()
    with TemporaryFile("w+") as output, subprocess.Popen(map(str, command), stdout=output) as child:
        for tick in takewhile(lambda _: child.poll() is None, count()):
            with suppress(OSError, IndexError, psutil.Error):
                if tick % 50 == 0:  # finding them is slow
                    family = [child, *psutil.Process(child.pid).children()]
                for process in family:
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peak = max(peak, int(status.split("VmHWM:")[1].split()[0]))
            time.sleep(0.02)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, child.args)
        output.seek(0)
        return Cost(time.perf_counter() - started, peak * 1024 / 1e9, output.read())
