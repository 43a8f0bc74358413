"""Users' own observation models, written in plain NumPy.

Engines reach the log density through a C callback, so nothing is compiled for it. The gradient comes from
central differences, with every nudged copy of the parameters stacked into one call.
"""

import contextlib
import ctypes
import inspect
import math
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError, listing, require_floats
from calibrant.dynamic.observations.base import Observation, Parameter
from calibrant.dynamic.observations.effects import Condition, Covariates
from calibrant.dynamic.observations.likelihood import Likelihood
from calibrant.dynamic.observations.series import Series, refuse_steps

Bounds = tuple[float | None, float | None]

_NUDGE = 1e-6
_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64), *[ctypes.c_void_p, ctypes.c_ssize_t] * 4)


def custom_model(
    parameters: Sequence[str] | Mapping[str, Bounds | None],
    *,
    simulate: Callable[..., Any],
    log_density: Callable[..., ArrayLike] | None = None,
    responses: str | Sequence[str] = "value",
    context: str | Sequence[str] = (),
    depends: Mapping[str, Condition | Covariates] | None = None,
    columns: Mapping[str, str] | None = None,
) -> "CustomModel":
    """An observation model from your own functions. Both take keywords, each a 1-D array with an entry per case.

    Cases are not steps in order: each entry must be treated on its own.

    Args:
        parameters: The parameters' names, or a mapping from each to its ``(low, high)``, with None for no limit.
        simulate: ``simulate(rng, **parameters, **context)`` returns an array, or a tuple with one per response.
        log_density: ``log_density(**responses, **parameters, **context)`` returns an array. Without it the
            model simulates, but cannot be fitted.
        responses: The names of the observed columns.
        context: The names of columns that are given rather than modelled.
        depends: For each parameter that depends on other columns, a ``Condition`` or ``Covariates``.
        columns: Your table's names for the responses and the context, where they differ.
    """
    ranges = parameters if isinstance(parameters, Mapping) else dict.fromkeys(_names(parameters))
    limits = {name: bounds or (None, None) for name, bounds in ranges.items()}
    observed, given = _names(responses), _names(context)
    names = [*observed, *limits, *given]
    if not limits or not observed or len(set(names)) < len(names):
        raise InputError(f"A model needs a parameter and a response, and no name twice, but has {listing(names, 12)}.")
    _require_call("simulate", simulate, ["rng"], [*limits, *given])
    if log_density is not None:
        _require_call("log_density", log_density, [], names)
    return CustomModel(
        limits=limits,
        response_names=observed,
        context_names=given,
        simulator=simulate,
        density=log_density,
        depends=depends or {},
        columns=columns or {},
    )


@dataclass(frozen=True, kw_only=True)
class CustomModel(Observation):
    """What ``custom_model`` returns. A saved fit keeps the names and limits, but not the functions."""

    limits: Mapping[str, Bounds]
    response_names: tuple[str, ...]
    context_names: tuple[str, ...]
    simulator: Callable[..., Any] | None = field(default=None, metadata={"stored": False})
    density: Callable[..., ArrayLike] | None = field(default=None, metadata={"stored": False})

    work = 100  # a guess, for a few NumPy operations and their differences

    @property
    def own_parameters(self) -> tuple[Parameter, ...]:
        return tuple(Parameter(name, _interval(name, bounds)) for name, bounds in self.limits.items())

    @property
    def responses(self) -> tuple[str, ...]:
        return self.response_names

    @property
    def context(self) -> Mapping[str, float | None]:
        return dict.fromkeys(self.context_names)

    def likelihood(self, series: Series) -> Likelihood:
        likelihood = super().likelihood(series)
        weakref.finalize(likelihood.data, id, self._callback)  # the address must outlive every use of it
        return likelihood

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with self._callback.watched():
            yield

    def _address(self) -> int:
        return -int(ctypes.cast(self._callback.pointer, ctypes.c_void_p).value or 0)

    def _checked(self, series: Series) -> Series:
        missing = np.isnan(series.responses)
        partly = missing[:, 0] & ~missing.all(axis=1)
        refuse_steps(partly, f"Only part of a row has {self.responses[0]!r} missing", "Set the whole row to NaN.")
        return series

    def _data(self, series: Series) -> Floats:
        return np.column_stack([series.responses, *(series.context[name] for name in self.context_names)])

    def _draw(self, own: Floats, context: Mapping[str, Floats], rng: np.random.Generator) -> ArrayLike:
        if self.simulator is None:
            raise _functions_not_saved()
        known = ~np.isnan(sum(context.values(), np.zeros(len(own))))
        arguments = dict(zip(self.limits, own[known].T, strict=True)) | {name: context[name][known] for name in context}
        drawn, result = self.simulator(rng, **arguments), np.full((len(own), len(self.responses)), np.nan)
        columns = drawn if isinstance(drawn, tuple) else (drawn,)
        if len(columns) != len(self.responses):
            raise InputError(f"simulate must return a tuple with an array for {listing(map(repr, self.responses))}.")
        result[known] = np.column_stack([_one_per_case("simulate", column, int(known.sum())) for column in columns])
        return result

    @cached_property
    def _callback(self) -> "_Callback":
        if self.simulator is None:
            raise _functions_not_saved()
        if self.density is None:
            raise InputError(
                "This model has a simulator but no log_density, and an exact fit needs the likelihood. Give "
                "custom_model a log_density, or train a neural estimator on the output of simulate() and test "
                "it with check_trajectories."
            )
        return _Callback(self.density, (*self.response_names, *self.context_names), self.own_parameters)

    def __reduce__(self) -> tuple[Any, ...]:
        # A callback belongs to one process.
        return object.__new__, (type(self),), vars(replace(self))


