import tracemalloc

import numpy as np
import pytest

from calibrant.core.errors import InputError
from calibrant.population import Bins, Likelihoods

BINS = Bins.linear(0, 1, 2)
RESPONSE = np.array([[0.5, 0.1], [0.2, 0.3], [0.0, 0.0]])


def test_a_channel_is_a_row_whose_weight_is_its_count():
    data = Likelihoods.from_counts([4, 0, 2], RESPONSE, BINS, background=[0, 0, 1.5])
    np.testing.assert_allclose(data.table, RESPONSE)
    np.testing.assert_allclose(data.efficiency, [0.7, 0.4])
    assert (data.weights.tolist(), data.background.tolist()) == ([4, 0, 2], [0, 0, 1.5])
    assert data.response_concentration is None
    assert not data.resolves_cells


def test_a_finer_response_is_averaged(cell_table):
    fine = np.arange(16.0).reshape(2, 8) / 100
    data = Likelihoods.from_counts([1, 2], fine, BINS, grid=Bins.linear(0, 1, 8))
    np.testing.assert_allclose(data.table, [[0.015, 0.055], [0.095, 0.135]])
    fine[1] = 0.5 - fine[0]
    data = Likelihoods.from_counts([1, 2], fine, BINS, grid=Bins.linear(0, 1, 8))
    np.testing.assert_allclose(cell_table(data), fine)
    np.testing.assert_allclose(data.efficiency_on(cells=True), fine.sum(axis=0))


def test_tallies_give_a_dirichlet_for_each_true_bin():
    tallies = [[6, 1], [2, 3]]
    data = Likelihoods.from_tallies([5, 5], tallies, BINS, missed=[0, 4])
    np.testing.assert_allclose(data.response_concentration, [[6.5, 1.5], [2.5, 3.5], [1, 5]])
    np.testing.assert_allclose(data.table, [[0.65, 0.15], [0.25, 0.35]])
    complete = Likelihoods.from_tallies([5, 5], tallies, BINS)
    assert not complete.response_concentration[-1].any()
    np.testing.assert_allclose(complete.efficiency, 1)


def test_a_large_response_takes_memory_of_its_own_order():
    response = np.random.default_rng(0).dirichlet(np.ones(600), 600).T
    tracemalloc.start()
    data = Likelihoods.from_counts(np.full(600, 10**6), response, Bins.linear(0, 1, 600))
    assert sum(len(block.values) for block in data.blocks()) == 600
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * response.nbytes


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Likelihoods.from_counts([4, 0, 2], RESPONSE, BINS), "no background can reach: row 2.*from_tallies"),
        (lambda: Likelihoods.from_counts([4, 0.5, 0], RESPONSE, BINS), "raw counts"),
        (lambda: Likelihoods.from_counts([4, -1, 0], RESPONSE, BINS), "negative counts"),
        (lambda: Likelihoods.from_counts([4, 1, 0], RESPONSE.T, BINS), "Transpose"),
        (lambda: Likelihoods.from_counts([4, 1], [[0.9, 0.1], [0.4, 0.6]], BINS), "rows of the response add up to 1"),
        (lambda: Likelihoods.from_counts([4, 1, 0], RESPONSE, BINS, [1, 1]), "each of 3 channels"),
        (lambda: Likelihoods.from_tallies([4, 1, 0], RESPONSE, BINS), "from_counts"),
        (lambda: Likelihoods.from_tallies([4, 1], [[3, 0], [1, 0]], BINS), "No event was tallied"),
    ],
)
def test_bad_counts_are_named(build, words):
    with pytest.raises(InputError, match=words):
        build()
