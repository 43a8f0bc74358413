"""The fast sampler's metric, from the curvature of the posterior at a few draws.

The mean Hessian is known well from a handful of points, where a covariance would need thousands. It misses what
walls and long tails do, so those two are read from the spread of the draws.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.population import lanes
from calibrant.population.engines.hmc.sparse import Sparse
from calibrant.population.engines.hmc.step import Tuning
from calibrant.population.posterior.charts import LinearChart
from calibrant.population.posterior.density import Table, add_curvature
from calibrant.population.posterior.space import Space

# These were chosen for the most effective draws per gradient over a dozen catalogues. The optimum is broad.
DURATION = 1.9  # a little over a quarter of an orbit, so that successive draws lean apart
_WALL_STIFFNESS = 3.0  # over the squared reach of a mass
_SOFTENING = 0.3  # of the scale of a sparse bin's tail
_TINY = 0.7  # of the distance that a sparse bin can move alone
_TRADES = 3  # in one move, for each trader
_LEAST_STIFFNESS = 0.02  # of a coordinate whose prior has a scale near 1


def tune(space: Space, table: Table, draws: Floats, target_acceptance: float) -> tuple[Space, Tuning]:
    """The tuning for ``(draw, coordinate)`` positions, and the space with its prior softened to match."""
    chart, size, gravity, sparse = space.chart, draws.shape[1], np.empty(0), None
    if isinstance(chart, LinearChart):
        # The softened part of a sparse prior curves the wrong way, and its effect shows in the spread instead.
        convex = replace(space, chart=chart._replace(exponents=chart.exponents.clip(0)))
        precision, forces = _mean_curvature(convex, table, draws)
        n_bins = len(chart.units)
        gravity, softening, reach, sparse = _walls(
            chart.exponents, draws[:, :n_bins], precision[:n_bins, :n_bins], forces[:n_bins]
        )
        precision[np.diag_indices(n_bins)] += _WALL_STIFFNESS / reach**2
        space = replace(space, chart=chart._replace(softening=softening))
    else:
        precision = _mean_curvature(space, table, draws)[0]

    scales = np.sqrt(np.abs(np.diag(precision)).clip(1e-12))
    stiffness, axes = np.linalg.eigh(precision / scales[:, None] / scales)
    stiffness = np.maximum(np.abs(stiffness), _least_stiffness(space, axes / scales[:, None]))
    root = np.sqrt(stiffness)[:, None] * axes.T * scales
    widest = 1.0
    if len(draws) > size / 2:
        variances, directions = np.linalg.eigh(np.cov(root @ draws.T).reshape(size, size))
        # Chance alone spreads the eigenvalues this far. Going halfway to the rest suits both the bulk and the tails.
        widths = np.sqrt(np.maximum(variances / (1 + np.sqrt(size / len(draws))) ** 2, 1.0))
        root, widest = (directions / np.sqrt(widths)).T @ root, float(widths[-1])
    inverse = np.linalg.inv(root)
    matrices = lanes.padded(root), lanes.padded(inverse @ inverse.T)
    return space, Tuning(*matrices, DURATION * np.sqrt(widest), target_acceptance, gravity, sparse)


def _mean_curvature(space: Space, table: Table, draws: Floats) -> tuple[Floats, Floats]:
    """Minus the mean Hessian, and the mean force."""
    size = draws.shape[1]
    points = np.array(draws[:: -(-len(draws) // int(np.clip(400 // size, 8, 24)))])
    curvature, gradients = np.zeros((size, size)), np.zeros((3, size))
    add_curvature(space.posterior(table), points, gradients, curvature)
    return (curvature + curvature.T) / 2, gradients[2]


def _least_stiffness(space: Space, directions: Floats) -> Floats:
    """A floor under the curvature of each direction, against noise that would leave it unbounded."""
    free = directions[len(space.chart.units) :] if isinstance(space.chart, LinearChart) else directions
    return np.asarray(np.maximum(_LEAST_STIFFNESS * (free**2).sum(axis=0), 1e-12))


class _Walls(NamedTuple):
    gravity: Floats
    softening: Floats
    reach: Floats  # of each mass, from its wall
    sparse: Sparse | None


def _walls(exponents: Floats, masses: Floats, precision: Floats, forces: Floats) -> _Walls:
    stiffness = np.abs(np.diag(precision)).clip(1e-12)
    leeway = 1 / np.sqrt(stiffness + forces**2)  # how far a mass can move alone
    mean, sparse = masses.mean(axis=0).clip(1e-100), exponents < 0
    tail = masses.var(axis=0) / mean  # the scale of a Gamma's tail, whatever its shape
    gravity = np.where(mean < 3 * tail, np.minimum(forces, 0.0), 0.0)
    if not sparse.any():
        return _Walls(gravity, 0.1 * mean, mean + tail, None)
    # A sparse bin may have spent all these draws at the wall, so its leeway is a floor.
    tail = np.where(sparse, np.maximum(tail, np.minimum(leeway, 3.0)), tail)
    near_wall = sparse & (mean < 20 * tail)
    # All tiny masses are redrawn at once, so together they must change the likelihood little.
    crowd = max(1.0, np.sqrt(np.sum(exponents + 1, where=sparse & (mean < 3 * tail))) / 2)
    tiny = np.where(sparse, _TINY * np.minimum(leeway, tail) / crowd, 0.0)
    overlap = precision / np.sqrt(np.outer(stiffness, stiffness))
    np.fill_diagonal(overlap, -np.inf)
    bins = np.flatnonzero(near_wall & (len(mean) > 1))
    rivals = np.argsort(-overlap[bins], axis=1)[:, [0, int(len(mean) > 2)]]
    softening = np.where(sparse, _SOFTENING * tail, 0.1 * mean)
    return _Walls(gravity, softening, mean + tail, Sparse(tiny, np.column_stack([bins, rivals]), _TRADES * len(bins)))
