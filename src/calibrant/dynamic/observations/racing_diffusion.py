"""The racing-diffusion model: each choice has its own accumulator, and the first to reach the threshold wins.

A trial's density is the winner's inverse Gaussian density times the survival of every other accumulator.
"""

import math
from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.errors import require_count
from calibrant.core.jit import kernel
from calibrant.dynamic.observations.base import POSITIVE, Parameter
from calibrant.dynamic.observations.likelihood import Scorer
from calibrant.dynamic.observations.response_times import (
    CENSORED,
    RESPONSE,
    TIME,
    TIMING,
    Choices,
    finish_trial,
    passage_time,
)
from calibrant.dynamic.observations.special import ROOT_TWO_PI, mills_ratio

MAX_CHOICES = 50


@dataclass(frozen=True, kw_only=True)
class RacingDiffusion(Choices):
    """Any number of choices and their times. The columns are ``rt``, and ``choice``, numbered from 0.

    The parameters are the positive ``drift_0``, ``drift_1``, ..., then ``threshold``, ``non_decision`` and
    ``contaminant`` (0.02 by default).

    Attributes:
        n_choices: The number of accumulators.
    """

    n_choices: int = 2

    def __post_init__(self) -> None:
        require_count("n_choices", self.n_choices, most=MAX_CHOICES)
        super().__post_init__()

    @property
    def own_parameters(self) -> tuple[Parameter, ...]:
        drifts = (Parameter(f"drift_{choice}", POSITIVE) for choice in range(self.n_choices))
        return (*drifts, Parameter("threshold", POSITIVE), *TIMING)

    def _scorer(self) -> Scorer:
        return _score

    def _n_guesses(self) -> float:
        return self.n_choices

    def _decide(self, own: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        shape = (len(own), self.n_choices)
        times = rng.standard_normal(shape)
        _finishing_times(own, times, rng.random(shape))
        return times.min(axis=1), times.argmin(axis=1).astype(np.float64)


@kernel(allocates=False)
def _score(data: Floats, values: Floats, log_likelihood: Floats, gradient: Floats) -> None:
    n_choices = values.shape[1] - 3
    for i in range(len(values)):
        row = min(i, len(data) - 1)
        threshold, time = values[i, n_choices], data[row, TIME] - values[i, n_choices + 1]
        exponent = by_threshold = by_time = 0.0
        factor = 1.0 if time > 0 else data[row, CENSORED]
        for k in range(n_choices):
            drift, slopes = values[i, k], (0.0, 0.0, 0.0)
            if not (0 <= drift < math.inf and 0 < threshold < math.inf):
                factor = math.nan
            elif time > 0:
                power, scale, slopes = _accumulator(time, drift, threshold, k == data[row, RESPONSE])
                exponent += power
                factor *= scale
            by_threshold += slopes[1]
            by_time += slopes[2]
            if len(gradient):
                gradient[i, k] = slopes[0]
        if len(gradient):
            gradient[i, n_choices], gradient[i, n_choices + 1] = by_threshold, -by_time
        finish_trial(i, exponent, factor, data, values, log_likelihood, gradient)


@kernel(allocates=False)
def _accumulator(
    time: float, drift: float, threshold: float, won: bool
) -> tuple[float, float, tuple[float, float, float]]:
    """A density or survival as an exponent and a factor, then its logarithm's slopes in drift, threshold and time."""
    rate = 1 / time
    root = math.sqrt(rate)
    ahead = drift * time - threshold
    z = ahead * root
    if won:
        slopes = (-ahead, 1 / threshold + ahead * rate, (0.5 * z * z - 1.5 - drift * ahead) * rate)
        return -0.5 * z * z, threshold * rate * root / ROOT_TWO_PI, slopes
    # Survival is the chance of being below the threshold, less that of having crossed it and come back.
    returned = mills_ratio((drift * time + threshold) * root)
    if z > 0:
        exponent, height = -0.5 * z * z, 1 / ROOT_TWO_PI
        survival = height * (mills_ratio(z) - returned)
    else:
        exponent, height = 0.0, math.exp(-0.5 * z * z) / ROOT_TWO_PI
        survival = 0.5 * math.erfc(z / math.sqrt(2)) - height * returned
    hazard = height / survival
    slopes = (
        -2 * threshold * returned * hazard,
        2 * (root - drift * returned) * hazard,
        -threshold * rate * root * hazard,
    )
    return exponent, max(survival, 0.0), slopes


@kernel(allocates=False)
def _finishing_times(own: Floats, normals: Floats, uniforms: Floats) -> None:
    """Replace each normal variate with an accumulator's time."""
    n_choices = normals.shape[1]
    for i in range(len(own)):
        for k in range(n_choices):
            normals[i, k] = passage_time(own[i, n_choices], own[i, k], normals[i, k], uniforms[i, k])
