"""One exact step of the fast sampler.

Hamiltonian dynamics propose a move, with forces from a stand-in for the table. Any force that depends only on the
position keeps the leapfrog reversible and volume-preserving, so one pass over the full table makes the step exact.

Masses reflect at zero. A concentration below 1 piles prior mass up against that wall, where no step size is small
enough. The dynamics therefore see a softened prior, and a bin is held still with the chance that makes up the
difference. A separate move redraws the very smallest masses, which lets them leave the wall.
"""

import math
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.jit import kernel
from calibrant.population import lanes
from calibrant.population.posterior.density import MASSES, X_SLOPES, Posterior, Table, X, spread_masses

TARGET_ACCEPTANCE = 0.8
DIVERGENCE = 1000.0  # an error in the energy, as in Stan
STATS = ("acceptance_rate", "diverging", "energy", "n_steps")
_MAX_BOUNCES = 10_000
_PROPOSAL, _MOMENTUM, _VELOCITY, _FORCE, _PUSH, _KEPT_FORCE, N_VECTORS = range(7)


class Tuning(NamedTuple):
    """What warm-up chose. The arrays about walls cover the coordinates that reflect, which come first."""

    root: Floats  # padded; standard normals times this are a momentum
    covariance: Floats  # padded; a momentum times this is a velocity
    duration: float
    max_steps: int
    exponents: Floats
    softening: Floats
    tiny: Floats  # masses below these are redrawn; 0 for a concentration of at least 1


@kernel(allocates=False)
def take_steps(
    moving: Posterior,
    judge: Table,
    tuning: Tuning,
    position: Floats,
    step_size: float,
    gain: float,
    thin: int,
    rng: np.random.Generator,
    vectors: Floats,
    held_covariance: Floats,
    kept: Floats,
) -> float:
    """Fill each row of ``kept`` with a position and its ``STATS``, ``thin`` steps apart.

    Trajectories follow ``moving``, and ``judge`` accepts them. With a positive ``gain`` the step size adapts, and
    its new value is returned.
    """
    size, proposal, momentum, velocity = len(position), vectors[_PROPOSAL], vectors[_MOMENTUM], vectors[_VELOCITY]
    density, force_is_kept = _log_density(moving, judge, position), False
    for draw in range(len(kept)):
        acceptance, diverging, energy, n_steps = 0.0, False, 0.0, 0
        for _ in range(thin):
            softened = _redraw_tiny(tuning, position, proposal, rng)
            if not math.isnan(softened):
                proposed = _log_density(moving, judge, proposal)
                if -rng.standard_exponential() < proposed - density - softened:
                    _copy(proposal, position)
                    density, force_is_kept = proposed, False
            covariance = held_covariance if _hold(tuning, position, rng, held_covariance) else tuning.covariance

            for j in range(size):
                velocity[j], proposal[j] = rng.standard_normal(), position[j]
            lanes.times_matrix(velocity, tuning.root, momentum)
            lanes.times_matrix(momentum, covariance, velocity)
            energy = 0.5 * _dot(momentum, velocity, size) - density
            # Now and then a short step reaches into corners that are too stiff for the usual one.
            step = step_size * (0.3 if rng.random() < 0.04 else 0.8 + 0.4 * rng.random())
            n_leaps = min(
                int(tuning.duration * (0.7 + 0.6 * rng.random()) / max(step, 0.6 * step_size)) + 1, tuning.max_steps
            )
            arrived = _leapfrog(moving, covariance, len(tuning.tiny), step, n_leaps, force_is_kept, vectors)
            proposed = _log_density(moving, judge, proposal) if arrived else -math.inf
            error = 0.5 * _dot(momentum, velocity, size) - proposed - energy

            chance = math.exp(-max(error, 0.0)) if error < DIVERGENCE else 0.0
            acceptance, n_steps, force_is_kept = acceptance + chance / thin, n_steps + n_leaps, True
            diverging |= not error < DIVERGENCE
            if rng.random() < chance:
                _copy(proposal, position)
                _copy(vectors[_FORCE], vectors[_KEPT_FORCE])
                density, energy = proposed, energy + error
            if gain:
                step_size = min(step_size * math.exp(gain / math.sqrt(1 + draw) * (chance - TARGET_ACCEPTANCE)), 1.5)
        _copy(position, kept[draw, :size])
        kept[draw, size], kept[draw, size + 1] = acceptance, diverging
        kept[draw, size + 2], kept[draw, size + 3] = energy, n_steps
    return step_size


