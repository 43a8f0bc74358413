"""From hyperparameters to each component's law, the labels, and each process's recursion."""

import math
from typing import cast

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.densities import constrain
from calibrant.core.distributions import NORMAL
from calibrant.core.jit import kernel
from calibrant.dynamic.engine.records import (
    AUTOREGRESSION,
    DECAY,
    DRIFT,
    FIRST,
    FIRST_STICK,
    FIXED,
    FRESH,
    HEAVY_TAILED,
    KIND,
    LAW,
    LAW_MEAN,
    LAW_SD,
    NO_LAW,
    ONE_CHANGE,
    OWN_STICK,
    PROBABILITY,
    REVERSION,
    SECOND,
    SPREAD,
    STABLE,
    STAY,
    THIRD,
    UNLABELLED,
    WALK,
    Model,
    Processes,
    System,
)
from calibrant.dynamic.recursion import Form, Work, recurse

# What becomes of the labels when the hyperparameters change.
KEEP, CARRY, REDRAW = cast(list[int], np.arange(3))  # not literals, for the reason given at YES


@kernel(allocates=False)
def tabulate(model: Model, system: System) -> None:
    """Fill in the hyperparameters at ``system.free``, and each component's law over each gap."""
    hypers, first_law = system.hypers, len(model.laws) - len(model.inferred)
    system.totals[0] = 0.0
    for i in range(len(model.inferred)):
        constrained = constrain(model.laws[first_law + i], system.free[i])
        hypers[model.inferred[i]] = constrained.value
        system.totals[0] += constrained.log_density
    for c in range(len(model.components)):
        row = model.components[c]
        kind, first, second, third = row[KIND], hypers[row[FIRST]], hypers[row[SECOND]], hypers[row[THIRD]]
        weight = hypers[row[OWN_STICK]]
        for stick in range(row[FIRST_STICK], row[OWN_STICK]):
            weight *= 1 - hypers[stick]
        for g in range(len(model.gaps)):
            gap, probability, decay, drift, spread = model.gaps[g], weight, 1.0, 0.0, 0.0
            if kind == WALK:
                drift, spread = second * gap, first * math.sqrt(gap)
            elif kind == AUTOREGRESSION:
                decay = second ** np.rint(gap)
                drift, spread = third * (1 - decay), first * math.sqrt((1 - decay * decay) / (1 - second * second))
            elif kind == REVERSION:
                decay = math.exp(-second * gap)
                drift, spread = third * (1 - decay), first * math.sqrt(-math.expm1(-2 * second * gap) / (2 * second))
            elif kind == STABLE:
                drift, spread = third * gap, first * gap ** (1 / second)
            elif kind == FIXED:
                decay, drift = 0.0, first
            elif row[FIRST] != NO_LAW:
                log_stay = gap * math.log1p(-first)
                probability *= math.exp(log_stay) if kind == STAY else -math.expm1(log_stay)
            if kind == FRESH:
                decay, drift, spread = 0.0, model.laws[row[LAW], LAW_MEAN], model.laws[row[LAW], LAW_SD]
            table = system.table[g, c]
            table[PROBABILITY], table[DECAY], table[DRIFT], table[SPREAD] = probability, decay, drift, spread


@kernel(allocates=False)
def stable_factor(alpha: float, root: float, exponential: float) -> float:
    """What turns a standard normal into a stable variate, by Kanter's formula. ``root`` cubed is uniform."""
    half, angle = alpha / 2, math.pi * root * root * root
    if half >= 1:
        return math.sqrt(2.0)
    rest = math.pi - angle
    power = (1 - half) * math.log(math.sin((1 - half) * rest) / exponential) - math.log(math.sin(angle))
    return math.sqrt(2 * math.sin(half * rest)) * math.exp(power / alpha)


@kernel(allocates=False, internal=True)
def relabel(
    markov: Ints, components: Ints, gap_index: Ints, old: System, new: System, how: int, rng: np.random.Generator
) -> float:
    """Bring the labels of ``new``, a copy of ``old``, in line with its hyperparameters.

    CARRY keeps each label's place in its cumulative distribution, which leaves the prior as it was. KEEP returns
    the change in the labels' log prior.
    """
    log_ratio, n_steps = 0.0, len(gap_index)
    for k in range(len(markov)):
        first, last, labelling = markov[k, 0] + 1, markov[k, 1] - 1, markov[k, 2]
        if labelling == UNLABELLED:
            continue
        change = 1 + int(rng.random() * (n_steps - 1)) if how == REDRAW else 0
        for t in range(1, n_steps):
            gap, label = gap_index[t], old.labels[k, t]
            below = below_now = 0.0
            for c in range(first, label):
                below, below_now = below + old.table[gap, c, PROBABILITY], below_now + new.table[gap, c, PROBABILITY]
            own, own_now = old.table[gap, label, PROBABILITY], new.table[gap, label, PROBABILITY]
            if how == REDRAW and labelling == ONE_CHANGE:
                label = last if t == change else first
            elif how == REDRAW or (how == CARRY and (own != own_now or below != below_now)):
                place, label = rng.random() if how == REDRAW else below + own * rng.random(), first
                while label < last and place >= new.table[gap, label, PROBABILITY]:
                    place, label = place - new.table[gap, label, PROBABILITY], label + 1
            elif own != own_now:
                log_ratio += math.log(own_now / own)
            if labelling == HEAVY_TAILED:
                alpha, tail = components[label, SECOND], new.tails[k, t]
                if how == REDRAW:
                    tail[0], tail[1] = rng.random() ** (1 / 3), -math.log(1 - rng.random())
                if components[label, KIND] != STABLE:
                    tail[2] = 1.0
                elif how == REDRAW or label != old.labels[k, t] or new.hypers[alpha] != old.hypers[alpha]:
                    tail[2] = stable_factor(new.hypers[alpha], tail[0], tail[1])
            new.labels[k, t] = label
    return log_ratio


@kernel(allocates=False, internal=True)
def fill_processes(processes: Processes, system: System, squares: Floats) -> None:
    """Write each Gaussian process's recursion into the system."""
    for p in range(len(processes.runs)):
        run = processes.runs[p]
        n, n_entries, entry, state = run[5] - run[4], run[3] - run[2], run[7], run[8]
        left, right = processes.left[run[4] : run[5]], processes.right[run[4] : run[5]]
        form = Form(processes.factors[run[0] : run[1]], processes.entries[run[2] : run[3]], left, right, 0)
        work, hypers = Work(processes.table, squares[0][:n], squares[1][:n]), system.hypers[run[6] :]
        for t in range(len(processes.times)):
            matrix = system.matrix[t][entry : entry + n_entries]
            recurse(
                form, hypers, processes.times, t, work, matrix, system.loading[t][state:], system.readout[t][state:]
            )


@kernel(allocates=False, inline=True)
def law_to_correct(components: Ints, laws: Floats, label: int) -> int:
    """The law of a component's fresh draws, unless the Gaussian that stands in for it is exact."""
    law: int = components[label, LAW]
    return law if law != NO_LAW and laws[law, 0] != NORMAL else NO_LAW


@kernel(allocates=False, inline=True, internal=True)
def noise_index(model: Model, k: int, t: int) -> int:
    """The place of Markov parameter k's noise at step t."""
    return model.n_constants + t * (len(model.noises) - model.n_constants) + k
