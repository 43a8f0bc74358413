"""Bins: intervals, grids of intervals, or categories.

Bins are numbered in C order. Each is cut into equal cells, on which the shape inside a bin is drawn. Column
``k * n_cells + c`` of a cell table belongs to cell ``c`` of bin ``k``.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Array, Floats, Ints
from calibrant.core.errors import InputError, listing, require_count, require_floats

MAX_BINS = 10_000
MAX_DIMS = 6


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Bins:
    """The bins of a population. ``Bins(edges)`` takes explicit edges; see also the class methods.

    A bin holds its lower edge, and the last bin holds its upper edge too.

    Attributes:
        axes: The edges in each dimension. Empty for categories.
        is_log: Whether each axis is best drawn on a logarithmic scale.
        names: The names of the categories. Empty for intervals.
    """

    axes: tuple[Floats, ...]
    is_log: tuple[bool, ...]
    names: tuple[str, ...]

    def __init__(
        self,
        edges: ArrayLike | None = None,
        *,
        axes: Sequence[ArrayLike] = (),
        is_log: Sequence[bool] = (),
        names: Sequence[str] = (),
    ) -> None:
        checked = tuple(_checked_edges(axis) for axis in (axes if edges is None else [edges]))
        object.__setattr__(self, "axes", checked)
        object.__setattr__(self, "is_log", tuple(map(bool, is_log)) or (False,) * len(checked))
        object.__setattr__(self, "names", tuple(names))
        if not self.axes and not self.names:
            raise InputError("There are no bins. Give edges, or use Bins.linear, Bins.log or Bins.categories.")
        require_count("The number of dimensions", self.n_dims, least=0, most=MAX_DIMS)
        require_count("The number of bins", self.n_bins, most=MAX_BINS)

    @classmethod
    def linear(cls, low: float, high: float, n: int) -> Self:
        """``n`` bins of equal width from ``low`` to ``high``."""
        return cls(np.linspace(*_checked_range(low, high, n)))

    @classmethod
    def log(cls, low: float, high: float, n: int) -> Self:
        """``n`` bins of equal ratio from ``low`` to ``high``. The edges are values, not their logarithms."""
        span = _checked_range(low, high, n)
        if span[0] <= 0:
            raise InputError(f"Logarithmic bins must start above 0, not at {low}. Give values, not their logarithms.")
        return cls(np.geomspace(*span), is_log=[True])

    @classmethod
    def grid(cls, *bins: "Bins") -> Self:
        """Every combination of one bin from each argument. The last argument varies fastest."""
        if not bins or not all(isinstance(part, Bins) and part.axes for part in bins):
            raise InputError("Bins.grid takes the bins of each dimension, as in Bins.grid(Bins.linear(0, 1, 5), ...).")
        return cls(
            axes=[axis for part in bins for axis in part.axes], is_log=[log for part in bins for log in part.is_log]
        )

    @classmethod
    def categories(cls, labels: Iterable[object] | int) -> Self:
        """Classes with no order, given by their labels or their number."""
        if isinstance(labels, str):
            raise InputError(f"Give the categories as a list of labels, not as the single text {labels!r}.")
        if not isinstance(labels, Iterable):
            labels = range(require_count("The number of categories", labels, most=MAX_BINS))
        names = [str(label) for label in itertools.islice(labels, MAX_BINS + 1)]
        if repeated := [repr(name) for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"Each category needs its own label, but {listing(repeated)} came more than once.")
        return cls(names=names)

    @property
    def edges(self) -> Floats:
        """The edges of one-dimensional bins."""
        if self.n_dims != 1:
            raise AttributeError("Only one-dimensional bins have .edges. A grid has .axes and categories have .labels.")
        return self.axes[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of bins in each dimension."""
        return tuple(len(axis) - 1 for axis in self.axes) or (len(self.names),)

    @cached_property
    def n_bins(self) -> int:
        """The number of bins."""
        return math.prod(self.shape)

    @property
    def n_dims(self) -> int:
        """The number of dimensions; 0 for categories."""
        return len(self.axes)

    @cached_property
    def lows(self) -> Floats:
        """The lower corner of each bin, ``(bin, dimension)``."""
        return self._per_bin([axis[:-1] for axis in self.axes])

    @cached_property
    def widths(self) -> Floats:
        """The sides of each bin, ``(bin, dimension)``."""
        return self._per_bin([np.diff(axis) for axis in self.axes])

    @cached_property
    def volumes(self) -> Floats:
        """The width, area or volume of each bin; 1 for a category."""
        return np.asarray(self.widths.prod(axis=1))

    @property
    def centres(self) -> Floats:
        """The midpoints: ``(bin,)``, or ``(bin, dimension)`` on a grid. Categories count from 0."""
        if not self.axes:
            return np.arange(self.n_bins, dtype=np.float64)
        return self.squeezed(self.lows + self.widths / 2)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """A text for each bin, such as ``"0.5 to 1"``."""
        spans = [[f"{low} to {high}" for low, high in itertools.pairwise(_edge_texts(axis))] for axis in self.axes]
        return self.names or tuple(", ".join(sides) for sides in itertools.product(*spans))

    @property
    def cells_per_axis(self) -> int:
        """The number of cells along each side of a bin."""
        return {0: 1, 1: 4, 2: 3}.get(self.n_dims, 2)

    @property
    def n_cells(self) -> int:
        """The number of cells in each bin."""
        return int(self.cells_per_axis**self.n_dims)

    @cached_property
    def cell_offsets(self) -> Floats:
        """The centres of a bin's cells, ``(cell, dimension)``, from -1/2 to 1/2 across the bin."""
        along = (np.arange(self.cells_per_axis) + 0.5) / self.cells_per_axis - 0.5
        return np.array(list(itertools.product(along, repeat=self.n_dims)), dtype=np.float64)

    def column_axes(self, cells: bool) -> tuple[Floats, ...]:
        """The edges of the bins, or of the cells, in each dimension."""
        return self._cell_axes if cells else self.axes

    def column_boxes(self, cells: bool) -> tuple[Floats, Floats]:
        """The lower corner and the sides of each bin or cell, both ``(column, dimension)``."""
        if not cells:
            return self.lows, self.widths
        corners = self.cell_offsets + 0.5 - 0.5 / self.cells_per_axis
        lows = self.lows[:, None] + corners * self.widths[:, None]
        sides = np.repeat(self.widths / self.cells_per_axis, self.n_cells, axis=0)
        return lows.reshape(sides.shape), sides

    def in_column_order(self, mesh: Floats, cells: bool) -> Floats:
        """Turn rows that run over ``column_axes`` in C order into rows of a bin table or a cell table."""
        if not cells or self.n_dims < 2:
            return mesh
        split = mesh.reshape(len(mesh), *(size for n in self.shape for size in (n, self.cells_per_axis)))
        order = (0, *range(1, split.ndim, 2), *range(2, split.ndim, 2))
        return split.transpose(order).reshape(mesh.shape)

    def locate(self, points: ArrayLike, cells: bool = False) -> Ints:
        """The bin, or the column of a cell table, that holds each point; -1 outside the bins."""
        located = self.as_points("points", points)
        parts = self.cells_per_axis if cells else 1
        bin_index, cell_index = np.zeros((2, len(located)), dtype=np.int64)
        inside = np.ones(len(located), dtype=bool)
        for edges, along in zip(self.column_axes(cells), located.T, strict=True):
            inside &= (along >= edges[0]) & (along <= edges[-1])
            whole, part = np.divmod(np.searchsorted(edges[1:-1], along, side="right"), parts)
            bin_index = bin_index * ((len(edges) - 1) // parts) + whole
            cell_index = cell_index * parts + part
        return np.where(inside, bin_index * parts**self.n_dims + cell_index, -1)

    def as_points(self, name: str, values: ArrayLike) -> Floats:
        """Check that values are positions in the space of these bins, and return them as ``(point, dimension)``."""
        if not self.axes:
            raise InputError(f"Categories have no positions, so they cannot take {name}. Use bins with edges.")
        points = require_floats(name, values)
        if self.n_dims == 1 and points.ndim < 2:
            points = points.reshape(-1, 1)
        if points.ndim != 2 or points.shape[1] != self.n_dims:
            wanted = "(n,)" if self.n_dims == 1 else f"(n, {self.n_dims}), a column for each dimension of the bins"
            raise InputError(f"{name} has shape {points.shape}, but it must have shape {wanted}.")
        return points

    def squeezed(self, points: Array) -> Array:
        """Points as users see them: without the last axis when there is one dimension."""
        return points[..., 0] if self.n_dims == 1 else points

    @cached_property
    def _cell_axes(self) -> tuple[Floats, ...]:
        steps = np.arange(self.cells_per_axis) / self.cells_per_axis
        return tuple(np.append(axis[:-1, None] + np.diff(axis)[:, None] * steps, axis[-1]) for axis in self.axes)

    def _per_bin(self, along_axes: Sequence[Floats]) -> Floats:
        return np.array(np.meshgrid(*along_axes, indexing="ij")).reshape(self.n_dims, self.n_bins).T.copy()

    def _key(self) -> tuple[object, ...]:
        return tuple(tuple(axis.tolist()) for axis in self.axes), self.names

    def __len__(self) -> int:
        return self.n_bins

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Bins) and self._key() == other._key())

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        spans = " x ".join(f"{len(axis) - 1} from {axis[0]:g} to {axis[-1]:g}" for axis in self.axes)
        return f"<Bins: {spans or listing(self.names)}>"


