"""The evidence: the probability of the data under a prior, for comparing transitions.

Hyperparameters are drawn from a heavy-tailed fit to their posterior, and paths from the sampler's Gaussian
stand-in. Where that alone gives uneven weights, each draw is annealed towards the true posterior (Neal, 2001).
The estimate is unbiased, and its draws are independent, so their scatter gives its error.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.distributions import StudentT
from calibrant.core.errors import InputError
from calibrant.core.findings import Finding, warn_of
from calibrant.core.rng import RngLike, as_seed
from calibrant.core.threads import map_threads
from calibrant.dynamic.engine.chain import PathChain
from calibrant.dynamic.engine.warmup import DEFAULT_N_WARMUP, warmed_chains, without_hypers
from calibrant.dynamic.observations.base import Observation
from calibrant.dynamic.prior import JointPrior, read_series
from calibrant.dynamic.transition import as_hyper

_N_CHAINS, _SHORTEST_WARMUP, _N_PILOT_DRAWS = 4, 60, 100
_AXIS = StudentT(4, 0, 0.9)
_FIRST_BATCH = 200
_MOST_STEP_UPDATES = 3 * 10**7  # the budget, in steps of the series
_MOST_DRAWS = 10**6
_EVEN_ENOUGH = 0.25  # the effective share of the draws at which annealing need not slow down
_FEWEST_EFFECTIVE = 30


@dataclass(frozen=True)
class Evidence:
    """The log marginal likelihood of a series.

    Attributes:
        log: Its natural logarithm.
        error: The Monte Carlo standard error of ``log``; infinite if the draws were too uneven to tell.
    """

    log: float
    error: float

    @property
    def log10(self) -> float:
        return self.log / math.log(10)

    @property
    def log10_error(self) -> float:
        return self.error / math.log(10)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """A warning if the error is unknown."""
        if math.isfinite(self.error):
            return ()
        message = f"The evidence rests on fewer than {_FEWEST_EFFECTIVE} effective draws, so it may be far too low."
        advice = "Compare models on a shorter stretch of the series, or fix some hyperparameters."
        return (Finding("uncertain-evidence", "warning", message, advice),)


def evidence(
    data: Any,
    prior: JointPrior,
    model: Observation,
    *,
    times: ArrayLike | str | None = None,
    error: float = 0.02,
    n_jobs: int = 1,
    rng: RngLike = None,
) -> Evidence:
    """Estimate the evidence. The arguments are those of ``infer``, and:

    Args:
        error: The standard error to aim for, in natural logarithms. The work has a budget, so read the
            result's own ``error``.

    Warns:
        CalibrantWarning: If the budget ran out before the error could be estimated.
    """
    if not isinstance(as_hyper("error", error, "(0, inf)"), float):
        raise InputError(f"error must be a positive number, not {error!r}.")
    series = read_series(data, prior, model, times)
    with model.running():
        n_warmup = min(_SHORTEST_WARMUP + len(series) // 5, DEFAULT_N_WARMUP)  # a rough proposal is enough
        chains = warmed_chains(series, prior, model, _N_CHAINS, as_seed(rng), n_warmup, n_jobs)
        log_weights = _weigh(chains, error, n_jobs)
    log = float(np.logaddexp.reduce(log_weights) - math.log(len(log_weights)))
    result = Evidence(log, _error(log_weights) if _effective(log_weights) >= _FEWEST_EFFECTIVE else math.inf)
    warn_of(result.findings)
    return result


def _weigh(chains: Sequence[PathChain], error: float, n_jobs: int) -> Floats:
    sampler = chains[0].sampler
    layout = sampler.layout
    pilot = np.concatenate(map_threads(lambda chain: chain.run(_N_PILOT_DRAWS, 1).free, chains, n_jobs))
    centre = pilot.mean(axis=0)
    root = np.linalg.cholesky((pilot - centre).T @ (pilot - centre) / len(pilot) + 1e-20 * np.eye(len(centre)))
    sampler.tuning = without_hypers(sampler.tuning)

    def batch(n_draws: int, n_turns: int) -> Floats:
        def work(chain: PathChain) -> Floats:
            free, log_density = _student_draws(centre, root, -(-n_draws // len(chains)), chain.rng)
            return chain.anneal(free, _heats(n_turns, layout.switches)) - log_density

        log_weights = np.concatenate(map_threads(work, chains, n_jobs))
        return np.where(np.isnan(log_weights), -np.inf, log_weights)

    # Slow the annealing down until the weights are even, or until that no longer helps them.
    budget = max(_MOST_STEP_UPDATES // (layout.n_steps + 20) // (2 if layout.switches else 1), 30 * _FIRST_BATCH)
    n_turns, share = 8 if layout.switches else 1, 0.0
    while 6 * n_turns * _FIRST_BATCH <= budget:
        before, share = share, _effective(batch(_FIRST_BATCH, n_turns)) / _FIRST_BATCH
        if share > _EVEN_ENOUGH or (_EVEN_ENOUGH / 2 < share < 1.3 * before):
            break
        n_turns *= 3
    # Fresh draws, since those that settled the schedule looked even by selection.
    log_weights, most = batch(_FIRST_BATCH, n_turns), min(budget // n_turns, _MOST_DRAWS)
    while len(log_weights) < most and (_error(log_weights) > error or _effective(log_weights) < 3 * _FEWEST_EFFECTIVE):
        wanted = len(log_weights) * min(max(1.1 * (_error(log_weights) / error) ** 2 - 1, 0.25), 20)
        log_weights = np.append(log_weights, batch(int(min(wanted, most - len(log_weights))), n_turns))
    return log_weights


def _heats(n_turns: int, switches: bool) -> Floats:
    """Without labels, the sites' posterior is drawn exactly. With them, half the turns go to reaching a wider one."""
    n_sites, halfway = (n_turns // 2, 0.5) if switches else (0, 1.0)
    sites = [(halfway * (turn / n_sites) ** 3.5, 0.0) for turn in range(1, n_sites + 1)]
    shares = np.linspace(0, 1, n_turns - n_sites + 1)[1:]
    return np.array(sites + [(halfway + (1 - halfway) * share, share) for share in shares])


def _student_draws(centre: Floats, root: Floats, n_draws: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Draws with a Student t along each axis of ``root``, and their log density."""
    standard = _AXIS.sample((n_draws, len(centre)), rng)
    log_density = _AXIS.log_density(standard).sum(axis=1) - np.log(np.diag(root)).sum()
    return centre + standard @ root.T, log_density


def _effective(log_weights: Floats) -> float:
    if not np.isfinite(log_weights.max()):
        return 0.0
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights @ weights))


def _error(log_weights: Floats) -> float:
    return math.sqrt(max(1 / max(_effective(log_weights), 1.0) - 1 / len(log_weights), 0.0))
