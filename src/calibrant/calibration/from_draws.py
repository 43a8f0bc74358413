"""Simulation-based calibration of draws that already exist, such as those of an amortised network."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from calibrant.calibration.effects import MAX_SIMS
from calibrant.calibration.experiment import RANKING
from calibrant.calibration.posterior import Posterior, UnusableError, as_numbers, read_posterior, read_truth
from calibrant.calibration.records import Failure, Outcome
from calibrant.calibration.result import SBCResult
from calibrant.calibration.run_findings import few_draws_findings
from calibrant.calibration.scoring import score
from calibrant.core.arrays import Array
from calibrant.core.errors import InputError, listing, require_count, suggestion
from calibrant.core.findings import Finding, warn_of
from calibrant.core.rng import RngLike, as_seed, stream
from calibrant.diagnostics.shaping import is_repeated
from calibrant.diagnostics.uniformity import require_alpha

_MOST_DRAWS = 999  # more add nothing to the tests
_AMPLE_DRAWS = 99
_MOST_CHAINS = 16  # in what could also be a network's (sim, draw, step, 1)


def sbc_from_draws(estimates: Any, targets: Any, alpha: float = 0.01, rng: RngLike = None) -> SBCResult:
    """Test posterior draws against the truths that their data were simulated from.

    Args:
        estimates: Draws shaped ``(sim, draw, ...)`` or ``(sim, chain, draw, ...)``, a list with an array of any
            length for each simulation, or a dict of these. Independent draws are all used, up to 999; correlated
            ones are thinned. A network's constants may come once per step, as ``(sim, draw, step, 1)``.
        targets: Truths shaped ``(sim, ...)``, or a dict or DataFrame of them. A plain array is named "theta". To rank
            the log-likelihood too, give it in both as "log_likelihood". Names that only ``targets`` has, such as
            the simulated data, are listed as not checked.
        alpha: The chance that right posteriors fail, over all quantities and tests together.
        rng: Breaks ties.
    """
    alpha, seed = require_alpha(alpha), as_seed(rng)
    if isinstance(estimates, Mapping) and hasattr(targets, "columns"):
        targets = {name: targets[name] for name in targets.columns}
    draws, truths = _by_name(estimates, targets)
    draws |= _constants_without_steps(draws, truths)
    n_sims = len(next(iter(truths.values())))
    read = [_read(index, draws, truths, seed) for index in range(n_sims)]
    # The scale of the ranks is what a typical fit supports, so that correlated draws are not spread too thin.
    sizes = np.array([(one[1].n_total, one[1].ess) for one in read if not isinstance(one, Failure)] or [(1, 1)])
    n_draws = int(min(sizes[:, 0].max(), _MOST_DRAWS, max(_AMPLE_DRAWS, sizes[:, 1].min())))
    # Not default_rng(seed): users simulate their truths with that, and TARP's reference points would repeat them.
    generator = stream(seed, 0, RANKING)
    outcomes: list[Outcome] = [
        one if isinstance(one, Failure) else score(index, *one, n_draws, generator, {}, None)
        for index, one in enumerate(read)
    ]
    extra = _unranked_findings(estimates, targets)
    result = SBCResult.of(outcomes, n_planned=n_sims, n_draws=n_draws, alpha=alpha, seed=seed, extra_findings=extra)
    warn_of(few_draws_findings(result))
    return result


def _by_name(estimates: Any, targets: Any) -> tuple[dict[str, Sequence[Any] | Array], dict[str, Array]]:
    mappings = [given for given in (estimates, targets) if isinstance(given, Mapping)]
    if len(mappings) == 1 or not all(mappings):
        raise InputError("estimates and targets must both be arrays, or both be dicts of arrays with the same names.")
    if not mappings:
        estimates, targets = {"theta": estimates}, {"theta": targets}
    draws: dict[str, Sequence[Any] | Array] = {}
    truths = {name: as_numbers(name, targets[name]) for name in targets if name in estimates}
    # With a name left over on each side, one is probably misspelled, and a parameter would go untested.
    spare, absent = [name for name in estimates if name not in truths], [name for name in targets if name not in truths]
    if spare and absent:
        raise InputError(
            f"targets has {absent[0]!r}, but estimates does not. {suggestion(absent[0], spare)} "
            "Rename it, or drop from estimates the names that have no target."
        )
    for name, values in truths.items():
        given = estimates[name]
        draws[name] = given if isinstance(given, list | tuple) else np.atleast_1d(as_numbers(name, given))
        n_sims = len(next(iter(draws.values())))
        if values.shape[:1] != (n_sims,) or len(draws[name]) != n_sims:
            raise InputError(
                f"{name!r} has estimates for {len(draws[name]):,} simulations and targets of shape {values.shape}. "
                f"Give every array one first axis, of simulations."
            )
        require_count("The number of simulations", n_sims, most=MAX_SIMS)
    return draws, truths


def _constants_without_steps(draws: Mapping[str, Any], truths: Mapping[str, Array]) -> dict[str, Array]:
    """A network may return a constant once per step, as ``(sim, draw, step, k)``, which would be read as chains."""
    arrays = {name: one for name, one in draws.items() if isinstance(one, np.ndarray) and one.ndim == 4 and one.size}
    constants = {name: one for name, one in arrays.items() if truths[name].shape[1:] == one.shape[3:]}
    paths = {one.shape[:3] for name, one in arrays.items() if truths[name].shape[1:] == one.shape[2:]}
    not_chains = all(one.shape[1] > _MOST_CHAINS for one in constants.values())
    if all(one.shape[:3] in paths or (not_chains and is_repeated(one, axis=2)) for one in constants.values()):
        # Each draw takes the next step in turn, which keeps as many draws as the paths have.
        return {
            name: one[:, np.arange(one.shape[1]), np.arange(one.shape[1]) % one.shape[2]]
            for name, one in constants.items()
        }
    # Without a path to tell, these could be many chains after all. Pooling ranks both readings rightly.
    if not_chains and len(constants) == len(draws) and any(one.shape[3] == 1 for one in constants.values()):
        return {name: one.reshape(len(one), -1, one.shape[3]) for name, one in constants.items()}
    return {}


def _unranked_findings(estimates: Any, targets: Any) -> tuple[Finding, ...]:
    if not isinstance(targets, Mapping) or not (names := [name for name in targets if name not in estimates]):
        return ()
    message = f"targets has {listing(map(repr, names))}, with no draws in estimates."
    return (Finding("no-estimates", "not checked", message, "That is right for data. Give a parameter its draws."),)


def _read(
    index: int, draws: Mapping[str, Sequence[Any] | Array], truths: Mapping[str, Array], seed: int
) -> tuple[dict[str, Array], Posterior] | Failure:
    given = {name: values[index] for name, values in truths.items()}
    try:
        truth = read_truth((given, None))[0]
        return truth, read_posterior({name: values[index] for name, values in draws.items()}, truth)
    except UnusableError as error:
        return Failure(index, seed, error.kind, str(error), {k: np.asarray(v, np.float64) for k, v in given.items()})
