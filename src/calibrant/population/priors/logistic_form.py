"""A Gaussian prior on the log fractions: ``mean + fixed_basis @ normals + basis @ (scales * normals)``.

Hyperparameters enter only through the scales: an amplitude that multiplies them all and, for a Gaussian process,
a length per axis that damps the high frequencies.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.densities import constrain, unconstrain
from calibrant.core.distributions import Distribution
from calibrant.core.errors import InputError
from calibrant.core.jit import kernel
from calibrant.population.priors.base import softmax


class Spectrum(NamedTuple):
    """How the scales follow from the hyperparameters: the amplitude, if it is inferred, then each inferred length."""

    priors: Floats  # (hyperparameter, ...), each a packed distribution
    base: Floats  # the scales at an amplitude of 1, before any damping
    squared_frequencies: Floats  # (inferred length, coefficient)
    smoothness: float  # Matern's nu; infinite for the squared exponential


@kernel(allocates=False)
def fill_scales(spectrum: Spectrum, free: Floats, scales: Floats, slopes: Floats) -> None:
    """The scales at these free hyperparameters, and ``slopes[h, j]``: d log scale[j] / d free[h].

    ``slopes`` has one more row, to work in.
    """
    n_lengths = len(spectrum.squared_frequencies)
    n_amplitudes, common = len(free) - n_lengths, 1.0
    if n_amplitudes:
        amplitude = constrain(spectrum.priors[0], free[0])
        common = amplitude.value
        for j in range(len(scales)):
            slopes[0, j] = amplitude.value_slope / amplitude.value
    for j in range(len(scales)):
        scales[j] = 0.0 if n_lengths else common * spectrum.base[j]
    if n_lengths == 0:
        return
    squared_phases, steepness = scales, slopes[len(free)]
    for axis in range(n_lengths):
        length = constrain(spectrum.priors[n_amplitudes + axis], free[n_amplitudes + axis])
        common *= math.sqrt(length.value)
        for j in range(len(scales)):
            squared_phases[j] += spectrum.squared_frequencies[axis, j] * length.value**2
    for j in range(len(scales)):
        damping, steepness[j] = spectral_damping(squared_phases[j], spectrum.smoothness, n_lengths)
        scales[j] = common * spectrum.base[j] * damping
    for axis in range(n_lengths):
        h = n_amplitudes + axis
        length = constrain(spectrum.priors[h], free[h])
        for j in range(len(scales)):
            squared_phase = spectrum.squared_frequencies[axis, j] * length.value**2
            slopes[h, j] = (0.5 - steepness[j] * squared_phase) * length.value_slope / length.value


@kernel(allocates=False)
def spectral_damping(squared_phase: float, smoothness: float, n_dims: int) -> tuple[float, float]:
    """The root of the spectral density relative to frequency 0, and -2 d log of it / d squared phase."""
    if math.isinf(smoothness):
        return math.exp(-squared_phase / 4), 0.5
    power = smoothness / 2 + n_dims / 4
    return (1 + squared_phase / (2 * smoothness)) ** -power, 2 * power / (2 * smoothness + squared_phase)


@dataclass(frozen=True, eq=False)
class LogisticForm:
    """A logistic prior on given bins.

    Attributes:
        mean: The mean log fraction of each bin, up to a constant.
        fixed_basis: ``(bin, coefficient)``, for the standard normal coefficients that no hyperparameter scales.
        basis: ``(bin, coefficient)``, for the others.
        spectrum: Their scales.
        hyperparameters: The name, prior and shape of each inferred hyperparameter, in the order of ``spectrum``.
    """

    mean: Floats
    fixed_basis: Floats
    basis: Floats
    spectrum: Spectrum
    hyperparameters: tuple[tuple[str, Distribution, tuple[int, ...]], ...] = ()

    @classmethod
    def without_hyperparameters(cls, mean: Floats, basis: Floats) -> "LogisticForm":
        """The prior with covariance ``basis @ basis.T``."""
        nothing = Spectrum(np.empty((0, 6)), np.empty(0), np.empty((0, 0)), math.inf)
        return cls(mean, basis, np.empty((len(mean), 0)), nothing)

    def scales(self, free: Floats) -> Floats:
        """The scales at these free coordinates of the hyperparameters."""
        scales = np.empty(len(self.spectrum.base))
        fill_scales(self.spectrum, np.array(free), scales, np.empty((len(free) + 1, len(scales))))
        return scales

    def free_coordinates(self, values: Floats) -> Floats:
        """The free coordinates of the hyperparameters' values."""
        return np.array([unconstrain(*pair) for pair in zip(self.spectrum.priors, values, strict=True)])

    def named(self, values: Floats) -> dict[str, Floats]:
        """Split ``(..., hyperparameter)`` values by name."""
        named, start = {}, 0
        for name, _, shape in self.hyperparameters:
            named[name] = values[..., start : start + math.prod(shape)].reshape(values.shape[:-1] + shape)
            start += math.prod(shape)
        return named

    def sample(self, rng: np.random.Generator) -> dict[str, Floats]:
        """One draw of the fractions and the hyperparameters."""
        values = np.array([x for _, prior, shape in self.hyperparameters for x in prior.sample(shape, rng).flat])
        log_masses = self.mean + self.fixed_basis @ rng.standard_normal(self.fixed_basis.shape[1])
        if self.hyperparameters:
            scales = self.scales(self.free_coordinates(values))
            log_masses += self.basis @ (scales * rng.standard_normal(len(scales)))
        return {"fractions": softmax(log_masses), **self.named(values)}

    def log_density(self, fractions: Floats) -> Floats:
        """The normalised density of ``(..., bin)`` fractions, with respect to all of them but the last."""
        logs = np.log(fractions)
        ratios = (logs - self.mean)[..., :-1] - (logs - self.mean)[..., -1:]
        variances, directions = self._log_ratio_axes
        squares = ((ratios @ directions) ** 2 / variances).sum(axis=-1)
        return np.asarray(-0.5 * (squares + np.log(2 * np.pi * variances).sum()) - logs.sum(axis=-1))

    @cached_property
    def _log_ratio_axes(self) -> tuple[Floats, Floats]:
        if self.hyperparameters:
            names = " and ".join(name for name, _, _ in self.hyperparameters)
            raise InputError(f"This prior has no closed-form density while it infers its {names}. Give a number.")
        contrasts = self.fixed_basis[:-1] - self.fixed_basis[-1]
        variances, directions = np.linalg.eigh(contrasts @ contrasts.T)
        if variances[0] <= 1e-12 * variances[-1]:
            raise InputError("This prior has no density, because its covariance fixes a ratio of the fractions.")
        return variances, directions
