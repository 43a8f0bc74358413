"""Simulation-based calibration (Talts et al. 2018; Modrák et al. 2025).

Draw a truth from the prior, simulate data, fit them, and rank the truth among the posterior draws. If the whole
pipeline is right, the ranks of every quantity are uniform.
"""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import BrokenExecutor
from typing import Any

from calibrant.calibration.effects import MAX_DRAWS, MAX_SIMS
from calibrant.calibration.experiment import Experiment, Quantity, prepare
from calibrant.calibration.records import Failure, Layout, Outcome, Record, index_of
from calibrant.calibration.result import Ending, SBCResult
from calibrant.calibration.resuming import trusted_records
from calibrant.calibration.run_findings import few_draws_findings
from calibrant.calibration.runner import Runner
from calibrant.calibration.sequential import Evidence
from calibrant.calibration.store import Store, open_store
from calibrant.core.errors import InputError, require_count
from calibrant.core.findings import Finding, warn_of
from calibrant.core.pipeline import FitData, LogLikelihood, Simulate
from calibrant.core.rng import RngLike, as_seed
from calibrant.diagnostics.uniformity import require_alpha
from calibrant.report.progress import progress_bar

_FIRST_CRASHES_ALLOWED = 5  # each costs three new processes, so hundreds would take minutes to say the same
_RUN_HERE = "To run the pipeline in this process instead, pass n_jobs=1, with no timeout or executor."


def sbc(
    simulate: Simulate,
    fit: FitData,
    log_likelihood: LogLikelihood | None = None,
    *,
    n_sims: int = 300,
    n_draws: int = 99,
    alpha: float = 0.01,
    quantities: Mapping[str, Quantity] | None = None,
    store: str | os.PathLike[str] | None = None,
    stop_early: bool = False,
    timeout: float | None = None,
    n_jobs: int = 1,
    executor: Any = None,
    progress: bool = True,
    rng: RngLike = None,
) -> SBCResult:
    """Test whether a pipeline's posteriors are right, by simulation-based calibration.

    A simulation that fails is recorded and the run goes on. Ctrl-C returns what is done. If the workers cannot
    start, or the first five simulations all kill theirs, ``InputError`` gives the cause.

    Args:
        simulate: ``simulate(rng) -> (truth, data)``, where ``truth`` maps names to values drawn from the prior.
        fit: ``fit(data, rng) -> draws``: a mapping from the truth's names to ``(draw, ...)`` or
            ``(chain, draw, ...)`` arrays, a fit of this library, or anything that ``read_draws`` reads.
        log_likelihood: ``log_likelihood(params, data) -> float``. Its rank catches wrong correlations, and a fit
            that ignores the data.
        n_sims: The number of simulations. ``sbc_power`` helps to choose it.
        n_draws: Each fit is thinned to this many draws, so ranks run from 0 to ``n_draws``.
        alpha: The chance that a right pipeline fails, over all quantities and tests together.
        quantities: More to rank: a function ``f(params, data)`` or ``f(params)`` for each name.
        store: A SQLite file that keeps each simulation. The same call then resumes, or extends, the run.
        stop_early: Stop as soon as failure is certain. The false-alarm rate stays within ``alpha``.
        timeout: Seconds allowed for one simulation. It then runs in a worker process, even if ``n_jobs`` is 1.
        n_jobs: Worker processes; -1 is one per core. The result is the same for any number.
        executor: A Dask ``Client`` or a ``concurrent.futures.Executor`` to run on instead.
        progress: Show a progress bar.
        rng: The seed. By default it is the store's, or else a new one, which the result records.
    """
    n_sims, alpha = require_count("n_sims", n_sims, most=MAX_SIMS), require_alpha(alpha)
    runner = Runner(n_jobs, executor, timeout)
    n_draws, seed = require_count("n_draws", n_draws, most=MAX_DRAWS), as_seed(rng)
    with contextlib.nullcontext() if store is None else open_store(store) as opened:
        if opened is not None and rng is None:
            seed = opened.settings.get("rng", seed)
        experiment = prepare(simulate, fit, log_likelihood, quantities, n_draws, seed)
        result = run_experiment(experiment, runner, n_sims, alpha, progress, stop_early=bool(stop_early), store=opened)
    warn_of(few_draws_findings(result))
    return result


