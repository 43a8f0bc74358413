import numpy as np
import pytest
from scipy import special, stats

from calibrant import population as pop
from calibrant.population.model import Model
from calibrant.population.posterior.compression import compress, exact_table, group_rows
from calibrant.population.posterior.space import Space

BINS = pop.Bins([0.0, 0.2, 0.5, 0.7, 1.0])
RNG = np.random.default_rng(0)
GAUSSIAN = pop.Likelihoods.from_gaussian(RNG.random(70), 0.15, BINS)
GRID = pop.Likelihoods.from_gaussian(RNG.random((30, 2)), 0.2, pop.Bins.grid(BINS, pop.Bins.linear(0, 1, 3)))
COUNTS = pop.Likelihoods.from_counts([5, 0, 9, 3, 7], RNG.random((5, 4)) / 6, BINS, background=[1, 2, 0, 1, 3])
TALLIES = pop.Likelihoods.from_tallies([5, 0, 9], RNG.integers(1, 9, (3, 4)), BINS)
KNOWN = pop.Selection(on_truth=lambda x: 0.2 + 0.8 * x, on_measurement=[1.0, 0.9, 0.5, 0.4])
FOUND = [10, 20, 30, 35]
MODELS = {
    "dirichlet": Model(GAUSSIAN, pop.Dirichlet()),
    "tree with slopes": Model(GAUSSIAN, pop.PolyaTree(), KNOWN, slopes=True),
    "rates": Model(GAUSSIAN, pop.GammaRates(2.0, 0.1), pop.Selection.from_injections(FOUND, 40, acts_on="truth"), True),
    "walk": Model(GAUSSIAN, pop.LogisticRandomWalk(), pop.Selection.from_injections(FOUND, 40, acts_on="measurement")),
    "process on a grid": Model(GRID, pop.LogisticGaussianProcess(), slopes=True),
    "matern": Model(GRID, pop.LogisticGaussianProcess(1.5, kernel="matern32", n_basis=20)),
    "background": Model(COUNTS, pop.LogisticNormal()),
    "response": Model(TALLIES, pop.Dirichlet(2.0), KNOWN),
}


@pytest.mark.parametrize("name", MODELS)
def test_gradients_match_finite_differences(name):
    space = Space.unconstrained(MODELS[name], np.random.default_rng(0))
    target, size = space.target(), len(space.start)
    position, gradient = space.start + 0.3 * np.random.default_rng(1).standard_normal(size), np.empty(size)
    steps = 1e-6 * np.eye(size)
    differences = [
        target.log_density(position + s, gradient) - target.log_density(position - s, gradient) for s in steps
    ]
    target.log_density(position, gradient)
    np.testing.assert_allclose(gradient, np.array(differences) / 2e-6, rtol=1e-5, atol=1e-5)


def test_the_density_is_the_prior_times_a_likelihood_written_out_by_hand():
    values, fine = GAUSSIAN.measurements.values.ravel(), np.interp(np.arange(17) / 4, np.arange(5), BINS.edges)
    averages = np.diff(stats.norm.cdf(fine, values[:, None], 0.15)) / np.diff(fine)
    on_truth, on_measurement = 0.2 + 0.4 * (fine[1:] + fine[:-1]), np.repeat([1.0, 0.9, 0.5, 0.4], 4)
    model = MODELS["tree with slopes"]
    space, gaps = Space.unconstrained(model, RNG), []
    for shift in 0.5 * np.random.default_rng(1).standard_normal((5, 9)):
        shift[:4] -= space.chart.level @ shift[:4] / space.chart.level.sum()  # the level and the total are nuisances
        position = space.start + np.append(shift[:8], 0.0)
        named = {name: draws[0] for name, draws in space.variables(position[None]).items()}
        tilts = np.exp(np.outer(named["slopes"], [-3 / 8, -1 / 8, 1 / 8, 3 / 8]))
        cells = (named["fractions"][:, None] * tilts / tilts.sum(axis=1, keepdims=True)).ravel() * on_truth
        likelihood = np.log(averages @ cells / (on_measurement @ cells)).sum()
        assert model.log_likelihood(named) == pytest.approx(likelihood, abs=1e-5)
        prior = model.form.log_density(named["fractions"]) + stats.norm.logpdf(named["slopes"], 0, 3).sum()
        jacobian = np.log(named["fractions"]).sum()
        gaps.append(space.target().log_density(position, np.empty(9)) - likelihood - prior - jacobian)
    assert np.ptp(gaps) < 1e-5


