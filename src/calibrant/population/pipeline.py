"""Population analyses as pipelines for ``sbc``, and the calibration of a finished fit.

Every simulation is fitted with one and the same model. Whatever ``infer`` would work out from the data, such as
whether to use slopes, is settled beforehand, so that the ranks are exactly uniform if the computation is right.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from calibrant.core.arrays import Floats
from calibrant.core.errors import InputError, require_choice, require_count, require_floats
from calibrant.core.findings import Finding
from calibrant.core.pipeline import Pipeline
from calibrant.core.rng import RngLike
from calibrant.population.bins import Bins, require_bins
from calibrant.population.engines.base import Settings
from calibrant.population.engines.gibbs import MAX_KEPT_RESPONSE
from calibrant.population.infer import ENGINES, choose_shape, fit_model
from calibrant.population.instruments import TableInstrument
from calibrant.population.likelihoods import Likelihoods
from calibrant.population.measurements.counts import CountMeasurements
from calibrant.population.measurements.joined import JoinedMeasurements
from calibrant.population.model import WITHIN, Model, checked_model
from calibrant.population.priors.base import Prior
from calibrant.population.selection import Selection
from calibrant.population.simulation import NoSimulatorError, Simulator, simulator_for

if TYPE_CHECKING:
    from calibrant.calibration.result import SBCResult
    from calibrant.population.fit import PopulationFit

# Enough for 99 nearly independent draws, and for the checks, which ask for an ESS of 100 in each chain.
SIMULATED_DRAWS = 250


@dataclass(eq=False)
class _Analysis:
    """Fits and scores any data with one model."""

    template: Model
    settings: Settings
    _latest: Model | None = field(default=None, repr=False)

    def fit(self, data: Likelihoods, rng: np.random.Generator) -> "PopulationFit":
        return fit_model(self._model_of(data), self.settings, rng)

    def log_likelihood(self, params: Mapping[str, Any], data: Likelihoods) -> Any:
        return self._model_of(data).log_likelihood(params)

    log_likelihood.vectorized = True  # type: ignore[attr-defined]

    def _model_of(self, data: Likelihoods) -> Model:
        """A fit and the hundred scores that follow it share one model, and so one table."""
        model = self._latest
        if model is None or model.data is not data:
            model = self._latest = replace(self.template, data=data)
        return model


def pipeline(
    bins: Bins,
    prior: Prior | None = None,
    n_objects: int | None = None,
    error: ArrayLike = 0.2,
    *,
    correlation: ArrayLike | None = None,
    response: ArrayLike | None = None,
    background: ArrayLike | None = None,
    like: Likelihoods | None = None,
    selection: Selection | None = None,
    engine: str = "auto",
    within: str = "auto",
    n_chains: int = 4,
    n_draws: int | None = None,
    n_warmup: int | None = None,
) -> Pipeline:
    """A simulator and its fit, for ``sbc(*pipeline(...))`` or ``coverage``. The simulated data are ``Likelihoods``.

    Args:
        bins: The bins.
        prior: The prior, as in ``infer``.
        n_objects: The detected objects in each catalogue: by default 40, or as many as ``error`` or ``like`` has.
            With a background it is their prior mean, and a prior on rates sets the number by itself.
        error: The Gaussian error of all objects, or of each. A ``Selection.from_cut`` brings its own.
        correlation: Between the errors on a grid, as in ``Likelihoods.from_gaussian``.
        response: Simulate counts through this ``(channel, bin)`` response instead.
        background: With a response, the expected background in each channel.
        like: Simulate data of the same kind as these instead: with their errors, their known or inferred
            response, or the rows of their table.
        selection: As in ``infer``. One on the measurement must be a cut, or a constant.
        engine: As in ``infer``.
        within: As in ``infer``. "auto" is settled once, for all simulations.
        n_chains: As in ``infer``.
        n_draws: Draws per chain. By default each fit keeps 250, and runs until its checks pass.
        n_warmup: As in ``infer``.
    """
    template = _template(require_bins(bins), error, correlation, response, background, like)
    if n_objects is None:
        sized = like is not None or (response is None and template.n_rows > 1)
        n_objects = round(template.n_objects) if sized else 40
    n_objects = require_count("n_objects", n_objects)
    require_choice("engine", engine, ("auto", *ENGINES))
    require_choice("within", within, WITHIN)
    lengths = {"n_chains": n_chains, "n_draws": n_draws, "n_warmup": n_warmup}
    counts = {name: require_count(name, length) for name, length in lengths.items() if length is not None}
    flat = replace(checked_model(template, prior, selection), expected_signal=float(n_objects))
    slopes = choose_shape(_at_full_size(simulator_for(flat, n_objects)), within, engine)[0].slopes
    simulator = simulator_for(replace(flat, slopes=slopes), n_objects)
    return _from_prior(simulator, Settings(engine, n_kept=SIMULATED_DRAWS, **counts))


def calibrate_fit(
    fit: "PopulationFit",
    n_sims: int = 300,
    *,
    posterior: bool = False,
    n_objects: int | None = None,
    rng: RngLike = None,
    **options: Any,
) -> "SBCResult":
    """Simulation-based calibration of a fit's own bins, prior, selection, errors and engine settings.

    Args:
        fit: The fit.
        n_sims: The number of simulations.
        posterior: Draw the truths from the posterior, and fit the real and the simulated data together.
        n_objects: The size of each simulated catalogue, if not that of the real one.
        rng: The seed.
        options: ``alpha``, ``n_jobs``, ``progress`` and the other options of ``sbc``.
    """
    from calibrant.calibration.driver import sbc
    from calibrant.calibration.result import SBCResult

    model = replace(fit.model, expected_signal=fit.model.signal_scale)
    settings = replace(fit.settings, engine=fit.engine, n_kept=SIMULATED_DRAWS)
    size = round(model.data.n_objects) if n_objects is None else require_count("n_objects", n_objects)
    if n_objects is not None and (model.has_rates or model.has_total):
        raise InputError(
            "With a prior on rates or a background, the model sets the number of objects. Leave out n_objects."
        )
    try:
        simulator = simulator_for(model, size, fit.draws.pooled("fractions").mean(axis=0))
        analysis = (_from_posterior if posterior else _from_prior)(simulator, settings)
    except NoSimulatorError as error:
        reason, way_out = error.args
        return SBCResult.not_run(
            Finding("no-simulator", "not checked", f"Calibration was not checked. {reason}", way_out)
        )
    return sbc(*analysis, n_sims=n_sims, rng=rng, **options).with_findings(_scope(simulator, posterior))


def _from_prior(simulator: Simulator, settings: Settings) -> Pipeline:
    simulator.require_feasible(simulator.typical_size)

    def simulate(rng: np.random.Generator) -> tuple[dict[str, Floats], Likelihoods]:
        truth = simulator.draw_truth(rng)
        data = simulator.observe(truth, rng)
        if _drops_response(simulator.model):
            del truth["response"]
        return truth, data

    analysis = _Analysis(simulator.model, settings)
    return Pipeline(simulate, analysis.fit, analysis.log_likelihood)


def _from_posterior(simulator: Simulator, settings: Settings) -> Pipeline:
    """The posterior of the real data is the prior of the simulated ones (Säilynoja et al. 2025)."""
    simulator.require_feasible(simulator.n_objects)
    if _drops_response(simulator.model):
        reason = "The inferred response is too large for its draws to be kept, so the posterior cannot give a truth."
        raise NoSimulatorError(reason, "Calibrate with posterior=False.")
    real, names = simulator.model, list(simulator.draw_truth(np.random.default_rng(0)))

    def simulate(rng: np.random.Generator) -> tuple[dict[str, Floats], Likelihoods]:
        # Truths from one stored run would share its Monte Carlo error, which the rank tests would take for a bias.
        draws = fit_model(real, settings, rng).draws
        chain, draw = rng.integers(draws.n_chains), rng.integers(draws.n_draws)
        truth = {name: draws[name][chain, draw] for name in names}
        return truth, _together(real.data, simulator.observe(truth, rng))

    both = real
    if real.has_rates or real.has_total:  # two catalogues are one of twice the exposure
        twice = Selection(on_truth=2.0)
        selection = (twice if real.selection is None else real.selection * twice).on(real.bins)
        both = replace(real, selection=selection, expected_signal=2 * real.signal_scale)
    analysis = _Analysis(both, settings)
    return Pipeline(simulate, analysis.fit, analysis.log_likelihood)


def _drops_response(model: Model) -> bool:
    response = model.data.response_concentration
    return response is not None and response.size > MAX_KEPT_RESPONSE


def _together(real: Likelihoods, simulated: Likelihoods) -> Likelihoods:
    if isinstance(measured := real.measurements, CountMeasurements):
        counts = real.weights + simulated.weights
        background = None if measured.background is None else 2 * measured.background
        return Likelihoods(real.bins, replace(measured, counts=counts, background=background), counts)
    joined = JoinedMeasurements((measured, simulated.measurements), np.cumsum([0, real.n_rows, simulated.n_rows]))
    return Likelihoods(real.bins, joined, np.concatenate([real.weights, simulated.weights]))


def _template(
    bins: Bins,
    error: ArrayLike,
    correlation: ArrayLike | None,
    response: ArrayLike | None,
    background: ArrayLike | None,
    like: Likelihoods | None,
) -> Likelihoods:
    """Data of the kind to simulate. Their measured values are never used."""
    if sum(option is not None for option in (correlation, response, like)) > 1:
        raise InputError("Give only one of correlation, response and like: each describes another kind of data.")
    if background is not None and response is None:
        raise InputError("A background needs a response, which says what the channels are.")
    if like is not None:
        if not isinstance(like, Likelihoods) or like.bins != bins:
            raise InputError(f"like must be Likelihoods on the same bins, which are {bins}.")
        return like
    if response is not None:
        return Likelihoods.from_counts(np.zeros(np.shape(response)[:1]), response, bins, background)
    if not bins.n_dims:
        raise InputError("Categories have no Gaussian errors. Give a response, or data to imitate as like.")
    errors = require_floats("error", error)
    n_rows = len(errors) if errors.ndim == min(bins.n_dims, 2) else 1
    return Likelihoods.from_gaussian(np.tile(bins.lows[0], (n_rows, 1)), errors, bins, correlation=correlation)


def _at_full_size(simulator: Simulator) -> Model:
    """The model with the errors and the number of objects that a simulation will have, for choosing ``within``."""
    model, data = simulator.model, simulator.model.data
    if model.selection is not None and (cut := model.selection.cut) is not None:
        data = Likelihoods.from_gaussian(np.tile(data.bins.lows[0], (len(cut.errors), 1)), cut.errors, data.bins)
    weights = data.weights if data.n_objects else np.ones(data.n_rows)
    return replace(model, data=replace(data, weights=weights * (simulator.typical_size / weights.sum())))


def _scope(simulator: Simulator, posterior: bool) -> list[Finding]:
    """What this calibration shows, and what it cannot."""
    model = simulator.model
    assumed = "errors are" if model.data.relative_errors is not None else "likelihoods are"
    if model.data.efficiency is not None:
        assumed = "response is" if model.data.background is None else "response and background are"
    selection = "" if model.selection is None else ", that the selection is right"
    notes = [
        Finding(
            "calibration-scope",
            "note",
            "Calibration tests whether the computation is right for this model, with your bins, prior and engine "
            f"settings. It cannot show that the stated {assumed} true{selection}, or that the bins hold every true "
            "value, because the simulations assume all that.",
            "check() compares the model with your data.",
        )
    ]
    if isinstance(simulator.instrument, TableInstrument):
        message = "A table does not say how its measurements arose, so the simulations reuse its rows, reweighted."
        notes.append(Finding("simulated-rows", "note", message, "This tests likelihoods shaped like yours."))
    if posterior:
        message = "The truths came from your posterior, and each fit used your data together with the simulated data."
        notes.append(Finding("truths-from-posterior", "note", message, "This tests populations like yours only."))
    else:
        size = f", with about {simulator.typical_size:,.0f} objects each" if model.has_rates else ""
        message = f"The simulated populations came from the prior{size}, and may not resemble yours."
        notes.append(Finding("truths-from-prior", "note", message, "calibrate(posterior=True) tests ones that do."))
    return notes
