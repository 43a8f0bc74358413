"""What the adapters share: the settings of a fit, and the form of its parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.core.arrays import Array
from calibrant.core.errors import require_count, require_share


@dataclass(frozen=True)
class Settings:
    """How each simulated data set is fitted."""

    n_chains: int
    n_draws: int
    n_warmup: int
    target_accept: float

    def __post_init__(self) -> None:
        require_count("n_chains", self.n_chains, most=1000)
        require_count("n_draws", self.n_draws, most=10**7)
        require_count("n_warmup", self.n_warmup, most=10**7)
        require_share("target_accept", self.target_accept)


def draw_seed(rng: np.random.Generator) -> int:
    """A seed that every tool accepts."""
    return int(rng.integers(1, 2**31))


def rankable(values: Mapping[str, Any]) -> dict[str, Array]:
    """NumPy arrays, in which a correlation matrix has exactly 1 on its diagonal.

    A simulator and a sampler round that diagonal differently, and ranks would report this as a bias.
    """
    arrays = {name: np.array(value) for name, value in values.items()}
    for array in arrays.values():
        if array.ndim >= 2 and array.shape[-1] == array.shape[-2] and array.dtype.kind == "f":
            diagonal = np.einsum("...ii->...i", array)
            if np.all(np.abs(diagonal - 1) < 64 * np.finfo(array.dtype).eps):
                diagonal[...] = 1
    return arrays