class _Callback:
    """A log density behind a C function pointer. An error stops every thread that uses it, and is then raised."""

    def __init__(self, density: Callable[..., ArrayLike], columns: Sequence[str], own: Sequence[Parameter]) -> None:
        self._density, self._n_columns = density, len(columns)
        self._names = (*columns, *(parameter.name for parameter in own))
        self._low, self._high = np.array([parameter.bounds for parameter in own]).T
        self._error: BaseException | None = None
        self._n_watchers, self._lock = 0, threading.Lock()
        self.pointer = _PROTOTYPE(self._call)

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        with self._lock:
            self._n_watchers += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_watchers -= 1
                error, self._error = self._error, self._error if self._n_watchers else None
            if error is not None:
                raise error from error.__cause__

    def _call(self, finished: Any, *buffers: int) -> None:
        try:
            if self._error is None:
                widths = (self._n_columns, len(self._low), 1, len(self._low))
                data, values, log_likelihood, gradient = map(_matrix, buffers[::2], buffers[1::2], widths)
                with np.errstate(all="ignore"):
                    self._score(np.broadcast_to(data, (len(values), self._n_columns)), values, log_likelihood, gradient)
                finished[0] = 1
        except BaseException as error:  # ctypes would print it and go on
            self._error = error

    def _score(self, data: Floats, values: Floats, log_likelihood: Floats, gradient: Floats) -> None:
        room = np.minimum(values - self._low, self._high - values)
        missing = np.isnan(data[:, 0])
        rows = np.flatnonzero((room >= 0).all(axis=1) & ~missing)
        n_nudged = len(self._low) if len(gradient) else 0
        gradient[:] = 0.0
        if len(log_likelihood):
            log_likelihood[:, 0] = np.where(missing, 0.0, -np.inf)
        if not len(rows):
            return
        nudges = _NUDGE * np.minimum(room[rows], np.abs(values[rows]) + 1e-3).T
        points = np.empty((len(self._names), 1 + 2 * n_nudged, len(rows)))
        points[:] = np.concatenate([data[rows], values[rows]], axis=1).T[:, None]
        for j in range(n_nudged):
            points[self._n_columns + j, 1 + 2 * j] += nudges[j]
            points[self._n_columns + j, 2 + 2 * j] -= nudges[j]
        returned = self._density(**dict(zip(self._names, points.reshape(len(points), -1), strict=True)))
        scores = _one_per_case("log_density", returned, points[0].size).reshape(-1, len(rows))
        if len(log_likelihood):
            log_likelihood[rows, 0] = np.where(scores[0] < np.inf, scores[0], -np.inf)
        if n_nudged:
            slopes = (scores[1::2] - scores[2::2]) / (2 * nudges)
            gradient[rows] = np.where(np.isfinite(slopes), slopes, 0.0).T


def _matrix(address: int, n_rows: int, width: int) -> Floats:
    if n_rows == 0:
        return np.empty((0, width))
    memory = (ctypes.c_double * (n_rows * width)).from_address(address)
    return np.frombuffer(memoryview(memory)).reshape(n_rows, width)


def _one_per_case(function: str, returned: ArrayLike, n_cases: int) -> Floats:
    values = require_floats(f"What {function} returns", returned)
    if values.shape != (n_cases,):
        raise InputError(
            f"{function} returned shape {values.shape} for {n_cases:,} cases. Return one number for each, not a sum."
        )
    return values


def _names(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _interval(name: str, bounds: Any) -> tuple[float, float]:
    with contextlib.suppress(TypeError, ValueError):
        low, high = bounds
        low, high = -math.inf if low is None else float(low), math.inf if high is None else float(high)
        if low < high:
            return low, high
    raise InputError(f"The limits of {name!r} must be (low, high), with None for no limit, not {bounds!r}.")


def _require_call(role: str, function: Any, leading: list[str], keywords: list[str]) -> None:
    try:
        inspect.signature(function).bind(*leading, **dict.fromkeys(keywords))
    except TypeError as error:
        raise InputError(f"{role} must be a function of ({', '.join(leading + keywords)}): {error}.") from None


def _functions_not_saved() -> InputError:
    return InputError(
        "This needs your own model's functions, which a saved file never holds. The draws, checks and paths are "
        "all here. To put the functions back, use dataclasses.replace(fit, observation=model)."
    )
