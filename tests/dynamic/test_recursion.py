"""The recursion's covariance against each kernel's formula."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import calibrant as cb
from calibrant import dynamic as dyn
from calibrant.dynamic.recursion import form_of


class UnitNoise:
    """Gives particle i a noise of 1 at step i and 0 elsewhere, so that paths are columns of the Cholesky factor."""

    def __init__(self, step):
        self.step = step

    def standard_normal(self, shape):
        return np.eye(shape[1])[None, self.step].copy()


def covariance(kernel, times):
    state, advance = dyn.GaussianProcess(kernel).stepper({}, times, np.empty((1, 0)))
    state, root = np.repeat(state, len(times), axis=1), np.empty((len(times), len(times)))
    for step in range(len(times)):
        state, root[step : step + 1] = advance(state, step, UnitNoise(step))
    return root @ root.T


@given(st.lists(st.sampled_from([0.01, 1, 1, 2.5, 40]), min_size=1, max_size=30), st.floats(0.3, 300))
def test_kernels_match_their_formulas(gaps, length):
    times = 7 + np.cumsum(gaps)
    lag, elapsed = np.abs(times[:, None] - times), times - times[0]
    three, five = 3**0.5 * lag / length, 5**0.5 * lag / length
    rough, smooth = (1 + three) * np.exp(-three), (1 + five + five**2 / 3) * np.exp(-five)
    line, bell = np.outer(elapsed - 2, elapsed - 2) / 1e6, np.exp(-((lag / length) ** 2) / 2)
    wave = np.exp(-2 * np.sin(np.pi * lag / 6) ** 2 / 0.7**2)
    linear, periodic = dyn.Linear(scale=1e-3, offset=2), dyn.Periodic(period=6, length=0.7)
    for kernel, exact, tolerance in [
        (dyn.Matern(length=length, nu=0.5, scale=2), 4 * np.exp(-lag / length), 1e-7),
        (dyn.Matern(length=length), rough, 1e-7),
        (dyn.Matern(length=length, nu=2.5) + linear, smooth + line, 1e-7),
        (dyn.SquaredExponential(length=length), bell, 1.1e-5),
        (periodic, wave, 1.1e-5),
        ((dyn.Matern(length=length) + linear) * periodic, (rough + line) * wave, 3e-5),
    ]:
        np.testing.assert_allclose(covariance(kernel, times), exact, atol=tolerance, rtol=0)


@pytest.mark.parametrize("length", [3, 300, 1e5])
def test_a_long_smooth_series_stays_stable(length):
    prior = dyn.JointPrior(x=dyn.GaussianProcess(dyn.SquaredExponential(length=length)))
    assert np.abs(prior.sample(2, 5000, rng=0).local_params["x"]).max() < 6


def test_kernels_that_are_too_large_are_refused():
    with pytest.raises(cb.InputError, match="harmonics"):
        form_of(dyn.Periodic(period=1, length=cb.HalfNormal(1)))
    with pytest.raises(cb.InputError, match="past the limit"):
        form_of(dyn.Periodic(period=1, length=0.5) * dyn.Periodic(period=2, length=0.5))
