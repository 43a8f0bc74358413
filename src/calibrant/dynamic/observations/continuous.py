"""Measurements on the real line."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.jit import kernel
from calibrant.dynamic.observations.base import POSITIVE, Observation, Parameter, diagonal
from calibrant.dynamic.observations.likelihood import Scorer
from calibrant.dynamic.observations.series import Series
from calibrant.dynamic.observations.special import LOG_ROOT_TWO_PI, log_one_plus, log_rising


@dataclass(frozen=True, kw_only=True)
class Normal(Observation):
    """Normal measurements, with the parameters ``mean`` and ``sd``. The column is ``value``."""

    _own = (Parameter("mean"), Parameter("sd", POSITIVE))

    def _scorer(self) -> Scorer:
        return _score_normal

    def _draw(self, own: Floats, context: Mapping[str, Floats], rng: np.random.Generator) -> ArrayLike:
        return rng.normal(own[:, 0], own[:, 1])

    def _information(self, own: Floats, series: Series) -> Floats:
        return diagonal(1 / own[:, 1] ** 2, 2 / own[:, 1] ** 2)


@dataclass(frozen=True, kw_only=True)
class StudentT(Observation):
    """Measurements with outliers, with the parameters ``location``, ``scale`` and ``df``. The column is ``value``."""

    _own = (Parameter("location"), Parameter("scale", POSITIVE), Parameter("df", POSITIVE))

    def _scorer(self) -> Scorer:
        return _score_student_t

    def _draw(self, own: Floats, context: Mapping[str, Floats], rng: np.random.Generator) -> ArrayLike:
        return own[:, 0] + own[:, 1] * rng.standard_t(own[:, 2])

    def _information(self, own: Floats, series: Series) -> Floats:
        from scipy.special import polygamma

        _, scale, df = own.T
        exact = (polygamma(1, df / 2) - polygamma(1, (df + 1) / 2)) / 4 - (df + 5) / (2 * df * (df + 1) * (df + 3))
        by_df = np.where(df < 1000, exact, 3.5 / df**4)  # its limit, where the difference is lost to rounding
        matrices = diagonal((df + 1) / (df + 3) / scale**2, 2 * df / (df + 3) / scale**2, by_df)
        matrices[:, 1, 2] = matrices[:, 2, 1] = -2 / (scale * (df + 1) * (df + 3))
        return matrices


@dataclass(frozen=True, kw_only=True)
class StochasticVolatility(Observation):
    """Normal returns with variance ``exp(log_variance)``, and a ``mean`` of 0 by default. The column is ``value``."""

    _own = (Parameter("log_variance"), Parameter("mean", default=0.0))

    def _scorer(self) -> Scorer:
        return _score_volatility

    def _draw(self, own: Floats, context: Mapping[str, Floats], rng: np.random.Generator) -> ArrayLike:
        return rng.normal(own[:, 1], np.exp(own[:, 0] / 2))

    def _information(self, own: Floats, series: Series) -> Floats:
        return diagonal(0.5, np.exp(-own[:, 0]))


@kernel(allocates=False)
def _score_normal(data: Floats, values: Floats, log_likelihood: Floats, gradient: Floats) -> None:
    last_sd = log_sd = math.nan  # a shared sd needs one logarithm
    for i in range(len(values)):
        value, mean, sd = data[min(i, len(data) - 1), 0], values[i, 0], values[i, 1]
        score = by_mean = by_sd = 0.0
        z = (value - mean) / sd
        if 0 < sd < math.inf and z * z < math.inf:
            if len(log_likelihood) and sd != last_sd:
                last_sd, log_sd = sd, math.log(sd)
            score, by_mean, by_sd = -0.5 * z * z - log_sd - LOG_ROOT_TWO_PI, z / sd, (z * z - 1) / sd
        elif not math.isnan(value):
            score = -math.inf
        if len(log_likelihood):
            log_likelihood[i] = score
        if len(gradient):
            gradient[i, 0], gradient[i, 1] = by_mean, by_sd


@kernel(allocates=False)
def _score_student_t(data: Floats, values: Floats, log_likelihood: Floats, gradient: Floats) -> None:
    last_scale = log_scale = last_df = constant = constant_slope = math.nan
    for i in range(len(values)):
        value, scale, df = data[min(i, len(data) - 1), 0], values[i, 1], values[i, 2]
        score = by_location = by_scale = by_df = 0.0
        z = (value - values[i, 0]) / scale
        if 0 < scale < math.inf and 0 < df < math.inf and z * z < math.inf:
            if df != last_df:
                last_df = df
                constant, constant_slope = log_rising(df / 2, 0.5)
            if len(log_likelihood) and scale != last_scale:
                last_scale, log_scale = scale, math.log(scale)
            spread, weight = log_one_plus(z * z / df), (df + 1) / (df + z * z)
            score = constant - 0.5 * (df + 1) * spread - log_scale - LOG_ROOT_TWO_PI
            by_location, by_scale = weight * z / scale, (weight * z * z - 1) / scale
            by_df = 0.5 * (constant_slope - spread + weight * z * z / df)
        elif not math.isnan(value):
            score = -math.inf
        if len(log_likelihood):
            log_likelihood[i] = score
        if len(gradient):
            gradient[i, 0], gradient[i, 1], gradient[i, 2] = by_location, by_scale, by_df


@kernel(allocates=False)
def _score_volatility(data: Floats, values: Floats, log_likelihood: Floats, gradient: Floats) -> None:
    for i in range(len(values)):
        value, log_variance = data[min(i, len(data) - 1), 0], values[i, 0]
        score = by_log_variance = by_mean = 0.0
        error = value - values[i, 1]
        pull = error * math.exp(-log_variance) if error else 0.0
        if error * pull < math.inf and math.isfinite(log_variance):
            score = -0.5 * (error * pull + log_variance) - LOG_ROOT_TWO_PI
            by_log_variance, by_mean = 0.5 * (error * pull - 1), pull
        elif not math.isnan(value):
            score = -math.inf
        if len(log_likelihood):
            log_likelihood[i] = score
        if len(gradient):
            gradient[i, 0], gradient[i, 1] = by_log_variance, by_mean
