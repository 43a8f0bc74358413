import numpy as np
import pytest
from scipy import stats

import calibrant as cb
from tests.calibration.pipelines import SD, codes, finding, fit, fit_coin, normal_fit, simulate, simulate_coin

LEVELS = np.array([0.68, 0.95])


@pytest.mark.parametrize("pipeline", [(simulate, fit), (simulate_coin, fit_coin)])
def test_exact_posteriors_have_nominal_coverage(pipeline):
    """False alarm: 1 in 100."""
    result = cb.coverage(*pipeline, n_sims=1500, rng=0)
    assert result.passed
    np.testing.assert_allclose(result.stderr, np.sqrt(LEVELS * (1 - LEVELS) / 1500))
    assert (abs(result.coverage - LEVELS) < 4 * result.stderr).all(axis=None)


@pytest.mark.parametrize(("width", "code"), [(0.6, "under-coverage"), (1.8, "over-coverage")])
def test_coverage_of_a_wrong_width_matches_its_closed_form(width, code):
    quantities = {"rate": lambda params: np.exp(params["mu"])}
    result = cb.coverage(simulate, normal_fit(width=width), levels=[0.68], quantities=quantities, rng=1)
    expected = 2 * stats.norm.cdf(width * stats.norm.ppf(0.84)) - 1
    np.testing.assert_allclose(result.coverage[0.68], expected, atol=4 * result.stderr[0.68])
    assert "The same goes for rate" in finding(result, code).message
    assert result.verdict == result.sbc.verdict == "fail"


@pytest.mark.parametrize(("mu", "verdict"), [(0.0, "pass"), (3.0, "fail")])
def test_coverage_at_a_fixed_truth_matches_its_closed_form(mu, verdict):
    result = cb.coverage(lambda rng: ({"mu": mu}, rng.normal(mu)), fit, n_sims=500, rng=2)
    reach = SD * stats.norm.ppf((1 + LEVELS) / 2)
    expected = stats.norm.cdf(reach, mu / 2, 0.5) - stats.norm.cdf(-reach, mu / 2, 0.5)
    np.testing.assert_allclose(result.coverage.loc["mu"], expected, atol=4 * 0.5 / np.sqrt(500))
    assert result.verdict == verdict
    assert "one fixed truth" in result.document().summary


def test_a_level_needs_enough_draws():
    assert cb.coverage(simulate, normal_fit(size=300), levels=[0.99], n_sims=10, rng=0).sbc.n_draws == 199
    assert "level-unresolved" in codes(cb.sbc(simulate, fit, n_sims=10, rng=0).coverage([0.999]))
    with pytest.raises(cb.InputError, match="probabilities"):
        cb.coverage(simulate, fit, levels=(68, 95))


def test_a_run_that_stopped_early_cannot_pass_on_coverage():
    assert not cb.coverage(simulate, normal_fit(bias=1), levels=[0.1], stop_early=True, rng=0).passed


def test_no_successful_fit_is_inconclusive():
    result = cb.coverage(simulate, lambda y, rng: 1 / 0, n_sims=3, rng=0)
    assert "INCONCLUSIVE" in repr(result)
    assert result.coverage.empty
