"""Paths that are level between jumps, on data that the sites describe badly. The oracle is a grid."""

import numpy as np
import pytest
from scipy import stats

import calibrant as cb
from calibrant import dynamic as dyn
from tests.dynamic.oracles import Z_LIMIT, jump_grid, posterior, worst_z

N_DRAWS, P = 1500, 0.01
TIMES = np.cumsum(np.random.default_rng(0).choice([0.5, 1, 2], 60))


def compare(paths, levels, scores, p):
    """The worst error in the means and in the chances of a jump that are not rare."""
    laws, changes = jump_grid(scores, np.full(len(levels), 1 / len(levels)), 1 - (1 - p) ** np.diff(TIMES))
    common = changes[1:] > 0.01
    jumped = (np.diff(paths) != 0)[..., common]
    return max(worst_z(paths, laws @ levels), worst_z(jumped, changes[1:][common]))


def check(paths, initial, scoring):
    levels = initial.quantile((np.arange(4000) + 0.5) / 4000)
    assert compare(paths, levels, scoring(levels), P) < Z_LIMIT
    assert compare(paths, levels, scoring(levels), 2 * P) > Z_LIMIT
    assert cb.diagnostics.ess_bulk(paths).min() > 0.1 * 4 * N_DRAWS


@pytest.mark.parametrize("initial", [cb.Normal(0, 5), cb.Uniform(-3, 9)])
def test_three_outliers_may_or_may_not_be_a_burst(initial):
    values = np.random.default_rng(1).standard_t(3, 60) + 5.0 * (np.abs(np.arange(60) - 30) < 2)
    prior = dyn.JointPrior(location=dyn.Jump(p=P, initial=initial), scale=1, df=3)
    paths = posterior(values, prior, dyn.StudentT(), TIMES, N_DRAWS).draws["location"]
    assert 0.1 < np.mean(paths[..., 30] > 3) < 0.9
    check(paths, initial, lambda levels: stats.t.logpdf(values[:, None], 3, levels))


def test_a_jump_moves_between_rates_that_are_far_apart():
    counts = np.array([0] * 22 + [1, 0, 0, 3, 2, 2, 4, 1, 2, 3, 2, 1, 0, 0, 2, 0, 1] + [0] * 21)
    initial = cb.LogNormal(-1.5, 2)
    prior = dyn.JointPrior(rate=dyn.Jump(p=P, initial=initial))
    paths = posterior(counts, prior, dyn.Poisson(), TIMES, N_DRAWS).draws["rate"]
    check(paths, initial, lambda levels: stats.poisson.logpmf(counts[:, None], levels))
