import statistics
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibrant import CalibrantWarning, InputError
from calibrant.diagnostics import (
    bias_per_step,
    calibration_error_per_step,
    correlation_per_step,
    crps_per_step,
    nrmse_per_step,
    posterior_contraction_per_step,
)

NEED_VARIETY = [correlation_per_step, nrmse_per_step, posterior_contraction_per_step]
UNITLESS = [calibration_error_per_step, *NEED_VARIETY]
METRICS = [*UNITLESS, crps_per_step, bias_per_step]


def posterior(seed=0, shape=(30, 21, 6, 2), width=1.0):
    """An exact posterior, unless its width is changed."""
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(shape[0], 1, *shape[2:]))
    return means + 0.5 * width * rng.normal(size=shape), means[:, 0] + 0.5 * rng.normal(size=means[:, 0].shape)


def by_definition(estimates, targets, aggregation):
    levels = np.linspace(0.005, 0.995, 20)
    low, high = np.quantile(estimates, [(1 - levels) / 2, (1 + levels) / 2], axis=1)
    coverage = ((low <= targets) & (targets <= high)).mean(axis=1)
    points, errors, n_draws = aggregation(estimates, axis=1), estimates - targets[:, None], estimates.shape[1]
    prior_errors = np.sqrt(((targets[:, None] - targets[None]) ** 2).mean(axis=1))
    spread = np.abs(estimates[:, :, None] - estimates[:, None]).sum(axis=(1, 2)) / (n_draws * (n_draws - 1))
    return [
        aggregation(np.abs(coverage - levels[:, None, None]), axis=0),
        ((points * targets).mean(0) - points.mean(0) * targets.mean(0)) / (points.std(0) * targets.std(0)),
        aggregation(np.sqrt((errors**2).mean(axis=1)) / aggregation(prior_errors, axis=0), axis=0),
        aggregation(np.clip(1 - estimates.var(axis=1, ddof=1) / targets.var(axis=0, ddof=1), 0, 1), axis=0),
        aggregation(np.abs(errors).mean(axis=1) - spread / 2, axis=0),
        aggregation(errors.mean(axis=1), axis=0),
    ]


@pytest.mark.parametrize(("label", "options"), [("default", {}), ("mean", {"aggregation": np.mean})])
def test_metrics_match_the_reference(shared_data, label, options):
    reference = np.load(shared_data / "per_step" / "reference.npz")
    keys = ["calibration_error_{}", "correlation_{}", "nrmse_{}_limit", "contraction_{}"]
    for metric, key in zip(UNITLESS, keys, strict=True):
        found = metric(reference["estimates"], reference["targets"], **options)
        np.testing.assert_allclose(found, reference[key.format(label)], rtol=0, atol=1e-12)


def test_other_levels_match_the_reference(shared_data):
    reference = np.load(shared_data / "per_step" / "reference.npz")
    found = calibration_error_per_step(reference["estimates"], reference["targets"], 7, np.median, 0.1, 0.9)
    np.testing.assert_allclose(found, reference["calibration_error_res7_q10_q90"], rtol=0, atol=1e-12)


@given(
    seed=st.integers(0, 10**6),
    shape=st.tuples(st.integers(3, 9), st.integers(2, 12), st.sampled_from([1, 5, 300]), st.integers(1, 3)),
    aggregation=st.sampled_from([np.median, np.mean, np.max, lambda x, axis: np.quantile(x, 0.3, axis=axis)]),
)
def test_metrics_follow_their_definitions(seed, shape, aggregation):
    estimates, targets = posterior(seed, shape)
    for metric, expected in zip(METRICS, by_definition(estimates, targets, aggregation), strict=True):
        np.testing.assert_allclose(metric(estimates, targets, aggregation=aggregation), expected, atol=1e-9)


@pytest.mark.parametrize("metric", METRICS)
def test_every_form_of_input_gives_the_same(metric, tmp_path):
    estimates, targets = (values.astype(np.float32) for values in posterior())
    expected = metric(estimates.astype(float), targets.astype(float))
    np.save(tmp_path / "draws.npy", estimates)
    forms = [
        (estimates, targets),
        (np.load(tmp_path / "draws.npy", mmap_mode="r"), targets),
        (np.asfortranarray(estimates), np.asfortranarray(targets)),
        (estimates.astype(">f8"), targets.tolist()),
        ({"a": estimates[..., 0], "b": estimates[..., 1:]}, {"b": targets[..., 1], "a": targets[..., :1], "y": [0]}),
    ]
    for form in forms:
        np.testing.assert_allclose(metric(*form), expected, atol=1e-12)
    assert estimates.flags.writeable


