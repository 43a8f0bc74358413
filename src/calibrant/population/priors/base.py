"""What every prior shares."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError, require_floats
from calibrant.core.rng import RngLike, as_generator
from calibrant.population.bins import Bins

if TYPE_CHECKING:
    from calibrant.population.priors.logistic_form import LogisticForm
    from calibrant.population.priors.rates import RateForm
    from calibrant.population.priors.trees import TreeForm

Form: TypeAlias = "TreeForm | RateForm | LogisticForm"


@dataclass(frozen=True, eq=False, repr=False)
class Prior:
    """A prior on the fractions or rates of a population, for any bins that suit it."""

    def on(self, bins: Bins) -> Form:
        """This prior worked out for the given bins."""
        raise NotImplementedError

    def sample(self, bins: Bins, rng: RngLike = None) -> dict[str, Floats]:
        """One population from the prior: its ``"fractions"``, with its rates or hyperparameters if it has any."""
        return self.on(bins).sample(as_generator(rng))

    def __repr__(self) -> str:
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        with np.printoptions(threshold=6, edgeitems=2, precision=4):
            shown = ", ".join(f"{name}={_short(value)}" for name, value in values if value is not None)
        return f"{type(self).__name__}({shown})"

    def _store_positive(self, *names: str) -> None:
        """Check that these fields hold positive numbers, and keep a copy of each."""
        for name in names:
            values = require_floats(name, getattr(self, name))
            if values.size == 0 or not np.all(np.isfinite(values) & (values > 0)):
                raise InputError(f"{type(self).__name__}: {name} must be positive and finite, not {_short(values)}.")
            object.__setattr__(self, name, values.copy() if values.ndim else float(values))


def per_bin(name: str, values: ArrayLike, bins: Bins, fewer: int = 0) -> Floats:
    """One value for each bin, or for all but the last ``fewer``, from a number or a list."""
    array, size = np.asarray(values, dtype=np.float64), bins.n_bins - fewer
    if array.ndim == 0:
        return np.full(size, float(array))
    if array.shape != (size,) and (fewer or array.shape != bins.shape):
        raise InputError(f"The prior's {name} has shape {array.shape}. Give one number, or {size} for these bins.")
    return array.ravel()


def log_gamma_draws(shapes: Floats, rng: np.random.Generator) -> Floats:
    """Logarithms of Gamma variates. The variates themselves underflow when a shape is small."""
    return np.asarray(np.log(rng.standard_gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / shapes)


def softmax(log_masses: Floats) -> Floats:
    """Shares along the last axis, from the logarithms of unnormalised masses."""
    masses = np.exp(log_masses - log_masses.max(axis=-1, keepdims=True))
    return np.asarray(masses / masses.sum(axis=-1, keepdims=True))


def _short(value: object) -> str:
    text = " ".join(str(value).split()) if isinstance(value, np.ndarray) else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
