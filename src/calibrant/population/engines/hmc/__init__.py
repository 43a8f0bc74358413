"""The fast exact sampler: Hamiltonian moves on a compressed catalogue, accepted on the full one."""

import numpy as np

from calibrant.population.engines.base import Run, Sampled
from calibrant.population.engines.hmc.chain import WORK_BUDGET
from calibrant.population.engines.hmc.warmup import warm_up
from calibrant.population.model import Model
from calibrant.samplers.chains import run_chains

MAX_RETRIES = 3
# By default a costly model keeps fewer draws, though never fewer than its checks need.
_FEWEST_DRAWS = 250
_WORK_FOR_MORE_DRAWS = 2e10
_LEAST_EXTENSION = 4


def refusal(model: Model) -> str | None:
    """What the model needs that this engine lacks."""
    return None if model.data.response_concentration is None else "infer a response"


def sample(model: Model, run: Run) -> Sampled:
    """Warm up, then draw. A run that diverged counts as more warm-up, and is repeated with half the step size."""
    warm, settings = warm_up(model, run), run.settings
    first, n_draws = warm.chains[0], settings.draws_kept
    if settings.n_draws is None:
        n_draws = min(n_draws, max(_FEWEST_DRAWS, int(_WORK_FOR_MORE_DRAWS / sum(first.work()) / settings.n_chains)))
    for retries_left in range(MAX_RETRIES, -1, -1):
        affordable = max(1, int(WORK_BUDGET / (sum(first.work()) * settings.n_chains * n_draws)))
        thin = min(warm.thin, affordable)
        longest = min(settings.max_extension, max(_LEAST_EXTENSION, affordable // thin))
        draws, diagnosis = run_chains(
            warm.chains, n_draws, thin=thin, max_extension=longest, n_jobs=run.n_jobs, progress=run.progress
        )
        if not (retries_left and draws.sample_stats["diverging"].any()):
            break
        for chain in warm.chains:
            chain.step_size /= 2
    details = {
        "n_warmup": warm.n_warmup,
        "thin": thin,
        "stride": first.stride,
        "step_size": round(first.step_size, 4),
        "compressed_rows": int(np.count_nonzero(first.moving.rows.weights))
        if len(first.moving.curvature.spans)
        else None,
        "stand_in_error": round(warm.stand_in_error, 4),
    }
    return Sampled(draws, diagnosis, details)
