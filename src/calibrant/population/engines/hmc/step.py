"""One exact step of the fast sampler.

Hamiltonian dynamics propose a move, with forces from a stand-in for the table. Any force that depends only on the
position keeps the leapfrog reversible and volume-preserving, so one pass over the full table makes the step exact.
Masses reflect at zero.
"""

import math
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.jit import kernel
from calibrant.population import lanes
from calibrant.population.engines.hmc.walls import Walls, hold, redraw_tiny, trade
from calibrant.population.posterior.density import Posterior, Table

MAX_STEPS = 1000
MAX_TRADES = 32
DIVERGENCE = 1000.0  # an error in the energy, as in Stan
STATS = ("acceptance_rate", "diverging", "energy", "n_steps")
_MAX_BOUNCES = 10_000
_PROPOSAL, _MOMENTUM, _VELOCITY, _FORCE, _PUSH, _KEPT_FORCE, _GRAVITY, _FALL, N_VECTORS = range(9)


class Tuning(NamedTuple):
    """What warm-up chose."""

    root: Floats  # padded; standard normals times this are a momentum
    covariance: Floats  # padded; a momentum times this is a velocity
    duration: float
    target_acceptance: float
    walls: Walls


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
    size, walls, is_sparse = len(position), tuning.walls, len(held_covariance) > 0
    proposal, momentum, velocity = vectors[_PROPOSAL], vectors[_MOMENTUM], vectors[_VELOCITY]
    density, force_is_kept = moving.value(judge, position), False
    for draw in range(len(kept)):
        acceptance, diverging, energy, n_steps = 0.0, False, 0.0, 0
        for steps_left in range(thin, -1, -1):
            # Moves at the walls come first and last, so that the whole series is reversible.
            if is_sparse:
                density, force_is_kept = _move_at_walls(moving, judge, walls, position, density, proposal, rng), False
            if steps_left == 0:
                break
            is_held = is_sparse and hold(walls, position, rng, tuning.covariance, held_covariance)
            covariance = held_covariance if is_held else tuning.covariance
            for j in range(size):
                velocity[j], proposal[j] = rng.standard_normal(), position[j]
            lanes.times_matrix(velocity, tuning.root, momentum)
            lanes.times_matrix(momentum, covariance, velocity)
            energy = 0.5 * _dot(momentum, velocity, size) - density

            duration = tuning.duration * (0.7 + 0.6 * rng.random())
            # Now and then a short step reaches into corners that are too stiff for the usual one.
            usual = step_size * (0.3 if rng.random() < 0.03 else 1.0)
            n_leaps = max(1, int(min(duration / usual + rng.random(), MAX_STEPS)))
            step = min(duration / n_leaps, 1.3 * usual)
            arrived = _leapfrog(moving, covariance, walls, step, n_leaps, force_is_kept, vectors)
            proposed = moving.value(judge, proposal) if arrived else -math.inf
            error = 0.5 * _dot(momentum, velocity, size) - proposed - energy

            chance = math.exp(-max(error, 0.0)) if error < DIVERGENCE else 0.0
            acceptance, n_steps, force_is_kept = acceptance + chance / thin, n_steps + n_leaps, True
            diverging |= not error < DIVERGENCE
            if rng.random() < chance:
                _copy(proposal, position)
                _copy(vectors[_FORCE], vectors[_KEPT_FORCE])
                density, energy = proposed, energy + error
            if gain:
                change = gain / math.sqrt(1 + draw) * (chance - tuning.target_acceptance)
                step_size = min(step_size * math.exp(change), 1.5)
        _copy(position, kept[draw, :size])
        kept[draw, size], kept[draw, size + 1] = acceptance, diverging
        kept[draw, size + 2], kept[draw, size + 3] = energy, n_steps
    return step_size


@kernel(allocates=False)
def _move_at_walls(
    moving: Posterior,
    judge: Table,
    walls: Walls,
    position: Floats,
    density: float,
    proposal: Floats,
    rng: np.random.Generator,
) -> float:
    """Make both moves of a sparse prior, in random order, and return the density where they end."""
    trading_turn = int(2 * rng.random()) if len(walls.traders) else -1
    for turn in range(2 if len(walls.traders) else 1):
        _copy(position, proposal)
        if turn == trading_turn:
            foreseen = trade(moving, walls, min(len(walls.traders), MAX_TRADES), proposal, rng)
        else:
            foreseen = redraw_tiny(walls, proposal, rng)
        proposed = math.nan if math.isnan(foreseen) else moving.value(judge, proposal)
        if -rng.standard_exponential() < proposed - density - foreseen:
            _copy(proposal, position)
            density = proposed
    return density


@kernel(allocates=False, fast=True)
def _leapfrog(
    moving: Posterior, covariance: Floats, walls: Walls, step: float, n_leaps: int, force_is_kept: bool, vectors: Floats
) -> bool:
    """Move the proposal, its momentum and its velocity. False if the trajectory had to be abandoned."""
    size, force, push = len(covariance), vectors[_FORCE], vectors[_PUSH]
    _copy(walls.gravity, vectors[_GRAVITY])
    lanes.times_matrix(vectors[_GRAVITY], covariance, vectors[_FALL])
    # Against an exponential wall the true force would fling the proposal away. This much turns it round.
    strongest = 2 * math.sqrt(size) + 4 / step
    for leap in range(n_leaps + 1):
        if leap == 0 and force_is_kept:
            _copy(vectors[_KEPT_FORCE], force)
        else:
            moving.fill_gradient(vectors[_PROPOSAL], force)
            for k in range(len(walls.gravity)):
                force[k] -= walls.gravity[k]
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
        if leap < n_leaps and not _fly(covariance, len(walls.gravity), step, vectors):
            return False
    return True


@kernel(allocates=False, fast=True, inline=True)
def _fly(covariance: Floats, n_walls: int, remaining: float, vectors: Floats) -> bool:
    """Fall freely under the constant part of the force, and bounce wherever a mass reaches zero.

    Kicks alone would lose a little energy at every bounce, and each empty bin bounces about once a trajectory.
    """
    position, momentum, velocity, fall = vectors[_PROPOSAL], vectors[_MOMENTUM], vectors[_VELOCITY], vectors[_FALL]
    for j in range(n_walls):
        momentum[j] += remaining * vectors[_GRAVITY, j]
    for _ in range(_MAX_BOUNCES):
        time, wall = remaining, -1
        for k in range(n_walls):
            if position[k] + time * (velocity[k] + 0.5 * time * min(fall[k], 0.0)) < 0:
                squared_speed = velocity[k] ** 2 - 2 * fall[k] * position[k]
                speed = math.sqrt(max(squared_speed, 0.0))
                arrival = (
                    2 * position[k] / (speed - velocity[k]) if velocity[k] < 0 else -(speed + velocity[k]) / fall[k]
                )
                if squared_speed > 0 and 0 <= arrival < time:
                    time, wall = arrival, k
        for j in range(len(covariance)):
            position[j] += time * (velocity[j] + 0.5 * time * fall[j])
            velocity[j] += time * fall[j]
        for k in range(n_walls):
            position[k] = max(position[k], 0.0)
        if wall < 0:
            return True
        position[wall], remaining = 0.0, remaining - time
        impulse = -2 * velocity[wall] / covariance[wall, wall]
        momentum[wall] += impulse
        for j in range(len(covariance)):
            velocity[j] += impulse * covariance[wall, j]
    return False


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
