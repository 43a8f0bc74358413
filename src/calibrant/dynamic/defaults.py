"""A prior for when the user states none. It takes its units from the data, and is wide in those units.

Each parameter gets a centre and a spread on its unbounded scale. The starting value is normal with twice that
spread, and a path is expected to wander about as far over the whole series, whatever the unit of time.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from calibrant.core.distributions import Beta, Distribution, Exponential, LogNormal, Normal
from calibrant.core.errors import InputError, require_choice
from calibrant.dynamic.markov import ChangePoint, Jump, OrnsteinUhlenbeck, RandomWalk
from calibrant.dynamic.observations.base import POSITIVE, UNIT, Observation
from calibrant.dynamic.observations.series import Series
from calibrant.dynamic.prior import JointPrior
from calibrant.dynamic.smooth import GaussianProcess, Matern
from calibrant.dynamic.transition import Transition

TRANSITIONS = ("random-walk", "reverting", "smooth", "jump", "change-point", "constant")

Scales = Mapping[str, tuple[float, float]]


def default_prior(
    data: Any, model: Observation, transition: str = "random-walk", vary: Sequence[str] | None = None
) -> JointPrior:
    """The prior that the command uses.

    Args:
        data: One series, as ``model.read`` takes or returns it.
        model: A built-in model with no covariates, other than the racing and circular ones.
        transition: One of ``TRANSITIONS``.
        vary: The parameters that vary. The default is the model's first.
    """
    require_choice("transition", transition, TRANSITIONS)
    if model.depends or model.name not in _SCALES:
        raise InputError(f"There is no default prior for this {model.name}. Write a JointPrior for it.")
    series = model.read(data)
    if series.observed.sum() < 2:
        raise InputError("A default prior needs at least 2 observations, to find the data's units.")
    scales = _SCALES[model.name](series.at(np.flatnonzero(series.observed)))
    varying = vary or model.parameters[:1]
    for name in varying:
        require_choice("vary", name, list(scales))
    laws: dict[str, Transition | Distribution] = {}
    for name, (centre, spread) in scales.items():
        if name in varying and transition != "constant":
            laws[name] = _transition(transition, centre, spread, model.bounds[name], series)
        elif model.bounds[name] == UNIT:
            laws[name] = Beta(1, 1)
        else:
            laws[name] = (LogNormal if model.bounds[name] == POSITIVE else Normal)(*_rounded(centre, spread))
    return JointPrior(laws)


def _transition(kind: str, centre: float, spread: float, bounds: tuple[float, float], series: Series) -> Transition:
    level, duration = Normal(*_rounded(centre, spread)), float(np.ptp(series.times))
    # The middle of the time scales that the series can show, and a width that reaches both ends.
    gap = duration / (len(series) - 1)
    log_middle, log_width = round(0.5 * math.log(gap * duration), 1), round(max(math.log(duration / gap) / 4, 0.5), 1)
    if kind == "random-walk":
        return RandomWalk(sigma=Exponential(_short(math.sqrt(duration) / level.sd)), initial=level, bounds=bounds)
    if kind == "reverting":
        sigma = Exponential(_short(math.exp(log_middle / 2) / spread))
        return OrnsteinUhlenbeck(sigma=sigma, theta=LogNormal(-log_middle, log_width), mu=level, bounds=bounds)
    if kind == "smooth":
        kernel = Matern(length=LogNormal(log_middle + log_width, log_width), scale=Exponential(_short(1 / spread)))
        return GaussianProcess(kernel=kernel, mean=level, bounds=bounds)
    if kind == "jump" and duration < 0.5:
        raise InputError(
            f"The series lasts {duration:g} units of time (days, for dates), so a jump's probability in one unit "
            "would round to 1. Give the times as numbers in a smaller unit."
        )
    if kind == "jump":  # -log(1 - p) is then exponential, with two jumps expected
        return Jump(p=Beta(1, _short(duration / 2)), initial=level, bounds=bounds)
    return ChangePoint(initial=level, bounds=bounds)


def _counts(series: Series) -> Scales:
    count, exposure = series.responses[:, 0], series.context["exposure"]
    if not exposure.any():
        raise InputError("Every exposure is 0, so the data say nothing about a rate.")
    overall, seen = (count.sum() + 0.5) / exposure.sum(), exposure > 0
    log_rates = np.log((count[seen] + 1) / (exposure[seen] + 1 / overall))
    return {"rate": (float(log_rates.mean()), max(float(log_rates.std()), 0.75))}


def _proportions(series: Series) -> Scales:
    successes = series.responses[:, 0]
    failures = series.context.get("trials", 1.0) - successes
    odds = (successes.sum() + 0.5) / (failures.sum() + 0.5)
    log_odds = np.log((successes + 1 + odds) / (failures + 1 + 1 / odds))  # steps of few trials stay near the whole
    return {"probability": (float(log_odds.mean()), max(float(log_odds.std()), 0.75))}


def _measurements(series: Series, location: str, scale: str) -> Scales:
    values = series.responses[:, 0]
    if values.min() == values.max():
        raise InputError(f"Every value is {values[0]:g}, so there is no spread to fit.")
    # Differences between neighbours measure the noise, whatever the level does.
    steps = np.abs(np.diff(values))
    return {location: (float(values.mean()), float(values.std())), scale: (math.log(np.median(steps[steps > 0])), 0.5)}


def _returns(series: Series) -> Scales:
    values = series.responses[:, 0]
    if not values.any() or (len(values) > 30 and (values > 0).all()):
        raise InputError("These do not look like returns, which lie on both sides of 0. Use differences of log prices.")
    return {"log_variance": (math.log(np.mean(values**2)), 1.0)}


def _trials(series: Series) -> Scales:
    time = float(np.median(series.responses[:, 0]))
    return {
        "drift": (0.0, 1 / math.sqrt(time)),
        "threshold": (math.log(2 * math.sqrt(time)), 0.3),
        "non_decision": (math.log(time / 2), 0.3),
    }


_SCALES: Mapping[str, Callable[[Series], Scales]] = {
    "Poisson": _counts,
    "NegativeBinomial": lambda series: {**_counts(series), "shape": (2.0, 1.0)},
    "Bernoulli": _proportions,
    "Binomial": _proportions,
    "Normal": lambda series: _measurements(series, "mean", "sd"),
    "StudentT": lambda series: {**_measurements(series, "location", "scale"), "df": (2.0, 0.4)},
    "StochasticVolatility": _returns,
    "DriftDiffusion": _trials,
}


def _rounded(centre: float, spread: float) -> tuple[float, float]:
    """A mean and an sd that a report can print in full."""
    return round(centre, 1 - math.floor(math.log10(2 * spread))), _short(2 * spread)


def _short(value: float) -> float:
    return float(f"{value:.2g}")
