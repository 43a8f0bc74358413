"""Unless a test says otherwise, a right pipeline fails it by chance once in 100, and a planted fault is gross."""

import json
import sys
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

import calibrant as cb
from calibrant.calibration.sequential import Evidence
from tests.calibration.pipelines import (
    SD,
    codes,
    finding,
    fit,
    fit_coin,
    log_likelihood,
    normal_fit,
    simulate,
    simulate_coin,
)


def test_an_exact_posterior_passes_and_the_pass_says_what_it_is_worth():
    result = cb.sbc(simulate, fit, log_likelihood, quantities={"square": lambda p: p["mu"] ** 2}, rng=0)
    assert result.verdict == "pass"
    assert list(result.ranks) == list(result.pvalues("width").index) == ["mu", "square", "log_likelihood"]
    assert result.ranks.shape == (300, 3)
    assert f"{result.detectable.too_narrow:.0%} too narrow" in finding(result, "sensitivity").message
    assert json.loads(result.to_json())["verdict"] == "pass"


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ({"width": 0.6}, "too-narrow", "% too narrow ("),
        ({"width": 1.7}, "too-wide", "% too wide ("),
        ({"bias": 0.6}, "biased", "sd too high ("),
        ({"bias": -0.6}, "biased", "sd too low ("),
        ({"bias": 50}, "biased", "far too high"),
        ({"width": 1e-4}, "too-narrow", "far too narrow"),
    ],
)
def test_a_fault_is_named(fault, code, words):
    result = cb.sbc(simulate, normal_fit(**fault), n_sims=200, rng=1)
    assert result.verdict == "fail"
    assert finding(result, code).variable == "mu"
    assert words in finding(result, code).message


def test_a_bernoulli_parameter_has_uniform_ranks():
    assert cb.sbc(simulate_coin, fit_coin, n_sims=500, rng=2).passed


def test_fits_of_unequal_length_share_one_scale():
    def ragged(y, rng):
        return normal_fit(size=rng.choice([7, 30, 99, 400]))(y, rng)

    with pytest.warns(cb.CalibrantWarning, match="below n_draws"):
        result = cb.sbc(simulate, ragged, n_sims=600, rng=3)
    assert result.passed
    assert set(result.n_kept) == {7, 30, 99}
    assert result.rank_array[result.n_kept == 7].max() > 90


@pytest.mark.parametrize("shape", [(1000,), (4, 250)])
def test_correlated_draws_are_thinned_by_their_ess(shape):
    def sticky(y, rng, memory=0.95):
        noise = rng.normal(size=shape)
        noise[..., 1:] *= np.sqrt(1 - memory**2)
        return y / 2 + SD * signal.lfilter([1], [1, -memory], noise)

    with pytest.warns(cb.CalibrantWarning, match="smallest bulk ESS"):
        result = cb.sbc(simulate, sticky, n_sims=200, rng=4)
    assert not result.rejected.any()
    assert result.typical_kept < 25
    assert not result.failures
    assert ("unconverged-fits" in codes(result)) == (len(shape) == 2)


def test_a_fit_that_returns_the_prior_does_not_pass():
    def prior(y, rng):
        return rng.normal(size=99)

    assert finding(cb.sbc(simulate, prior, rng=5), "no-contraction").severity == "inconclusive"
    assert not cb.sbc(simulate, prior, lambda params, y: 0.0, rng=5).passed
    assert "worse than the truth" in finding(cb.sbc(simulate, prior, log_likelihood, rng=5), "wrong-joint").message


def test_right_marginals_with_a_wrong_correlation_are_caught_by_the_log_likelihood():
    def simulate_sum(rng):
        theta = rng.normal(size=2)
        return {"theta": theta}, rng.normal(theta.sum(), 0.5)

    def mean_field(y, rng):
        return rng.normal(y / 2.25, np.sqrt(1 - 1 / 2.25), (99, 2))

    result = cb.sbc(simulate_sum, mean_field, lambda p, y: -2 * (y - p["theta"].sum()) ** 2, n_sims=150, rng=6)
    assert result.table["passed"][["theta[0]", "theta[1]", "log_likelihood"]].tolist() == [True, True, False]


