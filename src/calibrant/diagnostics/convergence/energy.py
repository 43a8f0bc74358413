"""E-BFMI: whether fresh momenta move a Hamiltonian sampler across its range of energies (Betancourt 2016)."""

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError, require_floats


def ebfmi(energy: ArrayLike) -> Floats:
    """The estimated Bayesian fraction of missing information. Below 0.3, suspect heavy tails or a funnel.

    Args:
        energy: The Hamiltonian at each draw, shaped ``(chain, draw)``, or ``(draw,)`` for one chain.

    Returns:
        A value for each chain. It is NaN if the energy is constant or not finite, or there are under 3 draws.
    """
    values = require_floats("energy", energy)
    if values.ndim not in (1, 2):
        raise InputError(f"energy has shape {values.shape}. Give it as (chain, draw).")
    if values.shape[-1] < 3:
        return np.full(values.shape[:-1], np.nan)[()]
    with np.errstate(all="ignore"):
        values = values - values[..., :1]
        values /= np.abs(values).max(axis=-1, keepdims=True)
        steps = values[..., 1:] - values[..., :-1]
        values -= values.mean(axis=-1, keepdims=True)
        return np.asarray(np.vecdot(steps, steps) / np.vecdot(values, values))[()]
