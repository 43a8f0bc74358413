import numpy as np
import pytest

import calibrant as cb
from calibrant import dynamic as dyn
from calibrant.dynamic.forecasting import forecast_parameters
from tests.dynamic import oracles
from tests.dynamic.oracles import COUNTS, GAMMA, LEVELS, TIMES, Z_LIMIT

FUTURE = np.array([19.0, 20.5, 26.0])
ALL_TIMES = np.append(TIMES, FUTURE)
LAGS, POWERS = np.abs(ALL_TIMES[:, None] - ALL_TIMES), (ALL_TIMES[:, None] / 10) ** np.arange(3)


@pytest.mark.parametrize(
    ("transition", "covariance"),
    [
        (dyn.RandomWalk(sigma=0.3), oracles.walk_covariance(ALL_TIMES, 0.3, 1)),
        (dyn.OrnsteinUhlenbeck(sigma=0.5, theta=0.2), 0.25 / 0.4 * np.exp(-0.2 * LAGS)),
        (dyn.Polynomial([cb.Normal()] * 3, 10), POWERS @ POWERS.T),
        (dyn.GaussianProcess(dyn.SquaredExponential(length=4), mean=cb.Normal()), np.exp(-(LAGS**2) / 32) + 1),
    ],
)
def test_forecasts_are_joint_with_the_fit(transition, covariance):
    prior = dyn.JointPrior(mean=transition, sd=0.4)
    draws = oracles.posterior(LEVELS, prior, dyn.Normal(), TIMES).draws
    ahead = forecast_parameters(draws, prior, TIMES, FUTURE, rng=1)["mean"]
    exact = oracles.condition(0.0, covariance, np.append(LEVELS, [np.nan] * 3), 0.4)[:2]
    assert oracles.gaussian_z(np.concatenate([draws["mean"], ahead], axis=-1), *exact) < Z_LIMIT
    assert oracles.gaussian_z(np.concatenate([draws["mean"], ahead[::-1]], axis=-1), *exact) > Z_LIMIT


def test_a_bounded_path_goes_on_from_where_it_ended():
    prior = dyn.JointPrior(rate=dyn.ChangePoint(initial=GAMMA / 10, bounds=(0.5, 20)))
    draws = oracles.posterior(COUNTS, prior, dyn.Poisson(), TIMES, 25).draws
    ahead = forecast_parameters(draws, prior, TIMES, FUTURE)["rate"]
    np.testing.assert_allclose(ahead, np.repeat(draws["rate"][..., -1:], 3, axis=-1))


@pytest.mark.parametrize("future", [[18.0], [20, 19], [np.nan], [], [19.5]])
def test_bad_future_times_are_refused(future):
    prior, draws = dyn.JointPrior(mean=dyn.AutoRegression(sigma=1, phi=0.5)), cb.Draws({"mean": np.zeros((1, 2, 10))})
    with pytest.raises(cb.InputError, match="time"):
        forecast_parameters(draws, prior, TIMES, future)
