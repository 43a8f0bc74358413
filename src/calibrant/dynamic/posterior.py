"""The posterior of one series, with its checks. This never warns, so pipelines can call it."""

import math
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.draws import Draws
from calibrant.core.errors import require_count
from calibrant.core.rng import RngLike, as_seed
from calibrant.diagnostics.diagnosis import Diagnosis
from calibrant.dynamic.engine.chain import Sampler
from calibrant.dynamic.engine.layout import Layout
from calibrant.dynamic.engine.records import FRESH, HAMILTONIAN, KIND
from calibrant.dynamic.engine.warmup import DEFAULT_N_WARMUP, warmed_chains
from calibrant.dynamic.engine.work import work_of_step
from calibrant.dynamic.observations.base import Observation
from calibrant.dynamic.observations.series import Series
from calibrant.dynamic.prior import MAX_VALUES, JointPrior
from calibrant.report.progress import Advance, no_progress
from calibrant.samplers.chains import DEFAULT_N_DRAWS, MAX_EXTENSION, run_chains

MAX_CHAINS = 64
MAX_WARMUP = 1_000_000

# A default run's work in each chain, as engine.work counts it. Four chains take two to three minutes at most.
WARMUP_BUDGET, SAMPLING_BUDGET = 8e9, 2.4e10
_QUICK_WORK, _ENOUGH_DRAWS = 2e9, 400  # a slower run starts with fewer draws, but enough that it can pass
_DEFAULT_VALUES, _FEWEST_FOR_MEMORY, _FEWEST_FOR_WORK = 2 * 10**8, 200, 40
_SHORT_SERIES, _MOST_EFFORT = 200, 5


class Posterior(NamedTuple):
    """Draws, with the record of how they were made.

    Attributes:
        change_probabilities: For each parameter that can jump, the probability that each step has a fresh value.
        component_probabilities: For each mixture, ``(step, component)``. Step 0 has no component, so its row is 0.
    """

    draws: Draws
    diagnosis: Diagnosis
    engine: str
    engine_reason: str
    seed: int
    change_probabilities: dict[str, Floats]
    component_probabilities: dict[str, Floats]


def sample_posterior(
    series: Series,
    prior: JointPrior,
    model: Observation,
    *,
    n_chains: int = 4,
    n_draws: int | None = None,
    n_warmup: int | None = None,
    max_extension: int | None = None,
    n_jobs: int = 1,
    progress: Advance = no_progress,
    rng: RngLike = None,
) -> Posterior:
    """Draw from the posterior. The arguments are those of ``infer``, and:

    Args:
        max_extension: How many times longer the run may grow until its checks pass. By default it grows only
            if ``n_draws`` is None.
    """
    n_chains, seed = require_count("n_chains", n_chains, most=MAX_CHAINS), as_seed(rng)
    budget = WARMUP_BUDGET if n_draws is None and n_warmup is None else math.inf
    n_warmup = require_count("n_warmup", DEFAULT_N_WARMUP if n_warmup is None else n_warmup, 20, MAX_WARMUP)
    values_per_draw = n_chains * len(series) * max(len(prior.varying), 1)
    storable = min(max(_DEFAULT_VALUES // values_per_draw, _FEWEST_FOR_MEMORY), DEFAULT_N_DRAWS)
    most_draws = require_count("n_draws", storable if n_draws is None else n_draws, most=MAX_VALUES // values_per_draw)
    with model.running():
        chains = warmed_chains(series, prior, model, n_chains, seed, n_warmup, n_jobs, progress, budget)
        plan = _default_plan(chains[0].sampler, most_draws) if n_draws is None else _Plan(most_draws)
        draws, diagnosis = run_chains(
            chains,
            plan.n_draws,
            thin=plan.thin,
            max_extension=max_extension or plan.max_extension,
            is_budgeted=n_draws is None,
            n_jobs=n_jobs,
            progress=progress,
        )
    layout = chains[0].sampler.layout
    if layout.switches:
        engine, reason = "switching", "A transition jumps or has heavy tails, so blocks of steps move as well."
    else:
        engine, reason = "gaussian", "Every transition is Gaussian, so whole paths move at once."
    counts = np.sum([chain.label_counts for chain in chains], axis=0)
    return Posterior(draws, diagnosis, engine, reason, seed, *_label_probabilities(layout, counts))


class _Plan(NamedTuple):
    n_draws: int
    thin: int = 1
    max_extension: int = 1


def _default_plan(sampler: Sampler, most_draws: int) -> _Plan:
    """How long to run at first, and at most. For a short series this also shortens the sampler's steps."""
    layout, thin = sampler.layout, 1
    if layout.prior.varying and layout.prior.shared:
        # Few data leave it open whether path or noise explains them. The rarer reading is a narrow funnel, which
        # a quick run can miss and still pass its checks. So take more steps, and shorter ones.
        thin = min(max(_SHORT_SERIES // layout.n_steps, 1), _MOST_EFFORT)
        sampler.tuning.sizes[HAMILTONIAN] /= thin
    work = thin * work_of_step(layout, sampler.tuning)
    affordable = max(int(SAMPLING_BUDGET / work), _FEWEST_FOR_WORK)
    n_draws = min(max(int(_QUICK_WORK / work), _ENOUGH_DRAWS), most_draws, affordable)
    extension = min(2 ** int(math.log2(affordable / n_draws)), MAX_EXTENSION)
    if extension <= 2:  # doubling would leave much of so small a budget unused
        n_draws = min(affordable // extension, most_draws)
    return _Plan(n_draws, thin, extension)


def _label_probabilities(layout: Layout, counts: Floats) -> tuple[dict[str, Floats], dict[str, Floats]]:
    changes, components = {}, {}
    for name, (first, end, _) in zip(layout.names, layout.model.markov, strict=False):
        shares = counts[:, first + 1 : end] / max(counts[0, first], 1)
        fresh = layout.model.components[first + 1 : end, KIND] == FRESH
        if fresh.any():
            changes[name] = shares @ fresh
        if name in layout.mixtures:
            owners = np.array(layout.mixtures[name][1])
            components[name] = shares @ (owners[:, None] == np.unique(owners))
    return changes, components
