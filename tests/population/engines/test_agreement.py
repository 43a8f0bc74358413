"""The engines against quadrature and each other. Each limit of 4.5 errors is passed by chance about once in 1e5."""

import numpy as np
import pytest

import calibrant as cb
from calibrant import population as pop
from calibrant.population.engines import nuts
from calibrant.population.engines.base import Settings
from calibrant.population.infer import fit_model
from tests.population.engines.experiments import BINS, PRIORS, Experiment
from tests.samplers.densities import codes, largest_error

SELECTION = pop.Selection(on_truth=[1.0, 0.6, 0.2], on_measurement=[0.5, 0.9, 1.0])
GRADIENT_ENGINES = [pytest.param(name, marks=pytest.mark.slow) for name in ("nuts", "laplace")]


def catalogue(n_objects=30, error=0.15, bins=BINS):
    rng = np.random.default_rng(0)
    data = pop.Likelihoods.from_gaussian(rng.normal(rng.beta(2, 3, n_objects), error), error, bins)
    return pop.Likelihoods.from_table(data.table, bins)


@pytest.mark.parametrize("selection", [None, SELECTION], ids=["all", "selected"])
@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("engine", ["gibbs", *GRADIENT_ENGINES])
def test_engines_match_quadrature(engine, prior, selection):
    exact = pop.exact_posterior(catalogue(), PRIORS[prior], selection=selection)
    fit = pop.infer(catalogue(), PRIORS[prior], selection=selection, engine=engine, rng=0)
    assert fit.diagnosis.passed
    assert largest_error(fit.draws["fractions"], exact.mean, exact.std) < 4.5


def test_the_comparison_catches_a_selection_on_the_wrong_side():
    exact = pop.exact_posterior(catalogue(), selection=pop.Selection(on_truth=[1.0, 0.8, 0.6]))
    fit = pop.infer(catalogue(), selection=pop.Selection(on_measurement=[1.0, 0.8, 0.6]), engine="gibbs", rng=0)
    assert largest_error(fit.draws["fractions"], exact.mean, exact.std) > 4.5


@pytest.mark.parametrize("engine", GRADIENT_ENGINES)
def test_a_logistic_prior_matches_quadrature(engine):
    prior = pop.LogisticRandomWalk(order=1, scale=1.5)
    exact = pop.exact_posterior(catalogue(), prior, selection=SELECTION)
    fit = pop.infer(catalogue(), prior, selection=SELECTION, engine=engine, rng=0)
    assert largest_error(fit.draws["fractions"], exact.mean, exact.std) < 4.5


def assert_agree(first, second):
    assert set(first.draws) == set(second.draws)
    # A run that has not mixed would agree with anything, through its large errors.
    assert min(fit.diagnosis.statistics["ess_bulk"].min() for fit in (first, second)) > 400
    for name in first.draws:
        # Roots, because a total can have too long a tail for the error of its mean to be known.
        one, two = (fit.draws[name] ** 0.25 for fit in (first, second))
        errors = np.hypot(cb.diagnostics.mcse(one), cb.diagnostics.mcse(two))
        assert np.all(np.abs(one.mean(axis=(0, 1)) - two.mean(axis=(0, 1))) < 4.5 * errors), name


@pytest.mark.slow
@pytest.mark.parametrize("prior", ["tree", "rates"])
@pytest.mark.parametrize("features", ["injections truth", "background truth", "tallies injections background"])
def test_gibbs_and_nuts_agree_on_everything_that_is_inferred(prior, features):
    model = Experiment(prior, features).model(np.array([9, 4, 6, 5]))
    assert_agree(*(fit_model(model, Settings(engine), 0) for engine in ("gibbs", "nuts")))


@pytest.mark.slow
def test_gibbs_and_nuts_agree_on_a_selection_inferred_on_the_measurement():
    selection = pop.Selection.from_injections([90, 70, 50], 120, acts_on="measurement")
    assert_agree(*(pop.infer(catalogue(), selection=selection, engine=name, rng=0) for name in ("gibbs", "nuts")))


@pytest.mark.parametrize("engine", ["gibbs", *GRADIENT_ENGINES])
def test_threads_do_not_change_the_draws(engine):
    one, two = (pop.infer(catalogue(), engine=engine, n_jobs=n_jobs, rng=3) for n_jobs in (1, 2))
    np.testing.assert_array_equal(one.draws["fractions"], two.draws["fractions"])


@pytest.mark.slow
def test_vb_is_marked_approximate_and_is_too_narrow_when_errors_are_wide():
    data = catalogue(1000, 0.2, pop.Bins.linear(0, 1, 6))
    with pytest.warns(cb.CalibrantWarning, match="approximate"):
        rough = pop.infer(data, engine="vb", rng=0)
    assert "approximate" in codes(rough.check())
    assert not rough.passed
    ratios = rough.draws.pooled("fractions").std(axis=0) / pop.infer(data, engine="nuts", rng=0).summary()["sd"]
    assert np.median(ratios) < 0.5


@pytest.mark.slow
def test_a_large_pareto_k_fails_the_check():
    with pytest.warns(cb.CalibrantWarning, match="Pareto k"):
        fit = pop.infer(catalogue(100, 0.1, pop.Bins.linear(0, 1, 30)), pop.Dirichlet(0.1), engine="laplace", rng=0)
    assert fit.check().verdict == "fail"
    assert "high-pareto-k" in codes(fit.check())
    assert fit.details["pareto_k"] > 0.7


@pytest.mark.slow
def test_nuts_shortens_its_steps_after_a_divergence_unless_its_length_is_fixed(monkeypatch):
    monkeypatch.setattr(nuts, "TARGET_ACCEPT", 0.2)
    fit = pop.infer(catalogue(), engine="nuts", rng=0)
    assert fit.diagnosis.passed
    assert fit.details["target_accept"] == 0.99
    with pytest.warns(cb.CalibrantWarning, match="diverged"):
        assert pop.infer(catalogue(), engine="nuts", n_draws=1000, rng=0).details["target_accept"] == 0.2
