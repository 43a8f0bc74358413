"""From a position to the log posterior, and back to its gradient.

A position holds the chart's coordinates, then the slopes in units of their prior sd, the logits of an inferred
selection, and the logarithm of the expected number of detections if the chart's masses have no scale of their own.
The forward pass turns it into x, the expected number of objects in each column, which is all that the table sees.
"""

import math
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.copying import copy
from calibrant.core.densities import softplus
from calibrant.core.jit import kernel
from calibrant.population import lanes, tiles
from calibrant.population.posterior.charts import Chart, work_array
from calibrant.population.tiles import Tiles


class Table(NamedTuple):
    """``sum_i w_i log(L_i . x + offset_i) + linear . x - x . curvature @ x / 2``: a table, or a stand-in for one."""

    rows: Tiles
    curvature: Tiles
    linear: Floats
    floor: float  # gradients treat a smaller L_i . x as this

    @kernel(allocates=False)
    def value(self, x: Floats, work: Floats) -> float:
        tiles.multiply(self.curvature, x, work)
        total = tiles.log_likelihood(self.rows, x)
        for j in range(len(x) if len(self.curvature.spans) else 0):
            total += x[j] * (self.linear[j] - 0.5 * work[j])
        return total

    @kernel(allocates=False, internal=True)
    def fill_gradient(self, x: Floats, gradient: Floats) -> None:
        tiles.multiply(self.curvature, x, gradient)
        for j in range(len(x)):
            gradient[j] = self.linear[j] - gradient[j] if len(self.curvature.spans) else 0.0
        tiles.add_gradient(self.rows, x, self.floor, gradient)


class Layout(NamedTuple):
    """Where each part of a position starts, and how masses become detections."""

    n_bins: int
    first_slope: int
    first_logit: int
    size: int
    cell_offsets: Floats  # (dimension, cell), times the slopes' prior sd; (0, 1) for flat bins
    cells_per_axis: int
    exposure: Floats  # (column,)
    beta: Floats  # (2, bin) for an inferred selection, else (2, 0)
    beta_on_truth: bool
    normalised: bool  # whether the last coordinate is log t, for t expected detections
    total_power: float  # t enters the posterior as t**total_power * exp(-total_rate * t)
    total_rate: float


# The rows of a workspace. Each is as long as the number of columns, filled to whole runs.
MASSES, SHARES, CELLS, X, SELECTION, EFFICIENCY, EXPOSURE = range(7)
X_SLOPES, MASS_SLOPES, EFFICIENCY_SLOPES, SPARE, SCALARS = range(7, 12)
SCALE, DETECTED = range(2)  # in SCALARS: x per unit of mass, and the detections per unit of that


class Posterior(NamedTuple):
    """A target for the samplers. It works in arrays of its own, so each chain needs a new one."""

    chart: Chart
    layout: Layout
    table: Table
    chart_work: Floats
    work: Floats

    @kernel(allocates=False)
    def log_density(self, position: Floats, gradient: Floats) -> float:
        self.fill_gradient(position, gradient)
        return self.log_prior(position) + self.table.value(self.work[X, : len(self.layout.exposure)], self.work[SPARE])

    @kernel(allocates=False)
    def value(self, table: Table, position: Floats) -> float:
        """The log density alone, under any table."""
        self.chart.fill_masses(position, self.chart_work, self.work[MASSES])
        spread_masses(self.layout, position, self.work)
        return self.log_prior(position) + table.value(self.work[X, : len(self.layout.exposure)], self.work[SPARE])

    @kernel(allocates=False, internal=True)
    def fill_gradient(self, position: Floats, gradient: Floats) -> None:
        self.chart.fill_masses(position, self.chart_work, self.work[MASSES])
        spread_masses(self.layout, position, self.work)
        self.table.fill_gradient(self.work[X, : len(self.layout.exposure)], self.work[X_SLOPES])
        gather_slopes(self.layout, position, self.work, gradient)
        self.chart.pull_back(position, self.chart_work, self.work[MASSES], self.work[MASS_SLOPES], gradient)

    @kernel(allocates=False, internal=True)
    def fill_unit_effects(self, position: Floats, x: Floats, detections: Floats) -> None:
        """With a ``LinearChart``, the x and each bin's expected detections when every mass's coordinate is 1."""
        layout, work = self.layout, self.work
        copy(self.chart.units, work[MASSES])  # type: ignore[union-attr]
        spread_masses(layout, position, work)
        copy(work[X], x)
        n_dims, n_cells = layout.cell_offsets.shape
        for k in range(layout.n_bins):
            detections[k] = 0.0
            for j in range(k * n_cells, (k + 1) * n_cells):
                detections[k] += work[EXPOSURE, j] * work[CELLS if n_dims else MASSES, j]

    @kernel(allocates=False, internal=True)
    def log_prior(self, position: Floats) -> float:
        """Everything but the table's part, after a forward pass at this position."""
        own = self.chart.log_prior(position, self.chart_work, self.work[MASSES])
        return own + _log_prior_of_the_rest(self.layout, position, self.work)


