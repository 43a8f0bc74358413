"""Effective sample size: how many independent draws would estimate something as well as these do.

It is the number of draws over the autocorrelation time, the sum of the autocorrelations at all lags. Geyer's
rule ends that sum where noise takes over, which for good chains is after a few lags. So lags are computed one by
one as they are needed, and only slow chains pay for a Fourier transform. See Vehtari et al. (2021).
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.errors import require_share
from calibrant.core.jit import kernel
from calibrant.diagnostics.convergence.blocks import Block, Spread, per_scalar, require_chains, split, spread_of

_MOST_DIRECT_LAGS = 128  # about where a Fourier transform becomes cheaper
_UNFINISHED = -1.0


def ess_bulk(draws: ArrayLike) -> Floats:
    """The effective sample size for the centre of the distribution, from the ranks of split chains.

    Args:
        draws: Shaped ``(chain, draw, ...)``.

    Returns:
        A value for each scalar, shaped ``(...)``. It is NaN for a scalar that is constant or not finite, and for
        chains of fewer than 6 draws. The other statistics of chains follow the same rules.
    """
    return per_scalar(lambda block: effective_size(block.scores[0]), draws)


def ess_tail(draws: ArrayLike) -> Floats:
    """The smaller of the effective sample sizes of the 5% and 95% quantiles of ``(chain, draw, ...)``."""
    return per_scalar(tail_size, draws)


def ess_mean(draws: ArrayLike, *, split_chains: bool = True) -> Floats:
    """The effective sample size of the mean of ``(chain, draw, ...)``, by default with each chain cut in two."""
    halve = split if split_chains else np.asarray
    return per_scalar(lambda block: effective_size(spread_of(halve(block.standardised()))), draws)


def ess_sd(draws: ArrayLike) -> Floats:
    """The effective sample size of the standard deviation of ``(chain, draw, ...)``."""
    return per_scalar(lambda block: effective_size(spread_of(split(squared_deviations(block)))), draws)


def ess_quantile(draws: ArrayLike, probability: float) -> Floats:
    """The effective sample size of a quantile of ``(chain, draw, ...)``; a probability of 0.5 is the median."""
    require_share("probability", probability)
    return per_scalar(lambda block: quantile_size(block, probability), draws)


def autocorrelation_time(draws: ArrayLike) -> Floats:
    """The number of draws of ``(chain, draw, ...)`` that are worth one independent draw, for the mean."""
    array = require_chains(draws)
    return float(array.shape[0] * array.shape[1]) / ess_mean(array)


def tail_size(block: Block) -> Floats:
    return np.fmin(quantile_size(block, 0.05), quantile_size(block, 0.95))


def quantile_size(block: Block, probability: float) -> Floats:
    return effective_size(spread_of(split(block.indicator(probability))))


def squared_deviations(block: Block) -> Floats:
    """Squared distances from the mean, in units of the block's scale."""
    series = block.standardised()
    series -= series.mean(axis=(1, 2), keepdims=True)
    return np.square(series, out=series)


def effective_size(spread: Spread) -> Floats:
    """The effective sample size of each series."""
    deviations, _, within, between = spread
    sizes = np.empty(len(deviations))
    _geyer_sizes(deviations, within, between, np.empty((len(deviations), 0)), sizes)
    slow = (sizes == _UNFINISHED).nonzero()[0]
    if slow.size:
        redone = np.empty(slow.size)
        _geyer_sizes(deviations, within[slow], between[slow], autocovariances(deviations[slow]), redone)
        sizes[slow] = redone
    return sizes


def autocovariances(deviations: Floats) -> Floats:
    """``(scalar, lag)`` from centred ``(scalar, chain, draw)``, averaged over chains."""
    n_draws = deviations.shape[2]
    padded = min(base << (-(-2 * n_draws // base) - 1).bit_length() for base in (2, 3, 5))
    spectrum = np.fft.rfft(deviations, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    return np.asarray(np.fft.irfft(power, padded)[:, :n_draws] / n_draws)


@kernel(allocates=False)
def _geyer_sizes(deviations: Floats, within: Floats, between: Floats, known: Floats, sizes: Floats) -> None:
    """Sum pairs of autocorrelations while they are positive, and never let a pair exceed the one before.

    Autocovariances come from ``known`` if it has any columns, and from ``deviations`` if not.
    """
    _, n_chains, n_draws = deviations.shape
    count = n_chains * n_draws
    for scalar in range(sizes.size):
        variance = within[scalar] + between[scalar]
        offset = variance - within[scalar] * n_draws / (n_draws - 1)
        total, ceiling, lag = 0.0, np.inf, np.int64(0)
        while True:
            if known.shape[1]:
                even, odd = known[scalar, lag], known[scalar, lag + 1]
            else:
                even, odd = _lagged_products(deviations[scalar], lag)
            even, odd = (offset + even) / variance if lag else 1.0, (offset + odd) / variance
            pair = even + odd
            finished = not pair > 0 or lag >= n_draws - 5
            if finished or (lag >= _MOST_DIRECT_LAGS and not known.shape[1]):
                break
            ceiling = pair if pair < ceiling else ceiling
            total += ceiling
            lag += 2
        time = 2 * total - 1 + (even if even > 0 or pair >= 0 else 0.0)
        if lag == 0 and pair > 0:  # too short to sum anything
            time = 2.0
        shortest = 1 / math.log10(count)
        sizes[scalar] = count / (time if time > shortest else shortest) if finished else _UNFINISHED
        if not variance > 0:
            sizes[scalar] = np.nan


@kernel(fast=True, allocates=False)
def _lagged_products(chains: Floats, lag: np.int64) -> tuple[float, float]:
    """The autocovariances at ``lag`` and ``lag + 1``."""
    n_chains, n_draws = chains.shape
    even = odd = 0.0
    shift, last = np.uint64(lag), np.uint64(n_draws - lag - 1)
    for chain in range(n_chains):
        row = chains[chain]
        for draw in range(last):
            even += row[draw] * row[draw + shift]
            odd += row[draw] * row[draw + shift + np.uint64(1)]
        even += row[last] * row[last + shift]
    return even / chains.size, odd / chains.size
