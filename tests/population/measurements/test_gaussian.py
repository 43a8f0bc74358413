import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from calibrant.core.errors import InputError
from calibrant.population import Bins, Likelihoods
from calibrant.population.measurements.gaussian import GaussianMeasurements

BINS = Bins([0, 0.1, 0.4, 0.5, 1])
GRID = Bins.grid(Bins([0, 0.3, 1]), Bins.linear(-1, 1, 3))


def log_averages(value, error, edges):
    """By SciPy's log distribution function, mirrored into the lower tail."""
    left, right = (edges[:-1] - value) / error, (edges[1:] - value) / error
    near = special.log_ndtr(np.where(left > 0, -left, right))
    far = special.log_ndtr(np.where(left > 0, -right, left))
    return near + np.log(-np.expm1(far - near)) - np.log(np.diff(edges))


@given(st.floats(-100, 100), st.floats(-3, 2), st.booleans())
def test_rows_are_accurate_far_into_both_tails(n_errors, log_error, cells):
    error = 10.0**log_error
    value = 0.45 + n_errors * error
    values, scale = GaussianMeasurements(np.array([[value]]), np.array([[error]])).rows(BINS, 0, 1, cells)
    expected = log_averages(value, error, BINS.column_axes(cells)[0])
    kept = expected > expected.max() - 600
    np.testing.assert_allclose(np.log(values[0, kept]) + scale, expected[kept], atol=1e-8, rtol=1e-11)
    assert values.max() == 1
    assert values[0, ~kept].max(initial=0) < 1e-250


def test_errors_far_wider_than_the_bins_give_the_density():
    np.testing.assert_allclose(Likelihoods.from_gaussian([3e14], 1e14, BINS).table, stats.norm.pdf(3) / 1e14, 1e-9)


def test_an_error_of_zero_is_an_exact_measurement():
    table = Likelihoods.from_gaussian([0, 0.4, 1], 0, BINS).table
    np.testing.assert_allclose(table, np.eye(4)[[0, 2, 3]] / BINS.volumes)


def test_independent_errors_on_a_grid_multiply(cell_table):
    values, errors = np.array([[0.2, 0.5], [0.9, -1.2]]), np.array([0.2, 0.4])
    lows, sides = GRID.column_boxes(cells=True)
    law = stats.norm(values[:, None], errors)
    expected = ((law.cdf(lows + sides) - law.cdf(lows)) / sides).prod(axis=2)
    np.testing.assert_allclose(cell_table(Likelihoods.from_gaussian(values, errors, GRID)), expected, 1e-7)


@pytest.mark.parametrize(("correlation", "errors"), [(0.7, (0.2, 0.5)), (-0.99, (0.3, 0.3)), (0.5, (0.01, 2.0))])
def test_correlated_errors_match_quadrature(correlation, errors, cell_table):
    value = np.array([0.31, -0.2])
    covariance = np.outer(errors, errors) * [[1, correlation], [correlation, 1]]
    data = Likelihoods.from_covariances([value], covariance, GRID)

    def average(low, side):
        def slab(z):
            ends = (np.array([low[1], low[1] + side[1]]) - value[1]) / errors[1] - correlation * z
            return np.exp(-z * z / 2) * np.diff(special.ndtr(ends / np.sqrt(1 - correlation**2)))[0]

        span = np.clip((np.array([low[0], low[0] + side[0]]) - value[0]) / errors[0], -15, 15)
        return integrate.quad(slab, *span)[0] / np.sqrt(2 * np.pi) / side.prod()

    expected = np.array(list(map(average, *GRID.column_boxes(cells=True))))
    np.testing.assert_allclose(cell_table(data)[0], expected, rtol=1e-4, atol=1e-7 * expected.max())
    np.testing.assert_allclose(data.table[0], expected.reshape(6, 9).mean(axis=1), 1e-4, 1e-7 * expected.max())


def test_three_correlated_dimensions_match_the_orthant_formula():
    bins = Bins.grid(*[Bins([-10, 0, 10])] * 3)
    correlation = np.array([[1, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 1]])
    masses = Likelihoods.from_gaussian([[0, 0, 0]], 1, bins, correlation=correlation).table[0] * bins.volumes
    assert masses.sum() == pytest.approx(1, abs=1e-6)
    assert masses[-1] == pytest.approx(1 / 8 + np.arcsin([0.5, -0.3, 0.2]).sum() / (4 * np.pi), abs=1e-6)


def test_an_exact_coordinate_has_no_correlation():
    values, errors = [[0.2, 0.1], [0.5, 0.9], [0.5, 0.5]], [[0, 0.3], [0.2, 0], [0.1, 0.1]]
    linked = Likelihoods.from_gaussian(values, errors, GRID, correlation=0.8).table
    np.testing.assert_allclose(linked[:2], Likelihoods.from_gaussian(values, errors, GRID).table[:2], 1e-5)


def test_relative_errors_do_not_depend_on_the_values():
    first, second = (Likelihoods.from_gaussian([value], 0.2, BINS).relative_errors for value in (0.05, 0.9))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(Likelihoods.from_gaussian([0], 0.5, Bins.linear(0, 1, 4)).relative_errors, [[2]])


@pytest.mark.parametrize(
    ("values", "errors", "words"),
    [
        ([0.1, 0.2, 0.3], [0.1, -99, np.nan], r"2 rows have .* negative error: rows 1 \(-99\) and 2 \(nan\)"),
        ([0.1, np.nan], 0.1, "1 row has a missing or infinite value: row 1"),
        (np.ma.masked_equal([0.1, 0.2], 0.2), 0.1, "missing or infinite value: row 1"),
        ([-99] * 7, 0.1, r"7 rows .* outside the bins: rows 0 \(-99\), .* and 2 more.*Widen"),
        ([1.001], 0, "outside the bins"),
        ([0.1, 0.2], [0.1] * 3, "errors has shape"),
        ([], 0.1, "no objects"),
        (["a"], 0.1, "must be numbers"),
    ],
)
def test_bad_measurements_are_named(values, errors, words):
    with pytest.raises(InputError, match=words):
        Likelihoods.from_gaussian(values, errors, BINS)


@pytest.mark.parametrize(
    ("value", "correlation", "words"),
    [
        ([0.5, 0], 1.0, "stronger than"),
        ([0.5, 0], np.nan, "malformed"),
        ([0.5, 0], [[0.04, 0], [0, 0.04]], "from_covariances"),
        ([1.5, -1.5], 0.9, "outside the bins"),
    ],
)
def test_bad_correlated_measurements_are_named(value, correlation, words):
    with pytest.raises(InputError, match=words):
        Likelihoods.from_gaussian([value], 0.1, GRID, correlation=correlation)
