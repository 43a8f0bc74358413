"""Warm-up: find the posterior, fit the sites to it, and tune the moves.

Chains pool what they learn, so that the sites cover every mode that any of them has found.
"""

import math
from collections.abc import Sequence

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError, counted, listing
from calibrant.core.rng import stream
from calibrant.core.threads import map_threads
from calibrant.dynamic.engine.chain import PathChain, Sampler
from calibrant.dynamic.engine.layout import Layout
from calibrant.dynamic.engine.records import (
    FIRST_RANDOM_STEP,
    HAMILTONIAN,
    INDEPENDENT,
    LAW_MEAN,
    LAW_SD,
    ONE_CHANGE,
    SPREAD,
    UNLABELLED,
    Heat,
    Sites,
    Tuning,
)
from calibrant.dynamic.engine.sites import SiteSums, noise_scales
from calibrant.dynamic.engine.system import CARRY, REDRAW
from calibrant.dynamic.engine.work import work_of_step
from calibrant.dynamic.observations.base import Observation
from calibrant.dynamic.observations.series import Series
from calibrant.dynamic.prior import JointPrior
from calibrant.report.progress import Advance, no_progress

DEFAULT_N_WARMUP = 200

_STAGES = (0.06, 0.09, 0.15, 0.25, 0.3, 0.15)  # the sites are refitted after each but the last
_STEPS_FOR_A_ROUND, _FEWEST_SITE_DRAWS = 50, 12  # a stage has rounds, each with a draw from every chain for the sites
_ACCEPTANCE_OF_PATHS, _ACCEPTANCE_OF_STEPS, _ACCEPTANCE_OF_BLOCKS = 0.8, 0.3, 0.6
_CREDIT_FOR_EDGES = 0.72
_USUAL_BLOCK_PASSES = 3.0
_BLOCK_PASSES = {UNLABELLED: 0.0, ONE_CHANGE: 1.5}  # one pass draws a change point afresh
_N_STARTS, _MAX_NEWTON_STEPS, _MAX_HALVINGS = 300, 60, 40


def warmed_chains(
    series: Series,
    prior: JointPrior,
    model: Observation,
    n_chains: int,
    seed: int,
    n_warmup: int = DEFAULT_N_WARMUP,
    n_jobs: int = 1,
    progress: Advance = no_progress,
    budget: float = math.inf,
) -> list[PathChain]:
    """Chains that are ready to draw from the posterior. Each takes fewer steps if its work would pass ``budget``."""
    prior.check_model(model)
    prior.check_times(series.times)
    if not prior.varying and not prior.shared:
        raise InputError("Every parameter is fixed, so there is nothing to infer. Give one a distribution.")
    layout = Layout(series, prior, model, noise_scales(series, prior, model))
    shape = (len(series), len(layout.names))
    no_sites = Sites(np.zeros(shape), np.zeros(shape), np.zeros((*shape, shape[1])), np.zeros(shape[1]))
    sampler = Sampler(layout, no_sites, _first_tuning(layout))
    chains = [PathChain(sampler, stream(seed, chain)) for chain in range(n_chains)]
    _find_posterior(chains[0])
    start = chains[0].state.system.memory.copy(), chains[0].state.point.memory.copy()
    for chain in chains:
        _disperse(chain, *start)
    progress(0, more=n_warmup * n_chains)
    _adapt(chains, n_warmup, budget, n_jobs, progress)
    for chain in chains:
        chain.label_counts[:] = 0
    return chains


def _first_tuning(layout: Layout) -> Tuning:
    model, laws = layout.model, layout.hyper_laws
    # A hyperparameter that sets the labels' odds moves twice: once carrying the labels, and once given them.
    twice = [i for i, place in enumerate(model.inferred) if place in layout.label_hypers]
    axes = np.array([*range(len(laws)), *twice], dtype=np.int64)
    passes = [_BLOCK_PASSES.get(labelling, _USUAL_BLOCK_PASSES) for labelling in model.markov[:, 2]]
    return Tuning(
        sizes=np.concatenate([[0.5, 1.0], np.ones(len(axes)), np.full(len(passes), 16.0)]),
        repeats=np.concatenate([[1.0, 0.0], np.ones(len(axes)), passes]),
        directions=np.diag(laws[:, LAW_SD])[axes],
        keeps_labels=(np.arange(len(axes)) >= len(laws)).astype(np.int64),
        centre=laws[:, LAW_MEAN].copy(),
        root=np.diag(laws[:, LAW_SD]),
    )


