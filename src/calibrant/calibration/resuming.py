"""Whether stored simulations still belong to the pipeline at hand. A fixed pipeline must never get its old verdict.

One stored simulation is always run again: the one whose ranks are the most extreme, since a repair most likely
changes that one. So is one that did not converge. If the ranks show a fault and the code has changed, all are.
"""

import ast
import contextlib
import hashlib
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from calibrant.calibration.experiment import Experiment
from calibrant.calibration.records import Outcome, Record, index_of
from calibrant.calibration.runner import Runner
from calibrant.calibration.store import Store
from calibrant.core.errors import InputError
from calibrant.diagnostics.ranks import normal_scores
from calibrant.diagnostics.uniformity import combined_pvalues, uniformity_pvalues


def trusted_records(store: Store, experiment: Experiment, runner: Runner, alpha: float) -> list[Record]:
    """The stored records, once they are shown to be this pipeline's. The store is then ready for more."""
    _require_same_settings(store, rng=experiment.seed, n_draws=experiment.n_draws)
    if records := store.records():
        with contextlib.closing(runner.outcomes(experiment, _to_replay(store, records, experiment, alpha))) as replays:
            for again in replays:
                _require_same_outcome(store, records[index_of(again)], again)
    store.remember(source=_source_digest(experiment))
    return list(records.values())


def _require_same_settings(store: Store, **settings: int) -> None:
    """Refuse to mix simulations made with another seed or number of draws."""
    for name, value in settings.items():
        if "layout" in store.settings and store.settings.get(name) != value:
            raise InputError(
                f"The store {store.path} was made with {name}={store.settings.get(name)}, and this run has "
                f"{name}={value}. Use the stored value to resume, or name another file to start afresh."
            )
    store.remember(**settings)


def _to_replay(store: Store, records: Mapping[int, Record], experiment: Experiment, alpha: float) -> list[int]:
    """The stored simulations that must come out the same again before any of them is trusted."""
    indices = list(records)
    ranks = np.array([record.ranks for record in records.values()])
    if store.settings.get("source") != _source_digest(experiment):
        smallest = combined_pvalues(uniformity_pvalues(ranks, experiment.n_draws)).min()
        if smallest * ranks.shape[1] <= alpha:
            return indices
    extreme = indices[int((normal_scores(experiment.n_draws)[ranks] ** 2).sum(axis=1).argmax())]
    return sorted({extreme, next((index for index in indices if records[index].problems), extreme)})


def _require_same_outcome(store: Store, stored: Record, again: Outcome) -> None:
    """Refuse a store whose simulation came out differently, beyond what another machine's rounding explains."""
    if isinstance(again, Record) and (again.layout, again.problems) == (stored.layout, stored.problems):
        tolerance = 1e-6 * np.nan_to_num(stored.moments[2])
        close = np.isclose(again.moments, stored.moments, rtol=1e-12, atol=tolerance, equal_nan=True)
        if close.all() and (again.ranks == stored.ranks).all():
            return
    now = "comes out differently" if isinstance(again, Record) else f"fails ({again.error})"
    raise InputError(
        f"Simulation {stored.number} in the store {store.path} now {now}, so the stored results are not those of "
        "this pipeline. If you changed it, delete the file or name another. If not, make simulate and fit take all "
        "their randomness from the rng that they are given. The store is unchanged."
    )


def _source_digest(experiment: Experiment) -> str:
    """A digest of the functions defined in the files of the user's functions, as far as they can be found."""
    digest = hashlib.sha256()
    for function in (experiment.simulate, experiment.fit, *experiment.quantities.values()):
        code: Any = getattr(function, "func", function)
        code = code if inspect.isroutine(code) else type(code)
        digest.update(getattr(code, "__qualname__", "").encode())
        with contextlib.suppress(OSError, TypeError, SyntaxError):
            for node in ast.walk(ast.parse("".join(inspect.findsource(code)[0]))):
                if isinstance(node, ast.FunctionDef | ast.Lambda):
                    digest.update(ast.dump(node).encode())
    return digest.hexdigest()
