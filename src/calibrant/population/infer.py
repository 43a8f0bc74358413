"""``infer``: from likelihoods to a checked posterior, with the model and the engine chosen for the problem."""

import importlib
import warnings
from dataclasses import replace
from typing import cast

from calibrant.core.errors import CalibrantWarning, InputError, listing, require_choice, require_count
from calibrant.core.findings import Finding
from calibrant.core.rng import RngLike, as_seed
from calibrant.core.threads import n_workers
from calibrant.population.engines.base import Engine, Run, Settings
from calibrant.population.engines.choice import choose_engine
from calibrant.population.fit import PopulationFit
from calibrant.population.flat import require_bounded
from calibrant.population.likelihoods import Likelihoods
from calibrant.population.model import WITHIN, Model, checked_model, choose_within
from calibrant.population.priors.base import Prior
from calibrant.population.selection import Selection
from calibrant.report.progress import Advance, no_progress, progress_bar

EXACT_ENGINES = ("hmc", "gibbs", "nuts")
ENGINES = (*EXACT_ENGINES, "laplace", "vb")
MAX_PARAMETERS = 4000  # bins and slopes; the samplers' metric is a dense matrix of this size
MAX_KEPT_NUMBERS = 10**9


def infer(
    data: Likelihoods,
    prior: Prior | None = None,
    *,
    selection: Selection | None = None,
    engine: str = "auto",
    within: str = "auto",
    n_chains: int = 4,
    n_draws: int | None = None,
    n_warmup: int | None = None,
    n_jobs: int = 1,
    progress: bool = True,
    rng: RngLike = None,
) -> PopulationFit:
    """The posterior of the population behind the measurements.

    Args:
        data: The measurements, from one of the ``Likelihoods.from_`` methods.
        prior: The prior on the fractions or rates. The default is ``Dirichlet()``.
        selection: Which objects could reach the catalogue.
        engine: ``"auto"`` picks an exact engine: ``"hmc"`` (the fast sampler), ``"gibbs"`` or ``"nuts"``.
            ``"laplace"`` and ``"vb"`` are approximations.
        within: ``"slopes"`` lets the density tilt inside each bin. ``"flat"`` is the plain histogram, which is
            overconfident for large catalogues. ``"auto"`` uses slopes where they could matter.
        n_chains: The number of chains.
        n_draws: The draws to keep from each chain. By default 1,000 are kept, or fewer of a very costly model,
            from a run that doubles in length, up to 64 times its first, until its checks pass.
        n_warmup: The warm-up steps of each chain. By default the engine decides.
        n_jobs: Threads for the chains; -1 for one per core. The result does not depend on it.
        progress: Whether to show a bar on a terminal or in a notebook.
        rng: A seed or a generator.

    Warns:
        CalibrantWarning: If the run did not converge, or the engine asked for cannot take the slopes that matter.
    """
    require_choice("engine", engine, ("auto", *ENGINES))
    require_choice("within", within, WITHIN)
    n_workers(n_jobs)
    settings = Settings(
        engine,
        require_count("n_chains", n_chains, most=1000),
        None if n_draws is None else require_count("n_draws", n_draws),
        None if n_warmup is None else require_count("n_warmup", n_warmup, most=10**7),
    )
    model, reason, findings = choose_shape(checked_model(data, prior, selection), within, engine)
    with progress_bar("Sampling", 0, progress) as advance:
        fit = fit_model(model, settings, rng, n_jobs=n_jobs, progress=advance)
    fit = replace(fit, within_reason=reason, diagnosis=fit.diagnosis.with_findings(findings))
    for finding in findings:
        warnings.warn(str(finding), CalibrantWarning, stacklevel=2)
    fit.warn_unless_converged()
    return fit


def fit_model(
    model: Model, settings: Settings, rng: RngLike, *, n_jobs: int = 1, progress: Advance = no_progress
) -> PopulationFit:
    """Fit a model whose every choice but the engine is made, without warnings."""
    _require_feasible(model, settings)
    name, reason = settings.engine, "it was asked for"
    if name == "auto":
        name, reason = choose_engine(model, settings)
    if (lack := _engine(name).refusal(model)) is not None:
        able = [repr(other) for other in EXACT_ENGINES if _engine(other).refusal(model) is None]
        way_out = f"Use engine={' or '.join(able)}." if able else "No exact engine can fit this model either."
        raise InputError(f"The engine {name!r} cannot {lack}. {way_out}")
    seed = as_seed(rng)
    draws, diagnosis, details = _engine(name).sample(model, Run(settings, seed, n_jobs, progress))
    return PopulationFit(
        draws=draws,
        diagnosis=diagnosis,
        engine=name,
        engine_reason=reason,
        seed=seed,
        model=model,
        settings=settings,
        details=details,
    )


def _engine(name: str) -> Engine:
    return cast(Engine, importlib.import_module(f"calibrant.population.engines.{name}"))


def choose_shape(flat: Model, within: str, engine: str) -> tuple[Model, str, list[Finding]]:
    """The model with or without slopes, the reason, and a finding if they matter but cannot be had."""
    if within == "slopes" and not flat.data.resolves_cells:
        raise InputError("This input has one likelihood per bin, so it cannot show slopes. Use within='auto'.")
    wanted, reason = choose_within(flat.data) if within == "auto" else (within == "slopes", "it was asked for")
    if not wanted:
        return flat, reason, []
    sloped = replace(flat, slopes=True)
    if within == "slopes" or engine == "auto" or _engine(engine).refusal(sloped) is None:
        return sloped, reason, []
    message = f"The engine {engine!r} cannot take slopes inside the bins, and {reason}."
    advice = "Use engine='auto' for honest intervals, or within='flat' to accept the plain histogram."
    return flat, f"the engine {engine!r} cannot take slopes", [Finding("flat-bins", "warning", message, advice)]


def _require_feasible(model: Model, settings: Settings) -> None:
    weights, bins = model.data.weights, model.bins
    if len(fractional := (weights % 1).nonzero()[0]):
        raise InputError(
            f"Weights count identical objects, but those of rows {listing(fractional)} are not whole numbers. "
            "For survey weights, give infer a Selection, or use bootstrap."
        )
    if not model.has_rates:
        require_bounded(model)
    size = bins.n_bins * (1 + bins.n_dims * model.slopes)
    if size > MAX_PARAMETERS and settings.engine != "gibbs":
        raise InputError(
            f"The model has {size:,} fractions and slopes, past the limit of {MAX_PARAMETERS:,}. "
            "Use fewer bins, or engine='gibbs' with within='flat'."
        )
    if size * settings.n_chains * settings.draws_kept > MAX_KEPT_NUMBERS:
        raise InputError(f"These draws would hold more than {MAX_KEPT_NUMBERS:,} numbers. Ask for a smaller n_draws.")
