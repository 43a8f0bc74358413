"""Forecasts: each posterior path goes on by its own transition, with its own hyperparameters."""

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.draws import Draws
from calibrant.core.errors import InputError, require_count, require_floats
from calibrant.core.rng import RngLike, as_generator
from calibrant.dynamic.prior import MAX_VALUES, JointPrior


def forecast_parameters(
    draws: Draws, prior: JointPrior, times: Floats, future_times: ArrayLike, rng: RngLike = None
) -> dict[str, Floats]:
    """Draws ``(chain, draw, future step)`` of each varying parameter, joint with the posterior draws.

    Args:
        draws: A fit's draws.
        prior: The prior of that fit.
        times: The times of the fitted steps.
        future_times: Increasing times after the last of those.
        rng: A seed or a generator.
    """
    future = np.ravel(require_floats("The future times", future_times))
    require_count("The number of future times", len(future), most=MAX_VALUES // (draws.n_chains * draws.n_draws))
    clock = np.concatenate([times, future])
    if not np.isfinite(future).all() or np.any(np.diff(clock) <= 0):
        raise InputError(f"The future times must be finite, increasing, and after the last fitted time, {times[-1]:g}.")
    prior.check_times(clock)
    paths = prior.extend({name: draws.pooled(name) for name in draws}, clock, as_generator(rng))
    return {name: path.reshape(draws.n_chains, draws.n_draws, -1) for name, path in paths.items()}
