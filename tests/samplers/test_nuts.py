import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import calibrant as cb
from calibrant.samplers import nuts, sample
from calibrant.samplers.metric import Metric, diagonal_metric, fisher_metric, stretch
from calibrant.samplers.targets import python_targets
from tests.samplers.densities import codes, funnel, gaussian, largest_error, log_gamma, rotated


def covariance_of(metric):
    rows = np.eye(len(metric.scales))
    for row in rows:
        stretch(metric, row)
    root = metric.scales[:, None] * rows
    return root @ root.T


def chain_on(target, n_dims, step_size=0.5, max_tree_depth=10):
    tuning = nuts.Tuning(diagonal_metric(np.ones(n_dims)), step_size, max_tree_depth)
    return nuts.NutsChain(target, np.ones(n_dims), tuning, np.random.default_rng(0), lambda x: {"x": x})


def test_an_ill_conditioned_gaussian_is_sampled_with_short_trajectories():
    rng = np.random.default_rng(0)
    scales = np.geomspace(1e-4, 1e4, 6)
    covariance, mean = rotated(np.geomspace(1e-3, 1e2, 6), rng) * np.outer(scales, scales), 30 * scales
    result = sample(gaussian(mean, covariance), np.zeros(6), n_chains=2, rng=1)
    assert result.passed
    assert largest_error(result.draws["x"], mean, np.sqrt(np.diag(covariance))) < 4.5
    assert result.draws.sample_stats["n_steps"].mean() < 10
    assert result.draws.sample_stats["acceptance_rate"].mean() == pytest.approx(0.82, abs=0.08)


def test_a_skewed_density_has_its_exact_moments_and_a_wrong_shape_would_show():
    shapes = np.array([1.0, 3.0])
    draws = sample(log_gamma(shapes), np.zeros(2), n_chains=2, n_draws=2000, target_accept=0.95, rng=2).draws["x"]
    sd = np.sqrt(special.polygamma(1, shapes))
    assert largest_error(draws, special.digamma(shapes), sd) < 4.5
    assert largest_error(draws, special.digamma(1.15 * shapes), sd) > 4.5


def test_a_funnel_diverges_and_fails():
    with pytest.warns(cb.CalibrantWarning, match="diverge"):
        result = sample(funnel, np.zeros(4), n_chains=2, n_draws=1000, target_accept=0.6, rng=3)
    assert result.verdict == "fail"
    assert any("diverg" in code for code in codes(result))


def test_statistics_describe_the_trajectories():
    with python_targets(gaussian(np.zeros(3), np.eye(3)), 3) as make_target:
        batch = chain_on(make_target(), 3).advance(500, 1)
        stalled = chain_on(make_target(), 3, step_size=1e-3, max_tree_depth=3).advance(5, 1).sample_stats
    stats = batch.sample_stats
    np.testing.assert_allclose(stats["lp"], -0.5 * (batch.variables["x"] ** 2).sum(axis=1))
    # The kinetic energy of fresh, independent momenta would be Gamma(1.5), with this standard error.
    assert np.mean(stats["energy"] + stats["lp"]) == pytest.approx(1.5, abs=6 * np.sqrt(1.5 / 500))
    assert np.all(
        (2 ** stats["tree_depth"] - 1 <= stats["n_steps"]) & (stats["n_steps"] < 2 ** (stats["tree_depth"] + 1))
    )
    assert not stats["diverging"].any()
    assert not stats["reached_max_tree_depth"].any()
    assert stalled["reached_max_tree_depth"].all()
    assert stalled["n_steps"].tolist() == [7] * 5


def turns(momenta):
    """The U-turn rule of Stan for a stretch, from its definition."""
    half = len(momenta) // 2
    spans = (momenta, momenta[: half + 1], momenta[half - 1 :])
    return any(min(span[0] @ sum(span), span[-1] @ sum(span)) <= 0 for span in spans)


def plain_step(log_density, position, root, step_size, rng):
    """Multinomial NUTS with every point kept in a list. It takes its random numbers in the kernel's order."""
    start = rng.standard_normal(len(position))
    path, chosen, total = [(position, start)], position, 1.0
    start_energy = start @ start / 2 - log_density(position)[0]
    for depth in range(nuts.MAX_TREE_DEPTH):
        if rng.random() < 0.5:
            path, step_size = path[::-1], -step_size
        half_total = 0.0
        for count in range(1, 2**depth + 1):
            x, momentum = path[-1]
            momentum = momentum + step_size / 2 * log_density(x)[1] @ root
            x = x + step_size * root @ momentum
            momentum = momentum + step_size / 2 * log_density(x)[1] @ root
            path.append((x, momentum))
            weight = np.exp(start_energy + log_density(x)[0] - momentum @ momentum / 2)
            half_total += weight
            if rng.random() < weight / half_total:
                candidate = x
            finished = [2**level for level in range(1, depth + 1) if count % 2**level == 0]
            if any(turns([momentum for _, momentum in path[-size:]]) for size in finished):
                return chosen
        if rng.random() < half_total / total:
            chosen = candidate
        total += half_total
        if turns([momentum for _, momentum in path]):
            break
    return chosen


