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


@pytest.mark.parametrize(
    ("estimates", "targets", "message"),
    [
        (np.zeros((9, 5, 2)), np.zeros((5, 2)), "first axis"),
        (np.zeros((5, 9, 2)), np.zeros((5, 3)), "shape"),
        (np.zeros((5, 99, 2)), np.zeros(5), "2 entries"),
        ({"a": np.zeros((5, 9))}, np.zeros(5), "both be"),
        ({"a": np.zeros((5, 9))}, {"b": np.zeros(5)}, "'b'"),
        ({"a": np.zeros((5, 9)), "taus": np.zeros((5, 9))}, {"a": np.zeros(5), "tau": np.zeros(5)}, "mean 'taus'"),
        (np.zeros((0, 9)), np.zeros(0), "at least 1"),
    ],
)
def test_bad_input_is_refused(estimates, targets, message):
    with pytest.raises(cb.InputError, match=message):
        cb.sbc_from_draws(estimates, targets)
