"""Transitions that describe a whole path at once: trends, and Gaussian processes with their kernels.

Time counts from a series' first step.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError
from calibrant.dynamic.transition import (
    Hyper,
    Settings,
    Stepper,
    Transition,
    as_hyper,
    check_hyperparameters,
    part_names,
)

MAX_DEGREE = 10

_POSITIVE = "(0, inf)"


@dataclass(frozen=True)
class Polynomial(Transition):
    """A trend without noise: the sum of ``coefficients[i] * (elapsed time / time_scale)^i``.

    Attributes:
        coefficients: From the constant upwards. They are named ``coefficient_0``, ``coefficient_1`` and so on.
        time_scale: The unit of time. The series' duration makes all coefficients comparable.
    """

    coefficients: Sequence[Hyper]
    time_scale: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if (
            not isinstance(self.coefficients, Sequence | np.ndarray)
            or not 0 <= len(self.coefficients) - 1 <= MAX_DEGREE
        ):
            raise InputError(f"Polynomial takes a list of 1 to {MAX_DEGREE + 1} coefficients, the constant first.")
        checked = tuple(as_hyper("Polynomial: each coefficient", given) for given in self.coefficients)
        object.__setattr__(self, "coefficients", checked)
        check_hyperparameters(self, {"time_scale": _POSITIVE})
        if not isinstance(self.time_scale, float):
            raise InputError("Polynomial: time_scale must be a number. Infer the coefficients instead.")

    @property
    def hyperparameters(self) -> dict[str, Hyper]:
        return {f"coefficient_{power}": hyper for power, hyper in enumerate(self.coefficients)}

    def _stepper(self, settings: Settings, times: Floats, past: Floats) -> Stepper:
        def advance(state: Floats, step: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
            elapsed = (times[step] - times[0]) / self.time_scale
            return state, state + sum(settings[name] * elapsed**i for i, name in enumerate(self.hyperparameters))

        return Stepper(np.zeros((len(past), 1)), advance)


@dataclass(frozen=True)
class Kernel:
    """The covariance of a Gaussian process. Kernels add and multiply; ``scale`` is a standard deviation."""

    _ranges: ClassVar[Mapping[str, str]] = {}

    def __post_init__(self) -> None:
        check_hyperparameters(self, self._ranges)

    @property
    def factors(self) -> tuple["Kernel", ...]:
        """The simple kernels that this one is made of, from left to right."""
        return (self,)

    @property
    def hyperparameters(self) -> dict[str, Hyper]:
        """By name, in the order of ``factors``. With several factors, names are like ``"matern_length"``."""
        prefixes = [f"{name}_" for name in part_names(self.factors)] if len(self.factors) > 1 else [""]
        named = zip(prefixes, self.factors, strict=True)
        return {prefix + key: getattr(factor, key) for prefix, factor in named for key in factor._ranges}

    def __add__(self, other: "Kernel") -> "Kernel":
        return KernelSum(self, other)

    def __mul__(self, other: "Kernel") -> "Kernel":
        return KernelProduct(self, other)


@dataclass(frozen=True, kw_only=True)
class SquaredExponential(Kernel):
    """``scale^2 * exp(-lag^2 / (2 * length^2))``."""

    length: Hyper
    scale: Hyper = 1.0
    _ranges: ClassVar[Mapping[str, str]] = {"scale": _POSITIVE, "length": _POSITIVE}


@dataclass(frozen=True, kw_only=True)
class Matern(Kernel):
    """The Matern kernel, with smoothness ``nu`` of 0.5, 1.5 or 2.5."""

    length: Hyper
    scale: Hyper = 1.0
    nu: float = 1.5
    _ranges: ClassVar[Mapping[str, str]] = {"scale": _POSITIVE, "length": _POSITIVE}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nu not in (0.5, 1.5, 2.5):
            raise InputError(f"Matern: nu is 0.5, 1.5 or 2.5, not {self.nu!r}. SquaredExponential is smoother still.")


@dataclass(frozen=True, kw_only=True)
class Periodic(Kernel):
    """``scale^2 * exp(-2 * sin(pi * lag / period)^2 / length^2)``. Here ``length`` has no unit."""

    period: Hyper
    length: Hyper = 1.0
    scale: Hyper = 1.0
    _ranges: ClassVar[Mapping[str, str]] = {"scale": _POSITIVE, "length": _POSITIVE, "period": _POSITIVE}


@dataclass(frozen=True, kw_only=True)
class Linear(Kernel):
    """``scale^2 * (s - offset) * (t - offset)``: a line through 0 at the elapsed time ``offset``."""

    scale: Hyper = 1.0
    offset: Hyper = 0.0
    _ranges: ClassVar[Mapping[str, str]] = {"scale": _POSITIVE, "offset": "(-inf, inf)"}


@dataclass(frozen=True)
class KernelPair(Kernel):
    left: Kernel
    right: Kernel

    def __post_init__(self) -> None:
        if not isinstance(self.right, Kernel):
            raise InputError(f"A kernel combines with kernels only, not {self.right!r}. To stretch one, set its scale.")

    @property
    def factors(self) -> tuple[Kernel, ...]:
        return self.left.factors + self.right.factors


@dataclass(frozen=True)
class KernelSum(KernelPair):
    """``left + right``."""


@dataclass(frozen=True)
class KernelProduct(KernelPair):
    """``left * right``."""


@dataclass(frozen=True)
class GaussianProcess(Transition):
    """A Gaussian process with a constant ``mean``. Its cost grows linearly with the number of steps."""

    kernel: Kernel
    mean: Hyper = 0.0
    _ranges: ClassVar[Mapping[str, str]] = {"mean": "(-inf, inf)"}

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.kernel, Kernel):
            raise InputError(f"GaussianProcess takes a kernel, such as Matern(length=10), not {self.kernel!r}.")

    @property
    def hyperparameters(self) -> dict[str, Hyper]:
        return self.kernel.hyperparameters | {"mean": self.mean}

    def _stepper(self, settings: Settings, times: Floats, past: Floats) -> Stepper:
        from calibrant.dynamic.recursion import process_stepper

        return process_stepper(self.kernel, settings, times, self.unlink(past))
