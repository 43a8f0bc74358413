"""Filtered estimates: each step's parameters given only the data up to that step.

A particle filter alone forgets its hyperparameters, since nothing renews them. So each draw of the constants
carries an island of particles of its own, and when the islands' weights grow uneven they are replaced by a fresh
fit of the data so far. Islands grow with the root of the step, which balances the two costs.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Array, Floats
from calibrant.core.errors import require_count
from calibrant.core.rng import RngLike, as_generator, as_seed
from calibrant.dynamic.engine.warmup import warmed_chains
from calibrant.dynamic.markov import ChangePoint
from calibrant.dynamic.observations.base import Observation
from calibrant.dynamic.observations.series import Series
from calibrant.dynamic.prior import MAX_VALUES, JointPrior, read_series

_N_CHAINS, _THIN = 4, 2
_FEWEST_ISLANDS, _FEWEST_PARTICLES = 400, 16
_LOWEST_SHARE = 0.25  # of the islands that must stay effective


@dataclass(frozen=True, eq=False)
class Filtered:
    """What was known at each step.

    Attributes:
        draws: For each varying or shared parameter, ``(draw, step)``. A column holds draws given the data up to
            and including its step. Rows are not paths.
        ess: For each step, the effective number of distinct draws behind it.
    """

    draws: Mapping[str, Floats]
    ess: Floats


def filtered(
    data: Any,
    prior: JointPrior,
    model: Observation,
    *,
    times: ArrayLike | str | None = None,
    n_draws: int = 1000,
    rng: RngLike = None,
) -> Filtered:
    """Draw each step's parameters given the data up to it, with the hyperparameters learnt from those data alone.

    The arguments are those of ``infer``, but ``n_draws`` counts all the draws for a step.
    """
    series, generator = read_series(data, prior, model, times), as_generator(rng)
    names = [*prior.varying, *prior.shared]
    require_count("n_draws", n_draws, most=min(MAX_VALUES // (len(series) * max(len(names), 1)), 100_000))
    n_islands = _N_CHAINS * -(-max(n_draws // 2, _FEWEST_ISLANDS) // _N_CHAINS)
    draws, ess = {name: np.empty((n_draws, len(series))) for name in names}, np.empty(len(series))
    islands = prior.draw_constants(n_islands, len(series), generator)
    islands |= {name: np.empty((n_islands, 0)) for name in prior.varying}
    step = 0

    def keep(values: Mapping[str, Floats], chosen: Array, n_effective: float) -> None:
        for name in names:
            draws[name][:, step] = values[name].ravel()[chosen]
        ess[step] = n_effective

    with model.running():
        while step < len(series):
            for values, weights in _particles(series, prior, model, islands, step, generator):
                n_effective = 1 / np.sum(weights.sum(axis=1) ** 2)
                if not n_effective >= _LOWEST_SHARE * n_islands:
                    break
                keep(
                    values, generator.permutation(_resample(weights.reshape(1, -1), n_draws, generator)[0]), n_effective
                )
                step += 1
            else:
                break
            islands = _fit_up_to(step, series, prior, model, n_islands, as_seed(generator))
            latest = {name: islands[name][:, -1] if name in prior.varying else islands[name] for name in names}
            keep(latest, np.resize(generator.permutation(n_islands), n_draws), n_islands)
            step += 1
    return Filtered(draws, ess)


def _particles(
    series: Series,
    prior: JointPrior,
    model: Observation,
    islands: Mapping[str, Array],
    first: int,
    rng: np.random.Generator,
) -> Iterator[tuple[dict[str, Floats], Floats]]:
    """From step ``first`` on, yield values and weights, all ``(island, particle)``. The weights add up to 1."""
    likelihood, steppers = model.likelihood(series), prior.steppers(islands, series.times)
    shape = (len(next(iter(islands.values()))), max(int(1.5 * first**0.5), _FEWEST_PARTICLES) if steppers else 1)
    states = {name: np.repeat(stepper.state, shape[1], axis=1) for name, stepper in steppers.items()}
    values = {name: np.repeat(islands[name][:, None], shape[1], axis=1) for name in prior.shared}
    masses, scores = np.ones((shape[0], 1)), np.empty(shape[0] * shape[1])
    for step in range(first, len(series)):
        for name, stepper in steppers.items():
            states[name], unbounded = stepper.advance(states[name], step, rng)
            values[name] = prior.varying[name].link(unbounded)
        table = prior.values(values | {name: islands[name] for name in prior.shared}, model, shape[1])
        likelihood.score(step, table.reshape(len(scores), -1), scores, np.empty((0, table.shape[-1])))
        with np.errstate(invalid="ignore"):  # if no particle is possible, the weights are NaN and a fit takes over
            weights = masses * np.exp(scores - scores.max()).reshape(shape)
            weights /= weights.sum()
        yield values, weights
        masses, chosen = weights.sum(axis=1, keepdims=True), _resample(weights, shape[1], rng)
        states = {name: state[np.arange(shape[0])[:, None], chosen] for name, state in states.items()}


def _resample(weights: Floats, n_draws: int, rng: np.random.Generator) -> Array:
    """Systematic resampling within each row."""
    edges = np.cumsum(weights + 1e-300, axis=1)
    below = np.ceil(edges / edges[:, -1:] * n_draws - rng.random((len(weights), 1))).astype(np.int64)
    columns = np.tile(np.arange(weights.shape[1]), len(weights))
    return np.repeat(columns, np.diff(below, axis=1, prepend=0).ravel()).reshape(len(weights), n_draws)


def _fit_up_to(
    step: int, series: Series, prior: JointPrior, model: Observation, n_draws: int, seed: int
) -> dict[str, Array]:
    """Posterior draws ``(draw, ...)`` given the data up to and including a step, with paths that end there."""
    # A change point's prior depends on the series' length, so later steps stay, as missing ones.
    kept = len(series) if any(isinstance(law, ChangePoint) for law in prior.varying.values()) else step + 1
    responses = np.where(np.arange(kept)[:, None] <= step, series.responses[:kept], np.nan)
    known = replace(series.at(slice(kept)), responses=responses)
    chains = warmed_chains(known, prior, model, _N_CHAINS, seed)
    batches = [chain.advance(n_draws // _N_CHAINS, _THIN).variables for chain in chains]
    found = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    return found | {name: found[name][:, : step + 1] for name in prior.varying}
