"""Averages of a user's function over boxes, by Gauss-Legendre rules that are refined until they agree."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError, require_floats
from calibrant.population.bins import Bins
from calibrant.population.measurements.base import scaled_log_rows

# Nodes and panels along each side. No rule shares its panels with the next, so they do not agree on a step by chance.
_RULES_IN_ONE_DIMENSION = ((7, 1), (8, 2), (7, 5), (8, 16), (7, 61), (8, 256))
_RULES_ON_A_GRID = ((2, 1), (3, 1), (6, 1), (7, 2), (8, 5), (7, 16))
_MAX_POINTS = 2**22
_MAX_EVALUATIONS = 2**31
_ENTRIES_PER_CALL = 2**21
_TOLERANCE = 1e-3


class Averages(NamedTuple):
    """Averages as ``values * exp(log_scale)``, and each row's last change relative to its largest entry."""

    values: Floats
    log_scale: Floats
    change: Floats


def log_averages(log_function: Callable[[Floats], Floats], lows: Floats, sides: Floats, n_rows: int) -> Averages:
    """Average ``exp(log_function(points))``, which is ``(row, point)``, over each box."""
    n_boxes, n_dims = lows.shape
    rules = _RULES_IN_ONE_DIMENSION if n_dims == 1 else _RULES_ON_A_GRID
    values, log_scale = _apply(log_function, lows, sides, n_rows, _rule(*rules[0], n_dims))
    change = np.full(n_rows, np.inf)
    for level, (n_nodes, n_panels) in enumerate(rules[1:]):
        n_points = n_boxes * (n_nodes * n_panels) ** n_dims
        if level and (change.max() < _TOLERANCE or n_points > min(_MAX_POINTS, _MAX_EVALUATIONS // n_rows)):
            break
        coarse, coarse_scale = values, log_scale
        values, log_scale = _apply(log_function, lows, sides, n_rows, _rule(n_nodes, n_panels, n_dims))
        coarse *= np.exp(np.minimum(coarse_scale - log_scale, 1.0))[:, None]
        coarse -= values
        change = np.where(values.any(axis=1), np.abs(coarse, out=coarse).max(axis=1), np.inf)
    return Averages(values, log_scale, change)


def smooth_averages(function: Callable[[Floats], Floats], lows: Floats, sides: Floats) -> Floats:
    """The average of one function that is never negative, over each box."""

    def log_function(points: Floats) -> Floats:
        values = function(points)
        with np.errstate(divide="ignore"):
            return np.log(values)[None]

    values, log_scale, _ = log_averages(log_function, lows, sides, 1)
    return np.asarray(values[0] * np.exp(log_scale[0]))


def evaluated(name: str, function: Callable[[Floats], ArrayLike], points: Floats, bins: Bins) -> Floats:
    """A user's function at these points, checked to give one number of at least 0 for each."""
    values = require_floats(f"What {name} returns", function(bins.squeezed(points).copy()))
    if values.shape not in ((), (len(points),)):
        raise InputError(
            f"{name} returned shape {values.shape} for points of shape {bins.squeezed(points).shape}. "
            "It must take an array of points and return one number for each."
        )
    values = np.broadcast_to(values, len(points))
    if len(bad := np.flatnonzero(~(np.isfinite(values) & (values >= 0)))):
        place = bins.squeezed(points)[bad[0]]
        raise InputError(f"{name} is {values[bad[0]]:g} at {place}. It must be finite and at least 0 inside the bins.")
    return values


@functools.cache
def _rule(n_nodes: int, n_panels: int, n_dims: int) -> tuple[Floats, Floats]:
    """Nodes in the unit box, and weights that add up to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(n_nodes)
    nodes = ((np.arange(n_panels)[:, None] + (nodes + 1) / 2) / n_panels).ravel()
    weights = np.tile(weights / (2 * n_panels), n_panels)
    index = np.array(list(itertools.product(range(len(nodes)), repeat=n_dims)), dtype=np.int64)
    return nodes[index], weights[index].prod(axis=1)


def _apply(
    log_function: Callable[[Floats], Floats], lows: Floats, sides: Floats, n_rows: int, rule: tuple[Floats, Floats]
) -> tuple[Floats, Floats]:
    nodes, weights = rule
    points_per_call = max(1, _ENTRIES_PER_CALL // n_rows)
    boxes_per_call = max(1, points_per_call // len(nodes))
    logs = np.full((n_rows, len(lows)), -np.inf, order="F")  # filled a few columns at a time
    for box, node in itertools.product(range(0, len(lows), boxes_per_call), range(0, len(nodes), points_per_call)):
        boxes, some = slice(box, box + boxes_per_call), slice(node, node + points_per_call)
        points = lows[boxes, None] + sides[boxes, None] * nodes[some]
        terms, scale = scaled_log_rows(
            log_function(points.reshape(len(points) * points.shape[1], lows.shape[1])).reshape(n_rows, -1)
        )
        with np.errstate(divide="ignore"):
            sums = np.log(terms.reshape(n_rows, len(points), -1) @ weights[some]) + scale[:, None]
        logs[:, boxes] = np.logaddexp(logs[:, boxes], sums) if node else sums
    return scaled_log_rows(logs)
