"""Whiten all paths under the sites, and carry points and gradients through that whitening.

A backward pass carries a quadratic in the states, the sites' log-likelihood of all that follows. Taking one noise
variate out of it is a rank-one update, so nothing is inverted, and a step without noise is no special case.

Each pass has a ``_single`` twin for the commonest models, in which state 0 alone moves and so stays in registers.
All can be compiled for a literal ``n_states``, which unrolls their short loops.
"""

import math
from collections.abc import Callable
from typing import cast

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.jit import kernel
from calibrant.dynamic.engine.density import correction
from calibrant.dynamic.engine.records import (
    DECAY,
    DRIFT,
    NO_LAW,
    SPREAD,
    YES,
    ZERO,
    Model,
    Point,
    Scratch,
    Sites,
    System,
)
from calibrant.dynamic.engine.system import law_to_correct, noise_index
from calibrant.dynamic.recursion import sandwich

_plain = cast(Callable[[int], int], np.int64)  # so that callees are not compiled for each literal too


@kernel(allocates=False, fast=True, internal=True)
def factorise(model: Model, sites: Sites, system: System, weight: float, scratch: Scratch, n_states: int) -> None:
    """Find the law of each noise variate given those before it, under the sites to the power ``weight``."""
    owners, noises, entries, n_constants = model.owners, model.noises, model.entries, model.n_constants
    n, factors = _plain(n_states), system.factors
    precision, pull, spare = scratch.squares[0], scratch.vectors[0], scratch.vectors[1]
    _prepare(model, system, weight, precision, pull)
    for t in range(len(system.offset) - 1, -1, -1):
        for i in range(n):
            k, loading = owners[i], system.readout[t, i] * factors[owners[i]]
            if loading != 0:
                pull[i] += loading * _site_pull(sites, factors, t, k, len(factors))
                for j in range(n):
                    precision[i, j] += (
                        loading * sites.information[t, k, owners[j]] * factors[owners[j]] * system.readout[t, j]
                    )
        for slot in range(len(noises) - 1, n_constants - 1 if t else -1, -1):
            _take_out(noises[slot], t, t * (len(noises) - n_constants) + slot, system, precision, pull, n)
        for i in range(n):
            spare[i], pull[i] = pull[i], 0.0
            for j in range(n):
                spare[i] -= precision[i, j] * system.offset[t, j]
        for entry in range(len(entries)):
            pull[entries[entry, 1]] += system.matrix[t, entry] * spare[entries[entry, 0]]
        sandwich(entries, system.matrix[t], YES, precision, scratch.squares[1], n)
    system.totals[1] = _log_product(system.sd)


@kernel(allocates=False, fast=True, internal=True)
def factorise_single(
    model: Model, sites: Sites, system: System, weight: float, scratch: Scratch, n_states: int
) -> None:
    n, factors, precision, pull = _plain(n_states), system.factors, scratch.squares[0], scratch.vectors[0]
    _prepare(model, system, weight, precision, pull)
    own_precision = own_pull = 0.0
    for t in range(len(system.offset) - 1, -1, -1):
        index, loading = t + n - 1, system.loading[t, 0]
        decay, drift = (system.matrix[t, 0], system.offset[t, 0]) if t else (1.0, 0.0)
        own_precision += factors[0] ** 2 * sites.information[t, 0, 0]
        own_pull += factors[0] * _site_pull(sites, factors, t, ZERO, n)
        variance = 1 / (1 + loading * loading * own_precision)
        own_precision, own_pull = own_precision * variance, own_pull * variance
        system.gain[index, 0], system.mean[index] = loading * own_precision, loading * own_pull
        system.sd[index] = math.sqrt(variance)
        for i in range(1, n):
            cross = precision[i, 0] + factors[i] * factors[0] * sites.information[t, i, 0]
            system.gain[index, i] = loading * cross * variance
            precision[i, 0] = precision[0, i] = decay * cross * variance
            pull[i] += factors[i] * _site_pull(sites, factors, t, i, n)
            pull[i] -= cross * (loading * loading * own_pull + variance * drift)
            for j in range(1, i + 1):
                added = factors[i] * factors[j] * sites.information[t, i, j] - loading * cross * system.gain[index, j]
                precision[i, j] = precision[j, i] = precision[i, j] + added
        own_precision, own_pull = decay * decay * own_precision, decay * (own_pull - own_precision * drift)
    precision[0, 0], pull[0] = own_precision, own_pull
    for slot in range(n - 2, -1, -1):
        _take_out(model.noises[slot], ZERO, slot, system, precision, pull, n)
    system.totals[1] = _log_product(system.sd)


