"""From hyperparameters and labels to the whitening of all paths.

A backward pass carries a quadratic in the states, the sites' log-likelihood of all that follows. Taking one noise
variate out of it is a rank-one update, so nothing is inverted, and a step without noise is no special case.
"""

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
    YES,
    Model,
    Processes,
    Scratch,
    Sites,
    System,
)
from calibrant.dynamic.recursion import Form, Work, recurse, sandwich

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


@kernel(allocates=False)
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


@kernel(allocates=False)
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


@kernel(allocates=False, fast=True)
def factorise(model: Model, sites: Sites, system: System, weight: float, scratch: Scratch) -> None:
    """Find the law of each noise variate given those before it, under the sites to the power ``weight``."""
    n_steps, n_recursions = len(model.gap_index), len(model.noises) - model.n_constants
    for k in range(len(model.markov)):
        for t in range(n_steps):
            gap, label = model.gap_index[t], system.labels[k, t]
            system.matrix[t, k], system.offset[t, k] = system.table[gap, label, DECAY], system.table[gap, label, DRIFT]
            system.loading[t, k] = system.table[gap, label, SPREAD] * system.tails[k, t, 2]
            system.laws[model.n_constants + t * n_recursions + k] = law_to_correct(model.components, model.laws, label)
    for k in range(len(system.factors)):
        system.factors[k] = math.sqrt(weight)
        for s in range(len(model.scales)):
            system.factors[k] *= system.hypers[model.scales[s, 0]] ** (model.powers[s, k] / 2)

    if len(model.owners) == len(model.markov) == 1:
        _eliminate_scalar(sites, system)
    else:
        _eliminate(model.owners, model.noises, model.n_constants, model.entries, sites, system, scratch)
    system.totals[1], product = 0.0, 1.0
    for sd in system.sd:
        product *= sd
        if product < 1e-150:
            system.totals[1], product = system.totals[1] + math.log(product), 1.0
    system.totals[1] += math.log(product)


@kernel(allocates=False, fast=True, inline=True)
def _eliminate_scalar(sites: Sites, system: System) -> None:
    """``_eliminate`` for one state, which then stays in registers."""
    precision, pull, weight = 0.0, 0.0, system.factors[0] ** 2
    for t in range(len(system.sd) - 1, -1, -1):
        information, loading, decay = weight * sites.information[t, 0, 0], system.loading[t, 0], system.matrix[t, 0]
        precision += information
        pull += weight * sites.slope[t, 0] + information * sites.centre[t, 0]
        variance = 1 / (1 + loading * loading * precision)
        precision, pull = precision * variance, pull * variance
        system.gain[t, 0], system.mean[t], system.sd[t] = loading * precision, loading * pull, math.sqrt(variance)
        precision, pull = decay * decay * precision, decay * (pull - precision * system.offset[t, 0])


@kernel(allocates=False, fast=True, inline=True)
def _eliminate(
    owners: Ints, noises: Ints, n_constants: int, entries: Ints, sites: Sites, system: System, scratch: Scratch
) -> None:
    n, factors = len(owners), system.factors
    precision, pull, spare = scratch.squares[0], scratch.vectors[0], scratch.vectors[1]
    for i in range(n):
        pull[i] = 0.0
        for j in range(n):
            precision[i, j] = 0.0
    for t in range(len(system.offset) - 1, -1, -1):
        for i in range(n):
            k, weight = owners[i], system.readout[t, i] * factors[owners[i]]
            if weight != 0:
                pull[i] += weight * factors[k] * sites.slope[t, k]
                for other in range(len(factors)):
                    pull[i] += weight * sites.information[t, k, other] * factors[other] * sites.centre[t, other]
                for j in range(n):
                    precision[i, j] += (
                        weight * sites.information[t, k, owners[j]] * factors[owners[j]] * system.readout[t, j]
                    )
        for slot in range(len(noises) - 1, n_constants - 1 if t else -1, -1):
            index = t * (len(noises) - n_constants) + slot
            _take_out(noises[slot, 0], noises[slot, 1], system.loading[t], precision, pull, system, index)
        for i in range(n):
            spare[i], pull[i] = pull[i], 0.0
            for j in range(n):
                spare[i] -= precision[i, j] * system.offset[t, j]
        for entry in range(len(entries)):
            pull[entries[entry, 1]] += system.matrix[t, entry] * spare[entries[entry, 0]]
        sandwich(entries, system.matrix[t], YES, precision, scratch.squares[1])


@kernel(allocates=False, fast=True, inline=True)
def _take_out(
    first: int, last: int, loading: Floats, precision: Floats, pull: Floats, system: System, index: int
) -> None:
    """Integrate out the noise variate that moves the states from ``first`` to ``last``."""
    gain, curvature, push = system.gain[index], 0.0, 0.0
    for i in range(len(pull)):
        gain[i] = 0.0
        for j in range(first, last):
            gain[i] += precision[i, j] * loading[j]
    for j in range(first, last):
        curvature, push = curvature + loading[j] * gain[j], push + loading[j] * pull[j]
    variance = 1 / (1 + max(curvature, 0.0))
    system.mean[index], system.sd[index] = push * variance, math.sqrt(variance)
    for i in range(len(pull)):
        share = gain[i] * variance
        pull[i] -= share * push
        for j in range(len(pull)):
            precision[i, j] -= share * gain[j]
    for i in range(len(pull)):
        gain[i] *= variance
