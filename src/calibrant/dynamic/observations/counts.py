"""Counts of events and of successes. Log factorials depend on the data alone, so they are computed once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.jit import kernel
from calibrant.dynamic.observations.base import POSITIVE, UNIT, Observation, Parameter, diagonal
from calibrant.dynamic.observations.likelihood import Scorer
from calibrant.dynamic.observations.series import Series, refuse_steps
from calibrant.dynamic.observations.special import log_one_plus, log_rising

_LARGEST_POISSON = 1e18  # NumPy's generator stops near here, where the noise is a billionth of the mean
_MOST_KNOWN = 2048


@dataclass(frozen=True, kw_only=True)
class Poisson(Observation):
    """Counts with mean ``rate * exposure``. The columns are ``count`` and, optionally, ``exposure``."""

    _own: ClassVar[tuple[Parameter, ...]] = (Parameter("rate", POSITIVE),)
    _responses = ("count",)
    _context: ClassVar[Mapping[str, float | None]] = {"exposure": 1.0}

    def _scorer(self) -> Scorer:
        return _score_poisson

    def _checked(self, series: Series) -> Series:
        count, exposure = series.responses[:, 0], series.context["exposure"]
        _require_whole("count", count)
        refuse_steps(exposure < 0, "The exposure is negative", "Give the time or population at risk.")
        refuse_steps((exposure == 0) & (count > 0), "Events have no exposure", "Correct it, or set the count to NaN.")
        return series

    def _data(self, series: Series) -> Floats:
        from scipy.special import gammaln, xlogy

        count, exposure = series.responses[:, 0], series.context["exposure"]
        return np.column_stack([count, exposure, xlogy(count, exposure) - gammaln(count + 1)])

    def _draw(self, own: Floats, context: Mapping[str, Floats], rng: np.random.Generator) -> ArrayLike:
        return _poisson(own[:, 0] * np.nan_to_num(context["exposure"]), rng)

    def _information(self, own: Floats, series: Series) -> Floats:
        return diagonal(series.context["exposure"] / own[:, 0])


@dataclass(frozen=True, kw_only=True)
class NegativeBinomial(Poisson):
    """Counts with mean ``m = rate * exposure`` and variance ``m + m**2 / shape``. The columns are ``Poisson``'s."""

    _own = (Parameter("rate", POSITIVE), Parameter("shape", POSITIVE))

    def _scorer(self) -> Scorer:
        return _score_negative_binomial

    def _draw(self, own: Floats, context: Mapping[str, Floats], rng: np.random.Generator) -> ArrayLike:
        shape = np.maximum(own[:, 1], np.finfo(float).tiny)
        return _poisson(own[:, 0] * np.nan_to_num(context["exposure"]) * (rng.standard_gamma(shape) / shape), rng)

    def _information(self, own: Floats, series: Series) -> Floats:
        rate, shape = own.T
        mean = rate * series.context["exposure"]
        # The shape's entry has no closed form. This is the leading term of its series.
        by_shape = (mean / (mean + shape)) ** 2 / (2 * shape * (shape + 1))
        return diagonal(mean / rate**2 / (1 + mean / shape), by_shape)


@dataclass(frozen=True, kw_only=True)
class Binomial(Observation):
    """Successes, each with the same ``probability``. The columns are ``successes`` and ``trials``."""

    _own = (Parameter("probability", UNIT),)
    _responses: ClassVar[tuple[str, ...]] = ("successes",)
    _context: ClassVar[Mapping[str, float | None]] = {"trials": None}

    def _scorer(self) -> Scorer:
        return _score_binomial

    def _checked(self, series: Series) -> Series:
        successes, trials = series.responses[:, 0], series.context["trials"]
        _require_whole("number of successes", successes)
        _require_whole("number of trials", trials)
        refuse_steps(successes > trials, "There are more successes than trials", "Are the columns swapped?")
        return series

    def _data(self, series: Series) -> Floats:
        from scipy.special import gammaln

        successes = series.responses[:, 0]
        failures = series.context.get("trials", 1.0) - successes
        ways = gammaln(successes + failures + 1) - gammaln(successes + 1) - gammaln(failures + 1)
        return np.column_stack([successes, failures, ways])

    def _draw(self, own: Floats, context: Mapping[str, Floats], rng: np.random.Generator) -> ArrayLike:
        return rng.binomial(np.nan_to_num(context.get("trials", 1.0)).astype(np.int64), own[:, 0])

    def _information(self, own: Floats, series: Series) -> Floats:
        return diagonal(series.context.get("trials", 1.0) / (own[:, 0] * (1 - own[:, 0])))


