"""Could the fitted population have given these measurements?

A misfit could be the prior's doing, so it fails the fit only if the best population on these bins, found with no
prior, misfits too. Each kind of data has ``misfits(params)``, where None stands for that population.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.findings import Finding
from calibrant.core.rng import stream
from calibrant.population.checks.misfits import LEVEL, Misfit, count_misfits, value_misfits
from calibrant.population.checks.mixture import mixture_below
from calibrant.population.measurements.counts import CountMeasurements
from calibrant.population.measurements.gaussian import GaussianMeasurements
from calibrant.population.model import Model

N_DRAWS = 8
MAX_OBJECTS = 5000
_EM_STEPS = 100


def predictive_findings(model: Model, params: Mapping[str, Any], seed: int) -> list[Finding]:
    """The findings of the posterior predictive check, from ``(draw, ...)`` parameters."""
    parts = measured_parts(model, params, seed)
    if isinstance(parts, str):
        advice = "If some true values are known, fit.check_likelihoods tests the likelihoods against them."
        return [
            Finding(
                "predictive-not-checked", "not checked", f"The model was not compared with the data: {parts}.", advice
            )
        ]
    findings = []
    for part in parts:
        if not (misfits := part.misfits(params)):
            continue
        for code, pvalue, message, advice in (lasting := part.misfits(None)):
            severity: Any = "warning" if code == "errors-track-values" else "fail"
            findings.append(Finding(code, severity, message, advice, None, pvalue, LEVEL))
        if not lasting:
            message = f"{misfits[0].message} Another population on these bins would fit, so the prior is the cause."
            advice = "Use fewer empty bins, a smaller concentration or a smoothing prior. See fit.prior_sensitivity()."
            advice += "" if model.slopes or not model.data.resolves_cells else " within='slopes' may also help."
            findings.append(Finding("prior-conflict", "warning", message, advice, None, misfits[0].pvalue, LEVEL))
    return findings


def measured_parts(model: Model, params: Mapping[str, Any], seed: int) -> "list[Values] | list[Counts] | str":
    """The data in parts that are checked separately, or the reason why they cannot be."""
    measured, rng = model.data.measurements, stream(seed, 2)
    if not model.data.n_objects:
        return "there are no objects"
    cut = None if model.selection is None else model.selection.cut
    for factor in () if model.selection is None else model.selection.on(model.bins).factors:
        is_exposure = factor.beta is None and np.ptp(np.asarray(factor.values)) == 0
        if not (factor.on_truth or is_exposure or (factor.cut is not None and model.bins.n_dims == 1)):
            return "the selection does not say which measurements it keeps"
    if isinstance(measured, CountMeasurements):
        return [Counts(model, params, rng.random(model.data.n_rows))]
    if not isinstance(measured, GaussianMeasurements):
        return "likelihoods alone do not say what else could have been measured"
    below = np.cumsum(model.data.weights)
    size = int(min(below[-1], MAX_OBJECTS))
    rows = np.searchsorted(below, (np.arange(size) + rng.random(size)) * below[-1] / size, side="right")
    limits = (-np.inf, np.inf) if cut is None else tuple(cut.limits[0])
    return [Values.of(model, measured, rows, axis, limits, rng) for axis in range(model.bins.n_dims)]


@dataclass(frozen=True, eq=False)
class Values:
    """Measured values with Gaussian errors, along one axis."""

    model: Model
    axis: int
    values: Floats
    errors: Floats
    limits: tuple[float, ...]

    @classmethod
    def of(
        cls,
        model: Model,
        measured: GaussianMeasurements,
        rows: Ints,
        axis: int,
        limits: tuple[float, ...],
        rng: np.random.Generator,
    ) -> "Values":
        values, errors = measured.values[rows, axis], measured.errors[rows, axis]
        distinct = np.unique(values)
        if 1 < len(distinct) < len(values) / 2:  # rounded values would look like a comb
            resolution = np.diff(distinct).min()
            spread = np.where(resolution < 2 * errors, resolution, 0.0)
            values, errors = values + spread * (rng.random(len(rows)) - 0.5), np.hypot(errors, spread / 6**0.5)
        return cls(model, axis, values, errors, limits)

    def masses(self, params: Mapping[str, Any]) -> tuple[Floats, Floats]:
        """The edges along this axis and the masses between them that reach the instrument, ``(draw, interval)``."""
        bins, model = self.model.bins, self.model
        edges, (lows, sides) = bins.column_axes(model.slopes)[self.axis], bins.column_boxes(model.slopes)
        reaching = model.intensity(params).x * model.detection.on_truth
        intervals = np.searchsorted(edges, (lows + sides / 2)[:, self.axis]) - 1
        return edges, np.array([np.bincount(intervals, draw, len(edges) - 1) for draw in reaching])

    def below(self, points: Floats, errors: Floats, edges: Floats, masses: Floats) -> Floats:
        """The chance, ``(draw, point)``, that a kept measurement with each error falls below each point."""
        shares = masses / masses.sum(axis=1, keepdims=True)
        if np.isinf(self.limits).all():
            return mixture_below(points, errors, edges, shares)
        low, high = (mixture_below(np.full(len(points), limit), errors, edges, shares) for limit in self.limits)
        return np.asarray((mixture_below(points, errors, edges, shares) - low) / np.maximum(high - low, 1e-300))

    def misfits(self, params: Mapping[str, Any] | None) -> list[Misfit]:
        # Far sharper measurements would show the steps of the cells, and no error could matter to the bins.
        bins = self.model.bins
        sides = np.diff(bins.axes[self.axis])[np.searchsorted(bins.axes[self.axis][1:-1], self.values)]
        blurred = self.errors > sides / 10
        if blurred.sum() < 2:
            return []
        values, errors = self.values[blurred], self.errors[blurred]
        if params is None or not blurred.all():
            edges, masses = self._best_population(values, errors)
        else:
            edges, masses = self.masses(params)
        levels = self.below(values, errors, edges, masses)
        return value_misfits(
            levels, errors, "measurements" if bins.n_dims == 1 else f"measurements on axis {self.axis}"
        )

    def _best_population(self, values: Floats, errors: Floats) -> tuple[Floats, Floats]:
        from calibrant.population.measurements.normal_integrals import fill_independent

        edges = self.model.bins.column_axes(True)[self.axis]
        table, masses = np.empty((len(values), len(edges) - 1)), np.diff(edges)
        fill_independent(values, errors, edges, table, np.zeros(len(values)))
        kept = np.ones_like(table)
        if not np.isinf(self.limits).all():
            low, high = (
                mixture_below(np.full(len(values), end), errors, edges, np.eye(len(masses))) for end in self.limits
            )
            kept = (high - low).T.clip(1e-12)
        for _ in range(_EM_STEPS):
            masses = masses * ((1 / (table @ masses + 1e-300)) @ table) / ((1 / (kept @ masses)) @ kept)
        return edges, masses[None]


@dataclass(frozen=True, eq=False)
class Counts:
    """Counts in channels."""

    model: Model
    params: Mapping[str, Any]
    jitter: Floats

    def expected(self, params: Mapping[str, Any]) -> Floats:
        """The expected counts, ``(draw, channel)``."""
        model, (x, _, rows) = self.model, self.model.intensity(params)
        signal = x @ self._known_rows().T if rows is None else np.einsum("dij,dj->di", rows, x)
        if model.has_rates or model.has_total:
            constant = np.max(model.detection.on_measurement)
            return np.asarray(constant * signal + (0.0 if model.data.background is None else model.data.background))
        return np.asarray(signal * model.data.n_objects / signal.sum(axis=1, keepdims=True))

    def misfits(self, params: Mapping[str, Any] | None) -> list[Misfit]:
        means = self._best_counts() if params is None else self.expected(params)
        return count_misfits(self.model.data.weights, means, self.jitter)

    def _known_rows(self) -> Floats:
        return np.concatenate([values * np.exp(scale)[:, None] for _, values, scale in self.model.blocks()])

    def _best_counts(self) -> Floats:
        x, _, rows = self.model.intensity(self.params)
        table, counts = self._known_rows() if rows is None else rows.mean(axis=0), self.model.data.weights
        background = 0.0 if self.model.data.background is None else self.model.data.background
        masses = x.mean(axis=0) + 1e-3 * x.mean()
        for _ in range(10 * _EM_STEPS):
            masses = masses * ((counts / (table @ masses + background + 1e-300)) @ table) / (table.sum(axis=0) + 1e-300)
        return np.asarray(table @ masses + background)[None]
