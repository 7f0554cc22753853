"""The `starcast` command: parse, call the library, print."""

import atexit
import gc
import io
import sys
import warnings

from starcast.cli.interrupts import orderly_interrupts

INTERRUPTED = 130


def main() -> None:
    # Importing PyTorch makes so many objects that collecting them takes a tenth of a short run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a title may be beyond the terminal's encoding
    try:
        with orderly_interrupts():
            _run()
    except KeyboardInterrupt:
        print("Stopped. No file was left half written.", file=sys.stderr)
        sys.exit(INTERRUPTED)


def _run() -> None:
    from starcast.cli.commands import app
    from starcast.cli.messages import note
    from starcast.errors import StarcastError, StarcastWarning, options_as_flags

    try:
        with warnings.catch_warnings(), options_as_flags():
            warnings.simplefilter("always", StarcastWarning)
            warnings.showwarning = lambda message, *_, **__: note(str(message))
            app(prog_name="starcast")
    except (StarcastError, OSError) as error:
        note(f"Error: {error}")
        sys.exit(1)
    except MemoryError:
        note("Error: out of memory. Use fewer ratings, or a smaller model.")
        sys.exit(1)
    except SystemExit as leaving:
        if leaving.code == INTERRUPTED:  # as Typer reports Ctrl-C
            raise KeyboardInterrupt from None
        raise