@kernel(allocates=False, fast=True, internal=True)
def _prepare(model: Model, system: System, weight: float, precision: Floats, pull: Floats) -> None:
    """Write each Markov step's coefficients and what multiplies the sites, and clear the quadratic."""
    for k in range(len(model.markov)):
        for t in range(len(model.gap_index)):
            gap, label = model.gap_index[t], system.labels[k, t]
            system.matrix[t, k], system.offset[t, k] = system.table[gap, label, DECAY], system.table[gap, label, DRIFT]
            system.loading[t, k] = system.table[gap, label, SPREAD] * system.tails[k, t, 2]
            system.laws[noise_index(model, k, t)] = law_to_correct(model.components, model.laws, label)
    for k in range(len(system.factors)):
        system.factors[k] = math.sqrt(weight)
        for s in range(len(model.scales)):
            system.factors[k] *= system.hypers[model.scales[s, 0]] ** (model.powers[s, k] / 2)
    for i in range(len(pull)):
        pull[i] = 0.0
        for j in range(len(pull)):
            precision[i, j] = 0.0


@kernel(allocates=False, fast=True, inline=True, internal=True)
def _site_pull(sites: Sites, factors: Floats, t: int, k: int, n_parameters: int) -> float:
    """The slope of a step's site at 0, before parameter k's own factor."""
    total: float = factors[k] * sites.slope[t, k]
    for other in range(n_parameters):
        total += sites.information[t, k, other] * factors[other] * sites.centre[t, other]
    return total


@kernel(allocates=False, fast=True, inline=True, internal=True)
def _take_out(moved: Ints, t: int, index: int, system: System, precision: Floats, pull: Floats, n: int) -> None:
    """Integrate out the noise variate that moves a run of states."""
    gain, loading, curvature, push = system.gain[index], system.loading[t], 0.0, 0.0
    for i in range(n):
        gain[i] = 0.0
    for j in range(moved[0], moved[1]):
        for i in range(n):
            gain[i] += precision[j, i] * loading[j]
    for j in range(moved[0], moved[1]):
        curvature, push = curvature + loading[j] * gain[j], push + loading[j] * pull[j]
    variance = 1 / (1 + max(curvature, 0.0))
    system.mean[index], system.sd[index] = push * variance, math.sqrt(variance)
    for i in range(n):
        share = gain[i] * variance
        pull[i] -= share * push
        for j in range(n):
            precision[i, j] -= share * gain[j]
    for i in range(n):
        gain[i] *= variance


@kernel(allocates=False)
def _log_product(factors: Floats) -> float:
    """The sum of the logarithms of numbers up to 1, with few logarithms."""
    total, product = 0.0, 1.0
    for factor in factors:
        product *= factor
        if product < 1e-150:
            total, product = total + math.log(product), 1.0
    return total + math.log(product)


@kernel(allocates=False, fast=True, internal=True)
def trace(model: Model, system: System, point: Point, vectors: Floats, from_white: bool, n_states: int) -> None:
    """Run the recursion forwards. It fills in ``x``, and the noise from the white coordinates or the reverse."""
    n, n_slots, state, before = _plain(n_states), len(model.noises), vectors[0], vectors[1]
    for t in range(len(point.x)):
        for i in range(n):
            before[i], state[i] = state[i] if t else 0.0, system.offset[t, i]
        for entry in range(len(model.entries)):
            state[model.entries[entry, 0]] += system.matrix[t, entry] * before[model.entries[entry, 1]]
        for slot in range(model.n_constants if t else 0, n_slots):
            noise = _noise(system, point, t * (n_slots - model.n_constants) + slot, state[0], state, from_white, n)
            for i in range(model.noises[slot, 0], model.noises[slot, 1]):
                state[i] += system.loading[t, i] * noise
        total = 0.0
        for i in range(n):
            total += system.readout[t, i] * state[i]
            if i == n - 1 or model.owners[i + 1] != model.owners[i]:
                point.x[t, model.owners[i]], total = total, 0.0


