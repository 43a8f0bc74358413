import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import calibrant as cb
from calibrant import population as pop
from calibrant.population.engines import gibbs
from calibrant.population.engines.labels import label_tiles
from calibrant.population.tiles import tile_rows
from tests.population.engines.experiments import BINS, Experiment
from tests.samplers.densities import codes, largest_error


def fit(data, prior=None, **options):
    return pop.infer(data, prior, engine="gibbs", within="flat", rng=0, **options)


def labels(table, weights, offsets, masses, n_repeats):
    tiles, rng = tile_rows(table, weights, offsets), np.random.default_rng(0)
    counts, work = np.zeros((n_repeats, len(masses))), np.zeros((len(masses) + 2, 64))
    for row in counts:
        label_tiles(tiles, masses, work, row, rng)
    return counts


@given(st.integers(1, 200), st.integers(1, 12), st.integers(0, 2**32))
def test_every_object_gets_one_label_and_never_an_impossible_one(n_rows, n_bins, seed):
    rng = np.random.default_rng(seed)
    table = rng.random((n_rows, n_bins + 1)) * (rng.random((n_rows, n_bins + 1)) < 0.4)
    table[np.arange(n_rows), rng.integers(n_bins, size=n_rows)] = 1.0
    table[:, n_bins] = 0.0
    table, weights = np.roll(table, n_bins // 2 + 1, axis=1), rng.choice([0.0, 1, 1, 1, 2, 9, 1e9], n_rows)
    weights[0] = 1.0
    counts = labels(table, weights, np.zeros(n_rows), 10 ** rng.uniform(-30, 0, n_bins + 1), 3)
    assert np.all(counts.sum(axis=1) == weights.sum())
    assert np.all(counts >= 0)
    assert not counts[:, n_bins // 2].any()


@pytest.mark.parametrize("weight", [1, 3, 7, 500])
def test_labels_are_multinomial(weight):
    """Each bin's count against its binomial law, with a false-alarm rate of 1e-4 in all."""
    row, masses, offset = np.array([0.5, 0.0, 1.0, 0.25, 0.125]), np.array([1.0, 2.0, 0.5, 4.0, 2.0]), 0.75
    counts = labels(row[None], np.array([float(weight)]), np.array([offset]), masses, 4000)
    jitter = np.random.default_rng(1).random(counts.shape)

    def least_pvalue(chances):
        law = stats.binom(weight, chances)
        return stats.kstest(law.cdf(counts - 1) + jitter * law.pmf(counts), "uniform").pvalue.min()

    assert least_pvalue(row * masses / (row @ masses + offset)) > 5e-6
    assert least_pvalue(row * masses / (row @ masses)) < 5e-6  # as if there were no background


def test_objects_in_one_tile_are_labelled_independently():
    """The false-alarm rate is 1e-4. Any correlation between the lanes would change the spread of the count."""
    counts = labels(np.ones((64, 2)), np.ones(64), np.zeros(64), np.array([0.3, 0.7]), 20_000)[:, 0]
    law = stats.binom(64, 0.3)
    levels = law.cdf(counts - 1) + np.random.default_rng(1).random(len(counts)) * law.pmf(counts)
    assert stats.kstest(levels, "uniform").pvalue > 5e-5
    assert counts.var() / law.var() == pytest.approx(1, abs=4.1 * np.sqrt(2 / len(counts)))


def test_exact_measurements_give_the_conjugate_gamma_rates():
    counts, exposure = np.array([0, 7, 4e6]), np.array([2.0, 0.5, 1e3])
    data = pop.Likelihoods.from_table(np.eye(3), BINS, weights=counts)
    result = fit(data, pop.GammaRates(0.7, 0.1), selection=pop.Selection(on_truth=exposure))
    law = stats.gamma(0.7 + counts, scale=1 / (0.1 + exposure))
    assert largest_error(result.draws["rates"], law.mean(), law.std()) < 4.5
    assert result.details["thin"] == 1


@pytest.mark.parametrize("prior", [pop.Dirichlet(1e-4), pop.PolyaTree(1e-4), pop.GammaRates(1e-4, 1.0)], ids=repr)
def test_tiny_concentrations_put_all_mass_in_one_bin_without_underflowing(prior):
    nothing = pop.Likelihoods.from_table(np.ones((1, 4)), pop.Bins.linear(0, 1, 4), weights=[0])
    fractions = fit(nothing, prior, n_draws=1000).draws["fractions"]
    np.testing.assert_allclose(fractions.sum(axis=2), 1.0)
    assert largest_error(fractions, 0.25, np.sqrt(3 / 16)) < 4.5


def test_thinning_grows_with_the_missing_information():
    rng, bins = np.random.default_rng(0), pop.Bins.linear(0, 1, 4)
    sharp, blurred = (
        fit(pop.Likelihoods.from_gaussian(rng.normal(rng.random(200), error), error, bins)) for error in (0.01, 0.3)
    )
    assert sharp.details["thin"] == 1
    assert blurred.details["thin"] > 10
    assert blurred.diagnosis.passed


@pytest.mark.parametrize("concentrations", [1.0, [0.5, 4.0, 1.3], [6.0, 0.7, 2.0]], ids=str)
def test_leaps_match_quadrature(concentrations, monkeypatch):
    """Chance passes 4.5 errors about once in 1e4 runs. Leaps without their Jacobian must be caught."""
    rng, prior = np.random.default_rng(0), pop.Dirichlet(concentrations)
    data = pop.Likelihoods.from_table(pop.Likelihoods.from_gaussian(rng.normal(0.6, 0.4, 60), 0.4, BINS).table, BINS)
    selection = pop.Selection(on_truth=[1.0, 0.6, 0.4], on_measurement=[0.8, 0.9, 1.0])
    exact, right = pop.exact_posterior(data, prior, selection=selection), fit(data, prior, selection=selection)
    assert right.details["thin"] <= 2

    def without_jacobian(*arguments, fit_leaps=gibbs.fit_leaps):
        leaps = fit_leaps(*arguments)
        return leaps._replace(powers=leaps.powers - (leaps.centre > 0))

    monkeypatch.setattr(gibbs, "fit_leaps", without_jacobian)
    wrong = fit(data, prior, selection=selection, n_draws=4000)
    errors = [largest_error(result.draws["fractions"], exact.mean, exact.std) for result in (right, wrong)]
    assert errors[0] < 4.5 < errors[1]


def test_a_stalled_run_fails_within_its_budget_and_says_why():
    data = pop.Likelihoods.from_table([[1.0, 1.0]], pop.Bins.linear(0, 1, 2), weights=[1e9])
    with pytest.warns(cb.CalibrantWarning):
        result = fit(data, n_draws=100)
    assert result.diagnosis.verdict == "fail"
    assert "slow-gibbs" in codes(result.diagnosis)
    assert result.details["thin"] <= gibbs.MAX_THIN


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::calibrant.CalibrantWarning")
def test_a_large_response_needs_memory_of_its_own_order():
    tallies = 80 * np.eye(600) + 10 * np.eye(600, k=1) + 10 * np.eye(600, k=-1)
    data = pop.Likelihoods.from_tallies(np.full(600, 50), tallies, pop.Bins.linear(0, 1, 600))
    fit(Experiment("dirichlet", "tallies").model(np.full(4, 3)).data, n_draws=20)  # compile first
    tracemalloc.start()
    result = fit(data, n_chains=2, n_draws=20, n_warmup=5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * tallies.nbytes  # draws of the response alone would take 40
    assert "response-not-kept" in codes(result.diagnosis)
    assert np.median(600 * result.draws["fractions"]) == pytest.approx(1.0, abs=0.05)
    with pytest.raises(cb.InputError, match=r"cannot infer a response of more than.*'gibbs'"):
        pop.infer(data, engine="nuts")


def test_gibbs_says_what_it_cannot_do():
    data = pop.Likelihoods.from_gaussian([0.2, 0.5], 0.1, BINS)
    with pytest.raises(cb.InputError, match="cannot sample a logistic prior"):
        fit(data, pop.LogisticRandomWalk())
    with pytest.raises(cb.InputError, match="cannot take slopes"):
        pop.infer(data, engine="gibbs", within="slopes")
