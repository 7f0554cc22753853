"""How a model is trained, as opposed to what it is: seed, hardware and progress."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

from starcast.errors import StarcastError, unknown_name

Device = Literal["auto", "cpu", "cuda"]


@dataclass(frozen=True)
class Progress:
    """The state of training after an epoch."""

    epoch: int
    epochs: int  # falls when training stops early
    validation_rmse: float | None  # the best so far; None with too few ratings to hold any out


@dataclass(frozen=True)
class Run:
    seed: int = 0
    device: Device = "auto"
    threads: int | None = None
    progress: Callable[[Progress], None] | None = None

    def __post_init__(self) -> None:
        if self.device not in get_args(Device):
            raise unknown_name("device", self.device, get_args(Device))
        if self.threads is not None and self.threads < 1:
            raise StarcastError(f"threads must be 1 or more, not {self.threads}.")
