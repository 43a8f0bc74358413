"""A stand-in for a large table, whose gradient costs the same however many objects there are.

Rows that lean on the same columns are merged into one weighted row. A quadratic term then restores the exact
gradient and Hessian at a reference point, so the stand-in errs only in the third order. It only ever proposes moves:
the full table accepts or rejects them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.jit import kernel
from calibrant.population import lanes
from calibrant.population.posterior.density import Table
from calibrant.population.tiles import NO_TILES, Rows, Tiles, add_gradient, dense_rows, multiply, tile_rows

# A stand-in may be rough, and narrower bands are faster.
_NEGLIGIBLE_IN_ROWS = 1e-5
_NEGLIGIBLE_IN_CURVATURE = 1e-9


class Groups(NamedTuple):
    """Which merged row each row of the table belongs to, in the order of its tiles."""

    labels: Ints
    size: int


class StandIn(NamedTuple):
    """A table to move on, with the full table's gradient and information (minus its Hessian) at the reference."""

    table: Table
    gradient: Floats
    information: Floats


def exact_table(tiles: Tiles, n_columns: int) -> Table:
    """The table itself, with no quadratic term."""
    return Table(tiles, NO_TILES, np.zeros(n_columns), 0.0)


def table_gradient(tiles: Tiles, x: Floats) -> Floats:
    """The gradient of ``sum_i w_i log(L_i . x + offset_i)``."""
    gradient = np.zeros(len(x))
    add_gradient(tiles, x, 0.0, gradient)
    return gradient


def group_rows(tiles: Tiles, x: Floats, exposure: Floats, n_groups: int, rng: np.random.Generator) -> Groups:
    """Pick leading rows, favouring those that are rare at ``x``, and give every row to the one most like it."""
    n_lanes = tiles.weights.size
    if n_lanes <= n_groups + len(x):
        return Groups(np.arange(n_lanes), n_lanes)
    rarity = exposure.clip(1e-100) ** -2.0  # so that scores count in detected objects
    leverage = np.concatenate([rows.values**2 @ rarity[rows.columns] for rows in _scores(tiles, x)])
    # A region's share of the stand-in's error falls as the root of its number of objects.
    appeal, labels, likeness = tiles.weights.ravel() * leverage**0.75, np.zeros(n_lanes, np.int64), np.zeros(n_lanes)
    for first, stop in ((0, n_groups // 2), (n_groups // 2, n_groups)):  # the second half serve what the first missed
        with np.errstate(divide="ignore"):
            waits = rng.standard_exponential(n_lanes) / (appeal * (1 - likeness).clip(1e-6))
        shapes, start = _shapes_of(tiles, x, np.sort(np.argpartition(waits, stop - first)[: stop - first])), 0
        for rows in _scores(tiles, x):
            here, start = slice(start, start + len(rows.values)), start + len(rows.values)
            near = np.flatnonzero(shapes[:, rows.columns].any(axis=1))
            if not len(near):
                continue
            alike = _shapes(rows.values, x[rows.columns]) @ shapes[near, rows.columns].T
            nearest = np.argmax(alike, axis=1)
            found = np.take_along_axis(alike, nearest[:, None], axis=1)[:, 0]
            labels[here] = np.where(found > likeness[here], first + near[nearest], labels[here])
            likeness[here] = np.maximum(found, likeness[here])
    return Groups(labels, n_groups)


def compress(tiles: Tiles, groups: Groups, x: Floats, floor: float) -> StandIn:
    """The stand-in that matches the table at ``x``, where each of its rows has a product of 1."""
    information, sums = np.zeros((len(x), len(x))), np.zeros((groups.size, len(x)))
    weights, offsets, start = np.zeros(groups.size), np.zeros(groups.size), 0
    for rows in _scores(tiles, x):
        labels, start = groups.labels[start : start + len(rows.values)], start + len(rows.values)
        weighted = rows.values.T * rows.weights
        information[rows.columns, rows.columns] += weighted @ rows.values
        _add_by_label(np.ascontiguousarray(weighted), labels, rows.columns.start, sums)
        weights += np.bincount(labels, rows.weights, groups.size)
        offsets += np.bincount(labels, rows.weights * rows.offsets, groups.size)
    divisors = np.maximum(weights, 1e-300)
    means = sums / divisors[:, None]
    merged = groups.size < tiles.weights.size
    rows_kept = tile_rows(means, weights, offsets / divisors, _NEGLIGIBLE_IN_ROWS if merged else 1e-12)
    rows_kept.plain[:] = False  # its products are near 1 but not below it
    gradient = sums.sum(axis=0)
    if not merged:
        return StandIn(Table(rows_kept, NO_TILES, np.zeros(len(x)), floor), gradient, information)
    ones = np.ones(len(x))
    curvature = tile_rows(information - sums.T @ means, ones, ones, _NEGLIGIBLE_IN_CURVATURE, in_order=True)
    bent = lanes.aligned_zeros(lanes.whole_runs(len(x)))
    multiply(curvature, x, bent)
    linear = gradient - table_gradient(rows_kept, x) + bent[: len(x)]
    return StandIn(Table(rows_kept, curvature, linear, floor), gradient, information)


def _scores(tiles: Tiles, x: Floats) -> Iterator[Rows]:
    """The rows, each divided by its product at ``x``."""
    for rows in dense_rows(tiles):
        scales = 1 / (rows.values @ x[rows.columns] + rows.offsets)
        np.multiply(rows.values.T, scales, out=rows.values.T)
        yield rows._replace(offsets=rows.offsets * scales)


def _shapes_of(tiles: Tiles, x: Floats, lanes_chosen: Ints) -> Floats:
    """The ``_shapes`` of a few rows."""
    scores = np.zeros((len(lanes_chosen), len(x)))
    for row, (tile, lane) in zip(
        scores, (divmod(chosen, lanes.WIDTH) for chosen in lanes_chosen.tolist()), strict=True
    ):
        stored, first, width = tiles.spans[tile].tolist()
        row[first : first + width] = tiles.values[stored : stored + width, lane]
    return _shapes(scores / (scores @ x + tiles.offsets.flat[lanes_chosen])[:, None], x)


def _shapes(scores: Floats, x: Floats) -> Floats:
    """Roots of the chances that an object lies in each column. Their dot product measures likeness."""
    return np.sqrt(scores * x, dtype=np.float32)


@kernel(allocates=False)
def _add_by_label(columns: Floats, labels: Ints, first: int, sums: Floats) -> None:
    for column in range(len(columns)):
        for row in range(len(labels)):
            sums[labels[row], first + column] += columns[column, row]
