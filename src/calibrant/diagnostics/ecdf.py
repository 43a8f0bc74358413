"""The exact ECDF test of uniform ranks, and its simultaneous band (Säilynoja, Bürkner and Vehtari 2022).

The number of ranks up to m is binomial. The statistic is the smallest two-sided binomial tail over m, and its
p-value is the chance that uniform ranks reach a tail as small anywhere. The counts of the ranks are independent
Poisson variables given their total, so that chance comes from one forward pass of convolutions.
"""

import bisect
import functools
import math
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.jit import kernel

_TIE = 1 + 1e-7  # mirror-image tails are equal but for rounding
_SMALLEST_EXACT = 1e-15  # below this tail, the union bound stands in for the p-value


class _Law(NamedTuple):
    """The null law of the cumulative counts, over the counts that have any chance to speak of."""

    first: Ints  # (m,): the count that each row of tails starts at
    tails: Floats  # (m, count)
    least_step: int
    steps: Floats  # the Poisson chances of adding least_step, least_step + 1, ... to the count
    log_factorials: Floats


def ecdf_pvalues(counts: Ints) -> Floats:
    """Exact p-values from ``rank_counts``, whose columns must have the same total."""
    law = _law(int(counts[:, 0].sum()), len(counts) - 1)
    places = np.clip(np.cumsum(counts[:-1], axis=0) - law.first[:, None], 0, law.tails.shape[1] - 1)
    smallest, where = np.unique(np.take_along_axis(law.tails, places, axis=1).min(axis=0), return_inverse=True)
    return np.array([_pvalue(law, tail) for tail in smallest])[where]


@functools.lru_cache(maxsize=32)
def ecdf_band(n_sims: int, n_draws: int, alpha: float) -> tuple[Ints, Ints]:
    """The least and the most ranks up to m, for m from 0 to ``n_draws``, that the test accepts.

    Uniform ranks leave this band anywhere with a chance of at most ``alpha``, and ranks leave it exactly when
    their p-value is at most ``alpha``.
    """
    law = _law(n_sims, n_draws)
    surely_rejected = alpha / n_draws / 2
    candidates = np.unique(law.tails[(law.tails > surely_rejected) & (law.tails <= 2 * alpha)])
    n_rejected = bisect.bisect_right(candidates, alpha, key=lambda tail: _pvalue(law, tail))
    accepted = law.tails > (candidates[n_rejected - 1] * _TIE if n_rejected else surely_rejected)
    least = law.first + accepted.argmax(axis=1)
    band = np.append(least, n_sims), np.append(least + accepted.sum(axis=1) - 1, n_sims)
    for edge in band:
        edge.flags.writeable = False  # shared by every caller
    return band


def _pvalue(law: _Law, tail: float) -> float:
    if tail < _SMALLEST_EXACT:
        return float(tail * len(law.tails))
    return min(1.0, _chance_of_leaving(tail * _TIE, *law))


@functools.lru_cache(maxsize=4)
def _law(n_sims: int, n_draws: int) -> _Law:
    from scipy.special import gammaln

    log_factorials = gammaln(np.arange(n_sims + 1) + 1.0)
    chance = np.arange(1, n_draws + 1)[:, None] / (n_draws + 1)
    width = min(n_sims + 1, int(11 * math.sqrt(n_sims)) + 60)
    first = np.clip(np.rint(n_sims * chance).astype(np.int64) - width // 2, 0, n_sims + 1 - width)
    count = first + np.arange(width)
    ways = log_factorials[n_sims] - log_factorials[count] - log_factorials[n_sims - count]
    mass = np.exp(ways + count * np.log(chance) + (n_sims - count) * np.log1p(-chance))
    tails = np.minimum(1, 2 * np.minimum(mass.cumsum(axis=1), mass[:, ::-1].cumsum(axis=1)[:, ::-1]))
    rate = n_sims / (n_draws + 1)
    steps = np.exp(np.arange(n_sims + 1) * math.log(rate) - rate - log_factorials)
    possible = np.flatnonzero(steps > 1e-30)
    return _Law(first.ravel(), tails, int(possible[0]), steps[possible], log_factorials)


@kernel(fast=True)
def _chance_of_leaving(
    limit: float, first: Ints, tails: Floats, least_step: int, steps: Floats, log_factorials: Floats
) -> float:
    """The chance that some tail is at most ``limit``. Summing what leaves keeps small chances accurate."""
    n_sims, (n_rows, width) = len(log_factorials) - 1, tails.shape
    log_total = n_sims * math.log(n_sims) - n_sims - log_factorials[n_sims]
    inside, moved = np.empty(width), np.empty(width + len(steps))
    inside[0], lowest, n_inside, left = 1.0, 0, 1, 0.0
    for row in range(n_rows):
        for i in range(len(moved)):
            moved[i] = 0.0
        for i in range(n_inside):
            chance, onward = inside[i], moved[i:]
            for step in range(len(steps)):
                onward[step] += chance * steps[step]
        start, n_moved, n_inside = lowest + least_step, n_inside + len(steps) - 1, 0
        rate = n_sims * (n_rows - row) / (n_rows + 1)
        log_rate = math.log(rate)
        for count in range(start, min(start + n_moved, n_sims + 1)):
            place = count - first[row]
            if 0 <= place < width and tails[row, place] > limit:
                inside[n_inside], lowest = moved[count - start], count - n_inside
                n_inside += 1
            else:  # times the chance that the later ranks make up the total
                rest = n_sims - count
                left += moved[count - start] * math.exp(rest * log_rate - rate - log_factorials[rest] - log_total)
    return left
