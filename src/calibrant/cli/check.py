"""``calibrant check``: diagnose any sampler's run from its files."""

from pathlib import Path
from typing import Annotated, Any

import typer

from calibrant.cli.options import Figures, Json, Quiet, Report, Tables
from calibrant.cli.shared import Outputs


def command(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILES...", help="CmdStan CSV, long or wide tables, netCDF, .npz or .npy.")
    ],
    variables: Annotated[
        list[str] | None, typer.Option("--variable", metavar="NAME", help="Check only this variable. Repeatable.")
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option("--exclude", metavar="NAME", help="Leave this variable out. Repeatable.")
    ] = None,
    axes: Annotated[
        str | None, typer.Option("--axes", metavar="AXES", help="Of .npz and .npy: chain,draw or draw,chain or draw.")
    ] = None,
    warmup: Annotated[int, typer.Option(min=0, metavar="N", help="Set aside each chain's first N draws.")] = 0,
    max_tree_depth: Annotated[
        int | None, typer.Option(metavar="N", help="The sampler's limit, if the files do not record it.")
    ] = None,
    max_rhat: Annotated[float | None, typer.Option(metavar="X", help="The limit on R-hat.  [default: 1.01]")] = None,
    min_ess: Annotated[float | None, typer.Option(metavar="X", help="The least ESS per chain.  [default: 100]")] = None,
    json: Json = False,
    report: Report = None,
    tables: Tables = None,
    figures: Figures = None,
    quiet: Quiet = False,
) -> None:
    """Check whether a run converged, and say what is wrong if it did not.

    Give all the files of one run: their chains are compared with each other.
    """
    outputs = Outputs(inputs=files, json=json, report=report, tables=tables, figures=figures, quiet=quiet)

    from calibrant.diagnostics.convergence.limits import Limits
    from calibrant.diagnostics.diagnosis import diagnose

    given = {"rhat": max_rhat, "ess_per_chain": min_ess}
    limits = Limits(**{name: value for name, value in given.items() if value is not None})
    options: dict[str, Any] = {"axes": axes, "n_warmup": warmup, "max_tree_depth": max_tree_depth}
    outputs.deliver(diagnose(files, variables=variables or None, exclude=exclude or (), limits=limits, **options))
