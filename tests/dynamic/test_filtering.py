"""Filtered draws against exact posteriors of the data so far, within ``Z_LIMIT`` errors from the stated ESS."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import calibrant as cb
from calibrant import dynamic as dyn
from calibrant.dynamic.filtering import _resample, filtered
from tests.dynamic import oracles
from tests.dynamic.oracles import COUNTS, GAMMA, LEVELS, TIMES, Z_LIMIT


def so_far(data):
    return np.where(np.tri(len(data), dtype=bool), data, np.nan)


def worst_z(found, name, exact):
    draws = found.draws[name]
    return np.max(np.abs(draws.mean(axis=0) - exact) / draws.std(axis=0) / np.sqrt(1 / found.ess + 1 / len(draws)))


def test_hyperparameters_are_learnt_from_the_past_alone():
    sigma, sd = cb.HalfNormal(0.5), cb.HalfNormal(1)
    prior = dyn.JointPrior(mean=dyn.RandomWalk(sigma=sigma), sd=sd)
    found = filtered(LEVELS, prior, dyn.Normal(), times=TIMES, n_draws=4000, rng=0)
    _, means, _, sds = zip(*(oracles.local_level(data, TIMES, sigma, sd, 20) for data in so_far(LEVELS)), strict=True)
    assert max(worst_z(found, "mean", np.diag(means)), worst_z(found, "sd", sds)) < Z_LIMIT
    assert worst_z(found, "mean", means[-1]) > Z_LIMIT  # smoothing is not filtering


@pytest.mark.parametrize("sd", [0.4, 0.001])  # the second is too precise for particles, so fits take over
def test_a_gaussian_process(sd):
    prior = dyn.JointPrior(mean=dyn.GaussianProcess(dyn.SquaredExponential(length=2), mean=0.5), sd=sd)
    found = filtered(LEVELS, prior, dyn.Normal(), times=TIMES, rng=0)
    covariance = np.exp(-((TIMES[:, None] - TIMES) ** 2) / 8)
    means, covariances, _ = zip(*(oracles.condition(0.5, covariance, data, sd) for data in so_far(LEVELS)), strict=True)
    assert worst_z(found, "mean", np.diag(means)) < Z_LIMIT
    np.testing.assert_allclose(found.draws["mean"].std(axis=0) ** 2, np.einsum("ttt->t", covariances), rtol=0.4)


def test_jumps_and_a_change_point():
    p = cb.Beta(2, 8)
    jumps = [oracles.enumerate_jumps(COUNTS[:n], TIMES[:n], p, GAMMA)[1][-1] for n in range(1, 11)]
    change = np.diag([oracles.enumerate_change_point(data, GAMMA)[1] for data in so_far(COUNTS)])
    for law, exact in ((dyn.Jump(p=p, initial=GAMMA), jumps), (dyn.ChangePoint(initial=GAMMA), change)):
        found = filtered(COUNTS, dyn.JointPrior(rate=law), dyn.Poisson(), times=TIMES, n_draws=2000, rng=0)
        assert worst_z(found, "rate", exact) < Z_LIMIT


def test_a_shared_parameter_alone():
    found = filtered(COUNTS, dyn.JointPrior(rate=GAMMA), dyn.Poisson(), rng=0)
    assert worst_z(found, "rate", (1.5 + np.nancumsum(COUNTS)) / (0.4 + np.cumsum(~np.isnan(COUNTS)))) < Z_LIMIT


@given(st.lists(st.floats(0, 1), min_size=1, max_size=20).filter(lambda row: sum(row) > 1e-6), st.integers(1, 50))
def test_resampling_misses_no_share_by_a_whole_draw(weights, n_draws):
    chosen = _resample(np.array([weights]), n_draws, np.random.default_rng(0))[0]
    assert np.all(np.abs(np.bincount(chosen, minlength=len(weights)) - n_draws * np.divide(weights, sum(weights))) < 1)