def run_experiment(
    experiment: Experiment,
    runner: Runner,
    n_sims: int,
    alpha: float,
    progress: bool,
    *,
    stop_early: bool = False,
    store: Store | None = None,
    receive: Callable[[Outcome], Outcome] = lambda outcome: outcome,
) -> SBCResult:
    """``sbc`` once its arguments are checked. Each new outcome passes through ``receive`` as it arrives."""
    tally = _Tally(n_sims, Evidence(experiment.n_draws, alpha) if stop_early else None)
    ending, extra = _run(experiment, runner, tally, store, alpha, progress, receive)
    return SBCResult.of(
        tally.in_order(),
        n_planned=n_sims,
        n_draws=experiment.n_draws,
        alpha=alpha,
        stop_early=stop_early,
        ending=ending,
        seed=experiment.seed,
        extra_findings=extra,
        experiment=experiment,
    )


class _Tally:
    """The outcomes so far. Evidence is weighed in the simulations' order, so a stop does not depend on timing."""

    def __init__(self, n_sims: int, evidence: Evidence | None) -> None:
        self.n_sims, self.certain = n_sims, False
        self._evidence, self._n_weighed = evidence, 0
        self._outcomes: dict[int, Outcome] = {}
        self._layout: Layout | None = None

    def add(self, outcome: Outcome) -> None:
        if isinstance(outcome, Record):
            self._layout = self._layout or outcome.layout
            if outcome.layout != self._layout:
                raise InputError(
                    f"Simulation {outcome.number} has the variables {dict(sum(outcome.layout, ()))}, but an earlier "
                    f"one has {dict(sum(self._layout, ()))}. Keep their names, order and shapes the same."
                )
            outcome = outcome._replace(layout=self._layout)  # one copy serves all
        if index_of(outcome) < self.n_sims:
            self._outcomes[index_of(outcome)] = outcome
        if self._layout is None:
            self._refuse_if_all_crash()
        while self._evidence and not self.certain and self._n_weighed in self._outcomes:
            weighed = self._outcomes[self._n_weighed]
            self._n_weighed += 1
            self.certain = isinstance(weighed, Record) and self._evidence.add(weighed.ranks)

    def _refuse_if_all_crash(self) -> None:
        first = map(self._outcomes.get, range(_FIRST_CRASHES_ALLOWED))
        crashes = [one for one in first if isinstance(one, Failure) and one.kind == "crash"]
        if len(crashes) == _FIRST_CRASHES_ALLOWED:
            raise InputError(
                f"Each of the first {len(crashes)} simulations killed its worker, and none gave ranks. "
                f"Simulation 0: {crashes[0].error} {_RUN_HERE}"
            )

    def missing(self) -> list[int]:
        return [] if self.certain else [index for index in range(self.n_sims) if index not in self._outcomes]

    def in_order(self) -> list[Outcome]:
        indices: Iterable[int] = range(self._n_weighed) if self.certain else sorted(self._outcomes)
        return [self._outcomes[index] for index in indices]


def _run(
    experiment: Experiment,
    runner: Runner,
    tally: _Tally,
    store: Store | None,
    alpha: float,
    progress: bool,
    receive: Callable[[Outcome], Outcome],
) -> tuple[Ending, tuple[Finding, ...]]:
    try:
        with progress_bar("Calibrating", tally.n_sims, progress) as advance:
            if store is not None:
                for record in trusted_records(store, experiment, runner, alpha):
                    tally.add(record)
            missing = tally.missing()
            advance(tally.n_sims - len(missing))
            with contextlib.closing(runner.outcomes(experiment, missing)) as outcomes:
                for outcome in map(receive, outcomes):
                    tally.add(outcome)
                    if store is not None:
                        store.add(outcome)
                    advance()
                    if tally.certain:
                        break
    except KeyboardInterrupt:
        return "interrupted", ()
    except BrokenExecutor as error:
        message = f"The run could not go on: {' '.join(str(error).split())}."
        if not tally.in_order():
            raise InputError(f"{message} {_RUN_HERE}") from error
        advice = "Use workers that can be replaced: n_jobs, or a Dask cluster."
        return "interrupted", (Finding("workers-lost", "inconclusive", message, advice),)
    return "stopped early" if tally.certain else "complete", ()
