"""The data of a population fit: for each object, the likelihood of its measurement in each bin."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats, Ints
from calibrant.core.errors import InputError, counted
from calibrant.core.findings import Finding
from calibrant.population import input_checks
from calibrant.population.bins import Bins, require_bins
from calibrant.population.measurements.base import Measurements, require_room, row_ranges
from calibrant.population.measurements.classifier import classifier_measurements
from calibrant.population.measurements.columns import Grid, Kind, columns_of
from calibrant.population.measurements.counts import CountMeasurements, count_measurements, tally_measurements
from calibrant.population.measurements.functions import Function, distribution_measurements, function_measurements
from calibrant.population.measurements.gaussian import gaussian_measurements, split_covariances
from calibrant.population.measurements.posteriors import Interim, posterior_measurements
from calibrant.population.measurements.samples import sample_measurements
from calibrant.population.measurements.table import table_measurements
from calibrant.population.selection import Selection

# A table up to this size is computed once and kept.
_KEPT_ENTRIES = 2**22


class Block(NamedTuple):
    """Consecutive rows of likelihoods, ``values * exp(log_scale)``. Never write to them.

    Attributes:
        start: The position of the first row.
        values: ``(row, bin)``, or ``(row, bin * n_cells + cell)``. Each row has a largest entry of 1, or is all
            zero, which needs a weight of 0 or a background.
        log_scale: One per row.
    """

    start: int
    values: Floats
    log_scale: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Likelihoods:
    """Measurements as likelihoods on bins. Build one with a ``from_`` method.

    Attributes:
        bins: The bins.
        measurements: What was measured.
        weights: The number of identical objects that each row stands for.
    """

    bins: Bins
    measurements: Measurements
    weights: Floats

    @classmethod
    def from_gaussian(
        cls,
        values: ArrayLike,
        errors: ArrayLike,
        bins: Bins,
        weights: ArrayLike | None = None,
        *,
        correlation: ArrayLike | None = None,
    ) -> Self:
        """Values with Gaussian errors.

        Args:
            values: ``(object,)``, or ``(object, dimension)`` on a grid.
            errors: Standard deviations: one for all, one per value, or on a grid one per dimension. 0 is exact.
            bins: They must hold every true value. Measured values may lie outside.
            weights: The number of identical objects that each row stands for.
            correlation: Between the errors of one object on a grid: a matrix, or one per object. In two
                dimensions a number, or one per object, serves too.
        """
        return cls(bins, *gaussian_measurements(values, errors, require_bins(bins), weights, correlation))

    @classmethod
    def from_covariances(
        cls, values: ArrayLike, covariances: ArrayLike, bins: Bins, weights: ArrayLike | None = None
    ) -> Self:
        """As ``from_gaussian``, with one covariance matrix for all objects, or one for each."""
        errors, correlation = split_covariances(covariances, require_bins(bins).n_dims)
        return cls.from_gaussian(values, errors, bins, weights, correlation=correlation)

    @classmethod
    def from_function(
        cls,
        likelihood: Function | Sequence[Function],
        bins: Bins,
        weights: ArrayLike | None = None,
        *,
        log: bool = False,
    ) -> Self:
        """Likelihoods as functions of the true value.

        Args:
            likelihood: Takes true values, ``(point,)`` or ``(point, dimension)``, and returns ``(object, point)``.
                Or a list of functions, one per object.
            bins: The bins.
            weights: The number of identical objects that each row stands for.
            log: Whether the functions return logarithms.
        """
        return cls(bins, *function_measurements(likelihood, require_bins(bins), weights, log))

    @classmethod
    def from_distributions(cls, distributions: Any, bins: Bins, weights: ArrayLike | None = None) -> Self:
        """SciPy distributions whose densities, as functions of the true value, are the likelihoods.

        Args:
            distributions: One with an array of parameters, such as ``scipy.stats.t(4, values, errors)``, or a list.
            bins: The bins.
            weights: The number of identical objects that each row stands for.
        """
        return cls(bins, *distribution_measurements(distributions, require_bins(bins), weights))

    @classmethod
    def from_table(
        cls,
        table: Any,
        bins: Bins,
        weights: ArrayLike | None = None,
        *,
        grid: Grid | None = None,
        kind: Kind | None = None,
    ) -> Self:
        """Likelihoods with a row per object. Each row may have any scale.

        Args:
            table: ``(object, column)``, dense or a SciPy sparse array.
            bins: The bins.
            weights: The number of identical objects that each row stands for.
            grid: What the columns are, if not the bins: finer ``Bins``, or points that may be unevenly spaced
                (an array for each dimension, on a grid).
            kind: "density" for values at a point or averages over a column, which is what a likelihood is;
                "mass" for integrals over a column. Required if unequal columns add up to 1.
        """
        return cls(bins, *table_measurements(table, columns_of(require_bins(bins), grid), weights, kind, log=False))

    @classmethod
    def from_log_table(
        cls,
        table: Any,
        bins: Bins,
        weights: ArrayLike | None = None,
        *,
        grid: Grid | None = None,
        kind: Kind | None = None,
    ) -> Self:
        """As ``from_table``, from natural logarithms such as ``-chi2 / 2``. No value is too small."""
        return cls(bins, *table_measurements(table, columns_of(require_bins(bins), grid), weights, kind, log=True))

    @classmethod
    def from_posteriors(
        cls,
        table: Any,
        bins: Bins,
        interim: Interim | None = None,
        weights: ArrayLike | None = None,
        *,
        grid: Grid | None = None,
        kind: Kind | None = None,
    ) -> Self:
        """Posteriors with a row per object. The prior that they were computed under is divided out.

        Args:
            table: ``(object, column)``.
            bins: The bins.
            interim: That prior, which is required: "flat", a density as a function or a SciPy distribution,
                a value per column, or a row of them per object.
            weights: The number of identical objects that each row stands for.
            grid: As in ``from_table``.
            kind: Whether the table, and ``interim`` if it is an array, hold a "density" or a "mass". On unequal
                columns it is required, unless both are normalised in the same way.
        """
        return cls(bins, *posterior_measurements(table, require_bins(bins), interim, weights, grid, kind))

    @classmethod
    def from_samples(
        cls,
        samples: Any,
        bins: Bins,
        interim: Interim | None = None,
        weights: ArrayLike | None = None,
        *,
        sample_weights: Any = None,
        assumed: Any = None,
    ) -> Self:
        """Posterior samples. The prior that they were drawn under is divided out of each one.

        Args:
            samples: An array for each object, ``(sample,)`` or ``(sample, dimension)``. Lengths may differ.
            bins: The bins.
            interim: That prior's density, which is required: "flat", a function, a SciPy distribution, or its
                value at each sample.
            weights: The number of identical objects that each row stands for.
            sample_weights: The weight of each sample, as nested sampling gives.
            assumed: If ``interim`` also covers quantities that are not binned, the population's density in
                those, at each sample. Give the injections the same population.
        """
        return cls(bins, *sample_measurements(samples, require_bins(bins), interim, weights, sample_weights, assumed))

    @classmethod
    def from_classifier(
        cls,
        probabilities: ArrayLike,
        bins: Bins,
        training_shares: ArrayLike | str | None = None,
        weights: ArrayLike | None = None,
    ) -> Self:
        """The calibrated probabilities of a classifier.

        Args:
            probabilities: ``(object, class)``, or for two classes the probability of the second.
            bins: The classes, from ``Bins.categories``.
            training_shares: The share or count of each class in the training set, or "equal". Required.
            weights: The number of identical objects that each row stands for.
        """
        return cls(bins, *classifier_measurements(probabilities, require_bins(bins), training_shares, weights))

    @classmethod
    def from_counts(
        cls,
        counts: ArrayLike,
        response: Any,
        bins: Bins,
        background: ArrayLike | None = None,
        *,
        grid: Bins | None = None,
    ) -> Self:
        """Counts in channels, with a known response.

        Args:
            counts: The raw count in each channel, empty ones included.
            response: ``(channel, bin)``: the chance that an event of that true bin is recorded in that channel.
                A column adds up to the bin's efficiency, or its exposure.
            bins: The true bins.
            background: The expected count of other events in each channel.
            grid: The true bins of the response, if they are finer than ``bins``.
        """
        return cls(bins, *count_measurements(counts, response, columns_of(require_bins(bins), grid), background))

    @classmethod
    def from_tallies(
        cls,
        counts: ArrayLike,
        tallies: Any,
        bins: Bins,
        background: ArrayLike | None = None,
        *,
        missed: ArrayLike | None = None,
        pseudocounts: ArrayLike | None = None,
    ) -> Self:
        """Counts in channels, with a response that is inferred from events of known truth.

        Args:
            counts: The raw count in each channel, empty ones included.
            tallies: ``(channel, bin)``: how many events of each true bin were recorded in each channel.
            bins: The true bins.
            background: The expected count of other events in each channel.
            missed: How many events of each true bin were not recorded at all. None if none can be missed.
            pseudocounts: The Dirichlet prior of each channel. By default one event is spread over all of them.
        """
        return cls(bins, *tally_measurements(counts, tallies, require_bins(bins), missed, pseudocounts, background))

    def merged(self) -> Self:
        """The same data with identical rows merged, and their weights added. Channels of counts stay apart."""
        if self._counts is not None:
            return self
        first_rows: dict[bytes, int] = {}
        first_of = [
            first_rows.setdefault(hashlib.blake2b(row, digest_size=16).digest(), start + offset)
            for start, values, log_scale in self.blocks(self.resolves_cells)
            for offset, row in enumerate(np.column_stack([values, log_scale]))
        ]
        totals = np.bincount(first_of, self.weights)
        rows = np.flatnonzero(totals)
        return replace(self.take(rows), weights=totals[rows].astype(np.float64))

    def take(self, rows: Ints) -> Self:
        """Only the objects in these rows."""
        return replace(self, measurements=self.measurements.take(rows), weights=self.weights[rows])

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return len(self.weights)

    @cached_property
    def n_objects(self) -> float:
        """The sum of the weights."""
        return float(self.weights.sum())

    @property
    def resolves_cells(self) -> bool:
        """Whether the input shows how the likelihood varies inside a bin."""
        return self.measurements.resolves_cells

    @property
    def relative_errors(self) -> Floats | None:
        """The errors in bin widths, a column for each typical width, or None if the input does not state them."""
        return self.measurements.relative_errors(self.bins)

    @property
    def efficiency(self) -> Floats | None:
        """For counts, the response of each bin summed over all channels. It acts as a selection on the measurement."""
        return self.efficiency_on(cells=False)

    def efficiency_on(self, cells: bool) -> Floats | None:
        """``efficiency`` for each bin, or for each cell of a response that resolves them."""
        if self._counts is None:
            return None
        return np.asarray(self._counts.averaged(self._counts.response.sum(axis=0)[None], self.bins, cells)[0])

    @property
    def background(self) -> Floats | None:
        """For counts, the expected number of background events in each channel."""
        return None if self._counts is None else self._counts.background

    @property
    def response_concentration(self) -> Floats | None:
        """For an inferred response, each bin's Dirichlet over the channels and, in the last row, missed events."""
        return None if self._counts is None else self._counts.concentration

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """What is doubtful about the input, whatever the population."""
        return (*input_checks.inseparable_classes(self), *input_checks.untallied_channels(self))

    def findings_at(self, fractions: Floats, selection: Selection | None = None) -> tuple[Finding, ...]:
        """What is doubtful about the input and the selection for a population with these fractions."""
        detection = None if selection is None else selection.resolve(self.bins, cells=True)
        return (
            *input_checks.noisy_samples(self, fractions, detection),
            *input_checks.noisy_injections(self, fractions, detection),
            *input_checks.outside_cut(self, selection),
        )

    def blocks(self, cells: bool = False) -> Iterator[Block]:
        """The likelihoods averaged over each bin, or each cell, a few thousand rows at a time."""
        if cells and not self.resolves_cells:
            raise InputError("This input has one likelihood per bin, so it cannot resolve cells. Use within='flat'.")
        n_columns = self.bins.n_bins * (self.bins.n_cells if cells else 1)
        blocks = (
            Block(start, *self.measurements.rows(self.bins, start, stop, cells))
            for start, stop in row_ranges(self.n_rows, n_columns)
        )
        if self.n_rows * n_columns > _KEPT_ENTRIES:
            return blocks
        if cells not in self._kept_blocks:
            self._kept_blocks[cells] = list(blocks)
        return iter(self._kept_blocks[cells])

    @property
    def table(self) -> Floats:
        """The likelihoods, ``(row, bin)``. A row too small or large for floats is scaled to a largest entry of 1."""
        require_room(self.n_rows, self.bins.n_bins)
        table = np.empty((self.n_rows, self.bins.n_bins))
        for start, values, log_scale in self.blocks():
            scale = np.exp(np.where(np.abs(log_scale) < 600, log_scale, 0.0))
            np.multiply(values, scale[:, None], out=table[start : start + len(values)])
        return table

    @property
    def _counts(self) -> CountMeasurements | None:
        return self.measurements if isinstance(self.measurements, CountMeasurements) else None

    @cached_property
    def _kept_blocks(self) -> dict[bool, list[Block]]:
        return {}

    def __repr__(self) -> str:
        rows, bins = counted(self.n_rows, "row"), counted(self.bins.n_bins, "bin")
        return f"<Likelihoods: {self.n_objects:,.10g} objects in {rows}, on {bins}>"
