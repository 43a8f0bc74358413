"""One step of the sampler: paths by Hamiltonian dynamics, then hyperparameters, then labels in blocks.

Whitened paths are nearly standard normal whatever the hyperparameters. So the dynamics are an exact rotation with
a few small kicks, and hyperparameters that move with the whitened paths held still mix as if the paths had been
integrated out, however strong or weak the data.
"""

import math

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.copying import copy
from calibrant.core.jit import kernel
from calibrant.dynamic.engine.blocks import accept_blocks, condition_sites, measure_sites, propose_blocks
from calibrant.dynamic.engine.bursts import move_burst
from calibrant.dynamic.engine.calling import call, evaluate
from calibrant.dynamic.engine.density import add_up, chance_of
from calibrant.dynamic.engine.levels import is_level, shift_jumps, swap_levels
from calibrant.dynamic.engine.records import (
    FIRST_RANDOM_STEP,
    HAMILTONIAN,
    INDEPENDENT,
    NO,
    ONE_CHANGE,
    YES,
    Heat,
    Model,
    Point,
    Processes,
    Scratch,
    Sites,
    State,
    System,
    Tuning,
)
from calibrant.dynamic.engine.system import CARRY, KEEP, tabulate

MAX_KICKS = 32


@kernel(allocates=False, inline=True, internal=True)
def _copy_settings(source: System, destination: System) -> None:
    """Copy hyperparameters and labels, which come first in a system's memory."""
    count = 2 + source.free.size + source.hypers.size + source.factors.size + source.table.size + 4 * source.labels.size
    copy(source.memory[:count], destination.memory)


@kernel(allocates=False, spliced=True)
def _move_paths(model: Model, sites: Sites, size: float, state: State, heat: Heat, rng: np.random.Generator) -> float:
    system, trial, scratch = state.system, state.trial, state.scratch
    white, momentum, energy = trial.white, scratch.momentum, state.point.total[0]
    for i in range(len(white)):
        white[i], momentum[i] = state.point.white[i], rng.standard_normal()
        energy -= momentum[i] ** 2 / 2
    # A quarter turn gives an independent draw. An occasional short step gets out of corners that the sites miss.
    angle, luck = 1.3 + 0.5 * rng.random(), rng.random()
    size /= 5 if luck < 0.04 else 2 if luck < 0.25 else 1
    n_kicks = int(min(angle / size, MAX_KICKS - 1)) + 1
    size = min(angle / n_kicks, size)
    for done in range(n_kicks + 1):
        turn = size if 0 < done < n_kicks else size / 2
        cos, sin = math.cos(turn), math.sin(turn)
        for i in range(len(white)):
            white[i], momentum[i] = cos * white[i] + sin * momentum[i], cos * momentum[i] - sin * white[i]
        call(model.routines.trace, (model, system, trial, scratch.vectors, YES, len(model.owners)))
        call(model.routines.observe, (model, sites, system, trial, scratch, heat, done < n_kicks))
        if done < n_kicks:
            call(model.routines.kick, (model, system, trial, scratch, heat.exact, size, len(model.owners)))
    add_up(model.laws, system.laws, trial, heat.exact)
    for i in range(len(white)):
        energy += momentum[i] ** 2 / 2
    chance = chance_of(trial.total[0] - energy)
    if rng.random() < chance:
        copy(trial.memory, state.point.memory)
    return chance


@kernel(allocates=False, internal=True)
def _propose_hypers(tuning: Tuning, move: int, old: Floats, new: Floats, rng: np.random.Generator) -> float:
    """Fill in ``new``, and return the log of the proposal's density back over its density forth."""
    n = len(old)
    if move != INDEPENDENT:
        # Steps that are never very short mix better than Gaussian ones.
        length = tuning.sizes[move] * (0.7 + 0.6 * rng.random()) * (1 if rng.random() < 0.5 else -1)
        for i in range(n):
            new[i] = old[i] + length * tuning.directions[move - FIRST_RANDOM_STEP, i]
        return 0.0
    # Student t with 4 degrees of freedom on each axis alone: the log of a small scale has a long tail of its own.
    ratio = 1.0
    for i in range(n):
        new[i] = old[i] - tuning.centre[i]
        for j in range(i):
            new[i] -= tuning.root[i, j] * new[j]
        new[i] /= tuning.root[i, i]
        ratio /= 4 + new[i] ** 2
    for i in range(n):
        new[i] = tuning.centre[i]
    for j in range(n):
        variate = rng.standard_normal() / math.sqrt(-math.log(rng.random() * rng.random()) / 2)
        ratio *= 4 + variate**2
        for i in range(j, n):
            new[i] += tuning.root[i, j] * variate
    return 2.5 * math.log(ratio)


@kernel(allocates=False)
def follow_hypers(
    model: Model, old: System, new: System, processes: Processes, squares: Floats, how: int, rng: np.random.Generator
) -> float:
    """Bring ``new``, a copy of ``old``, in line with its own free coordinates. Return what ``relabel`` does."""
    tabulate(model, new)
    if model.routines.fill_processes:
        call(model.routines.fill_processes, (processes, new, squares))
    log_ratio: float = 0.0
    if model.routines.relabel:
        log_ratio = evaluate(
            model.routines.relabel, (model.markov, model.components, model.gap_index, old, new, how, rng)
        )
    return log_ratio


