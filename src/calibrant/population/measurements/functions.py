"""Likelihoods given as functions of the true value, or as SciPy distributions. Both become a table on cells."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError, require_floats
from calibrant.population.bins import Bins
from calibrant.population.measurements.base import (
    MIN_LOG_SHARE_INSIDE,
    Measurements,
    checked_weights,
    refuse_far_outside,
    refuse_rows,
    refuse_unexplained,
    require_room,
    scaled_log_rows,
)
from calibrant.population.measurements.quadrature import Averages, log_averages
from calibrant.population.measurements.table import TableMeasurements

Function: TypeAlias = Callable[[Floats], ArrayLike]

# A likelihood with a step converges slowly, and an error this small in one of its cells moves no posterior.
_LARGEST_CHANGE = 0.05


def function_measurements(
    likelihood: Function | Sequence[Function], bins: Bins, weights: ArrayLike | None, log: bool
) -> tuple[Measurements, Floats]:
    """Average each function over the cells."""
    _require_edges(bins)
    functions = list(likelihood) if isinstance(likelihood, Iterable) else [likelihood]
    if not all(map(callable, functions)):
        raise InputError("likelihood must be a function of the true value, or a list of them. Tables go to from_table.")
    lows, sides = bins.column_boxes(cells=True)
    probe = (lows + sides / 2)[[0, len(lows) // 2, -1]]
    sizes = [len(_log_likelihoods(function, probe, bins, log, 0, check=False)) for function in functions]
    counts = checked_weights(weights, sum(sizes))
    require_room(len(counts), len(lows))

    def averages(function: Function, first_row: int, n_rows: int) -> Averages:
        return log_averages(
            lambda points: _log_likelihoods(function, points, bins, log, first_row), lows, sides, n_rows
        )

    parts = list(map(averages, functions, np.cumsum([0, *sizes]).tolist(), sizes))
    values, log_scale, change = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    refuse_unexplained(~values.any(axis=1) & (counts > 0))
    refuse_rows(
        (change > _LARGEST_CHANGE) & (counts > 0),
        "a likelihood too narrow or too rough to integrate over these bins",
        "from_gaussian and from_distributions take any width. Otherwise tabulate it and use from_table.",
    )
    return TableMeasurements(values, log_scale, on_cells=True), counts


def _log_likelihoods(
    function: Function, points: Floats, bins: Bins, log: bool, first_row: int, check: bool = True
) -> Floats:
    given = bins.squeezed(points).copy()
    try:
        returned = function(given)
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"The likelihood failed on true values of shape {given.shape}: {error}. It must take an array of points "
            "and return (object, point), as in lambda x: pdf(measured[:, None], x)."
        ) from error
    values = np.atleast_2d(require_floats("What the likelihood returns", returned))
    if values.ndim != 2 or values.shape[1] != len(points):
        raise InputError(
            f"The likelihood returned shape {np.shape(returned)} for {len(points):,} points. It must return "
            "(object, point), as in lambda x: pdf(measured[:, None], x)."
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = values if log else np.log(values)
    if check and not logs.max() < np.inf:
        bad = np.pad(~(logs.max(axis=1) < np.inf), (first_row, 0))
        refuse_rows(bad, "a missing, infinite or negative likelihood inside the bins", "For logarithms, set log=True.")
    return logs


def distribution_measurements(distributions: Any, bins: Bins, weights: ArrayLike | None) -> tuple[Measurements, Floats]:
    """Integrate each distribution's density over the cells, through its distribution function if it has one."""
    _require_edges(bins)
    given = list(distributions) if isinstance(distributions, Iterable) else [distributions]
    if not all(hasattr(one, "logpdf") and not callable(one) for one in given):
        raise InputError(
            "distributions must be continuous SciPy distributions with their parameters set, such as "
            "scipy.stats.t(4, values, errors). For counts, pass their probability to from_function."
        )
    if bins.n_dims > 1 or not given:
        return function_measurements([one.logpdf for one in given], bins, weights, log=True)
    edges = bins.column_axes(cells=True)[0]
    sizes = [np.size(one.median()) for one in given]
    counts = checked_weights(weights, sum(sizes))
    require_room(len(counts), len(edges))
    log_masses = np.concatenate([_log_masses(one, edges, size) for one, size in zip(given, sizes, strict=True)])
    refuse_rows(np.isnan(log_masses), "a distribution with missing or impossible parameters", "Fix or remove them.")
    largest = log_masses.max(axis=1)
    refuse_unexplained((largest == -np.inf) & (counts > 0))
    refuse_far_outside((largest < MIN_LOG_SHARE_INSIDE) & (counts > 0))
    return TableMeasurements(*scaled_log_rows(log_masses - np.log(np.diff(edges))), on_cells=True), counts


def _log_masses(distribution: Any, edges: Floats, n_rows: int) -> Floats:
    """Each difference is taken in the nearer tail, where it does not cancel."""
    survival = distribution.sf if hasattr(distribution, "sf") else distribution.ccdf
    log_masses = np.empty((n_rows, len(edges) - 1))
    step = max(1, 2**20 // n_rows)
    for start in range(0, len(edges) - 1, step):
        at = edges[start : start + step + 1].reshape(-1, *[1] * np.ndim(distribution.median()))
        with np.errstate(all="ignore"):
            below, above = (np.reshape(tail(at), (len(at), n_rows)) for tail in (distribution.cdf, survival))
            masses = np.where(below[:-1] < 0.5, np.diff(below, axis=0), -np.diff(above, axis=0))
            log_masses[:, start : start + step] = np.log(np.maximum(masses, 0.0)).T
    return log_masses


def _require_edges(bins: Bins) -> None:
    if not bins.n_dims:
        raise InputError("Categories have no positions to evaluate a likelihood at. Use from_table.")
