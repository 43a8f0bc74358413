import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import calibrant as cb
from calibrant.calibration.effects import detectable, estimate_effect, rank_law
from calibrant.calibration.sequential import EARLY_SHARE, Evidence, _log_payoffs
from calibrant.diagnostics.ranks import rank_counts
from calibrant.diagnostics.uniformity import combined_pvalues, uniformity_pvalues
from tests.calibration.pipelines import normal_fit, simulate


def planted_ranks(rng, shape, bias=0.0, width=1.0):
    return rng.binomial(99, stats.norm.cdf(rng.normal(size=shape), bias, width))


def caught(ranks, alpha):
    return (combined_pvalues(uniformity_pvalues(ranks, 99)) <= alpha).mean()


@given(st.integers(1, 300), st.integers(1, 300))
def test_a_right_posterior_has_uniform_ranks_however_it_is_thinned(n_draws, n_kept):
    np.testing.assert_allclose(rank_law(0, 1, n_draws, min(n_kept, n_draws)), 1 / (n_draws + 1), rtol=2e-3)


@pytest.mark.parametrize(("bias", "width"), [(0, 0.82), (0.5, 1), (-0.3, 1.4)])
def test_the_estimate_finds_the_planted_fault(bias, width):
    ranks = planted_ranks(np.random.default_rng(0), (100_000, 1), bias, width)
    effect = estimate_effect(rank_counts(ranks, 99)[:, 0])
    assert (effect.bias.value, effect.width.value) == pytest.approx((bias, width), abs=0.015)  # over 4 errors


@pytest.mark.parametrize("fault", [{"width": 0.82}, {"bias": 0.25}, {"width": 1.3}])
def test_planned_simulations_give_the_planned_power(fault):
    """The plan counts on one test only, so the truth may be a little higher. The sampling error is 0.013."""
    plan = cb.sbc_power(**fault, alpha=0.001)
    assert plan.power == pytest.approx(0.8, abs=0.01)
    assert 0.76 < caught(planted_ranks(np.random.default_rng(1), (plan.n_sims, 1000), **fault), 0.001) < 0.87


def test_what_a_pass_claims_to_catch_is_caught():
    bias, narrow, wide = detectable(100, 99, 99, 0.01)
    for fault in ({"bias": bias}, {"width": 1 - narrow}, {"width": 1 + wide}):
        assert 0.76 < caught(planted_ranks(np.random.default_rng(2), (100, 1000), **fault), 0.01) < 0.87


@pytest.mark.parametrize(
    "fault", [{}, {"width": 0}, pytest.param({"bias": 1e-5}, marks=pytest.mark.slow), {"bias": 1, "power": 1}]
)
def test_a_plan_needs_a_fault_that_can_be_seen(fault):
    with pytest.raises(cb.InputError, match="fault"):
        cb.sbc_power(**fault)


@given(st.integers(1, 200))
def test_every_bet_is_fair_under_uniform_ranks(n_draws):
    np.testing.assert_allclose(np.exp(_log_payoffs(n_draws)).mean(axis=0), 1)


@pytest.mark.slow
def test_early_stopping_keeps_its_share_of_alpha_over_2000_long_runs():
    """The bound is passed by chance at most once in 1,000. Looking at a p-value each time would stop most runs."""
    runs = np.random.default_rng(3).integers(100, size=(2000, 300, 3))
    stops = sum(any(map(Evidence(99, 0.5).add, ranks)) for ranks in runs)
    print("stops:", stops)
    assert 0 < stops <= stats.binom.ppf(0.999, 2000, 0.5 * EARLY_SHARE)


@pytest.mark.slow
def test_a_posterior_18_percent_too_narrow_is_caught_and_measured():
    """With a power of 0.88, 200 runs fall below 0.8 once in 2,000."""
    results = [cb.sbc(simulate, normal_fit(width=0.82), alpha=0.001, rng=seed) for seed in range(200)]
    widths = np.array([result.effect("mu").width for result in results])
    power, held = (
        np.mean([r.verdict == "fail" for r in results]),
        np.mean((widths[:, 1] < 0.82) & (widths[:, 2] > 0.82)),
    )
    print("power, mean width, share of intervals that hold it:", power, widths[:, 0].mean(), held)
    assert power >= 0.8
    assert widths[:, 0].mean() == pytest.approx(0.82, abs=0.01)
    assert held >= stats.binom.ppf(0.001, 200, 0.95) / 200


def test_early_stopping_catches_half_the_width_within_60_simulations():
    results = [cb.sbc(simulate, normal_fit(width=0.5), alpha=0.001, stop_early=True, rng=seed) for seed in range(25)]
    print("median simulations:", median := np.median([result.n_sims for result in results]))
    assert all(result.verdict == "fail" for result in results)
    assert median <= 60
