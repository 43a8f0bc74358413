"""Smooth populations are not flat inside bins, and the default must not be overconfident about them."""

import numpy as np
import pytest
from scipy import stats

from calibrant import population as pop

BINS, N_OBJECTS, N_CATALOGUES = pop.Bins.linear(0, 1, 6), 20_000, 40
POPULATIONS = {
    "two peaks": lambda x: 0.6 * stats.norm.pdf(x, 0.3, 0.08) + 0.4 * stats.norm.pdf(x, 0.7, 0.12),
    "falling": lambda x: np.exp(-4 * x),
    "one peak": stats.beta(3, 4).pdf,
    "skewed": stats.lognorm(0.6, scale=0.3).pdf,
}


def catalogue(density, rng):
    """The data and the true fractions, from a continuous population that no part of the package simulates."""
    grid = np.linspace(0, 1, 6001)
    below = np.append(0, np.cumsum(density((grid[1:] + grid[:-1]) / 2)))
    below /= below[-1]
    errors = rng.uniform(0.6, 1.2, N_OBJECTS) / 6
    values = np.interp(rng.random(N_OBJECTS), below, grid) + errors * rng.standard_normal(N_OBJECTS)
    return pop.Likelihoods.from_gaussian(values, errors, BINS), np.diff(below[::1000])


@pytest.mark.slow
@pytest.mark.parametrize("density", POPULATIONS.values(), ids=POPULATIONS)
def test_default_intervals_cover_where_flat_bins_are_far_off(density):
    # A bin that is covered 95% of the time falls under 85% of 40 with probability 0.003.
    rng, covered = np.random.default_rng(0), []
    for _ in range(N_CATALOGUES):
        data, truth = catalogue(density, rng)
        low, high = np.quantile(pop.infer(data, rng=rng).draws.pooled("fractions"), [0.025, 0.975], axis=0)
        covered.append((low <= truth) & (truth <= high))
    flat = pop.infer(data, within="flat", rng=rng).draws.pooled("fractions")
    assert np.mean(covered, axis=0).min() >= 0.85
    assert np.max(np.abs(flat.mean(axis=0) - truth) / flat.std(axis=0)) > 4
