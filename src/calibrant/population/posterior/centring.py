"""Fit the coordinates of a logistic prior to what the data say.

The data's information about the log fractions is taken to be Gaussian. Each coefficient is then described given the
later ones, with the earlier ones integrated out, as in a Cholesky factorisation. Coefficients that share one scale
are instead rotated until their information is diagonal, which holds at any scale.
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

    The prior's own are the standard normal fixed coefficients, the scaled ones and the free hyperparameters.
    """

    form: LogisticForm
    chart: LogisticChart
    rotation: Floats  # the prior's coefficients are this times the chart's

    @classmethod
    def fit(cls, form: LogisticForm, information: Floats, points: Floats) -> "Centring":
        """Centre on some points in the prior's coordinates, given the information about the log fractions."""
        basis, n_fixed = np.hstack([form.fixed_basis, form.basis]), form.fixed_basis.shape[1]
        size, scales = basis.shape[1], _scales(form, points)
        typical, rotation = np.sqrt(np.mean(scales**2, axis=0)), np.eye(size)
        shares_a_scale = len(form.spectrum.squared_frequencies) == 0 and np.all(form.spectrum.base == 1)
        n_coupled = 0 if n_fixed == size else n_fixed if shares_a_scale else size
        coupling, left = _eliminate(basis.T @ information @ basis, typical[:n_coupled].clip(1e-100))
        own = np.diag(left) * (n_fixed < size)  # with no scale to infer there is no funnel
        if shares_a_scale:
            own[n_fixed:], rotation[n_fixed:, n_fixed:] = np.linalg.eigh(left[n_fixed:, n_fixed:])
        own, coupling, coefficients = own.clip(0), coupling @ rotation, points[:, :size] @ rotation
        variances = (scales**2 / (1 + own * scales**2)).clip(1e-200)
        plausible = 4 * np.sqrt(own * (1 + own * typical**2))  # a few points give a noisy mean
        pull = np.clip(coefficients.mean(axis=0) / variances.mean(axis=0), -plausible, plausible)
        pull[:n_coupled] += np.average(coefficients @ coupling.T, axis=0, weights=variances[:, :n_coupled])
        matrices = lanes.padded(basis @ rotation), lanes.padded((basis @ rotation).T)
        return cls(form, LogisticChart(form.mean, *matrices, own, pull, coupling, form.spectrum), rotation)

    def to_chart(self, points: Floats) -> Floats:
        coupling, size = self.chart.coupling, len(self.rotation)
        coefficients, sds = points[:, :size] @ self.rotation, self._sds(points)
        excess = coefficients - sds**2 * self.chart.pull
        excess[:, : len(coupling)] += sds[:, : len(coupling)] ** 2 * (coefficients @ coupling.T)
        return np.hstack([np.divide(excess, sds, out=np.zeros_like(sds), where=sds > 0), points[:, size:]])

    def to_prior(self, positions: Floats) -> Floats:
        coupling, size, sds = self.chart.coupling, len(self.rotation), self._sds(positions)
        coefficients = sds * (positions[:, :size] + sds * self.chart.pull)
        for j in reversed(range(len(coupling))):
            coefficients[:, j] -= sds[:, j] ** 2 * (coefficients @ coupling[j])
        return np.hstack([coefficients @ self.rotation.T, positions[:, size:]])

    def _sds(self, points: Floats) -> Floats:
        scales = _scales(self.form, points)
        return scales / np.sqrt(1 + self.chart.information * scales**2)


def nearest_point(form: LogisticForm, log_masses: Floats, counts: Floats) -> Floats:
    """A point in the prior's coordinates near these masses, each trusted like so many objects."""
    medians = [prior.quantile(np.full(shape, 0.5)).ravel() for _, prior, shape in form.hyperparameters]
    free = form.free_coordinates(np.concatenate([[], *medians]))
    scales = _scales(form, free[None])[0]
    design = np.hstack([form.fixed_basis, form.basis]) * scales
    design = design - counts @ design / counts.sum()  # the level of the masses is free
    weighted = design.T * counts
    standard = np.linalg.solve(weighted @ design + np.eye(len(weighted)), weighted @ (log_masses - form.mean))
    return np.concatenate([standard * scales, free])


def _eliminate(information: Floats, scales: Floats) -> tuple[Floats, Floats]:
    """Integrate out the first coefficients in turn, under priors of these scales.

    Returns what the later coefficients take off the pull of each, and the information that is left.
    """
    leading = scales[:, None] * information[: len(scales)]
    root = np.linalg.cholesky(leading[:, : len(scales)] * scales + np.eye(len(scales)))
    explained = np.triu(np.linalg.solve(root, leading), 1)
    return (np.diag(root) / scales)[:, None] * explained, information - explained.T @ explained


def _scales(form: LogisticForm, points: Floats) -> Floats:
    """The prior sd of every coefficient, at points that end in the free hyperparameters."""
    free = points[:, points.shape[1] - len(form.spectrum.priors) :]
    return np.hstack([np.ones((len(points), form.fixed_basis.shape[1])), [form.scales(point) for point in free]])
