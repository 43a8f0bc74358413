"""Transitions whose next state depends on the last one alone.

Over a time gap d, drifts scale by d, Gaussian steps by sqrt(d) and stable steps by d^(1/alpha), and a jump's
probability is 1 - (1 - p)^d.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from calibrant.core.arrays import Array, Floats
from calibrant.core.distributions import Beta, Distribution, HalfNormal, Normal, Uniform
from calibrant.core.errors import InputError, require_floats
from calibrant.dynamic.transition import Hyper, Settings, Stepper, Transition, as_hyper, part_names

MAX_COMPONENTS = 8

_ANY, _POSITIVE = "(-inf, inf)", "(0, inf)"
_STANDARD, _SMALL_STEP = Normal(0, 1), HalfNormal(0.2)


@dataclass(frozen=True, kw_only=True)
class Markov(Transition):
    """A transition that starts from ``initial``, the law of the first unbounded state."""

    initial: Hyper | Literal["stationary"] = _STANDARD

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self, _Reverting) and isinstance(self.initial, str) and self.initial == "stationary"):
            object.__setattr__(self, "initial", as_hyper(f"{type(self).__name__}: initial", self.initial))

    def _stepper(self, settings: Settings, times: Floats, past: Floats) -> Stepper:
        def advance(state: Floats, step: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
            if step == 0:
                state = self._first(settings, state.shape, rng)
            else:
                state = self._next({**settings, "now": step}, state, times[step] - times[step - 1], rng)
            return state, state

        return Stepper(self.unlink(past[:, -1:]) if past.shape[1] else np.zeros((len(past), 1)), advance)

    def _first(self, settings: Settings, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        if isinstance(self.initial, Distribution):
            return self.initial.sample(shape, rng)
        return np.full(shape, self.initial)

    def _next(self, settings: Settings, x: Floats, gap: float, rng: np.random.Generator) -> Any:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class RandomWalk(Markov):
    """The next state is ``x + delta + sigma * e``, with ``e`` standard normal."""

    sigma: Hyper = _SMALL_STEP
    delta: Hyper = 0.0
    _ranges: ClassVar[Mapping[str, str]] = {"sigma": _POSITIVE, "delta": _ANY}

    def _next(self, settings: Settings, x: Floats, gap: float, rng: np.random.Generator) -> Any:
        return x + settings["delta"] * gap + settings["sigma"] * math.sqrt(gap) * rng.standard_normal(x.shape)


@dataclass(frozen=True, kw_only=True)
class _Reverting(Markov):
    """A transition with a stationary law, from which it starts by default."""

    initial: Hyper | Literal["stationary"] = "stationary"

    def _first(self, settings: Settings, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        if self.initial == "stationary":
            return np.asarray(self._next(settings, np.zeros(shape), math.inf, rng))
        return super()._first(settings, shape, rng)


@dataclass(frozen=True, kw_only=True)
class AutoRegression(_Reverting):
    """The next state is ``mean + phi * (x - mean) + sigma * e``. Time gaps must be whole numbers."""

    sigma: Hyper = _SMALL_STEP
    phi: Hyper = Uniform(0, 1)  # noqa: RUF009
    mean: Hyper = 0.0
    _ranges: ClassVar[Mapping[str, str]] = {"sigma": _POSITIVE, "phi": "(-1, 1)", "mean": _ANY}

    def check_times(self, times: Floats) -> None:
        gaps = np.diff(times)
        broken = np.abs(gaps - np.maximum(np.round(gaps), 1)) > 1e-6
        if broken.any():
            raise InputError(
                f"AutoRegression takes whole time gaps only, but one is {gaps[broken][0]:g}. "
                "Use OrnsteinUhlenbeck, which is the same process in continuous time."
            )

    def _next(self, settings: Settings, x: Floats, gap: float, rng: np.random.Generator) -> Any:
        phi, mean = settings["phi"], settings["mean"]
        kept = phi ** np.round(gap)
        sd = settings["sigma"] * np.sqrt((1 - kept**2) / (1 - phi**2))
        return mean + kept * (x - mean) + sd * rng.standard_normal(x.shape)


@dataclass(frozen=True, kw_only=True)
class OrnsteinUhlenbeck(_Reverting):
    """The exact solution of ``dx = theta * (mu - x) dt + sigma dW`` over each time gap."""

    sigma: Hyper = _SMALL_STEP
    theta: Hyper = _SMALL_STEP
    mu: Hyper = 0.0
    _ranges: ClassVar[Mapping[str, str]] = {"sigma": _POSITIVE, "theta": _POSITIVE, "mu": _ANY}

    def _next(self, settings: Settings, x: Floats, gap: float, rng: np.random.Generator) -> Any:
        theta, mu = settings["theta"], settings["mu"]
        sd = settings["sigma"] * np.sqrt(-np.expm1(-2 * theta * gap) / (2 * theta))
        return mu + np.exp(-theta * gap) * (x - mu) + sd * rng.standard_normal(x.shape)


@dataclass(frozen=True, kw_only=True)
class LevyFlight(Markov):
    """The next state is ``x + delta + sigma * s``, where ``s`` has characteristic function ``exp(-|u|^alpha)``.

    So ``alpha=1`` takes Cauchy steps, and ``alpha=2`` Gaussian steps of variance ``2 * sigma^2``.
    """

    sigma: Hyper = _SMALL_STEP
    alpha: Hyper = 1.5
    delta: Hyper = 0.0
    _ranges: ClassVar[Mapping[str, str]] = {"sigma": _POSITIVE, "alpha": "[0.5, 2]", "delta": _ANY}

    def _next(self, settings: Settings, x: Floats, gap: float, rng: np.random.Generator) -> Any:
        # The method of Chambers, Mallows and Stuck.
        alpha, angle = settings["alpha"], rng.uniform(-np.pi / 2, np.pi / 2, x.shape)
        radius = np.cos((1 - alpha) * angle) / rng.standard_exponential(x.shape)
        stable = np.sin(alpha * angle) / np.cos(angle) ** (1 / alpha) * radius ** (1 / alpha - 1)
        return x + settings["delta"] * gap + settings["sigma"] * gap ** (1 / alpha) * stable


@dataclass(frozen=True, kw_only=True)
class Piecewise(Markov):
    """A transition that keeps its value until it draws a fresh one from ``initial``."""

    initial: Distribution = _STANDARD

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.initial, Distribution):
            raise InputError(f"{type(self).__name__} draws fresh values from initial, so it must be a distribution.")

    @property
    def support(self) -> tuple[float, float]:
        if self.bounds is None:
            return self.initial.support
        low, high = self.link(np.array(self.initial.support)).tolist()
        return low, high


@dataclass(frozen=True, kw_only=True)
class Jump(Piecewise):
    """With probability ``p`` the next state is a fresh draw from ``initial``; otherwise it stays."""

    p: Hyper = Beta(1, 30)  # noqa: RUF009
    _ranges: ClassVar[Mapping[str, str]] = {"p": "(0, 1]"}

    def _next(self, settings: Settings, x: Floats, gap: float, rng: np.random.Generator) -> Any:
        return np.where(rng.random(x.shape) < (1 - settings["p"]) ** gap, x, self.initial.sample(x.shape, rng))


@dataclass(frozen=True, kw_only=True)
class ChangePoint(Piecewise):
    """One fresh draw from ``initial``. Its hyperparameter ``step`` is the first step with the new value.

    Every step but the first is equally likely.
    """

    def check_times(self, times: Floats) -> None:
        if len(times) < 2:
            raise InputError("A ChangePoint needs at least 2 steps. For one step, use a distribution instead.")

    def draw_hyperparameters(self, n_draws: int, n_steps: int, rng: np.random.Generator) -> dict[str, Array]:
        return {"step": rng.integers(1, n_steps, n_draws)}

    def _next(self, settings: Settings, x: Floats, gap: float, rng: np.random.Generator) -> Any:
        return np.where(settings["step"] == settings["now"], self.initial.sample(x.shape, rng), x)


@dataclass(frozen=True)
class Mixture(Markov):
    """One of several transitions, chosen afresh at each step.

    The mixture's own ``initial`` and ``bounds`` apply. A ``Jump`` among the components draws from its own
    ``initial``. A component's hyperparameters carry its name, as in ``"jump_p"``.

    Attributes:
        components: Random walks, autoregressions, Ornstein-Uhlenbeck processes, Levy flights and jumps.
        weights: Fixed probabilities. Without them, ``mixture_weights`` is inferred.
        concentration: The Dirichlet prior of inferred weights: one number, or one for each component.
        names: The components' names. The default is their classes', such as ``"random_walk"``.
    """

    components: Sequence[Markov]
    weights: Sequence[float] | None = None
    concentration: float | Sequence[float] = 1.0
    names: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.components, Sequence) or not 2 <= len(self.components) <= MAX_COMPONENTS:
            raise InputError(f"Mixture takes a list of 2 to {MAX_COMPONENTS} transitions, not {self.components!r}.")
        for part in self.components:
            if not isinstance(part, RandomWalk | _Reverting | LevyFlight | Jump):
                raise InputError(
                    f"A Mixture cannot hold {part!r}. It chooses a step at a time, so its components are "
                    "RandomWalk, AutoRegression, OrnsteinUhlenbeck, LevyFlight or Jump."
                )
            if part.bounds not in (None, self.bounds):
                raise InputError("The components of a Mixture share one state. Give the bounds to the Mixture.")
        names = tuple(self.names or part_names(self.components))
        if len({name for name in names if isinstance(name, str)}) != len(self.components):
            raise InputError(f"Mixture: names must give each component a name of its own, not {self.names!r}.")
        object.__setattr__(self, "components", tuple(self.components))
        object.__setattr__(self, "names", names)
        object.__setattr__(self, "concentration", self._one_each("concentration", self.concentration))
        if self.weights is not None:
            weights = self._one_each("weights", self.weights)
            if abs(sum(weights) - 1) > 1e-6:
                raise InputError(f"Mixture: weights must add up to 1, not {sum(weights):g}.")
            object.__setattr__(self, "weights", weights)

    def _one_each(self, name: str, given: Any) -> tuple[float, ...]:
        values = require_floats(f"Mixture: {name}", given)
        if values.shape not in ((), (len(self.components),)) or not np.all((values > 0) & np.isfinite(values)):
            raise InputError(f"Mixture: {name} needs a positive number for each component, not {given!r}.")
        return tuple(np.broadcast_to(values, len(self.components)).tolist())

    @property
    def hyperparameters(self) -> dict[str, Hyper]:
        named = zip(self.names, self.components, strict=True)
        return {f"{name}_{key}": hyper for name, part in named for key, hyper in part.hyperparameters.items()}

    def check_times(self, times: Floats) -> None:
        for part in self.components:
            part.check_times(times)

    def draw_hyperparameters(self, n_draws: int, n_steps: int, rng: np.random.Generator) -> dict[str, Array]:
        drawn = super().draw_hyperparameters(n_draws, n_steps, rng)
        if self.weights is None:
            drawn["mixture_weights"] = rng.dirichlet(np.asarray(self.concentration), n_draws)
        return drawn

    def _next(self, settings: Settings, x: Floats, gap: float, rng: np.random.Generator) -> Any:
        edges = np.cumsum(settings.get("mixture_weights", self.weights), axis=-1)[..., :-1]
        options = [
            part._next({key: settings[f"{name}_{key}"] for key in part.hyperparameters}, x, gap, rng)
            for name, part in zip(self.names, self.components, strict=True)
        ]
        return np.choose((rng.random((*x.shape, 1)) > edges).sum(axis=-1), options)
