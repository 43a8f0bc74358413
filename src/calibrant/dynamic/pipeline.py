"""Series simulated from a prior: in batches, to train or test any estimator, or one by one, for calibration."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Array, Floats
from calibrant.core.errors import InputError, require_count
from calibrant.core.pipeline import Pipeline
from calibrant.core.rng import RngLike, as_generator
from calibrant.dynamic.observations.base import Observation
from calibrant.dynamic.observations.likelihood import ALL_STEPS, Likelihood
from calibrant.dynamic.observations.series import MAX_STEPS, Series
from calibrant.dynamic.posterior import Posterior, sample_posterior
from calibrant.dynamic.prediction import MAX_SIMULATED
from calibrant.dynamic.prior import JointPrior, read_series

# Enough for the convergence checks to pass. A run that mixes slowly doubles until they do.
_N_CHAINS, _N_DRAWS, _MAX_EXTENSION = 2, 300, 16


def simulate(
    prior: JointPrior,
    model: Observation,
    n_sims: int,
    n_steps: int | None = None,
    *,
    times: ArrayLike | None = None,
    context: Any = None,
    rng: RngLike = None,
) -> tuple[dict[str, Array], dict[str, Floats]]:
    """Draw parameters from the prior, and a series from each draw. The model needs no likelihood.

    Args:
        prior: The prior.
        model: The observation model.
        n_sims: How many series.
        n_steps: The length of each, at times 0, 1, 2, ...
        times: Increasing times or dates, in place of ``n_steps``.
        context: The exposures, trials, covariates and conditions, as a mapping or a DataFrame.
        rng: A seed or a generator.

    Returns:
        The truths, named as a fit names them, and the responses, each ``(sim, step)``.
    """
    series, generator = _blank(prior, model, n_steps, times, context), as_generator(rng)
    require_count("n_sims", n_sims, most=MAX_SIMULATED // len(series))
    truths = prior.sample(n_sims, times=series.times, rng=generator).variables
    values = prior.values(truths, model, len(series))
    drawn = model.simulate(np.broadcast_to(values, (n_sims, *values.shape[-2:])), series, generator)
    return truths, dict(zip(model.responses, np.moveaxis(drawn, -1, 0), strict=True))


def pipeline(
    prior: JointPrior,
    model: Observation,
    n_steps: int | None = None,
    *,
    times: ArrayLike | None = None,
    context: Any = None,
) -> Pipeline:
    """Simulate from this prior and model and fit with them, for ``calibrant.sbc(*pipeline(...))``.

    The data that pass between its functions are a ``Series``, with ``responses`` shaped ``(step, response)``.

    Args:
        prior: The prior.
        model: The observation model.
        n_steps: The length of each series, at times 0, 1, 2, ...
        times: Increasing times or dates, in place of ``n_steps``.
        context: The exposures, trials, covariates and conditions, as a mapping or a DataFrame.
    """
    series = _blank(prior, model, n_steps, times, context)
    series.responses[:] = 0.0  # marks every step as observed
    return pipeline_like(prior, model, series)


def pipeline_like(prior: JointPrior, model: Observation, series: Series) -> Pipeline:
    """The pipeline whose series have this one's times, context and missing steps."""
    prior.check_times(series.times)
    steps = _Steps(prior, model, series)
    return Pipeline(steps.simulate, steps.fit, steps.log_likelihood)


@dataclass
class _Steps:
    prior: JointPrior
    model: Observation
    template: Series
    _latest: tuple[Series, Likelihood, Floats] | None = None

    def simulate(self, rng: np.random.Generator) -> tuple[dict[str, Array], Series]:
        drawn = self.prior.sample(1, times=self.template.times, rng=rng).variables
        truth = {name: values[0] for name, values in drawn.items()}
        return truth, self.model.replicate(self._values(truth), self.template, rng)

    def fit(self, data: Series, rng: np.random.Generator) -> Posterior:
        return sample_posterior(
            data, self.prior, self.model, n_chains=_N_CHAINS, n_draws=_N_DRAWS, max_extension=_MAX_EXTENSION, rng=rng
        )

    def log_likelihood(self, params: Mapping[str, Any], data: Series) -> float:
        known = self._latest
        if known is None or known[0] is not data:  # a hundred draws are scored against each series
            known = self._latest = data, self.model.likelihood(data), self._values(params)
        values, scores = known[2].copy(), np.empty(len(data))
        for column, name in enumerate(self.model.parameters):
            if name in params:
                values[:, column] = params[name]
        with self.model.running():
            known[1].score(ALL_STEPS, values, scores, values[:0])
        return float(scores.sum())

    def __reduce__(self) -> tuple[Any, ...]:
        return _Steps, (self.prior, self.model, self.template)  # a likelihood is valid in one process only

    def _values(self, params: Mapping[str, Any]) -> Floats:
        return self.prior.values(params, self.model, len(self.template))


def _blank(prior: JointPrior, model: Observation, n_steps: int | None, times: Any, context: Any) -> Series:
    if n_steps is None and (times is None or isinstance(times, str)):
        raise InputError("Give n_steps, or a list of times, to say how long the series is.")
    n_steps = require_count("n_steps", np.size(times) if n_steps is None else n_steps, most=MAX_STEPS)
    blank = model.blank(n_steps, context, times) if isinstance(model, Observation) else None
    return read_series(blank, prior, model, None)
