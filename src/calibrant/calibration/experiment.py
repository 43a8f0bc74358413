"""One simulation, from its number to its outcome. It depends on nothing but the seed and that number."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.calibration.posterior import UnusableError, read_posterior, read_truth
from calibrant.calibration.records import LOG_LIKELIHOOD, TARP, Failure, Outcome
from calibrant.calibration.scoring import score
from calibrant.core.arrays import Array
from calibrant.core.errors import InputError
from calibrant.core.pipeline import FitData, LogLikelihood, Simulate
from calibrant.core.rng import stream

Quantity = Callable[..., Any]
Loss = tuple[str, str]  # the kind and the error of a simulation that never came back

SIMULATING, FITTING, RANKING = range(3)  # a simulation's three streams of random numbers


@dataclass(frozen=True)
class Experiment:
    """All that a worker needs to run any simulation."""

    simulate: Simulate
    fit: FitData
    quantities: Mapping[str, Quantity]  # each takes (params, data)
    n_draws: int
    seed: int

    def simulation(self, index: int) -> tuple[dict[str, Array], Any]:
        """The truth and the data of one simulation."""
        return read_truth(self.simulate(stream(self.seed, index, SIMULATING)))

    def fitted(self, index: int, data: Any) -> Any:
        """What ``fit`` returns in one simulation."""
        return self.fit(data, stream(self.seed, index, FITTING))

    def run(self, index: int) -> Outcome:
        """Simulate, fit and rank. Only Ctrl-C, or a first simulation that breaks the contract, raises."""
        truth: dict[str, Array] = {}
        stage, ours = "simulate", False
        try:
            simulated = self.simulate(stream(self.seed, index, SIMULATING))
            ours = True
            truth, data = read_truth(simulated)
            stage, ours = "fit", False
            output = self.fitted(index, data)
            stage, ours = "ranking", True
            posterior = read_posterior(output, truth)
            return score(
                index, truth, posterior, self.n_draws, stream(self.seed, index, RANKING), self.quantities, data
            )
        except UnusableError as error:
            return self.failure(index, error.kind, str(error), truth)
        except (Exception, SystemExit) as error:
            if ours and isinstance(error, InputError):
                if index == 0:
                    raise
                return self.failure(index, "unreadable", str(error), truth)
            text = f"{stage} raised {type(error).__name__}: {error}"
            return self.failure(index, "error", text, truth, traceback.format_exc(limit=-8))

    def failure(self, index: int, kind: str, error: str, truth: Mapping[str, Array], where: str = "") -> Failure:
        """The record of a simulation that gave no ranks."""
        values = {name: value.astype(np.float64) for name, value in truth.items()}
        return Failure(index, self.seed, kind, " ".join(error[:1000].split()), values, where[-10_000:])

    def lost(self, index: int, loss: Loss) -> Failure:
        """The same for one that never came back. Its truth is simulated again."""
        try:
            truth = self.simulation(index)[0]
        except Exception:
            truth = {}
        return self.failure(index, *loss, truth)


def prepare(
    simulate: Simulate,
    fit: FitData,
    log_likelihood: LogLikelihood | None,
    quantities: Mapping[str, Quantity] | None,
    n_draws: int,
    seed: int,
) -> Experiment:
    """Check the user's functions before any of them runs."""
    require_function(simulate, "simulate", "rng")
    require_function(fit, "fit", "data", "rng")
    return Experiment(simulate, fit, checked_quantities(quantities, log_likelihood), n_draws, seed)


def checked_quantities(
    quantities: Mapping[str, Quantity] | None, log_likelihood: LogLikelihood | None
) -> dict[str, Quantity]:
    """The user's quantities and then the log-likelihood, each as a function of ``(params, data)``."""
    if quantities is not None and not isinstance(quantities, Mapping):
        raise InputError('quantities must map names to functions, as in {"total": lambda params, data: ...}.')
    ranked: dict[str, Quantity] = {}
    for name, quantity in (quantities or {}).items():
        if not isinstance(name, str) or name == TARP or (name == LOG_LIKELIHOOD and log_likelihood is not None):
            raise InputError(f"A quantity cannot be named {name!r}. Give it another name, as text.")
        ranked[name] = _OfParams(quantity) if _takes(quantity, 1) else quantity
        require_function(ranked[name], name, "params", "data")
    if log_likelihood is not None:
        require_function(log_likelihood, LOG_LIKELIHOOD, "params", "data")
        ranked[LOG_LIKELIHOOD] = log_likelihood
    return ranked


def require_function(function: object, name: str, *arguments: str) -> None:
    """Refuse what cannot be called with these arguments."""
    if not callable(function) or _takes(function, len(arguments)) is False:
        found = (
            f"it takes {inspect.signature(function)}" if callable(function) else f"it is a {type(function).__name__}"
        )
        raise InputError(f"{name} must be a function {name}({', '.join(arguments)}), but {found}.")


def _takes(function: Any, count: int) -> bool | None:
    """Whether a function can be called with this many arguments; None if it does not say."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return None
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return None if any(one.kind is one.VAR_POSITIONAL for one in signature.parameters.values()) else True


@dataclass(frozen=True)
class _OfParams:
    func: Quantity  # named as in functools.partial

    def __call__(self, params: Mapping[str, Any], data: Any) -> Any:
        return self.func(params)
