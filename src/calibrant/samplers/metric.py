"""The linear map under which a posterior looks most like a standard normal.

For a Gaussian with covariance C, draws have covariance C and gradients have its inverse. The geometric mean of
the first with the inverse of the second minimises the Fisher divergence to a standard normal, and is exact for a
Gaussian from very few draws, converged or not. Coordinates are scaled first; then only the directions that are
still far from unit scale are stretched, so the map is diagonal, of low rank or dense as the posterior requires.
"""

from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.jit import kernel

_RIDGE = 1e-5
_LEAST_STRETCH = 1.5  # a direction nearer to unit scale than this factor is not worth its arithmetic


class Metric(NamedTuple):
    """The map ``diag(scales) (I + directions' diag(stretches - 1) directions)``, from whitened coordinates."""

    scales: Floats
    directions: Floats  # (rank, dimension), orthonormal
    stretches: Floats


def diagonal_metric(scales: Floats) -> Metric:
    """A metric that only scales each coordinate."""
    return Metric(np.array(scales, np.float64), np.empty((0, len(scales))), np.empty(0))


def fisher_metric(positions: Floats, gradients: Floats, previous: Metric, diagonal: bool = False) -> Metric:
    """Estimate the metric from draws and their gradients. A coordinate that did not move keeps its scale."""
    positions, gradients = positions - positions.mean(axis=0), gradients - gradients.mean(axis=0)
    with np.errstate(all="ignore"):
        spread, steepness = positions.std(axis=0), gradients.std(axis=0)
        scales = np.sqrt(spread / steepness)
        usable = np.isfinite(scales) & (scales > 0)
        scales = np.where(usable, scales, previous.scales)
    if diagonal or not usable.all():
        return diagonal_metric(scales)
    # Both now have the same spread in each coordinate; making it about 1 gives the ridge its meaning.
    size = np.sqrt(len(positions) * np.median(spread * steepness))
    positions, gradients = positions / (scales * size), gradients * (scales / size)
    basis = np.linalg.qr(np.concatenate([positions, gradients]).T)[0]
    positions, gradients = positions @ basis, gradients @ basis
    ridge = _RIDGE * np.eye(basis.shape[1])
    variances, axes = np.linalg.eigh(
        _geometric_mean(positions.T @ positions + ridge, gradients.T @ gradients + ridge),
    )
    stretches = np.sqrt(np.maximum(variances, _RIDGE**2))
    kept = np.abs(np.log(stretches)) > np.log(_LEAST_STRETCH)
    return Metric(scales, np.ascontiguousarray((basis @ axes[:, kept]).T), stretches[kept])


def _geometric_mean(covariance: Floats, precision: Floats) -> Floats:
    """The positive definite solution X of ``X precision X = covariance``."""
    values, vectors = np.linalg.eigh(precision)
    roots = np.sqrt(np.maximum(values, _RIDGE))
    middle, axes = np.linalg.eigh((vectors * roots).T @ covariance @ (vectors * roots))
    half = (vectors / roots) @ axes * np.maximum(middle, _RIDGE**2) ** 0.25
    mean: Floats = half @ half.T
    return mean


@kernel(fast=True, allocates=False)
def stretch(metric: Metric, vector: Floats) -> None:
    """Apply the part of the map that is not diagonal, in place."""
    for j in range(len(metric.stretches)):
        along = 0.0
        for i in range(len(vector)):
            along += metric.directions[j, i] * vector[i]
        along *= metric.stretches[j] - 1.0
        for i in range(len(vector)):
            vector[i] += along * metric.directions[j, i]
