import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, special, stats

import calibrant as cb
from calibrant import diagnostics as dg

REFERENCE = {
    "rhat_rank": dg.rhat,
    "rhat_raw": lambda x: dg.rhat(x, method="classic"),
    "ess_bulk": dg.ess_bulk,
    "ess_tail": dg.ess_tail,
    "ess_mean": dg.ess_mean,
    "ess_sd": dg.ess_sd,
    "ess_median": lambda x: dg.ess_quantile(x, 0.5),
    "ess_raw": lambda x: dg.ess_mean(x, split_chains=False),
    "ess_quantile01": lambda x: dg.ess_quantile(x, 0.01),
    "ess_quantile10": lambda x: dg.ess_quantile(x, 0.1),
    "ess_quantile30": lambda x: dg.ess_quantile(x, 0.3),
    "mcse_mean": dg.mcse,
    "mcse_sd": dg.mcse_sd,
    "mcse_median": lambda x: dg.mcse_quantile(x, 0.5),
    "mcse_quantile01": lambda x: dg.mcse_quantile(x, 0.01),
    "mcse_quantile10": lambda x: dg.mcse_quantile(x, 0.1),
    "mcse_quantile30": lambda x: dg.mcse_quantile(x, 0.3),
}
SCALE_FREE = [dg.ess_bulk, dg.ess_tail, dg.ess_mean, dg.ess_sd, dg.autocorrelation_time, dg.pareto_k]
seeds = st.integers(0, 2**32 - 1)


def autoregression(seed, shape, phi):
    noise = np.random.default_rng(seed).normal(size=shape)
    noise[:, 1:] *= np.sqrt(1 - phi**2)
    return signal.lfilter([1], [1, -phi], noise, axis=1)


def halves(x):
    half = x.shape[1] // 2
    return np.concatenate([x[:, :half], x[:, -half:]])


def scores(x):
    return special.ndtri((stats.rankdata(x).reshape(x.shape) - 0.375) / (x.size + 0.25))


def textbook_rhat(x):
    n = x.shape[1]
    return np.sqrt((n - 1) / n + x.mean(axis=1).var(ddof=1) / x.var(axis=1, ddof=1).mean())


@pytest.fixture(scope="module")
def blocker(shared_data):
    draws = cb.read_draws(sorted((shared_data / "blocker").glob("blocker.*.csv")))
    expected = pd.read_csv(shared_data / "blocker" / "reference_posterior.csv", index_col=0)
    return np.concatenate([np.atleast_3d(values) for values in draws.values()], axis=2), expected


@pytest.mark.parametrize("name", REFERENCE)
def test_matches_the_r_package_posterior(blocker, name):
    draws, expected = blocker
    assert set(expected) == set(REFERENCE)
    np.testing.assert_allclose(REFERENCE[name](draws), expected[name], rtol=0, atol=1e-8)


def test_the_table_holds_the_same_statistics(blocker):
    draws, expected = blocker
    table = cb.diagnose(draws).table
    ours, theirs = ["rhat", "ess_bulk", "ess_tail", "mcse"], ["rhat_rank", "ess_bulk", "ess_tail", "mcse_mean"]
    np.testing.assert_allclose(table[ours], expected[theirs], rtol=0, atol=1e-8)


@given(seeds, st.integers(1, 5), st.integers(4, 60), st.sampled_from([0.3, 2, 1e6]))
def test_rhat_follows_its_definition_with_ties_and_odd_lengths(seed, n_chains, n_draws, resolution):
    x = np.round(resolution * autoregression(seed, (n_chains, n_draws), 0.3))
    with np.errstate(all="ignore"):
        expected = np.fmax(*(textbook_rhat(scores(halves(part))) for part in (x, np.abs(x - np.median(x)))))
    if expected < 100:  # beyond that the variance within chains is rounding
        assert dg.rhat(x) == pytest.approx(expected, rel=1e-10)
    else:
        assert not dg.rhat(x) < 100


@given(seeds, st.integers(1, 4), st.integers(2, 50))
def test_summaries_match_numpy(seed, n_chains, n_draws):
    x = 5 + autoregression(seed, (n_chains, n_draws, 3), 0.5)
    table = cb.diagnose(x).table
    np.testing.assert_allclose(table["mean"], x.mean(axis=(0, 1)))
    np.testing.assert_allclose(table["sd"], x.std(axis=(0, 1), ddof=1))
    np.testing.assert_allclose(table[["q2.5", "q50", "q97.5"]].T, np.quantile(x, [0.025, 0.5, 0.975], axis=(0, 1)))


