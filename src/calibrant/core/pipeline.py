"""A pipeline is two functions. Calibration knows nothing else about a model."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Simulate: TypeAlias = Callable[[np.random.Generator], tuple[Mapping[str, Any], Any]]
FitData: TypeAlias = Callable[[Any, np.random.Generator], Any]
LogLikelihood: TypeAlias = Callable[[Mapping[str, Any], Any], float]


class Pipeline(NamedTuple):
    """An analysis, ready for ``sbc(*pipeline)``.

    Attributes:
        simulate: ``simulate(rng) -> (truth, data)``, where ``truth`` maps names to arrays.
        fit: ``fit(data, rng) -> draws``, with the truth's names.
        log_likelihood: ``log_likelihood(params, data) -> float`` for one parameter set.
    """

    simulate: Simulate
    fit: FitData
    log_likelihood: LogLikelihood | None = None
