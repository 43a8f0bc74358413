"""The No-U-Turn sampler on the whole table, in unconstrained coordinates."""

from calibrant.core.rng import stream
from calibrant.core.threads import map_threads
from calibrant.population.engines.base import Run, Sampled
from calibrant.population.engines.gradients import refusal as refusal
from calibrant.population.model import Model
from calibrant.population.posterior.space import Space
from calibrant.samplers import nuts
from calibrant.samplers.chains import run_chains

# A nearly empty bin has a long tail on one side and a steep wall on the other, which longer steps would hit.
TARGET_ACCEPT = 0.9
CAREFUL_TARGET_ACCEPT = 0.99


def sample(model: Model, run: Run) -> Sampled:
    """Draw. A run of no fixed length that diverges is made once more, with shorter steps."""
    space = Space.unconstrained(model, stream(run.seed))
    first = _attempt(space, run, TARGET_ACCEPT)
    if run.settings.n_draws is None and first.draws.sample_stats["diverging"].any():
        return _attempt(space, run, CAREFUL_TARGET_ACCEPT)
    return first


def _attempt(space: Space, run: Run, target_accept: float) -> Sampled:
    settings = run.settings
    n_warmup = nuts.DEFAULT_N_WARMUP if settings.n_warmup is None else settings.n_warmup

    def warm_chain(index: int) -> nuts.NutsChain:
        rng = stream(run.seed, index)
        return nuts.warm_chain(space.target(), space.start, space.variables, n_warmup, target_accept, rng)

    chains = map_threads(warm_chain, range(settings.n_chains), run.n_jobs)
    extension = min(settings.max_extension, nuts.MAX_EXTENSION)
    draws, diagnosis = run_chains(
        chains, settings.draws_kept, max_extension=extension, n_jobs=run.n_jobs, progress=run.progress
    )
    return Sampled(draws, diagnosis, {"n_warmup": n_warmup, "target_accept": target_accept})