@given(seeds, st.floats(-250, 250), st.floats(-100, 100), st.permutations(range(4)), st.integers(100, 103))
def test_scale_shift_and_chain_order_change_nothing(seed, exponent, shift, order, n_draws):
    x = autoregression(seed, (4, n_draws, 2), 0.6)
    moved = (x[order] + shift) * 10.0**exponent
    # The two middle draws are equally far from the median, and rounding decides whether they tie, as it does in R.
    np.testing.assert_allclose(dg.rhat(moved), dg.rhat(x), rtol=0, atol=0.5 / x[..., 0].size)
    np.testing.assert_allclose(dg.rhat(x[order] * 2.0 ** int(3 * exponent)), dg.rhat(x), rtol=1e-12)
    for statistic in SCALE_FREE:
        np.testing.assert_allclose(statistic(moved), statistic(x), rtol=1e-7)
    for error in (dg.mcse, dg.mcse_sd, lambda values: dg.mcse_quantile(values, 0.2)):
        np.testing.assert_allclose(error(moved) / 10.0**exponent, error(x), rtol=1e-7)


@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (1e300, 0), (1e-6, 1e6)])
def test_extreme_units(scale, shift):
    x = autoregression(1, (4, 1000, 20), 0.5)
    x = shift + scale * x
    moved, plain = cb.diagnose(x), cb.diagnose((x - shift) / scale).table  # with the digits that the shift left
    columns = ["ess_bulk", "ess_tail"]
    assert moved.passed
    np.testing.assert_allclose(moved.table[columns], plain[columns], rtol=1e-9)
    np.testing.assert_allclose(moved.table["rhat"], plain["rhat"], rtol=0, atol=0.5 / 4000)
    np.testing.assert_allclose(moved.table["mcse"] / scale, plain["mcse"], rtol=1e-9)


@pytest.mark.parametrize("n_draws", [500, 20_000])
def test_values_that_differ_only_in_their_last_bits_keep_their_ranks(n_draws):
    steps = np.random.default_rng(2).integers(0, 900, (4, n_draws))
    assert dg.ess_bulk(1 + steps * 2.0**-52) == pytest.approx(dg.ess_bulk(steps), rel=1e-12)


@pytest.mark.parametrize("phi", [-0.3, 0.0, 0.9, 0.99])
def test_autocorrelation_time_of_an_autoregression(phi):
    """Ten estimates, each good to 15% or better, average to within 20% but for once in 10,000."""
    times = dg.autocorrelation_time(autoregression(3, (4, 30_000, 10), phi))
    assert times.mean() == pytest.approx((1 + phi) / (1 - phi), rel=0.2)


def test_direct_sums_and_the_fourier_transform_agree(monkeypatch):
    from calibrant.diagnostics.convergence import ess

    x = autoregression(4, (3, 700, 12), 0.9)
    direct, original = dg.ess_bulk(x), ess._geyer_sizes

    def give_up_at_once(deviations, within, between, known, sizes):
        original(deviations, within, between, known, sizes) if known.size else sizes.fill(ess._UNFINISHED)

    monkeypatch.setattr(ess, "_geyer_sizes", give_up_at_once)
    np.testing.assert_allclose(dg.ess_bulk(x), direct, rtol=1e-10)


def test_errors_match_the_scatter_of_repeated_runs():
    """600 runs give each scatter to 3%, so 15% is five standard errors. Ignoring autocorrelation is caught."""
    x = autoregression(5, (4, 500, 600), 0.7)
    assert dg.mcse(x).mean() == pytest.approx(x.mean(axis=(0, 1)).std(), rel=0.15)
    assert dg.mcse_sd(x).mean() == pytest.approx(x.std(axis=(0, 1)).std(), rel=0.15)
    assert dg.mcse_quantile(x, 0.2).mean() == pytest.approx(np.quantile(x, 0.2, axis=(0, 1)).std(), rel=0.15)
    shuffled = np.random.default_rng(0).permutation(x, axis=1)
    assert dg.mcse(shuffled).mean() != pytest.approx(x.mean(axis=(0, 1)).std(), rel=0.15)


