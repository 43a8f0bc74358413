"""Simulators against rejection samplers written here. Each comparison raises a false alarm once in 10,000 runs."""

import numpy as np
import pytest
from scipy import stats

from calibrant.population import Bins, Likelihoods, Selection
from calibrant.population.model import Model
from calibrant.population.priors.rates import GammaRates
from calibrant.population.priors.trees import Dirichlet
from calibrant.population.simulation import NoSimulatorError, simulator_for

LEVEL, N = 1e-4, 20_000
BINS = Bins([0, 0.2, 1])
TRUTH = {"fractions": np.array([0.6, 0.4]), "slopes": np.array([3.0, -2.0])}
TEMPLATE = Likelihoods.from_gaussian([0.5, 0.5], [0.02, 0.3], BINS, weights=[N // 2, N // 2])
RESPONSE = np.array([[0.5, 0.1], [0.2, 0.3]])


def observed(data, selection=None, slopes=False, truth=TRUTH, n_objects=N, **options):
    simulator = simulator_for(Model(data, Dirichlet(1.0), selection, slopes), n_objects, **options)
    return simulator.observe(truth, np.random.default_rng(0))


def true_values(rng, size):
    k = (rng.random(size) < 0.4).astype(int)
    odds = np.exp(TRUTH["slopes"][k, None] * np.arange(4) / 4).cumsum(axis=1)
    cell = (rng.random((size, 1)) * odds[:, -1:] > odds).sum(axis=1)
    return BINS.edges[k] + BINS.volumes[k] * (cell + rng.random(size)) / 4


def test_gaussian_catalogues_follow_the_slopes_and_the_selection_on_the_truth():
    rng = np.random.default_rng(1)
    truths = true_values(rng, 3 * N)
    kept = truths[rng.random(3 * N) < np.where(truths < 0.2, 0.3, 0.9)]
    expected = kept + rng.choice([0.02, 0.3], len(kept)) * rng.standard_normal(len(kept))
    selection = Selection(on_truth=[0.3, 0.9])
    measured = observed(TEMPLATE, selection, slopes=True).measurements
    assert stats.ks_2samp(measured.values[:, 0], expected).pvalue > LEVEL
    assert np.mean(measured.errors == 0.3) == 0.5
    for wrong in (observed(TEMPLATE, selection, slopes=False), observed(TEMPLATE, slopes=True)):
        assert stats.ks_2samp(wrong.measurements.values[:, 0], expected).pvalue < LEVEL


def test_a_cut_changes_the_errors_that_reach_the_catalogue():
    rng = np.random.default_rng(1)
    errors = rng.choice([0.02, 0.3], 20 * N)
    values = true_values(rng, 20 * N) + errors * rng.standard_normal(20 * N)
    kept = (values > 0.3) & (values < 1.1)
    measured = observed(TEMPLATE, Selection.from_cut(0.3, 1.1, errors=[0.02, 0.3]), slopes=True).measurements
    noisy = measured.errors[:, 0] == 0.3
    for ours, theirs in ((noisy, errors == 0.3), (~noisy, errors == 0.02)):
        assert stats.ks_2samp(measured.values[ours, 0], values[kept & theirs]).pvalue > LEVEL
    assert stats.binomtest(noisy.sum(), N, np.mean(errors[kept] == 0.3)).pvalue > LEVEL
    assert stats.binomtest(noisy.sum(), N, 0.5).pvalue < LEVEL


def test_a_cut_that_almost_nothing_passes_is_simulated_without_waiting():
    values = observed(TEMPLATE, Selection.from_cut(3.0, errors=0.1), n_objects=2000).measurements.values
    assert values.min() >= 3
    assert values.mean() - 3 == pytest.approx(0.1 / 20, rel=0.12)  # an exponential tail, 20 errors out


def test_correlated_errors_are_simulated_with_their_correlation():
    bins = Bins.grid(*[Bins([0, 1e-9])] * 2)
    template = Likelihoods.from_gaussian([[0, 0]], [1, 2], bins, correlation=-0.6)
    values = observed(template, truth={"fractions": np.ones(1)}).measurements.values
    np.testing.assert_allclose(np.cov(values.T), [[1, -1.2], [-1.2, 4]], rtol=0.06)


def test_counts_under_rates_are_poisson_with_the_background():
    template = Likelihoods.from_counts([1, 1], RESPONSE, BINS, background=[2, 0.5])
    simulator = simulator_for(Model(template, GammaRates(1, 1), Selection(on_truth=[2, 1])), 0)
    rng = np.random.default_rng(0)
    counts = np.array([simulator.observe({"rates": np.array([3.0, 10.0])}, rng).weights for _ in range(3000)])
    means = RESPONSE @ [6, 10] + [2, 0.5]
    assert (np.abs(counts.mean(axis=0) - means) < 4 * np.sqrt(means / 3000)).all()
    np.testing.assert_allclose(np.cov(counts.T), np.diag(means), atol=0.7)


def test_an_empty_catalogue_has_the_likelihood_of_seeing_nothing():
    model = Model(TEMPLATE, GammaRates(1, 1))
    data = simulator_for(model, 0).observe({"rates": np.zeros(2)}, np.random.default_rng(0))
    assert data.n_objects == 0
    assert (
        Model(data, model.prior).log_likelihood({"rates": np.array([1.0, 3.0]), "fractions": np.array([0.25, 0.75])})
        == -4
    )


def test_inferred_selections_and_responses_are_drawn_from_their_laws():
    template = Likelihoods.from_tallies([1, 1], [[6, 1], [2, 3]], BINS)
    selection = Selection.from_injections([3, 9], 10, acts_on="truth")
    simulator, rng = simulator_for(Model(template, Dirichlet(1.0), selection), 10), np.random.default_rng(0)
    truths = [simulator.draw_truth(rng) for _ in range(1000)]
    assert stats.kstest([truth["selection"][0] for truth in truths], stats.beta(4, 8).cdf).pvalue > LEVEL
    assert stats.kstest([truth["response"][0, 1] for truth in truths], stats.beta(1.5, 3.5).cdf).pvalue > LEVEL
    assert not any(truth["response"][-1].any() for truth in truths)


def test_a_bare_table_at_its_own_fit_gives_back_its_rows():
    # These counts are exactly those expected, so the table's law is the response that made it.
    response, fractions = np.array([[0.7, 0.1], [0.2, 0.3], [0.1, 0.6]]), TRUTH["fractions"]
    template = Likelihoods.from_table(response * [[1e-9], [5], [2]], BINS, 1000 * response @ fractions)
    data = observed(template, truth={"fractions": np.array([0.1, 0.9])}, fractions=fractions)
    np.testing.assert_allclose(data.table, response)
    assert stats.chisquare(data.weights, N * response @ [0.1, 0.9]).pvalue > LEVEL


def test_a_bin_that_no_row_reaches_can_still_be_simulated():
    data = observed(Likelihoods.from_table([[1, 0]], BINS))
    np.testing.assert_array_equal(data.table, np.eye(2))


@pytest.mark.parametrize(
    ("data", "selection"),
    [
        (TEMPLATE, Selection(on_measurement=[0.5, 1])),
        (TEMPLATE, Selection.from_injections([5, 5], 10, acts_on="measurement")),
        (Likelihoods.from_table(RESPONSE, BINS), Selection.from_cut(0.3, errors=0.1)),
    ],
)
def test_a_selection_that_names_no_measurements_defines_no_simulator(data, selection):
    with pytest.raises(NoSimulatorError, match="from_cut"):
        observed(data, selection)
