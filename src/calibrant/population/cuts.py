"""A cut on measured values with Gaussian errors: the chance to pass it, and measurements of those that do.

For a true value flat on an interval, the chance that the measurement lands between two limits is their overlap
with the interval, plus a blur of each pair of ends. Written so, it stays accurate in both tails.
"""

import math
from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.jit import kernel

_REACH = 37.0
_BISECTIONS = 60


@kernel(allocates=False)
def blur(distance: float, sd: float) -> float:
    """The integral of a normal tail from this distance outwards."""
    if abs(distance) >= _REACH * sd:
        return 0.0
    z = abs(distance) / sd
    return sd * (math.exp(-0.5 * z * z) / math.sqrt(2 * math.pi) - 0.5 * z * math.erfc(z / math.sqrt(2)))


@kernel(allocates=False)
def _pass_chance(left: float, right: float, sd: float, low: float, high: float) -> float:
    overlap = max(0.0, min(right, high) - max(left, low))
    blurs = blur(right - low, sd) - blur(left - low, sd) + blur(left - high, sd) - blur(right - high, sd)
    return max(0.0, overlap + blurs) / (right - left)


@kernel(allocates=False)
def _multiply_chances(lefts: Floats, rights: Floats, sds: Floats, low: float, high: float, out: Floats) -> None:
    for i in range(len(sds)):
        for j in range(len(lefts)):
            out[i, j] *= _pass_chance(lefts[j], rights[j], sds[i], low, high)


@kernel(allocates=False)
def _invert(lefts: Floats, rights: Floats, sds: Floats, low: float, high: float, levels: Floats) -> None:
    """Replace each level by that quantile of the measurements that pass."""
    for i in range(len(levels)):
        goal = levels[i] * _pass_chance(lefts[i], rights[i], sds[i], low, high)
        below, above = max(low, lefts[i] - _REACH * sds[i]), min(high, rights[i] + _REACH * sds[i])
        for _ in range(_BISECTIONS):
            middle = 0.5 * (below + above)
            if _pass_chance(lefts[i], rights[i], sds[i], low, middle) < goal:
                below = middle
            else:
                above = middle
        levels[i] = 0.5 * (below + above)


@dataclass(frozen=True, eq=False)
class Cut:
    """Objects are kept if their measured value lies within limits.

    Attributes:
        limits: The lowest and highest value kept, ``(dimension, 2)``.
        errors: A fair sample of the errors of all objects, kept or not, ``(row, dimension)``.
    """

    limits: Floats
    errors: Floats

    def chances(self, lows: Floats, sides: Floats) -> Floats:
        """The chance to pass, for each row of errors and a true value flat in each box: ``(row, box)``."""
        chances = np.ones((len(self.errors), len(lows)))
        for axis, (low, high) in enumerate(self.limits):
            left = lows[:, axis].copy()
            _multiply_chances(left, left + sides[:, axis], self.errors[:, axis].copy(), low, high, chances)
        return chances

    def measure(self, lows: Floats, sides: Floats, errors: Floats, rng: np.random.Generator) -> Floats:
        """A measurement that passes for each object, given its box and errors. No draw is wasted on a rejection."""
        values = rng.random((len(self.limits), len(lows)))
        for axis, (low, high) in enumerate(self.limits):
            left = lows[:, axis].copy()
            _invert(left, left + sides[:, axis], errors[:, axis].copy(), low, high, values[axis])
        return values.T.copy()
