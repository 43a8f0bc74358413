"""The prior of a whole model: which parameters vary, which are shared by all steps, and which are fixed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Array, Floats
from calibrant.core.distributions import Distribution
from calibrant.core.errors import InputError, require_count, require_floats, suggestion
from calibrant.core.rng import RngLike, as_generator
from calibrant.dynamic.markov import Mixture
from calibrant.dynamic.observations.base import Observation
from calibrant.dynamic.observations.series import MAX_STEPS, Series
from calibrant.dynamic.transition import Hyper, Stepper, Transition, as_hyper

MAX_VALUES = 2 * 10**9  # 16 GB of paths


@dataclass(frozen=True, eq=False)
class PriorDraws:
    """Draws from a ``JointPrior``. The fields are the arguments of ``plot_joint_prior``, so pass ``**vars(draws)``.

    Attributes:
        local_params: Each varying parameter's paths, ``(draw, step)``.
        hyper_params: The inferred hyperparameters, such as ``"rate_sigma"``, each ``(draw,)``. Mixture weights
            are ``(draw, component)``.
        shared_params: The parameters that all steps share, each ``(draw,)``.
        param_bounds: The bounds of the varying parameters that have two.
        mixture_names: The component names of each mixture.
        hyper_param_groups: The keys of ``hyper_params`` that each varying parameter owns.
    """

    local_params: dict[str, Floats]
    hyper_params: dict[str, Array]
    shared_params: dict[str, Floats]
    param_bounds: dict[str, tuple[float, float]]
    mixture_names: dict[str, list[str]]
    hyper_param_groups: dict[str, list[str]]

    @property
    def variables(self) -> dict[str, Array]:
        """All draws, under the names that a fit gives them."""
        return {**self.local_params, **self.hyper_params, **self.shared_params}


@dataclass(frozen=True, init=False)
class JointPrior:
    """A prior for each parameter of an observation model.

    A transition makes a parameter vary, a distribution makes all steps share one value, and a number fixes it:
    ``JointPrior(mean=RandomWalk(), sd=HalfNormal(1))``. Names that are not Python words go in a mapping.
    """

    parameters: Mapping[str, Transition | Hyper]

    def __init__(self, parameters: Mapping[str, Transition | Hyper] | None = None, **named: Transition | Hyper) -> None:
        if not isinstance(parameters, Mapping | None) or not (parameters or named):
            raise InputError("JointPrior takes a prior for each parameter by name, as in JointPrior(rate=Jump()).")
        checked = {
            name: law if isinstance(law, Transition) else as_hyper(f"Unless it is a transition, {name}", law)
            for name, law in {**(parameters or {}), **named}.items()
        }
        object.__setattr__(self, "parameters", checked)
        names = [*checked, *(key for group in self.hyper_param_groups.values() for key in group)]
        for name in names:
            if names.count(name) > 1:
                raise InputError(f"{name!r} would name both a hyperparameter and something else. Rename a parameter.")

    @property
    def varying(self) -> dict[str, Transition]:
        return {name: law for name, law in self.parameters.items() if isinstance(law, Transition)}

    @property
    def shared(self) -> dict[str, Distribution]:
        return {name: law for name, law in self.parameters.items() if isinstance(law, Distribution)}

    @property
    def fixed(self) -> dict[str, float]:
        return {name: law for name, law in self.parameters.items() if isinstance(law, float)}

    @property
    def mixture_names(self) -> dict[str, list[str]]:
        """The component names of each mixture."""
        return {name: list(law.names) for name, law in self.varying.items() if isinstance(law, Mixture)}

    @property
    def hyper_param_groups(self) -> dict[str, list[str]]:
        """The names of each varying parameter's inferred hyperparameters."""
        rng = np.random.default_rng(0)
        keys = {name: law.draw_hyperparameters(0, 2, rng) for name, law in self.varying.items()}
        return {name: [f"{name}_{key}" for key in group] for name, group in keys.items()}

    def sample(
        self, n_draws: int, n_steps: int | None = None, *, times: ArrayLike | None = None, rng: RngLike = None
    ) -> PriorDraws:
        """Independent draws of every path, hyperparameter and shared parameter.

        Args:
            n_draws: How many.
            n_steps: The length of each path, at times 0, 1, 2, ...
            times: Increasing times, in place of ``n_steps``.
            rng: A seed or a generator.
        """
        generator, clock = as_generator(rng), _clock(n_steps, times)
        require_count("n_draws", n_draws, most=MAX_VALUES // (len(clock) * max(len(self.varying), 1)))
        self.check_times(clock)
        drawn = self.draw_constants(n_draws, len(clock), generator)
        return PriorDraws(
            local_params=self.extend(drawn | {name: np.empty((n_draws, 0)) for name in self.varying}, clock, generator),
            hyper_params={name: values for name, values in drawn.items() if name not in self.shared},
            shared_params={name: drawn[name] for name in self.shared},
            param_bounds={name: law.limits for name, law in self.varying.items() if np.isfinite(law.limits).all()},
            mixture_names=self.mixture_names,
            hyper_param_groups=self.hyper_param_groups,
        )

    def draw_constants(self, n_draws: int, n_steps: int, rng: np.random.Generator) -> dict[str, Array]:
        """Draws of the hyperparameters and the shared parameters."""
        drawn: dict[str, Array] = {name: law.sample(n_draws, rng) for name, law in self.shared.items()}
        for name, law in self.varying.items():
            drawn |= {f"{name}_{key}": draws for key, draws in law.draw_hyperparameters(n_draws, n_steps, rng).items()}
        return drawn

    def steppers(self, variables: Mapping[str, Array], times: Floats) -> dict[str, Stepper]:
        """For each varying parameter, what continues its paths in ``variables``, which are all ``(draw, ...)``."""
        groups = self.hyper_param_groups
        return {
            name: law.stepper({key[len(name) + 1 :]: variables[key] for key in groups[name]}, times, variables[name])
            for name, law in self.varying.items()
        }

    def extend(self, variables: Mapping[str, Array], times: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        """Draw the rest of each path. ``variables`` holds paths for the first of ``times``, and hyperparameters."""
        paths = {}
        for name, (state, advance) in self.steppers(variables, times).items():
            n_draws, n_past = variables[name].shape
            states = np.empty((n_draws, len(times) - n_past))
            for ahead in range(states.shape[1]):
                state, states[:, ahead : ahead + 1] = advance(state, n_past + ahead, rng)
            paths[name] = self.varying[name].link(states)
        return paths

    def values(self, variables: Mapping[str, Any], model: Observation, n_steps: int) -> Floats:
        """Lay out paths ``(..., step)`` and shared values ``(...)`` as the model's ``(..., step, parameter)``."""
        given = {**model.defaults, **self.fixed, **{name: variables[name] for name in (*self.varying, *self.shared)}}
        columns = [
            given[name] if name in self.varying else np.expand_dims(given[name], -1) for name in model.parameters
        ]
        return np.stack(np.broadcast_arrays(np.empty(n_steps), *columns)[1:], axis=-1, dtype=np.float64)

    def check_times(self, times: Floats) -> None:
        """Refuse times that one of the transitions cannot take."""
        for law in self.varying.values():
            law.check_times(times)

    def check_model(self, model: Observation) -> None:
        """Refuse a model unless this prior covers its parameters and keeps each within its range."""
        for name, law in self.parameters.items():
            if name not in model.parameters:
                raise InputError(f"{model.name} has no parameter {name!r}. {suggestion(name, model.parameters)}")
            (least, most), (low, high) = model.bounds[name], (law, law) if isinstance(law, float) else law.support
            if low < least or high > most:
                ends = ", ".join(f"{end:g}" if np.isfinite(end) else "None" for end in (least, most))
                advice = f"Give it bounds=({ends})." if name in self.varying else "Choose a prior within that range."
                raise InputError(
                    f"{model.name} needs {name} from {least:g} to {most:g}, but its prior runs from {low:g} to "
                    f"{high:g}. {advice}"
                )
        for name in model.parameters:
            if name not in self.parameters and name not in model.defaults:
                raise InputError(
                    f"{model.name} needs a prior for {name!r}. Add a transition, a distribution or a number for it."
                )


def read_series(data: Any, prior: JointPrior, model: Observation, times: ArrayLike | str | None) -> Series:
    """Read the data, once it is clear that the prior, the model and the times suit one another."""
    if not isinstance(prior, JointPrior):
        raise InputError(f"prior must be a JointPrior, such as JointPrior(rate=RandomWalk()), not {prior!r}.")
    if not isinstance(model, Observation):
        raise InputError(f"model must be an observation model, such as Poisson() with its brackets, not {model!r}.")
    prior.check_model(model)
    series = model.read(data, times)
    prior.check_times(series.times)
    return series


def _clock(n_steps: int | None, times: ArrayLike | None) -> Floats:
    if times is None:
        return np.arange(float(require_count("n_steps", n_steps, most=MAX_STEPS)))
    clock = require_floats("times", times)
    if clock.ndim != 1 or not len(clock) or not np.isfinite(clock).all() or np.any(np.diff(clock) <= 0):
        raise InputError("times must be a list of finite numbers, each above the one before.")
    if n_steps not in (None, len(clock)):
        raise InputError(f"n_steps is {n_steps}, but there are {len(clock)} times. Give only one of them.")
    return clock
