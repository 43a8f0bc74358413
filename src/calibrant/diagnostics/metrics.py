"""How well posteriors recover known trajectories, at each step and for each parameter.

Estimates are ``(sim, draw, step, parameter)`` and targets ``(sim, step, parameter)``, or dicts of such arrays with
or without the last axis. Every metric returns ``(step, parameter)``. A cell that cannot be computed is NaN, and a
warning says why. These are summaries, not tests: ``check_trajectories`` gives a verdict.
"""

import warnings
from collections.abc import Callable, Sequence

import numpy as np

from calibrant.core.arrays import Array, Bools, Floats
from calibrant.core.errors import CalibrantWarning, InputError, counted, listing, require_count
from calibrant.diagnostics import metrics_passes as passes
from calibrant.diagnostics.bands import Aggregation, aggregate
from calibrant.diagnostics.shaping import Values, Variables, require_targets, varying

__all__ = [
    "bias_per_step",
    "calibration_error_per_step",
    "correlation_per_step",
    "crps_per_step",
    "nrmse_per_step",
    "posterior_contraction_per_step",
]

MAX_RESOLUTION = 10_000


def calibration_error_per_step(
    estimates: Values,
    targets: Values,
    resolution: int = 20,
    aggregation: Aggregation = np.median,
    min_quantile: float = 0.005,
    max_quantile: float = 0.995,
) -> Floats:
    """How far the coverage of central intervals is from their level.

    A truth that ties with draws counts by the share of its tie that an interval covers, so discrete parameters
    score correctly. Even an exact posterior scores about 0.3 / sqrt(simulations).

    Args:
        estimates: Posterior draws, ``(sim, draw, step, parameter)``.
        targets: True values, ``(sim, step, parameter)``.
        resolution: The number of levels.
        aggregation: Collapses the absolute errors over levels.
        min_quantile: The lowest level.
        max_quantile: The highest level.
    """
    levels = interval_levels(resolution, min_quantile, max_quantile)
    return _per_step(
        "Calibration error",
        lambda draws, truths: calibration_error(passes.coverage(draws, truths, levels), levels, aggregation),
        estimates,
        targets,
        least_draws=2,
    )


def correlation_per_step(estimates: Values, targets: Values, aggregation: Aggregation = np.median) -> Floats:
    """Pearson's correlation, over simulations, between point estimates and the truth.

    Args:
        estimates: Posterior draws, ``(sim, draw, step, parameter)``.
        targets: True values, ``(sim, step, parameter)``.
        aggregation: Collapses the draws to a point estimate.
    """
    return _per_step(
        "Correlation",
        lambda draws, truths: correlation(passes.point_estimates(draws, aggregation), truths),
        estimates,
        targets,
    )


def nrmse_per_step(estimates: Values, targets: Values, aggregation: Aggregation = np.median) -> Floats:
    """The root mean square error of the draws, over that of draws from the prior: 0 is certainty, 1 is the prior.

    The targets stand for the prior. Their error is the exact limit of resampling them, so the result is not random.
    A posterior that is too narrow scores better than the right one; ``crps_per_step`` does not reward that.

    Args:
        estimates: Posterior draws, ``(sim, draw, step, parameter)``.
        targets: True values, ``(sim, step, parameter)``.
        aggregation: Collapses both the prior's errors and the ratios over simulations.
    """
    return _per_step(
        "NRMSE", lambda draws, truths: nrmse(*passes.moments(draws), truths, aggregation), estimates, targets
    )


def posterior_contraction_per_step(estimates: Values, targets: Values, aggregation: Aggregation = np.median) -> Floats:
    """One minus the ratio of the posterior's variance to that of the targets, clipped to [0, 1].

    Args:
        estimates: Posterior draws, ``(sim, draw, step, parameter)``.
        targets: True values, ``(sim, step, parameter)``.
        aggregation: Collapses the contractions over simulations.
    """
    return _per_step(
        "Contraction",
        lambda draws, truths: contraction(passes.moments(draws)[1], draws.shape[1], truths, aggregation),
        estimates,
        targets,
        least_draws=2,
    )


def crps_per_step(estimates: Values, targets: Values, aggregation: Aggregation = np.mean) -> Floats:
    """The continuous ranked probability score, in the parameter's units. The exact posterior has the lowest mean.

    This is the fair form, E|X - truth| - E|X - X'| / 2 over distinct draws, whose mean does not depend on the
    number of draws.

    Args:
        estimates: Posterior draws, ``(sim, draw, step, parameter)``.
        targets: True values, ``(sim, step, parameter)``.
        aggregation: Collapses the scores over simulations. Only the mean keeps the score proper.
    """
    return _per_step(
        "CRPS",
        lambda draws, truths: aggregate(passes.crps(draws, truths), aggregation, 0),
        estimates,
        targets,
        least_draws=2,
    )


def bias_per_step(estimates: Values, targets: Values, aggregation: Aggregation = np.mean) -> Floats:
    """The posterior mean minus the truth, in the parameter's units. Positive means that estimates are too high.

    Args:
        estimates: Posterior draws, ``(sim, draw, step, parameter)``.
        targets: True values, ``(sim, step, parameter)``.
        aggregation: Collapses the errors over simulations.
    """
    return _per_step(
        "Bias", lambda draws, truths: aggregate(passes.moments(draws)[0] - truths, aggregation, 0), estimates, targets
    )


