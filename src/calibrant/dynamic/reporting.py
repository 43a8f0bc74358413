"""The tables and the document of a fit, alone or with its forecast and evidence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from calibrant.core.arrays import Array
from calibrant.core.distributions import Distribution
from calibrant.core.draws import scalar_names
from calibrant.core.errors import counted, listing
from calibrant.core.findings import Finding, worst_first
from calibrant.dynamic.prediction import Forecast
from calibrant.report.document import Document, Judged, Picture, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from calibrant.dynamic.evidence import Evidence
    from calibrant.dynamic.fit import DynamicFit


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Analysis(Judged):
    """A fit, with the forecast and the evidence that the command was asked for."""

    fit: "DynamicFit"
    forecast: Forecast | None = None
    evidence: "Evidence | None" = None
    columns: Mapping[str, str] = field(default_factory=dict)

    @property
    def findings(self) -> Sequence[Finding]:
        return worst_first([*self.fit.findings, *(self.evidence.findings if self.evidence else ())])

    def document(self) -> Document:
        own = self.fit.document()
        summary, pictures, tables = [own.summary], [*own.pictures], [*own.tables]
        settings = {"columns": dict(self.columns), **own.settings}
        if self.evidence:
            summary.append(f"The log evidence is {self.evidence.log:.2f} ± {self.evidence.error:.2f}.")
            numbers = {"log_evidence": [self.evidence.log], "error": [self.evidence.error]}
            tables.append(Table("evidence", "Evidence", numbers, "Natural logarithms. The higher is the better model."))
        if self.forecast:
            about = "The latest steps and the forecast: the median and the central 95%."
            pictures.append(Picture("forecast", "Forecast", about, partial(_draw, "forecast", self.fit, self.forecast)))
            tables.append(Table("forecast", "Forecast", _dated(self.forecast.columns())))
        return Document(own.title, " ".join(summary), self.findings, pictures, tables, settings)


def fit_document(fit: "DynamicFit", settings: Mapping[str, Any]) -> Document:
    """The document of one fit, given the settings that every fit has."""
    constants, paths, changes = constant_columns(fit), _dated(path_columns(fit)), _dated(_change_columns(fit))
    tables = [
        Table("constants", "Hyperparameters and shared parameters", constants),
        Table("changes", "Changes, the likeliest first", changes, "The probability that a step has a fresh value."),
        Table("paths", "Paths", paths),
    ]
    laws = {**fit.observation.defaults, **fit.prior.parameters}
    return Document(
        "Time-varying parameters",
        f"{fit.headline} {_overview(fit)}",
        fit.findings,
        pictures(fit),
        [table for table in tables if len(table.columns["variable"])],
        {"model": _spelled(fit.observation), "prior": {name: _spelled(law) for name, law in laws.items()}, **settings},
    )


def pictures(fit: "DynamicFit") -> list[Picture]:
    """The figures that apply to a fit, the main one first."""
    found = []

    def add(key: str, title: str, description: str, drawing: str, *arguments: Any) -> None:
        found.append(Picture(key, title, description, partial(_draw, drawing, fit, *arguments)))

    if fit.prior.varying:
        add(
            "paths",
            "Paths",
            "The posterior median of each varying parameter, and its central 95% at each step.",
            "paths",
        )
    if fit.change_probabilities:
        add("changes", "Changes", "The probability that each step has a fresh value.", "changes")
    if len(fit.draws) > len(fit.prior.varying):
        about = "The posterior of each hyperparameter and shared parameter."
        add("constants", "Constant parameters", about, "constants")
    if not any(finding.code in ("resimulation-not-checked", "no-observations") for finding in fit.findings):
        for name in fit.observation.responses:
            about = f"The observed {name} in black, over resimulations from the posterior. It should look like them."
            add(f"resimulation-{name}", f"Resimulated {name}", about, "resimulation", name)
        first = fit.observation.responses[0]
        about = f"The distribution of {first} over all steps, observed and resimulated. The two should agree."
        add(f"distribution-{first}", f"Distribution of {first}", about, "distribution", first)
    return found


def path_columns(fit: "DynamicFit") -> dict[str, Array]:
    """A row per varying parameter and step."""
    names = list(fit.prior.varying)
    labels = {"variable": np.repeat(np.array(names, str), len(fit.series)), "time": np.tile(fit.times, len(names))}
    return labels | fit.diagnosis.estimates(names)


def constant_columns(fit: "DynamicFit") -> dict[str, Array]:
    """A row per scalar that does not vary."""
    names = [name for name in fit.draws if name not in fit.prior.varying]
    labels = [label for name in names for label in scalar_names(name, fit.diagnosis.shapes[name])]
    return {"variable": np.array(labels, str)} | fit.diagnosis.estimates(names)


def _change_columns(fit: "DynamicFit") -> dict[str, Array]:
    names, n_steps = np.array(list(fit.change_probabilities), str), len(fit.series)
    probabilities = np.concatenate([np.empty(0), *fit.change_probabilities.values()])
    order = np.argsort(-probabilities, kind="stable")[: np.count_nonzero(probabilities)]
    return {
        "variable": names[order // n_steps],
        "time": fit.times[order % n_steps],
        "probability": probabilities[order],
    }


def _dated(columns: dict[str, Array]) -> dict[str, Array]:
    """Dates as text, with no more digits than they need."""
    times = columns["time"]
    if times.dtype.kind != "M":
        return columns
    unit = next(unit for unit in ("D", "s", "ms") if (times.astype(f"datetime64[{unit}]") == times).all())
    return columns | {"time": times.astype(f"datetime64[{unit}]").astype(str)}


def _overview(fit: "DynamicFit") -> str:
    n_missing = int(np.count_nonzero(~fit.series.observed))
    missing = f" ({n_missing:,} missing)" if n_missing else ""
    varying = listing(fit.prior.varying) or "nothing"
    return f"{fit.observation.name} model of {counted(len(fit.series), 'step')}{missing}, with {varying} varying."


def _spelled(value: Any) -> str:
    """A prior or a model as a call, without the arguments that only repeat a plain default."""
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, tuple):
        return f"({', '.join(map(_spelled, value))})"
    if isinstance(value, Distribution) or not is_dataclass(value):
        return repr(value)
    given = [(one, getattr(value, one.name)) for one in fields(value) if one.metadata.get("stored", True)]
    shown = [(one.name, held) for one, held in given if isinstance(held, Distribution) or held not in (one.default, {})]
    return f"{type(value).__name__}({', '.join(f'{name}={_spelled(held)}' for name, held in shown)})"


def _draw(name: str, *arguments: Any) -> "Figure":
    from calibrant.dynamic import figures  # matplotlib loads only now

    figure: Figure = getattr(figures, f"draw_{name}")(*arguments)
    return figure