@pytest.mark.parametrize("step_size", [0.05, 0.4])
def test_the_stack_of_stretches_gives_the_steps_of_the_plain_algorithm(step_size):
    log_density = log_gamma(np.array([0.7, 2.0, 6.0]))
    metric = Metric(np.array([0.8, 0.5, 0.4]), np.array([[0.6, 0.8, 0.0]]), np.array([1.7]))
    root = metric.scales[:, None] * (np.eye(3) + 0.7 * metric.directions.T @ metric.directions)
    position, ours, plain = np.zeros(3), np.random.default_rng(0), np.random.default_rng(0)
    with python_targets(log_density, 3) as make_target:
        for _ in range(100):
            expected = plain_step(log_density, position, root, step_size, plain)
            position = nuts.step(make_target(), position, nuts.Tuning(metric, step_size), ours)
            np.testing.assert_allclose(position, expected, atol=1e-8)


def test_batches_and_thinning_do_not_change_the_chain():
    with python_targets(log_gamma(np.ones(2)), 2) as make_target:
        whole = chain_on(make_target(), 2, step_size=2.5).advance(200, 1)
        chain = chain_on(make_target(), 2, step_size=2.5)
        with np.errstate(over="ignore"):
            parts = [chain.advance(30, 2), chain.advance(70, 2)]
    np.testing.assert_array_equal(np.concatenate([part.variables["x"] for part in parts]), whole.variables["x"][1::2])
    diverging = np.concatenate([part.sample_stats["diverging"] for part in parts])
    np.testing.assert_array_equal(diverging, whole.sample_stats["diverging"].reshape(-1, 2).any(axis=1))
    assert diverging.any()


@given(st.integers(1, 8), st.integers(0, 2**32))
def test_a_few_draws_from_anywhere_whiten_a_gaussian(n_dims, seed):
    rng = np.random.default_rng(seed)
    covariance = rotated(np.exp(rng.uniform(-3, 3, n_dims)), rng)
    positions = 5 + rng.normal(size=(3 * n_dims + 5, n_dims))
    metric = fisher_metric(positions, -np.linalg.solve(covariance, positions.T).T, diagonal_metric(np.ones(n_dims)))
    ratios = np.linalg.eigvals(np.linalg.solve(covariance_of(metric), covariance)).real
    assert np.all(np.abs(np.log(ratios)) < np.log(1.55**2))


def test_independent_coordinates_get_a_diagonal_metric_and_a_stuck_one_keeps_its_scale():
    sd = np.array([1e-3, 1.0, 50.0])
    positions = np.random.default_rng(0).normal(size=(20, 3))
    metric = fisher_metric(positions, -positions / sd**2, diagonal_metric(np.ones(3)))
    np.testing.assert_allclose(metric.scales, sd)
    assert len(metric.stretches) == 0
    positions[:, 0] = 0.0
    np.testing.assert_allclose(fisher_metric(positions, -positions / sd**2, metric).scales, sd)


@given(st.integers(0, 5000))
def test_windows_fill_the_warm_up(n_warmup):
    windows = nuts._windows(n_warmup)
    assert sum(windows) == n_warmup
    assert all(length > 0 for length in windows)


def geweke(bend):
    """Poisson counts with Gamma rates, in log rates. ``bend`` may corrupt the log density."""
    shapes = np.array([1.0, 3.0])
    metric = Metric(np.array([0.8, 0.5]), np.array([[0.6, 0.8]]), np.array([1.7]))

    def resimulate(params, rng):
        return rng.poisson(np.exp(params["x"]))

    def simulate(rng):
        params = {"x": np.log(rng.gamma(shapes))}
        return params, resimulate(params, rng)

    def step(params, counts, rng):
        def log_density(x):
            with np.errstate(over="ignore"):
                return np.sum((shapes + counts) * x - 2 * np.exp(x)), shapes + counts - 2 * np.exp(x)

        with python_targets(bend(log_density), 2) as make_target:
            return {"x": nuts.step(make_target(), params["x"], nuts.Tuning(metric, 0.6, 3), rng)}

    return cb.geweke(simulate, resimulate, step, n_chains=100, n_steps=100, alpha=1e-3, rng=0)


@pytest.mark.slow
def test_a_step_is_exact_with_a_poor_metric_and_a_shallow_tree():
    """The false-alarm rate is 0.001."""
    geweke(lambda log_density: log_density).require_pass()


@pytest.mark.slow
def test_geweke_catches_a_step_whose_energies_forget_the_density():
    assert geweke(lambda log_density: lambda x: (0.0, log_density(x)[1])).verdict == "fail"
