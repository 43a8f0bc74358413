"""Draws in blocks of a few scalars, small enough to stay in the processor's cache.

Every statistic is a function of a ``Block``, so they share one sort and one rule for degenerate draws: a scalar
that is constant, or that holds a NaN or an infinity, gets NaN. Memory does not grow with the number of scalars.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Array, Bools, Floats
from calibrant.core.errors import InputError
from calibrant.core.jit import kernel
from calibrant.diagnostics.convergence.ordering import fill_normal_scores, sort_rows
from calibrant.io.numbers import require_numbers

MIN_DRAWS = 6  # three in each half of a chain

_BLOCK_SIZE = 2**16
_ROUNDING = 4 * np.finfo(np.float64).eps
_TINY = np.finfo(np.float64).tiny


class Spread(NamedTuple):
    """Series taken apart as an analysis of variance does. Each field has a row per scalar."""

    deviations: Floats  # (scalar, chain, draw), from each chain's own mean
    mean: Floats
    within: Floats  # the mean square of the deviations
    between: Floats  # the variance of the chains' means


class Block:
    """A few scalars' draws, with what their statistics have in common.

    Attributes:
        values: ``(scalar, chain, draw)``. A scalar that is not finite is replaced by zeros.
        ordered: Each scalar's draws, sorted.
        finite: Which scalars are finite throughout.
        varies: Which of those differ by more than rounding.
    """

    def __init__(self, pieces: list[Array]) -> None:
        n_chains, n_draws = pieces[0].shape[:2]
        n_scalars = sum(piece.shape[2] for piece in pieces)
        # One allocation, which the allocator hands back for the next block without touching new pages.
        self._work = np.empty((6, n_scalars, n_chains * n_draws))
        self.values: Floats = self._work[0].reshape(n_scalars, n_chains, n_draws)
        # Copying whole rows first reads a wide array in the order in which it is stored.
        slab = np.concatenate(pieces, axis=2, out=self._work[1].reshape(n_chains, n_draws, n_scalars))
        self.values[...] = slab.transpose(2, 0, 1)
        self.finite: Bools = np.isfinite(self._work[0]).all(axis=1)
        self.values[~self.finite] = 0.0
        self.ordered: Floats = self._work[1]
        self._order = self._work[2].view(np.int64)
        self._scratch: Floats = self._work[3].reshape(self.values.shape)
        sort_rows(self._work[0], self.ordered, self._order)
        low, high = self.ordered[:, 0] / 2, self.ordered[:, -1] / 2
        self.varies: Bools = high - low > _ROUNDING * np.maximum(high, -low)
        self.scale: Floats = np.maximum(high - low, _TINY)
        middle = (n_chains * n_draws - 1) / 2
        self.median: Floats = self.ordered[:, math.floor(middle)] / 2 + self.ordered[:, math.ceil(middle)] / 2

    def quantile(self, probability: float) -> Floats:
        """The linearly interpolated quantile of each scalar."""
        position = probability * (self.ordered.shape[1] - 1)
        below, above = self.ordered[:, math.floor(position)], self.ordered[:, math.ceil(position)]
        return np.asarray(below + (position % 1) * (above - below))

    def standardised(self) -> Floats:
        """The draws less their median, over ``scale``, so that no square overflows or vanishes.

        This and ``indicator`` overwrite each other's result.
        """
        out = self._scratch
        np.subtract(self.values, self.median[:, None, None], out=out)
        out *= 1 / self.scale[:, None, None]
        return out

    def indicator(self, probability: float) -> Floats:
        """1 where a draw is at most the quantile. If every draw is, then where it is below."""
        # No draw lies between the quantile and the one below it, and interpolating could round up to the next.
        quantile = self.ordered[:, int(probability * (self.ordered.shape[1] - 1) * (1 + _ROUNDING))]
        quantile = np.minimum(quantile, np.nextafter(self.ordered[:, -1], -np.inf))
        np.less_equal(self.values, quantile[:, None, None], out=self._scratch)
        return self._scratch

    @cached_property
    def scores(self) -> tuple[Spread, Spread]:
        """Normal scores of the ranks of the split chains: of the draws, and of their distances from the median."""
        n_scalars, n_chains, n_draws = self.values.shape
        ordered, order, half = self.ordered, self._order, n_draws // 2
        if n_draws % 2:
            chain, draw = np.divmod(order, n_draws)
            kept = draw != half
            ordered = ordered[kept].reshape(n_scalars, -1)
            order = (order - chain - (draw > half))[kept].reshape(n_scalars, -1)
        bulk, folded = (work.reshape(-1)[: order.size].reshape(order.shape) for work in self._work[4:])
        fill_normal_scores(ordered, order, self.median, bulk, folded)
        shape = (n_scalars, 2 * n_chains, half)
        return spread_of(bulk.reshape(shape)), spread_of(folded.reshape(shape))


def split(series: Floats) -> Floats:
    """Each chain as two, so that a drift shows as disagreement. An odd chain loses its middle draw."""
    n_scalars, n_chains, n_draws = series.shape
    if n_draws % 2:
        series = np.delete(series, n_draws // 2, axis=2)
    return series.reshape(n_scalars, 2 * n_chains, n_draws // 2)


def spread_of(series: Floats) -> Spread:
    """Take ``(scalar, chain, draw)`` series apart, overwriting them with their deviations."""
    series = np.ascontiguousarray(series)
    moments = np.empty((3, len(series)))
    _centre(series, moments)
    return Spread(series, moments[0], moments[1], moments[2])


def blocks_of(arrays: Iterable[Array]) -> Iterator[Block]:
    """The scalars of ``(chain, draw, ...)`` arrays, in order."""
    pieces: list[Array] = []
    held = 0
    for array in arrays:
        capacity = max(1, _BLOCK_SIZE // (array.shape[0] * array.shape[1]))
        rest = array.reshape(*array.shape[:2], -1)
        while rest.shape[2]:
            pieces.append(rest[:, :, : capacity - held])
            rest, held = rest[:, :, capacity - held :], held + pieces[-1].shape[2]
            if held == capacity:
                yield Block(pieces)
                pieces, held = [], 0
    if pieces:
        yield Block(pieces)


def require_chains(draws: ArrayLike) -> Array:
    """Return an array shaped ``(chain, draw, ...)``, or refuse it."""
    array = require_numbers("The draws", draws)
    if array.ndim < 2:
        raise InputError(f"The draws have shape {array.shape}, not (chain, draw, ...). For one chain, pass x[None].")
    return array


def per_scalar(statistic: Callable[[Block], Floats], draws: ArrayLike, min_draws: int = MIN_DRAWS) -> Floats:
    """A statistic of each scalar in ``(chain, draw, ...)``, shaped ``(...)``; a number if there is only one."""
    array = require_chains(draws)
    if array.size == 0 or array.shape[1] < min_draws:
        return np.full(array.shape[2:], np.nan)[()]
    with np.errstate(all="ignore"):
        parts = [np.where(block.varies, statistic(block), np.nan) for block in blocks_of([array])]
    return np.concatenate(parts).reshape(array.shape[2:])[()]


@kernel(fast=True, allocates=False)
def _centre(series: Floats, moments: Floats) -> None:
    n_scalars, n_chains, n_draws = series.shape
    for scalar in range(n_scalars):
        grand_mean = between = within = 0.0
        for chain in range(n_chains):
            row = series[scalar, chain]
            mean = 0.0
            for draw in range(n_draws):
                mean += row[draw]
            mean /= n_draws
            for draw in range(n_draws):
                row[draw] -= mean
                within += row[draw] * row[draw]
            gap = mean - grand_mean
            grand_mean += gap / (chain + 1)
            between += gap * gap * chain / (chain + 1)
        moments[0, scalar] = grand_mean
        moments[1, scalar] = within / (n_chains * n_draws)
        moments[2, scalar] = between / (n_chains - 1) if n_chains > 1 else 0.0