@pytest.mark.parametrize("metric", METRICS)
def test_an_aggregation_need_not_take_an_axis(metric):
    arrays = posterior()
    np.testing.assert_allclose(
        metric(*arrays, aggregation=statistics.median), metric(*arrays, aggregation=np.median), atol=1e-12
    )


@pytest.mark.parametrize("metric", METRICS)
def test_extra_memory_is_a_small_share_of_the_input(metric):
    estimates, targets = (values.astype(np.float32) for values in posterior(shape=(60, 250, 100, 2)))
    metric(estimates[:3], targets[:3])
    tracemalloc.start()
    metric(estimates, targets)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.2 * estimates.nbytes


@pytest.mark.parametrize("convert", [lambda x: x, lambda x: (0.1 * x).astype(np.float32)])
def test_an_exact_discrete_posterior_is_calibrated(convert):
    """Sampling error is about 0.007, so a right metric passes 0.03 all but never. Ignoring ties scores 0.4."""
    rng = np.random.default_rng(1)
    chances = rng.uniform(size=(2000, 1, 3, 1))
    estimates, targets = rng.random((2000, 200, 3, 1)) < chances, rng.random((2000, 3, 1)) < chances[:, 0]
    draws = convert(estimates)
    truths = targets if draws.dtype == bool else 0.1 * targets
    assert calibration_error_per_step(draws, truths).max() < 0.03
    assert by_definition(estimates[:300] * 1.0, targets[:300] * 1.0, np.median)[0].min() > 0.2
    assert calibration_error_per_step(estimates, ~targets).min() > 0.1


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("spoiled", [0, 1])
def test_one_nan_spoils_only_its_cell(metric, spoiled):
    arrays = posterior()
    expected = metric(*arrays)
    expected[4, 1] = np.nan
    arrays[spoiled][(7, 3, 4, 1) if spoiled == 0 else (7, 4, 1)] = np.nan
    with pytest.warns(CalibrantWarning, match=r"1 cell \(param_1 at step 4\): a draw or a target is NaN") as caught:
        np.testing.assert_array_equal(metric(*arrays), expected)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("metric", NEED_VARIETY)
def test_constant_targets_give_nan_with_the_reason(metric):
    estimates, targets = posterior()
    targets[:, 2, 0] = 0.1
    with pytest.warns(CalibrantWarning, match="param_0 at step 2.*targets are the same"):
        assert np.argwhere(np.isnan(metric(estimates, targets))).tolist() == [[2, 0]]


def test_constant_estimates_have_no_correlation():
    estimates, targets = posterior()
    estimates[:, :, 0, 0] = 0.3
    with pytest.warns(CalibrantWarning, match="estimates are the same"):
        assert np.isnan(correlation_per_step(estimates, targets)[0, 0])


@pytest.mark.parametrize("metric", UNITLESS)
@pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0), (1e-30, 0), (1e12, 0), (1, 1e6)])
def test_units_do_not_matter(metric, scale, offset):
    estimates, targets = posterior()
    moved = metric(estimates * scale + offset, targets * scale + offset)
    np.testing.assert_allclose(moved, metric(estimates, targets), atol=1e-8)


def test_crps_punishes_the_overconfidence_that_nrmse_rewards():
    exact, narrow = (posterior(shape=(400, 50, 10, 1), width=width) for width in (1.0, 0.3))
    assert nrmse_per_step(*narrow).mean() < nrmse_per_step(*exact).mean()
    assert crps_per_step(*narrow).mean() > crps_per_step(*exact).mean()
    assert crps_per_step(*exact).mean() == pytest.approx(0.5 / np.sqrt(np.pi), abs=0.015)  # 4.7 standard errors


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"targets": np.zeros((30, 5, 2))}, r"targets should be \(30, 6, 2\)"),
        ({"targets": None}, "targets is None"),
        ({"targets": {"a": 1}}, "both be dicts"),
        ({"estimates": np.zeros((30, 6))}, r"must be \(sim, draw, step\)"),
        ({"estimates": np.zeros((30, 1, 6, 2))}, "at least 2 draws"),
        ({"estimates": np.zeros((0, 5, 6, 2))}, "empty"),
        ({"estimates": np.full((30, 5, 6, 2), "x")}, "must be numbers"),
        ({"estimates": np.zeros((30, 5, 6, 2), complex)}, "complex"),
        ({"aggregation": "mean"}, "must be a function"),
        ({"aggregation": lambda x, axis: x.sum()}, "remove just the axis"),
        ({"resolution": 0}, "resolution"),
        ({"min_quantile": 5, "max_quantile": 95}, "between 0 and 1"),
    ],
)
def test_bad_input_is_explained(change, message):
    with pytest.raises(InputError, match=message):
        calibration_error_per_step(**dict(zip(["estimates", "targets"], posterior(), strict=True)) | change)