@kernel(allocates=False)
def settle(
    model: Model,
    sites: Sites,
    system: System,
    point: Point,
    scratch: Scratch,
    heat: Heat,
    from_white: bool,
    refactorise: bool,
) -> None:
    """Bring everything in line with the system's hyperparameters and labels, and the point's white or noise."""
    if refactorise:
        call(model.routines.factorise, (model, sites, system, heat.sites, scratch, len(model.owners)))
    call(model.routines.trace, (model, system, point, scratch.vectors, from_white, len(model.owners)))
    call(model.routines.observe, (model, sites, system, point, scratch, heat, NO))
    add_up(model.laws, system.laws, point, heat.exact)


@kernel(allocates=False, spliced=True)
def _move_hypers(
    model: Model, sites: Sites, tuning: Tuning, move: int, state: State, heat: Heat, rng: np.random.Generator
) -> float:
    system, point, proposed, trial = state.system, state.point, state.trial_system, state.trial
    _copy_settings(system, proposed)
    copy(point.white, trial.white)
    log_ratio = _propose_hypers(tuning, move, system.free, proposed.free, rng)
    how = KEEP if move != INDEPENDENT and tuning.keeps_labels[move - FIRST_RANDOM_STEP] else CARRY
    log_ratio += follow_hypers(model, system, proposed, state.processes, state.scratch.squares, how, rng)
    settle(model, sites, proposed, trial, state.scratch, heat, YES, YES)
    log_ratio += trial.total[0] - point.total[0]
    chance = chance_of(log_ratio + proposed.totals[0] + proposed.totals[1] - system.totals[0] - system.totals[1])
    if rng.random() < chance:
        copy(proposed.memory, system.memory)
        copy(trial.memory, point.memory)
    return chance


@kernel(allocates=False, internal=True)
def move_blocks(
    model: Model, sites: Sites, k: int, typical: float, state: State, heat: Heat, rng: np.random.Generator
) -> float:
    system, point, proposed, trial, lines = (
        state.system,
        state.point,
        state.trial_system,
        state.trial,
        state.scratch.lines,
    )
    length, weight = typical * math.exp(0.7 * rng.standard_normal()), 1.0
    if rng.random() < 0.2:
        # Blocks of any length, with weakened sites, reach what the sites describe badly.
        length, weight = math.exp(rng.random() * math.log(4.0 * len(point.x))), min(2 * rng.random(), 1.0) ** 2
    n_steps = 2 + int(length)
    phase = int(rng.random() * n_steps)
    _copy_settings(system, proposed)
    copy(point.memory, trial.memory)
    if point.x.shape[1] > 1 and heat.exact > 0 and rng.random() < 0.6:
        # Sites made afresh follow the other parameters, as when a mean's precision jumps with the sd.
        for side in (-1.0, 1.0):
            for t in range(len(point.x)):
                trial.x[t, k] = sites.centre[t, k] + side * sites.nudges[k]
            call(model.routines.observe, (model, sites, system, trial, state.scratch, heat, YES))
            measure_sites(sites, state.scratch.slopes, k, side, weight, lines)
        copy(point.memory, trial.memory)
    else:
        condition_sites(sites, system.factors, point.x, k, weight, lines)
    propose_blocks(model, proposed, trial, lines, k, n_steps, phase, rng)
    call(model.routines.observe, (model, sites, system, trial, state.scratch, heat, NO))
    chance = accept_blocks(model, system, point, proposed, trial, lines, k, n_steps, phase, heat.exact, rng)
    if is_level(model.markov, model.components, k):
        skip_first = rng.random() < 0.5
        copy(point.memory, trial.memory)
        swap_levels(system.labels[k], model.markov[k, 1] - 1, skip_first, point.x, trial.x, k)
        call(model.routines.observe, (model, sites, system, trial, state.scratch, heat, NO))
        shift_jumps(model, system, point, trial, k, skip_first, lines[0], rng)
        if model.markov[k, 2] != ONE_CHANGE:
            move_burst(model, sites, k, state, heat, rng)
    return chance


@kernel(allocates=False, spliced=True)
def step(
    model: Model, sites: Sites, tuning: Tuning, state: State, heat: Heat, tally: Floats, rng: np.random.Generator
) -> None:
    """Take one step from a settled state. ``tally[move]`` adds up tries, chances, and impossible ends."""
    first_block, unsettled = len(tuning.sizes) - len(model.markov), False
    for move in range(len(tuning.sizes)):
        for _ in range(int(tuning.repeats[move] + rng.random())):
            if move == HAMILTONIAN:
                chance = _move_paths(model, sites, tuning.sizes[move], state, heat, rng)
            elif move < first_block:
                chance = _move_hypers(model, sites, tuning, move, state, heat, rng)
            else:
                k, length = move - first_block, tuning.sizes[move]
                chance = evaluate(model.routines.move_blocks, (model, sites, k, length, state, heat, rng))
                unsettled = True
            tally[move, 0] += 1
            tally[move, 1] += chance
            tally[move, 2] += state.trial.total[0] == -math.inf
    if unsettled:
        settle(model, sites, state.system, state.point, state.scratch, heat, NO, YES)
