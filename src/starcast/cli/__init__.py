"""The `starcast` command: parse, call the library, print.

Each command imports the heavy libraries when it runs, so that `--help` answers at once.
"""

import atexit
import gc
import io
import sys

from starcast.cli.interrupts import INTERRUPTED, deferred_interrupts


def main() -> None:
    # Importing PyTorch makes so many objects that collecting them takes a tenth of a short run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a title may be beyond the terminal's encoding
    try:
        with deferred_interrupts():
            from starcast.cli.app import run

            run()
    except KeyboardInterrupt:
        print("Stopped. No file was left half written.", file=sys.stderr)
        sys.exit(INTERRUPTED)
