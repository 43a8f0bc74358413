import numpy as np
import pytest
from scipy import special

import calibrant as cb
from calibrant.samplers import laplace, sample
from calibrant.samplers.mode import find_mode
from calibrant.samplers.targets import python_targets
from tests.samplers.densities import codes, funnel, gaussian, largest_error, log_gamma, rotated

SHAPES = np.array([1.0, 2.0, 8.0])
MOMENTS = special.digamma(SHAPES), np.sqrt(special.polygamma(1, SHAPES))


def test_the_mode_and_curvature_are_found_whatever_the_scales():
    scales = np.geomspace(1e-6, 1e6, 5)
    correlated = rotated(np.geomspace(1e-2, 1, 5), np.random.default_rng(0))
    with python_targets(gaussian(20 * scales, correlated * np.outer(scales, scales)), 5) as make_target:
        mode, root = find_mode(make_target(), np.zeros(5))
    np.testing.assert_allclose(mode / scales, 20, atol=0.02)
    np.testing.assert_allclose(root @ root.T / np.outer(scales, scales), correlated, atol=1e-4)


def test_importance_weights_correct_a_skewed_density():
    result = sample(log_gamma(SHAPES), np.zeros(3), engine="laplace", rng=0)
    assert result.passed
    assert "importance-weights" in codes(result)
    assert largest_error(result.draws["x"], *MOMENTS) < 4.5
    assert len(np.unique(result.draws["x"][..., 0])) > 0.85 * 4000


def test_the_same_comparison_catches_weights_that_forget_the_proposal(monkeypatch):
    def forgetful(self, target, standard):
        return laplace.evaluate(target, self.place(standard))[0]

    monkeypatch.setattr(laplace.Proposal, "log_ratios", forgetful)
    assert largest_error(sample(log_gamma(SHAPES), np.zeros(3), engine="laplace", rng=0).draws["x"], *MOMENTS) > 4.5


def test_a_large_pareto_k_fails():
    with pytest.warns(cb.CalibrantWarning, match="Pareto k"):
        result = sample(funnel, np.ones(8), engine="laplace", n_draws=250, rng=0)
    assert result.verdict == "fail"
    assert "high-pareto-k" in codes(result)


def test_vb_finds_the_conditional_sds_of_a_gaussian_and_never_passes():
    mean, covariance = np.array([3.0, -200.0]), np.array([[1.0, 95.0], [95.0, 1e4]])
    with pytest.warns(cb.CalibrantWarning, match="approximate"):
        result = sample(gaussian(mean, covariance), np.zeros(2), engine="vb", rng=0)
    assert largest_error(result.draws["x"], mean, np.diag(np.linalg.inv(covariance)) ** -0.5) < 4.5
    with pytest.warns(cb.CalibrantWarning, match="approximate"):
        assert sample(gaussian(mean, np.eye(2)), np.zeros(2), engine="vb", rng=0).verdict == "inconclusive"


def test_vb_reaches_the_closed_form_optimum_of_a_skewed_density():
    with pytest.warns(cb.CalibrantWarning):
        draws = sample(log_gamma(SHAPES), np.zeros(3), engine="vb", rng=0).draws.pooled("x")
    # The mode, log(shape), is 0.5 sd from the optimum's mean in the first coordinate.
    scores = (draws - np.log(SHAPES) + 0.5 / SHAPES) * np.sqrt(SHAPES)
    np.testing.assert_allclose(scores.mean(axis=0), 0, atol=0.1)
    np.testing.assert_allclose(scores.std(axis=0), 1, atol=0.1)
