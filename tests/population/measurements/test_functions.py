import numpy as np
import pytest
from scipy import stats

from calibrant.core.errors import InputError
from calibrant.population import Bins, Likelihoods

BINS = Bins([0, 0.2, 0.5, 1])
VALUES, ERRORS = np.array([0.1, 0.4123, 1.3]), np.array([0.1, 0.002, 0.15])
EXACT = Likelihoods.from_gaussian(VALUES, ERRORS, BINS)


@pytest.mark.parametrize(
    "build",
    [
        lambda: Likelihoods.from_function(lambda x: stats.norm.pdf(VALUES[:, None], x, ERRORS[:, None]), BINS),
        lambda: Likelihoods.from_function(stats.norm(VALUES[:, None], ERRORS[:, None]).logpdf, BINS, log=True),
        lambda: Likelihoods.from_function([stats.norm(*pair).pdf for pair in zip(VALUES, ERRORS, strict=True)], BINS),
        lambda: Likelihoods.from_distributions(stats.norm(VALUES, ERRORS), BINS),
        lambda: Likelihoods.from_distributions(stats.Normal(mu=VALUES, sigma=ERRORS), BINS),
        lambda: Likelihoods.from_distributions(list(map(stats.norm, VALUES, ERRORS)), BINS),
    ],
)
def test_every_form_of_a_gaussian_agrees_with_the_closed_form(build, cell_table):
    np.testing.assert_allclose(cell_table(build()), cell_table(EXACT), rtol=1e-5, atol=1e-6)


def test_a_distribution_keeps_its_upper_tail(cell_table):
    table = cell_table(Likelihoods.from_distributions(stats.norm(0, 0.05), BINS))
    np.testing.assert_allclose(table, cell_table(Likelihoods.from_gaussian([0], 0.05, BINS)), rtol=1e-9)


def test_a_likelihood_with_steps_is_integrated():
    data = Likelihoods.from_function(lambda x: (x > 0.123) & (x < 0.777), BINS)
    np.testing.assert_allclose(data.table, [[0.077 / 0.2, 1, 0.277 / 0.5]], atol=3e-3)


def test_a_distribution_on_a_grid_agrees_with_correlated_errors(cell_table):
    bins, covariance = Bins.grid(BINS, BINS), [[0.04, 0.02], [0.02, 0.03]]
    data = Likelihoods.from_distributions([stats.multivariate_normal([0.3, 0.6], covariance)], bins)
    expected = cell_table(Likelihoods.from_covariances([[0.3, 0.6]], covariance, bins))
    np.testing.assert_allclose(cell_table(data), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Likelihoods.from_function(lambda x: x[:, None] + VALUES[:2], BINS), r"\(object, point\)"),
        (lambda: Likelihoods.from_function(lambda x: x + VALUES, BINS), r"\(object, point\)"),
        (lambda: Likelihoods.from_function([np.exp, np.log], BINS), "negative likelihood inside the bins: row 1"),
        (lambda: Likelihoods.from_function([np.exp, np.zeros_like], BINS), "zero likelihood in every bin: row 1"),
        (lambda: Likelihoods.from_function(stats.norm(0.3, 1e-7).logpdf, BINS, log=True), "too narrow"),
        (lambda: Likelihoods.from_function(np.ones((2, 3)), BINS), "from_table"),
        (lambda: Likelihoods.from_distributions(stats.norm([0, 0], [1, -1]), BINS), "impossible parameters: row 1"),
        (lambda: Likelihoods.from_distributions(stats.norm(3, 0.1), BINS), "outside the bins"),
        (lambda: Likelihoods.from_distributions(stats.poisson(3), BINS), "continuous"),
        (lambda: Likelihoods.from_distributions(stats.norm, BINS), "parameters set"),
    ],
)
def test_bad_functions_are_named(build, words):
    with pytest.raises(InputError, match=words):
        build()
