"""What the response-time models share: a non-decision time, contaminants and deadlines.

With probability ``contaminant`` a trial is a lapse: its time is exponential and its response is a guess. The
exponential, unlike a uniform window, explains a slip of 3 ms and a pause of a minute alike. A trial that reaches
its deadline is censored, and scores the probability of no response by then.

Each model writes its density as ``factor * exp(exponent)``. Mixing then needs one exponential, a gradient
needs no logarithm, and nothing underflows when there are no contaminants. Noise has a standard deviation of 1.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError
from calibrant.core.jit import kernel
from calibrant.dynamic.observations.base import POSITIVE, UNIT, Observation, Parameter
from calibrant.dynamic.observations.series import Series, refuse_steps

# Every model's parameters end with these two.
TIMING = (Parameter("non_decision", POSITIVE), Parameter("contaminant", UNIT, default=0.02))
# The columns of a scorer's data. LAPSE is a contaminant's density, or its survival if the trial is censored.
TIME, CENSORED, LAPSE, RESPONSE = range(4)
# The relative step of the central differences that give a censored trial's gradient.
NUDGE = 1e-6

_NEGLIGIBLE = 1e-280
_SLOWEST_MEDIAN = 25


@dataclass(frozen=True, kw_only=True)
class ResponseTimes(Observation):
    """A response and its time in seconds. A trial whose ``rt`` is NaN is missing.

    Attributes:
        deadline: Trials with an ``rt`` of at least this had no response. A ``deadline`` column overrides it.
        contaminant_mean: The mean time of a contaminant.
    """

    deadline: float | None = None
    contaminant_mean: float = 2.0

    work = 100

    def __post_init__(self) -> None:
        for name, value in (("deadline", self.deadline), ("contaminant_mean", self.contaminant_mean)):
            number = isinstance(value, int | float | np.number) and 0 < value < math.inf
            if not number and (name, value) != ("deadline", None):
                raise InputError(f"{self.name}: {name} must be a positive number of seconds, not {value!r}.")
        super().__post_init__()

    @property
    def context(self) -> Mapping[str, float | None]:
        return {"deadline": self.deadline or math.inf}

    def _checked(self, series: Series) -> Series:
        (time, response), deadline = series.responses.T, series.context["deadline"]
        refuse_steps(time <= 0, "The response time is not positive", "Only NaN means missing.")
        refuse_steps(deadline <= 0, "The deadline is not positive", "Give it in seconds.")
        if series.observed.any() and (median := np.nanmedian(time)) > _SLOWEST_MEDIAN * self.contaminant_mean:
            raise InputError(
                f"The median response time is {median:g}. Give times in seconds, or for so slow a task, raise "
                "contaminant_mean to a typical time."
            )
        refuse_steps(
            (time < deadline) & np.isnan(response),
            f"There is a response time but no {self.responses[1]}",
            "Give the model the deadline if time ran out, or else set the time to NaN.",
        )
        columns = [np.minimum(time, deadline), np.where(time < deadline, response, np.nan)]
        return replace(series, responses=np.column_stack(columns))

    def _data(self, series: Series) -> Floats:
        time, response = series.responses.T
        censored = time >= series.context["deadline"]
        lapse = np.exp(-time / self.contaminant_mean) / np.where(censored, 1, self.contaminant_mean * self._n_guesses())
        return np.column_stack([time, censored, lapse, *self._encode(response)])

    def _draw(self, own: Floats, context: Mapping[str, Floats], rng: np.random.Generator) -> ArrayLike:
        time, response = self._decide(own, rng)
        time += own[:, -2]
        lapses = np.flatnonzero(rng.random(len(own)) < own[:, -1])
        time[lapses] = rng.exponential(self.contaminant_mean, len(lapses))
        response[lapses] = self._guess(len(lapses), rng)
        response[time >= context["deadline"]] = np.nan
        return np.column_stack([np.fmin(time, context["deadline"]), response])

    def _decide(self, own: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Decision times and responses."""
        raise NotImplementedError

    def _n_guesses(self) -> float:
        """The size of the set of responses."""
        raise NotImplementedError

    def _guess(self, size: int, rng: np.random.Generator) -> ArrayLike:
        raise NotImplementedError

    def _encode(self, response: Floats) -> list[Floats]:
        """The responses as the scorer takes them."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Choices(ResponseTimes):
    """Choices numbered from 0. Two choices may instead be -1 and 1, and simulations then follow suit."""

    _responses = ("rt", "choice")

    def simulate(self, values: Floats, series: Series, rng: np.random.Generator) -> Floats:
        drawn = super().simulate(values, series, rng)
        if series.signed:
            drawn[..., 1] = 2 * drawn[..., 1] - 1
        return drawn

    def _checked(self, series: Series) -> Series:
        series = super()._checked(series)
        choice, count = series.responses[:, 1], int(self._n_guesses())
        signed = count == 2 and bool((choice == -1).any() and not (choice == 0).any())
        refuse_steps(
            ~np.isnan(choice) & ~np.isin(choice, (-1, 1) if signed else range(count)),
            "The choice is not a known one",
            f"Code choices from 0 to {count - 1}{', or as -1 and 1' * (count == 2)}. Only NaN means missing.",
        )
        return replace(series, signed=signed)

    def _guess(self, size: int, rng: np.random.Generator) -> ArrayLike:
        return rng.integers(int(self._n_guesses()), size=size)

    def _encode(self, response: Floats) -> list[Floats]:
        return [np.maximum(response, 0)]


@kernel(allocates=False, inline=True)
def finish_trial(
    i: int, exponent: float, factor: float, data: Floats, values: Floats, log_likelihood: Floats, gradient: Floats
) -> None:
    """Mix a trial's density with the contaminants'. ``gradient`` arrives holding that of the density's logarithm.

    A ``factor`` of 0 says that the process cannot have given this trial, and NaN that a parameter is out of range.
    """
    row, last = min(i, len(data) - 1), values.shape[1] - 1
    lapse, contaminant = data[row, LAPSE], values[i, last]
    score = share = by_contaminant = 0.0
    if math.isnan(data[row, TIME]):
        pass
    elif not (0 <= contaminant <= 1 and values[i, last - 1] >= 0 and 0 <= factor < math.inf and exponent < math.inf):
        score = -math.inf
    elif contaminant * lapse > _NEGLIGIBLE:
        density = factor * math.exp(exponent)
        total = (1 - contaminant) * density + contaminant * lapse
        inverse = 1 / total
        share, by_contaminant = (1 - contaminant) * density * inverse, (lapse - density) * inverse
        score = math.log(total) if len(log_likelihood) else 0.0
    elif factor > 0 and contaminant < 1:
        score = exponent + math.log((1 - contaminant) * factor)
        share = 1.0
        by_contaminant = lapse * math.exp(min(-score, 300.0)) - 1 / (1 - contaminant) if len(gradient) else 0.0
    else:
        score = -math.inf
    if len(log_likelihood):
        log_likelihood[i] = score
    if len(gradient):
        for j in range(last):
            gradient[i, j] = gradient[i, j] * share if share > 0 else 0.0
        gradient[i, last] = by_contaminant


@kernel(allocates=False)
def passage_time(distance: float, speed: float, normal: float, uniform: float) -> float:
    """When a diffusion with a drift of at least 0 first travels ``distance``, from two random variates.

    This is the inverse Gaussian sampler of Michael, Schucany and Haas, arranged to hold at zero drift.
    """
    square, product = normal * normal, distance * speed
    early = 2 * distance * distance / (2 * product + square + math.sqrt(square * (square + 4 * product)))
    return early if uniform * (distance + speed * early) <= distance else (distance / speed) ** 2 / early
