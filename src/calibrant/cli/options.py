"""The options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(metavar: str, meaning: str, least: int | None = None) -> Any:
    """An option that takes a value, and is named after its parameter."""
    return typer.Option(metavar=metavar, help=meaning, min=least)


Draws = Annotated[int | None, option("N", "Draws in each chain. By default, until the checks pass.", least=1)]
Calibrate = Annotated[bool, typer.Option("--calibrate", help="Test this analysis on simulated data.")]
Sims = Annotated[int, option("N", "Simulations for --calibrate.", least=1)]
Seed = Annotated[int | None, option("N", "The same seed gives the same result.", least=0)]
Jobs = Annotated[int, typer.Option("--jobs", "-j", metavar="N", help="Cores to use; -1 for all.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress, and print only the verdict.")]
Report = Annotated[Path | None, option("FILE.html", "Write a self-contained page.")]
Save = Annotated[Path | None, option("FILE.nc", "Save the result as netCDF.")]
Tables = Annotated[Path | None, option("FOLDER", "Write each table there as CSV.")]
Figures = Annotated[Path | None, option("FOLDER", "Write each figure there as PNG.")]
