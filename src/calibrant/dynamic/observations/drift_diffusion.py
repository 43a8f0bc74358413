"""The drift-diffusion model: evidence drifts between two boundaries until it meets one.

Everything is worked out for the lower boundary of a unit interval, with ``time`` in units of ``threshold**2``
and ``pull = drift * threshold``. The upper boundary is the mirror image. The density is
``exp(-pull * start - pull**2 * time / 2)`` times that of a driftless process, for which Navarro and Fuss (2009)
give one series for short times and one for long.
"""

import math
from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.jit import kernel
from calibrant.dynamic.observations.base import POSITIVE, UNIT, Parameter
from calibrant.dynamic.observations.likelihood import Scorer
from calibrant.dynamic.observations.response_times import (
    CENSORED,
    NUDGE,
    RESPONSE,
    TIME,
    TIMING,
    Choices,
    finish_trial,
    passage_time,
)
from calibrant.dynamic.observations.special import ROOT_TWO_PI, log_normal_mass

# On either side of this time, five terms leave a relative error below 1e-16.
_SHORT = 0.25
_DECAY = math.pi**2 / 2


@dataclass(frozen=True, kw_only=True)
class DriftDiffusion(Choices):
    """Two choices and their times. The columns are ``rt``, and ``choice``: 1 for the upper boundary, else 0 or -1.

    The parameters are ``drift``, ``threshold`` (the distance between the boundaries), ``bias`` (the start, as a
    share of that distance; 0.5 by default), ``non_decision`` and ``contaminant`` (0.02 by default).
    """

    _own = (Parameter("drift"), Parameter("threshold", POSITIVE), Parameter("bias", UNIT, default=0.5), *TIMING)

    def _scorer(self) -> Scorer:
        return _score

    def _n_guesses(self) -> float:
        return 2

    def _decide(self, own: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        time, choice = np.empty(len(own)), np.empty(len(own))
        _simulate(own, rng, time, choice)
        return time, choice


@kernel(allocates=False)
def _score(data: Floats, values: Floats, log_likelihood: Floats, gradient: Floats) -> None:
    last_bias = sine = cosine = math.nan
    for i in range(len(values)):
        row = min(i, len(data) - 1)
        drift, threshold, bias = values[i, 0], values[i, 1], values[i, 2]
        narrowness = 1 / threshold
        time, pull = (data[row, TIME] - values[i, 3]) * narrowness**2, drift * threshold
        exponent = by_time = by_pull = by_bias = 0.0
        factor = data[row, CENSORED]
        if not (abs(pull) < math.inf and threshold > 0 and 0 < bias < 1):
            factor = math.nan
        elif time > 0 and data[row, CENSORED]:
            exponent = _log_survival(time, pull, bias)
            if len(gradient):
                by_time, by_pull, by_bias = _log_survival_slopes(time, pull, bias)
        elif time > 0:
            if bias != last_bias:
                last_bias, sine, cosine = bias, math.sin(math.pi * bias), math.cos(math.pi * bias)
            side = 1 - 2 * data[row, RESPONSE]
            start, away = data[row, RESPONSE] + side * bias, side * pull
            exponent, factor, by_time, by_start = _driftless(time, start, sine, side * cosine)
            exponent -= away * (start + 0.5 * away * time)
            factor *= narrowness**2
            by_time -= 0.5 * pull * pull
            by_pull, by_bias = -side * start - pull * time, side * by_start - pull
        if len(gradient):
            gradient[i, 0] = by_pull * threshold
            gradient[i, 1] = by_pull * drift - 2 * (by_time * time + 1 - data[row, CENSORED]) * narrowness
            gradient[i, 2], gradient[i, 3] = by_bias, -by_time * narrowness**2
        finish_trial(i, exponent, factor, data, values, log_likelihood, gradient)


@kernel(allocates=False, fast=True)
def _driftless(time: float, start: float, sine: float, cosine: float) -> tuple[float, float, float, float]:
    """The density as an exponent and a factor, then its logarithm's slopes in time and in start.

    ``sine`` and ``cosine`` are of ``pi * start``. Later terms are powers of earlier ones, so they cost no ``exp``.
    """
    total = by_time = by_start = 0.0
    if time < _SHORT:
        rate = 1 / time
        below, above = math.exp(-2 * (1 - start) * rate), math.exp(-2 * (1 + start) * rate)
        image = start - 4
        for weight in (below**3 * above, below, 1.0, above, above**3 * below):
            total += weight * image
            by_time += weight * image**3
            by_start += weight * (1 - image * image * rate)
            image += 2
        inverse = 1 / total
        factor = max(total, 0.0) * rate * math.sqrt(rate) / ROOT_TWO_PI
        return -0.5 * start * start * rate, factor, 0.5 * rate * (rate * by_time * inverse - 3), by_start * inverse
    decay = math.exp(-_DECAY * time)
    weight, ratio, sine_k, cosine_k = 1.0, decay, sine, cosine
    for k in range(1, 6):
        total += k * weight * sine_k
        by_time += k**3 * weight * sine_k
        by_start += k * k * weight * cosine_k
        ratio *= decay * decay
        weight *= ratio
        sine_k, cosine_k = sine_k * cosine + cosine_k * sine, cosine_k * cosine - sine_k * sine
    inverse = 1 / total
    return -_DECAY * time, math.pi * total, -_DECAY * by_time * inverse, math.pi * by_start * inverse


@kernel(allocates=False)
def _log_survival(time: float, pull: float, start: float) -> float:
    """The log probability that neither boundary has been met."""
    if pull > 0:
        pull, start = -pull, 1 - start
    total = 0.0
    if time >= _SHORT:
        far = math.exp(pull)
        for k in range(1, 6):
            weight = k * math.sin(k * math.pi * start) * math.exp(-_DECAY * (k * k - 1) * time)
            total += weight * (1 + far if k % 2 else 1 - far) / (0.5 * pull * pull + _DECAY * k * k)
        return math.log(math.pi * total) - pull * (start + 0.5 * pull * time) - _DECAY * time
    # What a free process leaves inside the interval, less what its mirror images leave there.
    width, shift = math.sqrt(time), pull * time
    leading = log_normal_mass(-(start + shift) / width, (1 - start - shift) / width)
    for k in range(-2, 3):
        for sign in (1, -1):
            source = sign * start + 2 * k
            mass = log_normal_mass(-(source + shift) / width, (1 - source - shift) / width)
            total += sign * math.exp(pull * (source - start) + mass - leading)
    return leading + math.log(max(total, 0.0))


@kernel(allocates=False)
def _log_survival_slopes(time: float, pull: float, start: float) -> tuple[float, float, float]:
    later, shift = NUDGE * time, NUDGE * min(start, 1 - start)
    return (
        (_log_survival(time + later, pull, start) - _log_survival(time - later, pull, start)) / (2 * later),
        (_log_survival(time, pull + NUDGE, start) - _log_survival(time, pull - NUDGE, start)) / (2 * NUDGE),
        (_log_survival(time, pull, start + shift) - _log_survival(time, pull, start - shift)) / (2 * shift),
    )


@kernel
def _simulate(own: Floats, rng: np.random.Generator, times: Floats, choices: Floats) -> None:
    """Choose the boundary, then propose times as if it were the only one, and keep one that the other spares.

    Given the boundary, the time does not depend on the drift's sign. On average it takes two proposals at most.
    """
    for i in range(len(own)):
        threshold, bias = own[i, 1], own[i, 2]
        speed = abs(own[i, 0] * threshold)
        behind = bias if own[i, 0] > 0 else 1 - bias
        onward = math.expm1(-2 * speed * behind) / math.expm1(-2 * speed) if speed > 1e-200 else behind
        upper = (rng.random() < onward) == (own[i, 0] > 0)
        start = 1 - bias if upper else bias
        time, sine, cosine = 0.0, math.sin(math.pi * start), math.cos(math.pi * start)
        while 0 < start < 1:
            time = passage_time(start, speed, rng.standard_normal(), rng.random())
            exponent, factor, _, _ = _driftless(time, start, sine, cosine)
            spared = factor * math.exp(exponent + 0.5 * start * start / time) * ROOT_TWO_PI * time**1.5 / start
            if not rng.random() >= spared:  # a time that underflows to 0 gives NaN, and is kept
                break
        times[i], choices[i] = time * threshold**2, upper
