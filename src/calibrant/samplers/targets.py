"""A target is a log density that kernels can call.

It is a ``NamedTuple`` with a compiled ``log_density`` method. The tuple may hold scratch arrays, so two threads
never share one. A plain Python function becomes a target through a C callback, and so runs the same samplers.
"""

import contextlib
import ctypes
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Array, Floats
from calibrant.core.copying import copy
from calibrant.core.errors import InputError
from calibrant.core.jit import kernel

LogDensity: TypeAlias = Callable[[Floats], tuple[float, ArrayLike]]
# Turns (draw, dimension) positions into named (draw, ...) arrays.
Unpack: TypeAlias = Callable[[Floats], Mapping[str, Array]]

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_double)
_START_ATTEMPTS = 40


class Target(Protocol):
    """A log density on all of real space, up to a constant."""

    def log_density(self, position: Floats, gradient: Floats) -> float:
        """The log density at ``position``, with its derivatives written into ``gradient``."""
        ...


def evaluate(target: Target, positions: Floats) -> tuple[Floats, Floats]:
    """The log density and the gradient at each row. Where either is not finite, the log density is -inf."""
    positions = np.require(positions, np.float64, ["C", "W"])
    values, gradients = np.empty(len(positions)), np.zeros_like(positions)
    _evaluate(target, positions, values, gradients)
    values[~(np.isfinite(values) & np.isfinite(gradients).all(axis=1))] = -np.inf
    return values, gradients


def scattered_start(target: Target, centre: Floats, rng: np.random.Generator, spread: float = 1.0) -> Floats:
    """A point within ``spread`` of the centre in each coordinate, so that chains can disagree; nearer if need be."""
    for attempt in range(_START_ATTEMPTS):
        position: Floats = centre + rng.uniform(-spread, spread, len(centre)) / 2**attempt
        if np.isfinite(evaluate(target, position[None])[0][0]):
            return position
    raise InputError("The log density or its gradient is not finite at the initial position. Start where both are.")


@kernel(allocates=False)
def _evaluate(target: Target, positions: Floats, values: Floats, gradients: Floats) -> None:
    for row in range(len(positions)):
        values[row] = target.log_density(positions[row], gradients[row])


class _CallbackTarget(NamedTuple):
    callback: Any  # finds the position in the mailbox, leaves the gradient there, and returns the value
    mailbox: Floats

    @kernel(allocates=False)
    def log_density(self, position: Floats, gradient: Floats) -> float:
        copy(position, self.mailbox)
        value: float = self.callback()
        copy(self.mailbox, gradient)
        return value


@contextlib.contextmanager
def python_targets(log_density: LogDensity, n_dims: int) -> Iterator[Callable[[], Target]]:
    """Make targets from ``log_density(position) -> (value, gradient)``, for use inside the block.

    An exception cannot cross compiled code. After the first one the density is NaN everywhere, which ends any
    sampler quickly, and leaving the block raises it.
    """
    raised: list[BaseException] = []

    def make_target() -> Target:
        mailbox = np.zeros(n_dims)

        def callback() -> float:
            try:
                if not raised:
                    value, mailbox[:] = _value_and_gradient(log_density(mailbox.copy()), n_dims)
                    return value
            except BaseException as error:
                raised.append(error)
            return math.nan

        return _CallbackTarget(_CALLBACK(callback), mailbox)

    try:
        yield make_target
    finally:
        if raised:
            raise raised[0] from None


def _value_and_gradient(returned: Any, n_dims: int) -> tuple[float, Floats]:
    try:
        value, gradient = returned
        return float(np.asarray(value).item()), np.asarray(gradient, np.float64).reshape(n_dims)
    except (TypeError, ValueError):
        raise InputError(
            f"log_density must return (value, gradient): a number, and an array of length {n_dims} like the "
            f"position. It returned {returned!r:.200}."
        ) from None
