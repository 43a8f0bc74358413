from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from calibrant import InputError
from calibrant.diagnostics.uniformity import SHARES, combined_pvalues, ecdf_band, score_law, uniformity_pvalues


def every_outcome(n_sims, n_draws):
    return np.array(list(product(range(n_draws + 1), repeat=n_sims))).T


def cumulative(ranks, n_draws):
    return (ranks[None] <= np.arange(n_draws + 1)[:, None, None]).sum(axis=1)


@pytest.mark.parametrize(("n_sims", "n_draws"), [(1, 5), (4, 6), (6, 3), (7, 2), (10, 1)])
def test_ecdf_pvalue_equals_enumeration(n_sims, n_draws):
    ranks = every_outcome(n_sims, n_draws)
    counts = cumulative(ranks, n_draws)[:-1]
    law = stats.binom(n_sims, np.arange(1, n_draws + 1)[:, None] / (n_draws + 1))
    smallest = np.minimum(1, 2 * np.minimum(law.cdf(counts), law.sf(counts - 1))).min(axis=0)
    expected = np.searchsorted(np.sort(smallest), smallest * (1 + 1e-9), side="right") / len(smallest)
    np.testing.assert_allclose(uniformity_pvalues(ranks, n_draws)["ecdf"], expected, rtol=1e-10)


@pytest.mark.parametrize("test", ["shift", "width"])
def test_score_pvalues_equal_enumeration(test):
    ranks = every_outcome(5, 6)
    sums = score_law(test, 5, 6).scores[ranks].sum(axis=0)
    tails = np.minimum(stats.rankdata(sums, "max"), stats.rankdata(-sums, "max")) / len(sums)
    np.testing.assert_allclose(uniformity_pvalues(ranks, 6)[test], np.minimum(1, 2 * tails), atol=1e-11)


def test_chisquare_equals_scipy_with_uneven_bins():
    ranks = np.random.default_rng(0).integers(101, size=400)
    observed = np.histogram(ranks, [*range(0, 100, 5), 101])[0]
    expected = stats.chisquare(observed, 400 * np.array([5] * 19 + [6]) / 101).pvalue
    assert uniformity_pvalues(ranks, 100)["chisquare"] == pytest.approx(expected)


@given(st.integers(1, 400), st.integers(1, 120), st.sampled_from([0.3, 0.05, 0.001]))
def test_ranks_leave_the_band_exactly_when_the_test_rejects(n_sims, n_draws, alpha):
    rng = np.random.default_rng(n_sims)
    ranks = (rng.random((n_sims, 40)) ** np.linspace(1, 1.6, 40) * (n_draws + 1)).astype(int)
    least, most = ecdf_band(n_sims, n_draws, alpha)
    counts = cumulative(ranks, n_draws)
    outside = ((counts < least[:, None]) | (counts > most[:, None])).any(axis=0)
    np.testing.assert_array_equal(outside, uniformity_pvalues(ranks, n_draws)["ecdf"] <= alpha)


@pytest.mark.parametrize(("n_sims", "n_draws"), [(12, 99), (300, 99), pytest.param(2000, 9, marks=pytest.mark.slow)])
def test_false_alarms_stay_within_alpha(n_sims, n_draws):
    """Over 10,000 null runs. One of the 15 bounds is passed by chance once in 1,000."""
    pvalues = uniformity_pvalues(np.random.default_rng(1).integers(n_draws + 1, size=(n_sims, 10_000)), n_draws)
    for column in [*pvalues.values(), combined_pvalues(pvalues)]:
        assert (column <= 0.05).sum() <= stats.binom.ppf(1 - 0.001 / 15, 10_000, 0.05)


def test_a_posterior_18_percent_too_narrow_is_caught_with_300_simulations():
    rng = np.random.default_rng(2)
    ranks = rng.binomial(99, stats.norm.cdf(rng.normal(size=(300, 1000)) / 0.82))
    assert (combined_pvalues(uniformity_pvalues(ranks, 99)) <= 0.001).mean() >= 0.8


def test_gross_faults_get_tiny_pvalues_that_are_not_understated():
    pvalues = uniformity_pvalues(np.zeros(30, int), 99)
    assert all(0.01**30 <= pvalues[test] < 1e-13 for test in SHARES)


def test_missing_ranks_are_left_out():
    ranks = np.random.default_rng(3).integers(20, size=(50, 3))
    ranks[:10, 1] = ranks[:, 2] = -1
    pvalues, rest = uniformity_pvalues(ranks, 19), uniformity_pvalues(ranks[10:, 1], 19)
    assert all(pvalues[test][1] == rest[test] and np.isnan(pvalues[test][2]) for test in SHARES)


def test_ranks_on_another_scale_are_refused():
    with pytest.raises(InputError, match="allows 0 to 9"):
        uniformity_pvalues([3, 10], 9)
