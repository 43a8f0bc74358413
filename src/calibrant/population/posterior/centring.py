"""Fit the coordinates of a logistic prior to what the data say.

The data's information about the log fractions is taken to be Gaussian. Fixed coefficients, such as a random walk's
trend, are regressed out, and scaled ones that share a scale are rotated until the information is diagonal.
"""

from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.population import lanes
from calibrant.population.posterior.charts import LogisticChart
from calibrant.population.priors.logistic_form import LogisticForm


@dataclass(frozen=True, eq=False)
class Centring:
    """A chart for a logistic prior, and the way between its coordinates and the prior's own.

    The prior's own are the scaled coefficients, the standard normal fixed ones and the free hyperparameters.
    """

    form: LogisticForm
    chart: LogisticChart
    rotation: Floats  # the prior's scaled coefficients are this times the chart's

    @classmethod
    def fit(cls, form: LogisticForm, information: Floats, points: Floats) -> "Centring":
        """Centre on some points in the prior's coordinates, given the information about the log fractions."""
        scaled, _, free = _parts(form, points)
        fixed_basis, scales = form.fixed_basis, _scales(form, free)
        leaning = fixed_basis.T @ information
        coupling = -np.linalg.solve(leaning @ fixed_basis + np.eye(len(leaning)), leaning @ form.basis)
        basis = form.basis + fixed_basis @ coupling
        precision = basis.T @ information @ basis + coupling.T @ coupling
        if len(form.spectrum.squared_frequencies) == 0 and np.all(form.spectrum.base == 1):
            own, rotation = np.linalg.eigh(precision)
        else:
            # What the data add to each coefficient's precision, once the others are integrated out.
            typical = np.sqrt(np.mean(scales**2, axis=0)).clip(1e-100)
            variances = np.diag(np.linalg.inv(typical[:, None] * precision * typical + np.eye(len(typical))))
            own, rotation = (1 / variances - 1) / typical**2, np.eye(len(typical))
        own = own.clip(0)
        variance = np.mean(scales**2 / (1 + own * scales**2), axis=0).clip(1e-200)
        plausible = 4 * np.sqrt(own * (1 + own * np.mean(scales**2, axis=0)))  # a few points give a noisy mean
        pull = np.clip((scaled @ rotation).mean(axis=0) / variance, -plausible, plausible)
        whole = np.hstack([basis @ rotation, fixed_basis])
        matrices = lanes.padded(whole), lanes.padded(whole.T), np.ascontiguousarray(coupling @ rotation)
        return cls(form, LogisticChart(form.mean, *matrices, own, pull, form.spectrum), rotation)

    def to_chart(self, points: Floats) -> Floats:
        scaled, fixed, free = _parts(self.form, points)
        scaled, (means, sds) = scaled @ self.rotation, self._normals(free)
        scores = np.divide(scaled - means, sds, out=np.zeros_like(sds), where=sds > 0)
        return np.hstack([scores, fixed - scaled @ self.chart.coupling.T, free])

    def to_prior(self, positions: Floats) -> Floats:
        scores, fixed, free = _parts(self.form, positions)
        means, sds = self._normals(free)
        scaled = means + sds * scores
        return np.hstack([scaled @ self.rotation.T, fixed + scaled @ self.chart.coupling.T, free])

    def _normals(self, free: Floats) -> tuple[Floats, Floats]:
        scales = _scales(self.form, free)
        sds = scales / np.sqrt(1 + self.chart.information * scales**2)
        return sds**2 * self.chart.pull, sds


def nearest_point(form: LogisticForm, log_masses: Floats, counts: Floats) -> Floats:
    """A point in the prior's coordinates near these masses, each trusted like so many objects."""
    medians = [prior.quantile(np.full(shape, 0.5)).ravel() for _, prior, shape in form.hyperparameters]
    free = form.free_coordinates(np.concatenate([[], *medians]))
    scales = form.scales(free)
    design = np.hstack([form.basis * scales, form.fixed_basis])
    design = design - counts @ design / counts.sum()  # the level of the masses is free
    weighted = design.T * counts
    standard = np.linalg.solve(weighted @ design + np.eye(len(weighted)), weighted @ (log_masses - form.mean))
    standard[: len(scales)] *= scales
    return np.concatenate([standard, free])


def _parts(form: LogisticForm, points: Floats) -> list[Floats]:
    return np.split(points, np.cumsum([form.basis.shape[1], form.fixed_basis.shape[1]]), axis=1)


def _scales(form: LogisticForm, free: Floats) -> Floats:
    return np.array([form.scales(point) for point in free])
