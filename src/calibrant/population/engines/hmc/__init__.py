"""The fast exact sampler: Hamiltonian moves on a compressed catalogue, accepted on the full one."""

import numpy as np

from calibrant.population.engines.base import Run, Sampled
from calibrant.population.engines.hmc.warmup import warm_up
from calibrant.population.model import Model
from calibrant.samplers.chains import run_chains


def refusal(model: Model) -> str | None:
    """What the model needs that this engine lacks."""
    return None if model.data.response_concentration is None else "infer a response"


def sample(model: Model, run: Run) -> Sampled:
    """Warm up, then draw."""
    warm, settings = warm_up(model, run), run.settings
    draws, diagnosis = run_chains(
        warm.chains,
        settings.draws_kept,
        thin=warm.thin,
        max_extension=settings.max_extension,
        n_jobs=run.n_jobs,
        progress=run.progress,
    )
    first = warm.chains[0]
    details = {
        "n_warmup": warm.n_warmup,
        "thin": warm.thin,
        "step_size": first.step_size,
        "compressed_rows": int(np.count_nonzero(first.moving.rows.weights))
        if len(first.moving.curvature.spans)
        else None,
        "stand_in_error": warm.stand_in_error,
    }
    return Sampled(draws, diagnosis, details)