def _find_posterior(chain: PathChain) -> None:
    """Leave the chain near the posterior, and the sampler with first sites."""
    layout, system = chain.sampler.layout, chain.state.system
    chain.set_hypers(system.free)
    if layout.switches:
        # Start as supple as the prior allows, so that every step's site is made near its own data.
        for k, (first, end, _) in enumerate(layout.model.markov):
            system.labels[k, 1:] = first + 1 + np.argmax(system.table[-1, first + 1 : end, SPREAD])
    _start_anywhere(chain)
    spreads = np.abs(system.loading[0] * system.readout[0]) @ (
        layout.model.owners[:, None] == np.arange(len(layout.names))
    )
    nudges = 1e-5 * np.where(spreads > 0, spreads, 1.0) + 1e-8 * np.abs(chain.state.point.x).max(axis=0)
    _climb(chain, nudges)


def _start_anywhere(chain: PathChain) -> None:
    """Find a state at which every observation is possible: the prior's middle, or else ever wilder draws."""
    layout, (system, point, *_) = chain.sampler.layout, chain.state
    n_first, best = len(layout.model.noises), np.ones(layout.n_steps, dtype=bool)
    for attempt in range(_N_STARTS):
        if attempt > _N_STARTS // 2:
            laws = layout.hyper_laws
            chain.set_hypers(laws[:, LAW_MEAN] + 2 * laws[:, LAW_SD] * chain.rng.standard_normal(len(laws)))
        point.noise[:n_first] = min(attempt / 10, 4.0) * chain.rng.standard_normal(n_first)
        if math.isfinite(chain.settle()) and math.isfinite(system.totals.sum()):
            return
        best = min(best, ~np.isfinite(point.scores), key=np.sum)
    steps = np.flatnonzero(best)
    raise InputError(
        f"No values that the prior allows were found to make the data possible: at best, {counted(len(steps), 'step')} "
        f"had zero likelihood (counting from 0: {listing(steps)}). Check those observations, widen the prior, or "
        "allow for contaminants."
    )


def _climb(chain: PathChain, nudges: Floats) -> None:
    """Take Newton steps, with posterior noise added after each, since the joint mode itself can be a spike."""
    point, n_close = chain.state.point, 0
    height = chain.settle()
    for _ in range(_MAX_NEWTON_STEPS):
        sums = SiteSums(nudges)
        sums.add(chain)
        chain.sampler.sites, start = sums.sites(balanced=False), point.noise.copy()
        point.white[:] = chain.rng.standard_normal(len(start))
        chain.settle(from_white=True)
        drawn, point.white[:] = point.noise.copy(), 0.0
        chain.settle(from_white=True, refactorise=False)
        mean = point.noise.copy()
        top = _backtrack(chain, start, mean - start, height)
        n_close += top - height < len(start) + 1
        height = _backtrack(chain, point.noise.copy(), drawn - mean, top - len(start) - 3)
        if n_close == 4:
            break


def _backtrack(chain: PathChain, start: Floats, direction: Floats, least: float) -> float:
    """Go along a direction, halving the way until the log density is at least ``least``."""
    for halvings in range(_MAX_HALVINGS + 1):
        chain.state.point.noise[:] = start + direction / 2**halvings if halvings < _MAX_HALVINGS else start
        if (height := chain.settle(refactorise=False)) >= least:
            break
    return height


def _disperse(chain: PathChain, system_memory: Floats, point_memory: Floats) -> None:
    """Start near the state that was found, with hyperparameters and labels of the chain's own."""
    sampler, (system, point, *_) = chain.sampler, chain.state
    layout, tuning = sampler.layout, sampler.tuning
    system.memory[:], point.memory[:] = system_memory, point_memory
    found = system.free.copy()
    chain.settle()
    white = point.white.copy()
    for attempt in range(_MAX_HALVINGS):
        jitter = layout.hyper_laws[:, LAW_SD] * chain.rng.uniform(-0.7, 0.7, len(found)) / 2**attempt
        chain.set_hypers(found + jitter, REDRAW if layout.switches else CARRY)
        point.white[:] = white
        if layout.switches:
            # Let the labels find the data under the sites alone, where every proposal is accepted.
            sampler.tuning, sites_only = without_hypers(tuning), Heat(1.0, 0.0)
            chain.settle(sites_only, from_white=True)
            chain.run(1, 8, sites_only)
            sampler.tuning = tuning
        if math.isfinite(chain.settle(from_white=True)):
            return
    system.memory[:], point.memory[:] = system_memory, point_memory
    if layout.switches:
        chain.set_hypers(found, REDRAW)
        point.noise[:] = 0.0
        _start_anywhere(chain)
    chain.settle()


def without_hypers(tuning: Tuning) -> Tuning:
    """The same moves, but with the hyperparameters held still."""
    repeats = tuning.repeats.copy()
    repeats[INDEPENDENT : tuning.first_block] = 0
    return tuning._replace(repeats=repeats)


