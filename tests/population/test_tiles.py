import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibrant.population import lanes, tiles


def banded_rows(rng, n_rows, n_columns):
    distances = np.arange(n_columns) - rng.uniform(0, n_columns, (n_rows, 1))
    values = np.exp(-0.5 * distances**2)
    return values / values.max(axis=1, keepdims=True)


@given(st.integers(1, 300), st.integers(1, 70), st.booleans(), st.sampled_from([1e-30, 1.0, 1e30]))
def test_sums_match_numpy(n_rows, n_columns, weighted, size):
    rng = np.random.default_rng([n_rows, n_columns])
    values, x = banded_rows(rng, n_rows, n_columns), size * rng.uniform(0.01, 1, n_columns)
    weights = rng.integers(0, 3, n_rows).astype(float) if weighted else np.ones(n_rows)
    offsets = size * rng.random(n_rows) * weighted
    half = n_rows // 2
    parts = [tiles.tile_rows(values[rows], weights[rows], offsets[rows]) for rows in (slice(half), slice(half, None))]
    tiled = tiles.join_tiles(parts)
    means, gradient = values @ x + offsets, np.zeros(n_columns)
    tiles.add_gradient(tiled, x, 0.0, gradient)
    assert tiles.log_likelihood(tiled, x) == pytest.approx(weights @ np.log(means), abs=1e-5)
    np.testing.assert_allclose(gradient, (weights / means) @ values, rtol=1e-6, atol=1e-15 / size)
    column_sums = np.zeros(n_columns)
    for rows in tiles.dense_rows(tiled):
        column_sums[rows.columns] += rows.weights @ rows.values
    np.testing.assert_allclose(column_sums, weights @ values, rtol=1e-6, atol=1e-15)


def test_a_product_of_rows_that_would_underflow_is_still_exact():
    values = np.tile([1.0, 0.0], (128, 1))
    tiled = tiles.tile_rows(values, np.ones(128), np.zeros(128))
    assert tiles.log_likelihood(tiled, np.array([1e-40, 1.0])) == pytest.approx(128 * np.log(1e-40))
    assert tiles.log_likelihood(tiled, np.array([0.0, 1.0])) == -np.inf


def test_weighted_rows_take_logarithms_to_the_last_digits():
    tiled = tiles.tile_rows(np.ones((1, 1)), np.array([2.0]), np.zeros(1))
    points = np.concatenate([np.geomspace(1e-320, 1e280, 2000), np.linspace(0.5, 2, 2000)])
    np.testing.assert_allclose(tiles.log_likelihoods(tiled, points[:, None]), 2 * np.log(points), rtol=2e-15)
    np.testing.assert_equal(tiles.log_likelihoods(tiled, np.array([[0.0], [np.nan]])), [-np.inf, np.nan])


def test_narrow_rows_are_stored_as_a_band():
    values = banded_rows(np.random.default_rng(0), 6400, 200)
    assert tiles.tile_rows(values, np.ones(6400), np.zeros(6400)).values.size < 0.15 * values.size


def test_matrix_products_match_numpy():
    rng = np.random.default_rng(0)
    matrix, vector, out = rng.normal(size=(70, 70)), rng.normal(size=70), lanes.aligned_zeros(128)
    lanes.times_matrix(vector, lanes.padded(matrix), out)
    np.testing.assert_allclose(out[:70], vector @ matrix)
    tiles.multiply(tiles.tile_rows(matrix, np.ones(70), np.zeros(70), in_order=True), vector, out)
    np.testing.assert_allclose(out[:70], matrix @ vector, atol=1e-5)
