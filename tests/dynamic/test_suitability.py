import numpy as np
import pytest

import calibrant as cb
from calibrant import dynamic as dyn

RATE = dyn.RandomWalk(sigma=cb.HalfNormal(0.01), initial=cb.Normal(2, 1), bounds=(0, None))


def codes(data, prior, model):
    fit = dyn.infer(data, prior, model, n_chains=2, n_draws=500, rng=0)
    return {finding.code for finding in fit.findings} - {finding.code for finding in fit.diagnosis.findings}


def test_overdispersed_counts_fail_under_poisson_only():
    counts = np.random.default_rng(0).negative_binomial(2, 0.1, 150)
    assert "poor-fit" in codes(counts, dyn.JointPrior(rate=cb.LogNormal(2, 1)), dyn.Poisson())
    assert not codes(counts, dyn.JointPrior(rate=RATE, shape=cb.LogNormal(1, 1)), dyn.NegativeBinomial())


def test_a_drift_that_the_prior_forbids_is_reported():
    values = np.sin(np.arange(150) / 8) + np.random.default_rng(0).normal(0, 0.5, 150)
    constant, walk = (dyn.JointPrior(mean=law, sd=cb.HalfNormal(1)) for law in (cb.Normal(0, 1), dyn.RandomWalk()))
    assert codes(values, constant, dyn.Normal()) == {"unmodelled-dependence"}
    assert not codes(values, walk, dyn.Normal())


def test_a_code_for_missing_values_is_reported_although_the_sd_absorbs_it():
    values = np.where(np.arange(100) == 7, -99, np.random.default_rng(0).normal(size=100))
    assert codes(values, dyn.JointPrior(mean=cb.Normal(0, 5), sd=cb.HalfNormal(10)), dyn.Normal()) == {"outliers"}


def test_a_prior_in_the_wrong_units_is_reported():
    values = np.random.default_rng(0).normal(30, 1, 50)
    assert "prior-conflict" in codes(values, dyn.JointPrior(mean=dyn.RandomWalk(sigma=0.1), sd=1), dyn.Normal())


def test_a_series_with_nothing_observed_is_reported():
    assert codes([np.nan] * 5, dyn.JointPrior(rate=RATE), dyn.Poisson()) == {"no-observations"}


@pytest.mark.slow
@pytest.mark.parametrize("log_rate", [-2.5, 3.0])
def test_right_models_raise_no_alarm(log_rate):
    """Each check's limit allows fewer than 1 alarm in 1,000 fits, so 2 or more in 20 has a chance below 2e-3."""
    prior = dyn.JointPrior(
        rate=dyn.RandomWalk(sigma=cb.HalfNormal(0.1), initial=cb.Normal(log_rate, 1), bounds=(0, None))
    )
    counts = dyn.simulate(prior, dyn.Poisson(), 20, 80, rng=0)[1]["count"]
    assert sum(bool(codes(series, prior, dyn.Poisson())) for series in counts) <= 1


def test_a_walk_that_follows_a_smooth_curve_fails():
    """Its 95% bands would hold about half of the truth. The same data pass under a process, as does a real walk."""
    rng, model = np.random.default_rng(0), dyn.Normal()
    curve, walk = rng.normal(np.sin(np.arange(200) / 6), 0.1), rng.normal(rng.normal(0, 0.15, 200).cumsum(), 0.1)
    assert "path-too-smooth" in codes(curve, dyn.default_prior(curve, model), model)
    assert not codes(curve, dyn.default_prior(curve, model, "smooth"), model)
    assert not codes(walk, dyn.default_prior(walk, model), model)
