"""Distributions for scalar parameters, such as a random walk's step size.

Each is ``shift + stretch * x`` for a standard variate ``x`` of one family, so ``2 * Beta(20, 1.1) - 1`` is a
distribution too. Kernels take the same description as a short array; see :mod:`calibrant.core.densities`.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError
from calibrant.core.rng import RngLike, as_generator

NORMAL, STUDENT_T, HALF_NORMAL, HALF_CAUCHY, LOG_NORMAL, GAMMA, INVERSE_GAMMA, BETA = range(8)


@dataclass(frozen=True, repr=False)
class Distribution:
    """A continuous distribution of one number. Add, subtract, multiply or divide to shift and scale it."""

    shift: float = field(default=0.0, kw_only=True)
    stretch: float = field(default=1.0, kw_only=True)

    _family: ClassVar[int]
    _positive: ClassVar[tuple[str, ...]] = ()
    __array_ufunc__: ClassVar[None] = None  # so that a NumPy scalar times a distribution reaches __rmul__

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            positive = name in self._positive
            number = isinstance(value, int | float | np.integer | np.floating) and math.isfinite(value)
            if not number or (positive and value <= 0) or (name == "stretch" and value == 0):
                kind = "a positive" if positive else "a finite, non-zero" if name == "stretch" else "a finite"
                raise InputError(f"{type(self).__name__}: {name} must be {kind} number, not {value!r}.")
            object.__setattr__(self, name, float(value))

    def _standard(self) -> tuple[float, float, float, float]:
        """Two shape parameters, then the location and scale that turn the standard variate into this one."""
        raise NotImplementedError

    @property
    def packed(self) -> Floats:
        """``[family, first shape, second shape, location, scale, log normalising constant]``, for kernels."""
        first, second, location, scale = self._standard()
        constant = _log_constant(self._family, first, second)
        location, scale = self.shift + self.stretch * location, self.stretch * scale
        return np.array([self._family, first, second, location, scale, constant])

    @property
    def support(self) -> tuple[float, float]:
        """The lowest and highest possible values."""
        location, scale = self.packed[3:5].tolist()
        ends = (-math.inf if self._family <= STUDENT_T else 0.0, 1.0 if self._family == BETA else math.inf)
        low, high = sorted(location + scale * end for end in ends)
        return low, high

    def sample(self, size: int | tuple[int, ...] = (), rng: RngLike = None) -> Floats:
        """Independent draws."""
        _, first, second, location, scale, _ = self.packed
        return np.asarray(location + scale * _standard_draws(self._family, first, second, size, as_generator(rng)))

    def log_density(self, values: ArrayLike) -> Floats:
        """The normalised log density; minus infinity outside the support."""
        from calibrant.core.densities import log_densities

        points = np.array(values, dtype=np.float64)
        return log_densities(self.packed, points.ravel()).reshape(points.shape)

    def quantile(self, probabilities: ArrayLike) -> Floats:
        """The values below which these shares of the distribution lie."""
        _, first, second, location, scale, _ = self.packed
        below = np.asarray(probabilities, dtype=np.float64)
        with np.errstate(divide="ignore", over="ignore"):  # a vague law's quantiles can lie past the largest float
            standard = _standard_quantiles(self._family, first, second, below if scale > 0 else 1 - below)
            return np.asarray(location + scale * standard)

    def __add__(self, amount: float) -> Self:
        return replace(self, shift=self.shift + amount)

    def __mul__(self, factor: float) -> Self:
        return replace(self, shift=self.shift * factor, stretch=self.stretch * factor)

    def __sub__(self, amount: float) -> Self:
        return self + -amount

    def __rsub__(self, amount: float) -> Self:
        return -self + amount

    def __truediv__(self, divisor: float) -> Self:
        return self * (1 / divisor)

    def __neg__(self) -> Self:
        return self * -1.0

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        own = ", ".join(f"{value:g}" for name, value in vars(self).items() if name not in ("shift", "stretch"))
        factor = f"{self.stretch:g} * " if self.stretch != 1 else ""
        offset = f" {'-' if self.shift < 0 else '+'} {abs(self.shift):g}" if self.shift else ""
        return f"{factor}{type(self).__name__}({own}){offset}"


@dataclass(frozen=True, repr=False)
class Normal(Distribution):
    """The normal distribution."""

    mean: float = 0.0
    sd: float = 1.0
    _family, _positive = NORMAL, ("sd",)

    def _standard(self) -> tuple[float, float, float, float]:
        return 0.0, 0.0, self.mean, self.sd


@dataclass(frozen=True, repr=False)
class StudentT(Distribution):
    """Student's t with ``df`` degrees of freedom; 1 gives the Cauchy distribution."""

    df: float
    location: float = 0.0
    scale: float = 1.0
    _family, _positive = STUDENT_T, ("df", "scale")

    def _standard(self) -> tuple[float, float, float, float]:
        return self.df, 0.0, self.location, self.scale