@kernel(allocates=False, fast=True)
def _leapfrog(
    moving: Posterior, covariance: Floats, n_walls: int, step: float, n_leaps: int, force_is_kept: bool, vectors: Floats
) -> bool:
    """Move the proposal, its momentum and its velocity. False if the trajectory had to be abandoned."""
    size, force, push = len(covariance), vectors[_FORCE], vectors[_PUSH]
    # Against an exponential wall the true force would fling the proposal away. This much turns it round.
    strongest = 2 * math.sqrt(size) + 4 / step
    for leap in range(n_leaps + 1):
        if leap == 0 and force_is_kept:
            _copy(vectors[_KEPT_FORCE], force)
        else:
            moving.fill_gradient(vectors[_PROPOSAL], force)
            if leap == 0:
                _copy(force, vectors[_KEPT_FORCE])
        lanes.times_matrix(force, covariance, push)
        squared, kick = _dot(force, push, size), step / 2 if leap == 0 or leap == n_leaps else step
        if not squared < math.inf:
            return False
        if squared > strongest**2:
            kick *= strongest / math.sqrt(squared)
        for j in range(size):
            vectors[_MOMENTUM, j] += kick * force[j]
            vectors[_VELOCITY, j] += kick * push[j]
        if leap < n_leaps and not _drift(covariance, n_walls, step, vectors):
            return False
    return True


@kernel(allocates=False, fast=True, inline=True)
def _drift(covariance: Floats, n_walls: int, remaining: float, vectors: Floats) -> bool:
    """Move in a straight line, and reflect wherever a mass reaches zero."""
    position, velocity = vectors[_PROPOSAL], vectors[_VELOCITY]
    for _ in range(_MAX_BOUNCES):
        time, wall = remaining, -1
        for k in range(n_walls):
            if position[k] + time * velocity[k] < 0:
                time, wall = -position[k] / velocity[k], k
        for j in range(len(covariance)):
            position[j] += time * velocity[j]
        if wall < 0:
            return True
        position[wall], remaining = 0.0, remaining - time
        impulse = -2 * velocity[wall] / covariance[wall, wall]
        vectors[_MOMENTUM, wall] += impulse
        for j in range(len(covariance)):
            velocity[j] += impulse * covariance[wall, j]
    return False


@kernel(allocates=False)
def _redraw_tiny(tuning: Tuning, position: Floats, proposal: Floats, rng: np.random.Generator) -> float:
    """Propose the tiny masses afresh from their prior. Returns the change in the softened prior; NaN if none."""
    change, any_tiny = 0.0, False
    _copy(position, proposal)
    for k in range(len(tuning.tiny)):
        if position[k] < tuning.tiny[k]:
            exponent, softening, any_tiny = tuning.exponents[k], tuning.softening[k], True
            proposal[k] = tuning.tiny[k] * math.exp(-rng.standard_exponential() / (exponent + 1))
            change += exponent * math.log((proposal[k] + softening) / (position[k] + softening))
    return change if any_tiny else math.nan


@kernel(allocates=False, fast=True)
def _hold(tuning: Tuning, position: Floats, rng: np.random.Generator, held: Floats) -> bool:
    """Choose bins to hold still. If there are any, ``held`` becomes the covariance of the others given them."""
    any_held = False
    for k in range(len(tuning.tiny)):
        exponent = tuning.exponents[k]
        if exponent >= 0 or rng.random() < (position[k] / (position[k] + tuning.softening[k])) ** -exponent:
            continue
        for j in range(0 if any_held else len(held)):
            _copy(tuning.covariance[j], held[j])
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
def _log_density(moving: Posterior, judge: Table, position: Floats) -> float:
    moving.chart.fill_masses(position, moving.chart_work, moving.work[MASSES])
    spread_masses(moving.layout, position, moving.work)
    return moving.log_prior(position) + judge.value(
        moving.work[X, : len(moving.layout.exposure)], moving.work[X_SLOPES]
    )


@kernel(allocates=False, fast=True, inline=True)
def _dot(left: Floats, right: Floats, size: int) -> float:
    total = 0.0
    for j in range(size):
        total += left[j] * right[j]
    return total


@kernel(allocates=False)
def _copy(source: Floats, target: Floats) -> None:
    for j in range(min(len(source), len(target))):
        target[j] = source[j]
