"""The time and peak memory of a command, in a process of its own."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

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
    """The kernel's own high-water mark is read, since a child's usage starts at its parent's."""
    peak, started = 0, time.perf_counter()
    with TemporaryFile("w+") as output, subprocess.Popen(map(str, command), stdout=output) as child:
        while child.poll() is None:
            with suppress(OSError, IndexError):
                status = Path(f"/proc/{child.pid}/status").read_text()
                peak = int(status.split("VmHWM:")[1].split()[0])
            time.sleep(0.02)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, child.args)
        output.seek(0)
        return Cost(time.perf_counter() - started, peak * 1024 / 1e9, output.read())
