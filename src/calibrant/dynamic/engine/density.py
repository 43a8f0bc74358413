"""The exact log density of a point, and the gradient of its likelihood. Each is a few passes over the series."""

import math

from calibrant.core.arrays import Floats, Ints
from calibrant.core.densities import constrain, unconstrain
from calibrant.core.jit import kernel
from calibrant.dynamic.engine.records import (
    LAW_IS_FREE,
    LAW_MEAN,
    LAW_SD,
    NO_LAW,
    Heat,
    Model,
    Point,
    Scratch,
    Sites,
    System,
)
from calibrant.dynamic.observations.likelihood import ALL_STEPS
from calibrant.dynamic.observations.special import LOG_ROOT_TWO_PI


@kernel(allocates=False)
def observe(
    model: Model, sites: Sites, system: System, point: Point, scratch: Scratch, heat: Heat, slope: bool
) -> None:
    """Fill in the values at ``point.x``, and each step's score, or else its gradient in ``scratch.slopes``."""
    x, slopes, scores = point.x, scratch.slopes, point.scores
    for k in range(x.shape[1]):
        _link(model.laws, model.parameters[k, 1], model.links[k], x, k, point.values, model.parameters[k, 0], slopes)
    for s in range(len(model.scales)):
        for t in range(len(x)):
            point.values[t, model.scales[s, 1]] = system.hypers[model.scales[s, 0]]
    if heat.exact > 0:
        n_sloped = len(x) if slope else 0
        model.likelihood.score(ALL_STEPS, point.values, scores[n_sloped:], scratch.gradient[:n_sloped])
    for k in range(x.shape[1] if slope else 0):
        for t in range(len(x)):
            slopes[t, k] *= heat.exact * scratch.gradient[t, model.parameters[k, 0]]
    if heat.exact == 1:
        return
    factors, share = system.factors, 1 - heat.exact
    for t in range(len(x)):
        scores[t] = heat.exact * scores[t] if heat.exact > 0 else 0.0
        for k in range(x.shape[1]):
            linear, curved = factors[k] ** 2 * sites.slope[t, k], 0.0
            for j in range(x.shape[1]):
                curved += factors[k] * factors[j] * sites.information[t, k, j] * (x[t, j] - sites.centre[t, j])
            scores[t] += share * (linear - curved / 2) * (x[t, k] - sites.centre[t, k])
            slopes[t, k] = share * (linear - curved) + (slopes[t, k] if heat.exact > 0 else 0.0)


@kernel(allocates=False, inline=True, internal=True)
def _link(laws: Floats, law: int, link: Floats, x: Floats, k: int, values: Floats, column: int, slopes: Floats) -> None:
    """One parameter's values and their derivatives. A run of equal states costs one evaluation."""
    low, high, least, most = link[0], link[1], link[2], link[3]
    last, value, slope = math.nan, math.nan, math.nan
    for t in range(len(x)):
        if x[t, k] != last:
            last, value, slope = x[t, k], x[t, k], 1.0
            if law != NO_LAW:
                value, slope, _, _ = constrain(laws[law], last)
            if low > -math.inf and high < math.inf:
                share = 1 / (1 + math.exp(-value))
                value, slope = low + (high - low) * share, slope * (high - low) * share * (1 - share)
            elif low > -math.inf:
                distance = math.exp(value)
                value, slope = low + distance, slope * distance
            elif high < math.inf:
                distance = math.exp(-value)
                value, slope = high - distance, slope * distance
            value = least if value < least else most if value > most else value
        values[t, column], slopes[t, k] = value, slope


@kernel(allocates=False)
def correction(law: Floats, noise: float) -> tuple[float, float]:
    """The log of a fresh draw's true density over that of its Gaussian stand-in, and the derivative."""
    value = law[LAW_MEAN] + law[LAW_SD] * noise
    free = value if law[LAW_IS_FREE] else unconstrain(law, value)
    if not math.isfinite(free):
        return -math.inf, 0.0
    _, stretch, log_density, slope = constrain(law, free)
    if not law[LAW_IS_FREE]:
        nudged = constrain(law, free + 1e-6).value_slope
        log_density, slope = log_density - math.log(abs(stretch)), (slope - 1e6 * math.log(nudged / stretch)) / stretch
    return log_density + math.log(law[LAW_SD]) + noise * noise / 2 + LOG_ROOT_TWO_PI, law[LAW_SD] * slope + noise


@kernel(allocates=False, fast=True, internal=True)
def add_up(laws: Floats, noise_laws: Ints, point: Point, exact: float) -> None:
    """Fill in the point's total, from its scores and its noise."""
    total = 0.0
    for t in range(len(point.scores)):
        total += point.scores[t]
    for i in range(len(point.noise)):
        total -= point.noise[i] ** 2 / 2
    for i in range(len(point.noise) if exact > 0 else 0):
        if noise_laws[i] != NO_LAW:
            total += exact * correction(laws[noise_laws[i]], point.noise[i])[0]
    point.total[0] = total


@kernel(allocates=False, inline=True)
def chance_of(log_ratio: float) -> float:
    """The chance of accepting a proposal, which is 0 if its ratio is NaN."""
    return 1.0 if log_ratio >= 0 else math.exp(log_ratio) if log_ratio < 0 else 0.0
