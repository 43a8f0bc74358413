"""Prior draws against closed forms, within ``Z_LIMIT`` standard errors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import calibrant as cb
from calibrant import dynamic as dyn
from tests.dynamic.oracles import TIMES, Z_LIMIT, gaussian_z, walk_covariance, worst_z

LAGS, GAPS = np.abs(TIMES[:, None] - TIMES), np.diff(TIMES)


def paths(transition):
    return dyn.JointPrior(x=transition).sample(10000, times=TIMES, rng=0).local_params["x"].reshape(4, -1, len(TIMES))


@pytest.mark.parametrize(
    ("transition", "mean", "covariance"),
    [
        (dyn.RandomWalk(sigma=0.3, delta=0.1, initial=2), 2 + 0.1 * TIMES, walk_covariance(TIMES, 0.3, 0)),
        (dyn.RandomWalk(sigma=cb.HalfNormal(0.3)), 0.0, walk_covariance(TIMES, 0.3, 1)),
        (dyn.AutoRegression(sigma=0.5, phi=-0.6, mean=0.4), 0.4, 0.25 / 0.64 * (-0.6) ** LAGS),
        (dyn.OrnsteinUhlenbeck(sigma=0.5, theta=0.2, mu=1), 1.0, 0.25 / 0.4 * np.exp(-0.2 * LAGS)),
        (dyn.Jump(p=0.2), 0.0, 0.8**LAGS),
        (dyn.ChangePoint(), 0.0, 1 - np.abs(np.arange(10)[:, None] - np.arange(10)) / 9),
        (dyn.Polynomial([1, cb.Normal(2, 3)], time_scale=6), 1 + TIMES / 3, np.outer(TIMES, TIMES) / 4),
        (dyn.GaussianProcess(dyn.Matern(length=3, nu=0.5, scale=2), mean=1), 1.0, 4 * np.exp(-LAGS / 3)),
        (
            dyn.Mixture([dyn.RandomWalk(sigma=0.1), dyn.RandomWalk(sigma=1)], weights=[0.75, 0.25]),
            0.0,
            walk_covariance(TIMES, (0.0075 + 0.25) ** 0.5, 1),
        ),
    ],
)
def test_means_and_covariances_over_irregular_times(transition, mean, covariance):
    drawn = paths(transition)
    assert gaussian_z(drawn, mean, covariance) < Z_LIMIT
    assert gaussian_z(drawn, mean, 1.15 * covariance) > Z_LIMIT


@pytest.mark.parametrize("alpha", [0.5, 1, 1.5, 2])
def test_stable_steps_have_their_characteristic_function(alpha):
    steps = np.diff(paths(dyn.LevyFlight(sigma=0.4, alpha=alpha, delta=0.2))) - 0.2 * GAPS
    assert worst_z(np.cos(1.5 * steps), np.exp(-GAPS * 0.6**alpha)) < Z_LIMIT


@given(st.sampled_from([(0, None), (None, -2), (-1, 3), (0, np.inf)]), st.floats(-1e4, 1e4))
def test_links_stay_inside_their_bounds_and_can_be_undone(bounds, state):
    transition = dyn.RandomWalk(bounds=bounds)
    low, high = transition.limits
    assert low < transition.link(np.array(state)) < high
    assert transition.unlink(transition.link(np.array(state / 1e3))) == pytest.approx(state / 1e3, abs=1e-9)


def test_the_links_are_the_documented_ones():
    values = [dyn.RandomWalk(bounds=ends).link(np.log(3)) for ends in (None, (1, None), (None, 1), (1, 5))]
    np.testing.assert_allclose(values, [np.log(3), 4, 2 / 3, 4])


def test_draws_come_ready_for_the_prior_plots():
    mixture = dyn.Mixture([dyn.RandomWalk(), dyn.RandomWalk(sigma=1), dyn.Jump()], bounds=(0, 2))
    process = dyn.GaussianProcess(dyn.Matern(length=cb.Gamma(2)) + dyn.Linear(scale=cb.HalfNormal(1)))
    drawn = dyn.JointPrior({"v 1": process}, v=mixture, t=cb.Normal(), fixed=3).sample(5, 7, rng=0)
    assert {name: values.shape for name, values in drawn.local_params.items()} == {"v 1": (5, 7), "v": (5, 7)}
    assert list(drawn.shared_params) == ["t"]
    assert drawn.mixture_names == {"v": ["random_walk_1", "random_walk_2", "jump"]}
    assert drawn.param_bounds == {"v": (0, 2)}
    assert drawn.hyper_param_groups == {
        "v 1": ["v 1_matern_length", "v 1_linear_scale"],
        "v": ["v_random_walk_1_sigma", "v_jump_p", "v_mixture_weights"],
    }
    assert drawn.hyper_params["v_mixture_weights"].shape == (5, 3)
    assert cb.diagnostics.plot_joint_prior(**vars(drawn)).axes


WALKS = [dyn.RandomWalk(), dyn.RandomWalk()]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: dyn.RandomWalk(sigma=cb.Normal()), r"sigma must stay in \(0, inf\)"),
        (lambda: dyn.RandomWalk(sigma=np.nan), "sigma must be in"),
        (lambda: dyn.RandomWalk(sigma="0.1"), "a number or a distribution"),
        (lambda: dyn.RandomWalk(initial="stationary"), "a number or a distribution"),
        (lambda: dyn.RandomWalk(bounds=(1, 0)), "low below high"),
        (lambda: dyn.RandomWalk(bounds=0), "low below high"),
        (lambda: dyn.AutoRegression(phi=1), r"phi must be in \(-1, 1\)"),
        (lambda: dyn.LevyFlight(alpha=2.5), "alpha must be in"),
        (lambda: dyn.Jump(initial=0), "must be a distribution"),
        (lambda: dyn.Mixture(WALKS[:1]), "2 to 8"),
        (lambda: dyn.Mixture([dyn.RandomWalk(), dyn.ChangePoint()]), "cannot hold"),
        (lambda: dyn.Mixture([dyn.RandomWalk(bounds=(0, 1)), dyn.Jump()]), "bounds to the Mixture"),
        (lambda: dyn.Mixture(WALKS, weights=[0.5, 0.6]), "add up to 1"),
        (lambda: dyn.Mixture(WALKS, concentration=[1, 1, 1]), "for each component"),
        (lambda: dyn.Mixture(WALKS, names=["a", "a"]), "a name of its own"),
        (lambda: dyn.Polynomial([]), "coefficients"),
        (lambda: dyn.Matern(length=1, nu=2), "nu is"),
        (lambda: dyn.Matern(length=1) * 2, "set its scale"),
        (lambda: dyn.GaussianProcess("matern"), "takes a kernel"),
        (dyn.JointPrior, "by name"),
        (lambda: dyn.JointPrior(a=dyn.RandomWalk), "a number or a distribution"),
        (lambda: dyn.JointPrior(a=dyn.RandomWalk(), a_sigma=1), "Rename"),
        (lambda: dyn.JointPrior(a=dyn.ChangePoint()).sample(1, 1), "at least 2 steps"),
        (lambda: dyn.JointPrior(a=dyn.Jump()).sample(1, times=[1, 1]), "above the one before"),
        (lambda: dyn.JointPrior(a=dyn.Jump()).sample(10**6, 10**6), "past the limit"),
    ],
)
def test_bad_priors_name_the_cause(build, message):
    with pytest.raises(cb.InputError, match=message):
        build()
