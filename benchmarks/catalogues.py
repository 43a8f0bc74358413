"""The simulated catalogues that the population benchmarks share."""

import numpy as np
from scipy.special import ndtr

from calibrant import population as pop


def two_peaks(edges: np.ndarray) -> np.ndarray:
    """Fractions from 0.6 N(0.3, 0.08^2) + 0.4 N(0.7, 0.12^2)."""
    masses = 0.6 * np.diff(ndtr((edges - 0.3) / 0.08)) + 0.4 * np.diff(ndtr((edges - 0.7) / 0.12))
    return masses / masses.sum()


def power_law(edges: np.ndarray) -> np.ndarray:
    """Fractions that fall by a factor of about 1,000 across the bins."""
    masses = -np.diff((edges + 0.04) ** -1.5)
    return masses / masses.sum()


def spike(edges: np.ndarray) -> np.ndarray:
    """Half of the objects in one bin, and the rest spread evenly."""
    masses = np.diff(edges) + np.diff(edges > 0.42)
    return masses / masses.sum()


def measurements(n_objects: int, n_bins: int, rng: np.random.Generator, shape=two_peaks):
    """Values that are uniform within bins on [0, 1], with errors of 0.5 to 1.5 bin widths; and the bins."""
    bins = pop.Bins.linear(0.0, 1.0, n_bins)
    true = (rng.choice(n_bins, n_objects, p=shape(bins.edges)) + rng.random(n_objects)) / n_bins
    errors = rng.uniform(0.5, 1.5, n_objects) / n_bins
    return rng.normal(true, errors), errors, bins


def catalogue(n_objects: int, n_bins: int, rng: np.random.Generator) -> pop.Likelihoods:
    """Catalogue(N, K)."""
    return pop.Likelihoods.from_gaussian(*measurements(n_objects, n_bins, rng))
