"""The normal density averaged over intervals, accurate far into both tails.

A difference of two distribution functions loses the upper tail, so each edge gets the mass of its own nearer
tail. For a centre far outside the edges those masses are scaled by exp(distance^2 / 2), so none underflows.
"""

import math

from calibrant.core.arrays import Floats
from calibrant.core.jit import kernel

_ROOT_HALF = math.sqrt(0.5)
_PEAK = 1 / math.sqrt(2 * math.pi)
# Masses beyond this many sds are under 1e-299, and would soon be slow subnormal numbers.
_REACH = 37.0


@kernel(allocates=False)
def _tail(z: float, shift: float) -> float:
    """The mass beyond ``z >= shift >= 0``, times exp(shift^2 / 2)."""
    drop = (z - shift) * (z + shift)
    if drop > _REACH * _REACH:
        return 0.0
    if shift == 0.0:
        return 0.5 * math.erfc(z * _ROOT_HALF)
    if z < _REACH:
        return 0.5 * math.erfc(z * _ROOT_HALF) * math.exp(0.5 * shift * shift)
    step = 1 / (z * z)
    series = 1 - step * (1 - 3 * step * (1 - 5 * step * (1 - 7 * step * (1 - 9 * step))))
    return _PEAK * math.exp(-0.5 * drop) * series / z


@kernel(allocates=False)
def normal_averages(centre: float, sd: float, edges: Floats, out: Floats) -> float:
    """Write the average density between each pair of edges, divided by the largest; return the log of that."""
    n_intervals = len(out)
    if sd == 0.0:
        log_scale = 0.0
        for j in range(n_intervals):
            holds = edges[j] <= centre < edges[j + 1] or (j == n_intervals - 1 and centre == edges[j + 1])
            out[j] = 1.0 if holds else 0.0
            if holds:
                log_scale = -math.log(edges[j + 1] - edges[j])
        return log_scale
    shift = max(0.0, (edges[0] - centre) / sd, (centre - edges[n_intervals]) / sd)
    left = (edges[0] - centre) / sd
    left_tail = _tail(abs(left), shift)
    largest = 0.0
    for j in range(n_intervals):
        width = edges[j + 1] - edges[j]
        right = (edges[j + 1] - centre) / sd
        right_tail = _tail(abs(right), shift)
        middle, step = 0.5 * (left + right), width / sd
        if step * (1 + abs(middle)) < 1e-3:  # the tails would cancel, so expand about the middle
            density = _PEAK * math.exp(-0.5 * (middle - shift) * (middle + shift))
            mass = step * density * (1 + step * step * (middle * middle - 1) / 24)
        elif left < 0.0 < right:
            mass = 1 - left_tail - right_tail
        else:
            mass = abs(left_tail - right_tail)
        out[j] = mass / width
        largest = max(largest, out[j])
        left, left_tail = right, right_tail
    if largest == 0.0:
        return 0.0
    for j in range(n_intervals):
        out[j] /= largest
    return math.log(largest) - 0.5 * shift * shift


@kernel(allocates=False)
def fill_independent(centres: Floats, sds: Floats, edges: Floats, out: Floats, log_scale: Floats) -> None:
    """``normal_averages`` for each row. The log scales are added to those already there."""
    for i in range(len(centres)):
        log_scale[i] += normal_averages(centres[i], sds[i], edges, out[i])
