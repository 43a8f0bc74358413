"""The distribution of a sample, for drawing.

A plain kernel estimate spills past a bound, such as zero for a scale or the fastest possible response, and halves
the density at it. Here the sample is binned, and the kernel is reflected at the sample's two ends, so neither happens.
"""

from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Array, Floats
from calibrant.diagnostics.shaping import working_type

_N_CELLS = 480
_HISTOGRAM_SIZES = np.array([5, 8, 10, 12, 16, 20, 24, 30, 40])  # each divides _N_CELLS


class Density(NamedTuple):
    """Heights at points: probabilities if ``discrete``, else a density. No points if there were no finite values."""

    points: Floats
    heights: Floats
    discrete: bool
    edges: Floats  # of a histogram of a continuous sample
    bars: Floats


def estimate_density(values: Array, max_discrete_values: int = 30) -> Density:
    """Estimate the distribution of the finite values. A few distinct whole numbers, or a constant, are discrete."""
    ordered = np.sort(values.astype(working_type(values), copy=False), axis=None)
    ordered = ordered[np.searchsorted(ordered, -np.inf, "right") : np.searchsorted(ordered, np.inf)]
    count, nothing = len(ordered), np.empty(0)
    if count == 0:
        return Density(nothing, nothing, True, nothing, nothing)
    starts = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    distinct = ordered[starts]
    whole = bool((distinct == np.rint(distinct)).all())
    if len(distinct) == 1 or (whole and len(distinct) <= max_discrete_values):
        shares = np.diff(np.flatnonzero(starts), append=count) / count
        return Density(distinct.astype(np.float64), shares, True, nothing, nothing)

    tail, lower, upper, head = (float(ordered[int(level * (count - 1))]) for level in (0.01, 0.25, 0.75, 0.99))
    sd = float(ordered.std(dtype=np.float64))
    spread = min(sd, (upper - lower) / 1.34) or sd
    # Heavy tails would leave the bulk a single cell. At most 1% of the sample is out of view on each side.
    low = max(float(ordered[0]), min(tail, lower - 8 * spread))
    high = min(float(ordered[-1]), max(head, upper + 8 * spread))
    edges = np.linspace(low, high, _N_CELLS + 1)
    width = (high - low) / _N_CELLS
    below = np.searchsorted(ordered, edges.astype(ordered.dtype))
    below[-1] = np.searchsorted(ordered, ordered.dtype.type(high), "right")
    cells = np.diff(below) / (count * width)

    from scipy.ndimage import gaussian_filter1d

    bandwidth = max(0.9 * spread * count**-0.2, 0.7 * whole, width)  # Silverman's rule, wide enough to hide a lattice
    heights = gaussian_filter1d(cells, min(bandwidth / width, _N_CELLS), mode="reflect")
    points = np.concatenate([[low], edges[:-1] + width / 2, [high]])
    n_bars = int(_HISTOGRAM_SIZES[np.abs(_HISTOGRAM_SIZES - 2.5 * count ** (1 / 3)).argmin()])
    if whole:  # each bar covers equally many whole numbers
        stride = np.ceil((high - low + 1) / n_bars)
        bar_edges = np.arange(np.ceil(low), high + stride + 0.5, stride)
        bars = np.diff(np.searchsorted(ordered, bar_edges.astype(ordered.dtype))) / (count * stride)
    else:
        bar_edges, bars = np.linspace(low, high, n_bars + 1), cells.reshape(n_bars, -1).mean(axis=1)
    return Density(points, np.pad(heights, 1, mode="edge"), False, bar_edges, bars)
