"""Tables that are mostly zero. Only one block of rows is ever dense."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.population.bins import Bins
from calibrant.population.measurements.base import Measurements, bin_averages, refuse_unexplained


@dataclass(frozen=True, eq=False, repr=False)
class SparseMeasurements(Measurements):
    """A table in compressed sparse rows. The likelihoods are ``entries * exp(log_scale)``.

    Attributes:
        entries: The entries that are not zero, row after row. Each row has a largest entry of 1.
        columns: The bin or cell of each entry.
        starts: Where each row begins among the entries, and where the last one ends.
        log_scale: One per row.
    """

    entries: Floats
    columns: Ints
    starts: Ints
    log_scale: Floats

    def rows(self, bins: Bins, start: int, stop: int, cells: bool) -> tuple[Floats, Floats]:
        values = np.zeros((stop - start, bins.n_bins * (bins.n_cells if self.resolves_cells else 1)))
        span, log_scale = slice(self.starts[start], self.starts[stop]), self.log_scale[start:stop]
        values[row_of_entries(self.starts[start : stop + 1]), self.columns[span]] = self.entries[span]
        return (values, log_scale) if cells == self.resolves_cells else bin_averages(values, log_scale, bins)

    def take(self, rows: Ints) -> Self:
        kept = self._entries_of(rows)
        starts = np.append(0, np.cumsum(np.diff(self.starts)[rows]))
        parts = {"entries": self.entries[kept], "columns": self.columns[kept], "log_scale": self.log_scale[rows]}
        return replace(self, starts=starts, **parts)  # type: ignore[arg-type]

    def _entries_of(self, rows: Ints) -> Ints:
        lengths = np.diff(self.starts)[rows]
        return np.asarray(np.arange(lengths.sum()) + np.repeat(self.starts[rows + 1] - np.cumsum(lengths), lengths))


def is_sparse(table: object) -> bool:
    """Whether this is one of SciPy's sparse arrays or matrices, without importing SciPy."""
    return hasattr(table, "tocsr")


def row_of_entries(starts: Ints) -> Ints:
    """The row of each entry."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def sparse_measurements(table: Any, counts: Floats) -> SparseMeasurements:
    """Copy and scale a SciPy sparse table whose entries have been checked."""
    rows = table.tocsr(copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    starts = rows.indptr.astype(np.int64)
    filled = np.diff(starts) > 0
    refuse_unexplained(~filled & (counts > 0))
    largest = np.ones(len(filled))
    largest[filled] = np.maximum.reduceat(rows.data, starts[:-1][filled])
    entries = rows.data / np.repeat(largest, np.diff(starts))
    return SparseMeasurements(entries, rows.indices.astype(np.int64), starts, np.log(largest))
