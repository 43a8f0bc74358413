"""Likelihoods given as a table, with a row per object: plain or in logarithms, on the bins or on a finer grid."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError, require_choice, require_floats
from calibrant.population.bins import Bins
from calibrant.population.measurements.base import (
    MIN_LOG_SHARE_INSIDE,
    Measurements,
    bin_averages,
    checked_weights,
    refuse_far_outside,
    refuse_rows,
    refuse_unexplained,
    require_room,
    row_ranges,
    scaled_log_rows,
    scaled_rows,
)
from calibrant.population.measurements.columns import Columns, Kind
from calibrant.population.measurements.sparse import is_sparse, sparse_measurements

KIND_ADVICE = (
    "On columns of unequal width, say what they hold: kind='density' for values at a point or averages over a "
    "column, or kind='mass' for probabilities or integrals over a column."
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
        return (values, log_scale) if cells == self.on_cells else bin_averages(values, log_scale, bins)


def table_measurements(
    table: Any, columns: Columns, weights: ArrayLike | None, kind: Kind | None, log: bool
) -> tuple[Measurements, Floats]:
    """Check and copy a table of likelihoods and its weights."""
    given = checked_table("table", table, columns, log)
    counts = checked_weights(weights, given.shape[0])
    if kind is None and columns.unequal and looks_like_masses(given, log):
        raise InputError(f"The rows add up to 1, as probabilities do. {KIND_ADVICE} Posteriors go to from_posteriors.")
    divisor = kind_divisor(kind, columns)
    if is_sparse(given) and not columns.averagers:
        return sparse_measurements(given if divisor is None else given.multiply(1 / divisor), counts), counts
    if divisor is None:
        return tabulate(given, columns, counts, log), counts
    return tabulate(given, columns, counts, log, lambda start, stop: divisor), counts


def kind_divisor(kind: Kind | None, columns: Columns) -> Floats | None:
    """What turns entries of this kind into densities, if anything."""
    if kind is not None:
        require_choice("kind", kind, ("density", "mass"))
    return columns.sizes if kind == "mass" else None


def checked_table(name: str, table: Any, columns: Columns, log: bool = False) -> Any:
    """A table as a float array or a CSR array, ``(row, column)``, with no bad entry. It may be the user's own."""
    if is_sparse(table):
        from scipy.sparse import csr_array

        if log:
            raise InputError("A sparse table cannot hold logarithms, since its gaps would mean 1. Use from_table.")
        given: Any = csr_array(table, dtype=np.float64)
    else:
        given = require_floats(name, table)
    n_columns = len(columns.sizes)
    if given.ndim > 2 and given.shape[1:] == (tuple(map(len, columns.averagers)) or columns.bins.shape):
        given = given.reshape(len(given), n_columns)
    if given.ndim != 2 or given.shape[1] != n_columns:
        owner = "the grid" if columns.averagers else "the bins"
        hint = "Transpose it." if given.ndim == 2 and given.shape[0] == n_columns else "For a finer table, give grid."
        raise InputError(
            f"{name} has shape {given.shape}, but it needs a row per object and {n_columns:,} columns, to match "
            f"{owner}. {hint}"
        )
    _refuse_bad_entries(given, log)
    return given


def _refuse_bad_entries(table: Any, log: bool) -> None:
    entries, lowest = (table.data if is_sparse(table) else table), (-np.inf if log else 0.0)
    if entries.size == 0 or (entries.min() >= lowest and entries.max() < np.inf):
        return
    bad = ~((entries >= lowest) & (entries < np.inf))
    if is_sparse(table):
        bad = np.bincount(table.tocoo().row, bad, table.shape[0]) > 0
    if log:
        refuse_rows(bad, "a missing or infinite log likelihood", "Write -inf where the likelihood is zero.")
    advice = "Write 0 where there is no chance, and pass logarithms to from_log_table."
    refuse_rows(bad, "a missing, infinite or negative entry", advice)


def looks_like_masses(table: Any, log: bool = False, sizes: Floats | float = 1.0) -> bool:
    """Whether most rows, times ``sizes``, add up to 1. Rows with one entry read the same either way."""
    rows = _dense(table[:: max(1, table.shape[0] // 1000)])
    rows = np.exp(np.minimum(rows, 1.0)) if log else rows
    spread = rows[np.count_nonzero(rows, axis=1) > 1]
    return bool(2 * np.count_nonzero(np.abs((spread * sizes).sum(axis=1) - 1) < 2e-3) > len(spread))


def tabulate(
    table: Any, columns: Columns, counts: Floats, log: bool, divisor: Callable[[int, int], Floats] | None = None
) -> TableMeasurements:
    """Divide each block of rows by ``divisor(start, stop)``, average it onto bins or cells, and scale it."""
    n_rows = table.shape[0]
    require_room(n_rows, columns.n_averages)
    values, log_scale = np.empty((n_rows, columns.n_averages)), np.empty(n_rows)
    far, empty = np.zeros((2, n_rows), dtype=bool)
    for start, stop in row_ranges(n_rows, table.shape[1]):
        rows, scale = _dense(table[start:stop]), np.zeros(stop - start)
        if not columns.inside.all():
            best, rows = rows.max(axis=1), np.where(columns.inside, rows, -np.inf if log else 0.0)
            limit = best + MIN_LOG_SHARE_INSIDE if log else best * np.exp(MIN_LOG_SHARE_INSIDE)
            far[start:stop] = rows.max(axis=1) < limit
        if log:
            rows, scale = scaled_log_rows(rows)
        if divisor is not None:
            rows = np.divide(rows, divisor(start, stop), out=np.zeros(rows.shape), where=rows > 0)
        values[start:stop], log_scale[start:stop] = scaled_rows(columns.average(rows), scale)
        empty[start:stop] = ~values[start:stop].any(axis=1)
    refuse_unexplained(empty & (counts > 0))
    refuse_far_outside(far & (counts > 0))
    return TableMeasurements(values, log_scale, columns.resolve_cells)


def _dense(rows: Any) -> Floats:
    return np.asarray(rows.toarray() if is_sparse(rows) else rows)
