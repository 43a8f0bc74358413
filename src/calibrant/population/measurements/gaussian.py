"""Values with Gaussian errors. Rows are computed when they are asked for, so no table is kept."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError, require_floats
from calibrant.population.bins import Bins
from calibrant.population.measurements.base import Measurements, checked_weights, refuse_rows
from calibrant.population.measurements.normal_integrals import fill_independent

# A true value inside the bins is measured this many errors outside them once in 10^15 times.
MAX_ERRORS_OUTSIDE = 8.0


@dataclass(frozen=True, eq=False, repr=False)
class GaussianMeasurements(Measurements):
    """Measured values and their errors.

    Attributes:
        values: ``(row, dimension)``.
        errors: Standard deviations, ``(row, dimension)``. 0 is an exact measurement.
        correlations: ``(row, dimension, dimension)``, or None for independent errors.
    """

    values: Floats
    errors: Floats
    correlations: Floats | None = None

    @property
    def resolves_cells(self) -> bool:
        return True

    def rows(self, bins: Bins, start: int, stop: int, cells: bool) -> tuple[Floats, Floats]:
        n_rows = stop - start
        mesh, log_scale = None, np.zeros(n_rows)
        for axis, edges in enumerate(bins.column_axes(cells)):
            along = np.empty((n_rows, len(edges) - 1))
            centres, sds = self.values[start:stop, axis].copy(), self.errors[start:stop, axis].copy()
            fill_independent(centres, sds, edges, along, log_scale)
            mesh = along if mesh is None else (mesh[:, :, None] * along[:, None]).reshape(n_rows, -1)
        assert mesh is not None
        return bins.in_column_order(mesh, cells), log_scale

    def relative_errors(self, bins: Bins) -> Floats:
        return errors_in_widths(self.errors, bins)


def errors_in_widths(errors: Floats, bins: Bins) -> Floats:
    """Errors over the median width of the bins in each dimension."""
    return errors / np.array([np.sort(np.diff(axis))[(len(axis) - 1) // 2] for axis in bins.axes])


def gaussian_measurements(
    values: ArrayLike, errors: ArrayLike, bins: Bins, weights: ArrayLike | None
) -> tuple[GaussianMeasurements, Floats]:
    """Check and copy values, errors and weights."""
    points = bins.as_points("values", values).copy()
    counts = checked_weights(weights, len(points))
    sds = checked_errors(errors, len(points), bins.n_dims)
    refuse_rows(~np.isfinite(points), "a missing or infinite value", "Fill in or remove such rows.", points)
    lows, highs = np.array([(axis[0], axis[-1]) for axis in bins.axes]).T
    outside = np.maximum(lows - points, points - highs) > MAX_ERRORS_OUTSIDE * sds
    refuse_rows(
        outside & (counts > 0)[:, None],
        f"a value more than {MAX_ERRORS_OUTSIDE:g} errors outside the bins",
        "No bin can explain that. Widen the bins, check for codes such as -99 that stand for a missing value, "
        "or leave such rows out on purpose.",
        points,
    )
    return GaussianMeasurements(points, sds), counts


def checked_errors(errors: ArrayLike, n_rows: int, n_dims: int) -> Floats:
    """Errors as ``(row, dimension)``, from one number, one per row in 1-D, or one per dimension on a grid."""
    given = require_floats("errors", errors)
    sds = np.empty((n_rows, n_dims))
    try:
        sds[:] = given[:, None] if n_dims == 1 and given.ndim == 1 else given
    except ValueError:
        raise InputError(
            f"errors has shape {given.shape}, but there are {n_rows:,} values in {n_dims} dimension(s). "
            "Give one error for all, or one for each value."
        ) from None
    refuse_rows(
        ~(np.isfinite(sds) & (sds >= 0)),
        "a missing, infinite or negative error",
        "An error is a standard deviation, and 0 means an exact value. Fill in or remove such rows.",
        sds,
    )
    return sds
