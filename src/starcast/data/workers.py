"""The workers of a job under `torchrun`, and their collective operations.

Each worker holds a shard: one range of the users, numbered from 0, with all of their interactions.
Items have the same numbers everywhere. Every worker must make the same calls here, in the same
order, so none may depend on what only one of them knows.

A lone process is a group of one, whose operations give back their argument and load no PyTorch.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32, crc32_combine
lazy import polars as pl
lazy import torch
lazy import torch.distributed
lazy from torch import Tensor

from starcast.errors import StarcastError, option

SMALL_TENSOR = 2**18  # numbers


class WorkerLost(StarcastError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"Another worker has stopped, or cannot be reached ({cause.rstrip('.')}). Start them "
            f"all again, with {option('resume', True)}."
        )


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1  # the world size

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def gather[T](self, own: T) -> list[T]:
        """Every worker's object."""
        gathered = [own] * self.size
        if self.size > 1:
            with communication() as distributed:
                distributed.all_gather_object(gathered, own)
        return gathered

    def broadcast[T](self, own: T) -> T:
        """The leader's object."""
        objects = [own]
        if self.size > 1:
            with communication() as distributed:
                distributed.broadcast_object_list(objects, 0)
        return objects[0]

    def send(self, own: Any, source: int, target: int) -> Any:
        """The target gets the source's object. Any other worker keeps its own."""
        objects = [own]
        if source != target:
            with communication() as distributed:
                if self.rank == source:
                    distributed.send_object_list(objects, target, device=torch.device("cpu"))
                elif self.rank == target:
                    distributed.recv_object_list(objects, source, device=torch.device("cpu"))
        return objects[0]

    def barrier(self) -> None:
        self.sum(0)

    def sum(self, own: Any) -> Any:
        """Of a number or an array."""
        if self.size == 1:
            return own
        total = self.all_reduce(torch.from_numpy(np.array(own, order="C"))).numpy()
        return total if isinstance(own, np.ndarray) else total.item()

    def any(self, own: Any) -> bool:
        return bool(self.sum(int(bool(own))))

    def all(self, own: Any) -> bool:
        return not self.any(not own)

    def mean(self, values: NDArray[Any]) -> float:
        return float(self.sum(values.sum(dtype=np.float64)) / self.sum(values.size))

    def concatenate[Array: NDArray[Any]](self, own: Array, axis: int = 0) -> Array:
        parts: Any = self.gather(own)
        return own if self.size == 1 else np.concatenate(parts, axis)  # type: ignore[return-value]

    def concatenate_frames[Frame: (pl.DataFrame, pl.Series)](self, own: Frame) -> Frame:
        return pl.concat(self.gather(own))

    def quantile(self, values: NDArray[Any], share: float) -> float | None:
        """Exactly as NumPy's, of values that are not negative. None if there are none."""
        if not (n := self.sum(len(values))):
            return None
        if self.size == 1:
            return float(np.quantile(values.astype(float), share))
        # Such floats sort as their bits do, which are found from the highest down.
        bits = np.sort(values.astype(float) + 0.0).view(np.int64)
        below, fraction = divmod(share * (n - 1), 1)
        ranks, found = np.array([below, min(below + 1, n - 1)]), np.zeros(2, np.int64)
        for place in reversed(range(63)):
            higher = found | 1 << place
            found = np.where(self.sum(bits.searchsorted(higher)) <= ranks, higher, found)
        return float(np.quantile(found.view(float), fraction))

    def place(self, n: int) -> tuple[slice, int]:
        """Where this worker's `n` things lie among all the workers', and the number of those."""
        counts = self.gather(int(n))
        start = sum(counts[: self.rank])
        return slice(start, start + n), sum(counts)

    def own(self, numbers: NDArray[Any], n: int) -> tuple[NDArray[np.bool_], NDArray[Any]]:
        """For things that are numbered across the workers, of which this one holds `n`.

        Returns which of `numbers` are this worker's, and its own numbers for those.
        """
        place, _ = self.place(n)
        is_own = (place.start <= numbers) & (numbers < place.stop)
        return is_own, numbers[is_own] - place.start

    def share(self, n: int) -> slice:
        """This worker's even part of `n` things."""
        return slice(n * self.rank // self.size, n * (self.rank + 1) // self.size)

    def checksum(self, *arrays: NDArray[Any]) -> int:
        """CRC-32 of the concatenation of each, which is the same however they are sharded."""
        total = 0
        for array in map(np.ascontiguousarray, arrays, strict=False):
            for part, n_bytes in self.gather((crc32(array.data), array.nbytes)):
                total = crc32_combine(total, part, n_bytes)
        return total

    def worker_rng(self, shared: np.random.Generator) -> np.random.Generator:
        """Random numbers that differ from the other workers', while `shared` stays in step."""
        if self.size == 1:
            return shared
        return np.random.Generator(np.random.SFC64([int(shared.integers(2**63)), self.rank]))

    def all_reduce(self, part: Tensor) -> Tensor:
        """The sum of every worker's part, which it may overwrite."""
        if self.size > 1:
            part = part.contiguous()
            with communication() as distributed:
                distributed.all_reduce(part)
        return part

    def all_reduce_together(self, parts: list[Any]) -> None:
        """In place. The small ones go in one message, since for them its delay is the cost."""
        if self.size == 1:
            return
        small = [part for part in parts if part.numel() < SMALL_TENSOR]
        for large in (part for part in parts if part.numel() >= SMALL_TENSOR):
            large.copy_(self.all_reduce(large))
        if small:
            total = self.all_reduce(torch.cat([part.flatten() for part in small]))
            for part, summed in zip(small, total.split([x.numel() for x in small]), strict=True):
                part.copy_(summed.view(part.shape))

    def all_to_all(self, rows: Tensor) -> Tensor:
        """Workers × this one's `share` of the rows, as each of them has those."""
        shares = [ProcessGroup(rank, self.size).share(len(rows)) for rank in range(self.size)]
        sizes = [share.stop - share.start for share in shares]
        received = rows.new_empty(self.size, sizes[self.rank], *rows.shape[1:])
        with communication() as distributed:
            distributed.all_to_all_single(
                received.flatten(0, 1), rows.contiguous(), [sizes[self.rank]] * self.size, sizes
            )
        return received

    def sum_rows(self, places: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The sum of tables of which each worker has some rows: their places, and those rows."""
        counts = places.new_zeros(self.size)
        counts[self.rank] = len(places)
        counts = self.all_reduce(counts)
        own = rows.new_zeros(int(counts.max()), rows.shape[1] + 1)
        own[: len(rows)] = torch.column_stack([places.int().view(torch.float32), rows])
        gathered = own.new_empty(self.size, *own.shape)
        with communication() as distributed:
            distributed.all_gather(list(gathered), own)
        gathered = gathered[torch.arange(len(own), device=own.device) < counts[:, None]]
        distinct, numbers = gathered[:, 0].view(torch.int32).long().unique(return_inverse=True)
        sums = rows.new_zeros(len(distinct), rows.shape[1])
        return distinct, sums.index_add_(0, numbers, gathered[:, 1:].contiguous())


SINGLE_PROCESS = ProcessGroup()


def too_many_workers(group: ProcessGroup) -> StarcastError:
    return StarcastError(f"{group.size} workers cannot share so few users. Start fewer.")


@contextmanager
def communication() -> Iterator[Any]:
    """`torch.distributed`, with a lost connection reported as `WorkerLost`."""
    try:
        yield torch.distributed
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise WorkerLost(re.sub(r"^\[.*?\] ", "", str(error)).split(". ")[0]) from error
