"""The documents of calibration runs: their summaries, figures, tables and settings."""

from functools import partial
from typing import Any

from calibrant.calibration.result import MOST_PANELS, SBCResult
from calibrant.core.errors import counted
from calibrant.report.document import Document, Picture, Table

_PICTURES = {
    "ecdf": (
        "Ranks against uniform",
        "The ECDF of the ranks less the uniform one. A right posterior stays in the grey band. A hump means that "
        "it is too high and a dip too low; up then down means too narrow, and down then up too wide.",
    ),
    "histogram": (
        "Rank histograms",
        "Flat is right. A cup means too narrow a posterior, a cap too wide, and a slope biased.",
    ),
    "coverage": (
        "Coverage of central intervals",
        "How often each interval held the truth, less its level. Below the grey band, intervals claim too much.",
    ),
    "recovery": (
        "Recovery",
        "Posterior means against the truths. Informative data put the points near the dashed line.",
    ),
    "contraction": (
        "Z-score against contraction",
        "Each fit's error in posterior sd, against the share of the prior variance that it removed. Points to the "
        "right learned much; points far above or below the band are confidently wrong.",
    ),
}


def sbc_document(result: SBCResult) -> Document:
    """The document of an ``SBCResult``."""
    quantities = counted(len(result.names), "quantity", "quantities")
    simulations = counted(result.n_sims, "simulation")
    summary = {
        "pass": f"No miscalibration was found in {quantities} over {simulations}.",
        "fail": f"{result.rejected.sum():,} of {quantities} failed over {simulations}.",
        "inconclusive": f"Calibration could not be confirmed from {simulations}.",
    }[result.verdict]
    note = "P-values are uncorrected. Contraction is the share of the prior variance that a typical fit removed."
    tables = [Table("quantities", "Ranked quantities, worst first", result.columns(), note)] if result.n_sims else []
    return Document(
        "Simulation-based calibration",
        summary,
        result.findings,
        [picture(result, kind) for kind in _PICTURES if result.n_sims],
        tables + failure_tables(result),
        settings(result),
    )


def picture(result: SBCResult, kind: str) -> Picture:
    """One of the result's figures, with its caption."""
    title, description = _PICTURES[kind]
    if (count := len(result.shown(kind))) > MOST_PANELS:
        description += f" These are the worst {MOST_PANELS} of {count:,}."
    return Picture(f"sbc_{kind}", title, description, partial(result.plot, kind))


def failure_tables(result: SBCResult) -> list[Table]:
    """A table of the simulations that gave no ranks, if there are any."""
    columns = {key: [getattr(failure, key) for failure in result.failures] for key in ("index", "kind", "error")}
    return [Table("failures", "Simulations that gave no ranks", columns)] if result.failures else []


def settings(result: SBCResult) -> dict[str, Any]:
    """What repeats the run."""
    if not result.n_planned:
        return {}
    return {"n_sims": result.n_planned, **{key: getattr(result, key) for key in _SETTINGS}}


_SETTINGS = ("n_draws", "alpha", "stop_early", "seed")
