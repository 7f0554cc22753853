"""Connecting the workers. It comes before reading, so that one's failure there ends the others."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from starcast.errors import StarcastError
from starcast.training.run import Device
from starcast.training.team import Team, neighbours, talking


def joining(team: Team, device: Device) -> AbstractContextManager[None]:
    """Workers can talk within this. A process group that is already open serves, and stays."""
    return _connected(team, device) if team.size > 1 else nullcontext()


@contextmanager
def _connected(team: Team, device: Device) -> Iterator[None]:
    import torch

    from starcast.training.device import device_for

    if torch.distributed.is_initialized():
        yield
        return
    if on_gpus := device_for(device).type == "cuda":
        if neighbours(team) > (gpus := torch.cuda.device_count()):
            raise StarcastError(
                f"Each worker needs a GPU of its own, and this machine has {gpus}. Start no more "
                "workers than that, or use the device 'cpu'."
            )
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    with talking() as distributed:
        distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpus else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()
