"""Coordinates for the masses of the bins, each with its prior.

A chart reads the start of a position. ``fill_masses`` gives unnormalised masses, and must come before
``log_prior`` and ``pull_back``, which reuse what it left in ``work``. ``pull_back`` turns the gradient of the rest of
the model with respect to the masses into the gradient with respect to the coordinates, and adds the prior's.
"""

import math
from typing import NamedTuple

from calibrant.core.arrays import Floats, Ints
from calibrant.core.densities import constrain, softplus
from calibrant.core.jit import kernel
from calibrant.population import lanes
from calibrant.population.priors.logistic_form import Spectrum, fill_scales


class LinearChart(NamedTuple):
    """The masses themselves, for Dirichlet and Gamma priors. Logarithms would give near-empty bins long tails.

    The prior is ``prod(mass**exponent) * sum(mass)**sum_exponent * exp(-rates . mass)``. Near zero it is too steep to
    integrate, so the force is softened there. For a negative exponent the density is softened with it, and the
    sampler makes up the difference by holding the bin still.
    """

    units: Floats
    exponents: Floats
    softening: Floats
    rates: Floats
    sum_exponent: float

    @kernel(allocates=False, inline=True, internal=True)
    def fill_masses(self, position: Floats, work: Floats, masses: Floats) -> None:
        for k in range(len(self.units)):
            masses[k] = self.units[k] * position[k]

    @kernel(allocates=False, internal=True)
    def log_prior(self, position: Floats, work: Floats, masses: Floats) -> float:
        total, mass = 0.0, 0.0
        for k in range(len(self.units)):
            mass += masses[k]
            total -= self.rates[k] * masses[k]
            if self.exponents[k] != 0:
                total += self.exponents[k] * math.log(position[k] + self.softening[k] * (self.exponents[k] < 0))
        return total + self.sum_exponent * math.log(mass)

    @kernel(allocates=False, inline=True, fast=True, internal=True)
    def pull_back(self, position: Floats, work: Floats, masses: Floats, slopes: Floats, gradient: Floats) -> None:
        mass = 0.0
        for k in range(len(self.units)):
            mass += masses[k]
        for k in range(len(self.units)):
            exponent, softening = self.exponents[k], self.softening[k]
            distance = position[k] + softening if exponent < 0 else max(position[k], softening)
            gradient[k] = self.units[k] * (slopes[k] + self.sum_exponent / mass - self.rates[k]) + exponent / distance


class LogChart(NamedTuple):
    """The logarithms of the masses, for any Dirichlet tree or for Gamma rates.

    A tree's density is the product over its branches of ``share**concentration``. It leaves the common level free,
    so ``level . position`` is given a standard normal prior. Gamma rates have ``rates`` and no ``parents``.
    """

    concentrations: Floats
    parents: Ints
    level: Floats
    rates: Floats

    @kernel(allocates=False, internal=True)
    def fill_masses(self, position: Floats, work: Floats, masses: Floats) -> None:
        n_bins, log_masses = len(self.level), work[0]
        for node in range(len(self.parents) + 1):
            log_masses[node] = position[node] if node < n_bins else -math.inf
        for node in range(len(self.parents)):
            own, others = log_masses[node], log_masses[self.parents[node]]
            log_masses[self.parents[node]] = own + softplus(others - own)
        log_total = log_masses[len(self.parents)] if len(self.parents) else 0.0
        for k in range(n_bins):
            masses[k] = math.exp(position[k] - log_total)

    @kernel(allocates=False, internal=True)
    def log_prior(self, position: Floats, work: Floats, masses: Floats) -> float:
        total, level = 0.0, 0.0
        for node in range(len(self.parents)):
            total += self.concentrations[node] * (work[0, node] - work[0, self.parents[node]])
        for k in range(len(self.rates)):
            total += self.concentrations[k] * position[k] - self.rates[k] * masses[k]
        for k in range(len(self.level)):
            level += self.level[k] * position[k]
        return total - 0.5 * level**2

    @kernel(allocates=False, internal=True)
    def pull_back(self, position: Floats, work: Floats, masses: Floats, slopes: Floats, gradient: Floats) -> None:
        log_masses, pulls, level = work[0], work[1], 0.0
        for node in range(len(self.parents) + 1):
            pulls[node] = 0.0
        for node in range(len(self.parents)):
            pulls[node] += self.concentrations[node]
            pulls[self.parents[node]] -= self.concentrations[node]
        for node in range(len(self.parents) - 1, -1, -1):
            parent = self.parents[node]
            pulls[node] += pulls[parent] * math.exp(log_masses[node] - log_masses[parent])
        for k in range(len(self.rates)):
            pulls[k] = self.concentrations[k] - self.rates[k] * masses[k]
        for k in range(len(self.level)):
            level += self.level[k] * position[k]
        for k in range(len(self.level)):
            gradient[k] = slopes[k] * masses[k] + pulls[k] - level * self.level[k]


