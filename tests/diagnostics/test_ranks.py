import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from calibrant import InputError
from calibrant.diagnostics.ranks import random_ranks, rank_counts, rank_coverage, rank_histogram


@given(st.integers(0, 1000))
def test_a_rank_lies_within_its_ties(seed):
    rng = np.random.default_rng(seed)
    draws, truths = rng.integers(4, size=(7, 11, 2, 3)), rng.integers(4, size=(7, 2, 3))
    ranks = random_ranks(draws, truths, rng)
    assert ((draws < truths[:, None]).sum(axis=1) <= ranks).all()
    assert (ranks <= (draws <= truths[:, None]).sum(axis=1)).all()


def test_ties_are_broken_uniformly():
    """False alarm: 1 in 1,000."""
    ranks = random_ranks(np.zeros((5000, 9), bool), np.zeros(5000, bool), rng=0)
    assert stats.chisquare(np.bincount(ranks, minlength=10)).pvalue > 0.001


def test_nan_spoils_only_its_own_rank_and_tiny_values_keep_their_order():
    draws = np.array([[[0, 1, 1, -np.inf], [2e-300, np.nan, 2, 0]]])
    assert random_ranks(draws, [[1e-300, 0, np.nan, np.inf]]).tolist() == [[1, -1, -1, 2]]


def test_mismatched_shapes_are_refused():
    with pytest.raises(InputError, match=r"\(sim, draw, ...\)"):
        random_ranks(np.zeros((4, 9, 2)), np.zeros((4, 3)))


def test_101_ranks_in_20_bins_have_exact_shares_and_keep_empty_bins():
    uniform = rank_histogram(rank_counts(np.arange(101)[:, None], 100), 20)
    np.testing.assert_allclose(uniform.counts[:, 0], 101 * uniform.shares)
    assert rank_histogram(rank_counts(np.zeros((5, 1), int), 100), 20).counts[:, 0].tolist() == [5] + [0] * 19


@given(st.integers(1, 200), st.floats(0.01, 0.999))
def test_uniform_ranks_have_exactly_nominal_coverage(n_draws, level):
    assert rank_coverage(np.ones((n_draws + 1, 1), int), [level])[0, 0] == pytest.approx(level)