def require_bins(bins: object) -> Bins:
    """Refuse anything but ``Bins``."""
    if not isinstance(bins, Bins):
        raise InputError(
            f"bins must be a Bins, not a {type(bins).__name__}. Use Bins(edges), Bins.linear(low, high, n) "
            "or Bins.categories(labels)."
        )
    return bins


def _checked_range(low: float, high: float, n: int) -> tuple[float, float, int]:
    ends = require_floats("low and high", [low, high])
    if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] >= ends[1]:
        raise InputError(f"Bins need finite ends with low below high, not low={low} and high={high}.")
    return float(ends[0]), float(ends[1]), require_count("The number of bins", n, most=MAX_BINS) + 1


def _checked_edges(values: ArrayLike) -> Floats:
    edges = require_floats("edges", values)
    if edges.ndim != 1 or len(edges) < 2:
        raise InputError(
            f"edges must be a list of at least 2 numbers, but they have shape {edges.shape}. "
            "Use Bins.linear(low, high, n) for equal bins and Bins.grid for several dimensions."
        )
    if not np.isfinite(edges).all():
        raise InputError("edges must be finite. End the bins beyond the most extreme true value that is plausible.")
    if len(falls := np.flatnonzero(np.diff(edges) <= 0)):
        raise InputError(f"edges must increase, but {edges[falls[0]]:g} is followed by {edges[falls[0] + 1]:g}.")
    return edges + 0.0  # a copy, without negative zeros


def _edge_texts(edges: Floats) -> list[str]:
    """Short texts that still tell the edges apart."""
    tidy = np.where(np.abs(edges) < 1e-9 * np.diff(edges).min(), 0.0, edges)
    spare = math.log10(np.max(np.maximum(np.abs(edges[1:]), np.abs(edges[:-1])) / np.diff(edges)))
    digits = max(4, math.ceil(spare) + 2)
    return [f"{float(f'{edge:.{digits}g}'):.{max(digits, 6)}g}" for edge in tidy]
