"""The densities of :mod:`calibrant.core.distributions`, for kernels. Each takes ``Distribution.packed``.

Samplers move on a free coordinate: the standard variate itself, its logarithm if it is positive, or its logit
if it lies between 0 and 1.
"""

import math
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.distributions import BETA, GAMMA, HALF_CAUCHY, HALF_NORMAL, LOG_NORMAL, NORMAL, STUDENT_T
from calibrant.core.jit import kernel


class Constrained(NamedTuple):
    """A parameter at one free coordinate. Slopes are derivatives with respect to that coordinate."""

    value: float
    value_slope: float
    log_density: float  # of the free coordinate, so the Jacobian is included
    log_density_slope: float


@kernel(allocates=False)
def constrain(packed: Floats, free: float) -> Constrained:
    """Turn a free coordinate into the parameter, with its normalised prior density."""
    family, first, second = int(packed[0]), packed[1], packed[2]
    if family <= STUDENT_T:
        x, x_slope = free, 1.0
    elif family == BETA:
        x = 1 / (1 + math.exp(-free))
        x_slope = x / (1 + math.exp(free))
    else:
        x = x_slope = math.exp(free)

    if family == NORMAL:
        log_density, slope = -0.5 * x * x, -x
    elif family == STUDENT_T:
        log_density, slope = (
            -0.5 * (first + 1) * math.log1p(x * x / first),
            -(first + 1) * x / (first + x * x),
        )
    elif family == HALF_NORMAL:
        log_density, slope = free - 0.5 * x * x, 1 - x * x
    elif family == HALF_CAUCHY:
        log_density, slope = free - softplus(2 * free), -math.tanh(free)
    elif family == LOG_NORMAL:
        log_density, slope = -0.5 * (free / first) ** 2, -free / first**2
    elif family == GAMMA:
        log_density, slope = first * free - x, first - x
    elif family == BETA:
        log_density, slope = -first * softplus(-free) - second * softplus(free), first - (first + second) * x
    else:
        log_density, slope = -first * free - 1 / x, 1 / x - first
    return Constrained(packed[3] + packed[4] * x, packed[4] * x_slope, log_density + packed[5], slope)


@kernel(allocates=False)
def unconstrain(packed: Floats, value: float) -> float:
    """The free coordinate of a value; NaN outside the support, and infinite on its edge."""
    x: float = (value - packed[3]) / packed[4]
    if packed[0] <= STUDENT_T:
        return x
    return float(np.log(x) - np.log1p(-x) if packed[0] == BETA else np.log(x))


@kernel(allocates=False)
def softplus(x: float) -> float:
    """``log(1 + exp(x))`` without overflow."""
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


@kernel
def log_densities(packed: Floats, values: Floats) -> Floats:
    """The log density of each value, on its own scale."""
    result = np.empty(len(values))
    for i in range(len(values)):
        free = unconstrain(packed, values[i])
        if math.isnan(values[i]):
            result[i] = np.nan
        elif math.isnan(free) or math.isinf(values[i]):
            result[i] = -np.inf
        else:
            # An edge of the support takes the limit from inside.
            point = constrain(packed, math.copysign(600.0, free) if math.isinf(free) else free)
            result[i] = point.log_density - np.log(abs(point.value_slope))
    return result
