import numpy as np
import pytest
from scipy import stats

import calibrant as cb
from calibrant import population as pop

THREE = pop.Bins([0.0, 1.0, 3.0, 4.0])
WITH_A_DENSITY = [
    pop.Dirichlet(),
    pop.Dirichlet([2.0, 1.0, 3.0]),
    pop.GeneralizedDirichlet([2.0, 1.5], [3.0, 1.0]),
    pop.DirichletTree([(3.0, [(1.0, 2), (2.0, 0)]), (1.5, 1)]),
    pop.PolyaTree(1.5),
    pop.LogisticNormal([0.0, 0.5, -0.5], [[1.0, 0.5, 0.0], [0.5, 1.0, 0.2], [0.0, 0.2, 0.7]]),
    pop.LogisticRandomWalk(order=1, scale=0.7),
    pop.LogisticRandomWalk(order=2, scale=0.7),
    pop.LogisticGaussianProcess(1.0, 0.3, "matern32"),
]


def draws(prior, bins, size, name="fractions"):
    form, rng = prior.on(bins), np.random.default_rng(0)
    return np.array([form.sample(rng)[name] for _ in range(size)])


@pytest.mark.parametrize("prior", WITH_A_DENSITY, ids=repr)
def test_draws_follow_the_density(prior):
    """Means of bounded functions, by quadrature. False alarms: 4e-5 a case. Squared draws must be caught."""
    axis = np.linspace(-30, 30, 301)
    logits = np.stack([*np.meshgrid(axis, axis), np.zeros((301, 301))], axis=-1).reshape(-1, 3)
    points = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    masses = np.exp(prior.on(THREE).log_density(points)) * points.prod(axis=1) * 0.2**2
    assert masses.sum() == pytest.approx(1, abs=1e-3)

    def worst_error(fractions):
        features = np.hstack([fractions, fractions**2])
        return np.max(np.abs(features.mean(0) - masses @ np.hstack([points, points**2])) / stats.sem(features))

    sample = draws(prior, THREE, 2000)
    assert worst_error(sample) < 4.5 < worst_error(sample**2 / (sample**2).sum(axis=1, keepdims=True))


def test_densities_match_scipy():
    point = np.array([0.2, 0.5, 0.3])
    assert pop.Dirichlet().on(THREE).log_density(point) == pytest.approx(
        stats.dirichlet.logpdf(point, [0.75, 1.5, 0.75])
    )
    sticks = stats.beta.logpdf([0.2, 0.5 / 0.8], [2, 1.5], [3, 1]).sum() - np.log(0.8)
    assert pop.GeneralizedDirichlet([2, 1.5], [3, 1]).on(THREE).log_density(point) == pytest.approx(sticks)
    gammas = stats.gamma.logpdf(point, 2, scale=[1, 2, 4]).sum()
    assert pop.GammaRates(2, [1, 0.5, 0.25]).on(THREE).log_density(point) == pytest.approx(gammas)


def test_rates_follow_their_gammas():
    """False alarms: 1e-5. Rates 30% too large must be caught."""
    rates = draws(pop.GammaRates([0.3, 2, 5], 0.5), THREE, 2000, "rates")
    levels = [stats.gamma.cdf(rates * factor, [0.3, 2, 5], scale=2).ravel() for factor in (1, 1.3)]
    assert stats.kstest(levels[0], "uniform").pvalue > 1e-5 > stats.kstest(levels[1], "uniform").pvalue


@pytest.mark.parametrize("order", [1, 2])
def test_a_random_walks_scale_is_the_sd_of_its_differences(order):
    basis = pop.LogisticRandomWalk(order, 0.4).on(pop.Bins.linear(0, 1, 9)).fixed_basis
    differences = np.diff(basis, order, axis=0)
    np.testing.assert_allclose(differences @ differences.T, 0.16 * np.eye(9 - order), atol=1e-12)
    if order == 2:
        assert np.sqrt(np.mean(basis[:, 0] ** 2)) == pytest.approx(3)


@pytest.mark.parametrize("shape", [(12,), (6, 5)])
@pytest.mark.parametrize("kernel", ["squared-exponential", "matern52"])
def test_a_gaussian_process_has_its_kernels_covariance(shape, kernel):
    bins = pop.Bins.grid(*(pop.Bins.linear(0, 1, size) for size in shape))
    centres = bins.centres.reshape(bins.n_bins, -1)
    distance = np.linalg.norm(centres[:, None] - centres, axis=-1) / 0.25
    root = np.sqrt(5) * distance
    expected = 4 * (np.exp(-(distance**2) / 2) if kernel[0] == "s" else (1 + root + root**2 / 3) * np.exp(-root))
    fixed = pop.LogisticGaussianProcess(2.0, 0.25, kernel).on(bins).fixed_basis
    np.testing.assert_allclose(fixed @ fixed.T, expected, atol=0.07)
    form = pop.LogisticGaussianProcess(kernel=kernel).on(bins)
    np.testing.assert_allclose(form.basis * form.scales(form.free_coordinates([2.0, *[0.25] * len(shape)])), fixed)


def test_tiny_concentrations_still_sum_to_one():
    np.testing.assert_allclose(draws(pop.Dirichlet(1e-4), THREE, 50).sum(axis=1), 1)


def test_a_long_cascade_needs_no_recursion():
    assert pop.GeneralizedDirichlet(1, 50).sample(pop.Bins.linear(0, 1, 3000), rng=0)["fractions"].shape == (3000,)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: pop.Dirichlet(0), "positive and finite"),
        (lambda: pop.Dirichlet([1, 2]).on(THREE), "or 3 for these bins"),
        (lambda: pop.DirichletTree([(1, 0), (1, 0), (1, 1)]).on(THREE), "misses or repeats"),
        (lambda: pop.DirichletTree([0, 1, 2]), "pairs"),
        (lambda: pop.LogisticRandomWalk(order=3), "1 or 2"),
        (lambda: pop.LogisticRandomWalk(scale=cb.Normal()), "cannot be negative"),
        (lambda: pop.LogisticRandomWalk().on(pop.Bins.categories(3)), "no neighbours"),
        (lambda: pop.LogisticNormal(covariance=[[1, 2, 0], [2, 1, 0], [0, 0, 1]]).on(THREE), "semi-definite"),
        (lambda: pop.LogisticRandomWalk().on(THREE).log_density(np.ones(3) / 3), "infers its scale"),
    ],
)
def test_bad_priors_are_named(build, words):
    with pytest.raises(cb.InputError, match=words):
        build()
