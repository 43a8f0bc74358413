"""What the engines share that apply a general sampler to the whole posterior."""

from collections.abc import Callable

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.rng import stream
from calibrant.population.engines.base import Run, Sampled
from calibrant.population.model import Model
from calibrant.population.posterior.space import Space
from calibrant.samplers.approximation import Approximation
from calibrant.samplers.targets import Target

MAX_RESPONSE = 2500


def refusal(model: Model) -> str | None:
    """Each entry of an inferred response is a coordinate of every draw, so a large one would not fit in memory."""
    response = model.data.response_concentration
    if response is not None and response.size > MAX_RESPONSE:
        return f"infer a response of more than {MAX_RESPONSE:,} entries"
    return None


def approximate(
    method: Callable[[Target, Floats, int, np.random.Generator], Approximation], model: Model, run: Run
) -> Sampled:
    """Fit an approximation, and cut its draws into chains."""
    rng, settings = stream(run.seed), run.settings
    space = Space.unconstrained(model, rng)
    approximation = method(space.target(), space.start, settings.n_chains * settings.draws_kept, rng)
    pareto_k = approximation.pareto_k if np.isfinite(approximation.pareto_k) else None
    return Sampled(*approximation.diagnosed(settings.n_chains, space.variables), {"pareto_k": pareto_k})
