"""Random numbers without global state (Scientific Python SPEC 7)."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from calibrant.core.errors import InputError

RngLike: TypeAlias = (
    int | np.integer | Sequence[int] | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator | None
)


def as_generator(rng: RngLike) -> np.random.Generator:
    """The generator that ``rng`` stands for."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise InputError(
            f"rng must be None, a whole number of at least 0 or a numpy.random.Generator, not {rng!r}."
        ) from None


def as_seed(rng: RngLike) -> int:
    """A whole number that repeats the run when passed as ``rng``, for results to record."""
    generator = as_generator(rng)
    # 53 bits survive JSON readers that hold every number as a double.
    return int(rng) if isinstance(rng, int | np.integer) else int(generator.integers(2**53))


def stream(seed: int, *key: int) -> np.random.Generator:
    """An independent generator that depends on nothing but the seed and the key."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