@kernel(allocates=False, fast=True, internal=True)
def trace_single(model: Model, system: System, point: Point, vectors: Floats, from_white: bool, n_states: int) -> None:
    n, state, value = _plain(n_states), vectors[0], 0.0
    for i in range(n):
        state[i] = system.offset[0, i]
    for i in range(1, n):
        state[i] += system.loading[0, i] * _noise(system, point, i - 1, state[0], state, from_white, n)
    for t in range(len(point.x)):
        value = system.matrix[t, 0] * value + system.offset[t, 0]
        value += system.loading[t, 0] * _noise(system, point, t + n - 1, value, state, from_white, n)
        point.x[t, 0] = value
        for i in range(1, n):
            point.x[t, i] = state[i]


@kernel(allocates=False, fast=True, inline=True, internal=True)
def _noise(system: System, point: Point, index: int, first: float, state: Floats, from_white: bool, n: int) -> float:
    """Match one noise variate and its white coordinate, and return the former. ``first`` stands for state 0."""
    expected = system.mean[index]
    for i in range(1, n):
        expected -= system.gain[index, i] * state[i]
    noise: float = point.noise[index]
    if from_white:
        noise = point.noise[index] = expected + system.sd[index] * point.white[index] - system.gain[index, 0] * first
    else:
        point.white[index] = (noise - expected + system.gain[index, 0] * first) / system.sd[index]
    return noise


@kernel(allocates=False, fast=True, internal=True)
def kick(
    model: Model, system: System, point: Point, scratch: Scratch, exact: float, size: float, n_states: int
) -> None:
    """Push the momentum by the gradient of the log density, less that of a standard normal."""
    n, n_slots, slopes = _plain(n_states), len(model.noises), scratch.slopes
    later, now = scratch.vectors[0], scratch.vectors[1]
    for t in range(len(slopes) - 1, -1, -1):
        for i in range(n):
            now[i] = system.readout[t, i] * slopes[t, model.owners[i]] + (later[i] if t < len(slopes) - 1 else 0.0)
            later[i] = 0.0
        for slot in range(n_slots - 1, model.n_constants - 1 if t else -1, -1):
            index, slope = t * (n_slots - model.n_constants) + slot, 0.0
            for i in range(model.noises[slot, 0], model.noises[slot, 1]):
                slope += system.loading[t, i] * now[i]
            slope = _push(model.laws, system, point, scratch.momentum, index, slope, exact, size)
            for i in range(n):
                now[i] -= system.gain[index, i] * slope
        for entry in range(len(model.entries)):
            later[model.entries[entry, 1]] += system.matrix[t, entry] * now[model.entries[entry, 0]]


@kernel(allocates=False, fast=True, internal=True)
def kick_single(
    model: Model, system: System, point: Point, scratch: Scratch, exact: float, size: float, n_states: int
) -> None:
    n, slopes, totals, carried = _plain(n_states), scratch.slopes, scratch.vectors[0], 0.0
    for i in range(n):
        totals[i] = 0.0
    for t in range(len(slopes) - 1, -1, -1):
        index, carried = t + n - 1, carried + slopes[t, 0]
        slope = _push(model.laws, system, point, scratch.momentum, index, system.loading[t, 0] * carried, exact, size)
        carried = system.matrix[t, 0] * (carried - system.gain[index, 0] * slope)
        for i in range(1, n):
            totals[i] += slopes[t, i] - system.gain[index, i] * slope
    for i in range(n - 1, 0, -1):
        slope = _push(model.laws, system, point, scratch.momentum, i - 1, system.loading[0, i] * totals[i], exact, size)
        for j in range(1, i):
            totals[j] -= system.gain[i - 1, j] * slope


@kernel(allocates=False, fast=True, inline=True, internal=True)
def _push(
    laws: Floats, system: System, point: Point, momentum: Floats, index: int, slope: float, exact: float, size: float
) -> float:
    """Kick one coordinate, given the slope through the states. Return the slope with the noise's own prior added."""
    own: float = -point.noise[index]
    if system.laws[index] != NO_LAW:
        own += exact * correction(laws[system.laws[index]], point.noise[index])[1]
    momentum[index] += size * (system.sd[index] * (slope + own) + point.white[index])
    return slope + own
