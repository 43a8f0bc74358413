"""The masses of highest likelihood, by sequential quadratic programming.

``exposure . x - sum_i w_i log(L_i . x + offset_i)`` is convex in x >= 0. Each step minimises its quadratic model by
non-negative least squares, which finds the empty bins exactly. EM only approaches them, over thousands of steps.
"""

from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.jit import kernel
from calibrant.population import lanes
from calibrant.population.lanes import WIDTH
from calibrant.population.tiles import Tiles, add_gradient, log_likelihood

MAX_STEPS = 200

_EM_STEPS = 4
_RIDGE = 1e-10
_STEP_LENGTHS = (1.0, 0.9, *0.5 ** np.arange(1, 30))
_TINY = 1e-150


class Point(NamedTuple):
    """Masses, with the loss there and each bin's pull, ``sum_i w_i L_ik / (L_i . x + offset_i)``."""

    masses: Floats
    loss: float
    pull: Floats


class Problem(NamedTuple):
    """A likelihood to maximise. A bin with no exposure stays empty."""

    tiles: Tiles
    exposure: Floats
    n_objects: float
    has_background: bool

    def at(self, masses: Floats) -> Point:
        """Evaluate these masses. Without a background their best scale is known, and is applied first."""
        if not self.has_background:
            masses = masses * (self.n_objects / max(float(self.exposure @ masses), _TINY))
        pull = np.zeros(len(masses))
        add_gradient(self.tiles, masses, _TINY, pull)
        return Point(masses, float(self.exposure @ masses) - log_likelihood(self.tiles, masses), pull)

    def ratios(self, pull: Floats) -> Floats:
        """Pull over exposure. At the optimum it is 1 in the occupied bins, and at most 1 in the others."""
        ratios: Floats = np.divide(pull, self.exposure, out=np.zeros(len(pull)), where=self.exposure > 0)
        return ratios

    def gap(self, masses: Floats, pull: Floats) -> float:
        """The KKT gap. Its second term, for too many objects in all, is zero without a background."""
        surplus = float((self.exposure - pull) @ masses) / max(self.n_objects, 1.0)
        return max(float(self.ratios(pull).max()) - 1, surplus, 0.0)


def first_guess(problem: Problem) -> Floats:
    """A few EM steps from equal detections in each bin, which give every bin the right order of magnitude."""
    masses = problem.ratios(np.full(len(problem.exposure), problem.n_objects / len(problem.exposure)))
    for _ in range(_EM_STEPS):
        pull = np.zeros(len(masses))
        add_gradient(problem.tiles, masses, _TINY, pull)
        masses = masses * problem.ratios(pull)
    return masses


def descend(problem: Problem, masses: Floats, tolerance: float, max_steps: int = MAX_STEPS) -> tuple[Point, int]:
    """Step until the KKT gap is within the tolerance. Return the last point, and the number of steps."""
    point = problem.at(masses)
    for n_steps in range(max_steps):
        if problem.gap(point.masses, point.pull) <= tolerance:
            return point, n_steps
        point = _line_search(problem, point, newton_target(problem, point.masses, point.pull))
    return point, max_steps


def newton_target(problem: Problem, masses: Floats, pull: Floats) -> Floats:
    """The non-negative minimum of the quadratic model at these masses."""
    from scipy.linalg import solve_triangular
    from scipy.optimize import nnls

    curvature = np.zeros((len(masses), len(masses)))
    _add_curvature(problem.tiles, masses, lanes.aligned_zeros(len(masses), WIDTH), curvature)
    # Empty bins that are far from entering would only add their rounding errors to the least squares.
    ratios, near = problem.ratios(pull), 1 - min(10 * problem.gap(masses, pull), 0.5)
    free = np.flatnonzero((np.diag(curvature) > 0) & (ratios > np.where(masses > 0, 1e-6, near)))
    target = np.zeros(len(masses))
    if len(free):
        scales = np.sqrt(np.diag(curvature)[free])
        # The ridge shortens the step along directions that the data leave open, but does not move the optimum.
        lower = np.linalg.cholesky(
            curvature[np.ix_(free, free)] / scales / scales[:, None] + _RIDGE * np.eye(len(free))
        )
        downhill = solve_triangular(lower, (pull - problem.exposure)[free] / scales, lower=True, check_finite=False)
        target[free] = nnls(lower.T, (masses[free] * scales) @ lower + downhill, maxiter=50 * len(free))[0] / scales
    return target


def _line_search(problem: Problem, point: Point, target: Floats) -> Point:
    """Move towards the target as far as lowers the loss and leaves every object some bin that explains it.

    The quadratic model underrates the cost of emptying an object's last bin, and Newton steps refill one only by
    doubling. An EM step, which always lowers the loss, refills it at once.
    """
    slope = (problem.exposure - point.pull) @ (target - point.masses)
    rounding = 1e-12 * (abs(point.loss) + problem.n_objects)
    most_ratio = max(problem.ratios(point.pull).max(), 20.0)
    for length in _STEP_LENGTHS:
        trial = problem.at((1 - length) * point.masses + length * target)
        if (
            trial.loss <= point.loss + 1e-4 * length * slope + rounding
            and problem.ratios(trial.pull).max() <= most_ratio
        ):
            point = trial
            break
    ratios = problem.ratios(point.pull)
    return problem.at(point.masses * ratios) if length < 1 or ratios.max() > 1.2 else point


@kernel(allocates=False)
def _add_curvature(tiles: Tiles, masses: Floats, scaled: Floats, curvature: Floats) -> None:
    """Add ``sum_i w_i L_i L_i' / (L_i . x + offset_i)^2`` to the lower triangle."""
    for tile in range(len(tiles.spans)):
        stored, first, width = tiles.spans[tile, 0], tiles.spans[tile, 1], tiles.spans[tile, 2]
        products = lanes.load(tiles.offsets, tile)
        for column in range(width):
            entries = lanes.load(tiles.values, stored + column)
            products = lanes.multiply_add(entries, lanes.spread(masses[first + column]), products)
        products = lanes.larger(products, lanes.spread(_TINY))
        factors = lanes.divide(lanes.divide(lanes.load(tiles.weights, tile), products), products)
        for column in range(width):
            entries = lanes.load(tiles.values, stored + column)
            lanes.store(scaled, column, entries)
            weighted, row = lanes.multiply_add(entries, factors, lanes.spread(0.0)), curvature[first + column, first:]
            for other in range(column + 1):
                row[other] += lanes.dot(weighted, lanes.load(scaled, other))
