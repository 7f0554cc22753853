"""Connecting the workers under `torchrun`, and ending them all when one fails or is cut off."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta

lazy import torch
lazy import torch.distributed

from starcast.data.workers import SINGLE_PROCESS, ProcessGroup, WorkerLost, communication
from starcast.errors import StarcastError, option

HEARTBEAT_INTERVAL, HEARTBEAT_TIMEOUT = 1, 60  # seconds
GRACE_PERIOD = 5  # seconds for the main thread to fail by itself, once a heartbeat has
LONGEST_WAIT = timedelta(days=1)  # for a worker that is alive, as while it writes a large model
FINISHED = ""


def torchrun_group() -> ProcessGroup:
    """This process's group, by the variables that `torchrun` sets."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return SINGLE_PROCESS
    return ProcessGroup(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))


def local_world_size(group: ProcessGroup) -> int:
    """How many of the workers share this machine."""
    return int(os.environ["LOCAL_WORLD_SIZE"]) if group.size > 1 else 1


@contextmanager
def connected(group: ProcessGroup, device: str) -> Iterator[None]:
    """Open PyTorch's process group, unless it is open already.

    Do so before reading data, so that one worker's failure there ends the others.
    """
    if group.size == 1 or torch.distributed.is_initialized():
        yield
        return
    on_gpus = device != "cpu" and torch.cuda.is_available()
    if on_gpus:
        n_gpus = torch.cuda.device_count()
        if local_world_size(group) > n_gpus:
            raise StarcastError(
                f"Each worker needs a GPU of its own, and this machine has {n_gpus}. Start no more "
                f"workers than that, or use {option('device', 'cpu')}."
            )
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    with communication() as distributed, _as_batch_threads():
        backend = "cpu:gloo,cuda:nccl" if on_gpus else "gloo"
        distributed.init_process_group(backend, timeout=LONGEST_WAIT)
        heartbeat = Heartbeat(group)
    try:
        with heartbeat.beating():
            yield
            group.barrier()  # so that none reports success while another can still fail
    finally:
        distributed.destroy_process_group()


def overlapped[T](exchange: Callable[[T], T], parts: Iterator[T]) -> Iterator[T]:
    """`map`, with each exchange on another thread while the next part is computed.

    One runs at a time: after a failed exchange, another would wait for ever for its match.
    """
    with ThreadPoolExecutor(1) as pool:
        pending: Future[T] | None = None
        for part in parts:
            arrived = [pending.result()] if pending else []
            pending = pool.submit(exchange, part)
            yield from arrived
        if pending:
            yield pending.result()


@contextmanager
def _as_batch_threads() -> Iterator[None]:
    """Threads that start within this do not pre-empt others as they wake.

    Gloo's would take the core from the thread that they then wait for, which doubles the latency.
    """
    if sys.platform != "linux" or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield
    finally:
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


class Heartbeat:
    """A thread by which the workers tell each other that they are alive, or why they have stopped.

    A cut link closes no socket, so without it they would wait for each other.
    """

    def __init__(self, group: ProcessGroup) -> None:
        self.group = group
        timeout = timedelta(seconds=HEARTBEAT_TIMEOUT)
        self.channel = torch.distributed.new_group(backend="gloo", timeout=timeout)
        self.status: str | None = None  # FINISHED, or this worker's error
        self.lost: WorkerLost | None = None  # with the error of another
        self.has_stopped = threading.Event()

    @contextmanager
    def beating(self) -> Iterator[None]:
        thread = threading.Thread(target=self._beat, daemon=True)
        thread.start()

        def stop(status: str) -> None:
            self.status = status
            self.has_stopped.set()
            thread.join()

        try:
            yield
        except BaseException as error:
            stop(f"worker {self.group.rank}: {str(error) or type(error).__name__}")
            if self.lost and isinstance(error, WorkerLost):
                raise self.lost from None
            raise
        stop(FINISHED)

    def _beat(self) -> None:
        statuses: list[str | None] = [None] * self.group.size
        try:
            while all(status is None for status in statuses):
                self.has_stopped.wait(HEARTBEAT_INTERVAL)
                with communication() as distributed:
                    distributed.all_gather_object(statuses, self.status, self.channel)
        except WorkerLost as error:
            lost = error
        else:
            if not (cause := next(filter(None, statuses), "")):
                return
            lost = self.lost = WorkerLost(cause)
        if not self.has_stopped.wait(GRACE_PERIOD):  # nothing can wake it from a wait
            # In one write, or the lines of a machine's workers would run together.
            print(f"Error: {lost}\n", end="", file=sys.__stderr__, flush=True)
            os._exit(1)
