"""What an exact posterior would score, given only so many simulations and draws.

Calibration error has a known law. The other metrics depend on the model, but under an exact posterior the truth is
just one more draw. So some draws are set aside and scored as if each were the truth, which gives the range of
scores that these posteriors promise.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Array, Floats
from calibrant.diagnostics import metrics
from calibrant.diagnostics import metrics_passes as passes
from calibrant.diagnostics.bands import Aggregation

METRIC_NAMES = ("Correlation", "NRMSE", "Contraction", "Calibration error")

_MOST_SET_ASIDE = 24
_LEAST_SET_ASIDE = 5
_N_NULL_RUNS = 4000


class Scores(NamedTuple):
    """The four metrics, and the range that holds 95% of an exact posterior's scores, each ``(metric, cell)``."""

    values: Floats
    low: Floats
    high: Floats


def scores_with_reference(draws: Array, truths: Floats, aggregation: Aggregation) -> Scores:
    """Score draws ``(sim, draw, ...)`` against truths ``(sim, cell)``. With under 20 draws, three ranges are NaN."""
    n_sims, n_draws = draws.shape[:2]
    levels = metrics.interval_levels()
    values, low, high = np.full((3, len(METRIC_NAMES), truths.shape[1]), np.nan)
    with np.errstate(invalid="ignore", divide="ignore"):
        values[:3] = _recovery_scores(draws, None, [truths], aggregation)[0]
        values[3] = metrics.calibration_error(passes.coverage(draws, truths, levels), levels, aggregation)
        low[:3], high[:3] = _promised_range(draws, aggregation)
    low[3], high[3] = 0, exact_calibration_error(n_sims, n_draws, aggregation)
    return Scores(values, low, high)


def exact_calibration_error(n_sims: int, n_draws: int, aggregation: Aggregation) -> float:
    """The calibration error that an exact posterior stays under 95% of the time."""
    levels = metrics.interval_levels()
    # Interpolated quantiles span n_draws - 1 of the n_draws + 1 equally likely gaps in which the truth can fall.
    rings = np.diff(levels * (n_draws - 1) / (n_draws + 1), prepend=0, append=1)
    counts = np.random.default_rng(0).multinomial(n_sims, rings, _N_NULL_RUNS)  # fixed, so that figures repeat
    coverage = counts.cumsum(axis=1)[:, :-1].T / n_sims
    return float(np.quantile(metrics.calibration_error(coverage, levels, aggregation), 0.95))


def _promised_range(draws: Array, aggregation: Aggregation) -> tuple[Floats | float, Floats | float]:
    from scipy.special import stdtrit

    n_sims, n_draws = draws.shape[:2]
    count = min(_MOST_SET_ASIDE, n_draws // 4)
    if count < _LEAST_SET_ASIDE:
        return np.nan, np.nan
    aside = np.arange(count) * n_draws // count  # spread out, in case neighbouring draws are correlated
    stand_ins = (np.asarray(draws[:, index], dtype=np.float64).reshape(n_sims, -1) for index in aside)
    scores = _recovery_scores(draws, np.delete(np.arange(n_draws), aside), stand_ins, aggregation)
    reach = stdtrit(count - 1, 0.975) * np.sqrt(1 + 1 / count) * scores.std(axis=0, ddof=1)
    least, most = np.array([[-1], [0], [0]]), np.array([[1], [np.inf], [1]])
    return np.maximum(scores.mean(axis=0) - reach, least), np.minimum(scores.mean(axis=0) + reach, most)


def _recovery_scores(draws: Array, kept: Array | None, truths: Iterable[Floats], aggregation: Aggregation) -> Floats:
    """Correlation, NRMSE and contraction against each set of truths: ``(set, metric, cell)``."""
    points, (means, variances) = passes.point_estimates(draws, aggregation, kept), passes.moments(draws, kept)
    n_draws = draws.shape[1] if kept is None else len(kept)
    return np.array(
        [
            [
                metrics.correlation(points, truth),
                metrics.nrmse(means, variances, truth, aggregation),
                metrics.contraction(variances, n_draws, truth, aggregation),
            ]
            for truth in truths
        ]
    )
