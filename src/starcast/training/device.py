"""The device and threads of one run, and conversions between arrays and tensors."""

import ctypes
import functools
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from starcast.data.arrays import Floats, Indices
from starcast.errors import StarcastError, option
from starcast.resources import allowed_cpus, max_threads
from starcast.training.run import Device, Run

LOAD_INTERVAL = 0.1  # seconds between looks at the machine's load
LOAD_SLACK = 0.25  # of a core, which other programs may take without harm

_thread_pools = functools.cache(ThreadpoolController)
_monitor_lock = threading.Lock()


def to_tensor(values: Floats | Indices, device: torch.device) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float32, device=device)


def to_array(values: Tensor) -> Floats:
    return values.detach().cpu().numpy()


def pick(values: Tensor, indices: Indices, dim: int = -1) -> Tensor:
    return values.index_select(dim, torch.as_tensor(indices, device=values.device))


def device_for(device: Device) -> torch.device:
    use_cuda = device != "cpu" and torch.cuda.is_available()
    if device == "cuda" and not use_cuda:
        remedy = f"Use {option('device', 'cpu')}, or install PyTorch's CUDA build."
        raise StarcastError(f"PyTorch finds no CUDA device. {remedy}")
    return torch.device("cuda" if use_cuda else "cpu")


@functools.cache
def fast_float(device: torch.device) -> torch.dtype:
    """bfloat16, where the hardware multiplies it. Elsewhere it would be slower than float32."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if is_native else torch.float32


@contextmanager
def hardware(run: Run) -> Iterator[torch.device]:
    """Set the threads up for training, and give the device to train on."""
    device = device_for(run.device)
    with (
        _torch_threads(run.threads),
        torch.enable_grad(),
        # NumPy's BLAS has threads of its own, which would spin against those of the kernels.
        _thread_pools().limit(limits=1, user_api="blas"),
        _spin_only_on_free_cores(torch.get_num_threads()),
        gpu_memory_guard(),
    ):
        yield device


@contextmanager
def gpu_memory_guard() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        remedy = f"Use {option('device', 'cpu')}, or a smaller model or batch_size."
        raise StarcastError(f"The GPU is out of memory. {remedy}") from None


@contextmanager
def _torch_threads(wanted: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(min(wanted or before, max_threads()))
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _spin_only_on_free_cores(threads: int) -> Iterator[None]:
    """Let OpenMP's threads spin-wait for work only while no other program needs the cores.

    Spinning makes a lone training a fifth quicker. On shared cores it keeps the thread that the
    others wait for from running, and training takes 30 times as long.

    GNU OpenMP reads its wait policy once, as it loads. But it all but stops spinning whenever it
    has more threads than there are CPUs (see GOMP_SPINCOUNT in its manual), so a team of idle
    threads serves as a switch. It changes no result. Other OpenMP libraries are left as they are.
    """
    libraries = [pool.dynlib for pool in _thread_pools().select(prefix="libgomp").lib_controllers]
    if threads == 1 or not libraries or not _monitor_lock.acquire(blocking=False):
        yield
        return
    done = threading.Event()
    try:
        threading.Thread(target=_monitor, args=(threads, libraries, done), daemon=True).start()
        yield
    finally:
        done.set()
        _monitor_lock.release()


def _monitor(threads: int, libraries: list[ctypes.CDLL], done: threading.Event) -> None:
    """Until `done`, keep an idle team alive at first, and whenever the cores are shared."""
    while not done.is_set():
        dismissed = threading.Event()
        threading.Thread(target=_idle_team, args=(libraries, dismissed), daemon=True).start()
        try:
            while not done.is_set() and _free_cores(done) < threads - LOAD_SLACK:
                pass
        finally:
            dismissed.set()
        while not done.is_set() and _free_cores(done) >= threads - LOAD_SLACK:
            pass


def _idle_team(libraries: list[ctypes.CDLL], dismissed: threading.Event) -> None:
    """A team sleeps after its parallel region, for as long as the thread that started it lives."""
    no_work = ctypes.CDLL(None).sched_yield
    for library in libraries:
        library.GOMP_parallel(no_work, None, len(allowed_cpus()) + 1, 0)
    dismissed.wait()


def _free_cores(done: threading.Event) -> float:
    """Wait for an interval, and count the cores that were idle or working for this process."""

    def free_seconds() -> float:
        allowed = allowed_cpus()
        cpus = [cpu for n, cpu in enumerate(psutil.cpu_times(percpu=True)) if n in allowed]
        return sum(cpu.idle + cpu.iowait for cpu in cpus) + time.process_time()

    before = free_seconds()
    started = time.perf_counter()
    done.wait(LOAD_INTERVAL)
    return (free_seconds() - before) / (time.perf_counter() - started)