def _adapt(chains: Sequence[PathChain], n_warmup: int, budget: float, n_jobs: int, progress: Advance) -> None:
    sampler = chains[0].sampler
    model, done = sampler.layout.model, 0
    n_rounds = max(n_warmup // _STEPS_FOR_A_ROUND, -(-_FEWEST_SITE_DRAWS // len(chains)))
    ends = np.cumsum(np.repeat(_STAGES, n_rounds)).reshape(-1, n_rounds) * n_warmup / n_rounds
    for stage, round_ends in enumerate(np.round(ends).astype(int).tolist()):
        sums, hypers, total, last = SiteSums(sampler.sites.nudges), [], 0.0, stage == len(_STAGES) - 1
        for end in round_ends:
            planned, done = max(end - done, 1), end
            affordable = budget / n_warmup / work_of_step(sampler.layout, sampler.tuning)
            length = max(round(planned * min(affordable, 1)), 1)
            runs = map_threads(lambda chain: chain.run(length, 1), chains, n_jobs)  # noqa: B023
            tally = sum(record.tallies.sum(axis=0) for record in runs)
            hypers += [record.free for record in runs]
            total = total + tally
            _resize(sampler, np.asarray(tally), gain=1.0 if last else 2.0)
            for chain in () if last else chains:
                sums.add(chain)
            progress(planned * len(chains))
        if last:
            _choose_repeats(sampler, np.asarray(total))
            return
        sampler.sites = sums.sites()
        if stage >= 2 and len(model.inferred):
            _fit_proposals(sampler, np.concatenate(hypers))
        for chain in chains:
            chain.settle()


def _resize(sampler: Sampler, tally: Floats, gain: float) -> None:
    """Lengthen the moves that are accepted too often, and shorten the others."""
    sizes, first_block = sampler.tuning.sizes, sampler.tuning.first_block
    wanted = np.where(np.arange(len(sizes)) < first_block, _ACCEPTANCE_OF_STEPS, _ACCEPTANCE_OF_BLOCKS)
    wanted[HAMILTONIAN] = _ACCEPTANCE_OF_PATHS
    tries, accepted, impossible = tally.T
    excess = (accepted - wanted * tries) / (tries + 2)
    # A trajectory can end past the edge of a prior however short its steps, so that is forgiven until it is the rule.
    excess[HAMILTONIAN] += _CREDIT_FOR_EDGES * impossible[HAMILTONIAN] / (tries[HAMILTONIAN] + 2)
    excess[FIRST_RANDOM_STEP:] *= 1.5
    excess[INDEPENDENT] = 0
    sizes *= np.exp(gain * excess)
    sizes[HAMILTONIAN] = min(sizes[HAMILTONIAN], 1.8)
    sizes[first_block:] = np.clip(sizes[first_block:], 2, 2 * sampler.layout.n_steps)


def _fit_proposals(sampler: Sampler, free: Floats) -> None:
    """Shape the hyperparameters' proposals like draws of their free coordinates."""
    tuning = sampler.tuning
    steps = slice(FIRST_RANDOM_STEP, tuning.first_block)
    lengths = tuning.sizes[steps] * np.linalg.norm(tuning.directions, axis=1)
    covariance = np.atleast_2d(np.cov(free.T))
    covariance += np.diag(0.03 * np.diag(covariance) + (0.02 * lengths[: len(covariance)]) ** 2)
    tuning.centre[:], tuning.root[:] = free.mean(axis=0), 0.9 * np.linalg.cholesky(covariance)
    tuning.repeats[INDEPENDENT] = 1.0
    if not sampler.layout.label_hypers & set(sampler.layout.model.inferred.tolist()):
        tuning.directions[:], tuning.sizes[steps] = tuning.root.T, 2.0


def _choose_repeats(sampler: Sampler, tally: Floats) -> None:
    """Lean on the independent proposal where it works, and on random steps where it does not."""
    tuning, n_markov = sampler.tuning, len(sampler.layout.model.markov)
    tries, accepted, _ = tally[HAMILTONIAN]
    if n_markov and (tuning.sizes[HAMILTONIAN] < 1.7 or accepted < 0.85 * tries):
        # Where the sites are rough, a few steps can hold a whole path back. Blocks get past them.
        tuning.repeats[-n_markov:] = np.maximum(tuning.repeats[-n_markov:], 0.5)
    tries, accepted, _ = tally[INDEPENDENT]
    if tries:
        rate = accepted / tries
        tuning.repeats[INDEPENDENT] = 0.2 if rate < 0.1 else 1.0 if rate > 0.65 else 2.0
        if rate > 0.35 and not sampler.layout.switches:
            tuning.repeats[FIRST_RANDOM_STEP : tuning.first_block] = 0.3 / len(tuning.centre)
