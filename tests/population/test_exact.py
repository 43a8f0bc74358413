import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import calibrant as cb
from calibrant import population as pop

BINS = pop.Bins.linear(0, 1, 3)
TABLE = np.random.default_rng(0).random((12, 3)) ** 3
ON_TRUTH, ON_MEASUREMENT = np.array([1.0, 0.5, 0.2]), np.array([0.4, 1.0, 0.8])


@given(st.lists(st.tuples(st.floats(-3, 2), st.sampled_from([0, 0, 1, 30, 1e4, 1e8])), min_size=2, max_size=3))
def test_exact_measurements_give_a_dirichlet_however_sharp_or_sparse(pairs):
    exponents, counts = np.array(pairs).T
    n_bins, concentrations = len(pairs), 10**exponents
    table = np.vstack([np.eye(n_bins), np.ones(n_bins)])
    data = pop.Likelihoods.from_table(table, pop.Bins.linear(0, 1, n_bins), weights=[*counts, 1])
    exact, law = pop.exact_posterior(data, pop.Dirichlet(concentrations)), stats.dirichlet(concentrations + counts)
    assert exact.passed
    np.testing.assert_allclose((exact.mean - law.mean()) / exact.std, 0, atol=1e-4)
    np.testing.assert_allclose(exact.std, np.sqrt(law.var()), rtol=1e-4)


@pytest.mark.parametrize("pair", [[0, 1], [0, 2], [1, 2]])
def test_a_thin_ridge_is_followed(pair):
    """Only the sum of the pair is measured, so its split keeps the Beta(0.3, 0.3) of the prior."""
    row = np.isin(np.arange(3), pair).astype(float)
    data = pop.Likelihoods.from_table([row, 1 - row], BINS, weights=[6e6, 2e6])
    exact, total, split = (
        pop.exact_posterior(data, pop.Dirichlet(0.3)),
        stats.beta(6e6 + 0.6, 2e6 + 0.3),
        stats.beta(0.3, 0.3),
    )
    np.testing.assert_allclose(exact.mean[pair], total.mean() / 2, rtol=1e-6)
    np.testing.assert_allclose(
        exact.std[pair] ** 2, total.moment(2) * split.moment(2) - total.mean() ** 2 / 4, rtol=1e-5
    )
    np.testing.assert_allclose(exact.std[row == 0], total.std(), rtol=1e-5)


def stick_density(x):
    return stats.beta.pdf(x[:, 0], 2, 5) * stats.beta.pdf(x[:, 1] / (1 - x[:, 0]), 3, 2) / (1 - x[:, 0])


def walk_density(x):
    return stats.norm.pdf(np.diff(np.log(x)), 0, 0.8).prod(axis=1) / x.prod(axis=1)


def rate_density(x):
    """With the total integrated out. The last factor replaces the normalisation that fractions have."""
    exposure, shapes, rates = ON_TRUTH * ON_MEASUREMENT, np.array([2.0, 1.0, 3.0]), np.array([0.1, 0.3, 0.2])
    return (x ** (shapes - 1)).prod(axis=1) / (x @ (exposure + rates)) ** 18 * (x @ exposure) ** 12


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (pop.GeneralizedDirichlet([2, 3], [5, 2]), stick_density),
        (
            pop.DirichletTree([(2, [(3, 0), (1, 2)]), (4, 1)]),
            lambda x: x[:, 0] ** 2 * x[:, 1] ** 3 / (1 - x[:, 1]) ** 2,
        ),
        (pop.LogisticNormal(covariance=0.64 * np.minimum.outer([1, 2, 3], [1, 2, 3])), walk_density),
        (pop.GammaRates([2, 1, 3], [0.1, 0.3, 0.2]), rate_density),
    ],
    ids=["stick", "tree", "logistic", "rates"],
)
def test_priors_and_both_selections_match_plain_cubature(prior, density):
    def moments(square):
        u, v = square.T
        x = np.column_stack([u, (1 - u) * v, (1 - u) * (1 - v)])
        likelihood = (x @ (TABLE * ON_TRUTH).T / (x @ (ON_TRUTH * ON_MEASUREMENT))[:, None]).prod(axis=1)
        return (likelihood * density(x) * (1 - u))[:, None] * np.column_stack([np.ones(len(x)), x, x**2])

    sums = integrate.cubature(moments, [0, 0], [1, 1], rtol=1e-7).estimate
    mean, square = np.split(sums[1:] / sums[0], 2)
    selection = pop.Selection(on_truth=ON_TRUTH, on_measurement=ON_MEASUREMENT)
    exact = pop.exact_posterior(pop.Likelihoods.from_table(TABLE, BINS), prior, selection=selection)
    np.testing.assert_allclose(exact.mean, mean, rtol=1e-5)
    np.testing.assert_allclose(exact.std, np.sqrt(square - mean**2), rtol=1e-5)


def test_it_says_when_infer_would_use_slopes():
    values = np.random.default_rng(0).normal(0.5, 0.3, 2000)
    with pytest.warns(cb.CalibrantWarning, match="within='flat'"):
        exact = pop.exact_posterior(pop.Likelihoods.from_gaussian(values, 0.2, BINS))
    assert "slope" in repr(exact)
    assert not pop.exact_posterior(pop.Likelihoods.from_gaussian(values[:5], 0.2, BINS)).findings


def test_what_cannot_be_integrated_is_refused():
    data = pop.Likelihoods.from_table(TABLE, BINS)
    with pytest.raises(cb.InputError, match="two or three bins, not 4"):
        pop.exact_posterior(pop.Likelihoods.from_table(np.eye(4), pop.Bins.linear(0, 1, 4)))
    with pytest.raises(cb.InputError, match="no closed-form density"):
        pop.exact_posterior(data, pop.LogisticRandomWalk(order=1, scale=cb.HalfNormal(1.0)))
    with pytest.raises(cb.InputError, match="cannot take a background"):
        pop.exact_posterior(pop.Likelihoods.from_counts([1, 2, 3], np.eye(3), BINS, background=1.0))
    with pytest.raises(cb.InputError, match="at least 1e-06"):
        pop.exact_posterior(data, pop.Dirichlet(1e-9))
    with pytest.raises(cb.InputError, match="no bound"):
        pop.exact_posterior(data, selection=pop.Selection(on_measurement=[1, 1, 0]))
