"""Moves for bins whose concentration is below 1.

Such a prior piles mass up against zero, where no step size is small enough. Trajectories therefore see a softened
prior, and a bin is held still with the chance that makes up the difference. Two further moves carry mass to and from
the wall: one redraws the very smallest masses, and one trades between a bin and its closest rivals.
"""

import math
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.jit import kernel
from calibrant.population.posterior.density import Posterior

_FROM_THE_PRIOR = 0.4  # the share of trades that propose from the prior; the others propose evenly


class Walls(NamedTuple):
    """The coordinates that reflect at zero, which come first in a position."""

    exponents: Floats  # concentration - 1
    gravity: Floats  # the usual force at the wall
    softening: Floats
    tiny: Floats  # masses below these are redrawn; 0 for a concentration of at least 1
    detections: Floats  # expected detections for each unit of the coordinate
    traders: Ints  # (trader, 3): a bin that can reach its wall, and its two closest rivals


NO_WALLS = Walls(np.empty(0), np.empty(0), np.empty(0), np.empty(0), np.empty(0), np.empty((0, 3), np.int64))


@kernel(allocates=False, fast=True)
def hold(walls: Walls, position: Floats, rng: np.random.Generator, covariance: Floats, held: Floats) -> bool:
    """Choose bins to hold still. If there are any, ``held`` becomes the covariance of the others given them."""
    any_held = False
    for k in range(len(walls.exponents)):
        exponent = walls.exponents[k]
        if exponent >= 0 or rng.random() < (position[k] / (position[k] + walls.softening[k])) ** -exponent:
            continue
        for j in range(0 if any_held else len(held)):
            for other in range(len(held)):
                held[j, other] = covariance[j, other]
        any_held, pivot = True, held[k]
        for j in range(len(held)):
            if j != k and pivot[j] != 0:
                row, factor = held[j], pivot[j] / pivot[k]
                for other in range(len(held)):
                    row[other] -= factor * pivot[other]
                row[k] = 0.0
        for j in range(len(held)):
            pivot[j] = 0.0
    return any_held


@kernel(allocates=False)
def redraw_tiny(walls: Walls, proposal: Floats, rng: np.random.Generator) -> float:
    """Draw the tiny masses afresh from their prior. Returns the change in the softened prior; NaN if there are none."""
    change, any_tiny = 0.0, False
    for k in range(len(walls.tiny)):
        if proposal[k] < walls.tiny[k]:
            drawn = walls.tiny[k] * math.exp(-rng.standard_exponential() / (walls.exponents[k] + 1))
            change += _softened_change(walls, k, proposal[k], drawn)
            proposal[k], any_tiny = drawn, True
    return change if any_tiny else math.nan


@kernel(allocates=False)
def trade(moving: Posterior, walls: Walls, n_trades: int, proposal: Floats, rng: np.random.Generator) -> float:
    """Metropolis trades under the stand-in. Returns the change in its density.

    A trade redraws a bin's share of the detections that it holds with one or both rivals, whose ratio stays fixed.
    Traders are picked at random, so the whole series is reversible and one look at the full table can judge it.
    """
    start = density = moving.value(moving.table, proposal)
    for _ in range(n_trades):
        trader, company = int(rng.random() * len(walls.traders)), int(rng.random() * 3)
        k, one = walls.traders[trader, 0], walls.traders[trader, 1 + company % 2]
        other = walls.traders[trader, 2] if company == 2 else one
        before = proposal[k], proposal[one], proposal[other]
        own = walls.detections[k] * before[0]
        rest = walls.detections[one] * before[1] + (other != one) * walls.detections[other] * before[2]
        concentration = walls.exponents[k] + 1
        share = rng.random() ** (1 / concentration if rng.random() < _FROM_THE_PRIOR else 1.0)
        growth = (1 - share) * (own + rest) / rest
        if not 0 < growth < math.inf:
            continue
        proposal[k] = share * (own + rest) / walls.detections[k]
        proposal[one], proposal[other] = growth * before[1], growth * before[2]
        # The density holds the softened prior: swap in the true one, and add the Jacobian and the proposal's odds.
        log_odds = math.log(_proposal_over_prior(own / (own + rest), concentration))
        log_odds -= math.log(_proposal_over_prior(share, concentration))
        log_odds += min(walls.exponents[one], 0.0) * math.log(growth) - _softened_change(
            walls, k, before[0], proposal[k]
        )
        log_odds -= _softened_change(walls, one, before[1], proposal[one])
        if other != one:
            log_odds += (1 + min(walls.exponents[other], 0.0)) * math.log(growth)
            log_odds -= _softened_change(walls, other, before[2], proposal[other])
        proposed = moving.value(moving.table, proposal)
        if -rng.standard_exponential() < proposed - density + log_odds:
            density = proposed
        else:
            proposal[k], proposal[one], proposal[other] = before
    return density - start


@kernel(allocates=False)
def _softened_change(walls: Walls, k: int, before: float, after: float) -> float:
    softening = walls.softening[k]
    return float(min(walls.exponents[k], 0.0) * math.log((after + softening) / (before + softening)))


@kernel(allocates=False)
def _proposal_over_prior(share: float, concentration: float) -> float:
    return float(_FROM_THE_PRIOR * concentration + (1 - _FROM_THE_PRIOR) * share ** (1 - concentration))
