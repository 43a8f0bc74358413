"""The circular-diffusion model (Smith 2016): evidence drifts in a plane until it meets a circle.

With ``time`` in units of ``threshold**2`` and ``pull = drift * threshold``, the density is
``exp(pull * cos(angle - direction) - pull**2 * time / 2) / (2 pi)`` times the density of a driftless exit time.
So the angle is a von Mises variate, independent of the time.

The usual series for the exit time, over the zeros of a Bessel function, cancels to noise at short times. There
we use its expansion in powers of time, which comes from inverting ``1 / I0(sqrt(2 s))`` term by term.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from calibrant.core.arrays import Floats
from calibrant.core.jit import kernel
from calibrant.dynamic.observations.base import POSITIVE, Parameter
from calibrant.dynamic.observations.likelihood import Scorer
from calibrant.dynamic.observations.response_times import (
    CENSORED,
    NUDGE,
    RESPONSE,
    TIME,
    TIMING,
    ResponseTimes,
    finish_trial,
    passage_time,
)
from calibrant.dynamic.observations.series import Series, refuse_steps


def _short_time_coefficients(count: int) -> Floats:
    """The series ``c`` of the driftless density ``exp(-1 / (2 t)) / t**2 * sum(c[n] * t**n)``."""
    bessel, reciprocal, result = [1.0], [1.0], np.zeros(count)
    for n in range(1, count):
        bessel.append(bessel[-1] * (2 * n - 1) ** 2 / (8 * n))
        reciprocal.append(-sum(bessel[k] * reciprocal[n - k] for k in range(1, n + 1)))
    for n, term in enumerate(reciprocal):
        for m in range(count - n):  # each power inverts to a parabolic cylinder function, expanded in turn
            result[n + m] += term
            term *= -(1.5 - n - 2 * m) * (0.5 - n - 2 * m) / (2 * m + 2)
    return result


# Both series are good to about 3e-11 at this time, and better away from it.
_SHORT = 0.035
_POWERS = _short_time_coefficients(16)
_ZEROS = special.jn_zeros(0, 17)
_DECAYS, _WEIGHTS = _ZEROS**2 / 2, _ZEROS / special.j1(_ZEROS)
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(48)
_LOST = 45.0  # terms this far down in the exponent are dropped


@dataclass(frozen=True, kw_only=True)
class CircularDiffusion(ResponseTimes):
    """Responses on a circle and their times. The columns are ``rt``, and ``angle`` in radians.

    The parameters are ``drift`` (its length), ``direction``, ``threshold`` (the radius), ``non_decision`` and
    ``contaminant`` (0.02 by default). Angles are kept from -pi to pi.
    """

    _own = (Parameter("drift", POSITIVE), Parameter("direction"), Parameter("threshold", POSITIVE), *TIMING)
    _responses = ("rt", "angle")

    def _scorer(self) -> Scorer:
        return _score

    def _checked(self, series: Series) -> Series:
        series = super()._checked(series)
        angle = series.responses[:, 1]
        refuse_steps(np.abs(angle) > 2 * np.pi + 0.02, "The angle is beyond a full turn", "Give angles in radians.")
        angle -= 2 * np.pi * np.round(angle / (2 * np.pi))
        return series

    def _n_guesses(self) -> float:
        return 2 * math.pi

    def _guess(self, size: int, rng: np.random.Generator) -> ArrayLike:
        return rng.uniform(-np.pi, np.pi, size)

    def _encode(self, response: Floats) -> list[Floats]:
        return [np.cos(response), np.sin(response)]

    def _decide(self, own: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        pulls, times = own[:, 0] * own[:, 2], np.empty(len(own))
        _exit_times(pulls, rng, times)
        angles = rng.vonmises(0.0, pulls) + own[:, 1]
        return times * own[:, 2] ** 2, angles - 2 * np.pi * np.round(angles / (2 * np.pi))


@kernel(allocates=False)
def _score(data: Floats, values: Floats, log_likelihood: Floats, gradient: Floats) -> None:
    last_direction = sine = cosine = math.nan
    for i in range(len(values)):
        row = min(i, len(data) - 1)
        drift, direction, threshold = values[i, 0], values[i, 1], values[i, 2]
        time, pull = (data[row, TIME] - values[i, 3]) / threshold**2, drift * threshold
        exponent = by_time = by_pull = by_direction = 0.0
        factor = data[row, CENSORED]
        if not (0 <= pull < math.inf and threshold > 0 and math.isfinite(direction)):
            factor = math.nan
        elif time > 0 and data[row, CENSORED]:
            exponent = _log_survival(time, pull)
            if len(gradient):
                later = NUDGE * time
                by_time = (_log_survival(time + later, pull) - _log_survival(time - later, pull)) / (2 * later)
                by_pull = (_log_survival(time, pull + NUDGE) - _log_survival(time, abs(pull - NUDGE))) / (2 * NUDGE)
        elif time > 0:
            if direction != last_direction:
                last_direction, sine, cosine = direction, math.sin(direction), math.cos(direction)
            along = data[row, RESPONSE] * cosine + data[row, RESPONSE + 1] * sine
            exponent, factor, by_time = _driftless(time)
            exponent += pull * (along - 0.5 * pull * time)
            factor /= 2 * math.pi * threshold**2
            by_time -= 0.5 * pull * pull
            by_pull = along - pull * time
            by_direction = pull * (data[row, RESPONSE + 1] * cosine - data[row, RESPONSE] * sine)
        if len(gradient):
            gradient[i, 0], gradient[i, 1] = by_pull * threshold, by_direction
            gradient[i, 2] = by_pull * drift - 2 * (by_time * time + 1 - data[row, CENSORED]) / threshold
            gradient[i, 3] = -by_time / threshold**2
        finish_trial(i, exponent, factor, data, values, log_likelihood, gradient)


@kernel(allocates=False)
def _driftless(time: float) -> tuple[float, float, float]:
    """The exit time's density as an exponent and a factor, then its logarithm's slope."""
    total = slope = 0.0
    if time < _SHORT:
        for n in range(len(_POWERS) - 1, -1, -1):
            slope = slope * time + total
            total = total * time + _POWERS[n]
        return -0.5 / time, total / time**2, slope / total + (0.5 / time - 2) / time
    for k in range(len(_DECAYS)):
        drop = (_DECAYS[k] - _DECAYS[0]) * time
        if drop > _LOST:
            break
        term = _WEIGHTS[k] * math.exp(-drop) if k else _WEIGHTS[0]
        total += term
        slope -= _DECAYS[k] * term
    return -_DECAYS[0] * time, total, slope / total


@kernel(allocates=False)
def _log_survival(time: float, pull: float) -> float:
    """The log probability that the circle has not been met: the series from ``_SHORT`` on, and quadrature before."""
    tilt, late = 0.5 * pull * pull, max(time, _SHORT)
    total = 0.0
    for k in range(len(_DECAYS)):
        total += _WEIGHTS[k] * math.exp((_DECAYS[0] - _DECAYS[k]) * late) / (_DECAYS[k] + tilt)
    exponent = -(_DECAYS[0] + tilt) * late
    # Outside these limits the integrand, about exp(-1 / (2 t) - tilt * t), is negligible.
    reach = _LOST + math.sqrt(_LOST * (_LOST + 2 * pull))
    peak = max(time, 1 / pull)
    low, high = max(time, 1 / (pull + reach)), min(_SHORT, peak + reach / pull**2)
    if low < high:
        peak = min(peak, _SHORT)
        top = -0.5 / peak - tilt * peak
        total, exponent = total * math.exp(exponent - top), top
        span = 0.5 * math.log(high / low)
        for n in range(len(_NODES)):
            node = low * math.exp(span * (1 + _NODES[n]))
            power, factor, _ = _driftless(node)
            total += span * _NODE_WEIGHTS[n] * node * factor * math.exp(power - tilt * node - top)
    return float(exponent) + math.log(total) + _log_bessel(pull)


@kernel(allocates=False)
def _log_bessel(x: float) -> float:
    """``log(I0(x))`` by the midpoint rule, which is exact to rounding for this periodic integrand."""
    count, total = 32, 0.0
    width = min(math.pi, 15 / math.sqrt(x)) / count
    for n in range(count):
        total += math.exp(-2 * x * math.sin(0.5 * width * (n + 0.5)) ** 2)
    return x + math.log(total * width / math.pi)


@kernel
def _exit_times(pulls: Floats, rng: np.random.Generator, times: Floats) -> None:
    """Rejection from the time to travel a little less than the radius in a line. A third or more are kept."""
    for i in range(len(pulls)):
        slack = 1 / (pulls[i] + 2)
        while True:
            time = passage_time(math.sqrt(1 - slack), pulls[i], rng.standard_normal(), rng.random())
            exponent, factor, _ = _driftless(time)
            # The density is at most exp(-1 / (2 t)) / t**2, and its ratio to the proposal peaks at t = slack.
            kept = factor * math.exp(exponent + 0.5 * (1 - slack) / time + 0.5) * math.sqrt(slack) * time**1.5
            if not rng.random() >= kept:
                break
        times[i] = time