def test_tarp_catches_a_wrong_correlation_without_a_likelihood():
    rng = np.random.default_rng(7)
    truths = np.repeat(rng.normal(size=(300, 1)), 8, axis=1)
    result = cb.sbc_from_draws(rng.normal(size=(300, 99, 8)), truths, rng=0)
    assert [found.variable for found in result.findings if found.severity == "fail"] == ["tarp"]


def test_failed_fits_are_recorded_and_can_be_replayed():
    def fragile(y, rng):
        if y > 2:
            raise FloatingPointError("overflow")
        return fit(y, rng)

    result = cb.sbc(simulate, fragile, rng=8)
    assert result.verdict == "inconclusive"
    assert "when mu is large" in finding(result, "failed-fits").message
    assert result.n_sims + len(result.failures) == 300
    failure = result.failures[0]
    assert (failure.kind, failure.seed, failure.error) == ("error", 8, "fit raised FloatingPointError: overflow")
    assert failure.truth["mu"] == result.simulation(failure.index)[0]["mu"]
    with pytest.raises(FloatingPointError):
        result.replay(failure.index)


@pytest.mark.parametrize(
    ("broken", "kind"),
    [(lambda: np.full(99, np.nan), "not finite"), (lambda: np.empty(0), "unreadable"), (sys.exit, "error")],
)
def test_a_run_in_which_every_fit_fails_still_reports(broken, kind):
    result = cb.sbc(simulate, lambda y, rng: broken(), n_sims=3, rng=0)
    assert result.verdict == "inconclusive"
    assert [failure.kind for failure in result.failures] == [kind] * 3
    assert "3 of 3 simulations" in repr(result)


def test_ctrl_c_returns_what_is_done():
    calls = iter(range(100))

    def interrupted(y, rng):
        if next(calls) == 40:
            raise KeyboardInterrupt
        return fit(y, rng)

    result = cb.sbc(simulate, interrupted, rng=9)
    assert (result.verdict, result.ending) == ("inconclusive", "interrupted")
    assert result.ranks.equals(cb.sbc(simulate, fit, n_sims=40, rng=9).ranks)


def test_early_stopping_ends_a_hopeless_run_but_not_a_right_one():
    stopped = cb.sbc(simulate, normal_fit(width=0.3), stop_early=True, rng=10)
    assert (stopped.verdict, stopped.ending) == ("fail", "stopped early")
    assert stopped.n_sims < 40
    assert cb.sbc(simulate, fit, stop_early=True, rng=10).n_sims == 300


@given(st.integers(0, 2**60), st.integers(1, 8))
def test_a_simulation_depends_only_on_the_seed_and_its_number(seed, n_sims):
    short, long = (cb.sbc(simulate, fit, n_sims=count, rng=seed) for count in (n_sims, 9))
    np.testing.assert_array_equal(short.rank_array, long.rank_array[:n_sims])


def test_a_run_without_a_seed_records_one_that_repeats_it():
    first = cb.sbc(simulate, fit, n_sims=12)
    assert first.ranks.equals(cb.sbc(simulate, fit, n_sims=12, rng=first.seed).ranks)


@pytest.mark.parametrize(
    "dress",
    [
        lambda draws: draws,
        lambda draws: draws.ravel().tolist(),
        lambda draws: draws.reshape(-1, 1),
        lambda draws: {"mu": draws, "extra": "ignored"},
        lambda draws: pd.DataFrame({"mu": draws.ravel()}),
        lambda draws: cb.Draws({"mu": draws}).to_datatree(),
        lambda draws: SimpleNamespace(draws=cb.Draws({"mu": draws}), diagnosis=cb.diagnose({"mu": draws})),
    ],
)
def test_every_form_of_draws_gives_the_same_ranks(dress):
    chains = normal_fit(size=(4, 200))
    result = cb.sbc(simulate, lambda y, rng: dress(chains(y, rng)["mu"]), n_sims=5, rng=11)
    assert result.ranks.equals(cb.sbc(simulate, chains, n_sims=5, rng=11).ranks)


def test_a_fits_own_diagnosis_is_reused():
    def diagnosed(y, rng):
        draws = cb.Draws(normal_fit(size=(4, 200))(y, rng))
        return SimpleNamespace(draws=draws, diagnosis=cb.diagnose(draws).with_findings([cb.Finding("own", "fail", "")]))

    assert "own: 3" in finding(cb.sbc(simulate, diagnosed, n_sims=3, rng=0), "unconverged-fits").message


