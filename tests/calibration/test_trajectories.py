import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

import calibrant as cb
from calibrant.diagnostics import calibration_error_per_step


def random_walks(rng, n_sims=100, n_draws=99, n_steps=50, noise=2.0):
    """Random walks seen through noise: the exact posterior's means, its draws less those means, and the truths."""
    prior = 1 + 0.3**2 * np.minimum.outer(np.arange(n_steps), np.arange(n_steps))
    posterior = np.linalg.inv(np.linalg.inv(prior) + np.eye(n_steps) / noise**2)
    truths = rng.normal(size=(n_sims, n_steps)) @ np.linalg.cholesky(prior).T
    means = (truths + noise * rng.normal(size=truths.shape)) @ posterior / noise**2
    return means[:, None], rng.normal(size=(n_sims, n_draws, n_steps)) @ np.linalg.cholesky(posterior).T, truths


def exact(rng, **sizes):
    means, errors, truths = random_walks(rng, **sizes)
    return means + errors, truths


def exchangeable(paths):
    """Any law gives an exact posterior if the truth is one more draw from it."""
    return paths[:, 1:], paths[:, 0]


def change_points(rng):
    return exchangeable(np.arange(50) >= rng.integers(40, size=(100, 1, 1)) + rng.integers(10, size=(100, 100, 1)))


def skewed_jumps(rng):
    jumps = rng.exponential(size=(100, 100, 50)) * (rng.random((100, 100, 50)) < 0.03)
    return exchangeable(rng.normal(size=(100, 1, 1)) + jumps.cumsum(axis=2) + 0.05 * rng.normal(size=jumps.shape))


def flat_paths(rng):
    return exchangeable(np.repeat(rng.normal(size=(100, 1, 1)) + rng.normal(size=(100, 100, 1)), 50, axis=2))


def markov_chains(rng):
    means, errors, truths = random_walks(rng, n_draws=350, n_steps=12)
    return means + signal.lfilter([0.6], [1, -0.8], errors, axis=1)[:, 50:], truths


def small_runs(rng):
    return exact(rng, n_sims=20, n_draws=19)


def codes(result):
    return {finding.code for finding in result.findings}


@pytest.fixture(scope="module")
def walks():
    return random_walks(np.random.default_rng(0))


def check(draws, truths):
    """At this level a right posterior fails one time in a thousand."""
    return cb.check_trajectories({"rate": draws}, {"rate": truths}, alpha=0.001, rng=0)


def test_an_exact_posterior_passes(walks):
    means, errors, truths = walks
    result = check(means + errors, truths)
    assert (result.passed, result.steps_passed, result.paths_passed, result.findings) == (True, True, True, ())


def test_shuffled_draws_pass_at_each_step_and_fail_as_paths(walks):
    means, errors, truths = walks
    shuffled = np.random.default_rng(1).permuted(means + errors, axis=1)
    result = check(shuffled, truths)
    assert (result.passed, result.steps_passed, result.paths_passed) == (False, True, False)
    assert codes(result) == {"paths-too-rough"}
    assert "mean over steps 0 to 49 varies too little" in result.findings[0].message
    assert np.array_equal(*(calibration_error_per_step(draws, truths) for draws in (shuffled, means + errors)))


@pytest.mark.parametrize(
    ("shift", "width", "code", "words"),
    [
        (1.5, 1, "steps-biased", "too high"),
        (-1.5, 1, "steps-biased", "too low"),
        (0, 0.4, "steps-too-narrow", "too narrow"),
        (0, 3, "steps-too-wide", "too wide"),
    ],
)
def test_findings_name_the_parameter_the_steps_and_the_kind(walks, shift, width, code, words):
    means, errors, truths = walks
    wrong = errors.copy()
    wrong[..., 20:25] = width * errors[..., 20:25] + shift * errors[..., 20:25].std()
    result = cb.check_trajectories({"a": means + errors, "b": means + wrong}, {"a": truths, "b": truths}, 0.001, 0)
    (finding,) = [finding for finding in result.findings if finding.code.startswith("steps")]
    assert (finding.code, finding.variable, result.steps_passed) == (code, "b", False)
    assert f"b is {words} at steps 20 to 24 (" in finding.message
    marked, scores = (
        (result.biased_steps, result.bias_scores) if shift else (result.misshapen_steps, result.width_scores)
    )
    assert np.argwhere(marked).tolist() == [[step, 1] for step in range(20, 25)]
    assert (np.sign(scores[marked]) == np.sign(shift or width - 1)).all()


def test_a_wrong_shape_with_the_right_mean_and_width_is_caught():
    rng = np.random.default_rng(0)
    means = rng.normal(size=(1000, 1))
    result = check(means[:, None] + rng.normal(size=(1000, 99, 1)), means + rng.choice([-1, 1], (1000, 1)))
    assert "steps-wrong-shape" in codes(result)


