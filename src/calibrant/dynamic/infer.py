"""Fit one series."""

from typing import Any

from numpy.typing import ArrayLike

from calibrant.core.rng import RngLike
from calibrant.dynamic.fit import DynamicFit
from calibrant.dynamic.observations.base import Observation
from calibrant.dynamic.posterior import sample_posterior
from calibrant.dynamic.prior import JointPrior, read_series
from calibrant.report.progress import progress_bar


def infer(
    data: Any,
    prior: JointPrior,
    model: Observation,
    *,
    times: ArrayLike | str | None = None,
    n_chains: int = 4,
    n_draws: int | None = None,
    n_warmup: int | None = None,
    n_jobs: int = 1,
    progress: bool = True,
    rng: RngLike = None,
) -> DynamicFit:
    """Draw every path, hyperparameter and shared parameter of one series from their exact joint posterior.

    Args:
        data: An array with a row per step, a mapping of columns, or a DataFrame. NaN is missing.
        prior: A transition, a distribution or a number for each of the model's parameters.
        model: The observation model, such as ``Poisson()``.
        times: Each step's time, or the name of its column. The default is 0, 1, 2, ...
        n_chains: Chains to run.
        n_draws: Draws to keep from each chain. By default 1,000 are kept, or fewer of long series, and the run goes
            on, keeping ever fewer of its steps, until its checks pass or a few minutes' work is spent.
        n_warmup: Warm-up steps for each chain. The default is 200, or what a default run's budget allows.
        n_jobs: Threads; -1 is one per core. The result does not depend on it.
        progress: Show a progress bar, and say when kernels are being compiled.
        rng: A seed or a generator.

    Warns:
        CalibrantWarning: If the run did not converge.
    """
    series = read_series(data, prior, model, times)
    with progress_bar("Fitting", 0, progress) as advance:
        posterior = sample_posterior(
            series,
            prior,
            model,
            n_chains=n_chains,
            n_draws=n_draws,
            n_warmup=n_warmup,
            n_jobs=n_jobs,
            progress=advance,
            rng=rng,
        )
    fit = DynamicFit(**posterior._asdict(), series=series, prior=prior, observation=model)
    fit.warn_unless_converged()
    return fit
