"""The table of likelihoods, laid out for speed, and the sums over it.

Rows are sorted by where their entries lie and stored in tiles of 64. A tile keeps only the columns that its rows
use, in float32, so narrow errors and sparse tables cost little. All arithmetic is in float64.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Bools, Floats, Floats32, Ints
from calibrant.core.jit import kernel
from calibrant.population import lanes
from calibrant.population.lanes import WIDTH

# Entries this far below their row's largest are left out. Even for 1e8 objects that changes no posterior visibly.
NEGLIGIBLE = 1e-22
_TILES_IN_A_BLOCK = 64


class Tiles(NamedTuple):
    """Rows in tiles. A tile that is not full is filled with rows of weight 0 and offset 1."""

    values: Floats32  # (stored column, lane), one tile after another
    spans: Ints  # (tile, 3): its first stored column, the table's column that this holds, and its number of columns
    weights: Floats  # (tile, lane)
    offsets: Floats32  # (tile, lane), added to each row's product, as a background is
    plain: Bools  # (tile,): every row has weight 1 and no offset


class Rows(NamedTuple):
    """Some rows of ``Tiles`` as an ordinary matrix, which holds only the table's ``columns``."""

    columns: slice
    values: Floats
    weights: Floats
    offsets: Floats


def tile_rows(
    values: Floats, weights: Floats, offsets: Floats, negligible: float = NEGLIGIBLE, in_order: bool = False
) -> Tiles:
    """Lay out the rows that have a positive weight. Unless ``in_order``, similar rows share a tile."""
    values = np.require(values, np.float64, ["C", "W"])
    firsts, stops, cutoffs = _extents(values, negligible)
    special = (weights != 1) | (offsets != 0)
    order = np.flatnonzero(weights)
    if not in_order and len(order) > WIDTH:
        order = order[_alike_together(firsts[order], stops[order], special[order])]
    n_tiles, starts = -(-len(order) // WIDTH), np.arange(0, len(order), WIDTH)
    spans = np.zeros((n_tiles, 3), dtype=np.int64)
    spans[:, 1] = np.minimum.reduceat(firsts[order], starts)
    spans[:, 2] = np.maximum(np.maximum.reduceat(stops[order], starts) - spans[:, 1], 0)
    spans[:, 0] = np.cumsum(spans[:, 2]) - spans[:, 2]
    tiles = Tiles(
        lanes.aligned_zeros(int(spans[:, 2].sum()), WIDTH, dtype=np.float32),
        spans,
        np.zeros((n_tiles, WIDTH)),
        np.ones((n_tiles, WIDTH), dtype=np.float32),
        ~np.logical_or.reduceat(special[order], starts),
    )
    tiles.weights.flat[: len(order)] = weights[order]
    tiles.offsets.flat[: len(order)] = offsets[order]
    _fill(tiles.values, spans, values, order, cutoffs)
    return tiles


def join_tiles(parts: Sequence[Tiles]) -> Tiles:
    """All the rows of several tables, with the tiles in the order of their columns."""
    if len(parts) < 2:
        return parts[0] if parts else NO_TILES
    spans, *by_tile = (np.concatenate(arrays) for arrays in list(zip(*parts, strict=True))[1:])
    order = np.argsort(2 * spans[:, 1] + spans[:, 2], kind="stable")
    spans[order, 0] = np.cumsum(spans[order, 2]) - spans[order, 2]
    values = lanes.aligned_zeros(int(spans[:, 2].sum()), WIDTH, dtype=np.float32)
    sources = (part.values[stored : stored + width] for part in parts for stored, _, width in part.spans.tolist())
    for place, source in zip(spans[:, 0].tolist(), sources, strict=True):
        values[place : place + len(source)] = source
    return Tiles(values, spans[order], *(array[order] for array in by_tile))


NO_TILES = Tiles(
    np.empty((0, WIDTH), np.float32),
    np.empty((0, 3), np.int64),
    np.empty((0, WIDTH)),
    np.empty((0, WIDTH), np.float32),
    np.empty(0, np.bool_),
)


def dense_rows(tiles: Tiles) -> Iterator[Rows]:
    """The rows, fillers included, a few thousand at a time, for matrix products."""
    for start in range(0, len(tiles.spans), _TILES_IN_A_BLOCK):
        chosen = slice(start, start + _TILES_IN_A_BLOCK)
        spans = tiles.spans[chosen]
        first, stop = int(spans[:, 1].min()), int((spans[:, 1] + spans[:, 2]).max())
        transposed = np.zeros((stop - first, len(spans) * WIDTH))
        _spread_out(tiles.values, spans, first, transposed)
        offsets = tiles.offsets[chosen].ravel().astype(np.float64)
        yield Rows(slice(first, stop), transposed.T, tiles.weights[chosen].ravel(), offsets)


@kernel(allocates=False)
def log_likelihood(tiles: Tiles, x: Floats) -> float:
    """``sum_i w_i log(L_i . x + offset_i)``."""
    # Plain tiles take one logarithm for all their rows. Scaling x keeps every factor of the product below 1.
    size = 0.0
    for column in range(len(x)):
        size += x[column]
    shrink, total, n_shrunk = 1 / size, 0.0, 0.0
    for tile in range(len(tiles.spans)):
        stored, first, width = tiles.spans[tile, 0], tiles.spans[tile, 1], tiles.spans[tile, 2]
        if tiles.plain[tile]:
            products = lanes.load(tiles.offsets, tile)
            for column in range(width):
                entries = lanes.load(tiles.values, stored + column)
                products = lanes.multiply_add(entries, lanes.spread(x[first + column] * shrink), products)
            whole = lanes.product(products)
            if 1e-280 < whole < 1e20:
                total += math.log(whole)
                n_shrunk += lanes.dot(lanes.load(tiles.weights, tile), lanes.spread(1.0))
                continue
        products = lanes.load(tiles.offsets, tile)
        for column in range(width):
            entries = lanes.load(tiles.values, stored + column)
            products = lanes.multiply_add(entries, lanes.spread(x[first + column]), products)
        total += lanes.dot(lanes.load(tiles.weights, tile), lanes.log(products))
    return total + n_shrunk * math.log(size) if n_shrunk else total


@kernel
def log_likelihoods(tiles: Tiles, points: Floats) -> Floats:
    """``log_likelihood`` at each row of ``points``."""
    values = np.empty(len(points))
    for row in range(len(points)):
        values[row] = log_likelihood(tiles, points[row])
    return values


@kernel(allocates=False, inline=True)
def add_gradient(tiles: Tiles, x: Floats, floor: float, gradient: Floats) -> None:
    """Add ``sum_i w_i L_i / max(L_i . x + offset_i, floor)``: with a floor of 0, the gradient of the above."""
    for tile in range(len(tiles.spans)):
        stored, first, width = tiles.spans[tile, 0], tiles.spans[tile, 1], tiles.spans[tile, 2]
        used, slopes = x[first:], gradient[first:]
        products = lanes.load(tiles.offsets, tile)
        for column in range(width):
            products = lanes.multiply_add(
                lanes.load(tiles.values, stored + column), lanes.spread(used[column]), products
            )
        ratios = lanes.divide(lanes.load(tiles.weights, tile), lanes.larger(products, lanes.spread(floor)))
        for column in range(width):
            slopes[column] += lanes.dot(lanes.load(tiles.values, stored + column), ratios)


@kernel(allocates=False, inline=True)
def multiply(tiles: Tiles, x: Floats, out: Floats) -> None:
    """``out = L @ x``, in the order of the tiles and without offsets. ``out`` has room for every lane."""
    for tile in range(len(tiles.spans)):
        stored, used = tiles.spans[tile, 0], x[tiles.spans[tile, 1] :]
        products = lanes.spread(0.0)
        for column in range(tiles.spans[tile, 2]):
            products = lanes.multiply_add(
                lanes.load(tiles.values, stored + column), lanes.spread(used[column]), products
            )
        lanes.store(out, tile, products)


def _alike_together(firsts: Ints, stops: Ints, special: Bools) -> Ints:
    """An order that cuts the rows into slabs by their middles, and each slab into tiles by their widths."""
    middles, widths = firsts + stops, stops - firsts
    order = np.argsort(middles + special * 2**40, kind="stable")
    tiles_in_a_slab = round(math.sqrt(len(order) / WIDTH * np.std(widths) / (np.std(middles) + 1)))
    if tiles_in_a_slab < 2:
        return order
    slabs = np.arange(len(order)) // (tiles_in_a_slab * WIDTH)
    return order[np.lexsort((widths[order], special[order], slabs))]


def _extents(values: Floats, negligible: float) -> tuple[Ints, Ints, Floats]:
    """Each row's first column and one past its last that are not negligible, and the size that counts as that."""
    firsts, stops, cutoffs = np.empty(len(values), np.int64), np.empty(len(values), np.int64), np.empty(len(values))
    _find_extents(values, negligible, firsts, stops, cutoffs)
    return firsts, stops, cutoffs


@kernel(allocates=False)
def _find_extents(values: Floats, negligible: float, firsts: Ints, stops: Ints, cutoffs: Floats) -> None:
    n_rows, n_columns = values.shape
    for row in range(n_rows):
        peak, first, stop = 0.0, 0, n_columns
        for column in range(n_columns):
            size = abs(values[row, column])
            peak = size if size > peak else peak
        cutoff = negligible * peak
        while first < n_columns and abs(values[row, first]) <= cutoff:
            first += 1
        while stop > 0 and abs(values[row, stop - 1]) <= cutoff:
            stop -= 1
        firsts[row], stops[row], cutoffs[row] = first, stop, cutoff


@kernel(allocates=False)
def _fill(stored: Floats32, spans: Ints, values: Floats, order: Ints, cutoffs: Floats) -> None:
    for place in range(len(order)):
        tile, lane, row = place // WIDTH, place % WIDTH, order[place]
        for column in range(spans[tile, 2]):
            value = values[row, spans[tile, 1] + column]
            stored[spans[tile, 0] + column, lane] = value if abs(value) > cutoffs[row] else 0.0


@kernel(allocates=False)
def _spread_out(stored: Floats32, spans: Ints, first: int, transposed: Floats) -> None:
    for tile in range(len(spans)):
        for column in range(spans[tile, 2]):
            place = (spans[tile, 1] - first + column) * len(spans) + tile
            lanes.store(transposed, place, lanes.load(stored, spans[tile, 0] + column))
