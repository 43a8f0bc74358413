"""A population fit as a document: its verdict in words, figures, tables and settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from calibrant.core.arrays import Array
from calibrant.core.draws import scalar_names
from calibrant.core.errors import counted
from calibrant.population.checks.predictive import measured_parts
from calibrant.report.document import Document, Picture, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from calibrant.population.fit import PopulationFit


def population_document(fit: "PopulationFit", settings: Mapping[str, Any]) -> Document:
    """The document of one fit, given the settings that every fit has."""
    model, statistics = fit.model, fit.diagnosis.statistics
    shape = "with a slope inside each" if model.slopes else "flat inside each" if model.bins.n_dims else "classes"
    objects, bins = counted(round(model.data.n_objects), "object"), counted(model.bins.n_bins, "bin")
    summary = f"{fit.headline} {objects} were fitted in {bins} ({shape}) by the {fit.engine} engine."
    if np.isfinite(statistics["rhat"]).any():
        worst = np.nanmax(statistics["rhat"]), np.nanmin(statistics["ess_bulk"])
        summary += " The largest R-hat is {:.3f}, and the smallest bulk ESS {:,.0f}.".format(*worst)

    about = "The true values of the population: the posterior median, and bands that hold 68% and 95% of it."
    pictures = [Picture("population", "The population", about, fit.plot)]
    if not isinstance(measured_parts(model, fit.draws, fit.seed), str):
        about = (
            "The measurements, against those that the fitted population would give. About 1 in 20 should fall outside."
        )
        pictures.append(Picture("predictive", "Model against data", about, fit.plot_predictive))
    about = "The variables that converged worst, draw by draw. Healthy chains overlap, and neither drift nor stick."
    pictures.append(Picture("trace", "Chains", about, partial(_plot_trace, fit)))

    per_bin = [name for name in ("fractions", "rates", "selection") if name in fit.draws]
    note = "The share of the population in each bin, before any selection. q2.5 to q97.5 is the 95% interval."
    tables = [Table(name, name.capitalize(), bin_columns(fit, name), note * (name == "fractions")) for name in per_bin]
    others = [name for name in fit.draws if name not in (*per_bin, "slopes", "response")]
    if others:
        labels = [label for name in others for label in scalar_names(name, fit.diagnosis.shapes[name])]
        columns: dict[str, Any] = {"variable": labels, **fit.diagnosis.estimates(others)}
        tables.append(Table("parameters", "Other parameters", columns))

    own = {"n_objects": model.data.n_objects, "bins": repr(model.bins).strip("<>").removeprefix("Bins: ")}
    own |= {"prior": repr(model.prior), "within": fit.within, "within_reason": fit.within_reason}
    if model.selection is not None:
        own["selection"] = repr(model.selection).strip("<>").removeprefix("Selection: ")
    lengths = {name: fit.details[name] for name in ("n_warmup", "thin") if name in fit.details}
    return Document("Population", summary, fit.findings, pictures, tables, {**own, **settings, **lengths})


def bin_columns(fit: "PopulationFit", name: str) -> dict[str, Sequence[Any] | Array]:
    """A row per bin: its label, and the statistics of one variable there."""
    return {"bin": fit.bins.labels, **fit.diagnosis.estimates([name])}


def _plot_trace(fit: "PopulationFit") -> "Figure":
    from calibrant.diagnostics.plots.chains import plot_trace

    return plot_trace(replace(fit.diagnosis, draws=fit.draws))
