"""Choose, and compile, the kernels that one model needs."""

from typing import NamedTuple

import numba
import numpy as np
from numba.core import types

from calibrant.dynamic.engine import whitening
from calibrant.dynamic.engine.density import observe
from calibrant.dynamic.engine.layout import Layout
from calibrant.dynamic.engine.moves import move_blocks
from calibrant.dynamic.engine.records import POSTERIOR, Model, Routines, Sites, State
from calibrant.dynamic.engine.system import fill_processes, relabel
from calibrant.dynamic.observations.likelihood import address_of

_MOST_UNROLLED = 4  # states


class _Needs(NamedTuple):
    single: bool
    n_states: int | None  # None for any number
    labels: bool
    processes: bool
    blocks: bool


_found: dict[_Needs, Routines] = {}


def link(layout: Layout, sites: Sites, state: State, blocks: bool) -> None:
    """Give the layout's model its routines. ``sites`` and ``state`` serve as examples of their types."""
    n_states = len(layout.model.owners)
    unrolled = n_states if n_states <= _MOST_UNROLLED else None
    needs = _Needs(layout.moves_one_state, unrolled, layout.switches, len(state.processes.runs) > 0, blocks)
    if needs not in _found:
        _found[needs] = _compile(needs, layout.model, sites, state)
    layout.model = layout.model._replace(routines=_found[needs])


def _compile(needs: _Needs, *examples: Model | Sites | State) -> Routines:
    model, sites, state, heat, rng = map(numba.typeof, (*examples, POSTERIOR, np.random.default_rng(0)))
    system, point, _, _, processes, scratch = state
    real, whole, flag = types.float64, types.int64, types.boolean
    size = whole if needs.n_states is None else types.literal(needs.n_states)
    factorise, trace, kick = (
        (whitening.factorise_single, whitening.trace_single, whitening.kick_single)
        if needs.single
        else (whitening.factorise, whitening.trace, whitening.kick)
    )
    tables = whole[:, ::1], whole[:, ::1], whole[::1]
    return Routines(
        factorise=address_of(factorise, (model, sites, system, real, scratch, size)),
        trace=address_of(trace, (model, system, point, real[:, ::1], flag, size)),
        kick=address_of(kick, (model, system, point, scratch, real, real, size)),
        observe=address_of(observe, (model, sites, system, point, scratch, heat, flag)),
        relabel=address_of(relabel, (*tables, system, system, whole, rng)) if needs.labels else 0,
        fill_processes=address_of(fill_processes, (processes, system, real[:, :, ::1])) if needs.processes else 0,
        move_blocks=address_of(move_blocks, (model, sites, whole, real, state, heat, rng)) if needs.blocks else 0,
    )
