"""Summaries of many trajectories: a centre, a band about it, and smoothers that use only the past.

NaN is the one code for a missing value. It is left out of every summary, and stays missing when smoothed.
"""

import warnings
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from calibrant.core.arrays import Array, Floats
from calibrant.core.errors import InputError, require_choice, require_count, require_floats
from calibrant.core.jit import kernel
from calibrant.diagnostics.shaping import working_type

Aggregation: TypeAlias = Callable[..., Any]
Uncertainty: TypeAlias = Literal["std", "95ci", "mad", "95hdi"] | Callable[..., Any]
Smoothing: TypeAlias = Literal["sma", "ema"]

BAND_LABELS = {"std": "±1 sd", "95ci": "95% CI", "mad": "±1.48 MAD", "95hdi": "95% HDI"}

_MAD_TO_SD = 1.4826


def aggregate(values: Array, aggregation: Aggregation, axis: int) -> Floats:
    """Collapse one axis with a user's function, which either takes ``axis`` or maps a vector to a number."""
    if not callable(aggregation):
        raise InputError(f"aggregation must be a function such as np.median or np.mean, not {aggregation!r}.")
    if aggregation is np.median:
        ordered = sorted_along(values, axis)
        return np.where(np.isnan(ordered[..., -1]), np.nan, _middle(ordered))
    if aggregation is np.mean:
        return np.asarray(values.mean(axis=axis, dtype=np.float64))
    try:
        collapsed = aggregation(values, axis=axis)
    except TypeError as error:
        if "keyword argument" not in str(error):
            raise
        collapsed = np.apply_along_axis(aggregation, axis, values)
    result = require_floats("The result of aggregation", collapsed)
    if result.shape != values.shape[:axis] + values.shape[axis + 1 :]:
        raise InputError(
            f"aggregation turned shape {values.shape} into {result.shape}. It must remove just the axis it is given."
        )
    return result


def aggregate_present(values: Array, aggregation: Aggregation, axis: int) -> Floats:
    """Like ``aggregate``, but over the values that are not missing."""
    if not np.isnan(values).any():
        return aggregate(values, aggregation, axis)
    if aggregation is np.median:
        return _quantile(sorted_along(values, axis), 0.5)

    def over_present(lane: Array) -> float:
        present = lane[~np.isnan(lane)]
        return float(aggregate(present, aggregation, 0)) if len(present) else np.nan

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a step with no values is a gap
        if aggregation is np.mean:
            return np.asarray(np.nanmean(values, axis=axis, dtype=np.float64))
        return np.asarray(np.apply_along_axis(over_present, axis, values))


def sorted_along(values: Array, axis: int) -> Array:
    """A sorted copy with that axis last, where NumPy's vectorised sort is quicker than its median."""
    ordered = np.array(np.moveaxis(values, axis, -1), dtype=working_type(values), order="C")
    ordered.sort()
    return ordered


def require_uncertainty(uncertainty: Uncertainty | None) -> None:
    """Refuse an unknown kind of band."""
    if uncertainty is not None and not callable(uncertainty):
        require_choice("uncertainty_fun", uncertainty, list(BAND_LABELS))


def band(paths: Array, center: Floats, uncertainty: Uncertainty) -> tuple[Floats, Floats]:
    """The lower and upper edge at each step of ``(path, step)``.

    "std" is the centre ± one sd, "95ci" the central 95%, "mad" the centre ± 1.4826 median absolute deviations from
    it, and "95hdi" the narrowest interval that holds 95%. A function is given the paths and returns both edges.
    """
    require_uncertainty(uncertainty)
    if callable(uncertainty):
        edges = require_floats("The result of uncertainty_fun", uncertainty(paths))
        if edges.shape != (2, paths.shape[1]):
            raise InputError(
                f"uncertainty_fun must return (lo, hi), each with {paths.shape[1]} steps, not shape {edges.shape}."
            )
        return edges[0], edges[1]
    if uncertainty == "95ci":
        ordered = sorted_along(paths, 0)
        return _quantile(ordered, 0.025), _quantile(ordered, 0.975)
    if uncertainty == "95hdi":
        return _narrowest(sorted_along(paths, 0), 0.95)
    if uncertainty == "std":
        spread = np.sqrt(aggregate_present((paths - aggregate_present(paths, np.mean, 0)) ** 2, np.mean, 0))
    else:
        spread = _MAD_TO_SD * aggregate_present(np.abs(paths - center), np.median, 0)
    return center - spread, center + spread


def smooth(paths: Array, smoothing: Smoothing | None, window: int) -> Array:
    """Smooth along the last axis, giving floats whatever came in.

    "sma" is the mean of the last ``window`` steps, or fewer at the start. "ema" starts at the first value and gives
    each new one the weight 2 / (window + 1).
    """
    if smoothing is None:
        return paths.astype(working_type(paths), copy=False)
    require_choice("smoothing", smoothing, ["sma", "ema"])
    window = require_count("smoothing_window", window, most=10**9)
    rows = np.array(paths, dtype=np.float64, order="C").reshape(-1, paths.shape[-1])
    if smoothing == "sma":
        _trailing_mean(rows, window)
    else:
        _exponential_mean(rows, 2 / (window + 1))
    return rows.reshape(paths.shape)


def _middle(ordered: Array) -> Floats:
    count = ordered.shape[-1]
    return np.asarray((ordered[..., (count - 1) // 2].astype(np.float64) + ordered[..., count // 2]) / 2)


def _quantile(ordered: Array, level: float) -> Floats:
    """Linear interpolation along a sorted last axis, whose NaNs have been sorted to the end."""
    place = level * np.maximum(np.count_nonzero(~np.isnan(ordered), axis=-1, keepdims=True) - 1, 0)
    low, high = (
        np.take_along_axis(ordered, index.astype(np.int64), -1).astype(np.float64)
        for index in (np.floor(place), np.ceil(place))
    )
    with np.errstate(invalid="ignore"):
        return np.asarray(low + (place % 1) * (high - low))[..., 0]


def _narrowest(ordered: Array, level: float) -> tuple[Floats, Floats]:
    counts = np.count_nonzero(~np.isnan(ordered), axis=1)
    low, high = np.full((2, len(ordered)), np.nan)
    for count in np.unique(counts[counts > 0]):
        steps, span = np.flatnonzero(counts == count), int(level * count)
        with np.errstate(invalid="ignore"):
            first = np.argmin(ordered[steps, span:count] - ordered[steps, : count - span], axis=1)
        low[steps], high[steps] = ordered[steps, first], ordered[steps, first + span]
    return low, high


@kernel
def _trailing_mean(rows: Floats, window: int) -> None:
    raw = np.empty(rows.shape[1])
    for row in range(rows.shape[0]):
        total, count = 0.0, 0
        for step in range(rows.shape[1]):
            raw[step] = rows[row, step]
            if step >= window and np.isfinite(raw[step - window]):
                total -= raw[step - window]
                count -= 1
            if np.isfinite(raw[step]):
                total += raw[step]
                count += 1
                rows[row, step] = total / count


@kernel(allocates=False)
def _exponential_mean(rows: Floats, weight: float) -> None:
    for row in range(rows.shape[0]):
        level = np.nan
        for step in range(rows.shape[1]):
            value = rows[row, step]
            if np.isfinite(value):
                level = value if np.isnan(level) else level + weight * (value - level)
                rows[row, step] = level
