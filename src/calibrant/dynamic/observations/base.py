"""What every observation model offers to engines and to results.

An engine needs four things::

    series = model.read(data, times)            # checked columns, a row per step
    likelihood = model.likelihood(series)       # for kernels: likelihood.score(step, values, out, gradient)
    model.information(values, series)           # Fisher information, (step, parameter, parameter)
    model.parameters, model.defaults            # the columns of ``values``, and those that a prior may leave out

It runs its kernels inside ``with model.running():``, which raises any error from a user's own function.
Covariates are dealt with here: their coefficients simply appear among ``parameters``.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats, Ints
from calibrant.core.errors import InputError, listing, suggestion
from calibrant.dynamic.observations.effects import Condition, Covariates
from calibrant.dynamic.observations.likelihood import (
    ALL_STEPS,
    EXPONENTIAL,
    IDENTITY,
    LOGISTIC,
    Likelihood,
    Scorer,
    address_of,
)
from calibrant.dynamic.observations.series import Series, Table, refuse_steps

REAL, POSITIVE, UNIT = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0)
_LINKS = {POSITIVE: EXPONENTIAL, UNIT: LOGISTIC}
_N_REPLICATES, _BLOCK = 16, 4096
_SCORED_AT_ONCE = 16_384  # steps, whose temporaries stay in the processor's cache


class Parameter(NamedTuple):
    """One of a model's own parameters. With a default, a prior may leave it out."""

    name: str
    bounds: tuple[float, float] = REAL
    default: float | None = None


