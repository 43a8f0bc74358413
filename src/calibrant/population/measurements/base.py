"""What every kind of input provides, and the checks that they share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Bools, Floats, Ints
from calibrant.core.errors import InputError, counted, listing, require_floats
from calibrant.population.bins import Bins

MAX_ENTRIES = 1_000_000_000
# A true value inside the bins is measured this many errors outside them once in 10^15 times.
MAX_ERRORS_OUTSIDE = 8.0
MIN_LOG_SHARE_INSIDE = -35.0  # the same odds, for likelihoods of any shape

_BLOCK_ENTRIES = 2**20
MIN_BLOCK_ROWS = 4096


class Band(NamedTuple):
    """Some rows, scaled as by ``Measurements.rows``, in the only columns where they matter."""

    rows: Ints
    columns: slice
    values: Floats
    log_scale: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Measurements:
    """What was measured, in a form that gives likelihoods for any range of rows."""

    @property
    def resolves_cells(self) -> bool:
        """Whether the likelihood is known on the cells inside each bin."""
        return False

    def rows(self, bins: Bins, start: int, stop: int, cells: bool) -> tuple[Floats, Floats]:
        """The likelihoods averaged over each bin or cell, scaled to a largest entry of 1, and the log scales."""
        raise NotImplementedError

    def bands(self, bins: Bins, cells: bool, negligible: float) -> Iterator[Band] | None:
        """Every row once, without columns that are this far below its largest. None if they cannot be foreseen."""
        return None

    def relative_errors(self, bins: Bins) -> Floats | None:
        """The errors in bin widths, a column for each width, if they are known apart from the measured values."""
        return None

    def take(self, rows: Ints) -> Self:
        """These rows only. This serves every kind whose arrays all run over rows."""
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: part[rows] for name, part in parts.items() if isinstance(part, np.ndarray)})


def row_ranges(n_rows: int, n_columns: int) -> Iterator[tuple[int, int]]:
    """The start and stop of each block of rows."""
    size = max(MIN_BLOCK_ROWS, _BLOCK_ENTRIES // n_columns)
    return ((start, min(start + size, n_rows)) for start in range(0, n_rows, size))


class RowError(InputError):
    """Some rows cannot be used. ``args`` are the fault, the advice, the rows, and a value for each of the first few."""

    @property
    def rows(self) -> tuple[int, ...]:
        """All their positions, counted from 0."""
        return tuple(self.args[2])

    def describe(self, name: Callable[[int], object], noun: str, how: str = "") -> str:
        """The message, with the rows under the names that the user knows them by."""
        fault, advice, rows, values = self.args
        named = [f"{name(row)} ({values[k]:g})" if k < len(values) else name(row) for k, row in enumerate(rows)]
        verb, nouns = ("has", noun) if len(rows) == 1 else ("have", f"{noun}s")
        return f"{counted(len(rows), noun)} {verb} {fault}: {nouns} {listing(named)}{how}. {advice}"

    def __str__(self) -> str:
        return self.describe(str, "row", ", counting from 0")


def refuse_rows(bad: Bools, fault: str, advice: str, values: Floats | None = None) -> None:
    """Refuse the marked rows, with their count and the first few. ``fault`` follows "3 rows have"."""
    if not bad.any():
        return
    rows = np.flatnonzero(bad.reshape(len(bad), -1).any(axis=1)).tolist()
    shown = [] if values is None else [np.ravel(values[row])[np.argmax(bad[row])] for row in rows[:5]]
    raise RowError(fault, advice, rows, shown)


def refuse_unexplained(bad: Bools) -> None:
    """Refuse the rows that have zero likelihood in every bin."""
    refuse_rows(
        bad,
        "zero likelihood in every bin",
        "No population on these bins can explain that. Widen the bins, add a bin or category for outliers, "
        "or leave such rows out on purpose by giving them a weight of 0.",
    )


def refuse_far_outside(bad: Bools, values: Floats | None = None) -> None:
    """Refuse the rows whose likelihood lies almost wholly outside the bins."""
    refuse_rows(
        bad,
        f"a measurement more than {MAX_ERRORS_OUTSIDE:g} errors outside the bins",
        "No bin can explain that. Widen the bins, check for codes such as -99 that stand for a missing value, "
        "or leave such rows out on purpose by giving them a weight of 0.",
        values,
    )


def checked_weights(weights: ArrayLike | None, n_rows: int, name: str = "weights") -> Floats:
    """How many identical objects each row stands for."""
    if n_rows == 0:
        raise InputError("There are no objects. Give at least one row.")
    if weights is None:
        return np.ones(n_rows)
    counts = require_floats(name, weights).copy()
    if counts.shape != (n_rows,):
        raise InputError(f"{name} has shape {counts.shape}, but it needs one number for each of {n_rows:,} rows.")
    refuse_rows(~(np.isfinite(counts) & (counts >= 0)), f"missing or negative {name}", "Give 0 or more.", counts)
    return counts


def checked_amounts(name: str, values: ArrayLike) -> Floats:
    """A copy of numbers that must all be finite and at least 0."""
    amounts = require_floats(name, values).copy()
    if (bad := ~(np.isfinite(amounts) & (amounts >= 0))).any():
        place = "".join(f"[{index}]" for index in np.argwhere(np.atleast_1d(bad))[0][: bad.ndim])
        raise InputError(f"{name} must be finite and at least 0, but {name}{place} is {amounts[bad][0]:g}.")
    return amounts


def require_room(n_rows: int, n_columns: int) -> None:
    """Refuse a dense table that would not fit in memory."""
    if n_rows * n_columns > MAX_ENTRIES:
        raise InputError(
            f"A table of {n_rows:,} rows by {n_columns:,} columns is past the limit of {MAX_ENTRIES:,} entries. "
            "Use fewer bins, or merge identical rows and give weights."
        )


def scaled_rows(table: Floats, log_scale: Floats | float = 0.0) -> tuple[Floats, Floats]:
    """A copy whose rows have a largest entry of 1, and the log scales. A row of zeros stays so, with scale 1."""
    largest = table.max(axis=1)
    largest[largest == 0] = 1.0
    return np.divide(table, largest[:, None], order="C"), np.log(largest) + log_scale


def scaled_log_rows(log_table: Floats) -> tuple[Floats, Floats]:
    """Like ``scaled_rows``, from logarithms."""
    largest = log_table.max(axis=1)
    largest[largest == -np.inf] = 0.0
    values = np.subtract(log_table, largest[:, None], order="C")
    return np.exp(values, out=values), largest


def bin_averages(cell_values: Floats, log_scale: Floats, bins: Bins) -> tuple[Floats, Floats]:
    """Scaled rows on bins, from scaled rows on cells."""
    averages = cell_values.reshape(-1, bins.n_cells) @ np.full(bins.n_cells, 1 / bins.n_cells)
    return scaled_rows(averages.reshape(-1, bins.n_bins), log_scale)
