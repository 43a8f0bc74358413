"""The normal density averaged over intervals, accurate far into both tails.

A difference of two distribution functions loses the upper tail, so each edge gets the mass of its own nearer
tail. For a centre far outside the edges those masses are scaled by exp(distance^2 / 2), so none underflows.
"""

import math

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.jit import kernel

_ROOT_HALF = math.sqrt(0.5)
_PEAK = 1 / math.sqrt(2 * math.pi)
# Masses beyond this many sds are under 1e-299, and would soon be slow subnormal numbers.
_REACH = 37.0
# Quadrature for correlated errors: four Gauss-Legendre nodes per conditional sd, out to this many marginal sds.
_QUADRATURE_REACH = 12.0
_NODES, _NODE_WEIGHTS = (tuple(map(float, part)) for part in np.polynomial.legendre.leggauss(4))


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


@kernel(allocates=False)
def _place_nodes(centre: float, sd: float, step: float, edges: Floats, nodes: Floats, owners: Ints) -> int:
    """Write quadrature nodes as (standard score, weight over interval width), and their intervals; count them."""
    count, last = 0, len(edges) - 2
    for j in range(last + 1):
        width = edges[j + 1] - edges[j]
        if sd == 0.0:
            if edges[j] <= centre < edges[j + 1] or (j == last and centre == edges[j + 1]):
                nodes[0, 0], nodes[0, 1], owners[0], count = 0.0, 1 / (_PEAK * width), j, 1
            continue
        left = max((edges[j] - centre) / sd, -_QUADRATURE_REACH)
        right = min((edges[j + 1] - centre) / sd, _QUADRATURE_REACH)
        n_panels = math.ceil((right - left) / step) if right > left else 0
        for panel in range(n_panels):
            half = 0.5 * (right - left) / n_panels
            for node in range(len(_NODES)):
                nodes[count, 0] = left + half * (2 * panel + 1 + _NODES[node])
                nodes[count, 1] = half * _NODE_WEIGHTS[node] / width
                owners[count] = j
                count += 1
    return count


@kernel
def fill_correlated(
    centres: Floats, sds: Floats, precisions: Floats, edges: tuple[Floats, Floats, Floats], out: Floats
) -> None:
    """Add exp(-z' P z / 2) / (2 pi)^(3/2) in standard scores z, integrated over each box and divided by its volume.

    The first two axes take quadrature. Given those, the third is a normal whose integral is known.
    """
    along = np.empty(out.shape[3])
    for i in range(len(centres)):
        precision = precisions[i]
        steps = 1 / math.sqrt(precision[0, 0]), 1 / math.sqrt(precision[1, 1]), 1 / math.sqrt(precision[2, 2])
        room = len(_NODES) * (int(2 * _QUADRATURE_REACH / min(steps[0], steps[1])) + len(edges[0]) + len(edges[1]))
        nodes, owners = np.empty((2, room, 2)), np.empty((2, room), dtype=np.int64)
        n_first = _place_nodes(centres[i, 0], sds[i, 0], steps[0], edges[0], nodes[0], owners[0])
        n_second = _place_nodes(centres[i, 1], sds[i, 1], steps[1], edges[1], nodes[1], owners[1])
        for a in range(n_first):
            for b in range(n_second):
                first, second = nodes[0, a, 0], nodes[1, b, 0]
                third = -(precision[2, 0] * first + precision[2, 1] * second) / precision[2, 2]
                distance = precision[0, 0] * first**2 + 2 * precision[0, 1] * first * second
                distance += precision[1, 1] * second**2 - precision[2, 2] * third**2
                if distance > _QUADRATURE_REACH**2:
                    continue
                log_scale = normal_averages(centres[i, 2] + sds[i, 2] * third, sds[i, 2] * steps[2], edges[2], along)
                weight = _PEAK**2 * steps[2] * nodes[0, a, 1] * nodes[1, b, 1] * math.exp(log_scale - 0.5 * distance)
                for j in range(len(along)):
                    out[i, owners[0, a], owners[1, b], j] += weight * along[j]
