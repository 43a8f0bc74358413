"""The result of ``infer``."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from calibrant.fit import Fit
from calibrant.population.bins import Bins
from calibrant.population.engines.base import Settings
from calibrant.population.model import Model


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PopulationFit(Fit):
    """The posterior of a binned population. ``draws["fractions"]`` is ``(chain, draw, bin)``.

    Attributes:
        model: The data, prior and selection, and whether the bins have slopes.
        settings: The engine and the lengths that were asked for.
        within_reason: Why the bins are flat or have slopes.
        details: What the engine chose or measured.
    """

    model: Model
    settings: Settings
    within_reason: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def bins(self) -> Bins:
        """The bins."""
        return self.model.bins

    @property
    def within(self) -> str:
        """``"slopes"`` or ``"flat"``."""
        return "slopes" if self.model.slopes else "flat"
