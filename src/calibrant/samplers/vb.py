"""Mean-field variational Bayes: the best Gaussian with independent coordinates.

The evidence lower bound is averaged over one fixed set of standard normals, so it is a smooth function that
L-BFGS can maximise, with no learning rate. The result ignores correlations and is usually too narrow.
"""

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError
from calibrant.core.findings import Finding
from calibrant.samplers.approximation import USE_AN_EXACT_ENGINE, Approximation, smoothed_weights, weight_findings
from calibrant.samplers.mode import find_mode, maximise
from calibrant.samplers.targets import Target, evaluate

APPROXIMATE = Finding(
    "approximate",
    "inconclusive",
    "Mean-field VB is approximate: it ignores correlations, so its intervals are usually too narrow.",
    USE_AN_EXACT_ENGINE,
)

_PAIRS = 64
_LEAST_WEIGHTS = 2000


def mean_field(target: Target, start: Floats, n_draws: int, rng: np.random.Generator) -> Approximation:
    """Fit the approximation, and draw from it without correction. The arguments are those of ``laplace``."""
    mode, root = find_mode(target, start)
    # For a Gaussian target the answer is the mode, with the conditional standard deviations.
    units = 1 / np.linalg.norm(np.linalg.inv(root), axis=0)
    noise = _balanced_normals(len(mode), rng)

    def mean_and_scales(parameters: Floats) -> tuple[Floats, Floats]:
        shift, log_scales = np.split(parameters, 2)
        return mode + root @ shift, units * np.exp(np.minimum(log_scales, 300.0))

    def lower_bound(parameters: Floats) -> tuple[float, Floats]:
        mean, scales = mean_and_scales(parameters)
        values, gradients = evaluate(target, mean + scales * noise)
        if not np.isfinite(values).all():
            return -np.inf, parameters
        slopes = [gradients.mean(axis=0) @ root, scales * (gradients * noise).mean(axis=0) + 1]
        return values.mean() + parameters[len(mode) :].sum(), np.concatenate(slopes)

    best = maximise(lower_bound, 2 * len(mode))
    if not np.isfinite(lower_bound(best)[0]):
        raise InputError(
            "Mean-field VB needs a log density that is finite everywhere. "
            "Transform bounded parameters to the whole real line, or use engine='nuts'."
        )
    mean, scales = mean_and_scales(best)
    standard = rng.standard_normal((max(n_draws, _LEAST_WEIGHTS), len(mode)))
    positions = mean + scales * standard
    weights = smoothed_weights(evaluate(target, positions)[0] + 0.5 * (standard**2).sum(axis=1))
    return Approximation(positions[:n_draws], float(weights.pareto_k), (APPROXIMATE, *weight_findings(weights)))


def _balanced_normals(n_dims: int, rng: np.random.Generator) -> Floats:
    """Mirrored pairs, at evenly spaced quantiles in each coordinate and as uncorrelated as their number allows."""
    from scipy.special import ndtri

    left, _, right = np.linalg.svd(rng.standard_normal((_PAIRS, n_dims)), full_matrices=False)
    orthogonal = left @ right
    sizes = ndtri(0.5 + (np.arange(_PAIRS) + 0.5) / (2 * _PAIRS))
    half = np.copysign(sizes[np.abs(orthogonal).argsort(axis=0).argsort(axis=0)], orthogonal)
    return np.asarray(np.concatenate([half, -half]) / np.sqrt(np.mean(sizes**2)))
