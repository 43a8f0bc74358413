import numpy as np
import pytest
from scipy import stats

import calibrant as cb
from benchmarks.catalogues import catalogue
from calibrant import population as pop


@pytest.fixture(scope="module")
def fit():
    return pop.infer(catalogue(2000, 5, np.random.default_rng(0)), rng=0)


def fine_density(fit, points):
    """One draw's density, from the model's definition."""
    tilts = np.exp(np.outer(fit.draws["slopes"][0, 0], [-3 / 8, -1 / 8, 1 / 8, 3 / 8]))
    return (
        20
        * (fit.draws["fractions"][0, 0, :, None] * tilts / tilts.sum(1, keepdims=True)).ravel()[
            (20 * points).astype(int)
        ]
    )


def test_means_quantiles_and_new_bins_follow_the_fitted_shape(fit):
    points = (np.arange(200_000) + 0.5) / 200_000
    masses = fine_density(fit, points) / 200_000
    assert fit.expectation(np.sin)[0, 0] == pytest.approx(masses @ np.sin(points))
    assert fit.quantile(0.3)[0, 0] == pytest.approx(np.interp(0.3, masses.cumsum(), points), abs=1e-5)
    edges = [0.07, 0.33, 0.9]
    np.testing.assert_allclose(fit.rebin(pop.Bins(edges))[0, 0], np.histogram(points, edges, weights=masses)[0])
    np.testing.assert_allclose(fit.rebin(fit.bins), fit.draws["fractions"])


@pytest.mark.parametrize(
    "function", [lambda x: x - 0.43, lambda x: -np.exp(x), lambda x: np.sin(9 * x), lambda x: 0 * x]
)
def test_a_function_may_be_negative(fit, function):
    points = (np.arange(200_000) + 0.5) / 200_000
    assert fit.expectation(function)[0, 0] == pytest.approx(np.mean(fine_density(fit, points) * function(points)))


def test_any_functional_and_the_histogram(fit):
    fractions = fit.draws["fractions"]
    np.testing.assert_allclose(fit.functional(lambda f: f[:2] / f[4]), fractions[..., :2] / fractions[..., 4:])
    np.testing.assert_allclose(fit.expectation([0, 1, 1, 0, 0]), fractions[..., 1:3].sum(-1))
    np.testing.assert_allclose(fit.histogram()["density"], fit.densities.mean(axis=(0, 1)))
    assert fit.to_datatree()["posterior"]["slopes"].sel(bin="0.2 to 0.4").shape == (4, 1000)


def test_a_grid_has_quantiles_along_each_axis():
    rng, bins = np.random.default_rng(0), pop.Bins.grid(pop.Bins.linear(0, 1, 2), pop.Bins.linear(0, 10, 3))
    fit = pop.infer(
        pop.Likelihoods.from_gaussian(rng.random((500, 2)) * [1, 10], [0.1, 1], bins), within="slopes", rng=0
    )
    median = fit.quantile(0.5, axis=1)[0, 0]
    assert fit.rebin(pop.Bins.grid(pop.Bins([0, 1]), pop.Bins([0, median])))[0, 0, 0] == pytest.approx(0.5)


def test_categories_are_grouped_by_label():
    fit = pop.infer(pop.Likelihoods.from_table(np.eye(3), pop.Bins.categories(["cat", "dog", "car"]), [5, 3, 9]), rng=0)
    np.testing.assert_allclose(fit.rebin({"pets": ["cat", "dog"]})[..., 0], 1 - fit.draws["fractions"][..., 2])
    with pytest.raises(cb.InputError, match="Did you mean 'dog'"):
        fit.rebin({"pets": ["dogs"]})


def test_exact_counts_give_each_rate_its_gamma():
    """With Dirichlet(a) and the prior 1 / total, rates are Gamma(n) as a goes to 0. False alarms: 2e-5."""
    data, chances = pop.Likelihoods.from_table(np.eye(2), pop.Bins.linear(0, 1, 2), [30, 10]), np.array([0.5, 0.1])
    rates = pop.infer(data, pop.Dirichlet(1e-3), selection=pop.Selection(on_truth=chances), rng=0).rates()[:, ::10]
    levels = [stats.gamma.cdf(rates * factor, [30, 10], scale=1 / chances).reshape(-1, 2) for factor in (1, 1.2)]
    assert stats.kstest(levels[0], "uniform").pvalue.min() > 1e-5 > stats.kstest(levels[1], "uniform").pvalue.max()
