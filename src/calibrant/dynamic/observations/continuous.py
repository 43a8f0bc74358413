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

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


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
            score, by_mean, by_sd = -0.5 * z * z - log_sd - _LOG_ROOT_TWO_PI, z / sd, (z * z - 1) / sd
        elif not math.isnan(value):
            score = -math.inf
        if len(log_likelihood):
            log_likelihood[i] = score
        if len(gradient):
            gradient[i, 0], gradient[i, 1] = by_mean, by_sd
