"""What ``simulate`` and ``fit`` return, read into plain arrays, with a diagnosis of the fit.

Take the truth's shape off the end of the draws' shape: what is left is ``(draw,)`` or ``(chain, draw)``.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from calibrant.core.arrays import Array
from calibrant.core.draws import Draws
from calibrant.core.errors import InputError, suggestion
from calibrant.core.findings import serious
from calibrant.io.numbers import require_numbers

MAX_SCALARS = 100_000

_FEWEST_IN_CHAIN = 20


class UnusableError(Exception):
    """This simulation can give no ranks. The run records why, and goes on."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Posterior(NamedTuple):
    """The draws of the truth's variables, each ``(draw, ...)`` with the chains end to end."""

    draws: dict[str, Array]
    n_total: int
    ess: float  # the smallest bulk ESS
    problems: str


def as_numbers(name: str, values: Any) -> Array:
    """The values of the variable with this name, in the type that they came in."""
    return require_numbers(repr(name), values)


def read_truth(simulated: Any) -> tuple[dict[str, Array], Any]:
    """A copy of the truth, which a fit then cannot change, and the data."""
    if not (isinstance(simulated, tuple | list) and len(simulated) == 2 and isinstance(simulated[0], Mapping)):
        raise InputError('simulate must return (truth, data), where truth maps names to values: ({"mu": mu}, y).')
    truth = {name: as_numbers(name, value).copy() for name, value in simulated[0].items()}
    truth = {name: value for name, value in truth.items() if value.size}
    if not all(isinstance(name, str) for name in truth):
        raise InputError(f"The names in the truth must be text, but they are {list(truth)[:5]}.")
    if not 1 <= (size := sum(value.size for value in truth.values())) <= MAX_SCALARS:
        raise InputError(f"The truth has {size:,} scalars, and may have 1 to {MAX_SCALARS:,}. Return those to test.")
    _require_finite(truth, "The truth")
    return truth, simulated[1]


def read_posterior(output: Any, truth: Mapping[str, Array]) -> Posterior:
    """Match what a fit returned to the truth, and diagnose it unless it brings its own diagnosis."""
    ours = isinstance(getattr(output, "draws", None), Draws)  # in a DataFrame, "diagnosis" may be a column
    diagnosis = getattr(output, "diagnosis", None) if ours else None
    source = _by_name(output if diagnosis is None else output.draws, truth)
    arrays = {name: _matched(name, source, value.shape) for name, value in truth.items()}
    leads = {name: values.shape[: values.ndim - truth[name].ndim] for name, values in arrays.items()}
    lead = next(iter(leads.values()))
    if any(other != lead for other in leads.values()):
        raise InputError(f"The variables differ in their numbers of draws: {leads}. Return as many of each.")
    if len(lead) == 2 and 1 < lead[1] < min(lead[0], _FEWEST_IN_CHAIN) and not isinstance(source, Draws):
        raise InputError(
            f"The draws would be {lead[0]:,} chains of {lead[1]} draws. Put the chain axis first, or give the truth "
            f"its {lead[1]} entries. If the chains really are that short, return a calibrant.Draws."
        )
    n_total = math.prod(lead)
    if n_total == 0:
        raise UnusableError("unreadable", "The fit returned no draws.")
    _require_finite(arrays, "A draw")
    pooled = {name: values.reshape(n_total, *truth[name].shape) for name, values in arrays.items()}
    if diagnosis is None and (len(lead) == 1 or lead[1] == 1):
        return Posterior(pooled, n_total, _ess_without_chains(pooled, n_total), "")
    if diagnosis is None:
        from calibrant.diagnostics.diagnosis import diagnose

        diagnosis = diagnose(Draws(arrays, source.sample_stats if isinstance(source, Draws) else {}))
    codes = sorted({found.code for found in serious(diagnosis.findings)})
    return Posterior(pooled, n_total, _smallest(diagnosis.statistics.get("ess_bulk", ()), n_total), " ".join(codes))


def warm_up() -> None:
    """Load the code that diagnoses a fit, which a worker must not do on a simulation's clock."""
    read_posterior(np.random.default_rng(0).normal(size=(2, 100)), {"x": np.zeros(())})


def _by_name(output: Any, truth: Mapping[str, Array]) -> Mapping[str, Any]:
    if isinstance(output, dict | Draws):
        return output
    if isinstance(output, Mapping) and not type(output).__module__.startswith(("xarray", "arviz")):
        return output
    if type(output).__name__ == "DataFrame" and "chain" not in output and all(name in output for name in truth):
        return {name: output[name] for name in truth}
    if hasattr(output, "__dlpack__") or (isinstance(output, list | tuple) and all(map(_is_numeric, output[:1]))):
        if len(truth) > 1:
            raise InputError(f"fit returned one array, but the truth has {list(truth)[:5]}. Return a dict of them.")
        return dict.fromkeys(truth, output)
    if output is None:
        raise InputError("fit returned None. Return the draws, as a dict with the truth's names.")
    from calibrant.io.runs.reading import read_draws

    draws = read_draws(output)
    if list(draws) == ["x"] and len(truth) == 1:  # what a sampler without names, such as emcee, is read as
        return Draws(dict.fromkeys(truth, draws["x"]), draws.sample_stats)
    return draws


def _is_numeric(value: object) -> bool:
    return isinstance(value, int | float | list | tuple | np.generic | np.ndarray)


def _matched(name: str, source: Mapping[str, Any], shape: tuple[int, ...]) -> Array:
    if name not in source:
        raise InputError(f"The truth has {name!r}, but the draws do not. {suggestion(name, list(map(str, source)))}")
    values = as_numbers(name, source[name])
    n_leading = values.ndim - len(shape)
    if n_leading not in (1, 2) or values.shape[n_leading:] != shape:
        tail = "".join(f", {size}" for size in shape)
        raise InputError(
            f"The draws of {name!r} have shape {values.shape}, but its truth has shape {shape}. "
            f"Shape them (draw{tail or ','}) or (chain, draw{tail})."
        )
    return values


def _require_finite(arrays: Mapping[str, Array], what: str) -> None:
    for name, values in arrays.items():
        if not np.isfinite(values).all():
            raise UnusableError("not finite", f"{what} of {name!r} is NaN or infinite.")


def _ess_without_chains(pooled: Mapping[str, Array], n_total: int) -> float:
    """Draws with no chain axis count as independent, unless neighbours agree far more than chance allows."""
    rows = np.concatenate([values.reshape(n_total, -1) for values in pooled.values()], axis=1)
    columns = np.ascontiguousarray(rows.T, np.float64)
    with np.errstate(all="ignore"):
        centred = columns - columns.mean(axis=1, keepdims=True)
        centred /= np.abs(centred).max(axis=1, keepdims=True)
        correlations = np.vecdot(centred[:, 1:], centred[:, :-1]) / np.vecdot(centred, centred)
    sticky = correlations > math.sqrt(2 * math.log(1e5 * len(columns)) / n_total)
    if not sticky.any():
        return float(n_total)
    from calibrant.diagnostics.convergence.ess import ess_bulk

    return _smallest(ess_bulk(columns[sticky].T[None]), n_total)


def _smallest(sizes: Any, n_total: int) -> float:
    """Constants have no ESS, and need none."""
    return float(np.fmin.reduce(sizes, initial=n_total))