# The rows of a logistic chart's work array.
_COEFFICIENTS, _SCALES, _STANDARD, _SHRINKAGE, _PULL, _BY_BIN, _BY_COEFFICIENT, _SCALE_SLOPES = range(8)


class LogisticChart(NamedTuple):
    """Partly centred coefficients of a logistic prior: the fixed ones, then the scaled ones, then the hyperparameters.

    Suppose that the data said of a coefficient only ``exp(pull * b - information * b**2 / 2)``. Its posterior would be
    normal, with a mean and sd that depend on its prior scale, and its coordinate is its z-score under that normal.
    Weak data then give the non-centred form and strong data the centred one, with no funnel in either.

    The basis is not orthogonal, so the pull on a coefficient depends on the later ones, which vary faster.
    """

    mean: Floats
    basis: Floats  # padded (bin, coefficient)
    basis_transposed: Floats
    information: Floats
    pull: Floats
    coupling: Floats  # the first rows of a strictly upper triangle; times the coefficients, it comes off the pull
    spectrum: Spectrum

    @kernel(allocates=False, fast=True, internal=True)
    def fill_masses(self, position: Floats, work: Floats, masses: Floats) -> None:
        size, coefficients, scales = len(self.pull), work[_COEFFICIENTS], work[_SCALES]
        n_fixed, free = size - len(self.spectrum.base), position[size : size + len(self.spectrum.priors)]
        fill_scales(self.spectrum, free, scales[n_fixed:size], work[_SCALE_SLOPES:])
        for j in range(size):
            scales[j] = scales[j] if j >= n_fixed else 1.0
            work[_SHRINKAGE, j] = 1 / math.sqrt(1 + self.information[j] * scales[j] ** 2)
        for j in range(size - 1, -1, -1):
            pull, root = self.pull[j], work[_SHRINKAGE, j]
            if j < len(self.coupling):
                row, later = self.coupling[j, j + 1 :], coefficients[j + 1 :]
                for other in range(len(row)):
                    pull -= row[other] * later[other]
            work[_PULL, j], work[_STANDARD, j] = pull, root * (position[j] + root * scales[j] * pull)
            coefficients[j] = scales[j] * work[_STANDARD, j]
        logs, peak = work[_BY_BIN], -math.inf
        lanes.times_matrix(coefficients, self.basis_transposed, logs)
        for k in range(len(self.mean)):
            logs[k] += self.mean[k]
            peak = logs[k] if logs[k] > peak else peak
        for k in range(len(self.mean)):
            masses[k] = math.exp(logs[k] - peak)

    @kernel(allocates=False, internal=True)
    def log_prior(self, position: Floats, work: Floats, masses: Floats) -> float:
        size, total = len(self.pull), 0.0
        for j in range(size):
            total += math.log(work[_SHRINKAGE, j]) - 0.5 * work[_STANDARD, j] ** 2
        for h in range(len(self.spectrum.priors)):
            total += constrain(self.spectrum.priors[h], position[size + h]).log_density
        return total

    @kernel(allocates=False, fast=True, internal=True)
    def pull_back(self, position: Floats, work: Floats, masses: Floats, slopes: Floats, gradient: Floats) -> None:
        size, by_coefficient, by_log_scale = len(self.pull), work[_BY_COEFFICIENT], work[_BY_BIN]
        for k in range(len(self.mean)):
            work[_BY_BIN, k] = slopes[k] * masses[k]
        lanes.times_matrix(work[_BY_BIN], self.basis, by_coefficient)
        for j in range(size):
            scale, root, standard = work[_SCALES, j], work[_SHRINKAGE, j], work[_STANDARD, j]
            by_standard, learned = scale * by_coefficient[j] - standard, 1 - root * root
            standard_slope = root * (root * scale * work[_PULL, j] * (1 - 2 * learned) - position[j] * learned)
            gradient[j] = root * by_standard
            by_log_scale[j] = by_standard * standard_slope + by_coefficient[j] * scale * standard - learned
            if j < len(self.coupling):
                row, later, by_pull = self.coupling[j, j + 1 :], by_coefficient[j + 1 :], gradient[j] * root * scale
                for other in range(len(row)):
                    later[other] -= row[other] * by_pull
        by_log_scale = by_log_scale[size - len(self.spectrum.base) :]
        for h in range(len(self.spectrum.priors)):
            slope = constrain(self.spectrum.priors[h], position[size + h]).log_density_slope
            for j in range(len(self.spectrum.base)):
                slope += by_log_scale[j] * work[_SCALE_SLOPES + h, j]
            gradient[size + h] = slope


Chart = LinearChart | LogChart | LogisticChart


def work_array(chart: Chart) -> Floats:
    """The room that a chart works in."""
    if isinstance(chart, LogisticChart):
        n_rows = _SCALE_SLOPES + len(chart.spectrum.priors) + 1
        return lanes.aligned_zeros(n_rows, max(chart.basis.shape[1], chart.basis_transposed.shape[1]))
    return lanes.aligned_zeros(2, len(chart.parents) + len(chart.level) if isinstance(chart, LogChart) else 1)
