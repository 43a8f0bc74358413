"""What all transitions have in common.

A transition acts on an unbounded state, and ``bounds`` picks the link from that state to the parameter. One
stepper per transition serves prior draws, forecasts and filters, which differ only in the past they start from.
"""

import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from calibrant.core.arrays import Array, Floats
from calibrant.core.distributions import Distribution
from calibrant.core.errors import InputError

Hyper: TypeAlias = float | Distribution  # a number is fixed, and a distribution is inferred
Settings: TypeAlias = Mapping[str, Any]  # each hyperparameter's value: a number, or a column (draw, 1, ...)


class Stepper(NamedTuple):
    """Paths in the making. Call ``advance`` once for each step, in order.

    ``advance(state, step, rng)`` returns the next state and the unbounded values ``(draw, particle)``. The
    state may be repeated and resampled along its particle axis.
    """

    state: Floats  # (draw, particle, ...)
    advance: Callable[[Floats, int, np.random.Generator], tuple[Floats, Floats]]


@dataclass(frozen=True, kw_only=True)
class Transition:
    """The law of a parameter's path.

    Attributes:
        bounds: None leaves the state x as it is. ``(low, None)`` gives ``low + exp(x)``, ``(None, high)`` gives
            ``high - exp(-x)``, and ``(low, high)`` gives ``low + (high - low) * sigmoid(x)``.
    """

    bounds: tuple[float | None, float | None] | None = None

    _ranges: ClassVar[Mapping[str, str]] = {}  # the fields that are hyperparameters, each with an interval

    def __post_init__(self) -> None:
        check_hyperparameters(self, self._ranges)
        if self.bounds is None:
            return
        try:
            low, high = self.limits
        except (TypeError, ValueError):
            low = high = math.nan
        if not low < high:
            raise InputError(
                f"bounds must be (low, high) with low below high and None for an open end, not {self.bounds!r}."
            )
        object.__setattr__(self, "bounds", tuple(end if math.isfinite(end) else None for end in (low, high)))

    @property
    def limits(self) -> tuple[float, float]:
        """The bounds, with infinity for an open end."""
        low, high = (None, None) if self.bounds is None else self.bounds
        return -math.inf if low is None else float(low), math.inf if high is None else float(high)

    @property
    def support(self) -> tuple[float, float]:
        """The lowest and highest values that a path can take."""
        return self.limits

    @property
    def hyperparameters(self) -> dict[str, Hyper]:
        """The scalar hyperparameters by name, fixed ones included."""
        return {name: getattr(self, name) for name in self._ranges}

    def draw_hyperparameters(self, n_draws: int, n_steps: int, rng: np.random.Generator) -> dict[str, Array]:
        """Prior draws ``(draw, ...)`` of whatever is inferred."""
        given = self.hyperparameters.items()
        return {name: hyper.sample(n_draws, rng) for name, hyper in given if isinstance(hyper, Distribution)}

    def stepper(self, drawn: Mapping[str, Array], times: Floats, past: Floats) -> Stepper:
        """Continue the paths ``past``, which are ``(draw, step)`` with bounds and cover the first of ``times``."""
        settings = self.hyperparameters | {name: values[:, None] for name, values in drawn.items()}
        return self._stepper(settings, times, past)

    def check_times(self, times: Floats) -> None:
        """Refuse times that this transition cannot take."""

    def link(self, states: Floats) -> Floats:
        """The parameter at unbounded states. Rounding never puts it on a bound."""
        low, high = self.limits
        with np.errstate(over="ignore"):
            if math.isinf(high):
                values = states if math.isinf(low) else low + np.exp(states)
            else:
                values = high - np.exp(-states) if math.isinf(low) else low + (high - low) / (1 + np.exp(-states))
        return np.clip(values, *self.inner_limits)

    def unlink(self, values: Floats) -> Floats:
        """The unbounded states behind values of the parameter."""
        low, high = self.limits
        if math.isinf(low) and math.isinf(high):
            return values
        above = np.log(values - low) if math.isfinite(low) else 0.0
        return np.asarray(above - (np.log(high - values) if math.isfinite(high) else 0.0))

    @property
    def inner_limits(self) -> tuple[float, float]:
        """The nearest numbers inside the bounds."""
        low, high = self.limits
        return max(math.nextafter(low, high), low + 1e-300), min(math.nextafter(high, low), high - 1e-300)

    def _stepper(self, settings: Settings, times: Floats, past: Floats) -> Stepper:
        raise NotImplementedError


def check_hyperparameters(owner: object, ranges: Mapping[str, str]) -> None:
    """Check fields of a frozen dataclass against intervals such as ``"(0, 2]"``, and store numbers as floats."""
    for name, interval in ranges.items():
        object.__setattr__(owner, name, as_hyper(f"{type(owner).__name__}: {name}", getattr(owner, name), interval))


def as_hyper(label: str, given: object, interval: str = "(-inf, inf)") -> Hyper:
    """A number or a distribution that stays within an interval."""
    low, high = map(float, interval[1:-1].split(","))
    if isinstance(given, Distribution):
        if low <= given.support[0] and given.support[1] <= high:
            return given
        raise InputError(
            f"{label} must stay in {interval}, but {given!r} runs from {given.support[0]:g} to "
            f"{given.support[1]:g}. Choose another distribution, or shift and scale this one."
        )
    if isinstance(given, bool) or not isinstance(given, numbers.Real):
        raise InputError(f"{label} must be a number or a distribution, such as calibrant.Normal(0, 1), not {given!r}.")
    value = float(given)
    if low < value < high or (value, interval[0]) == (low, "[") or (value, interval[-1]) == (high, "]"):
        return value
    raise InputError(f"{label} must be in {interval}, not {value:g}.")


def part_names(parts: Iterable[object]) -> list[str]:
    """Name parts after their classes, as in ``"random_walk"``, and number those that share a class."""
    names = [re.sub(r"(?<=.)([A-Z])", r"_\1", type(part).__name__).lower() for part in parts]
    return [f"{name}_{names[: i + 1].count(name)}" if names.count(name) > 1 else name for i, name in enumerate(names)]
