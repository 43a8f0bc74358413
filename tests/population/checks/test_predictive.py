"""A right model is flagged less than once in 400 fits, so the 40 right fits here raise a false alarm under 10% of
the time by that bound, and far less in practice. Each planted fault must be caught."""

import warnings

import numpy as np
import pytest
from scipy import integrate, stats

from calibrant import population as pop
from calibrant.population.checks.misfits import value_misfits
from calibrant.population.checks.mixture import mixture_below

BINS = pop.Bins.linear(0, 1, 10)


def serious(values, errors, bins=BINS, **options):
    fit = pop.infer(pop.Likelihoods.from_gaussian(values, errors, bins), rng=0, **options)
    return {found.code: found.severity for found in fit.check().findings if found.severity in ("fail", "warning")}


def test_the_blurred_histogram_matches_quadrature():
    edges, masses, points = np.array([0.0, 0.3, 1.0]), np.array([[0.8, 0.2]]), np.array([-0.4, 0.2, 0.9, 1.5])
    pieces = [(0.0, 0.3, 0.8 / 0.3), (0.3, 1.0, 0.2 / 0.7)]
    exact = [
        sum(h * integrate.quad(lambda x, y=y: stats.norm.cdf(y, x, 0.2), a, b)[0] for a, b, h in pieces) for y in points
    ]
    np.testing.assert_allclose(mixture_below(points, np.full(4, 0.2), edges, masses)[0], exact, rtol=1e-9)


@pytest.mark.parametrize("n_objects", [30, pytest.param(3000, marks=pytest.mark.slow)])
def test_right_models_raise_no_alarm(n_objects):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        errors = rng.uniform(0.02, 0.2, n_objects)
        assert not serious(rng.normal(rng.beta(*rng.uniform(1, 4, 2), n_objects), errors), errors)


@pytest.mark.parametrize("spread", [0.0, 0.9], ids=["equal errors", "unequal errors"])
def test_overstated_errors_fail(spread):
    rng = np.random.default_rng(0)
    errors = 0.1 * (1 + spread * rng.uniform(-1, 1, 2000))
    assert serious(rng.normal(rng.normal(0.5, 0.1, 2000), errors), 2 * errors)["errors-overstated"] == "fail"


def test_true_values_outside_the_bins_fail():
    rng = np.random.default_rng(0)
    assert serious(rng.normal(rng.uniform(0, 1.2, 1000), 0.08), 0.08)["values-outside-bins"] == "fail"


def test_rounded_values_and_exact_values_pass():
    rng = np.random.default_rng(0)
    true = rng.beta(3, 3, 4000)
    assert not serious(rng.normal(true, 0.1).round(1), 0.1)
    assert not serious(true.round(1), 0.0)


def test_errors_that_grow_with_the_value_only_warn():
    rng = np.random.default_rng(0)
    true = rng.beta(3, 3, 2000)
    assert serious(rng.normal(true, 0.1 * true), 0.1 * true) == {"errors-track-values": "warning"}


def test_a_prior_that_outweighs_the_data_is_blamed_rather_than_the_errors():
    values = np.random.default_rng(0).normal(0.5, 0.1, 300)
    assert serious(values, 0.05, prior=pop.Dirichlet(50.0)) == {"prior-conflict": "warning"}


@pytest.mark.parametrize(("low", "high", "error"), [(0.0, 0.2, 0.12), (1.45, 1.55, 0.15)])
def test_coarse_bins_are_blamed_rather_than_the_errors(low, high, error):
    rng = np.random.default_rng(2)
    values = rng.normal(rng.uniform(low, high, 790), error)
    assert serious(values, error, pop.Bins.linear(0, 3, 3)) == {"bins-too-coarse": "warning"}


def test_coarse_bins_fail_if_they_bias_the_fractions():
    rng = np.random.default_rng(0)
    values = rng.normal(rng.uniform(1.03, 1.13, 2000), 0.2)
    assert serious(values, 0.2, pop.Bins.linear(0, 3, 3), within="flat") == {"bins-too-coarse": "fail"}


def test_a_power_law_on_log_bins_gets_slopes_and_is_not_failed():
    rng = np.random.default_rng(0)
    true = (1 + rng.pareto(1.3, 4000)).clip(1, 999)
    fit = pop.infer(pop.Likelihoods.from_gaussian(rng.normal(true, 0.5), 0.5, pop.Bins.log(1, 1000, 8)), rng=0)
    fractions = fit.draws.pooled("fractions")[:, 0]
    assert (fit.within, fit.verdict) == ("slopes", "pass")
    assert abs(fractions.mean() - np.mean(true < fit.bins.edges[1])) < 4 * fractions.std()
    assert fit.plot_predictive().axes[0].get_xscale() == "log"


def test_a_response_too_large_to_keep_is_not_taken_as_known():
    rng, response = np.random.default_rng(0), np.full((300, 10), 1 / 300)
    data = pop.Likelihoods.from_tallies(rng.poisson(2000 * response.sum(axis=1)), rng.poisson(50 * response), BINS)
    with warnings.catch_warnings(action="ignore"):
        fit = pop.infer(data, n_draws=10, n_warmup=10, rng=0)
    assert "predictive-not-checked" in [found.code for found in fit.findings]


def test_a_cut_is_allowed_for_and_must_be_declared():
    rng = np.random.default_rng(0)
    values = rng.normal(rng.beta(2, 3, 4000), 0.15)
    assert not serious(values[values > 0.3], 0.15, selection=pop.Selection.from_cut(0.3, errors=0.15))
    assert "fail" in serious(values[values > 0.3], 0.15).values()


def test_counts_through_the_wrong_response_fail():
    def response(width):
        return np.diff(stats.norm.cdf(np.linspace(-0.5, 1.5, 41)[:, None], BINS.centres, width), axis=0)

    counts = np.random.default_rng(0).poisson(response(0.06) @ (5000 * np.diff(stats.beta.cdf(BINS.edges, 8, 8))))
    right, wrong = (pop.infer(pop.Likelihoods.from_counts(counts, response(w), BINS), rng=0) for w in (0.06, 0.2))
    assert right.check().passed
    assert wrong.check().findings[0].code == "counts-unexplained"


def test_a_bare_table_is_not_checked_and_still_passes():
    check = pop.infer(pop.Likelihoods.from_table(np.eye(10), BINS), rng=0).check()
    assert check.passed
    assert "predictive-not-checked" in [found.code for found in check.findings]


def test_a_cut_that_drops_nothing_holds_each_axis_to_its_own_limits():
    rng, bins = np.random.default_rng(0), pop.Bins.grid(pop.Bins.linear(0, 1, 2), pop.Bins.linear(20, 21, 2))
    data = pop.Likelihoods.from_gaussian(rng.normal(rng.random((200, 2)) + np.array([0, 20]), 0.1), 0.1, bins)
    cut = pop.Selection.from_cut([-5, 15], [6, 26], errors=0.1)
    assert pop.infer(data, selection=cut, within="flat", rng=0).passed


@pytest.mark.parametrize("n_objects", [1, 3, 10])
def test_a_few_right_objects_seldom_misfit(n_objects):
    """At the stated 1 in 400, over 20 of 2,500 happens once in 3e5 runs."""
    rng, errors = np.random.default_rng(0), np.linspace(0.5, 1.5, n_objects)
    assert sum(bool(value_misfits(rng.random((1, n_objects)), errors, "values")) for _ in range(2500)) <= 20
