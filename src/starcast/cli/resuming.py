"""What `train` says and does about its checkpoints, and about being one worker of several."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

from starcast.cli.messages import note
from starcast.training import checkpoint
from starcast.training.team import Team


@contextmanager
def checkpoints(output: Path, resume: bool, team: Team) -> Iterator[Path]:
    """The folder beside the output, which goes once the model is saved. Only the leader talks."""
    folder = Path(f"{output}.checkpoint")
    if not team.leads:
        with Path(os.devnull).open("w") as nowhere, redirect_stderr(nowhere):
            yield folder
        return
    if resume:
        found = checkpoint.holds_a_run(folder)
        note(
            f"Found {folder} to resume from." if found else f"No {folder} yet, so starting afresh."
        )
    elif checkpoint.holds_a_run(folder):
        note(
            f"{folder} holds an unfinished run, which this replaces. To keep it, stop and --resume."
        )
    try:
        yield folder
    except KeyboardInterrupt:
        if checkpoint.holds_a_run(folder):
            note(f"The same command with --resume goes on from {folder}.")
        raise
    checkpoint.clear(folder)
