"""Special functions in the forms that stay accurate far into the tails. Cached kernels cannot call SciPy's."""

import math

from calibrant.core.jit import kernel

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
ROOT_TWO_PI = math.sqrt(2 * math.pi)


@kernel(allocates=False)
def log_rising(base: float, count: float) -> tuple[float, float]:
    """``lgamma(base + count) - lgamma(base) - count * log(base)``, and its derivative with respect to ``base``.

    Both vanish as ``base`` grows, where a difference of log gammas would be rounding error.
    """
    value = slope = 0.0
    start = base
    while base < 12:  # the recurrence carries the argument to where Stirling's series is good to 1e-14
        value -= math.log1p(count / base)
        slope += count / (base * (base + count))
        base += 1
    if base != start:
        value += count * math.log(base / start)
        slope += count / base - count / start
    growth = math.log1p(count / base)
    high, high_slope = _stirling_remainder(base + count)
    low, low_slope = _stirling_remainder(base)
    value += (base + count - 0.5) * growth - count + high - low
    return value, slope + growth - (base + count - 0.5) * count / (base * (base + count)) + high_slope - low_slope


@kernel(allocates=False)
def _stirling_remainder(x: float) -> tuple[float, float]:
    r = 1 / (x * x)
    value = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / x
    return value, -r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))


@kernel(allocates=False)
def mills_ratio(x: float) -> float:
    """The normal upper tail divided by the density, for ``x`` of at least 0."""
    if x < 25:
        return 0.5 * ROOT_TWO_PI * math.erfc(x / math.sqrt(2)) * math.exp(0.5 * x * x)
    fraction = x
    for depth in range(8, 0, -1):
        fraction = x + depth / fraction
    return 1 / fraction


@kernel(allocates=False)
def log_normal_mass(low: float, high: float) -> float:
    """The logarithm of the standard normal probability between two points."""
    if high < 0:
        low, high = -high, -low
    if low <= 0:
        return math.log(0.5 * (math.erf(high / math.sqrt(2)) - math.erf(low / math.sqrt(2))))
    tails = mills_ratio(low) - math.exp(0.5 * (low - high) * (low + high)) * mills_ratio(high)
    return math.log(tails) - 0.5 * low * low - LOG_ROOT_TWO_PI
