"""Data-parallel training under `torchrun`. Each worker holds all the ratings, and works on a share.

PyTorch loads only if there are several workers.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
lazy import torch
lazy import torch.distributed
lazy from torch import Tensor

from starcast.data.arrays import Floats, Indices
from starcast.errors import StarcastError, option


@dataclass(frozen=True)
class ProcessGroup:
    """The workers, and their collective operations, which do nothing when there is only one."""

    rank: int = 0
    size: int = 1  # the world size

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def all_reduce(self, part: Tensor) -> Tensor:
        """The sum of every worker's part, which it may overwrite."""
        if self.size > 1:
            part = part.contiguous()
            with _distributed() as distributed:
                distributed.all_reduce(part)
        return part

    def all_gather(self, own: Floats, bounds: Indices) -> Floats:
        """All the rows, of which each worker has those from `bounds[rank]` on."""
        if self.size == 1:
            return own
        whole = np.empty((bounds[-1], *own.shape[1:]), own.dtype)
        whole[bounds[self.rank] : bounds[self.rank + 1]] = own
        with _distributed() as distributed:
            for rank, (start, end) in enumerate(pairwise(bounds)):
                distributed.broadcast(torch.from_numpy(whole[start:end]), rank)
        return whole

    def all_gather_object[T](self, own: T) -> list[T]:
        gathered = [own] * self.size
        if self.size > 1:
            with _distributed() as distributed:
                distributed.all_gather_object(gathered, own)
        return gathered

    def broadcast[T](self, own: T) -> T:
        """The leader's object."""
        objects = [own]
        if self.size > 1:
            with _distributed() as distributed:
                distributed.broadcast_object_list(objects, 0)
        return objects[0]

    def worker_rng(self, shared: np.random.Generator) -> np.random.Generator:
        """Random numbers that differ from the other workers', while `shared` stays in step."""
        if self.size == 1:
            return shared
        return np.random.Generator(np.random.SFC64([int(shared.integers(2**63)), self.rank]))


SINGLE_PROCESS = ProcessGroup()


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
    if group.size == 1:
        yield
        return
    if torch.distributed.is_initialized():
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
    with _distributed() as distributed:
        distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpus else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


@contextmanager
def _distributed() -> Iterator[Any]:
    """`torch.distributed`, with a lost connection reported as a `StarcastError`."""
    try:
        yield torch.distributed
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        cause = re.sub(r"^\[.*?\] ", "", str(error)).split(". ")[0]
        raise StarcastError(
            f"Another worker has stopped, or cannot be reached ({cause}). Start them all again, "
            f"with {option('resume', True)}."
        ) from error
