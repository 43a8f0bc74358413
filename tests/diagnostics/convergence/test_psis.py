import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import calibrant as cb
from calibrant.diagnostics import psis


def codes(result):
    return [finding.code for finding in result.findings]


@pytest.fixture
def ratios():
    return np.random.default_rng(0).normal(size=2000)


def test_matches_the_r_package_loo(shared_data):
    folder = shared_data / "loo_psis"
    ratios = -pd.read_csv(folder / "loglik.csv").drop(columns=["chain", "draw"]).to_numpy()
    expected = pd.read_csv(folder / "reference.csv")
    weights = pd.read_csv(folder / "reference_log_weights.csv").to_numpy()
    result = psis(ratios, expected["r_eff"])
    np.testing.assert_allclose(result.pareto_k, expected["pareto_k"], rtol=0, atol=1e-10)
    np.testing.assert_allclose(result.log_weights, weights - logsumexp(weights, axis=0), rtol=0, atol=1e-10)
    np.testing.assert_allclose(result.ess, expected["n_eff"], rtol=1e-10)
    np.testing.assert_allclose(psis(ratios.T, expected["r_eff"], axis=1).log_weights, result.log_weights.T)


@given(st.floats(-1500, 1500))
def test_a_shift_changes_nothing(shift):
    ratios = np.random.default_rng(1).normal(size=500)
    moved, plain = psis(ratios + shift), psis(ratios)
    assert moved.pareto_k == pytest.approx(plain.pareto_k, abs=1e-9)
    np.testing.assert_allclose(moved.log_weights, plain.log_weights, atol=1e-9)
    assert logsumexp(moved.log_weights) == pytest.approx(0, abs=1e-12)


def test_minus_infinity_is_zero_weight(ratios):
    ratios[ratios < 0] = -np.inf
    before, result = ratios.copy(), psis(ratios - 1500)
    np.testing.assert_array_equal(np.isneginf(result.log_weights), np.isneginf(ratios))
    np.testing.assert_array_equal(ratios, before)
    assert result.passed


def test_a_flat_tail_gives_its_true_reason(ratios):
    for flat in (np.full(1000, -1500.0), np.minimum(ratios, 0.0)):
        result = psis(flat)
        assert np.isnan(result.pareto_k)
        assert codes(result) == ["flat-weight-tail"]
        np.testing.assert_allclose(result.log_weights, flat - logsumexp(flat))


def test_tails_that_cannot_be_fitted_never_pass(ratios):
    assert codes(psis(ratios[:10])) == ["short-weight-tail"]
    assert codes(psis(np.where(ratios > 3, 0, -np.inf))) == ["short-weight-tail"]
    assert codes(psis(np.where(ratios > 3, 9.0, 0.0))) == ["tied-weight-tail"]


@pytest.mark.parametrize("width", [8, 300, 1e5])
def test_dominated_weights_fail(ratios, width):
    result = psis(width * ratios)
    assert result.pareto_k > 0.7
    assert result.verdict == "fail"
    assert "high-pareto-k" in repr(result)


@pytest.mark.parametrize("bad", [[], 1.0, [0.0, np.nan], [0.0, np.inf], [-np.inf] * 3])
def test_ratios_that_define_no_weights_are_refused(bad):
    with pytest.raises(cb.InputError, match="log_ratios"):
        psis(bad)
