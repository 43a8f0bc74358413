"""Fit one series.

The calls that results and pipelines build on, where ``series = model.read(data, times)``::

    infer(data, prior, model, *, times=None, n_chains=4, n_draws=None, n_warmup=None, n_jobs=1, progress=True,
          rng=None) -> DynamicFit(**posterior._asdict(), series=series, prior=prior, model=model)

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
