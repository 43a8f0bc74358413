"""Counts in channels, with a response: the chance that an event of each true bin is recorded in each channel.

A channel is one row, and its count is that row's weight. The response is known, or it was tallied from events
of known truth and has a Dirichlet posterior for each true bin.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError, require_floats
from calibrant.population.bins import Bins
from calibrant.population.measurements.base import (
    Measurements,
    checked_amounts,
    checked_weights,
    refuse_rows,
    require_room,
    scaled_rows,
)
from calibrant.population.measurements.columns import Columns, columns_of
from calibrant.population.measurements.sparse import is_sparse


@dataclass(frozen=True, eq=False, repr=False)
class CountMeasurements(Measurements):
    """Counts in channels.

    Attributes:
        counts: One per channel.
        response: ``(channel, bin)`` or ``(channel, cell)``; the mean, if it is inferred.
        background: The expected count of other events in each channel, or None.
        concentration: The Dirichlet of each true bin, ``(channel + 1, bin)``, with missed events last; or None.
        on_cells: Whether the columns of the response are cells.
    """

    counts: Floats
    response: Floats
    background: Floats | None = None
    concentration: Floats | None = None
    on_cells: bool = False

    @property
    def resolves_cells(self) -> bool:
        return self.on_cells

    def rows(self, bins: Bins, start: int, stop: int, cells: bool) -> tuple[Floats, Floats]:
        return scaled_rows(self.averaged(self.response[start:stop], bins, cells))

    def averaged(self, response: Floats, bins: Bins, cells: bool) -> Floats:
        """Rows of the response, on the bins or on the cells."""
        return response if cells == self.on_cells else response.reshape(-1, bins.n_bins, bins.n_cells).mean(axis=2)


def count_measurements(
    counts: ArrayLike, response: Any, columns: Columns, background: ArrayLike | None
) -> tuple[CountMeasurements, Floats]:
    """Check and copy counts, a known response and a background."""
    observed = _checked_counts(counts)
    matrix = _checked_matrix("response", response, len(observed), columns)
    if matrix.sum(axis=0).max() > 1.01 and np.allclose(matrix.sum(axis=1)[matrix.any(axis=1)], 1, atol=1e-4, rtol=0):
        raise InputError(
            "The rows of the response add up to 1 and its columns do not. response[channel, bin] must be the chance "
            "that an event of that true bin lands in that channel: transpose it, or normalise it per true bin."
        )
    matrix = columns.average(matrix)
    expected = _checked_background(background, observed, matrix)
    return CountMeasurements(observed, matrix, expected, None, columns.resolve_cells), observed


def tally_measurements(
    counts: ArrayLike,
    tallies: Any,
    bins: Bins,
    missed: ArrayLike | None,
    pseudocounts: ArrayLike | None,
    background: ArrayLike | None,
) -> tuple[CountMeasurements, Floats]:
    """Check counts and tallies, and form the Dirichlet posterior of the response."""
    observed = _checked_counts(counts)
    n_channels = len(observed)
    seen = _checked_matrix("tallies", tallies, n_channels, columns_of(bins, None))
    lost = np.zeros(bins.n_bins)
    if missed is not None:
        lost = _one_each("missed", missed, bins.n_bins, "bins")
    if len(unknown := np.flatnonzero(seen.sum(axis=0) + lost == 0)):
        raise InputError(f"No event was tallied in the true bin {bins.labels[unknown[0]]!r}. Remove or merge that bin.")
    if seen.sum(axis=0).max() <= 1 + 1e-6 and (seen != np.round(seen)).any():
        raise InputError(
            "tallies must count events, but these are probabilities. A known response goes to from_counts."
        )
    prior = _one_each("pseudocounts", 1 / n_channels if pseudocounts is None else pseudocounts, n_channels, "channels")
    if not prior.all():
        raise InputError("pseudocounts must be above 0. Leave them out to spread one event over all the channels.")
    concentration = np.vstack([seen + prior[:, None], lost + (missed is not None)])
    mean = concentration[:-1] / concentration.sum(axis=0)
    return CountMeasurements(observed, mean, _checked_background(background, observed, mean), concentration), observed


def _checked_counts(counts: ArrayLike) -> Floats:
    observed = require_floats("counts", counts).ravel()
    observed = checked_weights(observed, len(observed), "counts")
    advice = "Give the raw counts, and pass what you would subtract as background."
    refuse_rows(np.abs(observed - np.round(observed)) > 1e-6, "a count that is not whole", advice, observed)
    return np.round(observed)


def _checked_matrix(name: str, given: Any, n_channels: int, columns: Columns) -> Floats:
    require_room(n_channels, max(len(columns.sizes), columns.n_averages))
    matrix = checked_amounts(name, given.toarray() if is_sparse(given) else given)
    wanted = (n_channels, len(columns.sizes))
    if matrix.shape != wanted:
        hint = " Transpose it." if matrix.shape == wanted[::-1] else ""
        raise InputError(f"{name} has shape {matrix.shape}, but it must be (channel, true bin), here {wanted}.{hint}")
    if not matrix.any():
        raise InputError(f"{name} is zero everywhere, so no event could be recorded.")
    return matrix


def _checked_background(background: ArrayLike | None, counts: Floats, response: Floats) -> Floats | None:
    expected = _one_each("background", 0.0 if background is None else background, len(counts), "channels")
    refuse_rows(
        (counts > 0) & (expected == 0) & ~response.any(axis=1),
        "counts in a channel that no bin and no background can reach",
        "Add a bin for such events, give a background, infer the response with from_tallies, "
        "or leave such channels out on purpose.",
    )
    return expected if expected.any() else None


def _one_each(name: str, given: ArrayLike, size: int, noun: str) -> Floats:
    values = checked_amounts(name, given)
    if values.ndim and values.size != size:
        raise InputError(f"{name} has shape {values.shape}. Give one number, or one for each of {size:,} {noun}.")
    return np.broadcast_to(values.ravel(), size).copy()
