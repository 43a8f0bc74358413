"""Metropolis trades of mass between rival bins, which carry a sparse prior's masses to and from the wall.

A trade redraws a bin's share of the detections that it holds with one or both rivals, whose ratio stays fixed. The
expected detections do not change, so their term is left out. Few columns change, so a ledger keeps each row's product
and only the tiles that use those columns are visited.
"""

import math

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.jit import kernel
from calibrant.population import lanes, tiles
from calibrant.population.posterior.charts import LinearChart
from calibrant.population.posterior.density import Posterior, Table, X

_FIRST_RIVAL, _SECOND_RIVAL, _BOTH_RIVALS = range(3)
_SWAPS = 0.2  # the share of trades that swap the two sides, as a lone object between two empty bins needs
_FROM_THE_PRIOR = 0.4  # the share of the others that propose from the prior; the rest propose evenly
# The rows of a ledger. The first two are for one unit of each bin's coordinate.
_UNIT_X, _UNIT_DETECTIONS, _X_CHANGE, _PRODUCTS, _BENT, _N_ROWS = range(6)


def new_ledger(table: Table) -> Floats:
    """Room for trades on this table."""
    return lanes.aligned_zeros(_N_ROWS, max(table.rows.weights.size, lanes.whole_runs(len(table.linear))))


@kernel(allocates=False, internal=True)
def trade(
    moving: Posterior, traders: Ints, n_trades: int, position: Floats, ledger: Floats, rng: np.random.Generator
) -> float:
    """Trade under the stand-in, and return the change in its density.

    Traders are picked at random, so the whole series is reversible and one look at the full table can judge it.
    """
    prior: LinearChart = moving.chart  # type: ignore[assignment]
    table, n_cells, detections = moving.table, moving.layout.cell_offsets.shape[1], ledger[_UNIT_DETECTIONS]
    moving.fill_unit_effects(position, ledger[_UNIT_X], detections)
    start, mass = moving.value(table, position), 0.0
    tiles.multiply(table.rows, moving.work[X], ledger[_PRODUCTS])
    tiles.multiply(table.curvature, moving.work[X], ledger[_BENT])
    for k in range(len(prior.units)):
        mass += prior.units[k] * position[k]
    for _ in range(n_trades):
        trader, company = int(rng.random() * len(traders)), int(rng.random() * 3)
        bins = traders[trader, 0], traders[trader, 2 if company == _SECOND_RIVAL else 1], traders[trader, 2]
        n_bins = 3 if company == _BOTH_RIVALS and bins[1] != bins[2] else 2
        own, rest = detections[bins[0]] * position[bins[0]], 0.0
        for rival in range(1, n_bins):
            rest += detections[bins[rival]] * position[bins[rival]]
        new_own, new_rest, log_odds = _propose(own, rest, prior.exponents[bins[0]], rng)
        growth = new_rest / rest
        if not (0 < growth < math.inf and detections[bins[0]] > 0):
            continue
        after = new_own / detections[bins[0]], growth * position[bins[1]], growth * position[bins[2]]
        # Each rival's prior and coordinate scale with the growth. The Jacobian of the share takes one power back.
        power_of_growth, new_mass, first, stop = -1.0, mass, len(table.linear), 0
        for member in range(n_bins):
            k = bins[member]
            change = after[member] - position[k]
            power_of_growth += prior.exponents[k] + 1 if member else 0.0
            log_odds -= prior.rates[k] * prior.units[k] * change
            new_mass += prior.units[k] * change
            for column in range(k * n_cells, (k + 1) * n_cells):
                ledger[_X_CHANGE, column] = change * ledger[_UNIT_X, column]
            first, stop = min(first, k * n_cells), max(stop, (k + 1) * n_cells)
        log_odds += power_of_growth * math.log(growth) + prior.sum_exponent * math.log(new_mass / mass)
        if -rng.standard_exponential() < log_odds + _table_change(table, ledger, first, stop):
            _enter(table.rows, ledger[_X_CHANGE], first, stop, ledger[_PRODUCTS])
            _enter(table.curvature, ledger[_X_CHANGE], first, stop, ledger[_BENT])
            mass = new_mass
            for member in range(n_bins):
                position[bins[member]] = after[member]
        for column in range(first, stop):
            ledger[_X_CHANGE, column] = 0.0
    return moving.value(table, position) - start


@kernel(allocates=False, internal=True)
def _propose(own: float, rest: float, exponent: float, rng: np.random.Generator) -> tuple[float, float, float]:
    """New detections for the bin and for its rivals, and the log odds of the bin's prior and of the proposal."""
    if rng.random() < _SWAPS:
        return rest, own, exponent * math.log(rest / own)
    share = rng.random() ** (1 / (exponent + 1)) if rng.random() < _FROM_THE_PRIOR else rng.random()
    total, from_prior = own + rest, _FROM_THE_PRIOR * (exponent + 1) / (1 - _FROM_THE_PRIOR)
    odds = (from_prior + (own / total) ** -exponent) / (from_prior + share**-exponent)
    return share * total, (1 - share) * total, math.log(odds)


@kernel(allocates=False, internal=True)
def _table_change(table: Table, ledger: Floats, first: int, stop: int) -> float:
    """What the ledger's change in x, which lies between these columns, adds to the table's value."""
    rows, curvature, x_change, total = table.rows, table.curvature, ledger[_X_CHANGE], 0.0
    for tile in range(len(rows.spans)):
        if _uses(rows, tile, first, stop):
            before = lanes.add(lanes.load(ledger[_PRODUCTS], tile), lanes.load(rows.offsets, tile))
            after = lanes.add(before, _product_change(rows, tile, x_change, first, stop))
            total += lanes.dot(lanes.load(rows.weights, tile), lanes.log(lanes.divide(after, before)))
    if len(curvature.spans):
        for column in range(first, stop):
            total += x_change[column] * (table.linear[column] - ledger[_BENT, column])
        for tile in range(first // lanes.WIDTH, (stop - 1) // lanes.WIDTH + 1):
            total -= lanes.dot(lanes.load(x_change, tile), _product_change(curvature, tile, x_change, first, stop)) / 2
    return total


@kernel(allocates=False, internal=True)
def _enter(rows: tiles.Tiles, x_change: Floats, first: int, stop: int, products: Floats) -> None:
    for tile in range(len(rows.spans)):
        if _uses(rows, tile, first, stop):
            change = _product_change(rows, tile, x_change, first, stop)
            lanes.store(products, tile, lanes.add(lanes.load(products, tile), change))


@kernel(allocates=False, inline=True, internal=True)
def _uses(rows: tiles.Tiles, tile: int, first: int, stop: int) -> bool:
    return bool(rows.spans[tile, 1] < stop and first < rows.spans[tile, 1] + rows.spans[tile, 2])


@kernel(allocates=False, inline=True, internal=True)
def _product_change(rows: tiles.Tiles, tile: int, x_change: Floats, first: int, stop: int) -> lanes.Lanes:
    stored, start, total = rows.spans[tile, 0], rows.spans[tile, 1], lanes.spread(0.0)
    for column in range(max(first, start), min(stop, start + rows.spans[tile, 2])):
        if x_change[column]:
            entries = lanes.load(rows.values, stored + column - start)
            total = lanes.multiply_add(entries, lanes.spread(x_change[column]), total)
    return total
