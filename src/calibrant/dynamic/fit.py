"""The posterior of one series."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from calibrant.dynamic.observations.base import Observation
from calibrant.dynamic.observations.series import Series
from calibrant.fit import Fit

if TYPE_CHECKING:
    from calibrant.dynamic.prior import JointPrior


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DynamicFit(Fit):
    """Joint draws of every path, hyperparameter and shared parameter of one series.

    Attributes:
        prior: The prior that was fitted.
        observation: The observation model.
        series: The data, as ``observation.read`` gave them.
    """

    prior: "JointPrior"
    observation: Observation
    series: Series
