"""The ``calibrant`` command. Each subcommand is a module whose ``command`` imports what is heavy only when it runs."""

import importlib
import importlib.util
from collections.abc import Sequence
from typing import Annotated

import typer

from calibrant.cli.shared import GuardedGroup
from calibrant.core.version import __version__

COMMANDS = ("check", "sbc", "population", "dynamic")

app = typer.Typer(
    name="calibrant",
    cls=GuardedGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _name in COMMANDS:
    if importlib.util.find_spec(f"calibrant.cli.{_name}"):
        app.command(_name)(importlib.import_module(f"calibrant.cli.{_name}").command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"calibrant {__version__}")
        raise typer.Exit


@app.callback()
def _calibrant(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Is this posterior right?

    Exit codes: 0 pass, 1 fail, 2 bad input, 3 inconclusive, 70 crash, 130 interrupted.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with its code."""
    app(arguments, prog_name="calibrant")
