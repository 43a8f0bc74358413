"""``calibrant population``: the population behind a table of noisy measurements, checked and calibrated."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from calibrant.cli.options import Calibrate, Draws, Figures, Jobs, Json, Quiet, Report, Save, Seed, Sims, Tables, option
from calibrant.cli.shared import Outputs

Texts = list[str] | None


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A table with a row per object, or per sample.")],
    value: Annotated[Texts, option("COLUMN", "The measured values. Repeat it for a grid.")] = None,
    error: Annotated[Texts, option("COLUMN|NUMBER", "Their Gaussian errors. Repeat it for a grid.")] = None,
    bins: Annotated[Texts, option("BINS", "LOW:HIGH:N, log:LOW:HIGH:N, or edges such as 0,1,2,5.")] = None,
    weight: Annotated[str | None, option("COLUMN", "How many identical objects each row stands for.")] = None,
    samples: Annotated[
        str | None, option("COLUMN", "The rows are posterior samples of --value, and this names each one's object.")
    ] = None,
    interim: Annotated[
        str | None, option("flat|COLUMN", "The prior density behind --samples; or flat, if --columns are posteriors.")
    ] = None,
    columns: Annotated[str | None, option("PATTERN", "Columns of likelihoods, such as 'z*', in order.")] = None,
    holds: Annotated[str, option("NAME", "What --columns hold: likelihood, mass, log or chi2.")] = "likelihood",
    grid: Annotated[
        str | None, option("FILE:COLUMN", "The true value of each of --columns, if not a bin each.")
    ] = None,
    classes: Annotated[str | None, option("PATTERN", "Columns of a classifier's probabilities, such as 'p*'.")] = None,
    training_shares: Annotated[
        str | None, option("equal|A,B,...", "Each class's share of the classifier's training set.")
    ] = None,
    prior: Annotated[
        str, option("NAME", "dirichlet[:A], polya[:A], random-walk[:ORDER], gaussian-process or gamma:SHAPE:RATE.")
    ] = "dirichlet",
    selection_on_truth: Annotated[
        str | None, option("A,B,...|FILE:COLUMN", "The chance of detection in each bin, whatever is measured.")
    ] = None,
    selection_on_measurement: Annotated[
        str | None, option("A,B,...|FILE:COLUMN", "The chance in each bin that the measurement is kept.")
    ] = None,
    cut: Annotated[
        str | None, option("LOW:HIGH", "Only values in this range were kept. Needs one --error for all.")
    ] = None,
    within: Annotated[str, option("NAME", "The shape inside a bin: auto, slopes or flat.")] = "auto",
    engine: Annotated[str, option("NAME", "auto, hmc, gibbs, nuts, laplace or vb.")] = "auto",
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
    """Fit the population behind a table of noisy measurements."""
    from calibrant.cli import population_inputs as inputs

    may_name_files = (interim, grid, training_shares, selection_on_truth, selection_on_measurement)
    sources = [file, *map(inputs.file_in, may_name_files)]
    outputs = Outputs(inputs=sources, json=json, quiet=quiet, report=report, save=save, tables=tables, figures=figures)
    chosen_prior = inputs.parse_prior(prior)
    catalogue = inputs.Catalogue(
        file,
        value or [],
        error or [],
        bins or [],
        weight,
        samples,
        interim,
        columns,
        holds,
        grid,
        classes,
        training_shares,
    )
    data = catalogue.read()
    selection = inputs.parse_selection(selection_on_truth, selection_on_measurement, cut, error or [])

    from calibrant.cli.calibrated import Calibrated
    from calibrant.population import infer

    running: dict[str, Any] = {"n_jobs": jobs, "progress": not quiet}
    fit = infer(
        data, chosen_prior, selection=selection, engine=engine, within=within, n_draws=draws, rng=seed, **running
    )
    fit = replace(fit, axis_names=tuple(catalogue.values))
    outputs.deliver(Calibrated(fit, fit.calibrate(sims, rng=fit.seed, **running)) if calibrate else fit, saved=fit)
