"""The data of a population fit: for each object, the likelihood of its measurement in each bin."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError, counted
from calibrant.core.findings import Finding
from calibrant.population.bins import Bins, require_bins
from calibrant.population.measurements.base import Measurements, require_room
from calibrant.population.measurements.gaussian import gaussian_measurements
from calibrant.population.measurements.table import table_measurements

if TYPE_CHECKING:
    from calibrant.population.selection import Selection

BLOCK_ENTRIES = 2**20
MIN_BLOCK_ROWS = 4096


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
    def from_gaussian(cls, values: ArrayLike, errors: ArrayLike, bins: Bins, weights: ArrayLike | None = None) -> Self:
        """Values with Gaussian errors."""
        return cls(bins, *gaussian_measurements(values, errors, require_bins(bins), weights))

    @classmethod
    def from_table(cls, table: ArrayLike, bins: Bins, weights: ArrayLike | None = None) -> Self:
        """Likelihoods with a row per object and a column per bin."""
        return cls(bins, *table_measurements(table, require_bins(bins), weights))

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
        """The errors in bin widths, ``(row, dimension)``, or None if the input does not state them."""
        return self.measurements.relative_errors(self.bins)

    @property
    def efficiency(self) -> Floats | None:
        """For counts, the response of each bin summed over all channels. It acts as a selection on the measurement."""
        return None

    @property
    def background(self) -> Floats | None:
        """For counts, the expected number of background events in each channel."""
        return None

    @property
    def response_concentration(self) -> Floats | None:
        """For an inferred response, each bin's Dirichlet over the channels and, in the last row, missed events."""
        return None

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What is doubtful about the input, whatever the population."""
        return ()

    def findings_at(self, fractions: Floats, selection: "Selection | None" = None) -> tuple[Finding, ...]:
        """What is doubtful about the input and the selection for a population with these fractions."""
        return ()

    def blocks(self, cells: bool = False) -> Iterator[Block]:
        """The likelihoods averaged over each bin, or each cell, a few thousand rows at a time."""
        if cells and not self.resolves_cells:
            raise InputError("This input has one likelihood per bin, so it cannot resolve cells. Use within='flat'.")
        size = max(MIN_BLOCK_ROWS, BLOCK_ENTRIES // (self.bins.n_bins * (self.bins.n_cells if cells else 1)))
        for start in range(0, self.n_rows, size):
            yield Block(start, *self.measurements.rows(self.bins, start, min(start + size, self.n_rows), cells))

    @property
    def table(self) -> Floats:
        """The likelihoods, ``(row, bin)``. A row too small or large for floats is scaled to a largest entry of 1."""
        require_room(self.n_rows, self.bins.n_bins)
        table = np.empty((self.n_rows, self.bins.n_bins))
        for start, values, log_scale in self.blocks():
            scale = np.exp(np.where(np.abs(log_scale) < 600, log_scale, 0.0))
            np.multiply(values, scale[:, None], out=table[start : start + len(values)])
        return table

    def __repr__(self) -> str:
        rows, bins = counted(self.n_rows, "row"), counted(self.bins.n_bins, "bin")
        return f"<Likelihoods: {self.n_objects:,.10g} objects in {rows}, on {bins}>"