def interval_levels(resolution: int = 20, min_quantile: float = 0.005, max_quantile: float = 0.995) -> Floats:
    """The levels at which coverage is measured."""
    if not 0 <= min_quantile <= max_quantile <= 1:
        raise InputError(
            f"min_quantile={min_quantile} and max_quantile={max_quantile} must lie between 0 and 1, in that order."
        )
    return np.linspace(min_quantile, max_quantile, require_count("resolution", resolution, most=MAX_RESOLUTION))


def calibration_error(coverage: Floats, levels: Floats, aggregation: Aggregation) -> Floats:
    """The metric from coverages shaped ``(level, cell)``."""
    return aggregate(np.abs(coverage - levels[:, None]), aggregation, 0)


def correlation(points: Floats, truths: Floats) -> Floats:
    """The metric from point estimates and truths shaped ``(sim, cell)``."""
    first, second = _deviations(points), _deviations(truths)
    norms = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return np.asarray(np.clip((first * second).sum(axis=0) / norms, -1, 1))


def nrmse(means: Floats, variances: Floats, truths: Floats, aggregation: Aggregation) -> Floats:
    """The metric from the draws' moments and the truths, all ``(sim, cell)``."""
    squares = _deviations(truths) ** 2
    prior_error = aggregate(np.sqrt(squares + squares.mean(axis=0)), aggregation, 0)
    return aggregate(np.sqrt(variances + (means - truths) ** 2) / prior_error, aggregation, 0)


def contraction(variances: Floats, n_draws: int, truths: Floats, aggregation: Aggregation) -> Floats:
    """The metric from the draws' variances (ddof 0) and the truths, both ``(sim, cell)``."""
    prior_variance = (_deviations(truths) ** 2).sum(axis=0) / (len(truths) - 1)
    return aggregate(np.clip(1 - variances * (n_draws / (n_draws - 1)) / prior_variance, 0, 1), aggregation, 0)


def scorable(
    estimates: Values,
    targets: Values,
    least_draws: int,
    keys: Sequence[str] | None = None,
    names: Sequence[str] | None = None,
) -> list[tuple[Variables, Floats]]:
    """Each group of variables with its truths as ``(sim, cell)``, in which an infinity has become NaN."""
    pairs = []
    for group in varying(estimates, require_targets(targets), keys, names):
        if group.draws.shape[1] < least_draws:
            raise InputError(f"This needs at least {least_draws} draws, on the second axis of {group.draws.shape}.")
        truths = np.array(group.truths, dtype=np.float64, order="C").reshape(len(group.draws), -1)
        truths[np.isinf(truths)] = np.nan
        pairs.append((group, truths))
    return pairs


def explain_gaps(metric: str, values: Floats, group: Variables, truths: Floats, stacklevel: int) -> None:
    """Warn of the cells that are NaN, with the reason for each."""
    cells = np.flatnonzero(np.isnan(values))
    if len(cells) == 0:
        return
    steps, places = np.divmod(cells, len(group.names))
    broken = np.isnan(truths[:, cells]).any(axis=0)
    for draws in group.draws:
        broken |= ~np.isfinite(draws[:, steps, places]).all(axis=0)
    flat = ~broken & _is_constant(truths[:, cells])
    reasons = {
        "a draw or a target is NaN or infinite": broken,
        "the targets are the same in every simulation": flat,
        "the estimates are the same in every simulation, or the aggregation gave NaN": ~broken & ~flat,
    }
    for reason, chosen in reasons.items():
        if chosen.any():
            where = listing(
                f"{group.names[place]} at step {step}"
                for step, place in zip(steps[chosen], places[chosen], strict=True)
            )
            message = f"{metric} is NaN in {counted(int(chosen.sum()), 'cell')} ({where}): {reason}."
            warnings.warn(message, CalibrantWarning, stacklevel=stacklevel + 1)


def _per_step(
    metric: str, score: Callable[[Array, Floats], Floats], estimates: Values, targets: Values, least_draws: int = 1
) -> Floats:
    tables = []
    for group, truths in scorable(estimates, targets, least_draws):
        with np.errstate(invalid="ignore", divide="ignore"):
            values = score(group.draws, truths)
        explain_gaps(metric, values, group, truths, stacklevel=3)
        tables.append(values.reshape(group.draws.shape[2:]))
    return np.concatenate(tables, axis=1)


def _is_constant(values: Floats) -> Bools:
    """Whether each column differs by rounding at most. The test is relative, so that units cannot matter."""
    low, high = values.min(axis=0), values.max(axis=0)
    return np.asarray(high - low <= 4 * np.finfo(np.float64).eps * np.maximum(high, -low))


def _deviations(values: Floats) -> Floats:
    """From each column's mean, and NaN throughout a column that does not vary."""
    return np.asarray(values - np.where(_is_constant(values), np.nan, values.mean(axis=0)))
