"""Which libraries with threads were loaded before this process was forked."""

import os
import sys

inherited: set[str] = set()


def _note_inherited() -> None:
    inherited.update(name for name in ("polars", "torch") if name in sys.modules)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_inherited)
