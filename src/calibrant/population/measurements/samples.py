"""Posterior samples. A cell's likelihood is the sum of 1 / interim over its samples, over their number and its volume.

That is a Monte Carlo estimate, so the sums of squares are kept too, to say how noisy the log-likelihood is.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Bools, Floats, Ints
from calibrant.core.errors import InputError, require_floats
from calibrant.population.bins import Bins
from calibrant.population.measurements.base import checked_weights, refuse_rows
from calibrant.population.measurements.posteriors import Interim, density_function
from calibrant.population.measurements.sparse import SparseMeasurements, row_of_entries, sparse_measurements


@dataclass(frozen=True, eq=False, repr=False)
class SampleMeasurements(SparseMeasurements):
    """A sparse table on cells that was estimated from samples.

    Attributes:
        effective_counts: For each entry, the number of equal samples that would estimate it as well.
        n_samples: The samples of each row, those outside the bins included.
    """

    effective_counts: Floats
    n_samples: Floats

    @property
    def resolves_cells(self) -> bool:
        return True

    def take(self, rows: Ints) -> Self:
        counts = self.effective_counts[self._entries_of(rows)]
        return replace(super().take(rows), effective_counts=counts, n_samples=self.n_samples[rows])

    def log_variances(self, shares: Floats) -> Floats:
        """The Monte Carlo variance of each row's log likelihood, for a population with these shares in the cells."""
        rows, terms, n_rows = row_of_entries(self.starts), self.entries * shares[self.columns], len(self.n_samples)
        totals = np.maximum(np.bincount(rows, terms, n_rows), 1e-300)
        squares = np.bincount(rows, (terms / totals[rows]) ** 2 / self.effective_counts, n_rows)
        return np.maximum(squares - 1 / self.n_samples, 0.0)


def sample_measurements(
    samples: Any, bins: Bins, interim: Interim | None, weights: ArrayLike | None, sample_weights: Any, assumed: Any
) -> tuple[SampleMeasurements, Floats]:
    """Check ragged samples, divide out the interim prior, and add them up in cells."""
    from scipy.sparse import coo_array

    function = density_function("interim", interim, bins)
    objects = _per_object("samples", samples)
    counts = checked_weights(weights, len(objects))
    objects = [bins.as_points(f"samples[{row}]", one) for row, one in enumerate(objects)]
    lengths = np.array([len(one) for one in objects])
    refuse_rows(lengths == 0, "no samples", "Remove such objects.")
    points, rows = np.concatenate(objects), np.repeat(np.arange(len(objects)), lengths)

    def refuse_samples(bad: Bools, fault: str, advice: str) -> None:
        if bad.any():
            refuse_rows(np.bincount(rows[bad], minlength=len(objects)) > 0, fault, advice)

    def per_sample(name: str, given: Any) -> Floats:
        values = np.ones(len(rows)) if given is None else _flattened(name, given, lengths)
        refuse_samples(~(np.isfinite(values) & (values >= 0)), f"missing or negative {name}", "Give no logarithms.")
        return values

    refuse_samples(~np.isfinite(points.sum(axis=1)), "missing or infinite samples", "Lists may differ in length.")
    shares = per_sample("sample_weights", sample_weights)
    totals = np.bincount(rows, shares)
    refuse_rows(totals == 0, "sample weights that are all zero", "Remove such objects.")
    terms = shares / totals[rows] * per_sample("assumed", assumed)
    cells = bins.locate(points, cells=True)
    used = (cells >= 0) & (terms > 0)
    prior = per_sample("interim", interim if function is None else None)
    if function is not None and used.any():
        prior[used] = function(points[used])
    advice = "Give the prior that the samples were drawn under."
    refuse_samples(used & (prior == 0), "samples where the interim prior is zero", advice)

    rows, cells = rows[used], cells[used]
    terms = terms[used] / prior[used] * (bins.n_cells / bins.volumes[cells // bins.n_cells])
    shape = (len(objects), bins.n_bins * bins.n_cells)
    table = sparse_measurements(coo_array((terms, (rows, cells)), shape), counts)
    squares = coo_array(((terms * np.exp(-table.log_scale)[rows]) ** 2, (rows, cells)), shape).tocsr()
    effective = np.maximum(table.entries**2 / np.maximum(squares.data, 1e-300), 1.0)
    parts = (table.entries, table.columns, table.starts, table.log_scale)
    return SampleMeasurements(*parts, effective, lengths.astype(np.float64)), counts


def _per_object(name: str, given: Any) -> list[Floats]:
    if isinstance(given, Mapping):
        given = given.values()
    elif hasattr(given, "to_numpy"):  # a DataFrame would yield its column names
        given = given.to_numpy()
    objects = [require_floats(name, one) for one in given] if isinstance(given, Iterable) else [np.zeros(())]
    if any(one.ndim == 0 for one in objects):
        raise InputError(f"{name} must hold an array for each object: a list of arrays, or shape (object, sample).")
    return objects


def _flattened(name: str, given: Any, lengths: Ints) -> Floats:
    objects = _per_object(name, given)
    if [one.shape for one in objects] != [(length,) for length in lengths]:
        raise InputError(f"{name} must hold one number for each sample of each object, laid out as the samples are.")
    return np.concatenate(objects)
