"""Progress on standard error: bars in a terminal, and a few lines in a log."""

import sys
from typing import Self

lazy from rich import progress as rich
lazy from rich.console import Console
lazy from rich.progress import TaskID
lazy from rich.table import Column

from starcast.cli.notes import escape_controls, note
lazy from starcast.training.run import Progress

BAR_WIDTH = 20


class ProgressDisplay:
    """A context manager whose `on_...` methods are the library's `progress` callbacks.

    Args:
        waiting: The label of a bar to show until the first report.
        beside_output: Results are printed meanwhile, which a bar in the same terminal would mix up.
    """

    def __init__(self, waiting: str = "", *, beside_output: bool = False) -> None:
        console = Console(stderr=True)
        self._has_bars = console.is_terminal and not (beside_output and sys.stdout.isatty())
        self._labels = Column(max_width=console.width, no_wrap=True)
        self._bars = rich.Progress(
            rich.TextColumn("{task.description}", markup=False, table_column=self._labels),
            rich.BarColumn(bar_width=BAR_WIDTH),
            rich.TextColumn("{task.fields[status]}"),
            rich.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
            console=console,
            redirect_stdout=False,
            refresh_per_second=4,
            speed_estimate_period=3600,
        )
        self._tasks: dict[str, TaskID] = {}
        self._logged_steps: set[int] = set()
        self._waiting = waiting

    def __enter__(self) -> Self:
        if self._has_bars and self._waiting:
            self._draw(self._waiting, 0, None, "")
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars.live.is_started:
            self._bars.stop()

    def on_epoch(self, name: str, state: Progress) -> None:
        """Training: a bar for each model or part of one. A log gets some of the epochs."""
        label = f"{name}, {state.part}" if state.part else name
        status = f"epoch {state.epoch}/{state.epochs}"
        if state.validation_rmse is not None:
            status += f", validation RMSE {state.validation_rmse:.4f}"
        log_every = min(max(state.epochs // 4, 5), 40)
        if self._has_bars:
            if label in self._tasks and self._bars.tasks[self._tasks[label]].finished:
                del self._tasks[label]  # the same model is trained again, on a bar of its own
            self._draw(label, state.epoch, state.epochs, status, key=label)
        elif state.epoch == state.epochs or (state.epoch and state.epoch % log_every == 0):
            note(f"{label}: {status}")

    def on_trial(self, label: str, done: int, total: int) -> None:
        """A study: a log gets every trial."""
        if self._has_bars:
            self._draw(label, done, total, f"{done}/{total}")
        else:
            note(f"[{done}/{total}] {label}")

    def on_share(self, label: str, share: float) -> None:
        """A budget of time or trials: a log gets every twentieth."""
        if self._has_bars:
            self._draw(label, share, 1, f"{share:.0%}")
        else:
            self._log_once(int(20 * share), f"{share:.0%}: {label}")

    def on_count(self, noun: str, done: int, total: int) -> None:
        """Work in chunks: a log gets every tenth. Work that one chunk finishes shows nothing."""
        tenth = 10 * done // max(total, 1)
        if self._has_bars and (done < total or self._tasks):
            self._draw(noun, done, total, f"{done:,}/{total:,}")
        elif 0 < tenth < 10:
            self._log_once(tenth, f"{done:,} of {total:,} {noun}")

    def _draw(self, label: str, done: float, total: int | None, status: str, key: str = "") -> None:
        """Update the bar that `key` names, or add it. Labels are cut to leave room for the rest."""
        room = max(self._bars.console.width - len(status) - BAR_WIDTH, 10)
        self._labels.max_width = min(room, self._labels.max_width or room)
        label = escape_controls(label)
        if key not in self._tasks:
            self._tasks[key] = self._bars.add_task(label, total=total, status=status)
        self._bars.update(
            self._tasks[key], description=label, completed=done, total=total, status=status
        )
        self._bars.start()

    def _log_once(self, step: int, line: str) -> None:
        if step not in self._logged_steps:
            self._logged_steps.add(step)
            note(line)
