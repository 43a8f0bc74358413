"""Which objects reach the catalogue.

A selection S divides the likelihood of each object by the detected share of the population, S . fractions. One
that acts on the true value also multiplies each object's likelihoods by S. One that acts on the measured value
does not, because the measurement already settles whether the object is kept. Neither is a safe default.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Floats
from calibrant.population.bins import Bins


class Detection(NamedTuple):
    """A selection on given bins.

    Attributes:
        on_truth: The known factor of each bin or cell that acts on the true value.
        on_measurement: The known factor that acts on the measured value.
        beta: The Beta parameters, ``(2, bin)``, of a further factor that is inferred, or None.
        beta_on_truth: Whether that factor acts on the true value.
    """

    on_truth: Floats
    on_measurement: Floats
    beta: Floats | None = None
    beta_on_truth: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Selection:
    """The chance that an object in each bin is detected."""

    on_truth: Floats | None = None
    on_measurement: Floats | None = None

    def on(self, bins: Bins) -> "Selection":
        """This selection with its functions evaluated on the bins, as a fit keeps and saves it."""
        return self

    def resolve(self, bins: Bins, cells: bool = False) -> Detection:
        """The factors of each bin, or each cell."""
        on_truth, on_measurement = (
            np.repeat(np.ones(bins.n_bins) * (1.0 if part is None else part), bins.n_cells if cells else 1)
            for part in (self.on_truth, self.on_measurement)
        )
        return Detection(on_truth, on_measurement)
