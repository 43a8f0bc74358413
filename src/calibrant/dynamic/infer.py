"""Fit one series.

The calls that results and pipelines build on, where ``series = model.read(data, times)``::

    infer(data, prior, model, *, times=None, n_chains=4, n_draws=None, n_warmup=None, n_jobs=1, progress=True,
          rng=None) -> DynamicFit(**posterior._asdict(), series=series, prior=prior, observation=model)

    # dynamic/posterior.py. It never warns. With n_draws=None it extends until its checks pass.
    sample_posterior(series, prior, model, *, n_chains=4, n_draws=None, n_warmup=None, max_extension=None,
                     n_jobs=1, progress=no_progress, rng=None) -> Posterior
    Posterior: a NamedTuple of draws, diagnosis, engine, engine_reason, seed, and
        change_probabilities: {parameter: (step,)}, that a step takes a fresh value (Jump, ChangePoint, and
            a Mixture with a Jump)
        component_probabilities: {parameter: (step, component)}, for each Mixture
    The draws have the names of ``prior.sample(...).variables``; a ChangePoint adds the integer ``rate_step``.

    # dynamic/evidence.py
    evidence(data, prior, model, *, times=None, error=0.02, n_jobs=1, rng=None) -> Evidence
    Evidence: a frozen dataclass with log, error, log10, log10_error

    # dynamic/filtering.py
    filtered(data, prior, model, *, times=None, n_draws=1000, rng=None) -> Filtered
    Filtered: a frozen dataclass with draws {varying or shared parameter: (draw, step)}, each step given the
        data up to it, and ess (step,)

    # dynamic/forecasting.py
    forecast_parameters(draws, prior, times, future_times, rng=None) -> {varying parameter: (chain, draw, ahead)}

``data`` may be a ``Series``. ``prior.values(variables, model, n_steps)`` lays draws out for ``model.simulate`` and
``model.score``, and ``prior.check_model(model)`` refuses a prior that does not suit the model.
"""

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
        n_draws: Draws to keep from each chain. By default 1,000 are kept, or fewer of very long series, and the
            run goes on, keeping ever fewer of its steps, until its checks pass.
        n_warmup: Warm-up steps for each chain. The default is 200.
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