def test_alternating_draws_have_a_positive_capped_ess():
    x = (-1.0) ** np.arange(20) + 0.01 * np.random.default_rng(6).normal(size=(2, 20))
    assert dg.ess_mean(x) == pytest.approx(40 * np.log10(40))
    assert 0 < dg.ess_bulk(x) <= 40 * np.log10(40) + 1e-9


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float32, ">f8"])
def test_any_numeric_type_gives_the_result_of_floats(dtype):
    x = np.random.default_rng(7).poisson(0.8, (4, 200, 2)).astype(dtype)
    pd.testing.assert_frame_equal(cb.diagnose(x).table, cb.diagnose(x.astype(float)).table)
    assert np.isfinite(dg.ess_tail(x)).all()


@pytest.mark.parametrize("statistic", [*REFERENCE.values(), dg.pareto_k])
def test_degenerate_scalars_get_nan_and_leave_the_others_alone(statistic):
    x = autoregression(8, (2, 100, 2, 2), 0.2)
    x[:, :, 0, 1], x[0, 3, 1, 0], x[1, 5, 1, 1] = 0.1, np.nan, np.inf
    before, result = x.copy(), statistic(x)
    assert np.isnan(result).tolist() == [[False, True], [True, True]]
    assert result[0, 0] == pytest.approx(statistic(x[:, :, 0, 0]))
    assert np.isnan(statistic(x[:, :3])).all()
    np.testing.assert_array_equal(x, before)


def test_nested_rhat_by_hand():
    # Group means 2 and 6 have variance 8. In each group, chain means have variance 2 and so do the draws.
    x = np.array([[0, 2], [4, 6], [2, 4], [6, 8]])
    assert dg.rhat_nested(x, ["a", "b", "a", "b"]) == pytest.approx(np.sqrt(1 + 8 / 4))
    assert dg.rhat_nested(x[:, :1], [0, 1, 0, 1]) == pytest.approx(np.sqrt(1 + 8 / 2))


def test_ebfmi_of_an_autoregression_is_twice_one_less_phi():
    energy = autoregression(9, (2, 100_000), 0.9)
    np.testing.assert_allclose(dg.ebfmi(1e6 + energy), 0.2, atol=0.015)  # five standard errors
    assert np.isnan(dg.ebfmi(np.full(50, 0.1)))


@pytest.mark.parametrize("shape", [0.2, 0.5, 1.0])
def test_pareto_k_recovers_a_known_tail_on_either_side(shape):
    x = stats.genpareto(shape).rvs((4, 5000, 30), random_state=10)
    assert dg.pareto_k(x).mean() == pytest.approx(shape, abs=0.04 * (1 + shape))
    np.testing.assert_allclose(dg.pareto_k(-x), dg.pareto_k(x))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: dg.rhat(np.arange(9.0)), "For one chain"),
        (lambda: dg.rhat([["a", "b"]]), "must be numbers"),
        (lambda: dg.rhat(np.ones((2, 9), complex)), "real numbers"),
        (lambda: dg.rhat(np.ones((2, 9)), method="ranks"), "Did you mean"),
        (lambda: dg.ess_quantile(np.ones((2, 9)), 5), "between 0 and 1"),
        (lambda: dg.rhat_nested(np.ones((3, 9)), [0, 0, 1]), "equal size"),
        (lambda: dg.ebfmi(np.ones((2, 9, 2))), "chain, draw"),
    ],
)
def test_bad_arguments_are_refused(call, words):
    with pytest.raises(cb.InputError, match=words):
        call()


@pytest.mark.peers
@pytest.mark.parametrize(("n_draws", "phi"), [(1000, 0.0), (400, 0.97), (333, 0.5), (60, -0.5)])
def test_agrees_with_arviz(n_draws, phi):
    az = pytest.importorskip("arviz")
    x = np.exp(autoregression(11, (4, n_draws, 10), phi))
    tree = az.from_dict({"posterior": {"x": x}})
    np.testing.assert_allclose(dg.rhat(x), az.rhat(tree)["x"], rtol=1e-3)  # it folds about the halves' median
    np.testing.assert_allclose(dg.ess_bulk(x), az.ess(tree, method="bulk")["x"], rtol=1e-8)
    np.testing.assert_allclose(dg.mcse(x), az.mcse(tree)["x"], rtol=1e-8)
    if n_draws % 2 == 0:
        np.testing.assert_allclose(dg.ess_tail(x), az.ess(tree, method="tail", prob=0.05)["x"], rtol=1e-8)
    groups = [0, 1, 1, 0]
    theirs = az.rhat_nested(tree, superchain_ids=groups, method="identity")["x"]
    np.testing.assert_allclose(dg.rhat_nested(x, groups), theirs, rtol=1e-10)
