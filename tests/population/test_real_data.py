"""Published data sets, from their files to a checked posterior."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from calibrant import population as pop
from calibrant.core.errors import InputError

pytestmark = pytest.mark.slow


def fractions_of(fit):
    assert fit.diagnosis.passed, fit.diagnosis
    return fit.draws.pooled("fractions")


def test_the_hdfn_galaxies_fit_and_pass_their_checks(shared_data):
    chi2 = pd.read_csv(shared_data / "photoz_hdfn/chi2.csv", index_col="id").to_numpy()
    grid, bins = pd.read_csv(shared_data / "photoz_hdfn/z_grid.csv").z, pop.Bins.linear(0, 6, 20)
    likelihoods = np.exp(-(chi2 - chi2.min(axis=1, keepdims=True)) / 2)
    data = pop.Likelihoods.from_table(likelihoods, bins, grid=grid)
    (block,), (from_logs,) = data.blocks(), pop.Likelihoods.from_log_table(-chi2 / 2, bins, grid=grid).blocks()
    np.testing.assert_allclose(from_logs.values, block.values, atol=1e-9)
    dense = np.linspace(0, 6, 40_001)[1::2]
    by_hand = np.array([np.interp(dense, grid, row).reshape(20, -1).mean(axis=1) for row in likelihoods])
    np.testing.assert_allclose(data.table, by_hand, atol=1e-5)

    fit = pop.infer(data, rng=0)
    assert data.n_objects == 1067
    assert fit.check().passed, fit.check()
    best = np.histogram(grid.to_numpy()[chi2.argmin(axis=1)], bins.edges)[0] / 1067
    assert np.abs(fractions_of(fit).mean(axis=0).cumsum() - best.cumsum()).max() < 0.1


@pytest.fixture
def turtles(shared_data):
    def read(name):
        return pd.read_csv(shared_data / f"turtles/lahanas98_{name}.csv", index_col=0)

    return read


def test_turtles_that_match_no_rookery_are_named(turtles):
    table = turtles("raw")
    rookeries = table.drop(columns="feed")
    bins = pop.Bins.categories(rookeries.columns)
    with pytest.raises(InputError, match="rows 18, 19 and 20"):
        pop.Likelihoods.from_counts(table.feed, rookeries / rookeries.sum(), bins)
    with pytest.raises(InputError, match="rows 18, 19 and 20"):
        pop.Likelihoods.from_table(rookeries / rookeries.sum(), bins, weights=table.feed)
    assert "untallied-channels" in [
        found.code for found in pop.Likelihoods.from_tallies(table.feed, rookeries, bins).findings
    ]


def test_the_turtles_maximum_likelihood_is_the_published_one(turtles):
    table = turtles("condensed")
    rookeries = table.drop(columns="feed")
    data = pop.Likelihoods.from_counts(table.feed, rookeries / rookeries.sum(), pop.Bins.categories(rookeries.columns))
    np.testing.assert_allclose(pop.optimize(data).fractions, turtles("reference").cml, atol=5e-4)


def test_the_turtles_posterior_with_inferred_sources_has_the_published_means(turtles):
    table, published = turtles("condensed"), turtles("reference")
    rookeries = table.drop(columns="feed")
    # The published prior is Pella and Masuda's: the mean frequencies, with their pseudo-Bayes weight for these data.
    pseudocounts = 0.491 * (rookeries / rookeries.sum()).mean(axis=1)
    bins = pop.Bins.categories(rookeries.columns)
    data = pop.Likelihoods.from_tallies(table.feed, rookeries, bins, pseudocounts=pseudocounts)
    fractions = fractions_of(pop.infer(data, pop.Dirichlet(1 / 9), rng=0))
    np.testing.assert_allclose(fractions.mean(axis=0), published.mcmc_mean, atol=0.02)
    # The published interval of CR, 0.596 to 0.892, starts lower than this model's, so the ends get a second oracle.
    ours, levels = fractions[:, 2], [0.025, 0.975]
    oracle = mixed_stock_draws(table.feed.to_numpy(), rookeries.to_numpy() + pseudocounts.to_numpy()[:, None])[:, 2]
    np.testing.assert_allclose(np.quantile(ours, levels), np.quantile(oracle, levels), atol=0.015)
    assert np.quantile(ours, 0.975) == pytest.approx(0.892, abs=0.015)


def mixed_stock_draws(counts, concentration, n_chains=100):
    """A plain Gibbs sampler under Dirichlet(1/9), with its chains side by side."""
    rng, kept = np.random.default_rng(0), []
    shares, origins = np.ones((n_chains, 9)), np.zeros((n_chains, *concentration.shape))
    for _ in range(700):
        sources = rng.gamma(concentration + origins)
        odds = sources / sources.sum(axis=1, keepdims=True) * shares[:, None] + 1e-300
        origins = rng.multinomial(counts, odds / odds.sum(axis=2, keepdims=True))
        shares = rng.gamma(1 / 9 + origins.sum(axis=1))
        kept.append(shares / shares.sum(axis=1, keepdims=True))
    return np.concatenate(kept[300:])


def test_the_crab_spectrum_is_consistent_with_its_published_fit(shared_data):
    channels, response = (pd.read_csv(shared_data / f"crab_fact/{name}.csv") for name in ("counts", "response"))
    reference = json.loads((shared_data / "crab_fact/reference.json").read_text())
    good = channels[channels.quality == 0]
    fine = pop.Bins([*response.e_true_min_TeV, response.e_true_max_TeV.iloc[-1]])
    exposed = response[[f"ch{channel}" for channel in good.channel]].T * response.area_cm2 * reference["exposure_s"]
    bins = pop.Bins(fine.edges[32:73:2])  # ten to a decade, from 0.4 to 40 TeV
    data = pop.Likelihoods.from_counts(good.n_on, exposed, bins, background=good.alpha * good.n_off, grid=fine)
    fit = pop.infer(data, pop.LogisticRandomWalk(order=2), rng=0)
    fluxes = fractions_of(fit) * fit.draws.pooled("total")[:, None]

    amplitude, index, curvature = (reference["fit"][name][0] for name in ("amplitude", "alpha", "beta"))
    for first, last in ((4, 6), (6, 8), (8, 10), (10, 14), (4, 14)):  # from 1 to 10 TeV
        flux = fluxes[:, first:last].sum(axis=1)
        span = bins.edges[[first, last]]
        published = integrate.quad(lambda e: amplitude * e ** (-index - curvature * np.log10(e)), *span)[0]
        assert abs(flux.mean() - published) < 2 * flux.std(), span
    assert flux.std() < 0.15 * flux.mean()


def test_the_surgery_masses_are_near_efrons(shared_data):
    patients = pd.read_csv(shared_data / "efron_surg/surg.csv")
    nodes, malignant = patients.n.to_numpy()[:, None], patients.s.to_numpy()[:, None]
    # His grid runs in steps of 0.01 from 0.01, and these bins hold the same points.
    bins = pop.Bins([0.005, 0.025, 0.055, *np.arange(0.105, 0.91, 0.1), 0.995])
    data = pop.Likelihoods.from_function(lambda chance: stats.binom.logpmf(malignant, nodes, chance), bins, log=True)
    merged = data.merged()
    assert (merged.n_rows, merged.n_objects) == (len(patients.drop_duplicates()), 844)
    fractions = fractions_of(pop.infer(merged, pop.Dirichlet(1.0), rng=0))
    for chosen, published in ((bins.centres < 0.2, 0.59), (bins.centres > 0.8, 0.07)):
        mass = fractions[:, chosen].sum(axis=1)
        assert abs(mass.mean() - published) < min(0.03, 2 * mass.std())


def test_cifar10_shares_are_recovered_under_a_planted_shift(shared_data):
    images = pd.read_csv(shared_data / "quantification/cifar10.csv")
    sizes = np.array([900, 20, 300, 30, 100, 700, 50, 200, 10, 400])
    chosen = images[images.groupby("label").cumcount() < sizes[images.label]]
    probabilities, truth = chosen.drop(columns="label"), sizes / sizes.sum()
    data = pop.Likelihoods.from_classifier(probabilities, pop.Bins.categories(10), "equal")
    fractions = fractions_of(pop.infer(data, pop.Dirichlet(1.0), rng=0))
    error = np.abs(fractions.mean(axis=0) - truth)
    assert (error < 4 * fractions.std(axis=0)).all()
    assert error.sum() < np.abs(probabilities.mean() - truth).sum() / 2  # averaging the probabilities is biased


def cosmology(z):
    """Luminosity distance in Gpc, its slope, and comoving volume per unit of redshift and of observed time."""
    grid = np.linspace(0, 3, 3001)
    step = 299.792458 / 67.9 / np.sqrt(0.3065 * (1 + grid) ** 3 + 0.6935)
    comoving, step = np.interp(z, grid, integrate.cumulative_trapezoid(step, grid, initial=0)), np.interp(z, grid, step)
    return (1 + z) * comoving, comoving + (1 + z) * step, 4 * np.pi * comoving**2 * step / (1 + z)


def spin_density(*spins):
    return np.prod([-0.5 * np.log(np.abs(spin)) for spin in spins], axis=0)


def assumed_population(q, z, *spins):
    """Mass ratios that favour equal masses, a constant rate out to redshift 1, and isotropic spins."""
    return 3 * q**2 * cosmology(z)[2] * (z < 1) * spin_density(*spins)


def test_black_hole_chirp_masses_from_samples_and_injections(shared_data):
    samples = pd.read_csv(shared_data / "gw_bbh/o1o2_samples.csv")
    found = pd.read_csv(shared_data / "gw_bbh/o1o2_found_injections.csv")
    meta = json.loads((shared_data / "gw_bbh/o1o2_injections_meta.json").read_text())
    q, z = samples.mass_2 / samples.mass_1, samples.mass_1 / samples.mass_1_source - 1
    chirp = samples.mass_1_source * q**0.6 / (1 + q) ** 0.2
    distance, slope, _ = cosmology(z)
    interim = (1 + z) ** 2 * chirp * (1 + q) ** 0.4 / q**1.2 * distance**2 * slope
    interim *= spin_density(samples.spin_1z, samples.spin_2z)
    assumed = assumed_population(q, z, samples.spin_1z, samples.spin_2z)
    chirp, interim, assumed = (column.to_numpy().reshape(10, 3000) for column in (chirp, interim, assumed))
    exposure = meta["analysis_time_yr"] * assumed_population(found.q_rec, found.z_rec, found.s1z_rec, found.s2z_rec)

    bins = pop.Bins([6, 12, 22, 32, 45])
    data = pop.Likelihoods.from_samples(chirp, bins, interim, assumed=assumed)
    selection = pop.Selection.from_found_injections(
        found.mch_rec, bins, n_injected=meta["ndraw"], density=found.rec_pdf, assumed=exposure, acts_on="measurement"
    )
    fit = pop.infer(data, pop.Dirichlet(1.0), selection=selection, within="flat", rng=0)
    fractions = fractions_of(fit)
    assert data.findings_at(fractions.mean(axis=0), selection) == ()

    # The same posterior by importance sampling from the prior, with NumPy's histograms.
    events = [
        np.histogram(row, bins.edges, weights=ratio)[0] for row, ratio in zip(chirp, assumed / interim, strict=True)
    ]
    volume_time = np.histogram(found.mch_rec, bins.edges, weights=exposure / found.rec_pdf)[0] / meta["ndraw"]
    proposals = np.random.default_rng(0).dirichlet(np.ones(4), 400_000)
    densities = proposals / bins.volumes
    weights = (densities @ np.transpose(events) / (densities @ volume_time)[:, None]).prod(axis=1)
    error = np.abs(fractions.mean(axis=0) - np.average(proposals, axis=0, weights=weights))
    assert (
        error < 4 * fit.diagnosis.table.mcse.filter(like="fractions").to_numpy() + 0.02 * fractions.std(axis=0)
    ).all()
    # Light black holes are heard only nearby, so without the selection the same fit finds too few.
    unselected = fractions_of(pop.infer(data, pop.Dirichlet(1.0), within="flat", rng=0))
    assert unselected[:, 0].mean() < fractions[:, 0].mean() - fractions[:, 0].std()
