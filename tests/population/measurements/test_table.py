import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

from calibrant.core.errors import InputError
from calibrant.population import Bins, Likelihoods

BINS = Bins([0, 0.2, 0.5, 1])
VALUES, ERRORS = np.array([0.1, 0.45, 0.8]), np.array([0.1, 0.2, 0.15])
LAW = stats.norm(VALUES[:, None], ERRORS[:, None])
EXACT = Likelihoods.from_gaussian(VALUES, ERRORS, BINS)


def test_a_log_table_on_an_uneven_grid_is_integrated_with_its_widths(cell_table):
    grid = np.linspace(0, 1, 600) ** 2
    data = Likelihoods.from_log_table(LAW.logpdf(grid) - 950_000, BINS, grid=grid)
    (block,) = data.blocks(cells=True)
    np.testing.assert_allclose(block.values * np.exp(block.log_scale + 950_000)[:, None], cell_table(EXACT), atol=1e-3)


def test_masses_on_finer_bins_become_cell_averages(cell_table):
    fine = Bins(np.linspace(-0.5, 1.5, 161))
    data = Likelihoods.from_table(np.diff(LAW.cdf(fine.edges)), BINS, grid=fine, kind="mass")
    np.testing.assert_allclose(cell_table(data), cell_table(EXACT), atol=1e-12)


def test_points_on_a_grid_of_two_dimensions_integrate_a_plane_exactly(cell_table):
    bins, x, y = Bins.grid(BINS, Bins.linear(0, 2, 2)), np.array([0, 0.1, 0.7, 1]), np.array([-1, 0.3, 0.4, 2.5])
    data = Likelihoods.from_table([(1 + x[:, None]) * (2 + y)], bins, grid=(x, y))
    lows, sides = bins.column_boxes(cells=True)
    np.testing.assert_allclose(cell_table(data)[0], (lows + sides / 2 + [1, 2]).prod(axis=1))


@given(st.lists(st.floats(0.01, 1), min_size=2, max_size=12))
def test_a_constant_stays_constant_on_any_grid(steps):
    edges = np.cumsum([0, *steps]) / sum(steps)
    for grid, size in ((edges, len(edges)), (Bins(edges), len(steps))):
        np.testing.assert_allclose(Likelihoods.from_table(np.full((1, size), 3.0), BINS, grid=grid).table, 3)


def test_masses_on_unequal_bins_are_not_taken_for_densities():
    masses = np.diff(stats.norm([[0.4], [0.6]], 0.1).cdf(BINS.edges))
    with pytest.raises(InputError, match="kind='mass'"):
        Likelihoods.from_table(masses, BINS)
    np.testing.assert_allclose(Likelihoods.from_table(masses, BINS, kind="mass").table, masses / BINS.volumes)
    np.testing.assert_allclose(Likelihoods.from_table(np.eye(3), BINS).table, np.eye(3))


@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.coo_array, sparse.csc_array])
def test_a_sparse_table_equals_the_dense_one(layout):
    rng = np.random.default_rng(0)
    table = rng.random((5000, 300)) * (rng.random((5000, 300)) < 0.01)
    weights, bins = table.any(axis=1), Bins.log(1, 10, 300)
    data = Likelihoods.from_table(layout(table), bins, weights, kind="mass")
    np.testing.assert_allclose(data.table, table / bins.volumes)


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        ([[1, 2, 3], [0, 0, 0]], {}, "zero likelihood in every bin: row 1.*Widen.*weight of 0"),
        (sparse.csr_array([[1, 2, 3], [0, 0, 0]]), {}, "zero likelihood in every bin: row 1"),
        (sparse.csr_array([[1, 2, 3], [0, -1, 1]]), {}, "negative entry: row 1"),
        ([[1, np.nan, 3]], {}, "missing"),
        ([[-1, -2, -3]], {}, "from_log_table"),
        (np.ones((3, 5)), {}, "Transpose"),
        (np.ones((1, 3)), {"weights": [-1]}, "negative weights"),
        (np.ones((1, 3)), {"weights": [1, 1]}, "one number for each"),
        (np.ones((1, 3)), {"kind": "masses"}, "Did you mean 'mass'"),
        (np.ones((1, 3)), {"grid": [0, 0.1, 0.2]}, "says nothing about the rest"),
        (np.ones((1, 3)), {"grid": [1, 0.5, 0]}, "increasing"),
        ([[1e-30, 1e-30, 1e-30, 1]], {"grid": [0, 1, 2, 3]}, "outside the bins"),
    ],
)
def test_bad_tables_are_named(table, options, words):
    with pytest.raises(InputError, match=words):
        Likelihoods.from_table(table, BINS, **options)
