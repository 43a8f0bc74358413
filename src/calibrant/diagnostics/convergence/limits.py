"""The limits that a run is held to."""

import numbers
from dataclasses import dataclass, fields

from calibrant.core.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a run must meet to pass.

    Attributes:
        rhat: The largest R-hat that goes unreported.
        ess_per_chain: The smallest bulk and tail ESS, for each chain in the run.
        ebfmi: The smallest E-BFMI of any chain.
        saturated_share: The largest share of iterations that may stop at the maximum tree depth.
    """

    rhat: float = 1.01
    ess_per_chain: float = 100.0
    ebfmi: float = 0.3
    saturated_share: float = 0.05

    def __post_init__(self) -> None:
        for limit in fields(self):
            value, least = getattr(self, limit.name), int(limit.name == "rhat")
            if not isinstance(value, numbers.Real) or not least <= float(value) < float("inf"):
                raise InputError(f"The limit {limit.name} must be a finite number of at least {least}, not {value!r}.")
