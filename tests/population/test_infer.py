import numpy as np
import pytest

import calibrant as cb
from benchmarks.catalogues import catalogue
from calibrant import population as pop
from calibrant.population.model import choose_within

BINS = pop.Bins.linear(0, 1, 4)
SMALL = pop.Likelihoods.from_gaussian(np.linspace(0.05, 0.95, 12), 0.2, BINS)
LARGE = catalogue(2000, 6, np.random.default_rng(0))


@pytest.mark.parametrize("concentration", [0.3, 0.02])
def test_a_bin_that_is_never_seen_keeps_its_prior(concentration):
    """Its fraction is Beta(a, 2a) whatever the data. Chance passes 4.5 errors about once in 1e5 runs."""
    rng, selection = np.random.default_rng(0), pop.Selection(on_truth=[1.0, 0.5, 0.0])
    data = pop.Likelihoods.from_gaussian(rng.normal(rng.uniform(0, 2, 100), 0.3), 0.3, pop.Bins.linear(0, 3, 3))
    fit = pop.infer(data, pop.Dirichlet(concentration), selection=selection, within="flat", rng=0)
    unseen = fit.draws["fractions"][..., 2]
    assert fit.diagnosis.passed
    assert abs(unseen.mean() - 1 / 3) < 4.5 * cb.diagnostics.mcse(unseen)


def test_a_steep_selection_or_a_short_warm_up_rules_out_leaps():
    rng = np.random.default_rng(0)
    data = pop.Likelihoods.from_gaussian(rng.normal(rng.uniform(0, 6, 140), 0.5), 0.5, pop.Bins.linear(0, 6, 6))
    options = {"within": "flat", "rng": 0}
    steep = pop.infer(data, selection=pop.Selection(on_truth=np.logspace(0, -5, 6)), **options)
    assert (steep.engine, steep.diagnosis.passed) == ("hmc", True)
    assert "leap" not in pop.infer(data, n_warmup=50, **options).engine_reason
    leaping = pop.infer(data, n_warmup=200, **options)
    assert ("leap" in leaping.engine_reason, leaping.details["n_warmup"]) == (True, 200)


def test_the_choices_are_recorded_with_their_reasons():
    small, large = pop.infer(SMALL, rng=0), pop.infer(LARGE, rng=0)
    assert (small.engine, small.within, large.engine, large.within) == ("gibbs", "flat", "hmc", "slopes")
    assert "catalogue is small" in small.engine_reason
    assert "could bias" in large.within_reason
    assert large.draws["fractions"].shape == large.draws["slopes"].shape == (4, 1000, 6)
    np.testing.assert_allclose(large.draws["fractions"].sum(axis=-1), 1)


def test_the_choice_of_slopes_ignores_the_measured_values():
    errors = np.random.default_rng(0).uniform(0.05, 0.2, 500)
    choices = {choose_within(pop.Likelihoods.from_gaussian(np.full(500, at), errors, BINS)) for at in (0.0, 0.3, 0.9)}
    assert len(choices) == 1


def test_the_recorded_seed_repeats_a_fit():
    first = pop.infer(LARGE)
    np.testing.assert_array_equal(pop.infer(LARGE, rng=first.seed).draws["slopes"], first.draws["slopes"])


def test_an_engine_that_cannot_take_slopes_says_so():
    with pytest.raises(cb.InputError, match=r"cannot take slopes.*engine='hmc'"):
        pop.infer(LARGE, engine="gibbs", within="slopes")
    with pytest.warns(cb.CalibrantWarning, match="cannot take slopes"):
        fit = pop.infer(LARGE, engine="gibbs", rng=0)
    assert fit.within == "flat"
    assert "flat-bins" in [finding.code for finding in fit.findings]


def test_a_run_that_is_too_short_warns_and_does_not_pass():
    with pytest.warns(cb.CalibrantWarning, match="ESS"):
        fit = pop.infer(LARGE, n_draws=20, rng=0)
    with pytest.raises(cb.CheckError):
        fit.check(strict=True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"data": np.ones((3, 4))}, "must be Likelihoods"),
        ({"prior": 1.0}, "population prior"),
        ({"selection": [1, 1, 1, 0.5]}, "to say which"),
        ({"engine": "nut"}, "Did you mean 'nuts'"),
        ({"within": "slope"}, "Did you mean 'slopes'"),
        ({"n_draws": 0}, "n_draws must be"),
        ({"n_draws": 10**12}, "smaller n_draws"),
        ({"rng": -1}, "rng must be"),
        ({"data": pop.Likelihoods.from_gaussian([0.5], 0.1, BINS, weights=[0.5])}, "bootstrap"),
        ({"data": pop.Likelihoods.from_gaussian([0.5], 0.1, pop.Bins.linear(0, 1, 1))}, "single bin"),
        ({"data": pop.Likelihoods.from_table(np.eye(4), BINS), "within": "slopes"}, "cannot show slopes"),
        (
            {
                "data": pop.Likelihoods.from_counts([1, 2, 3, 4], np.eye(4), BINS, background=1.0),
                "selection": pop.Selection(on_measurement=3.0),
            },
            "wrong against the background",
        ),
        ({"selection": pop.Selection(on_measurement=[0, 1, 1, 1])}, "no bound"),
        (
            {"data": pop.Likelihoods.from_table(np.eye(4), BINS), "selection": pop.Selection(on_truth=[0, 1, 1, 1])},
            "only where the selection is zero: row 0",
        ),
    ],
)
def test_bad_arguments_are_named(arguments, words):
    with pytest.raises(cb.InputError, match=words):
        pop.infer(**{"data": SMALL, **arguments})


@pytest.mark.parametrize("within", ["flat", "slopes"])
def test_the_bin_that_leaves_the_likelihood_unbounded_is_named(within):
    with pytest.raises(cb.InputError, match=r"is zero in '0.5 to 0.75', yet"):
        pop.infer(SMALL, selection=pop.Selection(on_measurement=[1, 1, 0, 1]), within=within)
