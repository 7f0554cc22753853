"""Progress bars on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as rich
from rich.console import Console
from rich.table import Column

from starcast.cli.messages import inert, note
from starcast.training.run import Progress


@contextmanager
def bars() -> Iterator[Callable[[str, Progress], None]]:
    """A callback that keeps a bar for each label. A log gets a line for some of the epochs."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _log
        return
    display = _display(console)
    tasks: dict[str, rich.TaskID] = {}

    def update(label: str, state: Progress) -> None:
        label = _label(label, state)
        if label not in tasks or display.tasks[tasks[label]].finished:
            tasks[label] = display.add_task(label, status="")
        display.update(
            tasks[label], completed=state.epoch, total=state.epochs, status=_status(state)
        )

    with display:
        yield update


@contextmanager
def trials() -> Iterator[Callable[[str, int, int], None]]:
    """A callback that keeps one bar for a whole study. A log gets a line for each trial."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda label, done, total: note(f"[{done}/{total}] {label}")
        return
    with _display(console, status_width=10) as display:
        task = display.add_task("Reading", total=None, status="")
        yield lambda label, done, total: display.update(
            task, description=inert(label), completed=done, total=total, status=f"{done}/{total}"
        )


@contextmanager
def budget() -> Iterator[Callable[[str, float], None]]:
    """A callback for a status and the share that is spent. A log gets a line for each twentieth."""
    console, logged = Console(stderr=True), set[int]()
    if not console.is_terminal:

        def log(status: str, share: float) -> None:
            if (twentieth := int(20 * share)) not in logged:
                logged.add(twentieth)
                note(f"{share:.0%}: {status}")

        yield log
        return
    with _display(console, status_width=5) as display:
        task = display.add_task("Starting", total=1, status="")
        yield lambda status, share: display.update(
            task, description=status, completed=share, status=f"{share:.0%}"
        )


@contextmanager
def counter(noun: str, beside_output: bool) -> Iterator[Callable[[int, int], None]]:
    """A callback for work in parts. Work that one part finishes shows nothing."""
    console, tenths = Console(stderr=True), {0, 10}
    if not console.is_terminal or (beside_output and sys.stdout.isatty()):

        def log(done: int, total: int) -> None:
            if (tenth := 10 * done // max(total, 1)) not in tenths:
                tenths.add(tenth)
                note(f"{done:,} of {total:,} {noun}")

        yield log
        return
    display = _display(console, status_width=20)
    task = display.add_task(noun, total=None, status="")

    def update(done: int, total: int) -> None:
        display.update(task, completed=done, total=total, status=f"{done:,}/{total:,}")
        if done < total:
            display.start()

    try:
        yield update
    finally:
        if display.live.is_started:
            display.stop()


def _display(console: Console, status_width: int = 35) -> rich.Progress:
    labels = Column(max_width=max(console.width - status_width - 20, 10), no_wrap=True)
    return rich.Progress(
        rich.TextColumn("{task.description}", markup=False, table_column=labels),
        rich.BarColumn(bar_width=20),
        rich.TextColumn("{task.fields[status]}"),
        rich.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        console=console,
        redirect_stdout=False,
        refresh_per_second=4,
        speed_estimate_period=3600,
    )


def _log(label: str, state: Progress) -> None:
    if state.epoch == state.epochs or (
        state.epoch and state.epoch % min(max(state.epochs // 4, 5), 40) == 0
    ):
        note(f"{_label(label, state)}: {_status(state)}")


def _label(label: str, state: Progress) -> str:
    return f"{label}, {state.part}" if state.part else label


def _status(state: Progress) -> str:
    error = (
        "" if state.validation_rmse is None else f", validation RMSE {state.validation_rmse:.4f}"
    )
    return f"epoch {state.epoch}/{state.epochs}{error}"