@dataclass(frozen=True, kw_only=True)
class Bernoulli(Binomial):
    """Outcomes that are 1 with ``probability``, and otherwise 0. The column is ``outcome``."""

    _responses = ("outcome",)
    _context: ClassVar[Mapping[str, float | None]] = {}

    def _checked(self, series: Series) -> Series:
        wrong = series.observed & ~np.isin(series.responses[:, 0], (0, 1))
        refuse_steps(wrong, "The outcome is neither 0 nor 1", "Recode it, with NaN for what is missing.")
        return series


def _require_whole(noun: str, values: Floats) -> None:
    wrong = (values < 0) | (np.floor(values) < values)
    refuse_steps(wrong, f"The {noun} is negative or not whole", "Only NaN means missing.")


def _poisson(means: Floats, rng: np.random.Generator) -> Floats:
    return np.where(means < _LARGEST_POISSON, rng.poisson(np.minimum(means, _LARGEST_POISSON)), means)


@kernel(allocates=False)
def _score_poisson(data: Floats, values: Floats, log_likelihood: Floats, gradient: Floats) -> None:
    for i in range(len(values)):
        row = min(i, len(data) - 1)
        count, exposure, rate = data[row, 0], data[row, 1], values[i, 0]
        score = slope = 0.0
        if count == 0 and 0 <= rate < math.inf:
            score, slope = -rate * exposure, -exposure
        elif count > 0 and 0 < rate < math.inf:
            slope = count / rate - exposure
            if len(log_likelihood):
                score = count * math.log(rate) - rate * exposure + data[row, 2]
        elif not math.isnan(count):
            score = -math.inf
        if len(log_likelihood):
            log_likelihood[i] = score
        if len(gradient):
            gradient[i, 0] = slope


@kernel
def _score_negative_binomial(data: Floats, values: Floats, log_likelihood: Floats, gradient: Floats) -> None:
    # Counts repeat, and a shared shape does too. A row holds a count, a shape and their log_rising.
    size = 1
    while 2 * size <= min(len(values), _MOST_KNOWN):
        size *= 2
    known = np.full((size, 4), np.nan)
    for i in range(len(values)):
        row = min(i, len(data) - 1)
        count, exposure, rate, shape = data[row, 0], data[row, 1], values[i, 0], values[i, 1]
        score = by_rate = by_shape = 0.0
        mean = rate * exposure
        if count >= 0 and 0 < shape < math.inf and mean < math.inf and (rate > 0 or rate == count == 0):
            place = int(min(count, _LARGEST_POISSON)) & (size - 1)
            if count != known[place, 0] or shape != known[place, 1]:
                known[place, 0], known[place, 1] = count, shape
                known[place, 2], known[place, 3] = log_rising(shape, count) if count else (0.0, 0.0)
            rising, rising_slope = known[place, 2], known[place, 3]
            spread, ratio = log_one_plus(mean / shape), (count + shape) / (mean + shape)
            score = rising - (count + shape) * spread + data[row, 2]
            by_rate, by_shape = -exposure * ratio, rising_slope - spread + ratio * mean / shape
            if count:
                by_rate += count / rate
                score += count * math.log(rate) if len(log_likelihood) else 0.0
        elif not math.isnan(count):
            score = -math.inf
        if len(log_likelihood):
            log_likelihood[i] = score
        if len(gradient):
            gradient[i, 0], gradient[i, 1] = by_rate, by_shape


@kernel(allocates=False)
def _score_binomial(data: Floats, values: Floats, log_likelihood: Floats, gradient: Floats) -> None:
    for i in range(len(values)):
        row = min(i, len(data) - 1)
        successes, failures, probability = data[row, 0], data[row, 1], values[i, 0]
        score = slope = 0.0
        if (probability > 0 or probability == successes == 0) and (probability < 1 or probability - 1 == failures == 0):
            if successes > 0:
                slope += successes / probability
                score += successes * math.log(probability) + data[row, 2] if len(log_likelihood) else 0.0
            if failures > 0:
                slope -= failures / (1 - probability)
                score += failures * log_one_plus(-probability) if len(log_likelihood) else 0.0
        elif not math.isnan(successes):
            score = -math.inf
        if len(log_likelihood):
            log_likelihood[i] = score
        if len(gradient):
            gradient[i, 0] = slope
