"""Several catalogues of one population, end to end."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Floats, Ints
from calibrant.population.bins import Bins
from calibrant.population.measurements.base import Measurements


@dataclass(frozen=True, eq=False, repr=False)
class JoinedMeasurements(Measurements):
    """The rows of each part in turn.

    Attributes:
        parts: Measurements of any kind but counts.
        starts: The first row of each part, and the number of rows.
    """

    parts: tuple[Measurements, ...]
    starts: Ints

    @property
    def resolves_cells(self) -> bool:
        return all(part.resolves_cells for part in self.parts)

    def rows(self, bins: Bins, start: int, stop: int, cells: bool) -> tuple[Floats, Floats]:
        pieces = [
            part.rows(bins, max(start - first, 0), min(stop, last) - first, cells)
            for part, first, last in zip(self.parts, self.starts[:-1].tolist(), self.starts[1:].tolist(), strict=True)
            if max(start, first) < min(stop, last)
        ]
        values, log_scale = map(np.concatenate, zip(*pieces, strict=True))
        return values, log_scale
