"""Add or remove a burst, by the true likelihood: two jumps that split one level of a path into three.

Either jump alone fits badly, and the sites of outliers say little about the level that would explain them. So the
burst's level comes from the prior, and its place from the likelihood summed over all places. The level before it
stays, and the one after it is drawn nearby. Removal undoes this, as a reversible jump (Green, 1995).
"""

import math

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.copying import copy
from calibrant.core.jit import kernel
from calibrant.dynamic.engine.calling import call
from calibrant.dynamic.engine.density import chance_of, correction
from calibrant.dynamic.engine.levels import next_jump, odds_of_jump
from calibrant.dynamic.engine.records import DRIFT, NO, NO_LAW, SPREAD, ZERO, Heat, Model, Sites, State, System
from calibrant.dynamic.engine.system import law_to_correct, noise_index

# Rows of the lines: the scores at the burst's level; the weight of all bursts that cover each step; and the
# cumulative weight of those that end with it or before.
_SCORES, _COVERING, _ENDED = range(3)


@kernel(allocates=False, internal=True)
def move_burst(model: Model, sites: Sites, k: int, state: State, heat: Heat, rng: np.random.Generator) -> None:
    """Propose to add a burst to a random level of parameter k, or to make three levels one."""
    system, point, trial, lines = state.system, state.point, state.trial, state.scratch.lines
    labels, fresh, adding = system.labels[k], model.markov[k, 1] - 1, rng.random() < 0.5
    # n jumps leave n + 1 levels to add to, and n + 2 leave as many bursts to remove, so the chances of choosing cancel.
    n_choices, start = 1 if adding else -1, ZERO
    for t in range(1, len(labels)):
        n_choices += labels[t] == fresh
    if n_choices < 1:
        return
    for _ in range(int(rng.random() * n_choices)):
        start = next_jump(labels, fresh, start)
    rise = next_jump(labels, fresh, start)
    fall = rise if adding else next_jump(labels, fresh, rise)
    stop = rise if adding else next_jump(labels, fresh, fall)
    mean, sd, before = system.table[0, fresh, DRIFT], system.table[0, fresh, SPREAD], point.x[start, k]
    level = mean + sd * rng.standard_normal() if adding else point.x[rise, k]

    copy(point.memory, trial.memory)
    for t in range(start, stop):
        trial.x[t, k] = level
    call(model.routines.observe, (model, sites, system, trial, state.scratch, heat, NO))
    copy(trial.scores[: len(labels)], lines[_SCORES])
    total = 0.0
    if adding:
        total = _weigh_places(model, system, fresh, start, stop, point.scores, lines)
        if not 0 < total < math.inf:
            return
        rise, fall = _draw_place(model, system, fresh, start, total, lines, rng)
    precision = 1 / sd**2
    for t in range(fall, stop):
        precision += system.factors[k] ** 2 * sites.information[t, k, k]
    reach = math.sqrt(2 / precision)
    after = before + reach * rng.standard_normal() if adding else point.x[fall, k]
    for t in range(start, stop):
        trial.x[t, k] = before if t < rise or not adding else level if t < fall else after
    call(model.routines.observe, (model, sites, system, trial, state.scratch, heat, NO))
    if not adding:
        total = _weigh_places(model, system, fresh, start, stop, trial.scores, lines)

    sign, level_noise, after_noise = 1 if adding else -1, (level - mean) / sd, (after - mean) / sd
    log_ratio = math.log(total * reach / sd) + (((after - before) / reach) ** 2 - after_noise**2) / 2
    law = law_to_correct(model.components, model.laws, fresh)
    if law != NO_LAW and heat.exact > 0:
        log_ratio += heat.exact * (
            correction(model.laws[law], level_noise)[0] + correction(model.laws[law], after_noise)[0]
        )
    for t in range(fall, stop):
        log_ratio += sign * (trial.scores[t] - point.scores[t])
    if 0 < total < math.inf and rng.random() < chance_of(sign * log_ratio):
        copy(trial.memory, point.memory)
        labels[rise] = labels[fall] = fresh if adding else fresh - 1
        for t, noise in ((rise, level_noise), (fall, after_noise)):
            point.noise[noise_index(model, k, t)] = noise if adding else rng.standard_normal()


@kernel(allocates=False, internal=True)
def _weigh_places(
    model: Model, system: System, fresh: int, start: int, stop: int, plain: Floats, lines: Floats
) -> float:
    """The posterior odds of a burst against the ``plain`` scores, summed over its places inside one level."""
    covering = ended = lines[_COVERING, start] = 0.0
    for t in range(start + 1, stop - 1):
        covering += odds_of_jump(system.table, model.gap_index[t], fresh)
        covering *= math.exp(lines[_SCORES, t] - plain[t])
        ended += covering * odds_of_jump(system.table, model.gap_index[t + 1], fresh)
        lines[_COVERING, t], lines[_ENDED, t] = covering, ended
    return ended


@kernel(allocates=False, internal=True)
def _draw_place(
    model: Model, system: System, fresh: int, start: int, total: float, lines: Floats, rng: np.random.Generator
) -> tuple[int, int]:
    """The steps of a burst's two jumps, from those weights."""
    drawn, last = total * rng.random(), start + 1
    while lines[_ENDED, last] <= drawn and lines[_ENDED, last] < total:
        last += 1
    for rise in range(last, start + 1, -1):
        odds = odds_of_jump(system.table, model.gap_index[rise], fresh)
        if rng.random() * (odds + lines[_COVERING, rise - 1]) < odds:
            return rise, last + 1
    return start + 1, last + 1
