"""Simulation-based calibration of every transition, as steps and as paths.

Each transition has a false-alarm rate of 0.001: half for its path, half for its constants and log-likelihood.
"""

import numpy as np
import pytest

import calibrant as cb
from calibrant import dynamic as dyn
from calibrant.dynamic.engine.warmup import warmed_chains
from tests.dynamic.oracles import simulate

TIMES = np.cumsum([1, 1, 2, 1, 1, 1, 4, 1, 1, 2, 1, 1, 1, 3, 1, 1.0])
N_SIMS, N_DRAWS, THIN = 200, 79, 5
BOUNDS, SIGMA, LEVEL = (0, 20), cb.HalfNormal(0.4), cb.Normal(-1, 0.7)
TRANSITIONS = {
    "RandomWalk": dyn.RandomWalk(sigma=SIGMA, delta=cb.Normal(0, 0.03), initial=LEVEL, bounds=BOUNDS),
    "AutoRegression": dyn.AutoRegression(sigma=SIGMA, phi=2 * cb.Beta(4, 2) - 1, mean=LEVEL, bounds=BOUNDS),
    "OrnsteinUhlenbeck": dyn.OrnsteinUhlenbeck(sigma=SIGMA, theta=cb.Gamma(2, 5), mu=LEVEL, bounds=BOUNDS),
    "LevyFlight": dyn.LevyFlight(sigma=SIGMA / 4, alpha=cb.Uniform(1.2, 2), initial=LEVEL, bounds=BOUNDS),
    "Jump": dyn.Jump(p=cb.Beta(2, 15), initial=cb.Gamma(2, 0.4)),
    "ChangePoint": dyn.ChangePoint(initial=cb.Uniform(0, 15)),
    "Mixture": dyn.Mixture(
        [dyn.RandomWalk(sigma=SIGMA / 2), dyn.Jump(p=cb.Beta(2, 2), initial=cb.StudentT(5, -1, 1))],
        concentration=(6, 2),
        initial=LEVEL,
        bounds=BOUNDS,
    ),
    "GaussianProcess": dyn.GaussianProcess(
        dyn.SquaredExponential(length=cb.Gamma(5), scale=2 * SIGMA), mean=LEVEL, bounds=BOUNDS
    ),
    "Polynomial": dyn.Polynomial([LEVEL, cb.Uniform(-2, 2), cb.StudentT(5)], time_scale=25, bounds=BOUNDS),
}


def calibrate(transition, fitted=None, n_sims=N_SIMS):
    """Truths and draws, each with the log-likelihood added."""
    prior, model, rng = dyn.JointPrior(rate=transition), dyn.Poisson(), np.random.default_rng(0)
    fitted_prior, runs = dyn.JointPrior(rate=fitted or transition), []
    for seed in range(n_sims):
        truth, series = simulate(prior, model, TIMES, rng)
        (chain,) = warmed_chains(series, fitted_prior, model, 1, seed)
        draws = dict(chain.advance(N_DRAWS, THIN).variables)
        for values in (truth, draws):
            values["log_likelihood"] = (series.responses[:, 0] * np.log(values["rate"]) - values["rate"]).sum(axis=-1)
        runs.append((draws, truth))
    return ({name: np.stack([run[side][name] for run in runs]) for name in runs[0][0]} for side in (0, 1))


def check_paths(draws, truths):
    return cb.check_trajectories({"rate": draws}, {"rate": truths}, alpha=0.0005, rng=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", TRANSITIONS)
def test_every_transition_is_calibrated(name):
    draws, truths = calibrate(TRANSITIONS[name])
    paths, true_paths = draws.pop("rate"), truths.pop("rate")
    result = check_paths(paths, true_paths)
    assert result.steps_passed, result.findings
    assert result.paths_passed, result.findings
    constants = cb.sbc_from_draws(draws, truths, alpha=0.0005, rng=0)
    assert constants.passed, constants.findings
    assert not check_paths(np.random.default_rng(0).permuted(paths, axis=1), true_paths).paths_passed


@pytest.mark.slow
def test_a_wrong_transition_is_caught():
    draws, truths = calibrate(dyn.RandomWalk(sigma=0.4, bounds=BOUNDS), dyn.RandomWalk(sigma=0.3, bounds=BOUNDS), 100)
    assert not check_paths(draws["rate"], truths["rate"]).passed


def test_two_calls_give_the_draws_of_one():
    prior, model = dyn.JointPrior(rate=TRANSITIONS["Mixture"]), dyn.Poisson()
    series = simulate(prior, model, TIMES, np.random.default_rng(0))[1]
    whole, halves = (warmed_chains(series, prior, model, 1, seed=0)[0] for _ in range(2))
    parts = [halves.advance(5, 2).variables["rate"] for _ in range(2)]
    np.testing.assert_array_equal(whole.advance(10, 2).variables["rate"], np.concatenate(parts))
