"""R-hat: how much wider all the chains are together than each is alone. It is 1 when they agree.

Chains are cut in two, so that a drift counts as disagreement. Ranks make it work for heavy tails, and the ranks
of distances from the median ("folded") catch chains that differ only in width. See Vehtari et al. (2021).
"""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Bools, Floats
from calibrant.core.errors import InputError, require_choice
from calibrant.diagnostics.convergence.blocks import Block, Spread, per_scalar, require_chains, split, spread_of
from calibrant.diagnostics.convergence.ess import effective_size

# An estimated autocorrelation time is about as noisy as a variance with this many degrees of freedom per
# effective draw.
_FREEDOM_PER_EFFECTIVE_DRAW = 1 / 8
_N_BATCHES = 5
_SLIGHT = 0.042  # between over within at an R-hat of 1.02, which such a wander rarely passes while the ESS holds


def rhat(draws: ArrayLike, *, method: Literal["rank", "split", "classic"] = "rank") -> Floats:
    """R-hat of each scalar.

    Args:
        draws: Shaped ``(chain, draw, ...)``.
        method: ``"rank"`` is the larger of the bulk and folded rank-normalised split R-hat. ``"split"`` uses
            the draws themselves, and ``"classic"`` also leaves the chains whole.

    Returns:
        A value for each scalar, shaped ``(...)``. It is NaN for a scalar that is constant or not finite, and for
        chains of fewer than 4 draws.
    """
    require_choice("method", method, ("rank", "split", "classic"))
    if method == "rank":
        return per_scalar(rank_rhat, draws, min_draws=4)
    halve = split if method == "split" else np.asarray
    return per_scalar(lambda block: scale_reduction(spread_of(halve(block.standardised()))), draws, min_draws=4)


def rhat_nested(draws: ArrayLike, superchains: ArrayLike) -> Floats:
    """Nested R-hat (Margossian et al. 2024), for many short chains in groups that share a starting point.

    Args:
        draws: Shaped ``(chain, draw, ...)``. One draw per chain is enough.
        superchains: Each chain's group. There must be two or more groups, of equal size.
    """
    array, labels = require_chains(draws), np.asarray(superchains)
    sizes = np.unique(labels, return_counts=True)[1]
    if labels.shape != array.shape[:1] or sizes.size < 2 or sizes.min() != sizes.max():
        raise InputError(
            f"superchains must put each of the {len(array)} chains in one of two or more groups of equal size, "
            "as [0, 0, 1, 1] does for four."
        )
    by_group = np.argsort(labels, kind="stable").reshape(sizes.size, -1)

    def nested(block: Block) -> Floats:
        series = block.standardised()[:, by_group]  # (scalar, group, chain, draw)
        means = series.mean(axis=3)
        within = series.var(axis=3, ddof=int(series.shape[3] > 1)).mean(axis=2)
        within += means.var(axis=2, ddof=int(means.shape[2] > 1))
        return np.asarray(np.sqrt(1 + means.mean(axis=2).var(axis=1, ddof=1) / within.mean(axis=1)))

    return per_scalar(nested, array, min_draws=1)


def rank_rhat(block: Block) -> Floats:
    bulk, folded = block.scores
    return np.fmax(scale_reduction(bulk), scale_reduction(folded))


def scale_reduction(spread: Spread) -> Floats:
    """The square root of the pooled variance over the variance within chains."""
    _, n_chains, n_draws = spread.deviations.shape
    if n_chains < 2:
        return np.full_like(spread.within, np.nan)
    return np.asarray(np.sqrt((1 + spread.between / spread.within) * ((n_draws - 1) / n_draws)))


def chance_of_rhat(block: Block, rows: Bools) -> Floats:
    """How often healthy chains with these autocorrelations disagree as much as the scalars ``rows`` do.

    This is an F test on the means of the split chains. It takes the effective sample size within the chains,
    because the usual one shrinks when they disagree, and would excuse the disagreement.
    That size misses a faint, slow wander beneath fast noise, so a slight excess must also stand out from the
    means of batches within the chains.
    """
    from scipy.special import fdtrc

    chances = []
    for deviations, mean, within, between in (Spread(*(field[rows] for field in part)) for part in block.scores):
        _, n_halves, n_draws = deviations.shape
        size = effective_size(Spread(deviations, mean, within, np.zeros_like(between)))
        ratio = between / within * size / n_halves
        chance = fdtrc(n_halves - 1, size * _FREEDOM_PER_EFFECTIVE_DRAW, ratio)
        if length := n_draws // _N_BATCHES:
            batches = deviations[:, :, : _N_BATCHES * length].reshape(-1, n_halves, _N_BATCHES, length).mean(axis=3)
            expected = batches.var(axis=2, ddof=1).mean(axis=1) * length / n_draws
            by_batches = fdtrc(n_halves - 1, n_halves * (_N_BATCHES - 1), between / expected)
            chance = np.where(between < _SLIGHT * within, np.fmax(chance, by_batches), chance)
        chances.append(chance)
    return np.asarray(np.minimum(2 * np.fmin(*chances), 1.0))
