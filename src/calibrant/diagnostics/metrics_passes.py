"""One pass over the draws gives all that a per-step metric needs, so a memory map is read once and never copied.

A cell is one step of one parameter. The kernels walk through the draws with a strip of neighbouring cells at a
time, which vectorises and keeps their running totals in the fastest cache.
"""

import numpy as np

from calibrant.core.arrays import Array, Floats
from calibrant.core.jit import kernel
from calibrant.diagnostics.bands import Aggregation, aggregate, sorted_along
from calibrant.diagnostics.shaping import blocks, working_type

_STRIP = 520  # not a power of two, so that the rows of running totals do not compete for cache sets


def comparable(truths: Array, draws: Array) -> Floats:
    """Truths as ``(sim, cell)``, rounded as the draws were, so that a discrete value still ties with itself."""
    return truths.astype(working_type(draws)).astype(np.float64, order="C").reshape(len(truths), -1)


def coverage(draws: Array, truths: Array, levels: Floats) -> Floats:
    """The share of simulations whose central interval of each level holds the truth: ``(level, cell)``."""
    covered = np.zeros((len(levels), truths[0].size))
    for sims, block in blocks(draws):
        _add_coverage(block, comparable(truths[sims], draws), levels, covered)
    return covered / len(draws)


def moments(draws: Array, kept: Array | None = None) -> tuple[Floats, Floats]:
    """The mean and the variance (ddof 0) over draws, each ``(sim, cell)``. NaN where a draw is not finite."""
    means, variances = np.empty((2, len(draws), draws[0, 0].size))
    for sims, block in blocks(draws, kept):
        _moments(block, means[sims], variances[sims])
    return means, variances


def point_estimates(draws: Array, aggregation: Aggregation, kept: Array | None = None) -> Floats:
    """The draws of each simulation collapsed to one value: ``(sim, cell)``."""
    if aggregation is np.mean:
        return moments(draws, kept)[0]
    return np.concatenate([aggregate(block, aggregation, 1) for _, block in blocks(draws, kept)])


def crps(draws: Array, truths: Floats) -> Floats:
    """E|X - truth| - E|X - X'| / 2 over distinct draws X and X': ``(sim, cell)``."""
    scores = np.empty(truths.shape)
    for sims, block in blocks(draws):
        _crps(sorted_along(block, 1), truths[sims], scores[sims])
    return scores


@kernel
def _add_coverage(block: Array, truths: Floats, levels: Floats, covered: Floats) -> None:
    """No sort is needed: the count of draws below the truth and its two neighbours place it among the quantiles."""
    n_sims, n_draws, n_cells = block.shape
    state = np.empty((5, _STRIP))
    for sim in range(n_sims):
        for start in range(0, n_cells, _STRIP):
            width = min(_STRIP, n_cells - start)
            for cell in range(width):
                state[0, cell] = state[1, cell] = 0.0  # draws below the truth, and equal to it
                state[2, cell], state[3, cell] = -np.inf, np.inf  # the gaps to the nearest draws below and above
                state[4, cell] = truths[sim, start + cell]
            for draw in range(n_draws):
                values = block[sim, draw, start : start + width]
                for cell in range(width):
                    gap = values[cell] - state[4, cell]
                    under, over = state[2, cell], state[3, cell]
                    state[0, cell] += 1.0 if gap < 0 else 0.0
                    state[1, cell] += (1.0 if gap == 0 else 0.0) + 0.0 * gap  # NaN once anything is not finite
                    state[2, cell] = gap if (gap < 0) & (gap > under) else under
                    state[3, cell] = gap if (gap > 0) & (gap < over) else over
            for cell in range(width):
                # From here on: the first and last place of the truth on the scale 0, ..., n_draws - 1.
                below, tied = state[0, cell], state[1, cell]
                if tied != 0:
                    state[1, cell] = below + tied - 1
                elif 0 < below < n_draws:
                    state[0, cell] = state[1, cell] = below - 1 + state[2, cell] / (state[2, cell] - state[3, cell])
                else:
                    state[0, cell] = state[1, cell] = -1.0
            for level in range(len(levels)):
                low, high = (1 - levels[level]) / 2 * (n_draws - 1), (1 + levels[level]) / 2 * (n_draws - 1)
                totals = covered[level, start : start + width]
                for cell in range(width):
                    first, last = state[0, cell], state[1, cell]
                    overlap = min(last, high) - max(first, low)
                    share = max(overlap, 0.0) / (last - first) if last > first else 1.0 if overlap >= 0 else 0.0
                    totals[cell] += share + 0.0 * last


@kernel
def _moments(block: Array, means: Floats, variances: Floats) -> None:
    """Sums are taken about the first draw, so that a large offset costs no digits."""
    n_sims, n_draws, n_cells = block.shape
    state = np.empty((3, _STRIP))
    for sim in range(n_sims):
        for start in range(0, n_cells, _STRIP):
            width = min(_STRIP, n_cells - start)
            for cell in range(width):
                state[0, cell] = state[1, cell] = 0.0
                state[2, cell] = block[sim, 0, start + cell]
            for draw in range(n_draws):
                values = block[sim, draw, start : start + width]
                for cell in range(width):
                    gap = values[cell] - state[2, cell]
                    state[0, cell] += gap
                    state[1, cell] += gap * gap
            for cell in range(width):
                shift = state[0, cell] / n_draws
                variance = state[1, cell] / n_draws - shift * shift
                means[sim, start + cell] = state[2, cell] + shift + 0.0 * variance
                variances[sim, start + cell] = 0.0 if variance < 0 else variance


@kernel(fast=True, allocates=False)
def _crps(ordered: Array, truths: Floats, scores: Floats) -> None:
    """In sorted order, the sum of all distances between draws is a weighted sum of the draws."""
    n_sims, n_cells, n_draws = ordered.shape
    for sim in range(n_sims):
        for cell in range(n_cells):
            distance = spread = 0.0
            for draw in range(n_draws):
                gap = ordered[sim, cell, draw] - truths[sim, cell]
                distance += abs(gap)
                spread += (2 * draw - n_draws + 1) * gap
            scores[sim, cell] = (distance - spread / (n_draws - 1)) / n_draws
