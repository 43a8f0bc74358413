"""From a truth and its posterior to a record: thin the draws, add the derived quantities, and rank.

Every step treats the truth exactly as it treats a draw. They are exchangeable if the posterior is right, so the
ranks stay uniform whatever the step computes.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from calibrant.calibration.posterior import Posterior, UnusableError, as_numbers
from calibrant.calibration.records import LOG_LIKELIHOOD, TARP, Layout, Record
from calibrant.core.arrays import Array, Floats
from calibrant.core.errors import InputError
from calibrant.diagnostics.ranks import random_ranks

Functional: TypeAlias = Callable[[Mapping[str, Any], Any], Any]

_FEWEST_KEPT = 4
_NOISE_BITS = 8


def score(
    index: int,
    truth: Mapping[str, Array],
    posterior: Posterior,
    n_draws: int,
    rng: np.random.Generator,
    functionals: Mapping[str, Functional],
    data: Any,
) -> Record:
    """Rank every scalar of the truth, every functional and the TARP distance on the scale 0 to ``n_draws``."""
    chosen = _thinned(posterior, n_draws)
    pools = {name: _pool(value, posterior.draws[name][chosen]) for name, value in truth.items()}
    derived = _evaluate(functionals, pools, data)
    if LOG_LIKELIHOOD in pools and len(pools) > 1:  # computed by the user, beside the parameters
        derived[LOG_LIKELIHOOD] = pools.pop(LOG_LIKELIHOOD)
    parameters = _columns(pools)
    if parameters.shape[1] > 1:
        derived[TARP] = _tarp_distances(parameters, rng)
    values = np.concatenate([parameters, _columns(derived)], axis=1) if derived else parameters
    settled = without_rounding_noise(values)
    ranks = random_ranks(settled[None, 1:], settled[:1], rng)[0]
    if len(chosen) < n_draws:  # a uniform rank, spread evenly over the wider scale, is still exactly uniform
        ranks = (ranks * (n_draws + 1) + rng.integers(n_draws + 1, size=len(ranks))) // (len(chosen) + 1)
    layout = Layout(*(tuple((name, pool.shape[1:]) for name, pool in group.items()) for group in (pools, derived)))
    moments = np.array([values[0], *_mean_and_sd(settled[1:])])
    return Record(index, layout, ranks, moments, posterior.ess, len(chosen), posterior.problems)


def _thinned(posterior: Posterior, n_draws: int) -> Array:
    """Evenly spaced draws: ``n_draws`` of them, or as many as are nearly independent."""
    n_kept = min(n_draws, posterior.n_total)
    if posterior.ess < n_kept:  # among so few, neighbours must be two autocorrelation times apart
        n_kept = min(n_kept, max(_FEWEST_KEPT, int(posterior.ess / 2)))
    return (2 * np.arange(n_kept) + 1) * posterior.n_total // (2 * n_kept)


def _pool(truth: Array, draws: Array) -> Array:
    """The truth in row 0 above its draws, all of one type, so that equal values tie."""
    if truth.dtype.kind in "biu" and draws.dtype != truth.dtype and (draws.astype(truth.dtype) == draws).all():
        draws = draws.astype(truth.dtype)
    elif truth.dtype.kind == draws.dtype.kind == "f" and draws.dtype != truth.dtype:
        coarser = min(truth.dtype, draws.dtype, key=lambda kind: kind.itemsize)
        return np.concatenate([truth[None], draws], dtype=coarser).astype(truth.dtype)
    return np.concatenate([truth[None], draws])


def _columns(pools: Mapping[str, Array]) -> Floats:
    return np.concatenate([pool.reshape(len(pool), -1) for pool in pools.values()], axis=1, dtype=np.float64)


def _evaluate(functionals: Mapping[str, Functional], pools: Mapping[str, Array], data: Any) -> dict[str, Array]:
    if clash := [name for name in (*functionals, TARP) if name in pools]:
        raise InputError(f"{clash[0]!r} names both a parameter and a derived quantity. Rename the parameter.")
    derived = {}
    for label, functional in functionals.items():
        copies = {name: pool.copy() for name, pool in pools.items()}  # a functional may change what it is given
        if getattr(functional, "vectorized", False):
            values = as_numbers(label, functional(copies, data))
        else:
            rows = zip(*copies.values(), strict=True)
            values = as_numbers(label, [functional(dict(zip(pools, row, strict=False)), data) for row in rows])
        if np.isnan(values).any():
            raise UnusableError(
                "not finite", f"{label!r} is NaN at {'the truth' if np.isnan(values[0]).any() else 'a draw'}."
            )
        derived[label] = values
    return derived


def _tarp_distances(parameters: Floats, rng: np.random.Generator) -> Floats:
    """Distances to a random point, in units of each parameter's spread (Lemos et al. 2023)."""
    mean, sd = _mean_and_sd(settled := without_rounding_noise(parameters))
    offsets = (settled - mean) / np.where(sd > 0, sd, np.inf) - rng.standard_normal(len(sd))
    return np.asarray(np.sqrt((offsets * offsets).sum(axis=1)))


def _mean_and_sd(values: Floats) -> tuple[Floats, Floats]:
    with np.errstate(all="ignore"):
        shifted = values - values[0]  # a constant then has an sd of exactly 0
        scale = np.maximum(np.abs(shifted).max(axis=0), 1e-307)  # squares of tiny values would underflow
        shifted /= scale
        mean = shifted.sum(axis=0) / len(values)
        shifted -= mean
        return values[0] + scale * mean, scale * np.sqrt((shifted * shifted).sum(axis=0) / max(1, len(values) - 1))


def without_rounding_noise(values: Floats) -> Floats:
    """Round off the last bits, so that a sum of fractions, say, ties however it was added up."""
    return ((values.view(np.int64) + (1 << _NOISE_BITS - 1)) & -(1 << _NOISE_BITS)).view(np.float64)
