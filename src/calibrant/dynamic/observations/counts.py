"""Counts of events and of successes. Log factorials depend on the data alone, so they are computed once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.jit import kernel
from calibrant.dynamic.observations.base import POSITIVE, Observation, Parameter, diagonal
from calibrant.dynamic.observations.likelihood import Scorer
from calibrant.dynamic.observations.series import Series, refuse_steps


@dataclass(frozen=True, kw_only=True)
class Poisson(Observation):
    """Counts with mean ``rate * exposure``. The columns are ``count`` and, optionally, ``exposure``."""

    _own = (Parameter("rate", POSITIVE),)
    _responses = ("count",)
    _context: ClassVar[Mapping[str, float | None]] = {"exposure": 1.0}

    def _scorer(self) -> Scorer:
        return _score_poisson

    def _data(self, series: Series) -> Floats:
        from scipy.special import gammaln, xlogy

        count, exposure = series.responses[:, 0], series.context["exposure"]
        return np.column_stack([count, exposure, xlogy(count, exposure) - gammaln(count + 1)])

    def _draw(self, own: Floats, context: Mapping[str, Floats], rng: np.random.Generator) -> ArrayLike:
        return rng.poisson(own[:, 0] * np.nan_to_num(context["exposure"]))

    def _information(self, own: Floats, series: Series) -> Floats:
        return diagonal(series.context["exposure"] / own[:, 0])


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
