"""Stopping as soon as failure is certain, without raising the false-alarm rate.

Bet on every quantity being biased, narrow or wide, by a range of amounts. Each bet's likelihood ratio against
uniform ranks is a martingale of mean 1 if the pipeline is right, and so is their average. By Ville's inequality
the average ever reaches 1 / a with a chance of at most a, however often it is looked at.
"""

import functools
import math

import numpy as np

from calibrant.calibration.effects import rank_law
from calibrant.core.arrays import Floats, Ints

EARLY_SHARE = 0.1  # of alpha; the tests at the end of the run keep the rest

_BIASES = (0.15, 0.3, 0.6, 1.2, 2.4)
_WIDTHS = (0.25, 0.5, 0.7, 0.85, 1.2, 1.5, 2.5)


class Evidence:
    """The bets against uniform ranks, settled one simulation at a time."""

    def __init__(self, n_draws: int, alpha: float) -> None:
        self._payoffs = _log_payoffs(n_draws)
        self._log_limit = -math.log(alpha * EARLY_SHARE)
        self._log_wealth: Floats = np.zeros(())

    def add(self, ranks: Ints) -> bool:
        """Take in one simulation's ranks, and say whether failure is now certain."""
        self._log_wealth = self._log_wealth + self._payoffs[ranks]
        best = self._log_wealth.max()
        return bool(
            best >= self._log_limit and best + np.log(np.exp(self._log_wealth - best).mean()) >= self._log_limit
        )


def log_evidence(counts: Ints) -> Floats:
    """The log of each quantity's average bet, from ``rank_counts``."""
    log_wealth = counts.T @ _log_payoffs(len(counts) - 1)
    return np.asarray(np.logaddexp.reduce(log_wealth, axis=1) - math.log(log_wealth.shape[1]))


@functools.lru_cache(maxsize=2)
def _log_payoffs(n_draws: int) -> Floats:
    """``(rank, bet)``. A little is always bet on uniform ranks, so that one odd rank ruins no bet."""
    faults = [(sign * bias, 1.0) for bias in _BIASES for sign in (-1, 1)] + [(0.0, width) for width in _WIDTHS]
    laws = np.column_stack([rank_law(bias, width, n_draws) for bias, width in faults])
    return np.asarray(np.log(0.02 + 0.98 * (n_draws + 1) * laws))
