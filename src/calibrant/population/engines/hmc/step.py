"""One exact step of the fast sampler.

Hamiltonian dynamics propose a move, with forces from a stand-in for the table. Any force that depends only on the
position keeps the leapfrog reversible and volume-preserving, so one pass over the full table makes the step exact.
Masses reflect at zero.
"""

import math
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.copying import copy
from calibrant.core.jit import kernel
from calibrant.population import lanes
from calibrant.population.engines.hmc.sparse import Sparse, SparseMoves
from calibrant.population.posterior.density import Posterior, Table

MAX_STEPS = 1000
DIVERGENCE = 1000.0  # an error in the energy, as in Stan
STATS = ("acceptance_rate", "diverging", "energy", "n_steps")
_MAX_BOUNCES = 10_000
_SHORT_STEP = 0.25
_AIM_PER_LOG_STEP = 0.2
_PROPOSAL, _MOMENTUM, _VELOCITY, _FORCE, _PUSH, _KEPT_FORCE, _GRAVITY, _FALL, N_VECTORS = range(9)


class Tuning(NamedTuple):
    """What warm-up chose."""

    root: Floats  # padded; standard normals times this are a momentum
    covariance: Floats  # padded; a momentum times this is a velocity
    duration: float
    target_acceptance: float
    gravity: Floats  # the usual force at the wall of each mass; these come first in a position
    sparse: Sparse | None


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
    sparse: SparseMoves | None,
    kept: Floats,
) -> float:
    """Fill each row of ``kept`` with a position and its ``STATS``, ``thin`` steps apart.

    Trajectories follow ``moving``, and ``judge`` accepts them. With a positive ``gain`` the step size adapts, and
    its new value is returned. Without ``sparse``, none of its moves is compiled.
    """
    size = len(position)
    proposal, momentum, velocity = vectors[_PROPOSAL], vectors[_MOMENTUM], vectors[_VELOCITY]
    density, force_is_kept = moving.value(judge, position), False
    for draw in range(len(kept)):
        acceptance, diverging, energy, n_steps = 0.0, False, 0.0, 0
        for steps_left in range(thin, -1, -1):
            # Moves at the walls come first and last, so that the whole series is reversible.
            if sparse is not None:
                density, force_is_kept = sparse.move_at_walls(moving, judge, position, density, rng), False
            if steps_left == 0:
                break
            covariance = tuning.covariance
            if sparse is not None:  # noqa: SIM102 (numba prunes only a bare test for None)
                if sparse.hold(moving.chart, position, covariance, rng):  # type: ignore[arg-type]
                    covariance = sparse.held_covariance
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
            arrived = _leapfrog(moving, covariance, tuning.gravity, step, n_leaps, force_is_kept, vectors)
            proposed = moving.value(judge, proposal) if arrived else -math.inf
            error = 0.5 * _dot(momentum, velocity, size) - proposed - energy

            chance = math.exp(-max(error, 0.0)) if error < DIVERGENCE else 0.0
            acceptance, n_steps, force_is_kept = acceptance + chance / thin, n_steps + n_leaps, True
            diverging |= not error < DIVERGENCE
            if rng.random() < chance:
                copy(proposal, position)
                copy(vectors[_FORCE], vectors[_KEPT_FORCE])
                density, energy = proposed, energy + error
            if gain:
                step_size = _adapted(tuning, step_size, chance, gain / math.sqrt(1 + draw))
        copy(position, kept[draw, :size])
        kept[draw, size], kept[draw, size + 1] = acceptance, diverging
        kept[draw, size + 2], kept[draw, size + 3] = energy, n_steps
    return step_size


@kernel(allocates=False, internal=True)
def _adapted(tuning: Tuning, step_size: float, chance: float, gain: float) -> float:
    """Softened walls cost proposals at any step size, so with walls a shrinking step lowers the aim."""
    target = tuning.target_acceptance
    if len(tuning.gravity) and step_size < _SHORT_STEP:
        target -= _AIM_PER_LOG_STEP * math.log(_SHORT_STEP / step_size)
    return min(step_size * math.exp(gain * (chance - target)), 1.5)


@kernel(allocates=False, fast=True, internal=True)
def _leapfrog(
    moving: Posterior,
    covariance: Floats,
    gravity: Floats,
    step: float,
    n_leaps: int,
    force_is_kept: bool,
    vectors: Floats,
) -> bool:
    """Move the proposal, its momentum and its velocity. False if the trajectory had to be abandoned."""
    size, force, push = len(covariance), vectors[_FORCE], vectors[_PUSH]
    copy(gravity, vectors[_GRAVITY])
    lanes.times_matrix(vectors[_GRAVITY], covariance, vectors[_FALL])
    # Against an exponential wall the true force would fling the proposal away. This much turns it round.
    strongest = 2 * math.sqrt(size) + 4 / step
    for leap in range(n_leaps + 1):
        if leap == 0 and force_is_kept:
            copy(vectors[_KEPT_FORCE], force)
        else:
            moving.fill_gradient(vectors[_PROPOSAL], force)
            for k in range(len(gravity)):
                force[k] -= gravity[k]
            if leap == 0:
                copy(force, vectors[_KEPT_FORCE])
        lanes.times_matrix(force, covariance, push)
        squared, kick = _dot(force, push, size), step / 2 if leap == 0 or leap == n_leaps else step
        if not squared < math.inf:
            return False
        if squared > strongest**2:
            kick *= strongest / math.sqrt(squared)
        for j in range(size):
            vectors[_MOMENTUM, j] += kick * force[j]
            vectors[_VELOCITY, j] += kick * push[j]
        if leap < n_leaps and not _fly(covariance, len(gravity), step, vectors):
            return False
    return True


@kernel(allocates=False, fast=True, inline=True, internal=True)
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


@kernel(allocates=False, fast=True, inline=True, internal=True)
def _dot(left: Floats, right: Floats, size: int) -> float:
    total = 0.0
    for j in range(size):
        total += left[j] * right[j]
    return total
