"""``calibrant sbc``: calibrate the pipeline that a Python file defines."""

import contextlib
import importlib.machinery
import importlib.util
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from calibrant.cli.options import Figures, Jobs, Json, Quiet, Report, Save, Seed, Tables
from calibrant.cli.shared import Outputs
from calibrant.core.errors import InputError

if TYPE_CHECKING:
    from calibrant.core.pipeline import Pipeline


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE.py", help="The Python file to run.", show_default=False)],
    n_sims: Annotated[int, typer.Option("--sims", "--n-sims", metavar="N", help="The number of simulations.")] = 300,
    n_draws: Annotated[int, typer.Option("--draws", "--n-draws", metavar="N", help="Draws to rank among.")] = 99,
    alpha: Annotated[float, typer.Option(metavar="P", help="The chance that a right pipeline fails.")] = 0.01,
    store: Annotated[Path | None, typer.Option(metavar="FILE.db", help="Keep each simulation, and resume.")] = None,
    stop_early: Annotated[bool, typer.Option("--stop-early", help="Stop as soon as failure is certain.")] = False,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="The limit for one simulation.")] = None,
    jobs: Jobs = 1,
    seed: Seed = None,
    json: Json = False,
    report: Report = None,
    save: Save = None,
    tables: Tables = None,
    figures: Figures = None,
    quiet: Quiet = False,
) -> None:
    """Test a whole analysis by simulation-based calibration.

    FILE.py is run, and must define simulate(rng) and fit(data, rng), or a Pipeline named pipeline, or a PyMC,
    NumPyro or Stan model named model. It may also define log_likelihood(params, data) and a dict of quantities.
    """
    from calibrant.calibration.driver import sbc

    outputs = Outputs(
        inputs=[file, store], json=json, quiet=quiet, report=report, save=save, tables=tables, figures=figures
    )
    with _executed(file) as namespace:
        result = sbc(
            *_pipeline(file, namespace),
            n_sims=n_sims,
            n_draws=n_draws,
            alpha=alpha,
            quantities=namespace.get("quantities"),
            store=store,
            stop_early=stop_early,
            timeout=timeout,
            n_jobs=jobs,
            progress=not quiet,
            rng=seed,
        )
    outputs.deliver(result)


@contextlib.contextmanager
def _executed(file: Path) -> Iterator[Mapping[str, Any]]:
    """Run the file as a module that can import its neighbours, and whose functions go to workers as they are now."""
    import cloudpickle

    if file.suffix != ".py" or not file.is_file():
        raise InputError(f"{file} is not a Python file. Name the .py file that defines the pipeline.")
    # Under its own name where that is free, because numba looks a function's module up again.
    free = "." not in file.stem and file.stem not in sys.modules and file.stem not in sys.stdlib_module_names
    name, path = file.stem if free else "calibrant_pipeline", file.resolve()
    spec = importlib.machinery.ModuleSpec(name, None, origin=str(path))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))
    cloudpickle.register_pickle_by_value(module)
    try:
        try:
            exec(compile(path.read_bytes(), path, "exec"), vars(module))  # cached bytecode can miss a quick edit
        except (Exception, SystemExit) as error:
            frames = error.__traceback__.tb_next if error.__traceback__ else None
            where = "".join(traceback.format_exception(type(error), error, frames))
            raise InputError(f"{file} could not be run:\n{where.rstrip()}") from None
        yield vars(module)
    finally:
        cloudpickle.unregister_pickle_by_value(module)
        sys.path.remove(str(path.parent))
        del sys.modules[name]


def _pipeline(file: Path, namespace: Mapping[str, Any]) -> "Pipeline":
    from calibrant.adapters import pipeline_from_namespace
    from calibrant.core.pipeline import Pipeline

    if isinstance(given := namespace.get("pipeline"), Pipeline):
        return given
    if all(callable(namespace.get(name)) for name in ("simulate", "fit")):
        return Pipeline(namespace["simulate"], namespace["fit"], namespace.get("log_likelihood"))
    if (found := pipeline_from_namespace(namespace)) is None:
        raise InputError(
            f"{file} defines no pipeline. Define the functions simulate(rng) and fit(data, rng), or "
            "pipeline = calibrant.Pipeline(simulate, fit), or a PyMC, NumPyro or Stan model named model."
        )
    return found
