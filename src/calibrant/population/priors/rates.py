"""Independent Gamma priors on the rate of each bin, for when the number of objects matters too."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.population.bins import Bins
from calibrant.population.priors.base import Prior, log_gamma_draws, per_bin, softmax


@dataclass(frozen=True, eq=False)
class RateForm:
    """The Gamma shape and rate of each bin."""

    shapes: Floats
    rates: Floats

    def sample(self, rng: np.random.Generator) -> dict[str, Floats]:
        """One draw of the rates, with the fractions that they imply."""
        log_rates = log_gamma_draws(self.shapes, rng) - np.log(self.rates)
        return {"fractions": softmax(log_rates), "rates": np.exp(log_rates)}

    def log_density(self, rates: Floats) -> Floats:
        """The normalised density of ``(..., bin)`` rates."""
        from scipy.special import gammaln, xlogy

        terms = xlogy(self.shapes - 1, rates) - self.rates * rates + self.shapes * np.log(self.rates)
        return np.asarray((terms - gammaln(self.shapes)).sum(axis=-1))


@dataclass(frozen=True, eq=False, repr=False)
class GammaRates(Prior):
    """A Gamma prior, with mean ``shape / rate``, on the expected number of objects in each bin before selection.

    Attributes:
        shape: One number for all bins, or one for each.
        rate: Likewise. It has no default, because it sets the scale.
    """

    shape: ArrayLike
    rate: ArrayLike

    def __post_init__(self) -> None:
        self._store_positive("shape", "rate")

    def on(self, bins: Bins) -> RateForm:
        return RateForm(per_bin("shape", self.shape, bins), per_bin("rate", self.rate, bins))
