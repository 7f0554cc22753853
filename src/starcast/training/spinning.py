"""OpenMP's threads spin while they wait for work, but only while no other program needs the cores.

Spinning makes a lone training a fifth quicker. On shared cores it keeps the thread that the others
wait for from running, and training takes 30 times as long.

GNU OpenMP reads its wait policy once, as it loads. But it all but stops spinning whenever it has
more threads than there are CPUs (see GOMP_SPINCOUNT in its manual), so a team of idle threads
serves as a switch. The switch changes no result. Other OpenMP libraries are left as they are.
"""

import ctypes
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
from threadpoolctl import ThreadpoolController

from starcast.resources import allowed_cpus

INTERVAL = 0.1  # seconds between looks at the load
SLACK = 0.25  # of a core, which other programs may take without harm

_watching = threading.Lock()


@contextmanager
def spinning_only_on_free_cores(threads: int, pools: ThreadpoolController) -> Iterator[None]:
    libraries = [pool.dynlib for pool in pools.select(prefix="libgomp").lib_controllers]
    if threads == 1 or not libraries or not _watching.acquire(blocking=False):
        yield
        return
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(threads, libraries, done), daemon=True)
    try:
        watcher.start()
        yield
    finally:
        done.set()
        _watching.release()


def _watch(threads: int, libraries: list[ctypes.CDLL], done: threading.Event) -> None:
    def wait_until(shared: bool) -> None:
        while not done.is_set() and (_free_cores(done) < threads - SLACK) != shared:
            pass

    while not done.is_set():
        with _idle_team(libraries):
            wait_until(shared=False)
        wait_until(shared=True)


def _free_cores(done: threading.Event) -> float:
    """How many cores are idle or working for this process, over the next interval."""

    def seconds() -> float:
        cpus, allowed = psutil.cpu_times(percpu=True), allowed_cpus()
        idle = sum(cpu.idle + cpu.iowait for number, cpu in enumerate(cpus) if number in allowed)
        return idle + time.process_time()

    before, started = seconds(), time.perf_counter()
    done.wait(INTERVAL)
    return (seconds() - before) / (time.perf_counter() - started)


@contextmanager
def _idle_team(libraries: list[ctypes.CDLL]) -> Iterator[None]:
    """A team sleeps after its parallel region, for as long as the thread that started it lives."""
    dismissed = threading.Event()

    def lead() -> None:
        no_work, size = ctypes.CDLL(None).sched_yield, len(allowed_cpus()) + 1
        for library in libraries:
            library.GOMP_parallel(no_work, None, size, 0)
        dismissed.wait()

    threading.Thread(target=lead, daemon=True).start()
    try:
        yield
    finally:
        dismissed.set()
