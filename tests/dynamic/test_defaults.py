import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import calibrant as cb
from calibrant import dynamic as dyn
from calibrant.dynamic.defaults import TRANSITIONS

NOISE = np.random.default_rng(0).normal(size=40)
DATA = [
    (dyn.Poisson(), np.zeros(40)),
    (dyn.NegativeBinomial(), {"count": np.arange(40), "exposure": np.arange(40) * 1e6}),
    (dyn.Bernoulli(), np.ones(40)),
    (dyn.Binomial(), {"successes": np.arange(40), "trials": 1000}),
    (dyn.Normal(), NOISE),
    (dyn.StudentT(), np.round(NOISE / 2)),
    (dyn.StochasticVolatility(), NOISE / 100),
    (dyn.DriftDiffusion(), {"rt": 0.5 + NOISE**2, "choice": NOISE > 0}),
]


@pytest.mark.parametrize("transition", TRANSITIONS)
@pytest.mark.parametrize(("model", "data"), DATA)
def test_every_default_prior_suits_its_model(model, data, transition):
    prior = dyn.default_prior(data, model, transition)
    prior.check_model(model)
    assert list(prior.varying) == ([] if transition == "constant" else [model.parameters[0]])


@pytest.mark.parametrize("transition", TRANSITIONS[:-1])
@given(st.integers(-9, 9), st.integers(-1, 6))
def test_the_prior_does_not_depend_on_units(transition, value_power, time_power):
    def wandering(unit, tick):
        series = dyn.Normal().read((1e5 + NOISE) * unit, times=np.arange(40) * tick)
        prior = dyn.default_prior(series, dyn.Normal(), transition)
        paths = prior.sample(300, times=series.times, rng=0).local_params["mean"] / unit - 1e5
        return np.abs(paths).mean(), np.abs(np.diff(paths)).mean()

    np.testing.assert_allclose(wandering(10.0**value_power, 10.0**time_power), wandering(1, 1), rtol=0.3)


def test_a_share_that_sweeps_from_nothing_to_everything_lies_inside_its_prior():
    log_odds = np.linspace(-8, 8, 80)
    data = {"successes": np.round(500 / (1 + np.exp(-log_odds))), "trials": 500}
    walk = dyn.default_prior(data, dyn.Binomial()).varying["probability"]
    assert walk.initial.quantile(0.025) < log_odds[0]
    assert walk.sigma.quantile(0.975) > np.diff(log_odds).max()


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (dyn.Normal(), [2, 2, 2], {}, "no spread"),
        (dyn.Normal(), [2, np.nan], {}, "at least 2"),
        (dyn.Normal(), NOISE, {"vary": ["means"]}, "Did you mean 'mean'"),
        (dyn.Normal(), dyn.Normal().read(NOISE, np.arange(40) / 1000), {"transition": "jump"}, "smaller unit"),
        (dyn.StochasticVolatility(), 100 + NOISE, {}, "log prices"),
        (dyn.RacingDiffusion(), [[0.5, 1]], {}, "Write a JointPrior"),
    ],
)
def test_data_without_a_sensible_default_are_refused(model, data, options, message):
    with pytest.raises(cb.InputError, match=message):
        dyn.default_prior(data, model, **options)
