"""What the columns of a user's table stand for, and how they are averaged onto bins or cells.

Columns are the bins themselves, finer bins (flat inside each), or points (straight lines between them). Either
way the average over a cell is linear in the row, and separates into one matrix per dimension.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Bools, Floats
from calibrant.core.errors import InputError, require_floats
from calibrant.population.bins import Bins

Grid: TypeAlias = Bins | ArrayLike | Sequence[ArrayLike]
Kind: TypeAlias = Literal["density", "mass"]


@dataclass(frozen=True)
class Columns:
    """The columns of a table.

    Attributes:
        bins: The bins of the population.
        sizes: The volume that each column stands for.
        points: The position of each column, ``(column, dimension)``.
        are_points: Whether the table holds values at points, rather than over bins.
        averagers: Per dimension, ``(column, cell)``. Empty if the columns are the bins.
    """

    bins: Bins
    sizes: Floats
    points: Floats
    are_points: bool = False
    averagers: tuple[Floats, ...] = ()

    @property
    def unequal(self) -> bool:
        """Whether masses and densities differ by more than a common factor. Rounded grids count as equal."""
        return bool(self.sizes.max() > 1.002 * self.sizes.min())

    @cached_property
    def inside(self) -> Bools:
        """The columns that bear on some bin."""
        if not self.averagers:
            return np.ones(len(self.sizes), dtype=bool)
        return np.asarray(_outer([averager.any(axis=1) for averager in self.averagers]))

    @property
    def resolve_cells(self) -> bool:
        """Whether the columns are finer than the bins."""
        return bool(self.inside.sum() > self.bins.n_bins)

    @property
    def n_averages(self) -> int:
        """The length of a row from ``average``."""
        return self.bins.n_bins * (self.bins.n_cells if self.resolve_cells else 1)

    def average(self, rows: Floats) -> Floats:
        """The rows averaged over each cell if they resolve cells, and otherwise over each bin."""
        if not self.averagers:
            return rows
        mesh = rows.reshape(len(rows), *(len(averager) for averager in self.averagers))
        for averager in self.averagers:
            mesh = np.tensordot(mesh, averager, axes=(1, 0))
        on_cells = self.bins.in_column_order(mesh.reshape(len(rows), -1), cells=True)
        return on_cells if self.resolve_cells else on_cells.reshape(len(rows), self.bins.n_bins, -1).mean(axis=2)


def columns_of(bins: Bins, grid: Grid | None) -> Columns:
    """The columns that ``grid`` describes; without one, the bins."""
    if grid is None or (isinstance(grid, Bins) and grid == bins):
        return Columns(bins, bins.volumes, bins.lows + bins.widths / 2)
    if not bins.n_dims or (isinstance(grid, Bins) and grid.n_dims != bins.n_dims):
        raise InputError(f"grid must have as many dimensions as the bins, which are {bins}. Categories take no grid.")
    if isinstance(grid, Bins):
        averagers = tuple(map(_flat_averager, grid.axes, bins.column_axes(cells=True)))
        return Columns(bins, grid.volumes, grid.lows + grid.widths / 2, False, averagers)
    given: Any = [grid] if bins.n_dims == 1 else grid
    if not isinstance(given, Sequence | np.ndarray) or len(given) != bins.n_dims:
        raise InputError(f"grid must hold {bins.n_dims} arrays of points, one for each dimension, or be a Bins.")
    axes = [_checked_points(axis) for axis in given]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(math.prod(map(len, axes)), -1)
    averagers = tuple(map(_linear_averager, axes, bins.column_axes(cells=True)))
    return Columns(bins, _outer([np.gradient(axis) for axis in axes]), points, True, averagers)


def _outer(factors: Sequence[Any]) -> Floats:
    return np.ravel(reduce(np.multiply.outer, factors))


def _checked_points(values: ArrayLike) -> Floats:
    points = require_floats("grid", values)
    if points.ndim != 1 or len(points) < 2 or not np.isfinite(points).all() or (np.diff(points) <= 0).any():
        raise InputError("grid must be at least 2 finite points in increasing order. Sort it, and the columns with it.")
    return points


def _require_cover(low: float, high: float, slack: tuple[float, float], edges: Floats) -> None:
    rounding = 1e-4 * np.diff(edges)[[0, -1]]
    if edges[0] < low - slack[0] - rounding[0] or edges[-1] > high + slack[1] + rounding[1]:
        raise InputError(
            f"The bins run from {edges[0]:g} to {edges[-1]:g}, but the grid only from {low:g} to {high:g}, so the "
            "table says nothing about the rest. Narrow the bins or extend the table."
        )


def _flat_averager(fine: Floats, edges: Floats) -> Floats:
    _require_cover(fine[0], fine[-1], (0.0, 0.0), edges)
    overlap = np.minimum(fine[1:, None], edges[1:]) - np.maximum(fine[:-1, None], edges[:-1])
    # Edges that differ only by rounding must not leak a neighbour's likelihood into a cell.
    overlap[overlap < 1e-6 * np.minimum(np.diff(fine)[:, None], np.diff(edges))] = 0.0
    return np.asarray(overlap / overlap.sum(axis=0))


def _linear_averager(points: Floats, edges: Floats) -> Floats:
    """The end values also stand for one more step of the grid, so that a grid of centres covers its bins."""
    steps = np.diff(points)
    _require_cover(points[0], points[-1], (steps[0], steps[-1]), edges)
    left = np.clip((edges[:-1] - points[:-1, None]) / steps[:, None], 0, 1)
    right = np.clip((edges[1:] - points[:-1, None]) / steps[:, None], 0, 1)
    lengths, middles = (right - left) * steps[:, None], (left + right) / 2
    integrals = np.zeros((len(points), len(edges) - 1))
    integrals[:-1] += lengths * (1 - middles)
    integrals[1:] += lengths * middles
    integrals[0] += np.diff(np.minimum(edges, points[0]))
    integrals[-1] += np.diff(np.maximum(edges, points[-1]))
    return np.asarray(integrals / np.diff(edges))
