import warnings

import numpy as np
import pandas as pd
import pytest

import calibrant as cb
from tests.calibration.pipelines import SD, finding


def exact(n_sims=100, n_draws=50, shape=(2,), seed=0):
    rng = np.random.default_rng(seed)
    targets = rng.normal(size=(n_sims, *shape))
    return rng.normal(rng.normal(targets)[:, None] / 2, SD, (n_sims, n_draws, *shape)), targets


def test_ranks_count_the_draws_below_and_dicts_give_the_same():
    estimates, targets = exact()
    result = cb.sbc_from_draws(estimates, targets, rng=0)
    assert result.passed  # false alarm: 1 in 100
    np.testing.assert_array_equal(result.ranks[["theta[0]", "theta[1]"]], (estimates < targets[:, None]).sum(axis=1))
    assert result.ranks.equals(cb.sbc_from_draws({"theta": estimates, "other": 1}, {"theta": targets}, rng=0).ranks)


def test_a_simulator_s_whole_output_serves_as_the_targets():
    estimates, targets = exact()
    result = cb.sbc_from_draws({"theta": estimates}, {"x": object(), "theta": targets, "n": 20}, rng=0)
    assert result.ranks.equals(cb.sbc_from_draws(estimates, targets, rng=0).ranks)
    assert result.passed
    assert "'x' and 'n'" in finding(result, "no-estimates").message


def test_targets_can_be_a_table():
    estimates, targets = exact(shape=())
    result = cb.sbc_from_draws({"mu": estimates}, pd.DataFrame({"mu": targets}, index=range(100, 0, -1)), rng=0)
    np.testing.assert_array_equal(result.ranks["mu"], (estimates < targets[:, None]).sum(axis=1))


def test_a_planted_bias_is_named_and_a_nan_costs_one_simulation():
    estimates, targets = exact()
    estimates[..., 1] += SD
    estimates[4, 0, 0] = np.nan
    result = cb.sbc_from_draws(estimates, targets, rng=0)
    assert finding(result, "biased").variable == "theta[1]"
    assert [failure.index for failure in result.failures] == [4]


def test_lists_of_unequal_length_share_one_scale():
    estimates, targets = exact(n_sims=300, shape=())
    with pytest.warns(cb.CalibrantWarning, match="down to 10"):
        result = cb.sbc_from_draws([draws[: 10 + 40 * (i % 2)] for i, draws in enumerate(estimates)], targets, rng=0)
    assert (result.n_draws, result.verdict) == (50, "pass")  # false alarm: 1 in 100


def test_a_given_log_likelihood_catches_the_prior():
    rng = np.random.default_rng(1)
    targets, estimates = rng.normal(size=200), rng.normal(size=(200, 99))
    y = rng.normal(targets)
    result = cb.sbc_from_draws(
        {"log_likelihood": -((y[:, None] - estimates) ** 2), "mu": estimates},
        {"log_likelihood": -((y - targets) ** 2), "mu": targets},
        rng=0,
    )
    assert result.names == ("mu", "log_likelihood")
    assert finding(result, "wrong-joint").variable == "log_likelihood"


@pytest.mark.parametrize("n_steps", [5, 30])
def test_a_constant_that_is_drawn_once_per_step_is_not_read_as_chains(n_steps):
    estimates, targets = exact(n_draws=30 * n_steps, shape=(1,))
    result = cb.sbc_from_draws(estimates.reshape(100, 30, n_steps, 1), targets, rng=0)
    assert not any(result.problems)
    assert result.ranks.equals(cb.sbc_from_draws(estimates, targets, rng=0).ranks)


def test_a_constant_that_is_copied_to_every_step_counts_once():
    estimates, targets = exact()
    result = cb.sbc_from_draws(np.repeat(estimates[:, :, None], 8, axis=2), targets, rng=0)
    assert result.ranks.equals(cb.sbc_from_draws(estimates, targets, rng=0).ranks)


def test_a_constant_is_ranked_beside_a_path():
    (paths, true_paths), (constants, true_constants) = exact(shape=(4, 1)), exact(n_draws=200, shape=(1,), seed=1)
    estimates = {"v": paths, "tau": constants.reshape(100, 50, 4, 1)}
    result = cb.sbc_from_draws(estimates, {"v": true_paths, "tau": true_constants}, rng=0)
    assert (result.n_draws, result.n_parameters, result.verdict) == (50, 5, "pass")  # false alarm: 1 in 100


def test_chains_of_a_vector_of_one_are_still_diagnosed():
    estimates, targets = exact(n_sims=10, n_draws=2000, shape=(1,))
    chains = estimates.reshape(10, 4, 500, 1) + 0.3 * np.arange(4)[:, None, None]
    with warnings.catch_warnings(action="ignore", category=cb.CalibrantWarning):
        assert all("rhat" in codes for codes in cb.sbc_from_draws(chains, targets, rng=0).problems)


@pytest.mark.parametrize(
    ("estimates", "targets", "message"),
    [
        (np.zeros((9, 5, 2)), np.zeros((5, 2)), "first axis"),
        (np.zeros((5, 9, 2)), np.zeros((5, 3)), "shape"),
        (np.zeros((5, 99, 2)), np.zeros(5), "2 entries"),
        ({"a": np.zeros((5, 9))}, np.zeros(5), "both be"),
        ({"a": np.zeros((5, 9))}, {"b": np.zeros(5)}, "'b'"),
        ({"a": np.zeros((5, 9)), "taus": np.zeros((5, 9))}, {"a": np.zeros(5), "tau": np.zeros(5)}, "mean 'taus'"),
        (np.zeros((5, 9)), [None] * 5, "not None"),
        (np.zeros((0, 9)), np.zeros(0), "at least 1"),
    ],
)
def test_bad_input_is_refused(estimates, targets, message):
    with pytest.raises(cb.InputError, match=message):
        cb.sbc_from_draws(estimates, targets)
