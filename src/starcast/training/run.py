"""How a model is trained, as opposed to what it is: seed, hardware and progress."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

from starcast.errors import check_whole, unknown_name

Device = Literal["auto", "cpu", "cuda"]


@dataclass(frozen=True)
class Progress:
    """The state of training after an epoch."""

    epoch: int
    epochs: int  # falls when training stops early
    best_epoch: int  # 0 while training has done no better than where it started
    validation_rmse: float | None  # the best so far; None with too few ratings to hold any out
    part: str = ""  # of a blend: the member that is training, or the combiner


@dataclass(frozen=True)
class Run:
    seed: int = 0
    device: Device = "auto"
    threads: int | None = None
    progress: Callable[[Progress], None] | None = None

    def __post_init__(self) -> None:
        if self.device not in get_args(Device):
            raise unknown_name("device", self.device, get_args(Device))
        check_whole("seed", self.seed)
        if self.threads is not None:
            check_whole("threads", self.threads, least=1)

    def also_to(self, listener: Callable[[Progress], None]) -> Self:
        def report(state: Progress) -> None:
            listener(state)
            if self.progress:
                self.progress(state)

        return replace(self, progress=report)

    def of_part(self, part: str) -> Self:
        report = self.progress
        return replace(self, progress=report and (lambda state: report(replace(state, part=part))))
