"""Priors that are Gaussian in the log fractions: a given covariance, a random walk, or a Gaussian process."""

import itertools
import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.distributions import Distribution, HalfNormal, LogNormal
from calibrant.core.errors import InputError, require_choice, require_count, require_floats
from calibrant.population.bins import Bins
from calibrant.population.priors.base import Prior, per_bin
from calibrant.population.priors.logistic_form import LogisticForm, Spectrum, spectral_damping

TREND_SD = 3.0
SMOOTHNESS = {"squared-exponential": math.inf, "matern52": 2.5, "matern32": 1.5}
MAX_BASIS = 2000


@dataclass(frozen=True, eq=False, repr=False)
class LogisticNormal(Prior):
    """Fractions proportional to the exponential of a Gaussian vector.

    Attributes:
        mean: One number for each bin. The default expects a flat density.
        covariance: A matrix, or the variance of independent bins as one number or one for each.
    """

    mean: ArrayLike | None = None
    covariance: ArrayLike = 1.0

    def __post_init__(self) -> None:
        for name in ("covariance",) if self.mean is None else ("covariance", "mean"):
            values = require_floats(name, getattr(self, name)).copy()
            if not np.isfinite(values).all():
                raise InputError(f"LogisticNormal: {name} must be finite.")
            object.__setattr__(self, name, values)

    def on(self, bins: Bins) -> LogisticForm:
        covariance = np.asarray(self.covariance, dtype=np.float64)
        if covariance.shape != (bins.n_bins, bins.n_bins):
            covariance = np.diag(per_bin("covariance", covariance, bins))
        variances, directions = np.linalg.eigh(covariance)
        if not np.allclose(covariance, covariance.T) or variances[0] < -1e-8 * variances[-1] or variances[-1] <= 0:
            raise InputError("LogisticNormal: covariance must be symmetric and positive semi-definite, and not zero.")
        kept = variances > 1e-14 * variances[-1]
        mean = _flat_density(bins) if self.mean is None else per_bin("mean", self.mean, bins)
        return LogisticForm.without_hyperparameters(mean, directions[:, kept] * np.sqrt(variances[kept]))


@dataclass(frozen=True, eq=False, repr=False)
class LogisticRandomWalk(Prior):
    """A smooth population: differences of the log density between neighbouring bins are small.

    On a grid, the squared differences along every axis are penalised together. With ``order=2`` a linear trend has
    no differences, so its root mean square gets the prior ``Normal(0, 3)``.

    Attributes:
        order: 1 penalises slopes and 2 penalises curvature.
        scale: The standard deviation of a difference: a number, or a prior to infer it.
    """

    order: int = 2
    scale: float | Distribution = HalfNormal(1.0)  # noqa: RUF009 (distributions are frozen)

    def __post_init__(self) -> None:
        if isinstance(self.order, bool) or self.order not in (1, 2):
            raise InputError(f"LogisticRandomWalk: order must be 1 or 2, not {self.order!r}.")
        _require_scale(self, "scale")

    def on(self, bins: Bins) -> LogisticForm:
        _require_neighbours(self, bins)
        modes = [_walk_modes(size, int(self.order)) for size in bins.shape]
        penalties = reduce(np.add.outer, [penalty for penalty, _ in modes]).ravel()
        shapes = reduce(lambda first, second: np.asarray(np.kron(first, second)), [shape for _, shape in modes])
        trends = TREND_SD * math.sqrt(bins.n_bins) * shapes[:, penalties == 0][:, 1:]  # a constant has no effect
        basis = shapes[:, penalties > 0] / np.sqrt(penalties[penalties > 0])
        if not isinstance(self.scale, Distribution):
            return LogisticForm.without_hyperparameters(_flat_density(bins), np.hstack([trends, self.scale * basis]))
        size = basis.shape[1]
        spectrum = Spectrum(self.scale.packed[None], np.ones(size), np.empty((0, size)), math.inf)
        return LogisticForm(_flat_density(bins), trends, basis, spectrum, (("scale", self.scale, ()),))


