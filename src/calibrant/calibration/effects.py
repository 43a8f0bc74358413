"""Faults in the terms that users think in: a posterior's bias and width, and the power to see them.

Take a normal posterior that is shifted by ``bias`` right sds and is ``width`` times as wide as it should be. The
truth then sits at z ~ N(-bias / width, 1 / width^2) on it, and its rank is Binomial(n_draws, Phi(z)). That one
law gives estimates from ranks, the power of the tests, and the alternatives that early stopping bets on.
"""

import bisect
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.core.errors import InputError, require_count
from calibrant.diagnostics.uniformity import SHARES, require_alpha, score_law

MAX_SIMS = 1_000_000
MAX_DRAWS = 9_999
LIKELY = 0.8  # the power behind "would probably have caught"

_GRID = np.linspace(-6, 6, 601)
_CELL_EDGES = np.concatenate([[-np.inf], (_GRID[1:] + _GRID[:-1]) / 2, [np.inf]])


class Estimate(NamedTuple):
    """A value with its 95% confidence interval."""

    value: float
    low: float
    high: float


class Effect(NamedTuple):
    """How a posterior is wrong: its shift in right sds, and its width over the right width."""

    bias: Estimate
    width: Estimate


class Detectable(NamedTuple):
    """The smallest faults that a run catches four times in five. Infinity means that it catches none."""

    bias: float  # in posterior sd
    too_narrow: float  # 0.2 is 20% too narrow
    too_wide: float


class Power(NamedTuple):
    """A number of simulations, and their chance of catching the fault."""

    n_sims: int
    power: float


def sbc_power(
    *,
    bias: float = 0.0,
    width: float = 1.0,
    n_sims: int | None = None,
    power: float = LIKELY,
    n_quantities: int = 1,
    n_draws: int = 99,
    alpha: float = 0.01,
) -> Power:
    """Plan a run of ``sbc``: how many simulations a fault needs, or the chance that ``n_sims`` catch it.

    Args:
        bias: The shift of one quantity's posterior, in right posterior sds.
        width: Its width over the right width: 0.8 is 20% too narrow.
        n_sims: Give this to get its power. By default, the least number that reaches ``power`` is found.
        power: The chance of catching the fault that is asked for.
        n_quantities: How many quantities share ``alpha``, with the log-likelihood and TARP.
        n_draws: As in ``sbc``.
        alpha: As in ``sbc``.
    """
    if not (math.isfinite(bias) and 0 < width < math.inf and 0 < power < 1) or (bias, width) == (0, 1):
        raise InputError(
            "Name a fault, such as bias=0.2 (in posterior sd) or width=0.8 (20% too narrow), with a positive width "
            f"and a power between 0 and 1. These are bias={bias!r}, width={width!r} and power={power!r}."
        )
    level = require_alpha(alpha) / require_count("n_quantities", n_quantities)
    law = rank_law(bias, width, require_count("n_draws", n_draws, most=MAX_DRAWS))
    if n_sims is None:
        enough = 16
        while _power(law, enough, level) < power:
            if enough == MAX_SIMS:
                raise InputError(f"This fault needs more than {MAX_SIMS:,} simulations. Plan for a larger one.")
            enough = min(4 * enough, MAX_SIMS)
        n_sims = bisect.bisect_left(range(enough), power, lo=1, key=lambda count: _power(law, count, level))
    return Power(require_count("n_sims", n_sims, most=MAX_SIMS), _power(law, n_sims, level))


def detectable(n_sims: int, n_draws: int, n_kept: int, level: float) -> Detectable:
    """The smallest faults that a quantity tested at ``level`` would probably show."""

    def smallest(fault: Callable[[float], tuple[float, float]], most: float) -> float:
        def power(size: float) -> float:
            return _power(rank_law(*fault(size), n_draws, n_kept), n_sims, level)

        sizes = np.geomspace(0.001, most, 1000).tolist()
        return float([*sizes, math.inf][bisect.bisect_left(sizes, LIKELY, key=power)])

    return Detectable(
        smallest(lambda size: (size, 1), 5),
        smallest(lambda size: (0, 1 - size), 0.95),
        smallest(lambda size: (0, 1 + size), 10),
    )


def estimate_effect(counts: Ints, n_kept: int | None = None) -> Effect:
    """The bias and width that make one quantity's ``rank_counts`` most likely, with Wald intervals."""
    from scipy.optimize import minimize

    def log_law(point: Floats) -> Floats:
        return np.log(rank_law(point[0], math.exp(point[1]), len(counts) - 1, n_kept) + 1e-300)

    def surprise(point: Floats) -> float:
        return float(-counts @ log_law(point) / counts.sum())

    best = minimize(surprise, np.zeros(2), bounds=[(-8, 8), (-4, 3)]).x
    scores = np.array([log_law(best + step) - log_law(best - step) for step in 1e-4 * np.eye(2)]) / 2e-4
    # The sandwich keeps the intervals honest when the fault has another shape, such as heavy tails.
    inverse = np.linalg.pinv(counts.sum() * (scores * np.exp(log_law(best))) @ scores.T, hermitian=True)
    variances = np.maximum(np.diag(inverse), np.diag(inverse @ (scores * counts) @ scores.T @ inverse))
    bias, log_width = best[:, None] + np.minimum(1.96 * np.sqrt(variances), 20)[:, None] * np.array([0, -1, 1])
    return Effect(Estimate(*bias.tolist()), Estimate(*np.exp(log_width).tolist()))


def rank_law(bias: float, width: float, n_draws: int, n_kept: int | None = None) -> Floats:
    """The chance of each rank, if it was taken among ``n_kept`` draws and spread over 0 to ``n_draws``."""
    from scipy.special import ndtr

    n_kept = n_kept or n_draws
    law = np.diff(ndtr(_CELL_EDGES * width + bias)) @ _rank_given_z(n_kept)
    if n_kept < n_draws:
        cumulative = np.append(0, law.cumsum())
        law = np.diff(np.interp(np.linspace(0, 1, n_draws + 2), np.linspace(0, 1, n_kept + 2), cumulative))
    return np.asarray(law / law.sum())


@functools.lru_cache(maxsize=2)
def _rank_given_z(n_draws: int) -> Floats:
    from scipy.special import gammaln, log_ndtr

    below = np.arange(n_draws + 1)
    ways = gammaln(n_draws + 1) - gammaln(below + 1) - gammaln(n_draws - below + 1)
    log_chances = ways + np.outer(log_ndtr(_GRID), below) + np.outer(log_ndtr(-_GRID), n_draws - below)
    return np.asarray(np.exp(np.maximum(log_chances, -200)))  # subnormal numbers are slow to multiply


def _power(law: Floats, n_sims: int, level: float) -> float:
    """The power of the better score test, which the other tests can only add to."""
    from scipy.special import ndtr

    powers = [0.0]
    for test in ("shift", "width"):
        null = score_law(test, n_sims, len(law) - 1)
        accepted = null.pvalues > level * SHARES[test]
        least, most = null.first + accepted.argmax(), null.first + len(accepted) - 1 - accepted[::-1].argmax()
        mean = law @ null.scores
        sd = math.sqrt(n_sims * law @ (null.scores - mean) ** 2) + 1e-9
        # The normal approximation must not reach sums that ranks cannot make.
        low = ndtr((least - 0.5 - n_sims * mean) / sd) if least > n_sims * null.scores.min() else 0
        high = ndtr((n_sims * mean - most - 0.5) / sd) if most < n_sims * null.scores.max() else 0
        powers.append(float(low + high))
    return max(powers)