@dataclass(frozen=True, repr=False)
class HalfNormal(Distribution):
    """The absolute value of ``Normal(0, scale)``."""

    scale: float = 1.0
    _family, _positive = HALF_NORMAL, ("scale",)

    def _standard(self) -> tuple[float, float, float, float]:
        return 0.0, 0.0, 0.0, self.scale


@dataclass(frozen=True, repr=False)
class HalfCauchy(Distribution):
    """The absolute value of a Cauchy variate."""

    scale: float = 1.0
    _family, _positive = HALF_CAUCHY, ("scale",)

    def _standard(self) -> tuple[float, float, float, float]:
        return 0.0, 0.0, 0.0, self.scale


@dataclass(frozen=True, repr=False)
class LogNormal(Distribution):
    """The exponential of ``Normal(log_mean, log_sd)``."""

    log_mean: float = 0.0
    log_sd: float = 1.0
    _family, _positive = LOG_NORMAL, ("log_sd",)

    def _standard(self) -> tuple[float, float, float, float]:
        return self.log_sd, 0.0, 0.0, math.exp(self.log_mean)


@dataclass(frozen=True, repr=False)
class Gamma(Distribution):
    """The gamma distribution, with mean ``shape / rate``."""

    shape: float
    rate: float = 1.0
    _family, _positive = GAMMA, ("shape", "rate")

    def _standard(self) -> tuple[float, float, float, float]:
        return self.shape, 0.0, 0.0, 1 / self.rate


@dataclass(frozen=True, repr=False)
class Exponential(Distribution):
    """The exponential distribution, with mean ``1 / rate``."""

    rate: float = 1.0
    _family, _positive = GAMMA, ("rate",)

    def _standard(self) -> tuple[float, float, float, float]:
        return 1.0, 0.0, 0.0, 1 / self.rate


@dataclass(frozen=True, repr=False)
class InverseGamma(Distribution):
    """``scale`` divided by a ``Gamma(shape)`` variate."""

    shape: float
    scale: float = 1.0
    _family, _positive = INVERSE_GAMMA, ("shape", "scale")

    def _standard(self) -> tuple[float, float, float, float]:
        return self.shape, 0.0, 0.0, self.scale


@dataclass(frozen=True, repr=False)
class Beta(Distribution):
    """The beta distribution, with mean ``a / (a + b)``."""

    a: float
    b: float
    _family, _positive = BETA, ("a", "b")

    def _standard(self) -> tuple[float, float, float, float]:
        return self.a, self.b, 0.0, 1.0


@dataclass(frozen=True, repr=False)
class Uniform(Distribution):
    """Equal density from ``low`` to ``high``."""

    low: float = 0.0
    high: float = 1.0
    _family = BETA

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low >= self.high:
            raise InputError(f"Uniform: low ({self.low:g}) must be below high ({self.high:g}).")

    def _standard(self) -> tuple[float, float, float, float]:
        return 1.0, 1.0, self.low, self.high - self.low


def _log_constant(family: int, first: float, second: float) -> float:
    gaussian = -0.5 * math.log(2 * math.pi)
    if family == NORMAL:
        return gaussian
    if family == STUDENT_T:
        return math.lgamma((first + 1) / 2) - math.lgamma(first / 2) - 0.5 * math.log(first * math.pi)
    if family == HALF_NORMAL:
        return gaussian + math.log(2)
    if family == HALF_CAUCHY:
        return math.log(2 / math.pi)
    if family == LOG_NORMAL:
        return gaussian - math.log(first)
    if family == BETA:
        return math.lgamma(first + second) - math.lgamma(first) - math.lgamma(second)
    return -math.lgamma(first)


def _standard_draws(
    family: int, first: float, second: float, size: int | tuple[int, ...], rng: np.random.Generator
) -> Any:
    return {
        NORMAL: lambda: rng.standard_normal(size),
        STUDENT_T: lambda: rng.standard_t(first, size),
        HALF_NORMAL: lambda: np.abs(rng.standard_normal(size)),
        HALF_CAUCHY: lambda: np.abs(rng.standard_cauchy(size)),
        LOG_NORMAL: lambda: rng.lognormal(0.0, first, size),
        GAMMA: lambda: rng.standard_gamma(first, size),
        INVERSE_GAMMA: lambda: 1 / rng.standard_gamma(first, size),
        BETA: lambda: rng.beta(first, second, size),
    }[family]()  # type: ignore[no-untyped-call]


def _standard_quantiles(family: int, first: float, second: float, below: Floats) -> Any:
    from scipy import special

    return {
        NORMAL: lambda: special.ndtri(below),
        STUDENT_T: lambda: special.stdtrit(first, below),
        HALF_NORMAL: lambda: special.ndtri((1 + below) / 2),
        HALF_CAUCHY: lambda: np.tan(np.pi / 2 * below),
        LOG_NORMAL: lambda: np.exp(first * special.ndtri(below)),
        GAMMA: lambda: special.gammaincinv(first, below),
        INVERSE_GAMMA: lambda: 1 / special.gammainccinv(first, below),
        BETA: lambda: special.betaincinv(first, second, below),
    }[family]()  # type: ignore[no-untyped-call]
