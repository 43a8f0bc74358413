"""The fast sampler against quadrature, Gibbs and PyMC. A limit of 4.5 errors is passed by chance about once in 1e5."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import calibrant as cb
from benchmarks.catalogues import catalogue, measurements
from calibrant import population as pop
from calibrant.population import lanes
from calibrant.population.engines import hmc
from calibrant.population.engines.base import Run, Settings
from calibrant.population.engines.hmc.sparse import Sparse, sparse_moves
from calibrant.population.model import Model
from calibrant.population.posterior.charts import LinearChart
from calibrant.population.posterior.compression import exact_table
from calibrant.population.tiles import NO_TILES
from calibrant.report.progress import no_progress
from calibrant.samplers.chains import run_chains
from tests.samplers.densities import largest_error

SELECTION = pop.Selection(on_truth=[1.0, 0.6, 0.2], on_measurement=[0.5, 0.9, 1.0])


def disagreement(first, second):
    """The largest gap between the means, or the sds, of two sets of draws, in Monte Carlo errors."""
    gaps = [
        (moment(first, axis=(0, 1)) - moment(second, axis=(0, 1))) / np.hypot(error(first), error(second))
        for moment, error in ((np.mean, cb.diagnostics.mcse), (np.std, cb.diagnostics.mcse_sd))
    ]
    return np.abs(gaps).max()


@pytest.mark.parametrize("selection", [None, SELECTION], ids=["all", "selected"])
@pytest.mark.parametrize("n_objects", [20, 2000])
@pytest.mark.parametrize(
    "prior",
    [
        pop.Dirichlet(1.0),
        pop.Dirichlet([0.05, 0.4, 3.0]),
        pop.GammaRates([0.5, 2.0, 3.0], 0.05),
        pop.LogisticRandomWalk(order=1, scale=1.5),
    ],
    ids=repr,
)
def test_it_matches_quadrature(prior, n_objects, selection):
    rng, bins = np.random.default_rng(0), pop.Bins.linear(0, 1, 3)
    table = pop.Likelihoods.from_gaussian(rng.normal(rng.beta(5, 3, n_objects), 0.3), 0.3, bins).table
    data = pop.Likelihoods.from_table(table, bins)
    exact = pop.exact_posterior(data, prior, selection=selection)
    fit = pop.infer(data, prior, selection=selection, engine="hmc", rng=0)
    assert fit.diagnosis.passed
    assert (fit.details["compressed_rows"] is None) == (n_objects == 20)
    assert largest_error(fit.draws["fractions"], exact.mean, exact.std) < 4.5


@pytest.mark.parametrize("prior", [pop.Dirichlet(1.0), pop.Dirichlet([0.05, 0.4, 3.0])], ids=repr)
def test_several_steps_judged_at_once_are_exact_even_on_a_wrong_stand_in(prior):
    """The same chains without the judge must be caught."""
    rng, bins = np.random.default_rng(0), pop.Bins.linear(0, 1, 3)
    values = rng.normal(rng.beta(5, 3, 60), 0.3)
    right, wrong = (pop.Likelihoods.from_gaussian(values + shift, 0.3, bins) for shift in (0.0, -0.03))
    exact = pop.exact_posterior(pop.Likelihoods.from_table(right.table, bins), prior)
    errors = []
    for judge in (right, wrong):
        chains = hmc.warm_up(Model(wrong, prior), Run(Settings(), 0, 1, no_progress)).chains
        for chain in chains:
            chain.judge, chain.stride = exact_table(Model(judge, prior).tiles, 3), 3
        errors.append(largest_error(run_chains(chains, 2000)[0]["fractions"], exact.mean, exact.std))
    assert errors[0] < 4.5 < errors[1]


def test_a_very_large_table_is_judged_seldom():
    fit = pop.infer(catalogue(40_000, 10, np.random.default_rng(0)), n_draws=300, rng=0)
    assert fit.details["stride"] > 1


def test_it_matches_gibbs_on_twenty_bins():
    """A concentration of 1.5 in place of 1 must be caught."""
    data = catalogue(1000, 20, np.random.default_rng(0))
    gibbs = pop.infer(data, pop.Dirichlet(1.0), engine="gibbs", within="flat", rng=0).draws["fractions"]
    right, wrong = (pop.infer(data, pop.Dirichlet(a), within="flat", rng=0) for a in (1.0, 1.5))
    assert (right.engine, right.details["compressed_rows"]) == ("hmc", 128)
    assert disagreement(right.draws["fractions"], gibbs) < 4.5 < disagreement(wrong.draws["fractions"], gibbs)


@pytest.mark.slow
@pytest.mark.parametrize("prior", [pop.Dirichlet(0.4), pop.GammaRates(0.4, 0.02)], ids=repr)
def test_trades_between_sloped_and_selected_bins_match_nuts(prior):
    """A concentration of 0.5 in place of 0.4 must be caught."""
    rng, bins = np.random.default_rng(0), pop.Bins.linear(0, 1, 20)
    data = pop.Likelihoods.from_gaussian(rng.normal(rng.beta(9, 9, 600), 0.06), 0.06, bins)
    selection = pop.Selection.from_injections(np.arange(20, 40), 40, acts_on="truth")
    options = {"selection": selection, "within": "slopes", "n_draws": 2000, "rng": 0}
    other = pop.Dirichlet(0.5) if isinstance(prior, pop.Dirichlet) else pop.GammaRates(0.5, 0.02)
    nuts, right, wrong = (
        pop.infer(data, chosen, engine=engine, **options)
        for chosen, engine in ((prior, "nuts"), (prior, "hmc"), (other, "hmc"))
    )
    assert right.details["compressed_rows"]
    roots = [fit.draws["fractions"] ** 0.25 for fit in (nuts, right, wrong)]  # they show how near the wall a bin lies
    assert disagreement(roots[0], roots[1]) < 4.5 < disagreement(roots[0], roots[2])


def test_held_bins_leave_the_conditional_covariance():
    rng, is_held = np.random.default_rng(0), np.arange(70) % 3 == 1
    covariance = np.cov(rng.normal(size=(70, 200)))
    padded, ones = lanes.padded(covariance), np.ones(70)
    moves = sparse_moves(Sparse(ones, np.empty((0, 3), np.int64), 0), padded, exact_table(NO_TILES, 70))
    assert moves.hold(LinearChart(ones, -0.5 * ones, ones, ones, 0.0), np.where(is_held, 0.0, 1e15), padded, rng)
    expected, free = np.zeros((70, 70)), np.ix_(~is_held, ~is_held)
    expected[free] = np.linalg.inv(np.linalg.inv(covariance)[free])
    np.testing.assert_allclose(moves.held_covariance[:, :70], expected, atol=1e-12)
    assert not moves.held_covariance[is_held].any()


def test_a_gaussian_process_with_strong_data_needs_few_leaps():
    rng, bins = np.random.default_rng(0), pop.Bins.linear(0, 1, 40)
    counts = rng.multinomial(10**6, np.diff(stats.beta(3, 5).cdf(bins.edges)))
    fit = pop.infer(pop.Likelihoods.from_table(np.eye(40), bins, counts), pop.LogisticGaussianProcess(), rng=0)
    assert fit.diagnosis.passed
    assert fit.draws.sample_stats["n_steps"].mean() < 100


@pytest.mark.peers
def test_with_slopes_it_matches_pymc():
    """The flat model must be caught."""
    from benchmarks.population import cell_table, pymc_model, sample_with_nutpie

    values, errors, bins = measurements(1000, 8, np.random.default_rng(0))
    data = pop.Likelihoods.from_gaussian(values, errors, bins)
    model = pymc_model(cell_table(values, errors, bins, slopes=True), 8, "dirichlet")
    theirs = sample_with_nutpie(model, "low_rank", seed=0, target_accept=0.9)[1]["posterior"]
    ours, flat = (pop.infer(data, pop.Dirichlet(1.0), within=within, rng=0).draws for within in ("auto", "flat"))
    for name in ("fractions", "slopes"):
        assert disagreement(ours[name], theirs[name].to_numpy()) < 4.5
    assert disagreement(flat["fractions"], theirs["fractions"].to_numpy()) > 4.5


def test_threads_and_progress_bars_do_not_change_the_draws(monkeypatch):
    data = catalogue(500, 8, np.random.default_rng(0))
    plain = pop.infer(data, pop.Dirichlet(0.5), progress=False, rng=3)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    other = pop.infer(data, pop.Dirichlet(0.5), n_jobs=2, rng=3)
    np.testing.assert_array_equal(plain.draws["fractions"], other.draws["fractions"])


def test_the_default_prior_on_logarithmic_bins_passes_its_checks():
    rng = np.random.default_rng(0)
    data = pop.Likelihoods.from_gaussian(rng.lognormal(0, 1, 1000).clip(0.02, 90), 0.05, pop.Bins.log(0.01, 100, 16))
    fit = pop.infer(data, rng=0)
    assert fit.model.form.concentrations.min() < 0.002
    assert fit.diagnosis.passed


def test_a_run_that_diverges_is_repeated_with_smaller_steps(monkeypatch):
    def reckless(model, run, warm_up=hmc.warm_up):
        warm = warm_up(model, run)
        for chain in warm.chains:
            chain.step_size, chain.tuning = 6.0, chain.tuning._replace(duration=12.0)
        return warm

    monkeypatch.setattr(hmc, "warm_up", reckless)
    data = catalogue(5000, 10, np.random.default_rng(0))
    monkeypatch.setattr(hmc, "MAX_RETRIES", 0)
    with pytest.warns(cb.CalibrantWarning, match="diverge"):
        pop.infer(data, pop.LogisticRandomWalk(), within="flat", n_draws=200, rng=0)
    monkeypatch.setattr(hmc, "MAX_RETRIES", 5)
    fit = pop.infer(data, pop.LogisticRandomWalk(), within="flat", rng=0)
    assert fit.details["step_size"] < 6
    assert not fit.draws.sample_stats["diverging"].any()


def test_the_prostate_z_values_pass(shared_data):
    values = pd.read_csv(shared_data / "efron_prostate/prostz.csv").Z
    fit = pop.infer(pop.Likelihoods.from_gaussian(values, 1.0, pop.Bins.linear(-6, 6, 24)), rng=0)
    assert (fit.engine, fit.check().verdict) == ("hmc", "pass")
