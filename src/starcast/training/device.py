"""The device and threads of one run, and the way there and back for arrays."""

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from starcast.data.arrays import Arrays, Floats, Indices
from starcast.errors import StarcastError
from starcast.resources import max_threads
from starcast.training.run import Device, Run
from starcast.training.spinning import spinning_only_on_free_cores

FEW = 20_000


def device_for(wish: Device) -> torch.device:
    use_cuda = wish != "cpu" and torch.cuda.is_available()
    if wish == "cuda" and not use_cuda:
        raise StarcastError(
            "PyTorch finds no CUDA device. Use the device 'cpu', or install PyTorch's CUDA build."
        )
    return torch.device("cuda" if use_cuda else "cpu")


@contextmanager
def hardware(run: Run) -> Iterator[torch.device]:
    """The device to train on. The caller's thread count comes back afterwards."""
    device, before = device_for(run.device), torch.get_num_threads()
    n_threads = min(run.threads or before, max_threads())
    torch.set_num_threads(n_threads)
    try:
        with (
            torch.enable_grad(),
            _pools().limit(limits=1, user_api="blas"),
            spinning_only_on_free_cores(n_threads, _pools()),
            within_the_gpu(),
        ):
            yield device
    finally:
        torch.set_num_threads(before)


@contextmanager
def within_the_gpu() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise StarcastError(
            "The GPU is out of memory. Use the device 'cpu', or a smaller model or batch_size."
        ) from None


@contextmanager
def threads_for(n_ratings: int) -> Iterator[None]:
    """For answering. A few ratings are done before another thread could wake."""
    before = torch.get_num_threads()
    torch.set_num_threads(min(before, max_threads()) if n_ratings > FEW else 1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@functools.cache
def _pools() -> ThreadpoolController:
    """NumPy's BLAS has threads of its own, which would spin against those of the kernels."""
    return ThreadpoolController()


def to_tensor(values: Floats | Indices, device: torch.device) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float32, device=device)


def to_array(values: Tensor) -> Floats:
    return values.detach().cpu().numpy()


def copies(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.detach().to("cpu", copy=True).numpy() for name, tensor in tensors.items()}


def pick(values: Tensor, places: Indices, dim: int = -1) -> Tensor:
    return values.index_select(dim, torch.as_tensor(places, device=values.device))
