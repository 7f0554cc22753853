"""Ctrl-C, deferred while it would be lost, or would leave a library broken."""

import _thread
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

INTERRUPTED = 130  # the exit status
RETRY_DELAY = 0.05  # seconds
# An interrupted import leaves half a module, and llvmlite may free its memory twice.
UNINTERRUPTIBLE = ("importlib._bootstrap", "llvmlite.binding")


@contextmanager
def deferred_interrupts() -> Iterator[None]:
    """Within this, Ctrl-C comes out as a KeyboardInterrupt, and as nothing else."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # a background job
        yield
        return
    was_interrupted = False
    previous_hook = sys.unraisablehook

    def interrupt(_: int, frame: FrameType | None) -> None:
        nonlocal was_interrupted
        was_interrupted = True
        if _can_interrupt(frame):
            raise KeyboardInterrupt
        _interrupt_soon()

    def retry(lost: sys.UnraisableHookArgs) -> None:
        """Interrupt again if one was lost in a callback from compiled code, such as Numba's.

        After an interrupt, objects that it left half made may fail as they are freed.
        """
        if lost.exc_type is KeyboardInterrupt:
            _interrupt_soon()
        elif not was_interrupted:
            previous_hook(lost)

    signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = retry
    try:
        yield
    except Exception:
        if was_interrupted:  # a library has turned it into an error of its own
            raise KeyboardInterrupt from None
        raise
    finally:
        if was_interrupted:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        else:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            sys.unraisablehook = previous_hook


def _can_interrupt(frame: FrameType | None) -> bool:
    while frame and not frame.f_globals.get("__name__", "").startswith(UNINTERRUPTIBLE):
        frame = frame.f_back
    return frame is None


def _interrupt_soon() -> None:
    def wait_and_interrupt() -> None:
        time.sleep(RETRY_DELAY)
        _thread.interrupt_main()

    _thread.start_new_thread(wait_and_interrupt, ())
