"""Gibbs sampling, for every conjugate model with flat bins.

A sweep is cheap, but successive sweeps are alike when the errors leave the labels uncertain: the autocorrelation
time is about (1 + f) / (1 - f), for a fraction f of missing information. Warm-up measures it and sets the thinning.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from calibrant.core.arrays import Array, Floats
from calibrant.core.findings import Finding
from calibrant.core.rng import stream
from calibrant.core.threads import map_threads
from calibrant.diagnostics.convergence.ess import autocorrelation_time
from calibrant.population.engines.base import Run, Sampled, Settings
from calibrant.population.engines.leaps import FIRST_SWEEPS, Leaps, can_leap, fit_leaps
from calibrant.population.engines.sweep import Conjugate, State, Trace, run_sweeps
from calibrant.population.lanes import WIDTH, aligned_zeros
from calibrant.population.model import Model
from calibrant.population.priors.rates import RateForm
from calibrant.population.priors.trees import TreeForm
from calibrant.population.tiles import NEGLIGIBLE, NO_TILES
from calibrant.samplers.chains import Batch, run_chains

MAX_KEPT_RESPONSE = 2500  # entries
MAX_THIN = 1024

_WORK_BUDGET = 1e11  # for a whole run, in visits to an entry of the table
_LEAST_BUDGET = 16  # sweeps for each draw, however large the table
_VISITS_PER_VARIATE = 50
_WARMUP_DRAWS = 200
_WARMUP_TIMES = 10  # autocorrelation times that the last stretch of warm-up must span
_LEAST_ESS_PER_CHAIN = 160
_UNDERFLOW = 750.0
_NOTHING = np.empty(0)


def refusal(model: Model) -> str | None:
    """What the model needs that has no conjugate update."""
    if not isinstance(model.form, TreeForm | RateForm):
        return "sample a logistic prior"
    return "take slopes inside the bins" if model.slopes else None


def sample(model: Model, run: Run) -> Sampled:
    """Warm up, choose the thinning, and draw."""
    settings, conjugate = run.settings, _conjugate(model)
    keeps_response = conjugate.dirichlet.size <= MAX_KEPT_RESPONSE
    chains = [
        GibbsChain(model, conjugate, None, stream(run.seed, index), keeps_response)
        for index in range(settings.n_chains)
    ]
    most_thin = _affordable_thin(chains[0], settings)
    time, n_warmup = _warm_up(chains, settings, most_thin, run.n_jobs)
    wanted = max(settings.draws_kept / 3, min(_LEAST_ESS_PER_CHAIN, 2 * settings.draws_kept))
    thin = min(math.ceil(time * wanted / settings.draws_kept), most_thin)
    draws, diagnosis = run_chains(
        chains,
        settings.draws_kept,
        thin=thin,
        max_extension=min(settings.max_extension, most_thin // thin),
        n_jobs=run.n_jobs,
        progress=run.progress,
    )
    findings = []
    if not diagnosis.passed and time > _WARMUP_TIMES:
        message = f"Gibbs needed about {time:,.0f} sweeps or more for each independent draw."
        advice = "It is slow when errors are as wide as the bins or the selection is steep. Use engine='auto'."
        findings.append(Finding("slow-gibbs", "note", message, advice, value=time))
    if not keeps_response:
        message = f"The response was inferred, but its {conjugate.dirichlet.size:,} entries are too many to keep."
        findings.append(Finding("response-not-kept", "note", message, limit=MAX_KEPT_RESPONSE))
    details = {"n_warmup": n_warmup, "autocorrelation_time": time, "thin": thin}
    return Sampled(draws, diagnosis.with_findings(findings) if findings else diagnosis, details)


def step(model: Model, params: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Array]:
    """One sweep from these parameters, named as in a fit's draws."""
    batch = GibbsChain(model, _conjugate(model), params, rng).advance(1, 1)
    return {name: values[0] for name, values in batch.variables.items()}


class GibbsChain:
    """A chain that starts at the given parameters, or else at a random population."""

    def __init__(
        self,
        model: Model,
        conjugate: Conjugate,
        params: Mapping[str, Any] | None,
        rng: np.random.Generator,
        keeps_response: bool = True,
    ) -> None:
        self.model, self.conjugate, self.rng, self.keeps_response = model, conjugate, rng, keeps_response
        self.leaps: Leaps | None = None
        self.tiles = NO_TILES if len(conjugate.dirichlet) else model.tiles
        self.state = _state(model, conjugate, _random_start(model, conjugate, rng) if params is None else params)

    def advance(self, n_draws: int, thin: int) -> Batch:
        """Take ``n_draws * thin`` steps and keep the last of every ``thin``."""
        model, state, n_bins = self.model, self.state, len(self.state.fractions)
        has_masses, has_selection = model.has_rates or model.has_total, len(self.conjugate.beta) > 0
        sizes = (n_bins, n_bins * has_masses, n_bins * has_selection, state.response.size * self.keeps_response)
        trace = Trace(*(np.empty((n_draws, size)) for size in sizes))
        run_sweeps(self.tiles, self.conjugate, self.leaps, state, thin, trace, self.rng)
        variables = {"fractions": trace.fractions}
        if model.has_rates:
            variables["rates"] = trace.masses
        if model.has_total:
            variables["total"] = trace.masses.sum(axis=1)
        if has_selection:
            variables["selection"] = trace.selection
        if trace.response.size:
            variables["response"] = trace.response.reshape(n_draws, *state.response.shape)
        return Batch(variables, {})


