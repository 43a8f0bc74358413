"""The public way to sample a log density of one's own."""

import contextlib
import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Array, Floats
from calibrant.core.draws import Draws
from calibrant.core.errors import (
    InputError,
    require_choice,
    require_count,
    require_floats,
    require_share,
)
from calibrant.core.findings import Finding, serious, warn_of
from calibrant.core.rng import RngLike, as_seed, stream
from calibrant.core.threads import map_threads, n_workers
from calibrant.diagnostics.diagnosis import Diagnosis
from calibrant.report.document import Document, Judged
from calibrant.report.progress import progress_bar
from calibrant.samplers import nuts
from calibrant.samplers.chains import DEFAULT_N_DRAWS, run_chains
from calibrant.samplers.laplace import laplace
from calibrant.samplers.targets import LogDensity, Target, Unpack, python_targets
from calibrant.samplers.vb import mean_field

MAX_VALUES = 10**9

_APPROXIMATIONS = {"laplace": laplace, "vb": mean_field}


@dataclass(frozen=True, eq=False, repr=False)
class Samples(Judged):
    """Draws from a log density, with their checks.

    Attributes:
        draws: The draws, each ``(chain, draw, ...)``.
        diagnosis: The checks of the computation.
        engine: The engine that ran.
        seed: Passing this as ``rng`` repeats the run.
    """

    draws: Draws
    diagnosis: Diagnosis
    engine: str
    seed: int

    @property
    def findings(self) -> Sequence[Finding]:
        """The findings of the diagnosis."""
        return self.diagnosis.findings

    def document(self) -> Document:
        """The diagnosis, with the engine and the seed."""
        document = self.diagnosis.document()
        return replace(document, settings={**document.settings, "engine": self.engine, "seed": self.seed})


def sample(
    log_density: LogDensity | Target,
    initial: ArrayLike,
    *,
    engine: str = "nuts",
    unpack: Unpack | None = None,
    n_chains: int = 4,
    n_draws: int | None = None,
    n_warmup: int = nuts.DEFAULT_N_WARMUP,
    target_accept: float = nuts.DEFAULT_TARGET_ACCEPT,
    n_jobs: int = 1,
    progress: bool = True,
    rng: RngLike = None,
) -> Samples:
    """Draw from any differentiable density on all of real space, and check the draws.

    Args:
        log_density: A function from a position to ``(value, gradient)``, or a compiled target.
        initial: A position where the density is positive. Chains start within 1 of it in each coordinate.
        engine: ``"nuts"``, ``"laplace"`` or ``"vb"``.
        unpack: Turns ``(draw, dimension)`` positions into a dict of ``(draw, ...)`` arrays. By default there is
            one variable, ``"x"``.
        n_chains: The number of chains.
        n_draws: Draws in each. By default 1,000, from a run that NUTS lengthens until its checks pass.
        n_warmup: Tuning steps in each NUTS chain.
        target_accept: The acceptance rate that NUTS tunes to. Raise it if there are divergences.
        n_jobs: Threads. Only a compiled target gains from them.
        progress: Show a bar.
        rng: A seed or a generator.
    """
    require_choice("engine", engine, ["nuts", *_APPROXIMATIONS])
    start = np.array(require_floats("initial", initial), ndmin=1)
    if start.ndim != 1 or not start.size or not np.isfinite(start).all():
        raise InputError(f"initial must be one finite position, a number for each parameter, not {initial!r:.200}.")
    target_accept = require_share("target_accept", target_accept)
    n_chains = require_count("n_chains", n_chains, most=1024)
    most = MAX_VALUES // (n_chains * len(start))
    n_kept = require_count("n_draws", DEFAULT_N_DRAWS if n_draws is None else n_draws, most=most)
    n_warmup = require_count("n_warmup", n_warmup, least=0, most=most)
    seed, unpack, n_jobs = as_seed(rng), unpack or _one_variable, n_workers(n_jobs)

    with _targets(log_density, len(start)) as make_target, progress_bar("Sampling", 0, progress) as advance:

        def warm_chain(index: int) -> nuts.NutsChain:
            return nuts.warm_chain(make_target(), start, unpack, n_warmup, target_accept, stream(seed, index))

        if engine == "nuts":
            chains = map_threads(warm_chain, range(n_chains), n_jobs)
            extension = nuts.MAX_EXTENSION if n_draws is None else 1
            draws, diagnosis = run_chains(chains, n_kept, max_extension=extension, n_jobs=n_jobs, progress=advance)
        else:
            approximation = _APPROXIMATIONS[engine](make_target(), start, n_chains * n_kept, stream(seed))
            draws, diagnosis = approximation.diagnosed(n_chains, unpack)
    warn_of(serious(diagnosis.findings))
    return Samples(draws, diagnosis, engine, seed)


def _targets(log_density: LogDensity | Target, n_dims: int) -> contextlib.AbstractContextManager[Callable[[], Target]]:
    if callable(log_density):
        return python_targets(log_density, n_dims)
    if isinstance(log_density, tuple) and hasattr(log_density, "log_density"):
        return contextlib.nullcontext(lambda: copy.deepcopy(log_density))
    raise InputError(
        "log_density must be a function that returns (value, gradient), or a NamedTuple with a compiled "
        f"log_density method, not {type(log_density).__name__}."
    )


def _one_variable(positions: Floats) -> dict[str, Array]:
    return {"x": positions}
