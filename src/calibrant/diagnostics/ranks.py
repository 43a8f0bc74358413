"""The rank of a truth among posterior draws, and what can be counted from ranks.

If the posterior is right, the truth is just one more draw, so its rank among ``n_draws`` independent draws is
uniform on 0, ..., ``n_draws``. That holds for discrete parameters too, once ties are broken at random.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Array, Floats, Ints
from calibrant.core.errors import InputError
from calibrant.core.rng import RngLike, as_generator

MISSING = -1  # the rank where a truth or a draw is NaN


class RankHistogram(NamedTuple):
    """Bin ``b`` holds the ranks from ``edges[b]`` up to but not including ``edges[b + 1]``."""

    edges: Ints  # (bin + 1,)
    counts: Ints  # (bin, quantity)
    shares: Floats  # (bin,): the exact chance of each bin for a uniform rank


def random_ranks(estimates: ArrayLike, targets: ArrayLike, rng: RngLike = None) -> Ints:
    """Count the draws below each truth, breaking ties at random.

    Args:
        estimates: Posterior draws, ``(sim, draw, ...)``.
        targets: True values, ``(sim, ...)``.
        rng: Breaks the ties.

    Returns:
        Ranks from 0 to the number of draws, ``(sim, ...)``. A rank is -1 where the truth or a draw is NaN.
    """
    draws, truths, generator = np.asarray(estimates), np.asarray(targets), as_generator(rng)
    if draws.ndim < 2 or draws.shape[:1] + draws.shape[2:] != truths.shape:
        raise InputError(
            f"estimates has shape {draws.shape} and targets {truths.shape}. "
            "They must be (sim, draw, ...) and (sim, ...), with the same other axes."
        )
    ranks = np.empty(truths.shape, np.int64)
    block = max(1, 2**20 // max(1, draws[:1].size))  # keeps the comparisons in cache
    for start in range(0, len(draws), block):
        some, truth = draws[start : start + block], truths[start : start + block, None]
        below = (some < truth).sum(axis=1, dtype=np.int32)
        unordered = some.shape[1] - below - (some > truth).sum(axis=1, dtype=np.int32)
        if unordered.any():
            tied = (some == truth).sum(axis=1, dtype=np.int32)
            below = np.where(tied == unordered, below + generator.integers(tied + 1), MISSING)
        ranks[start : start + block] = below
    return ranks


def rank_counts(ranks: Array, n_draws: int) -> Ints:
    """How often each rank occurs in each column of ``(sim, quantity)``: ``(n_draws + 1, quantity)``."""
    if ranks.size and not MISSING <= ranks.min() <= ranks.max() <= n_draws:
        raise InputError(f"Ranks run from {ranks.min()} to {ranks.max()}, but n_draws={n_draws} allows 0 to {n_draws}.")
    n_columns = ranks.shape[1]
    cells = (ranks.astype(np.int64) - MISSING) * n_columns + np.arange(n_columns)
    return np.bincount(cells.ravel(), minlength=(n_draws + 2) * n_columns).reshape(n_draws + 2, n_columns)[1:]


def rank_histogram(counts: Ints, n_bins: int | None = None) -> RankHistogram:
    """Gather ``rank_counts`` into bins as equal as whole ranks allow: by default up to 20, of 10 ranks or more."""
    n_ranks = len(counts)
    if n_bins is None:
        n_bins = int(np.clip(counts.sum(axis=0).max(initial=0) // 10, 2, 20))
    n_bins = min(n_bins, n_ranks)
    edges = np.arange(n_bins + 1) * n_ranks // n_bins
    return RankHistogram(edges, np.add.reduceat(counts, edges[:-1]), np.diff(edges) / n_ranks)


def rank_coverage(counts: Ints, levels: ArrayLike) -> Floats:
    """How often the central interval of each level held the truth, from ``rank_counts``: ``(level, quantity)``.

    Rank r stands for the stretch from r to r + 1 out of ``n_draws`` + 1, and counts by the share of it inside the
    interval. A right posterior then has exactly the nominal coverage on average, however few the draws.
    """
    n_ranks = len(counts)
    half = np.asarray(levels, dtype=np.float64)[:, None] * n_ranks / 2
    starts = np.arange(n_ranks) - n_ranks / 2
    inside = np.clip(np.minimum(starts + 1, half) - np.maximum(starts, -half), 0, 1)
    with np.errstate(invalid="ignore"):
        return np.asarray(inside @ counts / counts.sum(axis=0))


def normal_scores(n_draws: int) -> Floats:
    """Where each rank from 0 to ``n_draws`` falls on a standard normal."""
    from scipy.special import ndtri

    return ndtri((np.arange(n_draws + 1) + 0.5) / (n_draws + 1))


def z_and_contraction(truths: Floats, means: Floats, sds: Floats) -> tuple[Floats, Floats]:
    """Each posterior mean's error in posterior sd, and 1 - posterior variance / variance of the truths.

    All arrays are ``(sim, ...)``. What cannot be computed, as for a constant, is NaN.
    """
    with np.errstate(all="ignore"):
        scale = np.abs(truths).max(axis=0)  # squares of tiny values would underflow
        prior_variance = (truths / scale).var(axis=0) * len(truths) / np.float64(len(truths) - 1)
        both = np.array([(means - truths) / sds, 1 - (sds / scale) ** 2 / prior_variance])
    z_scores, contractions = np.where(np.isfinite(both), both, np.nan)
    return z_scores, contractions


def centred_ranks(values: Array) -> Floats:
    """The ranks of a vector's values among themselves, with ties averaged, scaled to lie between -1 and 1."""
    ordered = np.sort(values)
    return np.asarray((ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / len(values) - 1)
