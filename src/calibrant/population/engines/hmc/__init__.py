"""The fast exact sampler: Hamiltonian moves on a compressed catalogue, accepted on the full one."""

import numpy as np

from calibrant.population.engines.base import Run, Sampled
from calibrant.population.engines.hmc.warmup import warm_up
from calibrant.population.model import Model
from calibrant.samplers.chains import run_chains

MAX_RETRIES = 3


def refusal(model: Model) -> str | None:
    """What the model needs that this engine lacks."""
    return None if model.data.response_concentration is None else "infer a response"


def sample(model: Model, run: Run) -> Sampled:
    """Warm up, then draw. A run that diverged counts as more warm-up, and is repeated with half the step size."""
    warm, settings = warm_up(model, run), run.settings
    for retries_left in range(MAX_RETRIES, -1, -1):
        draws, diagnosis = run_chains(
            warm.chains,
            settings.draws_kept,
            thin=warm.thin,
            max_extension=settings.max_extension,
            n_jobs=run.n_jobs,
            progress=run.progress,
        )
        if not (retries_left and draws.sample_stats["diverging"].any()):
            break
        for chain in warm.chains:
            chain.step_size /= 2
    first = warm.chains[0]
    details = {
        "n_warmup": warm.n_warmup,
        "thin": warm.thin,
        "step_size": round(first.step_size, 4),
        "compressed_rows": int(np.count_nonzero(first.moving.rows.weights))
        if len(first.moving.curvature.spans)
        else None,
        "stand_in_error": round(warm.stand_in_error, 4),
    }
    return Sampled(draws, diagnosis, details)
