"""How a model is trained, as opposed to what it is: seed, hardware, checkpoints and progress."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, get_args

from starcast.data.arrays import Arrays, checksum
from starcast.data.ratings import Ratings
from starcast.errors import check_whole, unknown_name
from starcast.training.checkpoint import Checkpoint

Device = Literal["auto", "cpu", "cuda"]


def check_device(device: Device) -> None:
    if device not in get_args(Device):
        raise unknown_name("device", str(device), get_args(Device))


@dataclass(frozen=True)
class Progress:
    """The state of training after an epoch."""

    epoch: int
    epochs: int  # falls when training stops early
    best_epoch: int  # 0 while training has done no better than where it started
    validation_rmse: float | None  # the best so far; None with too few ratings to hold any out
    part: str = ""  # what is training: a blend's member or stacker, or a part of the ranker


@dataclass(frozen=True)
class Run:
    seed: int = 0
    device: Device = "auto"
    threads: int | None = None
    progress: Callable[[Progress], None] | None = None
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    wants_residuals: bool = False  # in the prediction of the validation ratings, for a blend
    saved: Arrays = field(default_factory=dict)  # a checkpoint to resume, until the loop takes it
    results: dict[tuple[Any, ...], Any] = field(default_factory=dict)  # of `once`

    def __post_init__(self) -> None:
        check_device(self.device)
        check_whole("seed", self.seed)
        if self.threads is not None:
            check_whole("threads", self.threads, least=1)

    def with_listener(self, listener: Callable[[Progress], None]) -> Self:
        def report(state: Progress) -> None:
            listener(state)
            self.report(state)

        return replace(self, progress=report)

    def report(self, state: Progress) -> None:
        if self.progress:
            self.progress(state)

    def once[T](self, summary: Callable[[Ratings], T], ratings: Ratings) -> T:
        """Such as the biases, which all of a blend's members need. They must not be changed."""
        rated = [ratings.users, ratings.items, ratings.values, ratings.n_users, ratings.n_items]
        key = summary.__qualname__, *ratings.group.gather(checksum(rated))
        if key not in self.results:
            self.results[key] = summary(ratings)
        return self.results[key]

    def of_part(self, label: str, file: str | None = None) -> Self:
        """The run of one member of a blend, or of a scorer, with a checkpoint file of its own."""
        return replace(
            self,
            progress=lambda state: self.report(replace(state, part=label)),
            checkpoint=replace(self.checkpoint, part=file or label),
        )
