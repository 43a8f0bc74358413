import dataclasses
import sys

import numpy as np
import pytest

import calibrant as cb
from calibrant import dynamic as dyn
from calibrant.dynamic.calibration import calibrate
from calibrant.dynamic.posterior import sample_posterior

N_STEPS = 16


def walk(centre, bounds=None, sd=0.5):
    return dyn.RandomWalk(sigma=cb.HalfNormal(0.3 * sd), initial=cb.Normal(centre, sd), bounds=bounds)


POSITIVE, UNIT, ONSET = (0, None), (0, 1), cb.LogNormal(-1.2, 0.2)
CONTEXT = {
    "exposure": np.linspace(0.5, 3, N_STEPS),
    "trials": np.arange(N_STEPS),
    "x": np.cos(np.arange(N_STEPS)),
    "side": np.arange(N_STEPS) % 2,
}
LAPLACE = dyn.custom_model(
    ["location"],
    simulate=lambda rng, location: rng.laplace(location, 0.5),
    log_density=lambda value, location: -2 * np.abs(value - location),
)
ANALYSES = {
    "poisson": (dyn.Poisson(depends={"rate": dyn.Covariates("x")}), {"rate_intercept": walk(1), "rate_x": walk(0)}),
    "negative binomial": (dyn.NegativeBinomial(), {"rate": walk(1.5, POSITIVE), "shape": cb.LogNormal(1.5, 0.7)}),
    "bernoulli": (dyn.Bernoulli(), {"probability": walk(0, UNIT, sd=1.5)}),
    "binomial": (dyn.Binomial(), {"probability": walk(0, UNIT, sd=1)}),
    "normal": (dyn.Normal(), {"mean": walk(0), "sd": walk(-1, POSITIVE)}),
    "student t": (dyn.StudentT(), {"location": walk(0), "scale": cb.LogNormal(-1, 0.4), "df": cb.Gamma(4, 1) + 1}),
    "volatility": (dyn.StochasticVolatility(), {"log_variance": walk(-9, sd=1)}),
    "drift diffusion": (
        dyn.DriftDiffusion(deadline=1.2, depends={"drift": dyn.Condition("side", [0, 1])}),
        {"drift_0": cb.Normal(-1, 1), "drift_1": walk(1), "threshold": walk(0.3, POSITIVE, 0.3), "non_decision": ONSET},
    ),
    "racing diffusion": (
        dyn.RacingDiffusion(deadline=1.2),
        {"drift_0": walk(0.7, POSITIVE), "drift_1": 1, "threshold": cb.LogNormal(0, 0.3), "non_decision": ONSET},
    ),
    "circular diffusion": (
        dyn.CircularDiffusion(deadline=1.2),
        {
            "drift": cb.LogNormal(0.7, 0.3),
            "direction": walk(0),
            "threshold": cb.LogNormal(0.3, 0.2),
            "non_decision": 0.3,
        },
    ),
    "custom": (LAPLACE, {"location": walk(0)}),
}


def calibrated(name, n_sims):
    """With step 3 missing, and uneven times."""
    model, laws = ANALYSES[name]
    series = model.blank(N_STEPS, CONTEXT, np.arange(N_STEPS) ** 1.2)
    series.responses[np.arange(N_STEPS) != 3] = 0
    return calibrate(dyn.JointPrior(laws), model, series, n_sims, 0.001, n_jobs=1, progress=False, rng=0)


def plant(monkeypatch, fit):
    monkeypatch.setattr(sys.modules[dyn.pipeline.__module__], "sample_posterior", fit)


@pytest.fixture(scope="module")
def fit():
    return dyn.infer([3, 1, np.nan, 4, 6, 2], dyn.JointPrior(rate=walk(1, POSITIVE)), dyn.Poisson(), rng=0)


def test_simulations_are_shaped_like_the_data_and_the_result_saves(fit, tmp_path):
    result = fit.calibrate(4, n_steps=5, rng=0)
    truth, data = result.sbc.simulation(2)
    assert data.observed.tolist() == [True, True, False, True, True]
    np.testing.assert_array_equal(result.targets["rate"][2], truth["rate"])
    assert np.isin(result.estimates["rate"][2], result.replay(2).draws["rate"]).all()
    assert result.sbc.names == ("rate[4]", "rate_sigma", "log_likelihood", "tarp")
    np.testing.assert_array_equal(result.sbc.truths[:, 0], result.targets["rate"][:, 4])
    assert (result.verdict, result.steps_passed) == ("inconclusive", False)
    assert cb.load(result.save(tmp_path / "result.nc")).to_json() == result.to_json()


@pytest.mark.parametrize(("error", "code"), [(ArithmeticError, "failed-fits"), (KeyboardInterrupt, "interrupted")])
def test_a_failure_or_ctrl_c_keeps_what_is_done(fit, monkeypatch, error, code):
    calls = iter([False, False, True])

    def third_breaks(*arguments, **options):
        if next(calls):
            raise error
        return sample_posterior(*arguments, **options)

    plant(monkeypatch, third_breaks)
    result = fit.calibrate(3, rng=0)
    assert (result.trajectories.n_sims, result.verdict) == (2, "inconclusive")
    assert code in {finding.code for finding in result.findings}


def test_a_run_too_large_to_keep_is_refused(fit):
    with pytest.raises(cb.InputError, match="Lower n_steps"):
        fit.calibrate(10**6)


@pytest.mark.slow
def test_processes_give_the_same_result(fit):
    alone, shared = (fit.calibrate(4, n_jobs=n_jobs, rng=0) for n_jobs in (1, 2))
    np.testing.assert_array_equal(alone.estimates["rate"], shared.estimates["rate"])
    assert alone.to_json() == shared.to_json()


@pytest.mark.slow
@pytest.mark.parametrize("name", ANALYSES)
def test_every_observation_model_is_calibrated_as_steps_and_as_paths(name):
    """False alarms: 1e-3 a model."""
    result = calibrated(name, 50 if name == "custom" else 100)
    assert result.passed, result
    assert result.steps_passed
    assert result.paths_passed


@pytest.mark.slow
def test_a_fit_that_ignores_the_number_of_trials_fails(monkeypatch):
    def doubled(series, *arguments, **options):
        trials = {"trials": 2 * series.context["trials"]}
        return sample_posterior(dataclasses.replace(series, context=trials), *arguments, **options)

    plant(monkeypatch, doubled)
    result = calibrated("binomial", 30)
    assert (result.verdict, result.steps_passed) == ("fail", False)


@pytest.mark.slow
def test_draws_shuffled_at_each_step_pass_as_steps_and_fail_as_paths(monkeypatch):
    def shuffled(*arguments, **options):
        posterior = sample_posterior(*arguments, **options)
        options["rng"].permuted(posterior.draws["probability"], axis=1, out=posterior.draws["probability"])
        return posterior

    plant(monkeypatch, shuffled)
    result = calibrated("binomial", 30)
    assert (result.verdict, result.steps_passed, result.paths_passed) == ("fail", True, False)
