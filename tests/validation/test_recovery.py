"""Fixed populations are recovered with honest errors, and the known mistakes show their known biases."""

import numpy as np
import pytest
from scipy import stats

import calibrant as cb
from calibrant import population as pop
from tests.validation.surveys import Survey, dirichlet

pytestmark = pytest.mark.slow

SURVEY = Survey(n_objects=2000, errors=(0.1, 0.15))
SELECTED = Survey(n_objects=2000, errors=(0.1, 0.15), on_truth=(1.0, 0.7, 0.4, 0.2))
TRUTH = {"fractions": np.array([0.15, 0.4, 0.25, 0.2])}
INTERIM = np.array([0.5, 0.1, 0.1, 0.3])
N_CATALOGUES = 200


def z_scores(fit, truth=TRUTH["fractions"]):
    draws = fit.draws.pooled("fractions")
    return (draws.mean(axis=0) - truth) / draws.std(axis=0)


def posteriors(catalogue):
    masses = catalogue.table * INTERIM
    return masses / masses.sum(axis=1, keepdims=True)


def assert_honest(survey, fit):
    """Each bin's errors are standard normal in mean and variance. The false-alarm rate is 0.001."""
    rng = np.random.default_rng(0)
    scores = np.array([z_scores(fit(survey.observe(TRUTH, rng), rng)) for _ in range(N_CATALOGUES)])
    assert np.abs(scores.mean(axis=0)).max() < 4 / np.sqrt(N_CATALOGUES)
    low, high = stats.chi2(N_CATALOGUES).ppf([5e-5, 1 - 5e-5])
    assert all(low < squares < high for squares in (scores**2).sum(axis=0))


def test_posteriors_with_their_interim_prior_divided_out_recover_the_truth():
    def fit(catalogue, rng):
        return pop.infer(pop.Likelihoods.from_posteriors(posteriors(catalogue), SURVEY.bins, INTERIM), rng=rng)

    assert_honest(SURVEY, fit)


def test_posteriors_used_as_likelihoods_are_far_off():
    data = pop.Likelihoods.from_table(posteriors(SURVEY.observe(TRUTH, np.random.default_rng(0))), SURVEY.bins)
    assert np.abs(z_scores(pop.infer(data, rng=0))).max() > 8


def test_a_selection_on_the_truth_is_undone():
    assert_honest(SELECTED, SELECTED.infer)


def test_a_selection_that_is_ignored_is_far_off():
    assert np.abs(z_scores(SURVEY.infer(SELECTED.observe(TRUTH, np.random.default_rng(0)), 0))).max() > 8


def test_vb_is_less_than_half_as_wide_as_nuts_when_most_information_is_missing():
    survey = Survey(dirichlet(np.ones(6)), tuple(np.linspace(0, 1, 7)), n_objects=1000, errors=(0.3,))
    catalogue = survey.observe({"fractions": np.full(6, 1 / 6)}, np.random.default_rng(0))
    exact = survey.infer(catalogue, 0, engine="nuts").draws.pooled("fractions")
    with pytest.warns(cb.CalibrantWarning, match="approximate"):
        rough = survey.infer(catalogue, 0, engine="vb").draws.pooled("fractions")
    with_known_bins = exact.mean(axis=0) * (1 - exact.mean(axis=0)) / survey.n_objects
    assert np.min(1 - with_known_bins / exact.var(axis=0)) > 0.9  # each bin's share of missing information
    assert np.max(rough.std(axis=0) / exact.std(axis=0)) < 0.5
