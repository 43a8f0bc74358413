"""Values with Gaussian errors. Rows are computed when they are asked for, so no table is kept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats, Ints
from calibrant.core.errors import InputError, require_floats
from calibrant.population.bins import Bins
from calibrant.population.measurements.base import (
    MAX_ERRORS_OUTSIDE,
    MIN_BLOCK_ROWS,
    MIN_LOG_SHARE_INSIDE,
    Band,
    Measurements,
    checked_weights,
    refuse_far_outside,
    refuse_rows,
    scaled_rows,
)
from calibrant.population.measurements.normal_integrals import fill_correlated, fill_independent

MAX_CORRELATED_DIMS = 3
MAX_CORRELATION = 0.999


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
        values, errors, axes = self.values[start:stop], self.errors[start:stop], bins.column_axes(cells)
        if self.correlations is None:
            mesh, log_scale = _independent_rows(values, errors, axes)
        else:
            mesh, log_scale = _correlated_rows(values, errors, self.correlations[start:stop], axes)
        return bins.in_column_order(mesh, cells), log_scale

    def bands(self, bins: Bins, cells: bool, negligible: float) -> Iterator[Band] | None:
        if bins.n_dims > 1 or len(self.values) <= MIN_BLOCK_ROWS:
            return None
        order, (edges,) = np.argsort(self.values[:, 0]), bins.column_axes(cells)
        reach = np.sqrt(-2 * np.log(max(negligible, 1e-300)))  # in errors
        return (self._band(rows, edges, reach) for rows in np.split(order, range(0, len(order), MIN_BLOCK_ROWS)[1:]))

    def _band(self, rows: Ints, edges: Floats, reach: float) -> Band:
        values, errors = self.values[rows], self.errors[rows]
        nearest = values.clip(edges[0], edges[-1])
        ends = np.min(nearest - reach * errors), np.max(nearest + reach * errors)
        first, last = np.searchsorted(edges[1:-1], ends, side="right").tolist()
        return Band(rows, slice(first, last + 1), *_independent_rows(values, errors, [edges[first : last + 2]]))

    def relative_errors(self, bins: Bins) -> Floats:
        """The errors over the bins' widths: a column for each dimension, and each factor of 2 among its widths."""
        columns = []
        for errors, edges in zip(self.errors.T, bins.axes, strict=True):
            widths = np.sort(np.diff(edges))
            median = widths[(len(widths) - 1) // 2]
            columns.append(errors[:, None] / (median * 2 ** np.unique(np.log2(widths / median).round())))
        return np.hstack(columns)


def _independent_rows(values: Floats, errors: Floats, axes: Sequence[Floats]) -> tuple[Floats, Floats]:
    mesh: Floats = np.empty(0)
    log_scale = np.zeros(len(values))
    for axis, edges in enumerate(axes):
        along = np.empty((len(values), len(edges) - 1))
        fill_independent(values[:, axis].copy(), errors[:, axis].copy(), edges, along, log_scale)
        mesh = (mesh[:, :, None] * along[:, None]).reshape(len(values), -1) if axis else along
    return mesh, log_scale


def _correlated_rows(
    values: Floats, errors: Floats, correlations: Floats, axes: Sequence[Floats]
) -> tuple[Floats, Floats]:
    # Two dimensions become three, with a first value that is known exactly.
    n_rows, spare = len(values), MAX_CORRELATED_DIMS - len(axes)
    first, second, third = [np.array([0.0, 1.0])] * spare + list(axes)
    precisions = np.tile(np.eye(MAX_CORRELATED_DIMS), (n_rows, 1, 1))
    precisions[:, spare:, spare:] = np.linalg.inv(correlations)
    mesh = np.zeros((n_rows, len(first) - 1, len(second) - 1, len(third) - 1))
    centres, sds = (np.pad(part, ((0, 0), (spare, 0))) for part in (values, errors))
    fill_correlated(centres, sds, precisions, (first, second, third), mesh)
    return scaled_rows(mesh.reshape(n_rows, -1), -0.5 * np.log(np.linalg.det(correlations)))


def gaussian_measurements(
    values: ArrayLike, errors: ArrayLike, bins: Bins, weights: ArrayLike | None, correlation: ArrayLike | None
) -> tuple[GaussianMeasurements, Floats]:
    """Check and copy values, errors and weights."""
    points = bins.as_points("values", values).copy()
    counts = checked_weights(weights, len(points))
    sds = checked_errors(errors, len(points), bins.n_dims)
    correlations = checked_correlations(correlation, sds)
    refuse_rows(~np.isfinite(points), "a missing or infinite value", "Fill in or remove such rows.", points)
    ends = np.array([(axis[0], axis[-1]) for axis in bins.axes])
    beyond = np.maximum(ends[:, 0] - points, points - ends[:, 1])
    far = beyond > MAX_ERRORS_OUTSIDE * sds
    if correlations is not None and len(rows := np.flatnonzero((beyond > 0).any(axis=1) & ~far.any(axis=1))):
        # Against the correlation, a few errors in each dimension can be very far.
        inside, log_scale = _correlated_rows(points[rows], sds[rows], correlations[rows], list(ends))
        log_share = log_scale + np.log(np.diff(ends)).sum()
        spread = -np.log(np.maximum(sds[rows] / np.diff(ends).T, 1.0)).sum(axis=1)  # errors wider than all the bins
        far[rows] = ((inside[:, 0] == 0) | (log_share - spread < MIN_LOG_SHARE_INSIDE))[:, None] & (beyond[rows] > 0)
    refuse_far_outside(far & (counts > 0)[:, None], points)
    return GaussianMeasurements(points, sds, correlations), counts


def checked_errors(errors: ArrayLike, n_rows: int, n_dims: int) -> Floats:
    """Errors as ``(row, dimension)``, from one number, one per row in 1-D, or one per dimension on a grid."""
    given = require_floats("errors", errors)
    sds = np.empty((n_rows, n_dims))
    try:
        sds[:] = given[:, None] if n_dims == 1 and given.ndim == 1 else given
    except ValueError:
        wanted = f"({n_rows},)" if n_dims == 1 else f"({n_dims},) or ({n_rows}, {n_dims})"
        raise InputError(f"errors has shape {given.shape}. Give one error for all values, or shape {wanted}.") from None
    refuse_rows(
        ~(np.isfinite(sds) & (sds >= 0)),
        "a missing, infinite or negative error",
        "An error is a standard deviation, and 0 means an exact value. Fill in or remove such rows.",
        sds,
    )
    return sds


def checked_correlations(correlation: ArrayLike | None, errors: Floats) -> Floats | None:
    """Correlation matrices, ``(row, dimension, dimension)``, or None if all errors are independent."""
    if correlation is None:
        return None
    n_rows, n_dims = errors.shape
    given, identity = require_floats("correlation", correlation), np.eye(n_dims)
    if n_dims == 2 and given.ndim < 2:
        given = np.where(identity == 1, 1.0, given[..., None, None])
    if given.shape not in ((n_dims, n_dims), (n_rows, n_dims, n_dims)):
        raise InputError(
            f"correlation has shape {np.shape(correlation)}. It links the errors of one object in the dimensions of "
            f"a grid: give a {n_dims} x {n_dims} matrix or one per object. In two dimensions a number serves too."
        )
    matrices = np.broadcast_to(given, (n_rows, n_dims, n_dims))
    well_formed = np.isclose(matrices, matrices.mT, atol=1e-6) & np.isclose(matrices * identity, identity, atol=1e-6)
    advice = "Give symmetric matrices with ones on the diagonal, or pass covariances to from_covariances."
    refuse_rows(~(well_formed & np.isfinite(matrices)), "a missing or malformed correlation", advice)
    linked = (errors[:, :, None] > 0) & (errors[:, None] > 0) & (identity == 0)
    matrices = np.where(linked, (matrices + matrices.mT) / 2, identity)
    if not matrices[linked].any():
        return None
    if n_dims > MAX_CORRELATED_DIMS:
        raise InputError(
            f"Correlated errors take at most {MAX_CORRELATED_DIMS} dimensions, not {n_dims}. Use from_samples."
        )
    refuse_rows(
        np.linalg.eigvalsh(matrices)[:, 0] < 1 - MAX_CORRELATION - 1e-9,
        f"a correlation that is impossible, or stronger than {MAX_CORRELATION}",
        "If one quantity follows from the others, bin in fewer dimensions.",
    )
    return matrices


def split_covariances(covariances: ArrayLike, n_dims: int) -> tuple[Floats, Floats]:
    """The errors and correlations of one covariance matrix, or of one per object."""
    given = require_floats("covariances", covariances)
    if given.ndim not in (2, 3) or given.shape[-2:] != (n_dims, n_dims):
        raise InputError(f"covariances has shape {given.shape}. Give a {n_dims} x {n_dims} matrix, or one per object.")
    variances = np.diagonal(given, axis1=-2, axis2=-1)
    errors = np.sign(variances) * np.sqrt(np.abs(variances))  # a negative one is refused as an error
    with np.errstate(all="ignore"):
        correlations = given / (errors[..., :, None] * errors[..., None, :])
    return errors, np.where(given == 0, np.eye(n_dims), correlations)
