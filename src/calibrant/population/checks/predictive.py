"""Could the fitted population have given these measurements?

A misfit could be the doing of the prior or of the bins, so ever freer populations are fitted with no prior: the best
of the model's own shape, then the best of any shape. The first that fits names the cause. If none does, the
measurements are not as stated.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.findings import Finding, Severity
from calibrant.core.rng import stream
from calibrant.population.checks.misfits import LEVEL, Misfit, count_misfits, value_misfits
from calibrant.population.checks.mixture import mixture_below
from calibrant.population.measurements.counts import CountMeasurements
from calibrant.population.measurements.gaussian import GaussianMeasurements
from calibrant.population.model import Model
from calibrant.population.priors.base import softmax

N_DRAWS = 8
MAX_OBJECTS = 5000
_EM_STEPS = 100
_FINE_STEPS = 256  # in a bin: where the edges of a population of any shape may lie
_FINE_EDGES = 100
_HARMFUL_SHIFT = 0.02  # of a fraction, by bins that are too coarse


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
    return [found for part in parts if (misfits := part.misfits(params)) for found in part.explain(misfits, params)]


def _findings(misfits: list[Misfit]) -> list[Finding]:
    return [
        Finding(code, "warning" if code == "errors-track-values" else "fail", message, advice, None, pvalue, LEVEL)
        for code, pvalue, message, advice in misfits
    ]


def _prior_conflict(misfit: Misfit) -> list[Finding]:
    message = f"{misfit.message} Another population on these bins would fit, so the prior may be the cause."
    advice = (
        "Use fewer empty bins, a smaller concentration or a smoothing prior, and see fit.prior_sensitivity(). "
        "Check the errors too, since slightly overstated ones look the same."
    )
    return [Finding("prior-conflict", "warning", message, advice, None, misfit.pvalue, LEVEL)]


def measured_parts(model: Model, params: Mapping[str, Any], seed: int) -> "list[Values] | list[Counts] | str":
    """The data in parts that are checked separately, or the reason why they cannot be."""
    measured, rng = model.data.measurements, stream(seed, 2)
    if not model.data.n_objects:
        return "there are no objects"
    cut = None if model.selection is None else model.selection.cut
    for factor in () if model.selection is None else model.selection.on(model.bins).factors:
        if not (factor.on_truth or factor.is_constant or (factor.cut is not None and model.bins.n_dims == 1)):
            return "the selection does not say which measurements it keeps"
    if model.data.response_concentration is not None and "response" not in params:
        return "the inferred response is too large for its draws to be kept"
    if isinstance(measured, CountMeasurements):
        return [Counts(model, rng.random(model.data.n_rows))]
    if not isinstance(measured, GaussianMeasurements):
        return "likelihoods alone do not say what else could have been measured"
    below = np.cumsum(model.data.weights)
    size = int(min(below[-1], MAX_OBJECTS))
    rows = np.searchsorted(below, (np.arange(size) + rng.random(size)) * below[-1] / size, side="right")
    limits = [(-np.inf, np.inf)] * model.bins.n_dims if cut is None else cut.limits
    return [Values.of(model, measured, rows, axis, tuple(own), rng) for axis, own in enumerate(limits)]


@dataclass(frozen=True, eq=False)
class Values:
    """Measured values with Gaussian errors, along one axis."""

    model: Model
    axis: int
    values: Floats
    errors: Floats
    limits: tuple[float, ...]
    jitter: Floats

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
        return cls(model, axis, values, errors, limits, rng.random(len(rows)))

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

    def misfits(self, params: Mapping[str, Any]) -> list[Misfit]:
        """The departures from these draws."""
        return self._misfits_of(*self.masses(params))

    def explain(self, misfits: list[Misfit], params: Mapping[str, Any]) -> list[Finding]:
        """The cause of these misfits."""
        bins, slopes = self.model.bins, self.model.slopes
        if not self._misfits_of(*self._best_population(bins.column_axes(slopes)[self.axis], slopes)):
            return _prior_conflict(misfits[0])
        edges, masses = self._best_population(self._fine_edges())
        if lasting := self._misfits_of(edges, masses):
            return _findings(lasting)
        fitted = self._per_bin(*self.masses(params))
        shifts = np.abs(self._per_bin(edges, masses)[0] - fitted.mean(axis=0))
        moved = f"up to {shifts.max():.2f}" if shifts.max() > 0.01 else "less than 0.01"
        message = (
            f"The bins are too coarse for the {self._name}: the population has sharper features than "
            f"{'a slope in each bin' if slopes else 'flat bins'} can follow. "
            f"Following them would move the fractions by {moved}."
        )
        advice = "Use finer bins where the objects crowd, and fit.rebin to report coarse ones. Check the errors too."
        harmful = np.any((shifts > _HARMFUL_SHIFT) & (shifts > 4 * fitted.std(axis=0)))
        severity: Severity = "fail" if harmful else "warning"
        return [Finding("bins-too-coarse", severity, message, advice, None, misfits[0].pvalue, LEVEL)]

    @property
    def _name(self) -> str:
        return "measurements" if self.model.bins.n_dims == 1 else f"measurements on axis {self.axis}"

    def _misfits_of(self, edges: Floats, masses: Floats) -> list[Misfit]:
        # A measurement far sharper than its bin would show the steps of the cells, so only its bin is compared.
        own, values, errors = self.model.bins.axes[self.axis], self.values, self.errors
        place = np.searchsorted(own[1:-1], values, side="right")
        low = np.maximum(own[place] - 4 * errors * (place == 0), self.limits[0])
        high = np.minimum(own[place + 1] + 4 * errors * (place == len(own) - 2), self.limits[1])
        sharp = (errors <= np.diff(own)[place] / 10) & (low <= values) & (values <= high)
        if (~sharp).sum() < 2:
            return []
        levels = self.below(np.where(sharp, low, values), errors, edges, masses)
        if sharp.any():
            levels[:, sharp] += self.jitter[sharp] * (
                self.below(high[sharp], errors[sharp], edges, masses) - levels[:, sharp]
            )
        return value_misfits(levels, errors, self._name)

    def _per_bin(self, edges: Floats, masses: Floats) -> Floats:
        own = self.model.bins.axes[self.axis]
        sums = np.add.reduceat(masses, np.searchsorted((edges[1:] + edges[:-1]) / 2, own[:-1]), axis=1)
        return np.asarray(sums / sums.sum(axis=1, keepdims=True))

    def _fine_edges(self) -> Floats:
        """The bins in quarters, and cut further where the measurements crowd."""
        own = self.model.bins.axes[self.axis]
        steps = _FINE_STEPS * np.arange(len(own))
        crowded = np.interp(np.quantile(self.values, np.linspace(0, 1, _FINE_EDGES)), own, steps).round()
        ends = [1, steps[-1] - 1]  # a population may pile up against either
        places = np.unique([*np.arange(0, steps[-1] + 1, _FINE_STEPS // 4), *crowded, *ends])
        return np.asarray(np.interp(places, steps, own))

    def _best_population(self, edges: Floats, slopes: bool = False) -> tuple[Floats, Floats]:
        """The likeliest masses between the edges, by EM. With ``slopes``, those of one bin lie on an exponential."""
        from calibrant.population.measurements.normal_integrals import fill_independent

        values, errors = self.values, self.errors
        table, masses = np.empty((len(values), len(edges) - 1)), np.ones(len(edges) - 1)
        fill_independent(values, errors, edges, table, np.zeros(len(values)))
        kept = np.ones_like(table)
        if not np.isinf(self.limits).all():
            low, high = (
                mixture_below(np.full(len(values), end), errors, edges, np.eye(len(masses))) for end in self.limits
            )
            kept = (high - low).T.clip(1e-12)
        for _ in range(_EM_STEPS):
            masses = masses * ((1 / (table @ masses + 1e-300)) @ table) / ((1 / (kept @ masses)) @ kept)
            if slopes:
                masses = _tilted(masses.reshape(self.model.bins.shape[self.axis], -1)).ravel()
        return edges, masses[None]


def _tilted(masses: Floats) -> Floats:
    """The exponentials that have the sum and the mean of these ``(bin, cell)`` masses."""
    offsets, slopes = np.linspace(-0.5, 0.5, masses.shape[1]), np.linspace(-30, 30, 241)
    totals = masses.sum(axis=1)
    matched = np.interp(masses @ offsets / (totals + 1e-300), softmax(np.outer(slopes, offsets)) @ offsets, slopes)
    return np.asarray(totals[:, None] * softmax(np.outer(matched, offsets)))


@dataclass(frozen=True, eq=False)
class Counts:
    """Counts in channels."""

    model: Model
    jitter: Floats

    def expected(self, params: Mapping[str, Any]) -> Floats:
        """The expected counts, ``(draw, channel)``."""
        model, (x, _, rows) = self.model, self.model.intensity(params)
        signal = x @ self._known_rows().T if rows is None else np.einsum("dij,dj->di", rows, x)
        if model.has_rates or model.has_total:
            constant = np.max(model.detection.on_measurement)  # a mere exposure
            return np.asarray(constant * signal + (0.0 if model.data.background is None else model.data.background))
        return np.asarray(signal * model.data.n_objects / signal.sum(axis=1, keepdims=True))

    def misfits(self, params: Mapping[str, Any]) -> list[Misfit]:
        """The departures from these draws."""
        return count_misfits(self.model.data.weights, self.expected(params), self.jitter)

    def explain(self, misfits: list[Misfit], params: Mapping[str, Any]) -> list[Finding]:
        """The cause of these misfits."""
        lasting = count_misfits(self.model.data.weights, self._best_counts(params), self.jitter)
        return _findings(lasting) or _prior_conflict(misfits[0])

    def _known_rows(self) -> Floats:
        return np.concatenate([values * np.exp(scale)[:, None] for _, values, scale in self.model.blocks()])

    def _best_counts(self, params: Mapping[str, Any]) -> Floats:
        x, _, rows = self.model.intensity(params)
        table, counts = self._known_rows() if rows is None else rows.mean(axis=0), self.model.data.weights
        background = 0.0 if self.model.data.background is None else self.model.data.background
        masses = x.mean(axis=0) + 1e-3 * x.mean()
        for _ in range(10 * _EM_STEPS):
            masses = masses * ((counts / (table @ masses + background + 1e-300)) @ table) / (table.sum(axis=0) + 1e-300)
        return np.asarray(table @ masses + background)[None]