def test_recentring_moves_the_coordinates_and_not_the_population():
    model = MODELS["walk"]
    space = Space.rough(model, linear=False)
    positions = space.start + 0.3 * np.random.default_rng(1).standard_normal((10, len(space.start)))
    x = space.intensities(positions).mean(axis=0)
    stand_in = compress(model.tiles, group_rows(model.tiles, x, model.exposure, 64, RNG), x, 0.0)
    centred, moved = space.recentred(positions, x, stand_in)
    assert not np.allclose(moved, positions)
    for name, draws in space.variables(positions).items():
        np.testing.assert_allclose(centred.variables(moved)[name], draws)


def test_the_stand_in_has_the_tables_gradient_and_curvature():
    rng = np.random.default_rng(0)
    model = Model(pop.Likelihoods.from_gaussian(rng.beta(2, 3, 5000), 0.1, pop.Bins.linear(0, 1, 10)), pop.Dirichlet())
    x, direction, work = rng.uniform(200, 800, 10), rng.standard_normal(10), np.zeros(64)
    stand_in = compress(model.tiles, group_rows(model.tiles, x, model.exposure, 16, rng), x, 0.0).table
    exact = exact_table(model.tiles, 10)
    errors = [stand_in.value(x + s * direction, work) - exact.value(x + s * direction, work) for s in (-2, 0, 2)]
    below, at, above = (exact.value(x + s * direction, work) for s in (-2, 0, 2))
    assert np.count_nonzero(stand_in.rows.weights) <= 16
    assert abs(errors[2] - errors[0]) < 1e-4 * abs(above - below)
    assert abs(np.diff(errors, 2)[0]) < 1e-4 * abs(above - 2 * at + below)


@pytest.mark.parametrize("on_truth", [None, lambda x: np.exp(-90 * x), lambda x: 1.0 * (x > 0.1)])
def test_a_large_catalogue_in_bands_has_the_likelihood_of_its_whole_table(on_truth):
    rng, bins = np.random.default_rng(0), pop.Bins.linear(0, 1, 100)
    values = np.append(rng.uniform(0.05, 1.005, 20_000), [0.2, 0.5, 1.0])
    errors = np.append(rng.uniform(0.002, 0.006, 20_000), [0.0, 0.0, 0.0])
    data = pop.Likelihoods.from_gaussian(values, errors, bins)
    model = Model(data, pop.Dirichlet(), on_truth and pop.Selection(on_truth=on_truth).on(bins))
    fractions, chances = rng.dirichlet(np.ones(100)), model.detection.on_truth
    expected = np.log(data.table @ (chances * fractions) / (chances @ fractions)).sum()
    assert model.log_likelihood({"fractions": fractions}) == pytest.approx(expected, abs=1e-3)
    assert model.tiles.values.size < 0.2 * data.table.size


@pytest.mark.parametrize("name", ["walk", "process on a grid", "background"])
def test_the_chart_and_its_centring_give_the_same_population(name):
    space = Space.unconstrained(MODELS[name], np.random.default_rng(0))
    form, end = space.model.form, space.layout.first_slope
    positions = space.start + 0.3 * np.random.default_rng(1).standard_normal((5, len(space.start)))
    points, basis = space.centring.to_prior(positions[:, :end]), np.hstack([form.fixed_basis, form.basis])
    expected = special.softmax(form.mean + points[:, : basis.shape[1]] @ basis.T, axis=1)
    np.testing.assert_allclose(space.variables(positions)["fractions"], expected)
    np.testing.assert_allclose(space.centring.to_chart(points), positions[:, :end], atol=1e-8)
