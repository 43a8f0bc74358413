"""Posteriors on a grid. Dividing out the interim prior, column by column, gives likelihoods."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError, require_choice
from calibrant.population.bins import Bins
from calibrant.population.measurements.base import Measurements, checked_amounts, checked_weights, refuse_rows
from calibrant.population.measurements.columns import Columns, Grid, Kind, columns_of
from calibrant.population.measurements.quadrature import evaluated, smooth_averages
from calibrant.population.measurements.sparse import is_sparse
from calibrant.population.measurements.table import (
    KIND_ADVICE,
    checked_table,
    kind_divisor,
    looks_like_masses,
    tabulate,
)

Interim: TypeAlias = Literal["flat"] | Callable[[Floats], ArrayLike] | Any


def density_function(name: str, given: Interim | None, bins: Bins) -> Callable[[Floats], Floats] | None:
    """A checked function of ``(point, dimension)`` for "flat", a function or a SciPy distribution; else None."""
    if given is None:
        raise InputError(
            f"{name} is required: it is the prior under which the posteriors were computed, and leaving it in "
            f"would bias the population. Give its density as a function or as values, or {name}='flat'."
        )
    if isinstance(given, str):
        require_choice(name, given, ("flat",))
        return lambda points: np.ones(len(points))
    function = getattr(given, "pdf", given)
    if callable(function) and not bins.n_dims:
        raise InputError(f"Categories have no positions, so {name} cannot be a function. Give a value for each.")
    return (lambda points: evaluated(name, function, points, bins)) if callable(function) else None


def posterior_measurements(
    table: Any, bins: Bins, interim: Interim | None, weights: ArrayLike | None, grid: Grid | None, kind: Kind | None
) -> tuple[Measurements, Floats]:
    """Check a table of posteriors, and divide out the interim prior."""
    columns = columns_of(bins, grid)
    function = density_function("interim", interim, bins)
    given = checked_table("table", table, columns)
    counts = checked_weights(weights, given.shape[0])
    sizes = kind_divisor(kind, columns)
    if function is None:
        prior = _interim_values(interim, given.shape, columns)
    else:
        boxes = (grid if isinstance(grid, Bins) else bins).column_boxes(cells=False)
        prior = (function(columns.points) if columns.are_points else smooth_averages(function, *boxes))[None]
    if kind is None and columns.unequal and not _kind_is_clear(given, None if function else prior, columns):
        raise InputError(f"It is not clear whether the posteriors are masses or densities. {KIND_ADVICE}")
    if function is not None and sizes is not None:
        prior = prior * sizes
    prior = np.broadcast_to(prior, given.shape)
    if not prior.all():
        forbidden = (prior == 0) & columns.inside
        clash = given.multiply(forbidden).sum(axis=1) > 0 if is_sparse(given) else forbidden & (given > 0)
        advice = "Give the prior that the posteriors were computed under."
        refuse_rows(clash, "posterior probability where the interim prior is zero", advice)
        _refuse_blind_bins(columns, prior)
    return tabulate(given, columns, counts, False, lambda start, stop: prior[start:stop]), counts


def _interim_values(interim: Any, shape: tuple[int, int], columns: Columns) -> Floats:
    values = checked_amounts("interim", interim)
    mesh = tuple(map(len, columns.averagers)) or columns.bins.shape
    if values.shape not in (shape, shape[1:], (1, shape[1]), mesh, (shape[0], *mesh)):
        raise InputError(
            f"interim has shape {values.shape}, but the table has shape {shape}. Give one value per column, "
            "a row of them per object, a function, or 'flat'."
        )
    return values.reshape(-1, shape[1])


def _kind_is_clear(table: Any, prior: Floats | None, columns: Columns) -> bool:
    """A posterior and a prior that are normalised alike have the same ratio as masses and as densities."""
    if columns.are_points and not looks_like_masses(table) and (prior is None or not looks_like_masses(prior)):
        return True
    return prior is not None and any(
        looks_like_masses(table, sizes=sizes) and looks_like_masses(prior, sizes=sizes)
        for sizes in (np.ones(1), columns.sizes)
    )


def _refuse_blind_bins(columns: Columns, prior: Floats) -> None:
    """Where no object's prior reaches, the likelihood is unknown rather than zero."""
    reached = columns.average(prior.max(axis=0)[None]).reshape(columns.bins.n_bins, -1).max(axis=1)
    if not reached.all():
        raise InputError(
            f"The interim prior is zero throughout the bin {columns.bins.labels[int(np.argmin(reached))]!r}, so the "
            "posteriors say nothing about it. Keep the bins within the range of the interim prior."
        )
