"""Moves for bins whose concentration is below 1.

Such a prior piles mass up against zero, where no step size is small enough. Trajectories therefore see a softened
prior, and a bin is held still with the chance that makes up the difference. Two further moves carry mass to and from
the wall: one redraws the very smallest masses, and the other is in ``trades``.
"""

import math
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.copying import copy
from calibrant.core.jit import kernel
from calibrant.population import lanes
from calibrant.population.engines.hmc.trades import new_ledger, trade
from calibrant.population.posterior.charts import LinearChart
from calibrant.population.posterior.density import Posterior, Table


class Sparse(NamedTuple):
    """What warm-up chose for these moves."""

    tiny: Floats  # masses below these are redrawn; 0 for a concentration of at least 1
    traders: Ints  # (trader, 3): a bin that can reach its wall, and its two closest rivals
    n_trades: int  # in one move


class SparseMoves(NamedTuple):
    """The moves, with one chain's room to work in."""

    settings: Sparse
    held_covariance: Floats
    factor: Floats
    is_free: Floats
    column: Floats  # of the factor
    proposal: Floats
    ledger: Floats

    @kernel(allocates=False, fast=True)
    def hold(self, prior: LinearChart, position: Floats, covariance: Floats, rng: np.random.Generator) -> bool:
        """Choose bins to hold still. If there are any, ``held_covariance`` becomes that of the others given them.

        Each held bin adds a row to a Cholesky factor F, and the result is ``covariance - F.T @ F``.
        """
        size, n_held = len(covariance), 0
        for k in range(size):
            self.is_free[k] = 1.0
        for k in range(len(prior.exponents)):
            exponent = prior.exponents[k]
            if exponent < 0 and rng.random() >= (position[k] / (position[k] + prior.softening[k])) ** -exponent:
                row = self.factor[n_held]
                self.fill_unexplained(covariance, k, n_held, row)
                scale, self.is_free[k], n_held = 1 / math.sqrt(row[k]), 0.0, n_held + 1
                for j in range(size):
                    row[j] *= scale
        for k in range(size if n_held else 0):
            self.fill_unexplained(covariance, k, n_held if self.is_free[k] else 0, self.held_covariance[k])
        return n_held > 0

    @kernel(allocates=False, fast=True, internal=True)
    def fill_unexplained(self, covariance: Floats, k: int, n_rows: int, out: Floats) -> None:
        """Row k of the covariance less what the first rows of the factor explain, with exact zeros for held bins."""
        for row in range(n_rows):
            self.column[row] = self.factor[row, k]
        lanes.times_matrix(self.column, self.factor[:n_rows], out)
        own, is_free, kept = covariance[k], self.is_free, self.is_free[k]
        for j in range(len(covariance)):
            out[j] = (own[j] - out[j]) * is_free[j] * kept

    @kernel(allocates=False, internal=True)
    def move_at_walls(
        self, moving: Posterior, judge: Table, position: Floats, density: float, rng: np.random.Generator
    ) -> float:
        """Make both moves, in random order, and return the density where they end."""
        settings, proposal = self.settings, self.proposal
        trading_turn = int(2 * rng.random()) if settings.n_trades else -1
        for turn in range(2 if settings.n_trades else 1):
            copy(position, proposal)
            if turn == trading_turn:
                foreseen = trade(moving, settings.traders, settings.n_trades, proposal, self.ledger, rng)
            else:
                foreseen = _redraw_tiny(moving.chart, settings.tiny, proposal, rng)  # type: ignore[arg-type]
            proposed = math.nan if math.isnan(foreseen) else moving.value(judge, proposal)
            if -rng.standard_exponential() < proposed - density - foreseen:
                copy(proposal, position)
                density = proposed
        return density


def sparse_moves(settings: Sparse, covariance: Floats, moving: Table) -> SparseMoves:
    """The moves, for a chain with this padded covariance that moves on this table."""
    held, factor = lanes.aligned_zeros(2, *covariance.shape)
    is_free, column, proposal = lanes.aligned_zeros(3, covariance.shape[1])
    return SparseMoves(settings, held, factor, is_free, column, proposal, new_ledger(moving))


@kernel(allocates=False, internal=True)
def _redraw_tiny(prior: LinearChart, tiny: Floats, proposal: Floats, rng: np.random.Generator) -> float:
    """Draw the tiny masses afresh from their prior. Returns the change in the softened prior; NaN if there are none."""
    change, any_tiny = 0.0, False
    for k in range(len(tiny)):
        if proposal[k] < tiny[k]:
            exponent, softening = prior.exponents[k], prior.softening[k]
            drawn = tiny[k] * math.exp(-rng.standard_exponential() / (exponent + 1))
            change += exponent * math.log((drawn + softening) / (proposal[k] + softening))
            proposal[k], any_tiny = drawn, True
    return change if any_tiny else math.nan
