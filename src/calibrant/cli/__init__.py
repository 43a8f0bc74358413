"""The ``calibrant`` command. Each subcommand is a module whose ``command`` imports what is heavy only when it runs."""

from collections.abc import Sequence
from typing import Annotated

import typer

from calibrant.cli import check, dynamic, population, sbc
from calibrant.cli.shared import GuardedGroup
from calibrant.core.version import __version__

app = typer.Typer(
    name="calibrant",
    cls=GuardedGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("check")(check.command)
app.command("sbc")(sbc.command)
app.command("population")(population.command)
app.command("dynamic")(dynamic.command)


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
