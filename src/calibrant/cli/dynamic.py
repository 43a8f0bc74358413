"""``calibrant dynamic``: fit one series from a table, with a prior scaled to its units."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from calibrant.cli.options import Calibrate, Draws, Figures, Jobs, Json, Quiet, Report, Save, Seed, Sims, Tables, option
from calibrant.cli.shared import Outputs
from calibrant.core.errors import InputError, listing, require_choice

if TYPE_CHECKING:
    from calibrant.dynamic.observations.base import Observation
    from calibrant.dynamic.observations.series import Series
    from calibrant.io.tables import InputTable

MODELS = {
    "poisson": "Poisson",
    "negative-binomial": "NegativeBinomial",
    "bernoulli": "Bernoulli",
    "binomial": "Binomial",
    "normal": "Normal",
    "student-t": "StudentT",
    "volatility": "StochasticVolatility",
    "drift-diffusion": "DriftDiffusion",
}


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A table with a row per step.")],
    model: Annotated[str, option("NAME", f"One of {', '.join(MODELS)}.")],
    value: Annotated[str | None, option("COLUMN", "The observations. An empty cell is a missing one.")] = None,
    time: Annotated[str | None, option("COLUMN", "Times or dates. Without it, rows are evenly spaced steps.")] = None,
    exposure: Annotated[str | None, option("COLUMN", "For counts: the time or population at risk.")] = None,
    trials: Annotated[str | None, option("COLUMN", "For binomial: the number of trials.")] = None,
    choice: Annotated[
        str | None, option("COLUMN", "For drift-diffusion: 1 for the upper boundary, else 0 or -1.")
    ] = None,
    deadline: Annotated[float | None, option("SECONDS", "For drift-diffusion: when a trial timed out.")] = None,
    transition: Annotated[
        str, option("NAME", "One of random-walk, reverting, smooth, jump, change-point, constant.")
    ] = "random-walk",
    vary: Annotated[list[str] | None, option("PARAMETER", "What varies; repeatable. The default is the first.")] = None,
    forecast: Annotated[int | None, option("N", "Forecast this many steps.", least=1)] = None,
    evidence: Annotated[bool, typer.Option("--evidence", help="Add the log evidence, to compare transitions.")] = False,
    calibrate: Calibrate = False,
    sims: Sims = 300,
    draws: Draws = None,
    jobs: Jobs = 1,
    seed: Seed = None,
    json: Json = False,
    report: Report = None,
    save: Save = None,
    tables: Tables = None,
    figures: Figures = None,
    quiet: Quiet = False,
) -> None:
    """Fit parameters that drift or jump over time to one series."""
    outputs = Outputs(inputs=[file], json=json, quiet=quiet, report=report, save=save, tables=tables, figures=figures)
    require_choice("--model", model, list(MODELS))

    from calibrant import dynamic
    from calibrant.cli.calibrated import Calibrated
    from calibrant.dynamic.reporting import Analysis
    from calibrant.io.tables import read_table

    if deadline is not None and model != "drift-diffusion":
        raise InputError(f"--deadline does not apply to --model {model}. Leave it out.")
    observation = getattr(dynamic, MODELS[model])(**({} if deadline is None else {"deadline": deadline}))
    named = {observation.responses[0]: value, "exposure": exposure, "trials": trials, "choice": choice}
    series, used = _read(read_table(file), observation, named, time)
    if forecast and (varying := [name for name, column in series.context.items() if _varies(column)]):
        raise InputError(
            f"--forecast cannot know the future {varying[0]}, which varies. Add rows for the steps ahead, with "
            f"their {varying[0]} and an empty {used[observation.responses[0]]!r}, and leave --forecast out."
        )
    prior = dynamic.default_prior(series, observation, transition, vary)
    fit = dynamic.infer(series, prior, observation, n_draws=draws, n_jobs=jobs, progress=not quiet, rng=seed)
    analysis = Analysis(
        fit=fit,
        forecast=fit.forecast(forecast, rng=fit.seed) if forecast else None,
        evidence=fit.evidence(n_jobs=jobs, rng=fit.seed) if evidence else None,
        columns=used,
    )
    tested = fit.calibrate(sims, n_jobs=jobs, progress=not quiet, rng=fit.seed) if calibrate else None
    outputs.deliver(Calibrated(analysis, tested) if tested else analysis, saved=fit)


def _read(
    table: "InputTable", model: "Observation", named: dict[str, str | None], time: str | None
) -> tuple["Series", dict[str, str]]:
    """The series in time order, and the file's name for each column that was used."""
    first, used = model.responses[0], {}
    for role, column in named.items():
        if column is not None and role not in (*model.responses, *model.context):
            raise InputError(f"--{role} does not apply to the {model.name} model. Leave it out.")
    for role in (*model.responses, *model.context):
        column = named.get(role) or (role if role in table else None)
        if column is None and role == first and len(table.names) == 1:
            column = table.names[0]
        if column is not None:
            used[role] = table.find(column)
        elif model.context.get(role) is None:
            flag = "value" if role == first else role
            raise InputError(f"Name a column with --{flag}. {table.path} has {listing(map(repr, table.names), 12)}.")
    columns = {role: table.numbers(column, missing=True) for role, column in used.items()}
    if time is None:
        return model.read(columns), used
    times = _dates_if_spelled(table.numbers(time)) if table.is_numeric(time) else table.dates(time)
    order = times.argsort(kind="stable")
    if (repeated := order[1:][times[order][1:] == times[order][:-1]]).size:
        raise InputError(
            f"In {table.path}, row {repeated.min() + 1} repeats the time {table.text(time)[repeated.min()]}. "
            "The command fits one series, with one row for each time."
        )
    model.read(columns)  # so that a message counts rows in the file's order
    series = model.read({role: column[order] for role, column in columns.items()}, times[order])
    return series, used | {"time": table.find(time)}


def _dates_if_spelled(numbers: Any) -> Any:
    """As numbers, 20231231 and 20240101 would lie 8,870 apart."""
    for spelling, unit in (("%Y%m%d", 10_000), ("%Y%m", 100)):
        if ((numbers % 1 == 0) & (numbers > 1700 * unit) & (numbers < 2200 * unit)).all():
            import pandas as pd

            dates = pd.to_datetime(numbers.astype(int).astype(str), format=spelling, errors="coerce")
            return numbers if dates.hasnans else dates.to_numpy()
    return numbers


def _varies(column: Any) -> bool:
    known = column[column == column]
    return bool((known != known[0]).any()) if len(known) else False
