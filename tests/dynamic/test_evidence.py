"""The evidence against exact values, within ``Z_LIMIT`` of its own stated errors."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import calibrant as cb
from calibrant import dynamic as dyn
from calibrant.dynamic import evidence as module
from calibrant.dynamic.evidence import evidence
from tests.dynamic import oracles
from tests.dynamic.oracles import COUNTS, GAMMA, LEVELS, TIMES, Z_LIMIT

SIGMA, SD, CHANCE = cb.HalfNormal(0.5), cb.HalfNormal(1), cb.Beta(2, 8)
LEVEL = dyn.JointPrior(mean=dyn.RandomWalk(sigma=SIGMA), sd=SD)
JUMPS = dyn.JointPrior(rate=dyn.Jump(p=CHANCE, initial=GAMMA))


def assert_agrees(found, exact):
    assert 0 < found.error <= 0.02
    assert abs(found.log - exact) < Z_LIMIT * found.error


def test_a_gaussian_model_without_hyperparameters_is_exact():
    found = evidence(LEVELS, dyn.JointPrior(mean=dyn.RandomWalk(sigma=0.3), sd=0.4), dyn.Normal(), times=TIMES, rng=0)
    exact = oracles.condition(0.0, oracles.walk_covariance(TIMES, 0.3, 1), LEVELS, 0.4)[2]
    assert found.log == pytest.approx(exact, abs=1e-6)
    assert found.log10 == pytest.approx(exact / np.log(10), abs=1e-6)


def test_hyperparameters_are_integrated_out():
    assert_agrees(
        evidence(LEVELS, LEVEL, dyn.Normal(), times=TIMES, rng=0), oracles.local_level(LEVELS, TIMES, SIGMA, SD)[0]
    )


def test_jumps():
    found = evidence(COUNTS, JUMPS, dyn.Poisson(), times=TIMES, rng=0)
    assert_agrees(found, oracles.enumerate_jumps(COUNTS, TIMES, CHANCE, GAMMA)[0])
    assert abs(found.log - oracles.enumerate_jumps(COUNTS, TIMES, cb.Beta(1, 8), GAMMA)[0]) > Z_LIMIT * found.error


def test_a_change_point():
    found = evidence(COUNTS, dyn.JointPrior(rate=dyn.ChangePoint(initial=GAMMA)), dyn.Poisson(), rng=0)
    assert_agrees(found, oracles.enumerate_change_point(COUNTS, GAMMA)[0])


@pytest.mark.slow
def test_a_mixture():
    mixture = dyn.Mixture([dyn.RandomWalk(sigma=0.3), dyn.Jump(p=0.4)], concentration=(2, 1))
    found = evidence(LEVELS[:7], dyn.JointPrior(mean=mixture, sd=0.3), dyn.Normal(), rng=0)
    assert_agrees(found, oracles.enumerate_mixture(LEVELS[:7], 0.3, 0.3, 0.4, (2, 1))[0])


@pytest.mark.slow
def test_a_levy_flight():
    data = np.array([0.1, -0.3, 0.2, 2.5, 2.2, 1.4, 2.4])
    found = evidence(data, dyn.JointPrior(mean=dyn.LevyFlight(sigma=0.2, alpha=1.3), sd=0.4), dyn.Normal(), rng=0)
    assert_agrees(found, oracles.stable_grid(data, 0.4, 1.3, 0.2)[0])


@pytest.mark.slow
def test_coal_disasters(shared_data):
    counts = pd.read_csv(shared_data / "coal" / "annual_counts.csv")["disasters"]
    reference = json.loads((shared_data / "coal" / "reference.json").read_text())
    walk = dyn.RandomWalk(sigma=cb.HalfNormal(0.2), initial=cb.Normal(-0.5, 1), bounds=(0, 8))
    found = evidence(counts, dyn.JointPrior(rate=walk), dyn.Poisson(), error=0.004, rng=0)
    assert found.log10 == pytest.approx(reference["bounded_walk"]["log10_evidence"], abs=0.01)
    # The references on a grid are themselves good to about 0.01 for each draw from the prior.
    jeffreys = 6 * cb.Beta(0.5, 1)
    for name, law, allowed in (("static", jeffreys, 0.02), ("change_point", dyn.ChangePoint(initial=jeffreys), 0.03)):
        found = evidence(counts, dyn.JointPrior(rate=law), dyn.Poisson(), error=0.03, rng=0)
        assert abs(found.log10 - reference["grid_models"][name]["log10_evidence"]) < allowed + 3 * found.log10_error


@pytest.mark.slow
@pytest.mark.parametrize("jumps", [False, True])
def test_the_stated_error_is_the_real_one(jumps):
    """Over 60 runs the squared z-scores add up to a chi-square. The false-alarm rate is 0.002."""
    if jumps:
        problem, exact = (COUNTS, JUMPS, dyn.Poisson()), oracles.enumerate_jumps(COUNTS, TIMES, CHANCE, GAMMA)[0]
    else:
        problem, exact = (LEVELS, LEVEL, dyn.Normal()), oracles.local_level(LEVELS, TIMES, SIGMA, SD)[0]
    runs = [evidence(*problem, times=TIMES, error=0.04, rng=seed) for seed in range(60)]
    total = sum(((run.log - exact) / run.error) ** 2 for run in runs)
    low, high = stats.chi2.ppf([0.001, 0.999], len(runs))
    assert low < total < high
    assert total * 4 > high  # an error stated at half its size would show


def test_too_few_effective_draws_give_no_error(monkeypatch):
    monkeypatch.setattr(module, "_weigh", lambda *_: -np.arange(200.0))
    with pytest.warns(cb.CalibrantWarning, match="effective draws"):
        assert evidence(LEVELS, LEVEL, dyn.Normal(), rng=0).error == np.inf


@pytest.mark.parametrize("error", [0, -1, "small", cb.HalfNormal(1)])
def test_a_bad_error_is_refused(error):
    with pytest.raises(cb.InputError, match="error must be"):
        evidence(LEVELS, LEVEL, dyn.Normal(), error=error)
