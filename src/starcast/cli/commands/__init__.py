"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import os
from typing import Annotated

from typer import BadParameter, Context, Exit, Option, Typer

from starcast.cli.commands.answering import explain, predict, recommend, serve, similar
from starcast.cli.commands.evaluating import evaluate, reproduce, split
from starcast.cli.commands.scaling import generate, tune
from starcast.cli.commands.training import demo, fetch, inspect, train, update
from starcast.cli.options import Command

app = Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"starcast {version('starcast')}")
        raise Exit


@app.callback()
def root(
    context: Context,
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Learn from ratings, predict the missing ones and recommend what to try next."""
    if "TORCHELASTIC_RUN_ID" in os.environ and context.invoked_subcommand != "train":
        raise BadParameter("only train can use several workers. Run this without torchrun.")


for command in (
    demo,
    train,
    update,
    predict,
    recommend,
    similar,
    explain,
    serve,
    evaluate,
    tune,
    split,
    reproduce,
    inspect,
    fetch,
    generate,
):
    app.command(cls=Command)(command)
