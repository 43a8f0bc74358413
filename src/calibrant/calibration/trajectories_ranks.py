"""Rank a true trajectory among drawn ones: at each step, for each increment, and by features of the whole path.

A feature treats the truth exactly as it treats a draw, so its rank is uniform if the draws are right as paths.
Draws that were made separately at each step are right at every step, and still far too rough.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Array, Floats, Ints
from calibrant.core.jit import kernel
from calibrant.diagnostics.metrics_passes import moments
from calibrant.diagnostics.ranks import random_ranks
from calibrant.diagnostics.shaping import blocks, working_type

MAX_RANKED_DRAWS = 999  # more add time and no power
ROUGHNESS, PERSISTENCE = "roughness", "persistence from step to step"

_SHAPE_FEATURES = (ROUGHNESS, PERSISTENCE, "long-range persistence", "largest jump", "net change", "maximum", "minimum")
_N_SHAPE_FEATURES = len(_SHAPE_FEATURES)
_NEGLIGIBLE_CORRELATION = 0.05
_NEGLIGIBLE_CONTRACTION = 0.02


class PathRanks(NamedTuple):
    """One parameter's ranks, from 0 to ``n_draws``, or -1 where a value is NaN."""

    steps: Ints  # (sim, step)
    increments: Ints  # (sim, step - 1)
    features: Ints  # (sim, feature)
    n_draws: int
    autocorrelated: bool  # whether the draws had to be thinned
    informed: bool  # whether the posterior differs between simulations at all


def windows(n_steps: int, most_parts: int) -> Ints:
    """Starts and stops, ``(window, 2)``, of the whole series, its halves, its quarters and so on."""
    counts = [2**level for level in range(most_parts.bit_length()) if level == 0 or 2 ** (level + 1) <= n_steps]
    return np.array([pair for count in counts for pair in pairwise(np.arange(count + 1) * n_steps // count)])


def feature_names(n_steps: int) -> tuple[str, ...]:
    """What each column of ``PathRanks.features`` ranks."""
    return (*_SHAPE_FEATURES, *(f"mean over steps {start} to {stop - 1}" for start, stop in windows(n_steps, 4)))


def rank_paths(draws: Array, truths: Array, rng: np.random.Generator) -> PathRanks:
    """Rank truths ``(sim, step)`` among draws ``(sim, draw, step)``, thinned if they are autocorrelated."""
    draws = draws[:, :: math.ceil(draws.shape[1] / MAX_RANKED_DRAWS)]
    truths = truths.astype(working_type(draws))  # so that a discrete value still ties with itself
    steps, increments, features = _rank_blocks(draws, truths, rng)
    if (stride := _independent_stride(features[:, 1:])) > 1:
        draws = draws[:, ::stride]
        steps, increments, features = _rank_blocks(draws, truths, rng)
    feature_ranks = random_ranks(features[:, 1:], features[:, 0], rng)
    return PathRanks(steps, increments, feature_ranks, draws.shape[1], stride > 1, _is_informed(draws))


def _rank_blocks(draws: Array, truths: Array, rng: np.random.Generator) -> tuple[Ints, Ints, Floats]:
    n_sims, n_draws, n_steps = draws.shape
    spans = windows(n_steps, 4)
    steps, increments = np.empty((n_sims, n_steps), np.int64), np.empty((n_sims, n_steps - 1), np.int64)
    features = np.empty((n_sims, n_draws + 1, _N_SHAPE_FEATURES + len(spans)))
    for sims, block in blocks(draws):
        steps[sims] = random_ranks(block, truths[sims], rng)
        with np.errstate(invalid="ignore"):
            increments[sims] = random_ranks(np.diff(block), np.diff(truths[sims]), rng)
        _path_features(np.concatenate([truths[sims, None], block], axis=1, dtype=np.float64), spans, features[sims])
    return steps, increments, features


def _independent_stride(features: Floats) -> int:
    """The first lag between draws at which no feature's autocorrelation, averaged over simulations, stands out."""
    n_sims, n_draws = features.shape[:2]
    with np.errstate(invalid="ignore", divide="ignore"):
        scores = features - features[:, :1]
        scores -= scores.mean(axis=1, keepdims=True)
        scores /= np.sqrt((scores**2).sum(axis=1, keepdims=True))
    scores[~np.isfinite(scores)] = 0
    limit = max(_NEGLIGIBLE_CORRELATION, 4 / math.sqrt(n_sims * n_draws))
    lag = 1
    while lag < n_draws // 2 and np.einsum("sdf,sdf->f", scores[:, lag:], scores[:, :-lag]).max() / n_sims > limit:
        lag = math.ceil(1.2 * lag)
    return lag


def _is_informed(draws: Array) -> bool:
    """Whether posterior means vary between simulations by more than Monte Carlo error, at any step."""
    n_sims, n_draws = draws.shape[:2]
    means, variances = moments(draws)
    chance = (1 + 8 * math.sqrt(2 / n_sims)) / max(1, n_draws - 1)
    between, within = (means - means[0]).var(axis=0), variances.mean(axis=0)
    return bool((np.isnan(between) | (between > (chance + _NEGLIGIBLE_CONTRACTION) * within)).any())


@kernel(fast=True)
def _path_features(paths: Floats, spans: Ints, features: Floats) -> None:
    """The features of ``(sim, path, step)``, in the order of ``feature_names``. All are NaN for a path with a NaN."""
    n_sims, n_paths, n_steps = paths.shape
    center, weight, scores = np.empty(n_steps), np.empty(n_steps), np.empty(n_steps)
    far = max(2, n_steps // 8)
    for sim in range(n_sims):
        _standardise(paths[sim], center, weight)
        for path in range(n_paths):
            values, out = paths[sim, path], features[sim, path]
            squares = total = near_products = far_products = jump = 0.0
            highest = lowest = values[0]
            for step in range(n_steps):
                scores[step] = (values[step] - center[step]) * weight[step]
                total += scores[step] * scores[step]
            for step in range(1, n_steps):
                change = values[step] - values[step - 1]
                squares += change * change
                near_products += scores[step] * scores[step - 1]
                jump, highest, lowest = max(jump, abs(change)), max(highest, values[step]), min(lowest, values[step])
            for step in range(far, n_steps):
                far_products += scores[step] * scores[step - far]
            scale = 0.0 if total == 0 else 1 / total
            out[0], out[1], out[2], out[3] = squares, near_products * scale, far_products * scale, jump
            out[4], out[5], out[6] = values[n_steps - 1] - values[0], highest, lowest
            for span in range(len(spans)):
                window_sum = 0.0
                for step in range(spans[span, 0], spans[span, 1]):
                    window_sum += values[step]
                out[_N_SHAPE_FEATURES + span] = window_sum
            if not np.isfinite(out[_N_SHAPE_FEATURES]):
                for feature in range(len(out)):
                    out[feature] = np.nan


@kernel(allocates=False)
def _standardise(paths: Floats, center: Floats, weight: Floats) -> None:
    """The mean and 1 / sd at each step, over the truth and the draws together, which keeps them exchangeable."""
    n_paths, n_steps = paths.shape
    for step in range(n_steps):
        center[step] = weight[step] = 0.0
    for path in range(n_paths):
        for step in range(n_steps):
            gap = paths[path, step] - paths[0, step]
            center[step] += gap
            weight[step] += gap * gap
    for step in range(n_steps):
        shift = center[step] / n_paths
        variance = weight[step] / n_paths - shift * shift
        center[step] = paths[0, step] + shift
        weight[step] = 1 / np.sqrt(variance) if variance > 0 else 0.0
