import numpy as np
import pytest

import calibrant as cb
from calibrant.testing import assert_calibrated, assert_converged
from tests.calibration.pipelines import fit, normal_fit, simulate


def test_assert_calibrated_takes_functions_a_pipeline_or_a_result():
    result = assert_calibrated(simulate, fit, n_sims=60)
    assert assert_calibrated(cb.Pipeline(simulate, fit), n_sims=60).ranks.equals(result.ranks)
    assert assert_calibrated(result) is result
    with pytest.raises(cb.InputError, match="cannot take alpha"):
        assert_calibrated(result, alpha=0.1)


def test_assert_calibrated_says_what_is_wrong_and_refuses_an_inconclusive_run():
    with pytest.raises(AssertionError, match=r"mu: the posterior is .* too narrow"):
        assert_calibrated(simulate, normal_fit(width=0.5))
    with pytest.raises(AssertionError, match="inconclusive"):
        assert_calibrated(simulate, fit, n_sims=2)


def test_assert_converged_names_the_variable():
    chains = np.random.default_rng(0).normal(size=(4, 1000))
    assert assert_converged(assert_converged({"mu": chains})).passed
    with pytest.raises(AssertionError, match="mu"):
        assert_converged({"mu": chains + np.arange(4)[:, None]})
