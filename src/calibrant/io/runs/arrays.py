"""Draws that come as bare arrays, whose axes have no names."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from calibrant.core.arrays import Array
from calibrant.core.draws import Draws
from calibrant.core.errors import InputError
from calibrant.io.numbers import require_numbers
from calibrant.io.runs.run import Run, join_runs
from calibrant.io.runs.sampler_stats import sampler_columns, standard_stats
from calibrant.io.runs.tabular import is_table, run_from_columns

Axes: TypeAlias = Literal["chain,draw", "draw,chain", "draw"]
AXES = ("chain,draw", "draw,chain", "draw")

_PLAINLY_CHAINS = 16  # a first axis no longer than this is too short to be draws


def run_from_mapping(source: Mapping[Any, Any], axes: Axes | None) -> Run:
    """Read ``{name: array}``, or ``{"posterior": {...}, "sample_stats": {...}}``."""
    if isinstance(source.get("posterior"), Mapping):
        variables, stats = _named(source["posterior"]), _named(source.get("sample_stats", {}))
    else:
        variables = _named(source)
        stats = {name: variables.pop(name) for name in sampler_columns(variables)}
    groups = (variables, stats)
    if axes in (None, "chain,draw") and any(map(_is_ragged, variables.values())):
        return _run_from_ragged(variables, stats)
    variables, stats = ({name: require_numbers(repr(name), item) for name, item in group.items()} for group in groups)
    if axes is None and is_table(variables | stats):
        return run_from_columns({name: values.astype(np.float64) for name, values in (variables | stats).items()})
    axes = axes or _evident_axes(variables)
    variables, stats = ({name: _oriented(name, item, axes) for name, item in g.items()} for g in (variables, stats))
    return Run(Draws(variables, standard_stats(stats)))


def _named(group: Mapping[Any, Any]) -> dict[str, Any]:
    named = {str(name): values for name, values in group.items()}
    if len(named) < len(group):
        raise InputError("Two variables have names that are spelled the same. Give each its own.")
    return named


def _length(values: Any) -> int:
    return len(values) if isinstance(values, list | tuple) or np.ndim(values) else 0


def _is_ragged(values: object) -> bool:
    return isinstance(values, list | tuple) and len(set(map(_length, values))) > 1


def _run_from_ragged(variables: Mapping[str, Any], stats: Mapping[str, Any]) -> Run:
    counts = set(map(_length, (*variables.values(), *stats.values())))
    if len(counts) > 1:
        raise InputError("The variables differ in their number of chains. Give each as a list with an array per chain.")
    chains = range(counts.pop())
    runs = [
        run_from_mapping(
            {
                "posterior": {name: values[chain] for name, values in variables.items()},
                "sample_stats": {name: values[chain] for name, values in stats.items()},
            },
            "draw",
        )
        for chain in chains
    ]
    return join_runs(runs, [str(chain) for chain in chains])


def _evident_axes(variables: Mapping[str, Array]) -> Axes:
    """``(chain, draw, ...)`` is the rule, and vectors are one chain. What looks like neither is refused."""
    if all(values.ndim <= 1 for values in variables.values()):
        return "draw"
    for name, values in variables.items():
        if values.ndim == 1 or (values.ndim and values.shape[0] > max(values.shape[1], _PLAINLY_CHAINS)):
            raise InputError(
                f"{name!r} has shape {values.shape}, which does not look like (chain, draw, ...). Say what the first "
                "axes are with axes= or --axes: 'draw' for one chain, 'draw,chain' as emcee has them, or 'chain,draw'."
            )
    return "chain,draw"


def _oriented(name: str, values: Array, axes: Axes) -> Array:
    if values.ndim < (1 if axes == "draw" else 2):
        raise InputError(f"{name!r} has shape {values.shape}, so it lacks the axes ({axes}). Leave it out.")
    if axes == "draw":
        return values[None]
    return values.swapaxes(0, 1) if axes == "draw,chain" else values
