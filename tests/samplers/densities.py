"""Log densities with known answers."""

from typing import NamedTuple

import numpy as np

from calibrant import diagnostics
from calibrant.core.jit import kernel


class Gaussian(NamedTuple):
    """A compiled target."""

    mean: np.ndarray
    precision: np.ndarray

    @kernel(allocates=False)
    def log_density(self, position, gradient):
        value = 0.0
        for i in range(len(position)):
            gradient[i] = 0.0
            for j in range(len(position)):
                gradient[i] -= self.precision[i, j] * (position[j] - self.mean[j])
            value += 0.5 * gradient[i] * (position[i] - self.mean[i])
        return value


def gaussian(mean, covariance):
    precision = np.linalg.inv(covariance)

    def log_density(x):
        gradient = precision @ (mean - x)
        return 0.5 * gradient @ (x - mean), gradient

    return log_density


def log_gamma(shapes):
    """The logarithms of independent Gamma variates, which are skewed to the left."""
    return lambda x: (np.sum(shapes * x - np.exp(x)), shapes - np.exp(x))


def funnel(x):
    with np.errstate(all="ignore"):
        precision, squares = np.exp(-x[0]), x[1:] @ x[1:]
        value = -(x[0] ** 2) / 18 - 0.5 * (len(x) - 1) * x[0] - 0.5 * precision * squares
        return value, np.append(-x[0] / 9 - 0.5 * (len(x) - 1) + 0.5 * precision * squares, -precision * x[1:])


def rotated(variances, rng):
    axes = np.linalg.qr(rng.normal(size=(len(variances),) * 2))[0]
    return axes * variances @ axes.T


def largest_error(draws, mean, sd):
    """The worst error of a mean or a variance, in Monte Carlo standard errors.

    Tests hold it below 4.5, which a right sampler exceeds about once in 100,000 for each number compared.
    """
    scores = (draws - mean) / sd
    moments = np.stack([scores, scores**2 - 1], axis=2)
    return np.max(np.abs(moments.mean(axis=(0, 1))) / diagnostics.mcse(moments))


def codes(result):
    return {finding.code for finding in result.findings}
