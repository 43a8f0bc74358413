"""The shape k of a distribution's tail, from a generalised Pareto fit to its most extreme draws.

Moments exist only below order 1 / k. Past k = 0.7 an average converges too slowly to be of use, however small
its standard error looks. The fit is that of Zhang and Stephens (2009), as used by Vehtari et al. (2024).
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.jit import kernel
from calibrant.diagnostics.convergence.blocks import Block, per_scalar

MIN_TAIL = 5
_PRIOR_WEIGHT = 10  # pulls k towards 0.5, as that many draws would


def pareto_k(draws: ArrayLike) -> Floats:
    """The shape of the heavier tail of each scalar in ``(chain, draw, ...)``. Above 0.7, distrust its mean.

    It is NaN if ties leave no tail to fit, as they do for most discrete variables.
    """
    return per_scalar(tail_shape, draws)


def pareto_k_limit(n_draws: int) -> float:
    """The largest k at which this many draws give a reliable average."""
    return min(1 - 1 / math.log10(max(n_draws, 10)), 0.7)


def tail_length(n_draws: int, relative_efficiency: float = 1.0) -> int:
    """How many of the largest draws count as the tail."""
    return math.ceil(min(0.2 * n_draws, 3 * math.sqrt(n_draws / relative_efficiency)))


def tail_shape(block: Block) -> Floats:
    ordered, length = block.ordered, tail_length(block.ordered.shape[1])
    if length < MIN_TAIL:
        return np.full(len(ordered), np.nan)
    upper = ordered[:, -length:] - ordered[:, -length - 1, None]
    lower = ordered[:, length, None] - ordered[:, length - 1 :: -1]
    shapes = fit_pareto(np.concatenate([upper, lower]))[0]
    return np.asarray(np.fmax(*shapes.reshape(2, -1)))


def fit_pareto(excesses: Floats) -> Floats:
    """Shapes and scales, ``(2, row)``, for rows of ascending excesses. NaN if a quarter of a row is zero."""
    fits = np.empty((2, len(excesses)))
    _fit_rows(np.ascontiguousarray(excesses), np.empty((3, 30 + math.isqrt(excesses.shape[1]))), fits)
    return fits


@kernel(allocates=False)
def _fit_rows(excesses: Floats, work: Floats, fits: Floats) -> None:
    """Average theta = -k / scale over a grid, weighted by its profile likelihood, in units of the largest excess."""
    length, n_grid = excesses.shape[1], work.shape[1]
    thetas, logs, products = work[0], work[1], work[2]
    for row in range(excesses.shape[0]):
        tail = excesses[row]
        largest = tail[length - 1]
        quartile = tail[(length + 2) // 4 - 1] / largest
        if not quartile > 1e-300:
            fits[0, row] = fits[1, row] = np.inf if quartile > 0 else np.nan
            continue
        for point in range(n_grid):
            thetas[point] = 1 + (1 - math.sqrt(n_grid / (point + 0.5))) / (3 * quartile)
            logs[point], products[point] = 0.0, 1.0
        # One logarithm serves as many factors as cannot overflow or vanish together.
        run = int(720 / (20 + math.log(2 - thetas[0])))
        for index in range(length):
            excess = tail[index] / largest
            for point in range(n_grid):
                products[point] *= 1 - thetas[point] * excess
            if (index + 1) % run == 0 or index == length - 1:
                for point in range(n_grid):
                    logs[point] += math.log(products[point])
                    products[point] = 1.0
        theta = _posterior_mean(thetas, logs, length)
        shape = 0.0
        for index in range(length):
            shape += math.log1p(-theta * (tail[index] / largest))
        fits[0, row] = (shape + 0.5 * _PRIOR_WEIGHT) / (length + _PRIOR_WEIGHT)
        fits[1, row] = -shape / length / theta * largest


@kernel(allocates=False)
def _posterior_mean(thetas: Floats, logs: Floats, length: int) -> float:
    """Weigh each theta, given its sum of log(1 - theta x) in ``logs``, which this overwrites."""
    best = -np.inf
    for point in range(thetas.size):
        shape = logs[point] / length
        logs[point] = length * (math.log(-thetas[point] / shape) - shape - 1) if shape != 0 else -np.inf
        best = logs[point] if logs[point] > best else best
    total = mean = 0.0
    for point in range(thetas.size):
        weight = math.exp(logs[point] - best)
        total += weight
        mean += weight * thetas[point]
    return mean / total