def test_paths_that_were_stitched_together_fail_at_the_seam(walks):
    means, errors, truths = walks
    result = check(means + np.concatenate([errors[..., :25], errors[:, ::-1, 25:]], axis=2), truths)
    assert result.steps_passed
    assert "change into step 25 varies too much" in result.findings[0].message


def test_paths_that_move_as_one_are_too_smooth(walks):
    means, errors, truths = walks
    sd = errors.std(axis=(0, 1))
    assert codes(check(means + errors[..., :1] * sd / sd[0], truths)) == {"paths-too-smooth"}


def test_autocorrelated_draws_are_thinned():
    result = check(*markov_chains(np.random.default_rng(0)))
    assert (result.passed, codes(result)) == (True, {"trajectories-thinned"})
    assert 15 <= result.n_draws[0] <= 40  # 0.8 ** lag falls to 0.05 at a lag of 13


def test_a_discrete_posterior_passes_in_any_precision():
    draws, truths = change_points(np.random.default_rng(0))
    assert check((0.1 * draws).astype(np.float32), 0.1 * truths).passed


def test_the_prior_is_not_passed_as_a_posterior():
    result = check(*exact(np.random.default_rng(0), noise=1e6))
    assert (result.verdict, codes(result)) == ("inconclusive", {"trajectories-uninformed"})


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_is_never_a_pass(walks, value):
    means, errors, truths = walks
    draws = means + errors
    draws[7, 3, 11] = value
    result = check(draws, truths)
    assert (result.verdict, result.steps_passed, result.paths_passed) == ("inconclusive", False, False)
    assert "in 1 simulation (7)" in result.findings[0].message
    assert check(np.full_like(draws, value), truths * np.nan).verdict == "inconclusive"


@given(n_sims=st.integers(1, 19), n_draws=st.integers(1, 12), n_steps=st.integers(1, 9), seed=st.integers(0, 10**6))
def test_a_tiny_run_is_inconclusive(n_sims, n_draws, n_steps, seed):
    arrays = exact(np.random.default_rng(seed), n_sims=n_sims, n_draws=n_draws, n_steps=n_steps)
    assert cb.check_trajectories(*arrays, alpha=1e-6, rng=seed).verdict == "inconclusive"


def test_the_result_repeats_in_any_form_and_unit(walks):
    means, errors, truths = walks
    draws, unit = means + 0.8 * errors, 2.0**-30
    first = cb.check_trajectories(draws[..., None], truths[..., None])
    again = cb.check_trajectories({"param_0": draws[..., None] * unit}, {"param_0": truths * unit}, rng=first.seed)
    assert first.to_json() == again.to_json()


def test_a_result_takes_more_findings_and_can_be_shown_and_saved(walks, tmp_path):
    means, errors, truths = walks
    result = check(means + errors, truths).with_findings([cb.Finding("extra", "inconclusive", "Some fits failed.")])
    assert (result.verdict, result.steps_passed) == ("inconclusive", True)
    assert json.loads(result.to_json())["verdict"] == "inconclusive"
    assert "Some fits failed." in result.report(tmp_path / "report.html").read_text()
    np.testing.assert_array_equal(result.plot().axes[0].lines[0].get_ydata(), result.bias_scores[:, 0])
    assert cb.load(result.save(tmp_path / "result.nc")).to_json() == result.to_json()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("posterior", "n_runs"),
    [
        (exact, 400),
        (change_points, 100),
        (skewed_jumps, 100),
        (flat_paths, 100),
        (markov_chains, 100),
        (small_runs, 300),
    ],
)
def test_false_alarms_stay_within_alpha(posterior, n_runs):
    """Each case fails by chance one time in a thousand at most."""
    rng = np.random.default_rng(1)
    alarms = sum(cb.check_trajectories(*posterior(rng), alpha=0.05, rng=rng).verdict == "fail" for _ in range(n_runs))
    print(f"{alarms} false alarms in {n_runs}")
    assert alarms <= stats.binom.ppf(0.999, n_runs, 0.05)


@pytest.mark.slow
def test_shuffled_draws_nearly_always_fail_as_paths_only():
    rng = np.random.default_rng(2)
    runs = (exact(rng) for _ in range(200))
    results = [cb.check_trajectories(rng.permuted(draws, axis=1), truths, rng=rng) for draws, truths in runs]
    caught, alarms = sum(not r.paths_passed for r in results), sum(not r.steps_passed for r in results)
    print(f"{caught} of 200 caught, {alarms} false alarms at steps")
    assert caught >= 198
    assert alarms <= stats.binom.ppf(0.999, 200, 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0.5, 2.0])
def test_a_small_bias_is_caught_nine_times_in_ten(noise):
    rng, caught = np.random.default_rng(3), 0
    for _ in range(100):
        means, errors, truths = random_walks(rng, noise=noise)
        draws = means + errors + 0.3 * errors.std(axis=(0, 1))
        caught += "steps-biased" in codes(cb.check_trajectories(draws, truths, alpha=0.05, rng=rng))
    print(f"{caught} of 100 caught")
    assert caught >= 90
