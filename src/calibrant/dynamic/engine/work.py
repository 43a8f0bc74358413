"""What a run costs. Work is counted and never timed, so that a seed gives the same result on any machine.

A unit is about a nanosecond of one core. The weights need only be right within a factor of 2.
"""

import math

from calibrant.dynamic.engine.layout import Layout
from calibrant.dynamic.engine.moves import MAX_KICKS
from calibrant.dynamic.engine.records import HAMILTONIAN, HEAVY_TAILED, INDEPENDENT, Tuning

_OVERHEAD = 20  # what the calls of a step cost, in steps of the series


def work_of_step(layout: Layout, tuning: Tuning) -> float:
    """The mean work of one step of one chain."""
    model, n_states = layout.model, len(layout.model.owners)
    scoring, tracing = layout.scoring_work + 5 * len(layout.names), 6 * n_states
    factorising = 12 * n_states if layout.moves_one_state else 30 + 14 * n_states + 2 * n_states**2
    n_recursions = len(model.noises) - model.n_constants
    if n_recursions > len(model.markov):  # each process is factorised too
        factorising *= 2
    if (model.markov[:, 2] == HEAVY_TAILED).any():
        scoring += 30  # stable variates
    n_kicks = min(math.ceil(1.8 / tuning.sizes[HAMILTONIAN]), MAX_KICKS)
    paths = 15 * n_recursions + (n_kicks + 1) * (2 * tracing + scoring)
    settling, blocks = factorising + tracing + scoring, tuning.repeats[tuning.first_block :].sum()
    total = (
        tuning.repeats[HAMILTONIAN] * paths
        + (tuning.repeats[INDEPENDENT : tuning.first_block].sum() + min(blocks, 1)) * settling
        + blocks * ((170 + 3 * scoring if layout.switches else 40 + scoring) + (len(layout.names) > 1) * scoring)
    )
    return float(total * (layout.n_steps + _OVERHEAD))