def test_zeros_tiny_values_rounding_and_single_precision_raise_no_alarm():
    def simulate_sparse(rng):
        fractions = rng.dirichlet([0.002, 1, 1])
        return {"fractions": fractions, "tiny": 1e-300 * fractions[1], "fixed": 0.1}, rng.multinomial(20, fractions)

    def conjugate(counts, rng):
        fractions = rng.dirichlet(counts + np.array([0.002, 1, 1]), 99)
        fractions /= fractions.sum(axis=1, keepdims=True)
        return {"fractions": fractions, "tiny": 1e-300 * fractions[:, 1], "fixed": np.full(99, 0.1, np.float32)}

    result = cb.sbc(simulate_sparse, conjugate, quantities={"total": lambda p: p["fractions"].sum()}, rng=12)
    assert result.passed
    assert result.table["contraction"]["tiny"] == pytest.approx(result.table["contraction"]["fractions[1]"])


def test_integer_truths_reach_the_log_likelihood_as_integers():
    def as_floats(y, rng):
        return fit_coin(y, rng)["heads"].astype(float)

    def simulate_label(rng):
        truth, y = simulate_coin(rng)
        return {"heads": int(truth["heads"])}, y

    result = cb.sbc(simulate_label, as_floats, lambda p, y: -((y - [0, 1][p["heads"]]) ** 2), n_sims=5, rng=0)
    assert not result.failures


def test_a_fixed_truth_or_a_handful_of_simulations_does_not_pass():
    assert "fixed-truth" in codes(cb.sbc(lambda rng: ({"mu": 0.0}, rng.normal()), fit, n_sims=12, rng=0))
    assert cb.sbc(simulate, fit, n_sims=3, rng=0).verdict == "inconclusive"


def test_memory_does_not_grow_with_the_draws_of_past_fits():
    big = normal_fit(size=50_000)
    cb.sbc(simulate, big, n_sims=1, rng=0)
    tracemalloc.start()
    cb.sbc(simulate, big, n_sims=50, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * 50_000 * 8


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((simulate, lambda y: y), {}, r"fit\(data, rng\)"),
        ((lambda rng: 1.0, fit), {}, r"\(truth, data\)"),
        ((simulate, lambda y, rng: {"mu_": np.zeros(99)}), {}, "Did you mean 'mu_'"),
        ((simulate, lambda y, rng: np.zeros((2, 99, 3))), {}, r"\(chain, draw\)"),
        ((simulate, lambda y, rng: np.zeros((99, 3))), {}, "99 chains of 3 draws"),
        ((simulate, lambda y, rng: None), {}, "returned None"),
        ((simulate, fit), {"alpha": 5}, "false-alarm rate"),
        ((simulate, fit), {"n_sims": 10**9}, "past the limit"),
        ((simulate, fit), {"timeout": -1}, "positive number"),
        ((simulate, fit), {"executor": "dask"}, "Dask Client"),
        ((simulate, fit), {"quantities": {"mu": lambda p: 0}}, "both a parameter"),
        ((lambda rng: ({"mu": np.zeros(rng.integers(1, 9))},) * 2, lambda d, rng: [d["mu"]] * 99), {}, "shapes the"),
    ],
)
def test_bad_input_is_refused(arguments, options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.sbc(*arguments, rng=0, **options)


@pytest.mark.slow
@pytest.mark.parametrize("pipeline", [(simulate, fit), (simulate_coin, fit_coin)], ids=["continuous", "discrete"])
def test_false_alarms_stay_within_alpha_over_2000_runs(pipeline):
    """Each count is held to its 99.9% binomial bound. One long run is cut into 2,000 runs of 30 simulations."""
    whole, alpha = cb.sbc(*pipeline, n_sims=60_000, alpha=0.05, rng=13), 0.05
    alarms = []
    for ranks in whole.rank_array.reshape(2000, 30, 1):
        run = replace(whole, rank_array=ranks, indices=whole.indices[:30])
        evidence = Evidence(99, alpha)
        early = any(map(evidence.add, ranks)) or replace(run, stop_early=True).rejected.any()
        alarms.append([*(pvalues[0] <= alpha for pvalues in run._pvalues.values()), run.rejected.any(), early])
    print("false alarms:", np.sum(alarms, axis=0))
    assert (np.sum(alarms, axis=0) <= stats.binom.ppf(0.999, 2000, alpha)).all()
