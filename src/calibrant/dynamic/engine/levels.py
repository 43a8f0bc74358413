"""Move the jumps of a level path in time, by the true likelihood. The levels stay as they are.

A site cannot describe a step at two levels that are far apart, so blocks alone can leave a jump stuck. Here every
other jump is drawn afresh between its neighbours, and one pass of the likelihood serves them all.
"""

import math

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.jit import kernel
from calibrant.dynamic.engine.records import KIND, PROBABILITY, STAY, ZERO, Model, Point, System
from calibrant.dynamic.engine.system import noise_index

UNDERFLOW = 700  # a weight whose logarithm is further than this below the best rounds to 0


@kernel(allocates=False, internal=True)
def next_jump(labels: Ints, fresh: int, after: int) -> int:
    """The first step with a jump after this one, or else the end of the series."""
    t = after + 1
    while t < len(labels) and labels[t] != fresh:
        t += 1
    return min(t, len(labels))


@kernel(allocates=False, internal=True)
def swap_levels(labels: Ints, fresh: int, skip_first: bool, x: Floats, swapped: Floats, k: int) -> None:
    """On each side of every other jump, write the level of the other side."""
    start = next_jump(labels, fresh, ZERO) if skip_first else ZERO
    jump = next_jump(labels, fresh, start)
    while jump < len(labels):
        stop = next_jump(labels, fresh, jump)
        for t in range(start, stop):
            swapped[t, k] = x[jump if t < jump else start, k]
        start, jump = stop, next_jump(labels, fresh, stop)


@kernel(allocates=False, internal=True)
def shift_jumps(
    model: Model,
    system: System,
    point: Point,
    swapped: Point,
    k: int,
    skip_first: bool,
    sums: Floats,
    rng: np.random.Generator,
) -> None:
    """Draw the place of each of those jumps, given the scores of the swapped levels."""
    labels, fresh = system.labels[k], model.markov[k, 1] - 1
    start = next_jump(labels, fresh, ZERO) if skip_first else ZERO
    jump = next_jump(labels, fresh, start)
    while jump < len(labels):
        stop, best = next_jump(labels, fresh, jump), 0.0
        sums[jump] = 0.0
        for t in range(jump - 1, start, -1):
            sums[t] = sums[t + 1] + swapped.scores[t] - point.scores[t]
        for t in range(jump + 1, stop):
            sums[t] = sums[t - 1] + swapped.scores[t - 1] - point.scores[t - 1]
        for t in range(start + 1, stop):
            best = sums[t] if sums[t] > best else best
        total = 0.0
        for t in range(start + 1, stop):
            if sums[t] - best > -UNDERFLOW:
                total += math.exp(sums[t] - best) * odds_of_jump(system.table, model.gap_index[t], fresh)
            sums[t] = total
        drawn, place = total * rng.random(), start + 1
        while place < stop - 1 and sums[place] <= drawn:
            place += 1
        for t in range(min(place, jump), max(place, jump)):
            point.x[t, k], point.scores[t] = swapped.x[t, k], swapped.scores[t]
        labels[jump], labels[place] = labels[place], labels[jump]
        old, new = noise_index(model, k, jump), noise_index(model, k, place)
        point.noise[old], point.noise[new] = point.noise[new], point.noise[old]
        start, jump = stop, next_jump(labels, fresh, stop)


@kernel(allocates=False, inline=True)
def odds_of_jump(table: Floats, gap: int, fresh: int) -> float:
    """The prior odds of jumping against staying, whose label is the one before."""
    return float(table[gap, fresh, PROBABILITY] / max(table[gap, fresh - 1, PROBABILITY], 1e-200))


@kernel(allocates=False)
def is_level(markov: Ints, components: Ints, k: int) -> bool:
    """Whether every step of Markov parameter k either stays or jumps."""
    return bool(markov[k, 1] - markov[k, 0] == 3 and components[markov[k, 0] + 1, KIND] == STAY)
