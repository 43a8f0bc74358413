"""Special functions in the forms that stay accurate far into the tails. Cached kernels cannot call SciPy's."""

import math

from calibrant.core.jit import kernel

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
ROOT_TWO_PI = math.sqrt(2 * math.pi)
_SHORT_PRODUCT = 32


@kernel(allocates=False, inline=True)
def log_one_plus(x: float) -> float:
    """``log1p(x)`` as a logarithm less the rounding error of its argument. The C library's is twice as slow."""
    total = 1 + x
    return math.log(total) - ((total - 1 - x) / total if 0 < total < math.inf else 0.0)


@kernel(allocates=False)
def log_rising(base: float, count: float) -> tuple[float, float]:
    """``lgamma(base + count) - lgamma(base) - count * log(base)``, and its derivative with respect to ``base``.

    Both vanish as ``base`` grows, where a difference of log gammas would be rounding error.
    """
    if count <= _SHORT_PRODUCT and count == math.floor(count) and base > 1e-6:
        return _log_rising_product(1 / base, int(count))
    value = slope = 0.0
    start, product = base, 1.0
    while base < 12:  # the recurrence carries the argument to where Stirling's series is good to 1e-14
        ratio = base / (base + count)
        product, slope, base = product * ratio, slope + (1 - ratio) / base, base + 1
        if product < 1e-100 or base >= 12:
            value, product = value + math.log(product), 1.0
    if base != start:
        value += count * math.log(base / start)
        slope += count / base - count / start
    growth = log_one_plus(count / base)
    high, high_slope = _stirling_remainder(base + count)
    low, low_slope = _stirling_remainder(base)
    value += (base + count - 0.5) * growth - count + high - low
    return value, slope + growth - (base + count - 0.5) * count / (base * (base + count)) + high_slope - low_slope


@kernel(allocates=False)
def _log_rising_product(inverse: float, count: int) -> tuple[float, float]:
    """``log_rising`` as one logarithm, of the product of ``1 + k / base`` over ``k`` below ``count``."""
    product, derivative = 1.0, 0.0  # with respect to the inverse of the base
    for k in range(1, count):
        factor = 1 + k * inverse
        product, derivative = product * factor, derivative * factor + product * k
    return math.log(product), -inverse * inverse * derivative / product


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
