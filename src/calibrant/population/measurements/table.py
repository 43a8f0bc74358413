"""Likelihoods given as a table, with a row per object."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError, require_floats
from calibrant.population.bins import Bins
from calibrant.population.measurements.base import (
    Measurements,
    checked_weights,
    refuse_rows,
    refuse_unexplained,
    scaled_rows,
)


@dataclass(frozen=True, eq=False, repr=False)
class TableMeasurements(Measurements):
    """A dense table. The likelihoods are ``values * exp(log_scale)``.

    Attributes:
        values: A column per bin or per cell. Each row has a largest entry of 1.
        log_scale: One per row.
        on_cells: Whether the columns are cells.
    """

    values: Floats
    log_scale: Floats
    on_cells: bool = False

    @property
    def resolves_cells(self) -> bool:
        return self.on_cells

    def rows(self, bins: Bins, start: int, stop: int, cells: bool) -> tuple[Floats, Floats]:
        values, log_scale = self.values[start:stop], self.log_scale[start:stop]
        if cells == self.on_cells:
            return values, log_scale
        return scaled_rows(values.reshape(-1, bins.n_bins, bins.n_cells).mean(axis=2), log_scale)


def table_measurements(table: ArrayLike, bins: Bins, weights: ArrayLike | None) -> tuple[Measurements, Floats]:
    """Check and copy a table and its weights."""
    given = require_floats("table", table)
    if given.ndim != 2 or given.shape[1] != bins.n_bins:
        raise InputError(f"The table has shape {given.shape}, but it needs a column for each of {bins.n_bins} bins.")
    counts = checked_weights(weights, len(given))
    refuse_rows(~(np.isfinite(given) & (given >= 0)), "a missing or negative likelihood", "Fix such rows.", given)
    values, log_scale = scaled_rows(given)
    refuse_unexplained(~values.any(axis=1) & (counts > 0))
    return TableMeasurements(values, log_scale), counts