def new_posterior(chart: Chart, layout: Layout, table: Table) -> Posterior:
    """A posterior with fresh room to work in."""
    work = lanes.aligned_zeros(SCALARS + 1, lanes.whole_runs(len(layout.exposure)))
    work[SHARES] = work[SELECTION] = work[EFFICIENCY] = 1.0
    work[EXPOSURE, : len(layout.exposure)] = layout.exposure
    return Posterior(chart, layout, table, work_array(chart), work)


@kernel(allocates=False, fast=True, internal=True)
def spread_masses(layout: Layout, position: Floats, work: Floats) -> None:
    """From the masses of the bins to x. EFFICIENCY is a further chance of detection that a caller may have set."""
    n_dims, n_cells = layout.cell_offsets.shape
    n_columns, cells = len(layout.exposure), work[CELLS if n_dims else MASSES]
    for k in range(layout.n_bins if n_dims else 0):
        shares = work[SHARES, k * n_cells :]
        shares[0], filled, total = 1.0, 1, 0.0
        for axis in range(n_dims - 1, -1, -1):
            # Cells are evenly spaced, so one exponential gives the ratio of all neighbours along an axis.
            step = layout.cell_offsets[axis, filled] - layout.cell_offsets[axis, 0]
            ratio = math.exp(step * position[layout.first_slope + k * n_dims + axis])
            for cell in range(filled, filled * layout.cells_per_axis):
                shares[cell] = shares[cell - filled] * ratio
            filled *= layout.cells_per_axis
        for cell in range(n_cells):
            total += shares[cell]
        for cell in range(n_cells):
            shares[cell] /= total
            cells[k * n_cells + cell] = work[MASSES, k] * shares[cell]
    for k in range(layout.beta.shape[1]):
        work[SELECTION, k] = 1 / (1 + math.exp(-position[layout.first_logit + k]))
        for j in range(k * n_cells, (k + 1) * n_cells):
            work[EXPOSURE, j] = layout.exposure[j] * work[SELECTION, k]
    detected = 0.0
    for j in range(n_columns):
        detected += work[EXPOSURE, j] * work[EFFICIENCY, j] * cells[j]
    scale = math.exp(position[layout.size - 1]) / detected if layout.normalised else 1.0
    work[SCALARS, SCALE], work[SCALARS, DETECTED] = scale, detected
    for j in range(n_columns):
        work[X, j] = scale * cells[j]
    for j in range(n_columns if layout.beta_on_truth else 0):
        work[X, j] *= work[SELECTION, j // n_cells]


@kernel(allocates=False, fast=True, internal=True)
def gather_slopes(layout: Layout, position: Floats, work: Floats, gradient: Floats) -> None:
    """From the table's gradient in x to the gradient in the masses, and in every coordinate but the chart's."""
    n_dims, n_cells = layout.cell_offsets.shape
    n_columns, cells = len(layout.exposure), work[CELLS if n_dims else MASSES]
    scale, detected = work[SCALARS, SCALE], work[SCALARS, DETECTED]
    by_log_total = layout.total_power - layout.total_rate * scale * detected
    by_detected = by_log_total / detected
    if layout.normalised:
        by_log_scale = 0.0
        for j in range(n_columns):
            by_log_scale += work[X_SLOPES, j] * work[X, j]
        gradient[layout.size - 1] = by_log_total + by_log_scale
        by_detected = -by_log_scale / detected
    for j in range(n_columns):
        work[EFFICIENCY_SLOPES, j] = by_detected * work[EXPOSURE, j] * cells[j]
    for k in range(layout.beta.shape[1]):
        selection, by_log_selection = work[SELECTION, k], layout.beta[0, k]
        for j in range(k * n_cells, (k + 1) * n_cells):
            by_log_selection += work[EFFICIENCY_SLOPES, j] * work[EFFICIENCY, j]
            if layout.beta_on_truth:
                by_log_selection += work[X_SLOPES, j] * work[X, j]
                work[X_SLOPES, j] *= selection
        gradient[layout.first_logit + k] = (1 - selection) * by_log_selection - selection * layout.beta[1, k]
    by_cell = work[X_SLOPES if n_dims else MASS_SLOPES]
    for j in range(n_columns):
        by_cell[j] = scale * work[X_SLOPES, j] + by_detected * work[EXPOSURE, j] * work[EFFICIENCY, j]
    for k in range(layout.n_bins if n_dims else 0):
        by_mass, first = 0.0, k * n_cells
        for cell in range(n_cells):
            by_mass += by_cell[first + cell] * work[SHARES, first + cell]
        work[MASS_SLOPES, k] = by_mass
        for axis in range(n_dims):
            place = layout.first_slope + k * n_dims + axis
            by_slope = -position[place]
            for cell in range(n_cells):
                by_slope += (by_cell[first + cell] - by_mass) * cells[first + cell] * layout.cell_offsets[axis, cell]
            gradient[place] = by_slope


@kernel(allocates=False, internal=True)
def _log_prior_of_the_rest(layout: Layout, position: Floats, work: Floats) -> float:
    expected = work[SCALARS, SCALE] * work[SCALARS, DETECTED]
    total = layout.total_power * np.log(expected) - layout.total_rate * expected
    for place in range(layout.first_slope, layout.first_logit):
        total -= 0.5 * position[place] ** 2
    for k in range(layout.beta.shape[1]):
        logit = position[layout.first_logit + k]
        total -= layout.beta[0, k] * softplus(-logit) + layout.beta[1, k] * softplus(logit)
    return float(total)


@kernel(allocates=False)
def fill_forward(
    chart: Chart, layout: Layout, chart_work: Floats, work: Floats, positions: Floats, row: int, out: Floats
) -> None:
    """One row of the workspace at each position. Masses come multiplied by their scale."""
    for draw in range(len(positions)):
        chart.fill_masses(positions[draw], chart_work, work[MASSES])
        spread_masses(layout, positions[draw], work)
        scale = work[SCALARS, SCALE] if row == MASSES else 1.0
        for j in range(out.shape[1]):
            out[draw, j] = scale * work[row, j]


@kernel(allocates=False)
def add_curvature(posterior: Posterior, positions: Floats, gradients: Floats, curvature: Floats) -> None:
    """Add minus the mean Hessian, by differences of the gradient. The mean gradient is added to ``gradients[2]``."""
    size = positions.shape[1]
    for draw in range(len(positions)):
        position = positions[draw]
        for axis in range(-1, size):
            kept = position[axis]
            step = 1e-6 * max(1.0, abs(kept)) if axis >= 0 else 0.0
            position[axis] += step
            posterior.fill_gradient(position, gradients[min(axis + 1, 1)])
            position[axis] = kept
            for other in range(size if axis < 0 else 0):
                gradients[2, other] += gradients[0, other] / len(positions)
            for other in range(size if axis >= 0 else 0):
                curvature[axis, other] += (gradients[0, other] - gradients[1, other]) / (step * len(positions))