def _conjugate(model: Model) -> Conjugate:
    form, detection, data, n_bins = model.form, model.detection, model.data, model.bins.n_bins
    if isinstance(form, TreeForm):
        parents, concentrations, gamma_rates = form.parents, form.concentrations, _NOTHING
    else:
        assert isinstance(form, RateForm)
        parents, concentrations, gamma_rates = np.full(n_bins, n_bins), form.shapes, form.rates
    dirichlet, no_rows = data.response_concentration, np.empty((0, n_bins))
    background = np.zeros(data.n_rows) if data.background is None and dirichlet is not None else data.background
    return Conjugate(
        np.array(parents, np.int64),
        _plain(concentrations),
        _plain(gamma_rates),
        _plain(model.exposure),
        bool(detection.beta is not None or dirichlet is not None or np.ptp(model.exposure)),
        _plain(no_rows if detection.beta is None else detection.beta),
        bool(detection.beta_on_truth),
        float(model.signal_scale) if model.has_total else 0.0,
        _plain(no_rows if dirichlet is None else dirichlet),
        _plain(detection.on_truth),
        _plain(_NOTHING if dirichlet is None else data.weights),
        _plain(_NOTHING if background is None else background),
        _UNDERFLOW if dirichlet is None or dirichlet.size <= MAX_KEPT_RESPONSE else -math.log(NEGLIGIBLE),
    )


def _plain(values: Floats) -> Floats:
    """The one array type that the sweep is compiled for."""
    return values if values.flags.carray and values.dtype == np.float64 else np.array(values, np.float64, order="C")


def _random_start(model: Model, conjugate: Conjugate, rng: np.random.Generator) -> dict[str, Any]:
    """A population with mass in every bin, as the prior's own draws may not have, that expects about these objects."""
    fractions = rng.standard_exponential(len(conjugate.exposure))
    fractions /= fractions.sum()
    start: dict[str, Any] = {"fractions": fractions}
    detection = conjugate.exposure
    if len(conjugate.beta):
        start["selection"] = model.detection.beta_mean
        detection = detection * start["selection"]
    if len(conjugate.dirichlet):
        start["response"] = conjugate.dirichlet / conjugate.dirichlet.sum(axis=0)
        detection = detection * start["response"][:-1].sum(axis=0)
    total = max(model.data.n_objects, 1.0) / (detection @ fractions)
    return start | {"total": total, "rates": total * fractions}


def _state(model: Model, conjugate: Conjugate, params: Mapping[str, Any]) -> State:
    n_bins, n_nodes = len(conjugate.exposure), len(conjugate.parents) + 1
    masses = np.array(params["rates" if model.has_rates else "fractions"], np.float64)
    response = np.array(params["response"] if len(conjugate.dirichlet) else conjugate.dirichlet, np.float64, order="C")
    return State(
        masses.copy(),  # rates do not read the fractions
        masses * params["total"] if model.has_total else masses,
        np.array(params["selection"], np.float64) if len(conjugate.beta) else np.ones(n_bins),
        response,
        response[:-1].sum(axis=0) if len(response) else np.ones(n_bins),
        np.empty(n_nodes),
        np.empty((4, n_nodes)),
        aligned_zeros(n_bins + 2, WIDTH),
    )


def _affordable_thin(chain: GibbsChain, settings: Settings) -> int:
    """The budget counts work rather than seconds, so that a seed gives the same result on any machine."""
    tiles = chain.tiles
    n_variates = len(chain.state.counts) + chain.state.response.size + WIDTH * int(tiles.spans[~tiles.plain, 2].sum())
    work = tiles.values.size + 5 * tiles.weights.size + _VISITS_PER_VARIATE * n_variates
    return max(_LEAST_BUDGET, min(MAX_THIN, int(_WORK_BUDGET / (work * settings.n_chains * settings.draws_kept))))


def _warm_up(chains: Sequence[GibbsChain], settings: Settings, most_thin: int, n_jobs: int) -> tuple[float, int]:
    """Run ever longer stretches until one spans many autocorrelation times. Return that time, and the sweeps taken."""
    fixed = settings.n_warmup
    thin, taken = max(1, (fixed or 0) // _WARMUP_DRAWS), 0
    n_draws = _WARMUP_DRAWS if fixed is None else fixed // thin
    leaping = can_leap(chains[0].model, fixed)

    def stretch(n_draws: int) -> list[Batch]:
        batches = map_threads(lambda chain: chain.advance(n_draws, thin), chains, n_jobs)
        if leaping:
            settled = np.concatenate([batch.variables["fractions"][n_draws // 5 :] for batch in batches])
            leaps = fit_leaps(chains[0].model, settled)
            for chain in chains:
                chain.leaps = leaps
        return batches

    if leaping:
        stretch(FIRST_SWEEPS)
        taken, n_draws = FIRST_SWEEPS * thin, n_draws if fixed is None else n_draws - FIRST_SWEEPS
    while True:
        batches, taken = stretch(n_draws), taken + n_draws * thin
        settled = np.stack([_watched(batch)[n_draws // 5 :] for batch in batches])
        time = thin * float(np.fmax.reduce(autocorrelation_time(settled), initial=1.0))
        if fixed is not None or _WARMUP_TIMES * time <= n_draws * thin or 2 * thin > most_thin:
            return time, taken
        thin = min(max(2 * thin, math.ceil(_WARMUP_TIMES * time / n_draws)), most_thin)


def _watched(batch: Batch) -> Floats:
    """Fourth roots, so that a bin's rare visits far from zero do not hide how long it stays near zero."""
    parts = [values for name, values in batch.variables.items() if name != "response"]
    return np.asarray(np.sqrt(np.sqrt(np.column_stack(parts))))