@dataclass(frozen=True, kw_only=True)
class Observation:
    """The law of one step's observation, given the parameters at that step.

    Attributes:
        depends: For each parameter that depends on other columns, a ``Condition`` or ``Covariates``.
        columns: Your table's names for the model's columns, such as ``{"count": "accidents"}``.
    """

    depends: Mapping[str, Condition | Covariates] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)

    work: ClassVar[float] = 12  # of scoring one step, in the units of a default run's budget
    _own: ClassVar[tuple[Parameter, ...]]
    _responses: ClassVar[tuple[str, ...]] = ("value",)
    _context: ClassVar[Mapping[str, float | None]] = {}  # columns that are given, with their defaults

    def __post_init__(self) -> None:
        for argument, given, known in (
            ("depends", self.depends, [own.name for own in self.own_parameters]),
            ("columns", self.columns, [*self.responses, *self.context]),
        ):
            for name in given:
                if name not in known:
                    raise InputError(f"{self.name}: {argument} names {name!r}. {suggestion(name, known)}")
        for name, effect in self.depends.items():
            if not isinstance(effect, Condition | Covariates):
                raise InputError(f"depends[{name!r}] must be a Condition or Covariates, not {effect!r}.")
        if len(set(self.parameters)) < len(self.parameters):
            raise InputError(f"Two parameters share a name among {listing(self.parameters, 12)}. Rename a column.")

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def own_parameters(self) -> tuple[Parameter, ...]:
        """The parameters of the law itself, before any is replaced by coefficients."""
        return self._own

    @property
    def responses(self) -> tuple[str, ...]:
        """The columns that are observed."""
        return self._responses

    @property
    def context(self) -> Mapping[str, float | None]:
        """The columns that are given rather than modelled, each with its default, if it has one."""
        return self._context

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names that a prior gives, in the order of the last axis of ``values``."""
        return tuple(parameter.name for parameter in self._inputs())

    @property
    def defaults(self) -> dict[str, float]:
        """The fixed values of parameters that a prior leaves out."""
        return {name: default for name, _, default in self._inputs() if default is not None}

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """The range that each parameter's prior must stay within."""
        return {name: bounds for name, bounds, _ in self._inputs()}

    def read(self, data: Any, times: ArrayLike | str | None = None) -> Series:
        """Check one series: an array with a row per step, a mapping of columns, or a DataFrame.

        Args:
            data: The observations, with NaN where one is missing.
            times: Each step's time, or the name of its column. The default is 0, 1, 2, ...
        """
        if isinstance(data, Series):
            if times is not None or (data.responses.shape[1], set(data.context)) != (len(self.responses), self._given):
                raise InputError("A Series keeps its own times and its own model's columns. Pass the data instead.")
            return self._checked(data)
        table = Table(data, self.responses, self.columns)
        responses = np.stack([table.numbers(name) for name in self.responses], axis=-1)
        return self._checked(self._series(table, responses, times))

    def blank(self, n_steps: int, context: Any = None, times: ArrayLike | str | None = None) -> Series:
        """A series with nothing observed, to simulate into. ``context`` holds any columns that are given."""
        table = Table({} if context is None else context, self.responses, self.columns, n_steps)
        series = self._series(table, np.full((n_steps, len(self.responses)), np.nan), times)
        for name, column in series.context.items():
            refuse_steps(np.isnan(column), f"{name!r} is missing", "A simulation needs it at every step.")
        return self._checked(series)

    def likelihood(self, series: Series) -> Likelihood:
        """The series' likelihood, for kernels. It holds an address, so it is valid in this process only."""
        data = np.array(self._data(series), dtype=np.float64, order="C")
        return Likelihood(self._address(), data, *self._design(series))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Run kernels in this block. They cannot carry an error from Python, so it is raised here."""
        yield

    def score(self, values: ArrayLike, series: Series, gradient: bool = False) -> tuple[Floats, Floats]:
        """Each step's log-likelihood at ``(step, parameter)`` values, and the gradient if it is asked for."""
        points = np.broadcast_to(values, (len(series), len(self.parameters)))
        log_likelihood, slopes = np.empty(len(series)), np.empty((len(series) * gradient, points.shape[1]))
        with self.running():
            for first in range(0, len(series), _SCORED_AT_ONCE):
                steps = slice(first, first + _SCORED_AT_ONCE)
                block = np.array(points[steps], np.float64, order="C")
                self.likelihood(series.at(steps)).score(ALL_STEPS, block, log_likelihood[steps], slopes[steps])
        return log_likelihood, slopes

    def information(self, values: Floats, series: Series) -> Floats:
        """The expected Fisher information ``(step, parameter, parameter)``; 0 where a step is missing."""
        own = self.own_values(values, series)
        with np.errstate(all="ignore"):
            matrices = self._information(own, series)
            design, owners, links = self._design(series)
            if len(design):
                slopes = np.select([links == EXPONENTIAL, links == LOGISTIC], [own, own * (1 - own)], 1.0)
                factors = design * slopes[:, owners]
                matrices = matrices[:, owners][:, :, owners] * factors[:, :, None] * factors[:, None, :]
        return np.where(series.observed[:, None, None] & np.isfinite(matrices), matrices, 0.0)

    def simulate(self, values: Floats, series: Series, rng: np.random.Generator) -> Floats:
        """Exact draws ``(..., step, response)`` at ``(..., step, parameter)`` values, for every step."""
        own = self.own_values(values, series)
        for index, (name, (low, high), _) in enumerate(self.own_parameters):
            outside = ~((own[..., index] >= low) & (own[..., index] <= high) & np.isfinite(own[..., index]))
            if outside.any():
                raise InputError(
                    f"{self.name} needs a finite {name} from {low:g} to {high:g}, but it reached "
                    f"{own[..., index][outside][0]:g}. Give it bounds, or a narrower prior."
                )
        context = {name: np.broadcast_to(series.context[name], own.shape[:-1]).ravel() for name in self.context}
        drawn = self._draw(np.array(own.reshape(-1, own.shape[-1]), order="C"), context, rng)
        return np.asarray(drawn, dtype=np.float64).reshape(*own.shape[:-1], len(self.responses))

    def replicate(self, values: Floats, series: Series, rng: np.random.Generator) -> Series:
        """A series like this one, with fresh observations wherever it has any."""
        drawn = self.simulate(values, series, rng)
        return replace(series, responses=np.where(series.observed[:, None], drawn, np.nan))

    def own_values(self, values: Floats, series: Series) -> Floats:
        """Turn ``(..., step, parameter)`` values into the model's own parameters."""
        design, owners, links = self._design(series)
        if not len(design):
            return values
        sums = (values * design) @ (owners[:, None] == np.arange(len(links)))
        with np.errstate(over="ignore"):
            linked = [np.exp(sums), 1 / (1 + np.exp(-sums))]
        return np.asarray(np.select([links == EXPONENTIAL, links == LOGISTIC], linked, sums))

    # What a model supplies. ``own`` is (n, own parameter).

    def _scorer(self) -> Scorer:
        raise NotImplementedError

    def _draw(self, own: Floats, context: Mapping[str, Floats], rng: np.random.Generator) -> ArrayLike:
        raise NotImplementedError

    def _data(self, series: Series) -> Floats:
        """The scorer's matrix."""
        return series.responses

    def _checked(self, series: Series) -> Series:
        """Refuse observations that the model cannot have produced."""
        return series

    def _information(self, own: Floats, series: Series) -> Floats:
        """Without a closed form: the mean outer product of the gradient over simulated observations."""
        plain, rng = replace(self, depends={}) if self.depends else self, np.random.default_rng(0)
        low, high = np.array([parameter.bounds for parameter in self.own_parameters]).T
        own = np.clip(np.nan_to_num(own), low, high)
        matrices = np.empty((len(own), len(low), len(low)))
        for first in range(0, len(own), _BLOCK):
            steps = np.arange(first, min(first + _BLOCK, len(own))).repeat(_N_REPLICATES)
            replicates = plain.replicate(own[steps], series.at(steps), rng)
            slopes = plain.score(own[steps], replicates, gradient=True)[1].reshape(-1, _N_REPLICATES, len(low))
            matrices[first : first + _BLOCK] = slopes.swapaxes(1, 2) @ slopes / _N_REPLICATES
        return matrices

    def _address(self) -> int:
        return address_of(self._scorer())

    @property
    def _given(self) -> set[str]:
        """The keys of a series' context."""
        return {*self.context, *(column for effect in self.depends.values() for column in effect.columns)}

    def _inputs(self) -> Iterator[Parameter]:
        for own in self.own_parameters:
            effect = self.depends.get(own.name)
            if effect is None:
                yield own
            else:
                bounds = own.bounds if isinstance(effect, Condition) else REAL
                yield from (Parameter(f"{own.name}_{suffix}", bounds) for suffix in effect.suffixes)

    def _series(self, table: Table, responses: Floats, times: ArrayLike | str | None) -> Series:
        context = {name: table.numbers(name, default) for name, default in self.context.items()}
        for effect in self.depends.values():
            if isinstance(effect, Condition):
                context[effect.column] = table.levels(effect.column, effect.levels)
            else:
                context |= {column: table.numbers(column) for column in effect.columns}
        series = Series(responses, context, *table.times(times))
        for name, column in context.items():
            refuse_steps(
                np.isnan(column) & series.observed,
                f"{name!r} is missing beside an observation",
                "Fill it in, or set the observation to NaN.",
            )
        return series

    def _design(self, series: Series) -> tuple[Floats, Ints, Ints]:
        blocks, links = [], []
        for own in self.own_parameters if self.depends else ():
            effect, ones = self.depends.get(own.name), np.ones(len(series))
            if isinstance(effect, Condition):
                blocks.append(np.eye(len(effect.levels))[np.nan_to_num(series.context[effect.column]).astype(int)].T)
            elif effect is not None:
                blocks.append(np.array([ones] * effect.intercept + [series.context[name] for name in effect.columns]))
            else:
                blocks.append(ones[None])
            links.append(_LINKS.get(own.bounds, IDENTITY) if isinstance(effect, Covariates) else IDENTITY)
        design = np.nan_to_num(np.concatenate(blocks).T) if blocks else np.empty((0, 0))
        owners = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks] or 0)
        return np.array(design, order="C"), owners, np.array(links, dtype=np.int64)


def diagonal(*entries: ArrayLike) -> Floats:
    """Diagonal matrices ``(n, k, k)`` from ``k`` arrays of entries."""
    columns = np.stack(np.broadcast_arrays(*entries), axis=-1)
    return np.where(np.eye(len(entries), dtype=bool), columns[:, :, None], 0.0)
