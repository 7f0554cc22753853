"""The Typer application: its commands, and how their errors and warnings are reported."""

import os
import sys
import warnings
from typing import Annotated, Any
lazy from importlib.metadata import version

from typer import BadParameter, Context, Exit, Option, Typer
from typer.core import TyperCommand

from starcast.cli.data import fetch, generate, inspect, split
from starcast.cli.evaluate import evaluate, reproduce, tune
from starcast.cli.interrupts import INTERRUPTED
from starcast.cli.notes import note, noting_what_is_read
from starcast.cli.recommend import audience, explain, predict, recommend, serve, similar
from starcast.cli.train import demo, train, update
from starcast.errors import StarcastError, StarcastWarning, options_as_flags, without_passwords

app = Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class Command(TyperCommand):
    """Reads `--user 1 2` as `--user 1 --user 2`, and keeps passwords out of usage errors."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        expanded: list[str] = []
        for arg in args:
            follows_a_user = len(expanded) > 1 and expanded[-2] == "--user"
            if follows_a_user and not arg.startswith("-"):
                expanded.append("--user")
            expanded.append(arg)
        try:
            return super().parse_args(ctx, expanded)
        except Exception as error:
            if hasattr(error, "message"):  # a usage error, which may repeat a database's URL
                error.message = without_passwords(error.message)
            raise


TRAINING = (demo, train, update)
ANSWERING = (predict, recommend, similar, explain, audience, serve)
OTHERS = (evaluate, tune, split, reproduce, inspect, fetch, generate)
for command in (*TRAINING, *ANSWERING, *OTHERS):  # in the order of --help
    app.command(cls=Command)(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"starcast {version('starcast')}")
        raise Exit


@app.callback()
def root(
    context: Context,
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Learn from ratings, predict the missing ones and recommend what to try next."""
    is_for_workers = context.invoked_subcommand in ("train", "recommend")
    if "TORCHELASTIC_RUN_ID" in os.environ and not is_for_workers:
        raise BadParameter("only train and recommend --all take torchrun. Run this without it.")


def run() -> None:
    """Run the command line. An error or a warning becomes one line on standard error."""
    try:
        with warnings.catch_warnings(), options_as_flags(), noting_what_is_read():
            warnings.simplefilter("always", StarcastWarning)
            warnings.showwarning = lambda message, *_, **__: note(str(message))
            app(prog_name="starcast")
    except (StarcastError, OSError) as error:
        note(f"Error: {error}")
        sys.exit(1)
    except MemoryError:
        note("Error: out of memory. Use fewer ratings, or a smaller model.")
        sys.exit(1)
    except SystemExit as stop:
        if stop.code == INTERRUPTED:  # as Typer reports Ctrl-C
            raise KeyboardInterrupt from None
        raise
