"""The workers that `torchrun` has started. Each holds all the ratings, and works on a share.

PyTorch loads only if there are several.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from starcast.data.arrays import Floats, Indices
from starcast.errors import StarcastError

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    place: int = 0  # of this worker; the first one leads
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.place == 0

    def total(self, part: "Tensor") -> "Tensor":
        """The sum of every worker's part, which it may overwrite."""
        if self.size > 1:
            with talking() as distributed:
                distributed.all_reduce(part := part.contiguous())
        return part

    def joined(self, own: Floats, bounds: Indices) -> Floats:
        """All the rows, of which each worker has those from `bounds[place]` on."""
        if self.size == 1:
            return own
        import torch

        whole = np.empty((bounds[-1], *own.shape[1:]), own.dtype)
        whole[bounds[self.place] : bounds[self.place + 1]] = own
        with talking() as distributed:
            for place, (start, end) in enumerate(pairwise(bounds)):
                distributed.broadcast(torch.from_numpy(whole[start:end]), place)
        return whole

    def heard(self, own: T) -> list[T]:
        """What each worker has."""
        everyone = [own] * self.size
        if self.size > 1:
            with talking() as distributed:
                distributed.all_gather_object(everyone, own)
        return everyone

    def told(self, own: T) -> T:
        """What the leader has."""
        box = [own]
        if self.size > 1:
            with talking() as distributed:
                distributed.broadcast_object_list(box, 0)
        return box[0]

    def own(self, shared: np.random.Generator) -> np.random.Generator:
        """Random numbers that differ from the other workers', while `shared` stays in step."""
        if self.size == 1:
            return shared
        return np.random.Generator(np.random.SFC64([int(shared.integers(2**63)), self.place]))


ALONE = Team()


def launched() -> Team:
    """This process's place, by the variables that `torchrun` sets."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return ALONE
    return Team(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))


def neighbours(team: Team) -> int:
    """How many of the workers share this machine."""
    return int(os.environ["LOCAL_WORLD_SIZE"]) if team.size > 1 else 1


@contextmanager
def talking() -> Iterator[Any]:
    import torch.distributed

    try:
        yield torch.distributed
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        cause = re.sub(r"^\[.*?\] ", "", str(error)).split(". ")[0]
        raise StarcastError(
            f"Another worker has stopped, or cannot be reached ({cause}). Start them all again, "
            "with --resume."
        ) from error
