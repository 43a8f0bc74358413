import numpy as np
import pytest
from scipy import stats

import calibrant as cb
from calibrant.core.densities import constrain, unconstrain

PAIRS = [
    (cb.Normal(1, 2), stats.norm(1, 2)),
    (cb.StudentT(3, 1, 2), stats.t(3, 1, 2)),
    (cb.HalfNormal(0.2), stats.halfnorm(scale=0.2)),
    (cb.HalfCauchy(5), stats.halfcauchy(scale=5)),
    (cb.LogNormal(0.3, 0.7), stats.lognorm(0.7, scale=np.exp(0.3))),
    (cb.Gamma(0.5, 5), stats.gamma(0.5, scale=0.2)),
    (cb.Exponential(3), stats.expon(scale=1 / 3)),
    (cb.InverseGamma(3, 2), stats.invgamma(3, scale=2)),
    (cb.Uniform(-1, 3), stats.uniform(-1, 4)),
    (2 * cb.Beta(20, 1.1) - 1, stats.beta(20, 1.1, -1, 2)),
    (1 - cb.Beta(2, 5) / 2, stats.beta(5, 2, 0.5, 0.5)),
]
each_pair = pytest.mark.parametrize(("ours", "theirs"), PAIRS, ids=[repr(ours) for ours, _ in PAIRS])


@each_pair
def test_density_quantiles_and_support_match_scipy(ours, theirs):
    levels = np.linspace(0.01, 0.99, 9)
    points = np.append(theirs.ppf(levels), [-50.0, 50.0])
    np.testing.assert_allclose(ours.log_density(points), theirs.logpdf(points), rtol=1e-9)
    np.testing.assert_allclose(ours.quantile(levels), theirs.ppf(levels), rtol=1e-8, atol=1e-12)
    assert ours.support == theirs.support()


@each_pair
def test_draws_follow_the_distribution(ours, theirs):
    """False alarms: 1e-5 a case. Draws stretched by 10% must be caught."""
    draws = ours.sample(200_000, rng=0)
    assert stats.kstest(draws, theirs.cdf).pvalue > 1e-5
    assert stats.kstest(1.1 * draws, theirs.cdf).pvalue < 1e-5


@each_pair
def test_slopes_match_finite_differences(ours, theirs):
    value = theirs.ppf(0.3)
    free = unconstrain(ours.packed, value)
    below, at, above = (constrain(ours.packed, free + step) for step in (-1e-6, 0.0, 1e-6))
    assert at.value == pytest.approx(value)
    assert at.value_slope == pytest.approx((above.value - below.value) / 2e-6, rel=1e-6)
    assert at.log_density_slope == pytest.approx((above.log_density - below.log_density) / 2e-6, rel=1e-5)


def test_the_edge_of_the_support_has_its_limiting_density():
    assert cb.HalfNormal(2).log_density(0.0) == pytest.approx(stats.halfnorm(scale=2).logpdf(0.0))
    np.testing.assert_allclose(cb.Uniform(0, 4).log_density([0.0, 4.0]), -np.log(4))


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: cb.Normal(0, -1), "sd must be a positive"),
        (lambda: cb.Normal("a"), "mean must be a finite"),
        (lambda: cb.Uniform(2, 1), "must be below"),
        (lambda: 0 * cb.Normal(), "non-zero"),
    ],
)
def test_bad_parameters_are_named(build, words):
    with pytest.raises(cb.InputError, match=words):
        build()


@pytest.mark.filterwarnings("error")
def test_a_quantile_past_the_largest_float_is_infinite_without_a_warning():
    assert cb.InverseGamma(0.001, 0.001).quantile(0.9) == np.inf