@dataclass(frozen=True, eq=False, repr=False)
class LogisticGaussianProcess(Prior):
    """A smooth population whose log density is a Gaussian process, in a reduced basis of sines.

    Attributes:
        amplitude: The standard deviation of the log density: a number, or a prior to infer it.
        length: The correlation length as a share of an axis's range, in logarithms on a logarithmic axis.
            A prior infers one length for each axis.
        kernel: ``"squared-exponential"``, ``"matern52"`` or ``"matern32"``.
        n_basis: The number of sines. The default, 40 in one dimension and 200 in more, resolves lengths down to
            about 0.05 in one dimension and 0.1 in two.
    """

    amplitude: float | Distribution = HalfNormal(2.0)  # noqa: RUF009
    length: float | Distribution = LogNormal(-1.4, 0.5)  # noqa: RUF009
    kernel: str = "squared-exponential"
    n_basis: int | None = None

    def __post_init__(self) -> None:
        _require_scale(self, "amplitude")
        _require_scale(self, "length")
        require_choice("kernel", self.kernel, list(SMOOTHNESS))
        if self.n_basis is not None:
            require_count("n_basis", self.n_basis, most=MAX_BASIS)

    def on(self, bins: Bins) -> LogisticForm:
        _require_neighbours(self, bins)
        smoothness, n_dims = SMOOTHNESS[self.kernel], bins.n_dims
        basis, frequencies = _sines(bins, self.n_basis or (40 if n_dims == 1 else 200))
        base = np.full(basis.shape[1], math.sqrt(_spectral_peak(smoothness, n_dims)))
        squared = np.ascontiguousarray(frequencies.T**2)
        inferred: list[tuple[str, Distribution, tuple[int, ...]]] = []
        if isinstance(self.amplitude, Distribution):
            inferred.append(("amplitude", self.amplitude, ()))
        else:
            base *= self.amplitude
        if isinstance(self.length, Distribution):
            inferred.append(("length", self.length, () if n_dims == 1 else (n_dims,)))
        else:
            phases, squared = squared.sum(axis=0) * self.length**2, squared[:0]
            base *= self.length ** (n_dims / 2) * np.array([spectral_damping(x, smoothness, n_dims)[0] for x in phases])
        if not inferred:
            return LogisticForm.without_hyperparameters(_flat_density(bins), basis * base)
        priors = np.array([prior.packed for _, prior, shape in inferred for _ in range(math.prod(shape))])
        spectrum = Spectrum(priors, base, squared, smoothness)
        return LogisticForm(_flat_density(bins), basis[:, :0], basis, spectrum, tuple(inferred))


def _drawn_edges(bins: Bins) -> list[Floats]:
    return [np.log(edges) if is_log else edges for edges, is_log in zip(bins.axes, bins.is_log, strict=True)]


def _flat_density(bins: Bins) -> Floats:
    """The log fractions of a density that is flat on the axes as they are drawn."""
    log_widths = [np.log(np.diff(edges)) for edges in _drawn_edges(bins)] or [np.zeros(bins.n_bins)]
    log_volumes = reduce(np.add.outer, log_widths).ravel()
    return np.asarray(log_volumes - log_volumes.mean())


def _walk_modes(size: int, order: int) -> tuple[Floats, Floats]:
    """The eigenvalues and eigenvectors of the sum of squared differences, from the constant and the trend on."""
    free = np.linalg.qr(np.vander(np.linspace(-1, 1, size), min(order, size), increasing=True))[0]
    _, strengths, penalised = np.linalg.svd(np.diff(np.eye(size), order, axis=0), full_matrices=False)
    return np.append(np.zeros(free.shape[1]), strengths**2), np.hstack([free, penalised.T])


def _sines(bins: Bins, n_basis: int) -> tuple[Floats, Floats]:
    """The slowest sines of a box twice as wide as the bins, at the bins' centres, and their frequencies."""
    along = [((edges[1:] + edges[:-1]) / 2 - edges[0]) / (edges[-1] - edges[0]) + 0.5 for edges in _drawn_edges(bins)]
    centres = np.array(list(itertools.product(*along)))
    reach = n_basis if bins.n_dims == 1 else math.ceil(1.6 * n_basis ** (1 / bins.n_dims))
    orders = np.indices((reach,) * bins.n_dims).reshape(bins.n_dims, -1).T + 1
    frequencies = np.pi / 2 * orders[np.argsort((orders**2).sum(axis=1), kind="stable")[:n_basis]]
    return np.sin(centres[:, None] * frequencies).prod(axis=2), np.asarray(frequencies)


def _spectral_peak(smoothness: float, n_dims: int) -> float:
    """The spectral density at frequency 0, for an amplitude and a length of 1."""
    if math.isinf(smoothness):
        return float((2 * math.pi) ** (n_dims / 2))
    ratio = math.gamma(smoothness + n_dims / 2) / math.gamma(smoothness)
    return float((2 * math.pi / smoothness) ** (n_dims / 2) * ratio)


def _require_scale(prior: Prior, name: str) -> None:
    value = getattr(prior, name)
    if isinstance(value, Distribution):
        if value.support[0] < 0:
            raise InputError(f"The {name} cannot be negative, but {value} can. Use HalfNormal, LogNormal or Gamma.")
        return
    if np.ndim(value) or hasattr(value, "pdf"):
        raise InputError(f"The {name} must be one number, or a calibrant distribution such as HalfNormal(1).")
    prior._store_positive(name)


def _require_neighbours(prior: Prior, bins: Bins) -> None:
    if not bins.axes:
        raise InputError(
            f"{type(prior).__name__} smooths over neighbouring bins, and categories have no neighbours. "
            "Use Dirichlet, DirichletTree or LogisticNormal."
        )
